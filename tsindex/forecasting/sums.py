"""Telling a low sum from one that is only partly reported, and an empty bucket from a missing one.

A series that reports at a steady interval has a usual number of readings in a bucket, and an empty bucket is missing,
unless it comes at a time of the week when the series is closed, or on a holiday. A series whose rows are events, such
as sales, has no usual number. Its sums stand as they are, and an empty bucket is zero. Only a series' earlier buckets
decide which kind it is, so a replay and a backtest decide alike.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.adaptive.calendar import FIRST_HOLIDAY, calendar_of
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.buckets import BucketReader
from tsindex.forecasting.grid import DAY, SECOND, Grid
from tsindex.jit import cached, inner

# After its channels, a summed bucket carries its count of readings, the least gap between them, and the delay of the
# first. The last two are in steps. The count is NaN if the bucket has rows but all their values are missing.
EXTRA_CHANNELS = 3
_REMEMBERED_BUCKETS = 12
# A bucket with less than this share of its usual readings counts as missing.
_LEAST_SHARE = 0.8
# A series' rows are events if more than this share of its recent filled buckets were unlike the one before. The share
# starts as if a few had been alike, so that a young sensor's first dropouts do not decide it.
_UNLIKE_SHARE, _PRIOR_BUCKETS, _AVERAGED_BUCKETS = 0.45, 4, 50
# Two readings in one bucket that are more than this share of a step apart belong to two steps.
_STRAY_GAP = 0.75
# What is known of how a series' rows arrive. `count`, `gap`, `delay` and `wait` describe its last filled bucket. `wait`
# is the time from the first row of the filled bucket before that to its own. `doubt` is the number of steps for
# which its last missing bucket still counts against it.
_REGULARITY = np.dtype(
    [(name, "f8") for name in ("buckets", "unlike", "empty", "count", "gap", "delay", "wait", "doubt")]
)
# Each time of the week has a score, which rises by one when it is empty and falls by a penalty when it has a row. The
# series is closed then if the score is high. That takes three weeks at first and six later, which random dropouts
# seldom reach, and it outlasts a few exceptional openings.
_CLOSED_SCORE, _LOWEST_SCORE, _HIGHEST_SCORE, _ROW_PENALTY = 3, -3, 21, 4
# An empty holiday is a closure, unless the series has had a missing bucket within this many weeks.
_DOUBTED_WEEKS = 3
_SHORTEST_STEP_WITH_CLOSURES = 300 * SECOND
# To judge a few buckets afresh takes those of this many earlier weeks, and at least this many, within a limit of size.
_JUDGED_WEEKS, _JUDGED_STEPS, _JUDGED_BUCKETS = 6, 365, 2**20


def _slots_in_week(grid: Grid) -> int:
    """Return the number of times of the week at which a series may be closed, or 1 if the step has no such times."""
    ticks = grid.step.ticks
    has_closures = grid.time_type.is_clock and ticks >= _SHORTEST_STEP_WITH_CLOSURES and DAY % ticks == 0
    return int(7 * DAY // ticks) if has_closures else 1


def no_history(series: int, grid: Grid) -> dict[str, NDArray[Any]]:
    """Return the arrays in which `complete` remembers each series' buckets, by the names that a checkpoint uses."""
    return {
        # The count and least gap of the latest buckets that had readings, newest first. Format 1 chose the name.
        "habits": np.zeros((series, _REMEMBERED_BUCKETS, 2)),
        "regularity": np.zeros(series, _REGULARITY),
        "closures": np.zeros((series, _slots_in_week(grid)), np.int8),
    }


def complete(
    buckets: Floats, numbers: Ints, grid: Grid, history: dict[str, NDArray[Any]], holidays: Sequence[str] = ()
) -> tuple[Floats, Floats]:
    """Return each bucket's sum as the model should see it, and as it was reported if the bucket is whole.

    `history` is updated. A bucket whose length a clock change has altered is scaled to the usual length.
    """
    buckets = np.require(buckets, float, ("C", "W"))
    adjusted, actual = buckets[:, :, 0].copy(), buckets[:, :, 0].copy()
    _scale_partial(buckets, grid.lengths(numbers), history["habits"], not grid.step.months, adjusted, actual)
    week, slots = history["closures"].shape[1], np.zeros(len(numbers), np.int64)
    is_holiday = np.zeros(len(numbers), bool)
    if week > 1:
        times = grid.local_times(numbers)
        slots = times.view(np.int64) // int(grid.step.ticks) % week
        if holidays:
            days, day = np.unique(times.astype("datetime64[D]"), return_inverse=True)
            is_holiday = (
                calendar_of(Settings(step_seconds=86_400, holidays=holidays), days).holiday[day] >= FIRST_HOLIDAY
            )
    _fill_empty(buckets, slots, is_holiday, history["regularity"], history["closures"], adjusted, actual)
    return adjusted, actual


def read_targets(reader: BucketReader, start: int, stop: int, holidays: Sequence[str]) -> Floats:
    """Return the table's buckets as [step, series], with a zero for each empty sum that earlier ones show to be so."""
    block, grid = reader.read(start, stop), reader.grid
    values = block.values[:, :, 0]
    if reader.aggregate != "sum" or not np.isnan(values).any():
        return values
    history = no_history(values.shape[1], grid)
    steps = min(max(_JUDGED_WEEKS * _slots_in_week(grid), _JUDGED_STEPS), _JUDGED_BUCKETS // values.shape[1])
    for earlier in reader.walk(start - steps, start):
        complete(earlier.values, earlier.numbers, grid, history, holidays)
    return np.where(np.isnan(values), complete(block.values, block.numbers, grid, history, holidays)[1], values)


@cached
def _fill_empty(
    buckets: Floats,
    slots: Ints,
    is_holiday: NDArray[np.bool_],
    regularity: NDArray[np.void],
    closures: NDArray[np.int8],
    adjusted: Floats,
    actual: Floats,
) -> None:
    """Put zero wherever a series of events, or one that is closed then, has no row."""
    for step, slot in enumerate(slots):
        for series, own in enumerate(regularity):
            count, gap, delay = buckets[step, series, -EXTRA_CHANNELS:]
            own["doubt"] = max(own["doubt"] - 1, 0)
            if count == 0 and own["buckets"]:
                own["empty"] += 1
                # A whole week without a row is an outage, which says nothing of opening times.
                is_running = own["empty"] < closures.shape[1]
                if is_running:
                    closures[series, slot] = min(closures[series, slot] + 1, _HIGHEST_SCORE)
                is_kind_known = own["buckets"] > 2 * _PRIOR_BUCKETS
                is_closed = closures[series, slot] >= _CLOSED_SCORE or (is_holiday[step] and own["doubt"] == 0)
                if own["unlike"] > _UNLIKE_SHARE or (is_running and is_kind_known and is_closed):
                    adjusted[step, series] = actual[step, series] = 0.0
                else:
                    own["doubt"] = _DOUBTED_WEEKS * closures.shape[1]
            elif count > 0:
                closures[series, slot] = max(closures[series, slot] - _ROW_PENALTY, _LOWEST_SCORE)
                wait = own["empty"] + 1 + delay - own["delay"]
                if count == 2 and gap > _STRAY_GAP:  # Jitter has put two steps' readings into one bucket.
                    count, delay = 1.0, delay + gap
                has_like_gap = count > 1 and own["count"] > 1 and abs(gap - own["gap"]) < gap / 4
                is_alike = has_like_gap or (count == own["count"] and abs(wait - own["wait"]) < 0.25)
                if own["buckets"] > 1:
                    weight = 1 / min(own["buckets"] - 1 + _PRIOR_BUCKETS, _AVERAGED_BUCKETS)
                    own["unlike"] += ((not is_alike) - own["unlike"]) * weight
                own["buckets"], own["empty"] = own["buckets"] + 1, 0.0
                own["count"], own["gap"], own["delay"], own["wait"] = count, gap, delay, wait


@inner
def _usual_count(recent: Floats) -> float:
    """Return the count that a third of the buckets reach, or 0 unless two thirds of them share one interval."""
    known = 0
    while known < len(recent) and recent[known, 0] > 0:
        known += 1
    usual, interval = 0.0, 0.0
    for count, gap in recent[:known]:
        reach, agree = 0, 0
        for other in range(known):
            reach += recent[other, 0] >= count
            agree += abs(recent[other, 1] - gap) < gap / 4
        if agree >= 3 and 3 * agree >= 2 * known:
            interval = max(interval, gap)
        if 3 * reach >= known:
            usual = max(usual, count)
    if not interval:
        return 0.0
    # Clock jitter can put one reading more into a bucket than the interval has room for.
    return usual - 1 if usual > 1 and abs((usual - 1) * interval - 1) < interval / 10 else usual


@cached
def _scale_partial(
    buckets: Floats, lengths: Floats, recent_counts: Floats, to_nominal_step: bool, adjusted: Floats, actual: Floats
) -> None:
    """Scale each sum that lacks a few of its usual readings, and blank one that lacks more."""
    for step, length in enumerate(lengths):
        for series, recent in enumerate(recent_counts):
            count, gap, delay = buckets[step, series, -EXTRA_CHANNELS:]
            if not count > 0:
                continue
            is_odd_length = to_nominal_step and length != 1
            usual = _usual_count(recent)
            share = count / (usual * length) if usual * length - count > 0.5 else 1.0
            # A reading from the edge of the next bucket or the last has strayed into this one.
            if usual and count == usual + 1 and length == 1 and abs(usual * gap - 1) < gap / 10:
                share = count / usual
            # A series' first bucket is partial if it began late.
            if recent[0, 0] == 0 and delay > 0 and (count == 1 or delay >= gap):
                share = 0.0
            # A time without a zone may hold a repeated hour once or twice, and either is whole.
            if is_odd_length and count == usual:
                share = 1.0
            if share < 1:
                actual[step, series] = np.nan
            if share < _LEAST_SHARE:
                adjusted[step, series] = np.nan
            elif is_odd_length:
                adjusted[step, series] *= usual / count if usual else 1 / length
            else:
                adjusted[step, series] /= share
            if not is_odd_length:
                for age in range(len(recent) - 1, 0, -1):
                    recent[age, 0], recent[age, 1] = recent[age - 1, 0], recent[age - 1, 1]
                recent[0, 0], recent[0, 1] = count / length, gap
