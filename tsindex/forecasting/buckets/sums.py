"""Telling a low sum from a partly reported one.

A series that reports at a steady interval has a usual number of readings a bucket. One whose rows are events, such
as sales, has none, and its sums stand as they are. Only a series' earlier buckets decide which it is, so a replay and
a backtest decide alike.
"""

import numpy as np
from numba import njit

from tsindex.arrays import Floats
from tsindex.jit import cached

# What a summed bucket carries after its channels: its count, the least gap between its readings, and the time
# before its first one. The last two are in steps.
EXTRAS = 3
_REMEMBERED = 12
_LEAST_SHARE = 0.8


def no_habits(series: int) -> Floats:
    """[series, bucket, (count, least gap)] of the latest buckets that had readings, newest first."""
    return np.zeros((series, _REMEMBERED, 2))


@njit
def _usual_count(habit: Floats) -> float:
    """The count that a third of the buckets reach, or 0 unless two thirds of them share one interval."""
    known = 0
    while known < len(habit) and habit[known, 0] > 0:
        known += 1
    usual, steady = 0.0, False
    for count, gap in habit[:known]:
        reach, agree = 0, 0
        for other in range(known):
            reach += habit[other, 0] >= count
            agree += abs(habit[other, 1] - gap) < gap / 4
        steady |= agree >= 3 and 3 * agree >= 2 * known
        if 3 * reach >= known:
            usual = max(usual, count)
    return usual if steady else 0.0


def complete(buckets: Floats, lengths: Floats, habits: Floats, evens_out: bool) -> tuple[Floats, Floats]:
    """Each bucket's sum as the model should see it, and as reported where it is whole. Updates `habits`.

    With `evens_out`, a bucket that a clock change made longer or shorter is scaled to the nominal step.
    """
    seen, actual = buckets[:, :, 0].copy(), buckets[:, :, 0].copy()
    _complete(buckets, lengths, habits, evens_out, seen, actual)
    return seen, actual


@cached
def _complete(buckets: Floats, lengths: Floats, habits: Floats, evens_out: bool, seen: Floats, actual: Floats) -> None:
    for step, length in enumerate(lengths):
        for series, habit in enumerate(habits):
            count, gap, delay = buckets[step, series, -EXTRAS:]
            if not count > 0:
                continue
            odd = evens_out and length != 1
            usual = _usual_count(habit)
            share = count / (usual * length) if usual * length - count > 0.5 else 1.0
            if habit[0, 0] == 0 and delay > 0 and (count == 1 or delay >= gap):
                share = 0.0
            # A time without a zone may hold a repeated hour once or twice, and either is whole.
            if odd and count == usual:
                share = 1.0
            if share < 1:
                actual[step, series] = np.nan
            if share < _LEAST_SHARE:
                seen[step, series] = np.nan
            elif odd:
                seen[step, series] *= usual / count if usual else 1 / length
            else:
                seen[step, series] /= share
            if not odd:
                for place in range(len(habit) - 1, 0, -1):
                    habit[place, 0], habit[place, 1] = habit[place - 1, 0], habit[place - 1, 1]
                habit[0, 0], habit[0, 1] = count / length, gap
