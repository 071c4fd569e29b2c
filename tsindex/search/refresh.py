"""Building an index, and folding changes into it. Each refresh is one transaction, so a killed one leaves no trace."""

from collections.abc import Iterable, Sequence
from typing import Any

from tsindex.postgres import changes, indexes, segments, source, upkeep
from tsindex.postgres.catalog import INDEXES
from tsindex.postgres.indexes import IndexState, Listed
from tsindex.postgres.session import Host, Session
from tsindex.search import building, merging
from tsindex.search.scales import Scales
from tsindex.search.segment import fetching_through


def create(host: Host, name: str, definition: Sequence[Any]) -> None:
    """Declare an index and build it. `definition` is the arguments of `tsindex._declare_index` after the name."""
    with host.session() as session, INDEXES.declared(session, name, *definition):
        refresh(host, session, name, wait=True, refuse_repeats=True)


def refresh(
    host: Host, session: Session, name: str, *, wait: bool, rebuild: bool = False, refuse_repeats: bool = False
) -> changes.Outcome:
    """Bring an index up to date, and give the outcome. `rebuild` also measures its deviations and spacing anew."""
    watch = indexes.state(session, name).watch
    if not upkeep.maintain(session, watch, wait=wait):
        return "busy"
    helpers = host if session.autocommit else None
    with session.transaction(), fetching_through(session):
        if not INDEXES.lock(session, name, watch, wait=wait):
            return "busy"
        changed, unseen = changes.claim(session, watch)
        INDEXES.record(session, name)
        if not (rebuild or changed.keys or unseen != []):
            return "current"
        if unseen != []:
            indexes.retype(session, name)
        index = indexes.state(session, name)
        measure = rebuild or not index.deviations
        if measure or unseen is None:
            dropped, kept_rows, batches = index.segments, 0, building.everything(session, index, helpers)
        else:
            present = {span: source.keys_between(session, index.source, span) for span in unseen}
            dropped, ranges, kept = merging.plan(index, changed, present)
            kept_rows = kept.size - int(merging.overridden(kept, ranges).sum())
            batches = building.changed(session, index, ranges, kept)
        scales, repeats = _replace(session, index, dropped, batches)
        if repeats and refuse_repeats:
            indexes.refuse_repeats(session, name)
        measured = (scales.deviations, scales.spacing) if scales.enough else (None, None)
        kept_scales = measured if measure else (index.deviations, index.spacing)
        indexes.finish(session, index, kept_rows + scales.rows, *kept_scales)
    return "refreshed"


def _replace(
    session: Session, index: IndexState, dropped: list[Listed], batches: Iterable[building.Built]
) -> tuple[Scales, int]:
    """Store a new generation in place of `dropped`. Gives its scales and its number of repeated times."""
    generation = 1 + max((entry.generation for entry in index.segments), default=0)
    scales, repeats = Scales.none(index.source.channels), 0
    for batch in batches:
        scales = scales.joined(batch.scales)
        for segment in batch.segments:
            segments.insert(session, index.id, generation, segment)
            repeats += segment.repeats
    segments.delete(session, [entry.id for entry in dropped])
    return scales, repeats
