"""Distances in float64, rounded exactly as a naive scan rounds them: a search's last stage, and pairs of windows."""

from typing import Any

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.jit import allocating, inlined, inner, kernel, separate_kernel
from tsindex.search.engine.cascade import lengths_of
from tsindex.search.engine.moments import normalise_tile
from tsindex.search.engine.query import PreparedQuery, Query
from tsindex.search.engine.recurrence import (
    STRIP,
    Band,
    DtwBuffers,
    PathEnds,
    band_of_pair,
    cost_of,
    dtw_tile,
    fill_band,
    fit_band_to_lanes,
    root,
)
from tsindex.search.engine.simd import WIDTH, array_at, as_cell, at, atomic_load, new_tile, opaque, put
from tsindex.search.engine.threads import STOP
from tsindex.search.engine.topk import HIT, TopK, tighten_threshold

_RUN = 128
"""How many cells of a tile are gathered at a time."""

_LOOSE_BOUNDS = 1.05
"""A hit whose upper bound is more than this times its lower bound has done little to tighten the threshold."""


@inner
def _gather(query: Query, parts: Any, hits: Any, lengths: Any, rows: int, tile: Any) -> None:
    """Fill each lane of a float64 tile with the normalised values of a hit. Channels with no weight are left zero."""
    channels, (cells, lanes) = len(query.scale), (tile, 1) if tile.ndim == 1 else (tile[0], WIDTH)
    # A run of cells stays in the fastest cache until every lane has been written.
    for first in range(0, (rows + STRIP - 1) * channels, _RUN):
        for cell in range(first, min(first + _RUN, (rows + STRIP - 1) * channels)):
            put(tile, cell, 0)
        for lane, hit in enumerate(hits):
            values, cell = array_at(parts[hit.part].values + 8 * hit.row * channels, np.float64), first
            stop = min(first + _RUN, hit.length * channels)
            while opaque(cell) < stop:
                put(cells, cell * lanes + lane, at(values, cell))
                cell += 1
    for channel in range(channels):
        if query.metric.weights[channel] == 0:
            for cell in range(channel, rows * channels, channels):
                put(tile, cell, 0)
    if query.centres:
        normalise_tile(tile, lengths, rows, channels, query.standardises)
    for channel in range(channels):
        if query.scale[channel] != 1:
            for cell in range(channel, rows * channels, channels):
                put(tile, cell, at(tile, cell) / query.scale[channel])


@inlined
def _float64_limit(hit: Any, threshold: float, p: float) -> float:
    """The sum above which a hit is certainly past the threshold, with an allowance for the rounding of the power."""
    return float((min(threshold, hit.upper) * (1 + 1e-12)) ** p * (1 + 1e-12) + 1e-300)


@inlined
def _record_distance(hit: Any, total: float, threshold: float, p: float) -> bool:
    """Set both bounds of a hit to the distance that its sum gives. Returns whether that is within the threshold."""
    is_whole = total <= _float64_limit(hit, threshold, p)
    hit.lower = hit.upper = root(total, p)
    return bool(is_whole and hit.upper <= threshold and hit.upper < np.inf)


@allocating
def make_exact_buffers(longest: int, columns: int, channels: int, signals: Ints) -> tuple[DtwBuffers, Band]:
    """The memory for the float64 DTW of 16 candidates of up to `longest` rows, and a band that is not yet filled."""
    rows = longest + 2 * STRIP
    remaining = new_tile(rows // STRIP, np.float64)
    remaining[:] = 0
    buffers = DtwBuffers(new_tile(rows * channels, np.float64), remaining, new_tile(columns, np.float64), signals)
    return buffers, Band(np.empty((rows, 4), np.int64), new_tile(2 * rows, np.float32), columns, 1, 0, 0)


@separate_kernel
def verify_one(query: Query, prepared: PreparedQuery, parts: Any, top_k: TopK, hits: Any) -> tuple[int, int]:
    """Like `verify`, for a single hit. One lane is quicker than sixteen, and a very long series needs less memory."""
    length, channels = query.values.shape
    rows, threshold, cost = hits[0].length, top_k.threshold[0], cost_of(query.metric)
    buffers = DtwBuffers(
        np.empty((rows + STRIP) * channels), np.zeros(rows // STRIP + 2), np.empty(length), top_k.signals
    )
    _gather(query, parts, hits, float(rows), rows, buffers.tile)
    band, ends = band_of_pair(length, rows, query.metric), PathEnds(rows - 1.0, rows - 1.0, rows, rows)
    total = dtw_tile(buffers, prepared.values64, band, ends, cost, _float64_limit(hits[0], threshold, cost.p))
    return int(_record_distance(hits[0], total, threshold, cost.p)), len(hits)


@separate_kernel
def verify(query: Query, prepared: PreparedQuery, parts: Any, top_k: TopK, hits: Any) -> tuple[int, int]:
    """Measure the hits 16 at a time, and move those within the threshold to the front of `hits`.

    Returns:
        The number that were kept, and the number that were measured.
    """
    length, channels = query.values.shape
    shortest, longest = prepared.extent
    buffers, band = make_exact_buffers(longest, length, channels, top_k.signals)
    tile, cost = buffers.tile, cost_of(query.metric)
    fill_band(band, query.metric, longest, longest)
    some, scratch, sums = np.empty(WIDTH, HIT), new_tile(1, np.float32), new_tile(1, np.float64)
    taken = measured = count = offered = 0
    while not atomic_load(top_k.signals, STOP):
        size, threshold, is_loose = 0, top_k.threshold[0], False
        put(sums, 0, -1)
        while size < WIDTH and taken < len(hits):
            hit = hits[taken]
            taken += 1
            if hit.lower <= threshold:
                some[size], sums[0, size] = hit, _float64_limit(hit, threshold, cost.p)
                is_loose |= not hit.upper <= hit.lower * _LOOSE_BOUNDS
                size += 1
        if not size:
            break
        lengths, least_rows, most_rows = lengths_of(some[:size], scratch)
        if shortest < longest:
            fill_band(band, query.metric, least_rows, most_rows)
            fit_band_to_lanes(band, query.metric, as_cell(tile, lengths), least_rows, most_rows)
        _gather(query, parts, some[:size], as_cell(tile, lengths), most_rows, tile)
        ends = PathEnds(lengths - 1, lengths - 1, least_rows, most_rows)
        put(sums, 0, dtw_tile(buffers, prepared.values64, band, ends, cost, at(sums, 0)))
        for lane, hit in enumerate(some[:size]):
            if _record_distance(hit, sums[0, lane], threshold, cost.p):
                hits[count] = hit
                count += 1
        measured += size
        # Where the float32 bounds were loose, the exact distances can still lower the threshold.
        if is_loose and tighten_threshold(top_k, hits[offered:count], query.spacing):
            offered = count
    return count, measured


@kernel
def measure_pairs(
    query: Query, parts: Any, candidates: Any, first: Ints, second: Ints, distance: Floats, signals: Ints
) -> None:
    """Measure the window `candidates[first[i]]` against `candidates[second[i]]`, with a pair in each lane.

    `query` gives only the length and the options. `distance` comes in with a limit for each pair, and is left with its
    distance, or with infinity if that is past the limit.
    """
    length, cost = query.window, cost_of(query.metric)
    buffers, band = make_exact_buffers(length, length, len(query.scale), signals)
    fill_band(band, query.metric, length, length)
    queries, sums = new_tile(len(buffers.tile), np.float64), new_tile(1, np.float64)
    firsts, seconds = np.empty(WIDTH, HIT), np.empty(WIDTH, HIT)
    lengths, last = as_cell(sums, length), as_cell(band.edges, length - 1)
    for done in range(0, len(first), WIDTH):
        if atomic_load(signals, STOP):
            break
        size = min(WIDTH, len(first) - done)
        put(sums, 0, -1)
        for lane in range(size):
            firsts[lane], seconds[lane] = candidates[first[done + lane]], candidates[second[done + lane]]
            seconds[lane].upper = np.inf
            sums[0, lane] = _float64_limit(seconds[lane], distance[done + lane], cost.p)
        _gather(query, parts, firsts[:size], lengths, length, queries)
        _gather(query, parts, seconds[:size], lengths, length, buffers.tile)
        put(sums, 0, dtw_tile(buffers, queries, band, PathEnds(last, last, length, length), cost, at(sums, 0)))
        for lane, own in enumerate(seconds[:size]):
            is_within = _record_distance(own, sums[0, lane], distance[done + lane], cost.p)
            distance[done + lane] = own.upper if is_within else np.inf
