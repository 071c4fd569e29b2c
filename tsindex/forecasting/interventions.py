"""Turns a model's events, which lie between two instants, into the forecaster's interventions on whole buckets.

An event that covers part of a bucket has part of its effect there. The hours of a closure do not tell how much of a day
or a week it takes, since they may be the busiest or all of the opening hours. So a refresh measures what those hours
have usually held, and records that *share* with the fit.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive import Intervention
from tsindex.forecasting.catalog import FitRecord, StoredModel, read_model
from tsindex.forecasting.grid import DAY, HOUR, Grid, Step, Timetable, grid_of
from tsindex.postgres.session import Session, json_text, query

# A share is measured over this many weeks before its bucket.
_USUAL_WEEKS = 4


class _Part(NamedTuple):
    """The stretch of one bucket that an event covers. `effect` is the whole event's, for that bucket."""

    effect: Intervention
    start: float
    end: float
    share_of_time: float

    @property
    def name(self) -> str:
        """Its key in `FitRecord.event_shares`."""
        return json_text([self.effect.series, self.start, self.end])


def in_buckets(model: StoredModel, fit: FitRecord) -> list[Intervention]:
    """Return the interventions of the fit's events. The parts of several events in one bucket add up."""
    grid = model.grid(fit)
    whole, added = [], defaultdict[tuple[str, int], Floats](lambda: np.zeros(3))
    for part in _split(model, fit, grid):
        if isinstance(part, Intervention):
            whole.append(part)
            continue
        series, step, _, shift, factor, sd = part.effect
        of_factor, of_shift = fit.event_shares.get(part.name, part.share_of_time), _share_of_shift(model, grid, part)
        added[series, step] += [of_shift * shift, of_factor * (factor - 1), of_shift * sd]
    return whole + [
        Intervention(series, step, step + 1, shift, max(round(1 + change, 12), 0.0), sd)
        for (series, step), (shift, change, sd) in added.items()
    ]


def _share_of_shift(model: StoredModel, grid: Grid, part: _Part) -> float:
    # A shift of a few hours in a day's sum says how much is added to that day.
    return 1.0 if model.adds_up and not grid.spans_days else part.share_of_time


def with_shifts_for_step(session: Session, model: StoredModel, old: FitRecord, new: FitRecord) -> StoredModel:
    """Convert the shift and sd of each event that a fit of sums has applied, so that it adds as much at a new step."""

    def buckets(fit: FitRecord, event: list[Any]) -> float:
        grid = model.grid(fit)
        parts = _split(model, fit._replace(events=[event], series=event[:1]), grid)
        return sum(_share_of_shift(model, grid, p) if isinstance(p, _Part) else p.stop - p.start for p in parts)

    ratios = [[*event, buckets(old, event) / count] for event in old.events if (count := buckets(new, event))]
    session.fetch(query("forecasting.events.convert_shifts"), model.id, json_text(ratios))
    return replace(model, events=read_model(session, model.name).events)


def _split(model: StoredModel, fit: FitRecord, grid: Grid) -> Iterator[Intervention | _Part]:
    """Yield each event's run of whole buckets, and the parts of buckets at its ends."""
    # A bucket's only reading, or its highest, is either affected by an event or not.
    has_parts = grid.holds_several_readings and model.aggregate not in ("min", "max", "last")
    # The events of a column that a model no longer forecasts stay on record.
    forecast = set(fit.series)
    for series, start, end, *size in (event for event in fit.events if event[0] in forecast):
        first, stop = grid.span(start, end)
        if first == stop:  # It lies within days that are skipped.
            continue
        for low, high in pairwise(sorted({first, first + 1, stop - 1, stop})) if has_parts else [(first, stop)]:
            effect = Intervention(series, low, high, *size)
            opens, closes = grid.opening_instant(low), grid.edge_instant(high)
            if has_parts and (start > opens or end < closes):
                covered = max(start, opens), min(end, closes)
                yield _Part(effect, *covered, (covered[1] - covered[0]) / (closes - opens))
            else:
                yield effect


def measured_shares(session: Session, model: StoredModel, fit: FitRecord, grid: Grid, start: int) -> dict[str, float]:
    """Return the fit's shares, with those of the buckets from `start` on measured again, as a clean fit would."""
    if fit.origin is None or not grid.time_type.is_clock or grid.step.ticks < DAY:
        return {}
    # Each bucket is compared with the weeks before it, or with the latest ones if it is still to come.
    shares, by_end = {}, defaultdict(list)
    for part in _split(model, fit, grid):
        if isinstance(part, _Part) and part.effect.factor != 1:
            if part.effect.start >= start:
                by_end[min(part.effect.start, fit.origin + 1)].append(part)
            elif part.name in fit.event_shares:
                shares[part.name] = fit.event_shares[part.name]

    cell = Step(HOUR if grid.timetable.usual_gap < DAY else DAY)
    cells = grid_of(grid.time_type.kind, cell, grid.time_type.zone, Timetable(usual_gap=grid.timetable.usual_gap))
    taken: set[tuple[str, int]] = set()
    for end, parts in by_end.items():
        series = sorted({part.effect.series for part in parts}) if model.series else fit.series
        weeks = _usual_weeks(session, model, fit, series, cells, grid.edge_instant(end))
        for part in parts:
            numbers = np.arange(*cells.span(grid.edge_instant(part.effect.start), grid.edge_instant(part.effect.stop)))
            opens, closes = (cells.instants(cells.edges(edge)) for edge in (numbers, numbers + 1))
            covered = np.clip((np.minimum(part.end, closes) - np.maximum(part.start, opens)) / (closes - opens), 0, 1)
            if cell.ticks == DAY:  # A day's only reading is either affected or not, and by one of several events.
                days = {(part.effect.series, day) for day in numbers[covered > 0].tolist()} - taken
                covered = np.isin(numbers, [day for _, day in days]).astype(float)
                taken |= days
            if (usual := weeks[part.effect.series][cells.places_in_week(numbers)]).any():
                shares.setdefault(part.name, float((covered * usual).sum() / usual.sum()))
    return shares


def _usual_weeks(
    session: Session, model: StoredModel, fit: FitRecord, series: list[str], cells: Grid, until: int
) -> dict[str, Floats]:
    """Return how much each hour or day of a series' week has held before an instant, but for its events' factors.

    One that has always been closed by an event gets the mean of the others.
    """
    length, stop = int(7 * DAY // cells.step.ticks), cells.number_at(until)
    numbers, column = np.arange(stop - _USUAL_WEEKS * length, stop), {key: place for place, key in enumerate(series)}
    sizes, is_usual = np.zeros((len(numbers), len(series))), np.ones((len(numbers), len(series)), bool)
    aggregate = "increase" if model.aggregate == "increase" else "sum"
    reader = replace(model.reader(session, fit, series), grid=cells, aggregate=aggregate, known=None)
    for block in reader.walk(int(numbers[0]), stop):
        sizes[block.numbers - numbers[0]] = np.abs(np.nan_to_num(block.values[:, :, 0]))
    since = cells.edge_instant(int(numbers[0]))
    for key, start, end, _, factor, _ in fit.events:
        if key in column and start < until and end > since:
            first, after = cells.span(start, end)
            within = (first <= numbers) & (numbers < after), column[key]
            sizes[within] /= abs(factor) or 1
            is_usual[within] &= factor != 0

    totals, counts = np.zeros((2, length, len(series)))
    places = cells.places_in_week(numbers)
    np.add.at(totals, places, sizes * is_usual)
    np.add.at(counts, places, is_usual)
    overall = totals.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    return dict(zip(series, np.where(counts > 0, totals / np.maximum(counts, 1), overall).T, strict=True))
