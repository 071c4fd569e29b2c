"""Finds which of some consecutive windows could have a neighbour within a threshold, so that only those are searched.

Motifs need a search from every window, and nearly all of those searches find nothing. Consecutive windows share most
of their rows, and the part of a warping path that crosses the shared rows is a lower bound for each of them. So one
pass of the cascade's stages, with the shared rows as its query, discards most candidates for a whole *run* of windows.
What is left is tried against each quarter of the run, and then against each window.
"""

from typing import Any

import numpy as np

from tsindex.arrays import Ints
from tsindex.jit import allocating, inlined
from tsindex.search.engine.cascade import (
    BATCH,
    STAGE_STATISTICS,
    CascadeState,
    filter_units,
    filter_windows,
    make_state,
)
from tsindex.search.engine.interface import GROUPS
from tsindex.search.engine.paa import UNIT, UnitQueue, bound_windows, find_slots, take_units
from tsindex.search.engine.query import Query, float32_limit, make_level, make_shared_level, prepare_query
from tsindex.search.engine.simd import WIDTH, at, greater, lesser, put

SHORT_RUN = 4
"""The fewest windows that are screened together."""


@inlined
def longest_run(query: Query) -> int:
    """The most windows to screen together. Their shared rows must be most of a window, and more than the radius."""
    if query.metric.slope or 2 * query.metric.radius > query.window:
        return 0
    return min(query.window // 4, WIDTH)


@allocating
def _filter_for_run(state: CascadeState, first: int, stop: int, width: int, units: Any, hits: Any) -> Any:
    """The units that may be near any of the windows from `first` to `stop`, by boxes of `width` rows and then finer."""
    query, count = state.query, stop - first
    channels, size = len(query.scale), query.values.size
    shared = size - (count - 1) * channels
    # The recurrence reads one column past the end.
    lower, upper = np.zeros(shared + channels, np.float32)[:shared], np.zeros(shared, np.float32)
    lower[:] = np.inf
    for window in range(first, stop):
        values = state.prepared.values32[window * size + (stop - 1 - window) * channels :]
        for cell in range(shared):
            put(lower, cell, lesser(at(lower, cell), at(values, cell)))
            put(upper, cell, greater(at(upper, cell), at(values, cell)))
    units = units.copy()
    while width and len(units):
        if width == 1 or (shared >= 4 * width * channels and len(units) > WIDTH):
            level, statistics = make_shared_level(query, lower, upper, width), np.zeros(1, STAGE_STATISTICS)
            units = units[: filter_units(state, GROUPS, level, units, hits, statistics[0])]
        width //= 2
    return units


@allocating
def screen_run(query: Query, run: Query, parts: Any, queue: UnitQueue, within: float, hits: Any, signals: Ints) -> int:
    """A bit mask of the windows of a run that may have a candidate `within` this distance.

    `run` has the values of the windows end to end, and `query` those of the first. `hits` is from `room_for_hits`.
    """
    length, channels, size = query.window, len(query.scale), query.values.size
    count, prepared = len(run.values) // length, prepare_query(run, parts, (length, length))
    state, slots = make_state(query, prepared, parts, queue.ranges, signals), len(queue.owners) * WIDTH
    # These bounds hold only for the first window, but they also mark the selected units and give their moment ranges.
    bound_windows(query, prepared, parts, queue, signals, 0, len(queue.owners))
    state.limits[:], listed = np.inf, np.empty(slots + WIDTH, np.int32)
    units = np.empty(find_slots(queue, 1, state.limits, np.inf, 0, slots, listed)[0], UNIT)
    take_units(queue, parts, length, listed, units)
    for index, margin in enumerate(prepared.margins):
        state.limits[index] = float32_limit(margin, within)

    # Where more units than this are left, a window's own search is quicker, since it has more stages.
    most, possible = min(2 * WIDTH + len(units) // 32, BATCH), 0
    units = _filter_for_run(state, 0, count, 8, units, hits)
    for first in range(0, count if len(units) else 0, SHORT_RUN):
        stop = min(first + SHORT_RUN, count)
        near = _filter_for_run(state, first, stop, 1, units, hits) if count > SHORT_RUN else units
        for window in range(first, stop if len(near) else 0):
            level = make_level(prepared.values32[window * size : (window + 1) * size], channels, 1, 1, 0, length)
            if len(near) > most or filter_windows(state, level, near, hits):
                possible |= 1 << window
    return possible
