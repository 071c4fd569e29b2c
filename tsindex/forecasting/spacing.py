"""What the spacing of a table's readings says: their step and their timetable."""

from contextlib import suppress
from datetime import datetime, timedelta
from itertools import product
from math import ceil
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from tsindex.errors import InputError
from tsindex.forecasting.buckets import has_value_sql
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.grid import DAY, HALF_MONTH, HOUR, MONTH, SECOND, Grid, Step, Timetable, grid_of, zone_named
from tsindex.postgres.columns import TimeType
from tsindex.postgres.session import Session, json_text

Times = NDArray[Any]

_SAMPLED_SERIES = 20
_MOST_STEPS_BETWEEN_READINGS = 1_000
# A timetable must fit this share of the readings.
_MOST_READINGS = 0.9
_FEWEST_TIMES = 3
_EVERY_DAY, _WORKING_DAYS = "1111111", "1111100"
# Readings that are usually earlier than this belong to the bucket that they are in, as an evening's do to its day.
_USUAL_EARLINESS = HOUR // 4


def step_between(gaps: Times, time_type: TimeType) -> Step | None:
    """Return the step that suits these gaps between readings, which is their median or a round length close to it."""
    gaps = np.sort(gaps[gaps > 0])
    if not len(gaps):
        return None
    median = float(gaps[(len(gaps) - 1) // 2])
    if time_type.is_fractional:
        return Step(float(f"{median:.6g}"))
    if not time_type.is_clock:
        # Jitter moves the median of whole numbers, but it cancels in their mean.
        return Step(round(gaps[np.abs(gaps - median) <= median / 4].mean()))
    months = round(median / MONTH)
    is_whole_weeks = ((gaps + HOUR) % (7 * DAY) <= 2 * HOUR).all()
    if months and abs(median - months * MONTH) < 2.6 * DAY and not is_whole_weeks:
        return Step(months * MONTH, months)
    for unit in (DAY, HOUR, 300 * SECOND, 60 * SECOND, 5 * SECOND, SECOND, 1_000):
        rounded = round(median / unit) * unit
        if abs(rounded - median) <= min(unit / 20, median / 50) or (rounded == unit and abs(unit - median) < unit / 20):
            return Step(rounded)
    return Step(median)


def step_and_timetable(session: Session, model: StoredModel, keys: list[str]) -> tuple[Step, Timetable] | None:
    """Judge the model's step and timetable by the first few of `keys`. Return None while the step cannot be told.

    Raises:
        InputError: The declared step is so short that nearly every bucket would be empty.
    """
    earliest = _sample(session, model, keys, "ASC")
    gaps = _gaps(earliest)
    usual = step_between(gaps, model.source.time_type)
    step = model.step or usual
    if step is None or usual is None:
        return step and (step, Timetable())
    # A model of format 1 has no timetable yet, and goes on with the step that it was allowed then.
    is_of_format_1 = model.fit is not None and model.fit.timetable is None and model.fit.step == step
    if usual.ticks > _MOST_STEPS_BETWEEN_READINGS * step.ticks and not is_of_format_1:
        steps = f"{usual.ticks / step.ticks:,.0f}"
        raise InputError(f"the step is too short: the readings are {steps} steps apart", "give a longer one")
    times = np.concatenate([*earliest, *_sample(session, model, keys, "DESC")])
    if len(np.unique(times)) < _FEWEST_TIMES:
        return step, Timetable(usual_gap=usual.ticks)
    timetable = _timetable(session, model, times, step, usual)
    if model.step or not model.source.time_type.is_clock or step.ticks < DAY:
        return step, timetable

    def fits(step: Step, timetable: Timetable) -> bool:
        grid = grid_of(model.source.time_type.kind, step, model.timezone, timetable)
        hits = [(np.diff(grid.numbers(own)) == 1) & _is_on_label_day(grid, own[1:]) for own in earliest]
        return bool(np.concatenate(hits).mean() >= _MOST_READINGS)

    if fits(step, timetable) or max(map(len, earliest)) <= 2 * _FEWEST_TIMES:
        return step, timetable
    # Some calendars have no usual gap: Mondays and Thursdays, the 1st and the 15th, or the third Friday of the month.
    months = round(usual.ticks / MONTH)
    other = Step(DAY) if usual.ticks < 7 * DAY else HALF_MONTH if usual.ticks < 20 * DAY else None
    other = other or Step(months * MONTH, months)
    if other != step and fits(other, others := _timetable(session, model, times, other, other)):
        return other, others
    if step != Step(DAY) and model.aggregate == "sum" and _are_of_scattered_days(gaps):
        return Step(DAY), _timetable(session, model, times, Step(DAY), Step(DAY))
    return step, timetable


def _gaps(sample: list[Times]) -> Times:
    return np.concatenate([np.empty(0), *map(np.diff, sample)])


def _are_of_scattered_days(gaps: Times) -> bool:
    """Tell whether gaps are whole days, and one day is among the commonest, as in a daily export of slow sellers."""
    days, rest = np.divmod(gaps[gaps > 0] + HOUR, DAY)
    counts = np.unique(days, return_counts=True)[1]
    return bool((rest <= 2 * HOUR).all() and 3 * np.count_nonzero(days == 1) >= counts.max())


def _timetable(session: Session, model: StoredModel, times: Times, step: Step, usual: Step) -> Timetable:
    """Find how readings at `times`, which are usually `usual` apart, fall in buckets of `step`."""
    timetable = Timetable(usual_gap=usual.ticks)

    def grid() -> Grid:
        return grid_of(model.source.time_type.kind, step, model.timezone, timetable)

    is_clock = model.source.time_type.is_clock
    divides_day = not model.step and usual.ticks > HOUR and DAY % usual.ticks == 0
    if model.source.time_type.kind == "timestamptz" and (usual.ticks >= DAY or divides_day):
        zone = _zone_of_readings(np.unique(times), model.timezone, int(min(usual.ticks, DAY)))
        timetable = timetable._replace(zone=zone)
    timetable = with_earliness(grid(), times, usual).timetable
    if is_clock and step == Step(DAY) and usual.ticks <= DAY and _weekmask(grid(), times) != _EVERY_DAY:
        # No series may have readings on a day that is skipped, so the sample is not enough.
        hours = session.fetch(_statement(model, "distinct_hours"))
        timetable = timetable._replace(weekmask=_weekmask(grid(), np.array(hours, np.int64).ravel()))
    # A declared step of less than a day asks for round times.
    if abs(usual.ticks / step.ticks - 1) < 0.05 and (not model.step or (is_clock and step.ticks >= DAY)):
        timetable = _with_labels(grid(), times)
    return timetable


def with_known_spacing(session: Session, model: StoredModel, fit: FitRecord, series: list[str]) -> FitRecord:
    """Record in a fit how the rows of its known values stand for its buckets."""
    fit, grid = fit._replace(known_steps=1, occasions=[]), model.grid(fit)
    if not (model.known and grid.time_type.is_clock):
        return fit
    if model.known_watch is not None:
        gaps = _gaps(_sample(session, model, sorted(set(model.known_keys_of(series))), "DESC", known=True))
        # Hourly weather, say, serves twelve steps of five minutes. Rows that are days apart mark occasions, such as
        # promotions, and say nothing of the days between them.
        if (usual := step_between(gaps, model.known_source.time_type)) and usual.ticks <= DAY:
            fit = fit._replace(known_steps=ceil(usual.ticks / grid.step.ticks))
    if grid.spans_days and grid.holds_several_readings:
        fit = fit._replace(occasions=_columns_of_single_days(session, model, grid))
    return fit


def _columns_of_single_days(session: Session, model: StoredModel, grid: Grid) -> list[int]:
    """Return the positions of the known columns that are only ever 1, unless their rows stand for whole buckets."""
    flags = ", ".join(f"bool_and(nullif({value}, 'NaN') = 1)" for value in model.known_source.sql["channels"])
    (are_all_ones,) = session.fetch(_statement(model, "are_all_ones", known=True, flags=flags))
    if not any(are_all_ones):
        return []
    times = np.array(session.fetch(_statement(model, "distinct_hours", known=True)), np.int64).ravel()
    are_on_first_days = (grid.numbers(times - DAY) != grid.numbers(times)).all()
    return [] if are_on_first_days else np.flatnonzero(np.array(are_all_ones, bool)).tolist()


def _statement(model: StoredModel, title: str, *, known: bool = False, **pieces: str) -> str:
    """Return a statement about the rows that hold a reading, in the model's table or in that of its known values."""
    table, channels = (model.known_source, len(model.known)) if known else (model.source, len(model.target))
    return table.statement(f"forecasting.spacing.{title}", has_value=has_value_sql(table, channels), **pieces)


def _sample(
    session: Session, model: StoredModel, keys: list[str], direction: str, *, known: bool = False
) -> list[Times]:
    statement = _statement(model, "sample_times", known=known, direction=direction)
    rows = session.fetch(statement, json_text(keys[:_SAMPLED_SERIES]))
    return [model.source.time_type.decode(sent) for (sent,) in rows if sent]


def _commonest(values: Times) -> tuple[Any, float]:
    """Return the commonest value, and its share."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()].item(), float(counts.max() / len(values))


def _zone_of_readings(instants: Times, model_zone: str, period: int) -> str | None:
    """Find a zone in which readings keep one time within `period`, if a clock change moves them in the model's zone."""
    phases = zone_named(model_zone).wall(instants) % period
    distinct, counts = np.unique(phases, return_counts=True)
    two = distinct[np.argsort(-counts)[:2]]
    moved_by, is_usual = int(np.ptp(two)), np.isin(phases, two)
    if min(moved_by, period - moved_by) not in (HOUR, HOUR // 2) or is_usual.mean() < 0.99:
        return None
    # The readings on either side of each move tell apart the zones that change their clocks on different days.
    moves = np.flatnonzero(np.diff(phases[is_usual]))[-20:]
    ticks = instants[is_usual][np.append(moves, moves + 1)].tolist()

    def local_phases(tick: int, zone: ZoneInfo) -> set[int]:
        # A reading whose time the clock skips is stamped at the change itself, so the offset just before counts too.
        offsets = (datetime.fromtimestamp(tick // SECOND - back, zone).utcoffset() or timedelta() for back in (0, 1))
        return {(tick + offset // timedelta(microseconds=1)) % period for offset in offsets}

    fitting = []
    for name in available_timezones():
        with suppress(KeyError, ValueError, OSError):
            zone = ZoneInfo(name)
            if common := set.intersection(*(local_phases(tick, zone) for tick in ticks)):
                # Midnight is the likeliest time of day, and the name of a place is the most lasting kind.
                fitting.append((min(common), not name.startswith(("Europe/", "America/", "UTC")), name))
    return min(fitting)[2] if fitting else None


def with_earliness(grid: Grid, times: Times, usual: Step | None) -> Grid:
    """Let readings be a little early, if they aim at the edges of the buckets and some come just before them."""
    if usual is None or grid.time_type.kind == "date":
        return grid
    longest = DAY if grid.time_type.is_clock else np.inf
    nominal = min(grid.step.ticks, longest)
    interval = nominal / max(1, round(nominal / usual.ticks))
    delays = times - grid.edges(grid.numbers(times))
    error = (delays + interval / 2) % interval - interval / 2
    rounding = 1e-3 * interval if grid.time_type.is_fractional else 0
    centre = np.median(error)
    # Stamps that are all equally early, such as 23:59:59, mark the end of their own bucket.
    has_jitter = (error < -rounding).any() and np.ptp(error) > rounding
    has_jitter = has_jitter and not (grid.time_type.is_clock and centre < -_USUAL_EARLINESS)
    # Midnight in another zone may yet move to the evening before, when summer time begins there.
    may_move = grid.time_type.kind == "timestamptz" and interval == DAY and centre % (HOUR // 2) == 0
    is_near = abs(centre) <= interval / 8 and (np.abs(error) < interval / 4).mean() >= _MOST_READINGS
    if not (is_near and (has_jitter or may_move)):
        return grid
    timetable = grid.timetable._replace(earliness=float(interval / 4))
    return grid_of(grid.time_type.kind, grid.step, grid.time_type.zone, timetable)


def _weekmask(grid: Grid, times: Times) -> str:
    """Return the days of the week that have readings, if the others clearly have none."""
    days = np.unique(grid.numbers(times))  # Day 0 is a Monday.
    counts = np.bincount(days % 7, minlength=7)
    lately = np.bincount(days[days > days[-1] - 21] % 7, minlength=7)
    is_skipped = (counts <= counts.max() // 20) & (lately < 2)
    is_steady = (counts >= 0.7 * counts.max()) | (lately >= 2)
    if counts.max() < 3 or not (is_skipped | is_steady).all():
        return _EVERY_DAY
    return "".join("0" if skipped else "1" for skipped in is_skipped)


def _with_labels(grid: Grid, times: Times) -> Timetable:
    """Return the grid's timetable with labels at the readings' own times, if most of them follow one rule."""
    timetable, numbers = grid.timetable, grid.numbers(times)
    walls = _on_wall_clock(grid, times)
    delays = walls - _on_wall_clock(grid, grid.labels(numbers))
    if grid.time_type.is_fractional:
        delays = np.round(delays / grid.step.ticks, 3) * grid.step.ticks
    if not (grid.time_type.is_clock and grid.step.ticks >= DAY):
        offset, share = _commonest(delays)
        offset = float(f"{offset:.12g}")
        return timetable._replace(offset=offset) if share >= _MOST_READINGS else timetable

    days, time_of_day = np.divmod(delays + grid.earliness, DAY)
    offset, share = _commonest(time_of_day - grid.earliness)
    timetable = timetable._replace(offset=offset if share >= _MOST_READINGS else 0, is_regular=share >= _MOST_READINGS)
    if not grid.step.months:
        day, share = _commonest(days)
        return timetable._replace(offset=timetable.offset + day * DAY) if share >= 0.8 else grid.timetable

    dates = ((walls + grid.earliness) // DAY).view("datetime64[D]")
    months = dates.astype("datetime64[M]")
    month = _commonest(months.astype(np.int64) % grid.step.months)[0]
    from_start, from_end = (_commonest((dates - edge).astype(np.int64))[0] for edge in (months, months + 1))
    rules = list(product((_EVERY_DAY, _WORKING_DAYS), (0, -1, from_start, from_end)))
    # The third Friday is the first Friday from the 15th on.
    weekday = _commonest((dates.astype(np.int64) + 3) % 7)[0]
    rules += product(["0" * weekday + "1" + "0" * (6 - weekday)], (0, -1, 7, 14, 21))
    candidates = [
        timetable._replace(month=month, day=day, weekmask=weekmask, first_half=first_half)
        for first_half, (weekmask, day) in product((15, 14) if grid.step == HALF_MONTH else (15,), rules)
    ]

    def share_on_label(candidate: Timetable) -> float:
        labelled = grid_of(grid.time_type.kind, grid.step, grid.time_type.zone, candidate)
        return float(_is_on_label_day(labelled, times).mean())

    best = max(candidates, key=share_on_label)
    return best if share_on_label(best) >= 0.8 else grid.timetable


def _on_wall_clock(grid: Grid, times: Times) -> Times:
    return zone_named(grid.time_type.zone).wall(times) if grid.time_type.kind == "timestamptz" else times


def _is_on_label_day(grid: Grid, times: Times) -> NDArray[np.bool_]:
    """Tell whether each time is on the same day as the label of its bucket."""
    both = times, grid.labels(grid.numbers(times))
    own, labels = ((_on_wall_clock(grid, which) + grid.earliness) // DAY for which in both)
    return np.asarray(own == labels)


def may_be_off_timetable(grid: Grid, first: Times, last: Times) -> bool:
    """Tell whether readings from each `first` time to its `last` may contradict a grid of days, weeks or months."""
    skips_days = grid.timetable.weekmask != _EVERY_DAY and not grid.step.months
    if not (grid.timetable.is_regular or skips_days):
        return False
    ends = np.concatenate([first, last])
    labels = grid.labels(grid.numbers(ends))
    is_off = ends != labels if grid.timetable.is_regular else ends + grid.earliness < labels
    spans_a_skipped_day = skips_days and ((last - first) // DAY > grid.numbers(last) - grid.numbers(first)).any()
    return bool(is_off.any() or spans_a_skipped_day)


def grids_agree(session: Session, model: StoredModel, keys: list[str], one: Grid, other: Grid) -> bool:
    """Tell whether two grids give the same numbers to a sample of the table's readings."""
    sample = _sample(session, model, keys, "ASC") + _sample(session, model, keys, "DESC")
    return all(np.array_equal(one.numbers(times), other.numbers(times)) for times in sample)
