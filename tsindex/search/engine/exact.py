"""The last stage: float64 distances, rounded as a naive scan rounds them."""

from typing import Any

import numpy as np

from tsindex.search.engine.aligned import new_tile
from tsindex.search.engine.band import STRIP, Band, band_of_pair, fill_band, fit_band
from tsindex.search.engine.costs import cost_of, root
from tsindex.search.engine.jit import inlined, inner, kernel
from tsindex.search.engine.lanes import WIDTH, at, like, put
from tsindex.search.engine.machine import STOP, array_at, peek
from tsindex.search.engine.probe import Probe, Question
from tsindex.search.engine.ranking import HIT, Board, post
from tsindex.search.engine.recurrence import Ends, Sheet, warp
from tsindex.search.engine.scaling import standardise
from tsindex.search.engine.tiles import lengths_of

_LOOSE = 1.05


@inner
def _gather(question: Question, parts: Any, hits: Any, lengths: Any, rows: int, tile: Any) -> None:
    """Fill each lane of a tile with a hit, normalised."""
    channels, (cells, lanes) = len(question.scale), (tile, 1) if tile.ndim == 1 else (tile[0], WIDTH)
    for cell in range((rows + STRIP - 1) * channels):
        put(tile, cell, 0)
    for lane, hit in enumerate(hits):
        values = array_at(parts[hit.part].values + 8 * hit.row * channels, np.float64)
        for cell in range(hit.length * channels):
            put(cells, cell * lanes + lane, at(values, cell))
    if question.zscore:
        standardise(tile, lengths, rows, channels)
    for channel in range(channels):
        if question.scale[channel] != 1:
            for cell in range(channel, rows * channels, channels):
                put(tile, cell, at(tile, cell) / question.scale[channel])


@inlined
def _limit(hit: Any, threshold: float, p: float) -> float:
    """A sum above this is past the threshold."""
    return float((min(threshold, hit.most) * (1 + 1e-12)) ** p * (1 + 1e-12) + 1e-300)


@inlined
def _settle(hit: Any, total: float, threshold: float, p: float) -> bool:
    """Give a hit its distance. Returns whether that is within the threshold."""
    is_whole = total <= _limit(hit, threshold, p)
    hit.least = hit.most = root(total, p)
    return bool(is_whole and hit.most <= threshold and hit.most < np.inf)


@kernel
def verify_one(question: Question, probe: Probe, parts: Any, board: Board, hits: Any) -> tuple[int, int]:
    """As `verify`, for a single hit: one lane is quicker than sixteen, and needs less memory."""
    length, channels = question.query.shape
    rows, threshold, cost = hits[0].length, board.threshold[0], cost_of(question.metric)
    sheet = Sheet(np.empty((rows + STRIP) * channels), np.zeros(rows // STRIP + 2), np.empty(length), board.signals)
    _gather(question, parts, hits, float(rows), rows, sheet.tile)
    band, ends = band_of_pair(length, rows, question.metric), Ends(rows - 1.0, rows - 1.0, rows, rows)
    total = warp(sheet, probe.exact, band, ends, cost, _limit(hits[0], threshold, cost.p), sheet.rest[:1])
    return int(_settle(hits[0], total, threshold, cost.p)), 1


@kernel
def verify(question: Question, probe: Probe, parts: Any, board: Board, hits: Any) -> tuple[int, int]:
    """Keep at the front the hits whose distances are within the threshold. Returns the numbers kept and measured."""
    length, channels = question.query.shape
    shortest, longest = probe.extent
    rows, cost = longest + 2 * STRIP, cost_of(question.metric)
    tile, rest = new_tile(rows * channels, np.float64), new_tile(rows // STRIP, np.float64)
    rest[:] = 0
    sheet = Sheet(tile, rest, new_tile(length, np.float64), board.signals)
    band = Band(np.empty((rows, 4), np.int64), new_tile(2 * rows, np.float32), length, 1, 0)
    fill_band(band, question.metric, longest, longest)
    some, notes, sums = np.empty(WIDTH, HIT), new_tile(1, np.float32), new_tile(1, np.float64)
    taken = measured = count = posted = 0
    while not peek(board.signals, STOP):
        size, threshold, is_loose = 0, board.threshold[0], False
        put(sums, 0, -1)
        while size < WIDTH and taken < len(hits):
            hit = hits[taken]
            taken += 1
            if hit.least <= threshold:
                some[size], sums[0, size] = hit, _limit(hit, threshold, cost.p)
                is_loose |= not hit.most <= hit.least * _LOOSE
                size += 1
        if not size:
            break
        lengths, least_rows, most_rows = lengths_of(some[:size], notes)
        if shortest < longest:
            fill_band(band, question.metric, least_rows, most_rows)
            fit_band(band, question.metric, like(tile, lengths), least_rows, most_rows)
        _gather(question, parts, some[:size], like(tile, lengths), most_rows, tile)
        ends = Ends(lengths - 1, lengths - 1, least_rows, most_rows)
        put(sums, 0, warp(sheet, probe.exact, band, ends, cost, at(sums, 0), rest[:1]))
        for lane, hit in enumerate(some[:size]):
            if _settle(hit, sums[0, lane], threshold, cost.p):
                hits[count] = hit
                count += 1
        measured += size
        # Where float32 said little, the threshold has still to fall.
        if is_loose and post(board, hits[posted:count], question.window):
            posted = count
    return count, measured
