"""From a table's readings to an index's rows: complete, one to a time, and in buckets if there is a step."""

from collections import Counter

import numpy as np

from tsindex.arrays import Floats
from tsindex.postgres.indexes import IndexState
from tsindex.postgres.source import Readings

# The shares of a step by which a time may fall short of its bucket. tsindex._readings_sql has the same.
_LEAST_SLACK, _MOST_SLACK = 1e-9, 0.25


def tidy(readings: Readings, index: IndexState, *, whole: bool) -> tuple[Readings, Counter[tuple[str, int]]]:
    """The rows, and how many readings of each range, by its key and start, repeated a time though there is no step.

    `whole` ranges are the extents of their series, and grow to take in the start of the first bucket.
    """
    if not np.isfinite(readings.values).all():
        readings = readings.where(np.asarray(np.isfinite(readings.values).all(axis=1)))
    if (step := index.step) is not None:
        times = readings.times
        if times.dtype.kind == "f":
            times = _rounded_down(times / step, index.source.sql["time_error"]) * step
        else:
            times = times // int(step) * int(step)
        readings = readings._replace(times=times)
        if whole:
            ranges, room = readings.ranges, int(step) + 1
            readings = readings._replace(ranges=ranges._replace(start=ranges.start - room, stop=ranges.stop + room))
        readings = readings.within()
    rows = _averaged(readings)
    lost = np.diff(readings.offsets) - np.diff(rows.offsets)
    repeating = np.flatnonzero(lost).tolist() if step is None else []
    return rows, Counter({(rows.ranges.keys[i], int(rows.ranges.start[i])): int(lost[i]) for i in repeating})


def _rounded_down(steps: Floats, error: float) -> Floats:
    """0.3 / 0.1 is just under 3, and counts as 3. Large times are off by more: by `error` times themselves."""
    return np.floor(steps + np.minimum(_LEAST_SLACK + np.abs(steps) * error, _MOST_SLACK))


def _averaged(readings: Readings) -> Readings:
    times = readings.times
    is_new = np.ones(len(times) + 1, bool)
    np.not_equal(times[1:], times[:-1], out=is_new[1:-1])
    is_new[readings.offsets] = True
    if is_new.all():
        return readings
    edges = np.flatnonzero(is_new)
    firsts, counts = edges[:-1], np.diff(edges)
    # Averaging the differences from each first value keeps a constant stretch exactly constant.
    base = readings.values[firsts]
    halved = readings.values / 2 - np.repeat(base / 2, counts, axis=0)
    shift = np.add.reduceat(halved / np.repeat(counts, counts)[:, None], firsts)
    return Readings(readings.ranges, np.searchsorted(firsts, readings.offsets), times[firsts], base + shift + shift)
