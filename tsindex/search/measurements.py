"""What an index measures of its table: the deviation of each channel, and the gaps in each series.

sql/42_measurements.sql measures the same things for the PL/pgSQL scan, by the same rules.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.search.intervals import distinct, spread
from tsindex.search.layout import Layout
from tsindex.search.segments import MOST_VALUES, Segment

GAP_IN_SPACINGS = 5

# The rule for wild values, which `_without_wild_values` states.
_WILD_FACTOR = 10
_WILD_SHARE = 0.02
_MOST_SENTINELS = 3
_ROUNDING = 1e-9
# Loggers write these, with either sign, for a missing value. The last two are the fill values of netCDF and float32.
_ERROR_CODES: tuple[float, ...] = (999, 999.9, 9999, 9999.9, 99999, 999999, 32767, 32768, 65535)
_ERROR_CODES += (2**31 - 1, 2**31, 2**32 - 1, 9.96921e36, 3.4028235e38)
_ERROR_CODES += tuple(np.array(_ERROR_CODES, np.float32).tolist())  # A column of type real rounds them.


class ChannelMoments(NamedTuple):
    """The number, mean and standard deviation of each channel's values, without the wild ones."""

    number: Floats
    mean: Floats
    deviation: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Measure an array of [row, channel]. The order of its rows makes no difference, even to the last bit."""
        number, mean, deviation = np.zeros((3, values.shape[1]))
        for channel, column in enumerate(values.T):
            column = np.sort(column[~np.isnan(column)])
            # In a large index, one batch may have nothing but a dead sensor's error code.
            if len(column) and not (column[0] == column[-1] and abs(column[0]) in _ERROR_CODES):
                # Halved, no difference overflows. Measured from one of its values, a constant channel is exactly zero.
                halves = _without_wild_values(column / 2)
                centred = halves - halves[0]
                size = centred[-1] or 1.0
                centred /= size
                number[channel], deviation[channel] = len(halves), centred.std() * size * 2
                mean[channel] = (halves[0] + centred.mean() * size) * 2
        return cls(number, mean, deviation)

    def merged(self, other: "ChannelMoments") -> "ChannelMoments":
        number = self.number + other.number
        share, half_shift = other.number / np.maximum(number, 1), other.mean / 2 - self.mean / 2
        within = np.hypot(self.deviation * np.sqrt(1 - share), other.deviation * np.sqrt(share))
        deviation = np.hypot(within, half_shift * (2 * np.sqrt(share * (1 - share))))
        return ChannelMoments(number, self.mean + half_shift * share + half_shift * share, deviation)


def _without_wild_values(halves: Floats) -> Floats:
    """Leave out the values, such as a sentinel of 65535, that would swamp the deviation of all the others.

    Take the values in order of their distance from the median. If one is more than ten times as far as the one before
    it, then it and all after it are wild, provided that they are few. They are few if they make up no more than 2% of
    the rows, or if they have at most three different values, none of them zero, and make up less than half. Long tails
    have no such jump, and the other state of an on-off signal is not few, so those keep all their values.

    The rule is applied again to what is left, since a large sentinel may have hidden a smaller one.

    Sentinels that fill half the rows or more look like one state of an on-off signal. They are wild only if they are
    usual error codes, and are ten times as far from the median of the other values as any of those.

    Args:
        halves: Half of each value, in order.
    """
    codes = np.unique(np.outer([-0.5, 0.5], _ERROR_CODES))
    counts = halves.searchsorted(codes, "right") - halves.searchsorted(codes)
    if len(halves) / 2 <= counts.sum() < len(halves):
        others = _without_wild_values(halves[~np.isin(halves, codes)])
        median = others[(len(others) - 1) // 2]
        if 0 < np.abs(others - median).max() < np.abs(codes[counts > 0] - median).min() / _WILD_FACTOR:
            return others
    kept = _without_wildest_values(halves)
    return _without_wild_values(kept) if len(kept) < len(halves) else halves


def _without_wildest_values(ordered: Floats) -> Floats:
    count = len(ordered)
    median = ordered[(count - 1) // 2]
    distances = np.abs(ordered - median)
    # Half the values are at least as far as the nearer quartile, so most channels need no second sort.
    if distances.max() / _WILD_FACTOR <= min(distances[(count - 1) // 4], distances[count * 3 // 4]):
        return ordered
    levels, counts = np.unique(distances, return_counts=True)
    levels_before = np.arange(1, len(levels))
    levels_left, rows_left = len(levels) - levels_before, count - np.cumsum(counts)[:-1]
    is_jump = (levels[1:] / _WILD_FACTOR > levels[:-1]) & (levels[:-1] > abs(median) * _ROUNDING)
    are_sentinels = (levels_left <= _MOST_SENTINELS) & (levels[1:] > abs(median)) & (2 * rows_left < count)
    are_few = (levels_left < levels_before) & ((rows_left <= count * _WILD_SHARE) | are_sentinels)
    wild_levels = levels[1:][is_jump & are_few]
    return ordered[distances < wild_levels[0]] if len(wild_levels) else ordered


def deviations_of(batches: Iterable[ChannelMoments], channels: int) -> list[float]:
    """Each channel's deviation over all the batches. One that is zero, or has no values, counts as one."""
    moments = reduce(ChannelMoments.merged, batches, ChannelMoments(*np.zeros((3, channels))))
    return [deviation or 1.0 for deviation in moments.deviation.tolist()]


def measure_deviations(layout: Layout, values_of: Callable[[Segment], Floats]) -> list[float]:
    """Measure the rows of a layout, holding only a few segments in memory at once."""

    def batches() -> Iterator[ChannelMoments]:
        runs, held = layout.runs, []
        for segment in distinct(runs.segment):
            own = runs.take(runs.segment == segment)
            held.append(values_of(layout.segments[segment]).take(spread(own.row, own.row + own.length), axis=0))
            if sum(values.size for values in held) >= MOST_VALUES:
                yield ChannelMoments.of(np.concatenate(held))
                held = []
        if held:
            yield ChannelMoments.of(np.concatenate(held))

    return deviations_of(batches(), layout.index.source.channels)


def median_spacings(layout: Layout, series: Ints) -> Floats:
    """The median time between the rows of each of these series, which have at least two."""
    spacings = []
    for times in layout.times_of(series):
        steps = times[1:] - times[:-1]
        steps.sort()
        spacings.append(steps[(len(steps) - 1) // 2] / 2 + steps[len(steps) // 2] / 2)
    return np.array(spacings, float)


def usual_spacing(layout: Layout) -> float | None:
    """The mean step of the run of a typical row, which needs no times to be fetched, or None if all runs are tiny.

    A run's longest step is left out, since it may lead to a wild time.
    """
    runs = layout.runs.take(layout.runs.length > 2)
    if not len(runs.length):
        return None
    means = (runs.last - runs.first - runs.longest_step) / (runs.length - 2)
    order = np.argsort(means)
    return float(means[order[np.searchsorted(np.cumsum(runs.length[order]), runs.length.sum() / 2)]])


def max_gaps(layout: Layout, earlier: tuple[Layout, Floats] | None = None) -> Floats:
    """For each series, by code, the limit above which a step is long, and so usually a gap.

    Unless the index has a `max_gap`, this is five times the series' median spacing. It is given as infinity for a
    series that is seen to have no longer step without fetching its times.

    Args:
        earlier: A layout that this one was made from, with its result, which serves for the unchanged series.
    """
    if layout.index.max_gap is not None:
        return np.full(len(layout.keys.values), layout.index.max_gap)
    runs, limits = layout.runs, np.full(len(layout.keys.values), np.inf)
    if not layout.size:
        return limits
    series = layout.all_series
    (start, stop), (first_run, run_stop) = layout.extent(series), layout.runs_of(series)
    step_before = np.append(0, runs.first[1:] - runs.last[:-1])
    step_before[first_run] = 0
    longest = np.maximum.reduceat(np.maximum(runs.longest_step, step_before), first_run).astype(float)
    mean = (runs.last[run_stop - 1] - runs.first[first_run]) / np.maximum(stop - start - 1, 1)
    # Half the steps are no longer than the median, so the median is at least twice the mean less the longest.
    doubtful = series[(stop - start > 1) & (longest > GAP_IN_SPACINGS * (2 * mean - longest) * 0.99)]
    if earlier:
        is_unchanged = layout.changed_at[doubtful] <= earlier[0].depth
        limits[doubtful[is_unchanged]] = earlier[1][doubtful[is_unchanged]]
        doubtful = doubtful[~is_unchanged]
    limits[doubtful] = GAP_IN_SPACINGS * median_spacings(layout, doubtful)
    return limits


def stretch_edges(layout: Layout, limits: Floats) -> Ints:
    """Cut the positions into stretches that no window may leave: at each new series, and after each gap.

    Args:
        limits: The result of `max_gaps`.

    Returns:
        The first position of each stretch, and then the number of rows.
    """
    edges = long_steps(layout, limits)
    return edges if layout.index.max_gap is not None else np.delete(edges, _at_slower_rate(layout, edges))


def _at_slower_rate(layout: Layout, edges: Ints) -> Ints:
    """The places in the result of `long_steps` of those that are no gaps, because the sensor's rate had changed.

    The steps on both sides of such a step are long too, and at least a fifth as long as it. At either end of a series,
    the one step beside it decides.
    """
    is_next = np.diff(edges) == 1
    places = np.flatnonzero(is_next[:-1] & is_next[1:]) + 1
    if not len(places):
        return places
    after = edges[places]
    start, stop = layout.extent(layout.series_at(after))
    two_before, before, here, following = (layout.times_at(np.clip(after + by, start, stop - 1)) for by in range(-2, 2))
    beside = np.stack([before - two_before, following - here])
    shorter = np.where(beside > 0, beside, np.inf).min(axis=0)
    return places.compress((after > start) & (here - before <= GAP_IN_SPACINGS * shorter))


def long_steps(layout: Layout, limits: Floats) -> Ints:
    """The first position of each series, each position after a step above its limit, and then the number of rows."""
    runs, edges, limit = layout.runs, layout.edges, limits[layout.runs.series]
    is_break = (runs.series[1:] != runs.series[:-1]) | (runs.first[1:] - runs.last[:-1] > limit[1:])
    found = [edges[:1], edges[1:-1][is_break], edges[1:][-1:]]
    gapped = np.flatnonzero(runs.longest_step > limit)
    for segment in distinct(runs.segment[gapped]):
        run = gapped[runs.segment[gapped] == segment]
        steps = np.diff(layout.segments[segment].times())
        after_long_step = np.flatnonzero(steps > limit[run].min()) + 1
        low = np.searchsorted(after_long_step, runs.row[run], "right")
        high = np.searchsorted(after_long_step, runs.row[run] + runs.length[run])
        row, run = after_long_step[spread(low, high)], np.repeat(run, high - low)
        found.append((row + edges[run] - runs.row[run])[steps[row - 1] > limit[run]])
    return np.sort(np.concatenate(found))


def can_match_nothing(layout: Layout) -> bool:
    """Whether there is no row at all, or else the index's own `max_gap` parts every row from the next."""
    index = layout.index
    if not layout.size or index.match != "windows" or index.max_gap is None:
        return not layout.size
    return layout.size > len(layout.all_series) and len(stretch_edges(layout, max_gaps(layout))) > layout.size
