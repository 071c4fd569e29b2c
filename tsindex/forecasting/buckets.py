"""Reading a table into buckets, as arrays of [step, series, channel]. NaN marks a bucket with no reading."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.grid import DAY, HOUR, Grid, Step, Timetable, grid_of
from tsindex.postgres import source
from tsindex.postgres.session import Session
from tsindex.postgres.source import EARLIEST, LATEST, Ranges, Readings, Source

# After this many steps with no reading in any series, a model jumps to the next reading. A row that is dated 1970
# then costs little.
LONGEST_SILENCE = 5_000
# After its channels, a summed bucket carries four more:
# - Its count of readings, which is NaN if it has rows but all their values are missing.
# - The least gap between them, and the delay of the first, both in steps.
# - Its net ones, which are its readings of 1, less `ONES_PER_ZERO` for each that is not a positive whole number.
EXTRA_CHANNELS = 4
# A count that is often 1 is also 0 at least once for this many ones. For a Poisson count the ratio is its mean.
ONES_PER_ZERO = 10
# A reading has a wild time if no other lies within this many steps of it, nor within this many of the usual gaps.
_WILD_STEPS, _WILD_GAPS = 100, 20
# A table ends partway through a bucket if the part that is still to come had, in a few earlier buckets, this many
# readings each on average, and this share of their readings.
_COMPARED_BUCKETS, _FEWEST_MISSING, _LEAST_MISSING_SHARE = 3, 10, 0.05
# Each compared series costs several look-ups, so a few are tried first. They can show that a bucket is finished if they
# have enough readings for this many to be missed.
_COMPARED_SERIES, _FEWEST_NOTICED = (100, 1_000), 5
# A steady feed's last readings may come later in one bucket than in another, by this share of a step through jitter,
# and by this much because months differ in length.
_JITTER_SHARE, _MONTHS_DIFFER_BY = 0.01, 3 * DAY
# A counter's increase is known across this many of the usual gaps.
_COUNTER_GAPS = 2.5
_BATCH_VALUES = 2**20
_FIRST_BATCH_VALUES = 2**14


class Block(NamedTuple):
    """Consecutive buckets, from number `first`. Summed ones carry `EXTRA_CHANNELS` after their channels."""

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

    def split_at(self, steps: Sequence[int] | Ints) -> list["Block"]:
        """Cut the block so that each of `steps` that lies inside it begins a part."""
        cuts = np.asarray(steps, np.int64)
        inside = np.unique(cuts[(self.first < cuts) & (cuts < self.stop)]).tolist()
        return [self.between(*part) for part in pairwise([self.first, *inside, self.stop])]

    def widened(self, series: int) -> "Block":
        """Add empty columns for the series that joined the model after this block was stored."""
        if (missing := series - self.values.shape[1]) <= 0:
            return self
        return Block(self.first, np.pad(self.values, ((0, 0), (0, missing), (0, 0)), constant_values=np.nan))


@dataclass(frozen=True)
class BucketReader:
    """Reads the series `keys` of a table through its B-tree.

    The first `targets` channels of `source` are targets. The rest are predictors, which are always averaged. With no
    series column, `keys` is [""] and each target is a series, all with the same predictors.
    """

    session: Session
    source: Source
    grid: Grid
    keys: list[str]
    targets: int = 1
    aggregate: str = "mean"
    known: "KnownReader | None" = None
    """Reads the values that are known ahead, which become further channels after the predictors."""

    def first_filled(self, start: int | None = None) -> int | None:
        """Return the earliest bucket from `start` on that has a reading."""
        found = self._outermost_buckets(start, None, "ASC", 1)
        return max(found[0], EARLIEST if start is None else start) if found else None

    def last_filled(self, stop: int | None = None) -> int | None:
        """Return the latest bucket before `stop` that has a reading."""
        return next(iter(self._outermost_buckets(None, stop, "DESC", 1)), None)

    def last_times(self, start: int, stop: int, readings: int) -> list[int]:
        """Return the ticks of the last few readings in the buckets from that of one tick to that of another."""
        steps = self.grid.number(start), self.grid.number(stop) + 1
        return list(self._outermost_times(*steps, "DESC", readings).tolist())

    @property
    def wild_distance(self) -> int:
        """The number of steps by which a reading must stand apart from all others for its time to be doubted."""
        return max(_WILD_STEPS, ceil(_WILD_GAPS * self.grid.timetable.usual_gap / self.grid.step.ticks))

    def without_wild_times(self, outermost: int, *, trusted: int | None = None, forwards: bool = False) -> int:
        """Move inwards from the last filled bucket, or the first, to one that has another filled bucket near it.

        Args:
            outermost: The bucket to start from. It is returned if all the readings stand apart.
            trusted: A bucket that needs no other near it, such as the previous origin.
            forwards: Whether `outermost` is the first bucket.
        """
        outermost = outermost if forwards else self._before_wild_stretches(outermost, trusted)
        candidate, count, distance = outermost, 1, self.wild_distance
        while trusted is None or candidate > trusted + distance:
            start, stop = (candidate + 1, None) if forwards else (None, candidate)
            found = self._outermost_buckets(start, stop, "ASC" if forwards else "DESC", count)
            found = [step for step in found if (step > candidate if forwards else step < candidate)]
            if not found:
                return outermost
            for step in found:
                if abs(candidate - step) <= distance or candidate == trusted:
                    return candidate
                candidate = step
            count = min(8 * count, 512)
        return candidate

    def _before_wild_stretches(self, latest: int, trusted: int | None) -> int:
        """Move back from the last filled bucket over any stretch of readings that is too short for the gap before it.

        A stretch needs one reading for each `LONGEST_SILENCE` of the gap, or as many as came before it. A burst of
        milliseconds among seconds never has them, and a feed that has come back soon does.
        """
        reach = LONGEST_SILENCE
        while (trusted is None or latest - reach > trusted) and (
            before := self.last_filled(latest - reach)
        ) is not None:
            needed = ((self.first_filled(before + 1) or latest) - before) // LONGEST_SILENCE
            later = self._count(self._ranges(before + 1, latest + 1), needed)
            if later < needed and self._count(self._ranges(None, before + 1), later + 1) > later:
                latest, reach = before, LONGEST_SILENCE
            else:
                reach = 2 * (latest - before)
        return latest

    def _count(self, ranges: Ranges, most: int) -> int:
        """Count the readings in some ranges, up to `most`."""
        return int(self.session.value(self._statement("count", count=most), *ranges.params()))

    def ends_partway_through(self, step: int) -> bool:
        """Tell whether the table's readings stop early in a bucket, where those of earlier buckets went on."""
        length, gap = self.grid.step, self.grid.timetable.usual_gap
        if abs(gap / length.ticks - 1) < 0.1:  # A bucket's only reading is the whole of it, whenever it comes.
            return False
        leeway = int(min(gap / 4, _MONTHS_DIFFER_BY if length.months else _JITTER_SHARE * length.ticks))
        # A bucket of a day or less is compared with the same one in earlier weeks, since a shop may close early on some
        # days of the week.
        stride = round(self.grid.timetable.weekmask.count("1") * DAY / length.ticks) if length.ticks <= DAY else 1
        back = np.arange(_COMPARED_BUCKETS + 1)
        starts, (end, *ends) = self.first_ticks(step - stride * back[1:]), self.first_ticks(step + 1 - stride * back)
        # A month may end with a weekend, so what is left of it must also be busy on the same days of earlier weeks.
        by_weeks = [end - back[1:] * ceil(length.ticks / (7 * DAY)) * 7 * DAY] if length.months else []
        missing = 0
        for every in dict.fromkeys(ceil(len(self.keys) / size) for size in _COMPARED_SERIES):
            sample = replace(self, keys=sorted(self.keys)[::every])
            if not len(last := sample._outermost_times(step, step + self.wild_distance, "DESC", 1)):
                continue
            if (rest := end - last[0] - leeway) <= 0:
                return False
            # The last time itself has been read, and in a column of dates it stands for a whole day.
            missing = min(sample._count_within(at - rest + 1, at, LATEST) for at in [np.array(ends), *by_weeks])
            most = ceil(max(missing, _FEWEST_NOTICED) / _LEAST_MISSING_SHARE)
            if sample._count_within(starts, np.array(ends), most) == most:
                return False
        # Hourly or daily figures do not stop by chance as events do, so one that most weeks or months had is missed.
        are_figures = self.grid.spans_days and gap >= HOUR and gap % HOUR == 0
        return missing > _COMPARED_BUCKETS / 2 if are_figures else missing >= _COMPARED_BUCKETS * _FEWEST_MISSING

    def _count_within(self, starts: Ints, stops: Ints, most: int) -> int:
        """Count the readings of all the series within some spans of ticks, up to `most`."""
        series = len(self.keys)
        return self._count(Ranges(self.keys * len(starts), starts.repeat(series), stops.repeat(series)), most)

    def first_time_of_each(self) -> list[Any]:
        """Return the time of each series' first reading, or None if it has none."""
        return self._first_times(self._ranges(None, None))

    def have_rows(self) -> list[bool]:
        """Tell whether each series has any row, even one with no reading."""
        return [time is not None for time in self._first_times(self._ranges(None, None), has_value="true")]

    def first_time_in_each(self, keys: list[str], steps: Ints) -> list[Any]:
        """Return the time of the first reading of each key in the bucket beside it, or None if it has none."""
        return self._first_times(Ranges(keys, self.first_ticks(steps), self.first_ticks(steps + 1)))

    def read(self, start: int, stop: int) -> Block:
        """Read the buckets from `start` to `stop`."""
        return self._read(start, stop)[0]

    def walk(self, start: int | None, stop: int, last_filled: int | None = None) -> Iterator[Block]:
        """Yield the buckets from `start` to `stop` in batches, and jump over long silences.

        `last_filled` is the last earlier bucket that had a reading. Without one, the walk begins at the first reading.
        """
        width = len(self.keys) * self.source.channels
        steps = max(1, _FIRST_BATCH_VALUES // max(width, 1))
        while start is None or start < stop:
            if start is None or last_filled is None or start - last_filled > LONGEST_SILENCE:
                start = self.first_filled(start)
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

    def first_ticks(self, steps: Ints) -> Ints:
        """Return the first tick that belongs to each bucket."""
        earliest = self.grid.edges(steps) - self.grid.earliness
        return np.asarray(np.floor(earliest) if self.grid.time_type.is_fractional else earliest, np.int64)

    def _ranges(self, start: int | None, stop: int | None) -> Ranges:
        # A fractional time is rounded on its way to a tick, and again on its way to a bucket.
        room = 1 + ceil(self.grid.step.ticks / 100) if self.grid.time_type.is_fractional else 0
        low = EARLIEST if start is None or start <= EARLIEST else self.first_ticks(np.array([start]))[0] - room
        high = LATEST if stop is None or stop >= LATEST else self.first_ticks(np.array([stop]))[0] + room
        return Ranges(self.keys, np.full(len(self.keys), low), np.full(len(self.keys), high))

    def _statement(self, title: str, **pieces: object) -> str:
        has_value = has_value_sql(self.source, self.targets)
        return self.source.statement(f"forecasting.buckets.{title}", **{"has_value": has_value} | pieces)

    def _outermost_times(self, start: int | None, stop: int | None, direction: str, readings: int) -> NDArray[Any]:
        """Return the times of the first or last few `readings` between two steps, from the outside in."""
        statement = self._statement("outermost_times", direction=direction, count=readings)
        rows = self.session.fetch(statement, *self._ranges(start, stop).params())
        return self.grid.time_type.decode(b"".join(sent for (sent,) in rows))

    def _outermost_buckets(self, start: int | None, stop: int | None, direction: str, readings: int) -> list[int]:
        return list(dict.fromkeys(self.grid.numbers(self._outermost_times(start, stop, direction, readings)).tolist()))

    def _first_times(self, ranges: Ranges, **pieces: object) -> list[Any]:
        rows = source.look_up(
            self.session, self._statement("first_time_of_each", **pieces), "time bytea", ranges.params()
        )
        return [sent and self.grid.time_type.decode(sent)[0].item() for (sent,) in rows]

    def _read(self, start: int, stop: int) -> tuple[Block, int]:
        """Return the buckets, and the number of rows that went into them."""
        lookback = counter_lookback(self.grid) if self.aggregate == "increase" else 0
        rows = source.read(self.session, self.source, self._ranges(start - lookback, stop))
        steps = np.where(self.grid.exist(rows.times), self.grid.numbers(rows.times) - start, -1)
        shape = stop - start, len(self.keys)
        values = into_buckets(rows, self.grid, steps, rows.owners, shape, self.targets, self.aggregate)
        if self.known:
            own = 1 + self.source.channels - self.targets
            values = np.concatenate([values[:, :, :own], self.known.read(start, stop), values[:, :, own:]], axis=2)
        return Block(start, values), len(rows.times)


@dataclass(frozen=True)
class KnownReader:
    """Reads the columns whose future values are known, such as a price or the weather.

    Several series may share one key of their table, so `positions` gives each series' position in `reader.keys`.
    Values that come less often than the model's steps hold for `held_steps`. A column among `occasions`
    lists only the days on which it is true, and a bucket gets the share of its days that are listed.
    """

    reader: BucketReader
    positions: Ints
    held_steps: int
    occasions: list[int]

    def read(self, start: int, stop: int) -> Floats:
        """Return the values from `start` to `stop`, as [step, series, column]."""
        values = self.reader.read(start - self.held_steps + 1, stop).values
        steps = np.arange(len(values))[:, None, None]
        latest = np.maximum.accumulate(np.where(np.isnan(values), 0, steps))
        held = np.where(steps - latest < self.held_steps, np.take_along_axis(values, latest, axis=0), np.nan)
        if self.occasions:
            held[:, :, self.occasions] = self._shares_of_days(start, stop)
        return held[self.held_steps - 1 :, self.positions]

    def _shares_of_days(self, start: int, stop: int) -> Floats:
        grid = self.reader.grid
        days = grid_of(grid.time_type.kind, Step(DAY), grid.time_type.zone, Timetable(earliness=grid.earliness))
        edges = days.numbers(grid.edges(np.arange(start, stop + 1)))
        listed = replace(self.reader, grid=days).read(int(edges[0]), int(edges[-1])).values[:, :, self.occasions]
        totals = np.add.reduceat(np.nan_to_num(listed), edges[:-1] - edges[0], axis=0)
        return np.asarray(totals / np.diff(edges)[:, None, None])


def has_value_sql(table: Source, targets: int) -> str:
    """Return the SQL condition that one of the first `targets` channels of a row holds a reading."""
    return " OR ".join(f"abs({value}) < 'Infinity'" for value in table.sql["channels"][:targets])


def counter_lookback(grid: Grid) -> int:
    """Return how many steps before a counter's reading the one that it is compared with may lie."""
    return max(1, ceil(_COUNTER_GAPS * grid.timetable.usual_gap / grid.step.ticks))


def into_buckets(
    rows: Readings, grid: Grid, steps: Ints, owners: Ints, shape: tuple[int, int], targets: int, aggregate: str
) -> Floats:
    """Aggregate rows into an array of [step, series, channel].

    Each row goes to its entry of `steps` and `owners`. Rows whose step lies outside `shape` are left out.
    """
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
            has_only_missing = (count == 0) & (np.bincount(cells[wanted], minlength=size) > 0)
            counted = np.where(has_only_missing, np.nan, count)
            gaps, delays = _gaps_and_delays(cells[good], rows.times[good], grid, size)
            by_target.append([total, counted, gaps, delays, _net_ones(cells[good], values[good], size)])
        elif aggregate == "increase":
            by_target.append([_increases(rows, channel, grid, np.where(wanted, cells, -1), size)])
        elif aggregate == "mean":
            by_target.append([total / np.maximum(count, 1)])
        else:
            by_target.append([_chosen_readings(aggregate, cells[good], values[good], size)])
    series = [np.stack([target, *predictors, *extras], axis=1).reshape(*shape, -1) for target, *extras in by_target]
    return np.concatenate(series, axis=1)


def _chosen_readings(aggregate: str, cells: Ints, values: Floats, size: int) -> Floats:
    """Return the "min", the "max" or the "last" of each cell's values, which are in order of time."""
    chosen = np.full(size, np.nan)
    if aggregate == "last":
        filled, from_end = np.unique(cells[::-1], return_index=True)
        chosen[filled] = values[::-1][from_end]
    else:
        (np.fmin if aggregate == "min" else np.fmax).at(chosen, cells, values)
    return chosen


def _increases(rows: Readings, channel: int, grid: Grid, cells: Ints, size: int) -> Floats:
    """Return how much a counter has risen in each cell. A row whose cell is -1 only serves as an earlier reading.

    A counter that falls to under half its value has restarted from zero. After a smaller fall the rise is unknown. If
    the known rises cover clearly more or less than their bucket, as after a gap, their sum is scaled to its length.
    """
    good = np.isfinite(rows.values[:, channel])
    values, times, owners, cells = rows.values[good, channel], rows.times[good], rows.owners[good], cells[good][1:]
    has_restarted = values[1:] < values[:-1] / 2
    rises = np.where(has_restarted, values[1:], np.diff(values))
    numbers = grid.numbers(times)
    is_near = np.diff(numbers) <= counter_lookback(grid)
    known = (cells >= 0) & (np.diff(owners) == 0) & is_near & (rises >= 0)
    lengths = grid.step.ticks * grid.lengths_of_totals(numbers[1:][known])
    covered = np.bincount(cells[known], np.diff(times)[known] / lengths, size)
    divisor = np.where(covered > 0, np.where(np.abs(covered - 1) > 0.1, covered, 1), np.nan)
    return np.asarray(np.bincount(cells[known], rises[known], size) / divisor)


def _net_ones(cells: Ints, values: Floats, size: int) -> Floats:
    is_positive_whole = (values > 0) & (values == np.floor(values))
    return np.asarray(np.bincount(cells, np.where(is_positive_whole, values == 1, -ONES_PER_ZERO), size), float)


def _gaps_and_delays(cells: Ints, times: NDArray[Any], grid: Grid, size: int) -> tuple[Floats, Floats]:
    """Return the least gap between each cell's readings, and the delay of its first, both in steps.

    The rows of a cell must be adjacent and in order of time.
    """
    delays = (times - grid.edges(grid.numbers(times))) / grid.step.ticks
    gap, first = np.ones(size), np.ones(size)
    same = cells[1:] == cells[:-1]
    np.minimum.at(gap, cells[1:][same], np.diff(delays)[same])
    np.minimum.at(first, cells, delays)
    return gap, first
