"""Deciding what a summed bucket means when it has no rows, or fewer than usual.

A series is either *steady*, like a sensor, or *sporadic*, like a shop's orders.

- A steady series has a usual number of readings in a bucket. A sum with fewer is partial and an empty bucket is
  missing, unless that is usual at that time of the week, as when a shop is closed. An empty holiday is a closure too.
  A week or a month cannot show which of its days lack rows. Its sum stands if its holidays explain what it lacks, or if
  the series keeps opening times, since such a series also closes on other days.
- A sporadic series' sum stands as it is, and an empty bucket is zero. Its rows come at irregular times, or are small
  counts whose zeros have no row.

Only a series' earlier buckets decide which kind it is, so a replay and a backtest decide alike. They cannot tell a
product that is out of season from a sensor that is down, so the setting `empty` overrides them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.adaptive.calendar import holiday_dates
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.buckets import EXTRA_CHANNELS, ONES_PER_ZERO, BucketReader
from tsindex.forecasting.grid import DAY, HOUR, SECOND, Grid
from tsindex.jit import inner, kernel

_REMEMBERED_BUCKETS = 12
# A bucket with less than this share of its usual readings counts as missing.
_LEAST_SHARE = 0.8
# The recent shares below are averages over this many filled buckets.
_AVERAGED_BUCKETS = 50
# Rows are irregular if more than this share of the filled buckets were unlike the one before. The share starts as if a
# few had been alike, so that a young sensor's first dropouts do not decide it.
_UNLIKE_SHARE, _PRIOR_BUCKETS = 0.45, 4
# Two readings in one bucket that are more than this share of a step apart belong to two steps.
_STRAY_GAP = 0.75
# Rows are small counts if the share of them that read 1 lies between these, and there have been this many such rows.
_LEAST_ONES_SHARE, _MOST_ONES_SHARE, _FEWEST_ONES = 0.05, 0.95, 5
# A day is short if it has less than this share of the usual readings. An hour has too few to tell this from dropouts.
_SHORT_DAY_SHARE = 0.9
# A series keeps opening times if even its fullest recent week or month had less than this share of the readings that
# its interval has room for. Six days in seven are below it.
_MOST_OPEN_SHARE = 0.9
# Such a series' week or month stands if it has this share of its usual readings, as the week of Christmas does.
_LEAST_OPEN_SHARE = 1 / 3
# Each time of the week has a score for being empty, and each day one for being short. A score rises by one each time
# that this happens, and otherwise falls by a penalty. It takes three weeks at first and six later to become usual,
# which random dropouts seldom reach, and it outlasts a few exceptional openings.
_USUAL_SCORE, _LOWEST_SCORE, _HIGHEST_SCORE, _PENALTY = 3, -3, 21, 4
# An empty holiday is a closure, unless the series has had a missing bucket within this many weeks.
_DOUBTED_WEEKS = 3
_SHORTEST_STEP_WITH_CLOSURES = 300 * SECOND
# To judge a few buckets afresh takes those of this many earlier weeks, and at least this many, within a limit of size.
_JUDGED_WEEKS, _JUDGED_STEPS, _JUDGED_BUCKETS = 6, 365, 2**20

_REGULARITY = np.dtype(
    [
        ("buckets", "f8"),  # The number of filled buckets so far.
        ("empty", "f8"),  # The number of empty buckets since the last filled one.
        ("doubt", "f8"),  # The steps for which an empty holiday is still taken for a dropout.
        ("count", "f8"),  # This, `gap` and `delay` are those of the last filled bucket.
        ("gap", "f8"),
        ("delay", "f8"),
        ("wait", "f8"),  # The time from the first row of the filled bucket before that to its own.
        ("unlike", "f8"),  # The recent share of filled buckets that were unlike the one before.
        ("ones", "f8"),  # The sum of the buckets' net ones.
        ("ones_share", "f8"),  # The recent share of rows that read 1.
        ("absent_share", "f8"),  # The recent number of absent rows for each one that is there.
    ]
)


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
        "short_days": np.zeros((series, 7), np.int8),
    }


def complete(
    buckets: Floats, numbers: Ints, grid: Grid, history: dict[str, NDArray[Any]], settings: Settings
) -> tuple[Floats, Floats]:
    """Return each bucket's sum as the model should see it, and as it was reported if the bucket is whole.

    `history` is updated. A bucket whose length a clock change has altered is scaled to the usual length.
    """
    buckets = np.require(buckets, float, ("C", "W"))
    slots = grid.places_in_week(numbers) if _slots_in_week(grid) > 1 else np.zeros(len(numbers), np.int64)
    calendar = grid.lengths(numbers), slots, _holiday_shares(numbers, grid, settings.holidays)
    rules = not grid.step.months, grid.spans_days, settings.empty == "zero", settings.empty == "missing"
    remembered = history["habits"], history["regularity"], history["closures"], history["short_days"]
    adjusted, actual = buckets[:, :, 0].copy(), buckets[:, :, 0].copy()
    _complete(buckets, *calendar, *rules, *remembered, adjusted, actual)
    return adjusted, actual


def are_round_the_clock(history: dict[str, NDArray[Any]], grid: Grid) -> bool:
    """Tell whether most recent buckets have had a reading in every hour, with no pause for the night."""
    counts, gaps = history["habits"][history["habits"][:, :, 0] > 0].T
    is_full = (counts * gaps > _MOST_OPEN_SHARE) & (gaps * grid.step.ticks < 1.5 * HOUR)
    return bool(2 * np.count_nonzero(is_full & (counts > 1)) > len(counts))


def _holiday_shares(numbers: Ints, grid: Grid, holidays: Sequence[str]) -> Floats:
    """Return the share of each bucket's days that are holidays."""
    if not (holidays and grid.time_type.is_clock and len(numbers)):
        return np.zeros(len(numbers))
    first = grid.local_times(numbers).astype("datetime64[D]")
    stop = grid.local_times(numbers + 1).astype("datetime64[D]") if grid.spans_days else first + 1
    dates = np.unique(holiday_dates(holidays, np.arange(first.min(), stop.max())))
    return np.asarray((dates.searchsorted(stop) - dates.searchsorted(first)) / (stop - first).astype(int))


def read_targets(reader: BucketReader, start: int, stop: int, settings: Settings) -> Floats:
    """Return the table's buckets as [step, series], with a zero for each empty sum that earlier ones show to be so."""
    block, grid = reader.read(start, stop), reader.grid
    values = block.values[:, :, 0]
    if reader.aggregate != "sum" or not np.isnan(values).any():
        return values
    history = no_history(values.shape[1], grid)
    steps = min(max(_JUDGED_WEEKS * _slots_in_week(grid), _JUDGED_STEPS), _JUDGED_BUCKETS // values.shape[1])
    for earlier in reader.walk(start - steps, start):
        complete(earlier.values, earlier.numbers, grid, history, settings)
    return np.where(np.isnan(values), complete(block.values, block.numbers, grid, history, settings)[1], values)


@kernel
def _complete(
    buckets: Floats,
    lengths: Floats,
    slots: Ints,
    holiday_shares: Floats,
    to_nominal_step: bool,
    spans_days: bool,
    are_all_sporadic: bool,
    is_empty_missing: bool,
    recent_counts: Floats,
    regularity: NDArray[np.void],
    closures: NDArray[np.int8],
    short_days: NDArray[np.int8],
    adjusted: Floats,
    actual: Floats,
) -> None:
    """Judge each bucket by its series' history, and then add it to that history."""
    is_daily = closures.shape[1] == 7
    for step, length in enumerate(lengths):
        slot, is_odd_length = slots[step], to_nominal_step and length != 1
        for series, own in enumerate(regularity):
            count, gap, delay, ones = buckets[step, series, -EXTRA_CHANNELS:]
            own["doubt"] = max(own["doubt"] - 1, 0)
            if count == 0 and own["buckets"]:
                seems_zero = _judge_empty(own, closures[series], slot, holiday_shares[step] == 1)
                if (seems_zero or are_all_sporadic) and not is_empty_missing:
                    adjusted[step, series] = actual[step, series] = 0.0
            elif count > 0:
                recent = recent_counts[series]
                stands = are_all_sporadic or _has_small_counts(own)
                usual, interval = (0.0, 0.0) if stands else _usual_count_and_interval(recent)
                share = _reported_share(count, gap, usual, length, is_odd_length)
                # Format 1 remembered counts alone, and took every empty bucket as missing. To a series that learned by
                # that rule, zeros would look like faults. So it remembers nothing else until its model is rebuilt.
                is_from_format_1 = recent[0, 0] > 0 and not own["buckets"]
                if is_daily and not is_from_format_1 and _score(short_days[series], slot, share < _SHORT_DAY_SHARE):
                    usual, share = 0.0, 1.0
                open_length = length * (1 - holiday_shares[step])
                if spans_days and share < 1 and _lacks_only_closed_days(recent, count, share, interval, open_length):
                    usual, share = 0.0, 1.0
                if recent[0, 0] == 0 and delay > 0 and (count == 1 or delay >= gap):  # The series began partway.
                    share = 0.0
                if share < 1:
                    actual[step, series] = np.nan
                if share < _LEAST_SHARE:
                    adjusted[step, series] = np.nan
                elif is_odd_length:
                    adjusted[step, series] *= usual / count if usual else 1 / length
                else:
                    adjusted[step, series] /= share

                _score(closures[series], slot, False)
                if not is_odd_length:
                    _remember_count(recent, count / length, gap)
                if not is_from_format_1:
                    _remember_ones(own, count, gap, ones, length)
                    _remember_timing(own, count, gap, delay)


@inner
def _has_small_counts(own: np.void) -> bool:
    """Tell whether a series often reads 1 and hardly ever 0, and lacks enough rows for those to be its zeros."""
    often_reads_one = own["ones"] >= _FEWEST_ONES and _LEAST_ONES_SHARE < own["ones_share"] < _MOST_ONES_SHARE
    return bool(often_reads_one and ONES_PER_ZERO * own["absent_share"] > own["ones_share"])


@inner
def _score(scores: NDArray[np.int8], slot: int, has_happened: bool) -> bool:
    """Record whether something has happened at a time of the week, and tell whether it is usual then."""
    scores[slot] = min(max(scores[slot] + (1 if has_happened else -_PENALTY), _LOWEST_SCORE), _HIGHEST_SCORE)
    return bool(scores[slot] >= _USUAL_SCORE)


@inner
def _judge_empty(own: np.void, scores: NDArray[np.int8], slot: int, is_holiday: bool) -> bool:
    """Remember an empty bucket, and tell whether it is zero. `scores` has an entry for each time of the week."""
    own["empty"] += 1
    # A whole week without a row is an outage, which says nothing of opening times.
    is_running = own["empty"] < len(scores)
    is_closed = is_running and (_score(scores, slot, True) or (is_holiday and own["doubt"] == 0))
    is_kind_known = own["buckets"] > 2 * _PRIOR_BUCKETS
    if own["unlike"] > _UNLIKE_SHARE or _has_small_counts(own) or (is_kind_known and is_closed):
        return True
    own["doubt"] = _DOUBTED_WEEKS * len(scores)
    return False


@inner
def _lacks_only_closed_days(recent: Floats, count: float, share: float, interval: float, open_length: float) -> bool:
    """Tell whether a week or a month with fewer readings than usual is whole. `open_length` leaves out its holidays."""
    # Rounding down lets a month hold four weekly rows.
    has_all_that_fit = count + 1 > open_length / interval + 1e-6
    keeps_opening_times = max(recent[:, 0]) * interval < _MOST_OPEN_SHARE
    return bool(has_all_that_fit or (keeps_opening_times and share >= _LEAST_OPEN_SHARE))


@inner
def _usual_count_and_interval(recent: Floats) -> tuple[float, float]:
    """Return the count that a third of the buckets reach, and the interval that two thirds share, or else zeros."""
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
        return 0.0, 0.0
    # Clock jitter can put one reading more into a bucket than the interval has room for.
    return usual - 1 if usual > 1 and abs((usual - 1) * interval - 1) < interval / 10 else usual, interval


@inner
def _reported_share(count: float, gap: float, usual: float, length: float, is_odd_length: bool) -> float:
    """Return the share of its usual readings that a bucket has, which is 1 if there is no usual number."""
    # A time without a zone may hold a repeated hour once or twice, and either is whole.
    if is_odd_length and count == usual:
        return 1.0
    # A reading from the edge of the next bucket or the last has strayed into this one.
    if usual and count == usual + 1 and length == 1 and abs(usual * gap - 1) < gap / 10:
        return count / usual
    return count / (usual * length) if usual * length - count > 0.5 else 1.0


@inner
def _remember_count(recent: Floats, count: float, gap: float) -> None:
    for age in range(len(recent) - 1, 0, -1):
        recent[age, 0], recent[age, 1] = recent[age - 1, 0], recent[age - 1, 1]
    recent[0, 0], recent[0, 1] = count, gap


@inner
def _remember_ones(own: np.void, count: float, gap: float, ones: float, length: float) -> None:
    # A run of empty buckets counts as one absent row, so that an outage does not pass for many zeros.
    absent = min(own["empty"], 1) + (max(length / gap - count, 0) if count > 1 and gap > 0 else 0)
    weight = 1 / min(own["buckets"] + 1, _AVERAGED_BUCKETS)
    own["ones"] += ones
    own["ones_share"] += (max(ones, 0) / count - own["ones_share"]) * weight
    own["absent_share"] += (min(absent / count, 1) - own["absent_share"]) * weight


@inner
def _remember_timing(own: np.void, count: float, gap: float, delay: float) -> None:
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
