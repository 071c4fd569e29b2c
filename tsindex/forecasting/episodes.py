"""From an alert to the past episodes that look most like it."""

from typing import Any

from tsindex.arguments import whole_number
from tsindex.errors import InputError, NotFoundError
from tsindex.forecasting import converting, definition
from tsindex.forecasting.results import Episode
from tsindex.postgres import models
from tsindex.postgres.session import Host
from tsindex.rows import Rows
from tsindex.search.index import Index
from tsindex.search.results import Match


def similar(
    host: Host,
    name: str,
    series: Any,
    time: Any,
    index: Index | str | None,
    k: int,
    length: int,
    after: int,
    among: Any,
) -> Rows[Episode]:
    after = whole_number(after, "after", 1)
    with host.session() as session:
        model = models.read(session, name)
        suitable = models.indexes_beside(session, name)
    chosen = index.name if isinstance(index, Index) else index or next(iter(suitable), None)
    if chosen is None or chosen not in suitable:
        needed = 'it needs match="windows" and the same table, series and time'
        missing = f"index {chosen!r}" if chosen else "index"
        raise NotFoundError(f'model "{name}" has no {missing} to search', needed)
    progress = definition.fitted(model)
    if progress is None:
        raise InputError(f'model "{name}" has no readings')
    grid = definition.grid_for(model, progress)
    searched = Index(host, chosen)
    bucket_end = grid.last_value(converting.step_at(grid, time, "time"))
    lead_up = searched.stretch(series if model.series else None, end=bucket_end, length=length)
    matches = searched.nearest(lead_up, k, until=lead_up.start, among=among)
    return Rows(Episode, (Episode(*match, *_following(searched, match, after)) for match in matches))


def _following(index: Index, match: Match, rows: int) -> tuple[dict[str, list[float]], list[Any]]:
    found = index.stretch(match.series, start=match.end, length=rows + 1)
    return dict(zip(index.channels, found.values[1:].T.tolist(), strict=True)), found.times[1:]
