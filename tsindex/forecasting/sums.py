"""Telling a low sum from one that is only partly reported, and an empty bucket from a missing one.

A series that reports at a steady interval has a usual number of readings in a bucket, and an empty bucket is missing. A
series whose rows are events, such as sales, has no usual number. Its sums stand as they are, and an empty bucket is
zero. Only a series' earlier buckets decide which kind it is, so a replay and a backtest decide alike.
"""

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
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
# What is known of how a series' rows arrive. `count`, `gap`, `delay` and `wait` describe its last filled bucket. `wait`
# is the time from the first row of the filled bucket before that to its own.
_REGULARITY = np.dtype([(name, "f8") for name in ("buckets", "unlike", "empty", "count", "gap", "delay", "wait")])


def no_recent_counts(series: int) -> Floats:
    """Return an empty [series, bucket, (count, least gap)] for the latest buckets that had readings, newest first."""
    return np.zeros((series, _REMEMBERED_BUCKETS, 2))


def no_regularity(series: int) -> NDArray[np.void]:
    return np.zeros(series, _REGULARITY)


@cached
def fill_empty(buckets: Floats, regularity: NDArray[np.void], adjusted: Floats, actual: Floats) -> None:
    """Put zero in `adjusted` and `actual` wherever a series of events has no row. `regularity` is updated."""
    for step in range(len(buckets)):
        for series, own in enumerate(regularity):
            count, gap, delay = buckets[step, series, -EXTRA_CHANNELS:]
            if count == 0 and own["buckets"]:
                own["empty"] += 1
                if own["unlike"] > _UNLIKE_SHARE:
                    adjusted[step, series] = actual[step, series] = 0.0
            elif count > 0:
                wait = own["empty"] + 1 + delay - own["delay"]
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


def adjust(buckets: Floats, lengths: Floats, recent_counts: Floats, to_nominal_step: bool) -> tuple[Floats, Floats]:
    """Return each bucket's sum as the model should see it, and as it was reported if the bucket is whole.

    `recent_counts` is updated. With `to_nominal_step`, a bucket whose length a clock change has altered is scaled to
    the usual length.
    """
    adjusted, actual = buckets[:, :, 0].copy(), buckets[:, :, 0].copy()
    _adjust(buckets, lengths, recent_counts, to_nominal_step, adjusted, actual)
    return adjusted, actual


@cached
def _adjust(
    buckets: Floats, lengths: Floats, recent_counts: Floats, to_nominal_step: bool, adjusted: Floats, actual: Floats
) -> None:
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
