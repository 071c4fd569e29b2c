"""Many small searches of one set of candidates, as discords, motifs and classifiers need.

The planner spends some tens of microseconds of Python on each query, and holds the GIL meanwhile. That is more than
most of these searches take, so here one kernel runs the planner's three steps for a whole list of queries.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.jit import allocating, inner, kernel
from tsindex.search.engine.cascade import STAGE_STATISTICS, first_round, room_for_hits, run_cascade
from tsindex.search.engine.exact import measure_pairs
from tsindex.search.engine.interface import STAGES, Metric, Options, Part, Spec, thread_count
from tsindex.search.engine.paa import UNIT, UnitQueue, make_queue, take_units
from tsindex.search.engine.query import Query, distance_range, make_query, prepare_query, tile_cells, with_values
from tsindex.search.engine.screening import SHORT_RUN, longest_run, screen_run
from tsindex.search.engine.segment_table import LANE_VALUES, make_table, position_of
from tsindex.search.engine.simd import WIDTH, array_at, at, atomic_load, groups_of, lowest_bit, put
from tsindex.search.engine.threads import BRIEF_CELLS, STOP, CancellationCheck, ThreadGroup, run_jobs
from tsindex.search.engine.topk import HIT, TopK
from tsindex.search.engine.whole_search import bound_all, verify_all

_TASK = np.dtype(
    [(name, np.int64) for name in ("address", "length", "radius", "skip_from", "skip_to")]
    + [(name, np.float64) for name in ("within", "enough")]
)
"""One query: where its values are, its length and its radius. `CandidateSet.nearest` describes the other fields."""


class _SearchSpace(NamedTuple):
    """One thread's view of a candidate set.

    Attributes:
        parts: The records of the segment table, changed to point at `lanes`.
        extent: The least and greatest length of a candidate.
        queue: This thread's queue.
        lanes: This thread's copy of the bit masks of selected candidates, with one for each slot of the queue.
        bits: For each candidate, its place in those masks as `slot * 16 + lane`, or -1 once it is removed.
        first_positions: For each slot, the least position of its candidates.
        signals: The signals of this thread's `TopK`.
    """

    parts: Any
    extent: tuple[int, int]
    queue: UnitQueue
    lanes: NDArray[np.uint16]
    bits: Ints
    first_positions: Ints
    signals: Ints


@kernel
def _list_candidates(parts: Any, queue: UnitQueue, window: int, candidates: Any, bits: Ints, firsts: Ints) -> None:
    """Fill `candidates` and `bits` in the order of the slots, and `firsts` with the least position in each slot."""
    slots, units, count, span = np.empty(1, np.int32), np.empty(1, UNIT), 0, 0
    for slot in range(len(firsts)):
        slots[0], firsts[slot] = slot, 1 << 62
        take_units(queue, parts, window, slots, units)
        unit, lanes = units[0], int(units[0].lanes)
        while lanes:
            lane, lanes, own = lowest_bit(lanes), lanes & (lanes - 1), candidates[count]
            own.row, own.length, own.part = unit.row + lane, unit.length, unit.part
            own.position, span = position_of(parts[unit.part], own.row, span)
            bits[count], firsts[slot], count = slot * WIDTH + lane, min(firsts[slot], own.position), count + 1


@inner
def _toggle(space: _SearchSpace, one: int, other: int) -> None:
    """Deselect the candidates between two indexes, or select them again."""
    for bit in space.bits[min(one, other) : max(one, other)]:
        if bit >= 0:
            space.lanes[bit // WIDTH] ^= 1 << bit % WIDTH


@inner
def _insert_hits(hits: Any, position: Ints, distance: Floats) -> None:
    """Insert verified hits into a list that is sorted by distance and then by position, dropping the worst."""
    for hit in hits:
        place = len(position)
        while place and (hit.upper, hit.position) < (distance[place - 1], position[place - 1]):
            place -= 1
            if place + 1 < len(position):
                position[place + 1], distance[place + 1] = position[place], distance[place]
        if place < len(position):
            position[place], distance[place] = hit.position, hit.upper


@allocating
def _query_of(template: Query, tasks: Any) -> Query:
    """The queries of some tasks of one length, end to end. Channels with no weight may hold NaN, so they are zeroed."""
    metric, channels, length = template.metric, len(template.scale), tasks[0].length
    values = np.empty((len(tasks) * length, channels))
    for index, task in enumerate(tasks):
        source, own = array_at(task.address, np.float64), values[index * length]
        for channel in range(channels):
            for cell in range(channel, length * channels, channels):
                put(own, cell, at(source, cell) if metric.weights[channel] else 0.0)
    return with_values(template, values, Metric(tasks[0].radius, metric.slope, metric.p, metric.weights))


@allocating
def _run_task(query: Query, space: _SearchSpace, task: Any, hits: Any, position: Ints, distance: Floats) -> None:
    """Fill `position` and `distance` with the best matches of one query."""
    parts, queue, signals = space.parts, space.queue, space.signals
    prepared = prepare_query(query, parts, space.extent)
    signals[STOP + 1 :] = 0
    top_k = TopK(signals, np.full(1, task.within), np.empty(query.k, np.int64), np.empty(query.k))
    bound_all(query, prepared, parts, queue, top_k)
    statistics, wanted = np.zeros(len(STAGES), STAGE_STATISTICS), first_round(query.k)
    # The cascade also pauses at a threshold that float32 cannot tell from zero, to see whether it is zero.
    pause = max(task.enough, 2 * distance_range(prepared.margins[0], 0.0)[1])
    while wanted and distance[-1] >= task.enough and not atomic_load(signals, STOP):
        count, wanted = run_cascade(query, prepared, parts, queue, top_k, statistics, 0, 1, wanted, np.inf, pause, hits)
        if count:
            count = verify_all(query, prepared, parts, top_k, hits[:count])[0]
        _insert_hits(hits[:count], position, distance)
        top_k.threshold[0] = min(top_k.threshold[0], distance[-1])
        if distance[-1] == 0:
            # Only an earlier candidate can now win. This spares measuring every window of a constant stretch.
            for slot, first in enumerate(space.first_positions):
                if first > position[-1]:
                    put(queue.bounds[0], slot, np.nan)


@inner
def _count_run(template: Query, tasks: Any) -> int:
    """How many of the first tasks are consecutive windows, for which a screening with the first's limits will do."""
    first, count = tasks[0], 1
    for task in tasks[1 : longest_run(template) if first.within < np.inf else 0]:
        is_next = task.address == first.address + count * template.scale.nbytes
        is_narrower = task.within <= first.within and task.skip_from <= first.skip_from <= first.skip_to <= task.skip_to
        if not (is_next and is_narrower):
            break
        count += 1
    return count


@kernel
def _run_tasks(template: Query, space: _SearchSpace, tasks: Any, position: Ints, distance: Floats) -> None:
    """Fill a row of `position` and of `distance` for each task."""
    hits, skip_from, skip_to = room_for_hits(template), 0, 0
    # A bit for each task of the current run says whether it needs a search.
    run_start = run_stop = possible = 0
    for index, task in enumerate(tasks):
        if atomic_load(space.signals, STOP):
            break
        # Moving the two ends of the skipped range costs little while the tasks are in order.
        _toggle(space, skip_from, task.skip_from)
        _toggle(space, skip_to, task.skip_to)
        skip_from, skip_to = task.skip_from, task.skip_to
        if index == run_stop:
            run_start, run_stop, possible = index, index + _count_run(template, tasks[index:]), -1
            if run_stop - run_start >= SHORT_RUN:
                first, run = _query_of(template, tasks[index : index + 1]), _query_of(template, tasks[index:run_stop])
                possible = screen_run(first, run, space.parts, space.queue, task.within, hits, space.signals)
        if possible >> (index - run_start) & 1:
            query = _query_of(template, tasks[index : index + 1])
            _run_task(query, space, task, hits, position[index], distance[index])
    _toggle(space, skip_from, skip_to)


class CandidateSet:
    """All the windows or whole series of some parts, held in memory and numbered in order of position.

    The same parts give the same numbers on any machine. One thread at a time may use a set.

    Attributes:
        position: The position of each candidate.
        spacing: Two candidates share rows if their positions differ by less than this.
        is_symmetric: Whether a distance is the same from either side. It is not for whole series of unequal lengths
            whose radius is a tenth of the query's length.
        available: Which candidates have not been removed.
        threads: The number of threads that a call may use.
    """

    def __init__(self, parts: Sequence[Part], length: int, spec: Spec, options: Options) -> None:
        """`length` is that of a window, or zero for whole series. There must be at least one part."""
        batch = [(part, part.load()) for part in parts]
        channels = len(batch[0][1].centre)
        compared = channels if options.channels is None else len(options.channels)
        self._query = make_query(np.zeros((length or 1, compared)), spec, options._replace(k=1), channels)
        self._table = table = make_table(batch, length)
        limits.check("the number of windows or series", table.candidates, limits.CANDIDATES, "search fewer rows")
        longest = max(table.extent[1], table.too_long["length"].max(initial=0))
        limits.check("the number of values in a series", longest * channels, LANE_VALUES, "compare windows instead")
        self.threads, self._check_cancelled = thread_count(options.threads), CancellationCheck(options.poll)
        self._has_fixed_radius = not (options.radius is spec.radius is None) or options.band == "itakura"
        self.is_symmetric = self._has_fixed_radius or table.extent[0] // 10 == table.extent[1] // 10

        queue = make_queue(self._query, table)
        candidates, bits = np.zeros(table.candidates, HIT), np.empty(table.candidates, np.int64)
        self._first_positions = np.empty(len(queue.owners) * WIDTH, np.int64)
        _list_candidates(table.parts, queue, length, candidates, bits, self._first_positions)
        order = np.argsort(candidates["position"], kind="stable")
        self._candidates, self._all_bits = candidates[order], bits[order]
        self.position: Ints = self._candidates["position"].copy()
        self.spacing = length or 1
        self.restore()

    def __len__(self) -> int:
        return len(self.position)

    def around(self, index: Any, spacing: int | None = None) -> tuple[Any, Any]:
        """The range of the candidates that share a row with each `index`, or that are less than `spacing` from it."""
        position, spacing = self.position[index], spacing or self.spacing
        return self.position.searchsorted(position - spacing, "right"), self.position.searchsorted(position + spacing)

    def remove(self, first: int, stop: int) -> None:
        """Keep a range of candidates from being anyone's neighbour from now on."""
        self.available[first:stop], self._bits[first:stop] = False, -1
        self._spaces.clear()

    def restore(self) -> None:
        """Make every candidate available."""
        self.available, self._bits = np.ones(len(self), bool), self._all_bits.copy()
        self._spaces: list[_SearchSpace] = []

    def nearest(self, index: Ints, skip: tuple[Any, Any], within: Any, enough: float = 0.0) -> tuple[Ints, Floats]:
        """Find the nearest neighbour of some of the set's own candidates. Ties go to the earliest.

        Args:
            index: The candidates to use as queries, best in ascending order.
            skip: For each, the first and the stop of a range of candidates that cannot be its neighbour.
            within: For each, the greatest distance to look for.
            enough: A search may end at any neighbour that is nearer than this, even if it is not the nearest.

        Returns:
            The index of each neighbour and its distance, or -1 and infinity where there is none.
        """
        own, tasks = self._candidates[index], np.zeros(len(index), _TASK)
        tasks["address"] = self._table.parts["values"][own["part"]] + own["row"] * self._query.scale.nbytes
        tasks["length"], tasks["within"], tasks["enough"] = own["length"], within, enough
        tasks["skip_from"], tasks["skip_to"] = skip
        neighbour, distance = self._run(tasks, 1)
        return neighbour[:, 0], distance[:, 0]

    def nearest_to(self, values: Floats, offsets: Ints, k: int) -> tuple[Ints, Floats]:
        """Find the `k` nearest whole series to each query `values[offsets[i]:offsets[i + 1]]`, which must be finite.

        Returns:
            Their indexes and distances as [query, k], best first, with -1 and infinity where there are too few.
        """
        values, tasks = np.ascontiguousarray(values, np.float64), np.zeros(len(offsets) - 1, _TASK)
        tasks["address"] = values.ctypes.data + offsets[:-1] * self._query.scale.nbytes
        tasks["length"], tasks["within"] = np.diff(offsets), np.inf
        return self._run(tasks, k, values)

    def distances(self, first: Ints, second: Ints, within: Floats) -> Floats:
        """The distance between each pair of windows, or infinity where it is more than `within`."""
        distance, signals = np.array(within, np.float64), np.zeros(1, np.int64)

        def measure(low: int, high: int) -> None:
            pairs = first[low:high], second[low:high]
            measure_pairs(self._query, self._table.parts, self._candidates, *pairs, distance[low:high], signals)

        group = ThreadGroup(self.threads, signals, self._check_cancelled)
        group.in_ranges(measure, len(first), WIDTH, 2 * tile_cells(self._query, self._table.extent))
        return distance

    def _new_space(self) -> _SearchSpace:
        queue = make_queue(self._query, self._table, is_reused=True)
        parts, bits = self._table.parts.copy(), self._bits[self.available]
        lanes = np.bincount(bits // WIDTH, 1 << bits % WIDTH, len(self._first_positions)).astype(np.uint16)
        parts["lanes"] = lanes.ctypes.data + queue.first_block[:-1] * WIDTH * lanes.itemsize
        # The planner's tables are read-only, and numba would compile its kernels again for one that is not.
        parts.setflags(write=False)
        signals = np.zeros(3, np.int64)
        return _SearchSpace(parts, self._table.extent, queue, lanes, self._bits, self._first_positions, signals)

    def _run(self, tasks: Any, k: int, *held: Any) -> tuple[Ints, Floats]:
        """`held` are the arrays that the tasks point into. A thread that outlives a cancelled call keeps them alive."""
        position, distance = np.full((len(tasks), k), -1), np.full((len(tasks), k), np.inf)
        if not (len(tasks) and len(self)):
            return position, distance
        longest = int(tasks["length"].max())
        limits.check("the length of a series", longest, limits.QUERY_LENGTH, "compare windows instead")
        tasks["radius"] = self._query.metric.radius if self._has_fixed_radius else tasks["length"] // 10
        threads, query = min(self.threads, len(tasks)), self._query._replace(k=k)
        # A call that is cancelled leaves its spaces unfit for use, so they are put back only at the end.
        spaces, self._spaces = self._spaces + [self._new_space() for _ in range(threads - len(self._spaces))], []
        step = groups_of(8 * threads - 7, len(tasks))
        ranges = iter([slice(first, first + step) for first in range(0, len(tasks), step)])

        def work(space: _SearchSpace, *held: Any) -> None:
            for own in ranges:
                _run_tasks(query, space, tasks[own], position[own], distance[own])

        # The work is brief if it would be with no pruning at all.
        cells = len(tasks) * len(self) * longest * tile_cells(query, self._table.extent) / WIDTH / len(query.values)
        jobs = [partial(work, space, self._table, *held) for space in spaces[:threads]]
        run_jobs(jobs, [space.signals for space in spaces], self._check_cancelled, brief=cells < BRIEF_CELLS)
        self._spaces = spaces
        self._check_cancelled()
        return np.where(distance < np.inf, self.position.searchsorted(position), -1), distance
