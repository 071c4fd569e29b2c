"""Where the readings of a table begin and end, found through its B-tree."""

import json
from typing import Any

from numpy.typing import NDArray

from tsindex.postgres.session import Session
from tsindex.postgres.source import Ranges, Source


def first_time(session: Session, source: Source, ranges: Ranges, targets: int) -> Any:
    """The earliest time in `ranges` at which one of the first `targets` channels has a finite value, or None."""
    return _extreme(session, source, ranges, targets, "ASC")


def last_time(session: Session, source: Source, ranges: Ranges, targets: int) -> Any:
    return _extreme(session, source, ranges, targets, "DESC")


def _extreme(session: Session, source: Source, ranges: Ranges, targets: int, direction: str) -> Any:
    has_value = " OR ".join(f"abs({value}) < 'Infinity'" for value in source.sql["channels"][:targets])
    sent = session.value(source.statement("probes.extreme", has_value=has_value, direction=direction), *ranges.params())
    return None if sent is None else source.time_type.decode(sent)[0].item()


def first_times(session: Session, source: Source, keys: list[str]) -> list[NDArray[Any]]:
    """The first thousand distinct times of each series."""
    rows = session.fetch(source.statement("probes.first_times"), json.dumps(keys))
    return [source.time_type.decode(sent) for (sent,) in rows if sent]
