"""Builds the arrays that the planner reads, from a segment's values and its summary.

The narrow arrays hold `(value - centre) / spread` as float32, clipped to `CLIP`. The centre and spread are medians,
so neither an offset, a scale nor a spike costs precision. In them each piece starts at a multiple of 16 rows, and is
padded with its last row. Spare rows at the end let kernels read whole vectors past a piece.

A *unit* is what takes one lane: a whole series, numbered from the shortest, or a *group* of the windows that start in
16 padded rows. A *block* is 16 units.
"""

import numpy as np

from tsindex.arrays import frozen
from tsindex.search.engine.aligned import aligned_zeros
from tsindex.search.engine.jit import inlined, kernel
from tsindex.search.engine.lanes import WIDTH, at, greater, groups_of, lesser, load, put, store
from tsindex.search.engine.machine import opaque
from tsindex.search.engine.summary import FRAME, comparable
from tsindex.search.engine.types import Floats, Ints, Narrow, Segment, Small, Spec, Summary

CLIP = 1e15
BASE, ROW, LENGTH = range(3)
"""The columns of `Segment.units`."""

_FRAMES_A_SERIES = 16


@inlined
def boxes_at(width: int, rows: int, channels: int) -> int:
    """Where in `Segment.boxes` those of a width start: 4, 8 and 16 follow each other."""
    return (rows - 4 * rows // width) * channels


@inlined
def envelopes_at(rows: int, channels: int) -> int:
    return (rows - rows // 8) * channels


@inlined
def _clipped(value: float) -> float:
    return lesser(greater(value, -CLIP), CLIP)  # type: ignore[no-any-return]


@inlined
def _merge_boxes(source: Narrow, sides: int, first: int, stop: int, channels: int, boxes: Narrow, box: int) -> None:
    channel = 0
    while opaque(channel) < channels:
        low, high = np.float32(np.inf), np.float32(-np.inf)
        for row in range(first, stop):
            low = lesser(low, at(source, (row * channels + channel) * sides))
            high = greater(high, at(source, (row * channels + channel + 1) * sides - 1))
        put(boxes, 2 * (box * channels + channel), low)
        put(boxes, 2 * (box * channels + channel) + 1, high)
        channel += 1


@kernel
def _fill_narrow(values: Floats, bases: Ints, segment: Segment) -> None:
    channels, narrow, flat = values.shape[1], segment.narrow, values.reshape(-1)
    centres, gains = np.empty(channels + WIDTH), np.empty(channels + WIDTH)
    for cell in range(channels + WIDTH):
        centres[cell], gains[cell] = segment.centre[cell % channels], 1 / segment.spread[cell % channels]
    for piece in range(len(bases) - 1):
        cell, stop = segment.offsets[piece] * channels, segment.offsets[piece + 1] * channels
        shift, channel, step = bases[piece] * channels - cell, 0, WIDTH % channels
        while cell + WIDTH <= stop:
            store(narrow, cell + shift, _clipped((load(flat, cell) - load(centres, channel)) * load(gains, channel)))
            cell, channel = cell + WIDTH, channel + step - channels * (channel + step >= channels)
        for left in range(stop - cell):
            put(
                narrow,
                cell + left + shift,
                _clipped((flat[cell + left] - centres[channel + left]) * gains[channel + left]),
            )
        for cell in range(stop + shift, bases[piece + 1] * channels):
            put(narrow, cell, at(narrow, cell - channels))


@kernel
def _fill_boxes(bases: Ints, whole: bool, segment: Segment) -> None:
    """The last box of a whole series also takes the rows that are left over."""
    channels, narrow = len(segment.centre), segment.narrow
    fours, eights, sixteens = [
        segment.boxes[boxes_at(width, len(narrow) // channels, channels) :] for width in (4, 8, 16)
    ]
    for piece in range(len(bases) - 1):
        base, stop, length = bases[piece], bases[piece + 1], segment.offsets[piece + 1] - segment.offsets[piece]
        for box in range(base // 4, stop // 4):
            _merge_boxes(narrow, 1, 4 * box, 4 * box + 4, channels, fours, box)
        for source, boxes, width in ((fours, eights, 8), (eights, sixteens, 16)):
            for box in range(base // width, stop // width):
                _merge_boxes(source, 2, 2 * box, 2 * box + 2, channels, boxes, box)
        for boxes, width in ((fours, 4), (eights, 8), (sixteens, 16)):
            if whole and length > width and length % width:
                last = (base + length) // width - 1
                _merge_boxes(narrow, 1, last * width, base + length, channels, boxes, last)


@kernel
def _fill_frames(source: Floats, starts: Ints, merged: int, whole: bool, segment: Segment) -> None:
    """Average each `merged` rows of `source`, in which the pieces begin at `starts`."""
    channels, flat = source.shape[1], source.reshape(-1)
    groups = len(segment.frames) // (2 * channels)
    for piece in range(len(starts) - 1):
        unit, first, count = segment.first_unit[piece], 0, (starts[piece + 1] - starts[piece]) // merged
        if whole:
            first = segment.first_frame[unit // WIDTH]
            count = segment.first_frame[unit // WIDTH + 1] - first
        for channel in range(channels):
            centre, gain = segment.centre[channel], 1 / (merged * segment.spread[channel])
            for frame in range(count):
                total, row = 0.0, starts[piece] + frame * merged
                while opaque(row) < starts[piece] + (frame + 1) * merged:
                    total, row = total + (at(flat, row * channels + channel) - centre), row + 1
                if whole:
                    place = ((first + frame) * channels + channel) * WIDTH + unit % WIDTH
                else:
                    place = (2 * channel + frame % 2) * groups + unit + frame // 2
                put(segment.frames, place, _clipped(total * gain))


@kernel
def _fill_envelopes(summary: Summary, starts: Ints, bases: Ints, segment: Segment) -> None:
    channels = len(segment.centre)
    envelopes = segment.boxes[envelopes_at(len(segment.narrow) // channels, channels) :]
    for piece in range(len(starts) - 1):
        for channel in range(channels):
            centre, gain = segment.centre[channel], 1 / segment.spread[channel]
            for frame in range(starts[piece + 1] - starts[piece]):
                source = (starts[piece] + frame) * channels + channel
                target = 2 * ((bases[piece] // FRAME + frame) * channels + channel)
                put(envelopes, target, _clipped((at(summary.lower, source) - centre) * gain))
                put(envelopes, target + 1, _clipped((at(summary.upper, source) - centre) * gain))


def _running(counts: Ints) -> Ints:
    return frozen(np.concatenate(([0], np.cumsum(counts))))


def _centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    sample = values[:: len(values) // 101 | 1] if len(values) else np.zeros((1, values.shape[1]))
    centre = np.sort(sample, axis=0)[len(sample) // 2].copy()
    with np.errstate(over="ignore"):
        gaps = np.sort(np.abs(sample - centre), axis=0)
    spread = np.where(gaps[len(sample) // 2] > 0, gaps[len(sample) // 2], gaps[-1])
    return centre, np.where(spread > 0, spread, spread.max() or 1.0).clip(1e-300, 1e300)


def _frame_rows(length: int, channels: int) -> int:
    """Whole stored frames where series are long or wide enough, and finer ones where those would say too little."""
    rows = max(length // _FRAMES_A_SERIES, min(2 * channels, FRAME, length // 2), 1)
    return rows if rows < FRAME - 2 else (rows + FRAME // 2) // FRAME * FRAME


def _series_units(offsets: Ints, bases: Ints) -> tuple[Small, Small]:
    """`first_unit` and `units`. The longest series fills up the last block."""
    lengths = np.diff(offsets)
    order = np.argsort(lengths, kind="stable")
    first_unit = np.empty(len(order), np.int32)
    first_unit[order] = np.arange(len(order))
    order = np.append(order, order[-1:].repeat(-len(order) % WIDTH))
    return first_unit, np.stack([bases[order], offsets[order], lengths[order]], 1, dtype=np.int32)


def _group_units(offsets: Ints, bases: Ints) -> tuple[Small, Small]:
    units = np.zeros((bases[-1] // WIDTH, 3), np.int32)
    units[:, BASE] = np.arange(0, bases[-1], WIDTH)
    units[:, ROW] = units[:, BASE] + np.repeat((offsets - bases)[:-1], np.diff(bases) // WIDTH)
    return (bases[:-1] // WIDTH).astype(np.int32), units


def prepare(values: Floats, offsets: Ints, summary: Summary, spec: Spec) -> Segment:
    """The searchable form of the pieces `values[offsets[i]:offsets[i + 1]]`. Its arrays are read-only."""
    values, offsets = frozen(values, np.float64), frozen(offsets, np.int64)
    summary = Summary(*(frozen(array, np.float64) for array in summary))
    channels, lengths, whole = values.shape[1], np.diff(offsets), spec.match == "series"
    source = comparable(values, offsets, spec)
    bases, paa_starts = _running(groups_of(WIDTH, lengths) * WIDTH), _running(lengths // FRAME)
    first_unit, units = (_series_units if whole else _group_units)(offsets, bases)
    frame_rows = _frame_rows(int(units[len(lengths) // 2, LENGTH]), channels) if whole and len(units) else FRAME
    first_frame = _running(units[::WIDTH, LENGTH].astype(np.int64) // frame_rows)
    size = (int(bases[-1]) + 2 * WIDTH * WIDTH) * channels
    segment = Segment(
        values,
        offsets,
        first_unit,
        units,
        *_centre_and_spread(source),
        narrow=aligned_zeros(size),
        boxes=aligned_zeros(size + size // 8 if whole else size),
        frames=aligned_zeros(int(first_frame[-1]) * channels * WIDTH if whole else size // FRAME),
        frame_rows=np.array([frame_rows]),
        first_frame=first_frame,
        phases=aligned_zeros(size if spec.normalize == "zscore" and not whole else 0),
    )
    _fill_narrow(source, bases, segment)
    _fill_boxes(bases, whole, segment)
    if frame_rows >= FRAME:
        _fill_frames(summary.paa.reshape(-1, channels), paa_starts, frame_rows // FRAME, whole, segment)
    else:
        _fill_frames(source, offsets, frame_rows, whole, segment)
    if whole:
        _fill_envelopes(summary, paa_starts, bases, segment)
    if len(segment.phases):
        segment.phases.reshape(channels, WIDTH, -1)[:] = segment.narrow.reshape(-1, WIDTH, channels).T
    return Segment(*map(frozen, segment))
