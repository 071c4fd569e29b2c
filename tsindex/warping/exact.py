"""The last stage: float64 distances, rounded as a naive scan rounds them."""

from typing import Any

import numpy as np

from tsindex.warping.aligned import new_tile
from tsindex.warping.band import STRIP, Band, band_of_pair, fill_band, fit_band
from tsindex.warping.costs import cost_of, root
from tsindex.warping.jit import inlined, inner, kernel
from tsindex.warping.lanes import WIDTH, at, like, put
from tsindex.warping.machine import STOP, array_at, peek
from tsindex.warping.probe import Probe, Question
from tsindex.warping.ranking import HIT, Board, post
from tsindex.warping.recurrence import Ends, Sheet, warp
from tsindex.warping.scaling import standardise
from tsindex.warping.tiles import lengths_of
from tsindex.warping.types import Floats, Ints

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


@kernel
def verify_one(question: Question, probe: Probe, parts: Any, board: Board, hits: Any) -> tuple[Ints, Floats, int]:
    """As `verify`, for a single hit: one lane is quicker than sixteen, and needs less memory."""
    (length, channels), rows, threshold = question.query.shape, hits[0].length, board.threshold[0]
    sheet = Sheet(np.empty((rows + STRIP) * channels), np.zeros(rows // STRIP + 2), np.empty(length), board.signals)
    _gather(question, parts, hits, float(rows), rows, sheet.tile)
    band, ends = band_of_pair(length, rows, question.metric), Ends(rows - 1.0, rows - 1.0, rows, rows)
    limit = _limit(hits[0], threshold, question.metric.p)
    total = warp(sheet, probe.exact, band, ends, cost_of(question.metric), limit, sheet.rest[:1])
    position, distance = np.empty(1, np.int64), np.empty(1)
    position[0], distance[0] = hits[0].position, root(total, question.metric.p)
    count = int(total <= limit and distance[0] <= threshold and distance[0] < np.inf)
    return position[:count], distance[:count], 1


@kernel
def verify(question: Question, probe: Probe, parts: Any, board: Board, hits: Any) -> tuple[Ints, Floats, int]:
    """The positions and distances of the hits within the threshold, and how many had to be measured."""
    (length, channels), (shortest, longest), cost = question.query.shape, probe.extent, cost_of(question.metric)
    rows, notes, totals = longest + 2 * STRIP, new_tile(1, np.float32), new_tile(2, np.float64)
    tile, rest = new_tile(rows * channels, np.float64), new_tile(rows // STRIP, np.float64)
    sheet, rest[:] = Sheet(tile, rest, new_tile(length, np.float64), board.signals), 0
    band = Band(np.empty((rows, 4), np.int64), new_tile(2 * rows, np.float32), length, 1, 0)
    fill_band(band, question.metric, longest, longest)
    some, kept = np.empty(WIDTH, HIT), np.empty(len(hits), HIT)
    taken = measured = count = posted = 0
    while taken < len(hits) and not peek(board.signals, STOP):
        size, threshold, is_loose = 0, board.threshold[0], False
        put(totals, 0, -1)
        while size < WIDTH and taken < len(hits):
            hit, taken = hits[taken], taken + 1
            if hit.least <= threshold:
                totals[0, size] = _limit(hit, threshold, cost.p)
                some[size], size, is_loose = hit, size + 1, is_loose or not hit.most <= hit.least * _LOOSE
        if not size:
            break
        lengths, least_rows, most_rows = lengths_of(some[:size], notes)
        if shortest < longest:
            fill_band(band, question.metric, least_rows, most_rows)
            fit_band(band, question.metric, like(tile, lengths), least_rows, most_rows)
        _gather(question, parts, some[:size], like(tile, lengths), most_rows, tile)
        put(
            totals,
            1,
            warp(
                sheet,
                probe.exact,
                band,
                Ends(lengths - 1, lengths - 1, least_rows, most_rows),
                cost,
                at(totals, 0),
                rest[:1],
            ),
        )
        for lane, hit in enumerate(some[:size]):
            hit.least = hit.most = root(totals[1, lane], cost.p)
            if totals[1, lane] <= totals[0, lane] and hit.most <= threshold and hit.most < np.inf:
                kept[count], count = hit, count + 1
        measured += size
        # Where float32 said little, the threshold has still to fall.
        if (
            is_loose
            and question.k
            and count - posted > question.k // 16
            and post(board, kept[posted:count], question.window)
        ):
            posted = count
    position, distance = np.empty(count, np.int64), np.empty(count)
    for index in range(count):
        position[index], distance[index] = kept[index].position, kept[index].most
    return position, distance, measured
