"""A table's readings on a grid, as arrays of [step, series, channel]. NaN marks a bucket with no reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import floor
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.buckets.grid import Grid, Step, step_between
from tsindex.postgres import probes, source
from tsindex.postgres.session import Session
from tsindex.postgres.source import EARLIEST, LATEST, Ranges, Readings, Source

# After this many steps with no reading in any series, time jumps to the next reading. A stray row dated 1970 then
# costs little.
LONGEST_SILENCE = 5_000
_BATCH_VALUES = 2**20
_FIRST_BATCH_VALUES = 2**14
_SAMPLED_SERIES = 20


class Block(NamedTuple):
    """Consecutive buckets, from number `first`. Summed ones carry `sums.EXTRAS` after their channels."""

    first: int
    values: Floats

    @property
    def stop(self) -> int:
        return self.first + len(self.values)

    @property
    def numbers(self) -> Ints:
        return np.arange(self.first, self.stop)

    @property
    def filled(self) -> Ints:
        """The numbers of the buckets in which some series has a reading."""
        return self.first + np.flatnonzero(~np.isnan(self.values[:, :, 0]).all(axis=1))

    def between(self, start: int, stop: int) -> "Block":
        start = max(start, self.first)
        return Block(start, self.values[start - self.first : max(stop, start) - self.first])


@dataclass(frozen=True)
class Reader:
    """The first `targets` channels of `source` are targets, and the rest predictors, which are always averaged.

    With no series column, `keys` is [""] and each target is a series, all with the same predictors.
    """

    session: Session
    source: Source
    grid: Grid
    keys: list[str]
    targets: int = 1
    aggregate: str = "mean"

    def first(self, start: int | None = None) -> int | None:
        """The earliest bucket from `start` on that has a reading."""
        time = probes.first_time(self.session, self.source, self._ranges(start, None), self.targets)
        return None if time is None else max(self.grid.number(time), EARLIEST if start is None else start)

    def last(self, stop: int | None = None) -> int | None:
        """The latest bucket before `stop` that has a reading."""
        time = probes.last_time(self.session, self.source, self._ranges(None, stop), self.targets)
        return None if time is None else self.grid.number(time)

    def read(self, start: int, stop: int) -> Block:
        return self._read(start, stop)[0]

    def walk(self, start: int | None, stop: int, last_filled: int | None = None) -> Iterator[Block]:
        """The buckets from `start` to `stop`, in batches. With no `last_filled` they begin at the first reading."""
        width = len(self.keys) * self.source.channels
        steps = max(1, _FIRST_BATCH_VALUES // max(width, 1))
        while start is None or start < stop:
            if start is None or last_filled is None or start - last_filled > LONGEST_SILENCE:
                start = self.first(start)
                if start is None or start >= stop:
                    return
                reach = LONGEST_SILENCE
            else:
                reach = last_filled + LONGEST_SILENCE + 1 - start
            block, rows = self._read(start, min(stop, start + min(steps, reach)))
            start, filled = block.stop, block.filled
            if len(filled) and last_filled is None:
                block = block.between(int(filled[0]), block.stop)
            last_filled = int(filled[-1]) if len(filled) else last_filled
            if last_filled is not None:
                yield block
            per_step = max(width, rows * self.source.channels // len(block.values))
            steps = max(1, min(8 * steps, _BATCH_VALUES // per_step))

    def _ranges(self, start: int | None, stop: int | None) -> Ranges:
        # A fractional time is rounded on its way to a tick, and to a bucket.
        room = 1 + self.grid.step.ticks / 100 if self.grid.time_type.is_fractional else 0.0
        low = EARLIEST if start is None or start <= EARLIEST else floor(self.grid.start(start) - room)
        high = LATEST if stop is None or stop >= LATEST else floor(self.grid.start(stop) + room)
        return Ranges(self.keys, np.full(len(self.keys), low), np.full(len(self.keys), high))

    def _read(self, start: int, stop: int) -> tuple[Block, int]:
        """The buckets, and the number of rows that went into them."""
        rows = source.read(self.session, self.source, self._ranges(start, stop))
        steps = np.where(self.grid.exist(rows.times), self.grid.numbers(rows.times) - start, -1)
        shape = stop - start, len(self.keys)
        values = into_buckets(rows, self.grid, steps, rows.owners, shape, self.targets, self.aggregate)
        return Block(start, values), len(rows.times)


def into_buckets(
    rows: Readings, grid: Grid, steps: Ints, owners: Ints, shape: tuple[int, int], targets: int, aggregate: str
) -> Floats:
    """Each row put at its step and owner, in an array of that `shape`. Rows at other steps are left out."""
    wanted = (steps >= 0) & (steps < shape[0])
    cells = steps * shape[1] + owners
    size = shape[0] * shape[1]
    predictors, by_target = [], []
    for channel, values in enumerate(rows.values.T):
        good = wanted & np.isfinite(values)
        count = np.bincount(cells[good], minlength=size)
        total = np.where(count > 0, np.bincount(cells[good], values[good], size), np.nan)
        if channel >= targets:
            predictors.append(total / np.maximum(count, 1))
        elif aggregate == "sum":
            delays = (rows.times[good] - grid.starts(grid.numbers(rows.times[good]))) / grid.step.ticks
            by_target.append([total, count, *_spacing(cells[good], delays, size)])
        else:
            by_target.append([total / np.maximum(count, 1)])
    series = [np.stack([target, *predictors, *extras], axis=1).reshape(*shape, -1) for target, *extras in by_target]
    return np.concatenate(series, axis=1)


def _spacing(cells: Ints, delays: Floats, size: int) -> tuple[Floats, Floats]:
    """Each cell's least gap between readings, and the delay of its first. A cell's rows are adjacent and in order."""
    gap, first = np.ones(size), np.ones(size)
    same = cells[1:] == cells[:-1]
    np.minimum.at(gap, cells[1:][same], np.diff(delays)[same])
    np.minimum.at(first, cells, delays)
    return gap, first


def usual_step(session: Session, table: Source, keys: list[str], counts: Ints) -> Step | None:
    """The step at which the longest series begin, or None while no series has two times."""
    longest = [keys[place] for place in np.argsort(-counts, kind="stable")[:_SAMPLED_SERIES].tolist()]
    gaps = [np.diff(times) for times in probes.first_times(session, table, longest)]
    return step_between(np.concatenate([np.empty(0), *gaps]), table.time_type)
