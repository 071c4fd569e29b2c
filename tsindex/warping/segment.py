"""Builds the arrays that the planner reads, from a segment's values and its summary.

The narrow arrays hold `(value - centre) / unit` as float32, clipped to `CLIP`. The centre and unit are medians, so
neither an offset, a scale nor a spike costs precision. In them each piece starts at a multiple of 16 rows, its
`base`, and is padded with its last row. Spare rows at the end let kernels read whole vectors past a piece.
"""

import numpy as np

from tsindex.warping.jit import inlined, inner, kernel
from tsindex.warping.lanes import WIDTH, at, greater, lesser, put
from tsindex.warping.summary import FRAME, comparable
from tsindex.warping.types import Floats, Ints, Narrow, Segment, Spec, Summary, frozen

CLIP = 1e15
MOST_FRAMES = 16
"""The first bound merges frames until there are no more than this."""

OFFSET, FRAMES, SPAN, SHORTEST, LONGEST = range(5)
"""The columns of `Segment.blocks`: where its frames are, how many, their rows, and its members' lengths."""


@inlined
def boxes_at(width: int, rows: int, channels: int) -> int:
    """Where in `Segment.boxes` those of a width start: 4, 8 and 16 follow each other."""
    return (rows - 4 * rows // width) * channels


@inlined
def envelopes_at(rows: int, channels: int) -> int:
    return (rows - rows // 8) * channels


@inlined
def _narrowed(value: float, segment: Segment, channel: int) -> float:
    return float(lesser(greater((value - at(segment.centre, channel)) / at(segment.unit, channel), -CLIP), CLIP))


@inner
def _merge_boxes(source: Narrow, sides: int, first: int, stop: int, channels: int, boxes: Narrow, box: int) -> None:
    for channel in range(channels):
        low, high = np.float32(np.inf), np.float32(-np.inf)
        for row in range(first, stop):
            low = lesser(low, at(source, (row * channels + channel) * sides))
            high = greater(high, at(source, (row * channels + channel + 1) * sides - 1))
        put(boxes, 2 * (box * channels + channel), low)
        put(boxes, 2 * (box * channels + channel) + 1, high)


@kernel
def _fill_narrow(values: Floats, segment: Segment, whole: bool) -> None:
    channels, rows, narrow = values.shape[1], len(segment.narrow) // values.shape[1], segment.narrow
    for piece in range(len(segment.offsets) - 1):
        start, length = segment.offsets[piece], segment.offsets[piece + 1] - segment.offsets[piece]
        base, stop = segment.base[piece], segment.base[piece + 1]
        for row in range(stop - base):
            for channel in range(channels):
                value = _narrowed(values[start + min(row, length - 1), channel], segment, channel)
                put(narrow, (base + row) * channels + channel, value)
        source, sides, fewer = narrow, np.int64(1), 4
        for width in (4, 8, 16):
            boxes = segment.boxes[boxes_at(width, rows, channels) :]
            for box in range(base // width, stop // width):
                _merge_boxes(source, sides, box * fewer, (box + 1) * fewer, channels, boxes, box)
            if whole and length > width and length % width:
                last = (base + length) // width - 1
                _merge_boxes(narrow, np.int64(1), last * width, base + length, channels, boxes, last)
            source, sides, fewer = boxes, np.int64(2), 2


@kernel
def _fill_blocks(summary: Summary, first_frame: Ints, segment: Segment) -> None:
    channels = len(segment.centre)
    envelopes = segment.boxes[envelopes_at(len(segment.narrow) // channels, channels) :]
    for slot, piece in enumerate(segment.members):
        block = segment.blocks[slot // WIDTH]
        merged = block[SPAN] // FRAME
        for frame in range(block[FRAMES]):
            for channel in range(channels):
                mean = 0.0
                for part in range(first_frame[piece] + frame * merged, first_frame[piece] + (frame + 1) * merged):
                    mean += (summary.paa[part * channels + channel] - segment.centre[channel]) / merged
                cell = block[OFFSET] + frame * channels + channel
                segment.frames[cell, slot % WIDTH] = lesser(greater(mean / segment.unit[channel], -CLIP), CLIP)
        for frame in range(first_frame[piece + 1] - first_frame[piece]):
            for channel in range(channels):
                source = (first_frame[piece] + frame) * channels + channel
                target = 2 * ((segment.base[piece] // FRAME + frame) * channels + channel)
                envelopes[target] = _narrowed(summary.lower[source], segment, channel)
                envelopes[target + 1] = _narrowed(summary.upper[source], segment, channel)


def _zeros(*shape: int, dtype: type = np.float32) -> Narrow:
    """An array that starts on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def _running(counts: Ints) -> Ints:
    return np.concatenate(([0], np.cumsum(counts)))


def _centre_and_unit(values: Floats) -> tuple[Floats, Floats]:
    sample = values[:: len(values) // 101 | 1] if len(values) else np.zeros((1, values.shape[1]))
    centre = np.sort(sample, axis=0)[len(sample) // 2].copy()
    with np.errstate(over="ignore"):
        spread = np.sort(np.abs(sample - centre), axis=0).clip(max=1e300)
    unit = np.where(spread[len(sample) // 2] > 0, spread[len(sample) // 2], spread[-1])
    return centre, np.where(unit > 0, unit, unit.max() or 1.0)


def _blocks(lengths: Ints, channels: int) -> tuple[Ints, Ints]:
    """Series of like length in sixteens, so that they can share a band."""
    members = np.argsort(lengths, kind="stable")
    firsts = np.arange(0, len(members), WIDTH)
    shortest, longest = lengths[members[firsts]], lengths[members[np.minimum(firsts + WIDTH, len(members)) - 1]]
    span = FRAME * np.maximum(-(shortest // FRAME // -MOST_FRAMES), 1)
    frames = shortest // span
    return members, np.column_stack((_running(frames * channels)[:-1], frames, span, shortest, longest))


def _spread(rows: Floats, starts: Ints, bases: Ints, out: Floats) -> None:
    """Copy each piece of `rows` to its base in `out`, and pad it with its last row."""
    for start, stop, base, end in zip(
        *(edge.tolist() for e in (starts, bases) for edge in (e[:-1], e[1:])), strict=True
    ):
        if stop > start:
            out[base : base + stop - start] = rows[start:stop]
            out[base + stop - start : end] = rows[stop - 1]


def prepare(values: Floats, offsets: Ints, summary: Summary, spec: Spec) -> Segment:
    """The searchable form of the pieces `values[offsets[i]:offsets[i + 1]]`. Its arrays are read-only."""
    values, offsets = frozen(values, np.float64), frozen(offsets, np.int64)
    summary = Summary(*(frozen(array, np.float64) for array in summary))
    channels, lengths, whole = values.shape[1], np.diff(offsets), spec.match == "series"
    sliding_scores = not whole and spec.normalize == "zscore"
    source = comparable(values, offsets, spec)
    base, first_frame = _running(-(lengths // -WIDTH) * WIDTH), _running(lengths // FRAME)
    extent = np.array([lengths.min(), lengths.max()] if len(lengths) else [0, 0])
    rows = int(base[-1]) + WIDTH * (16 + (int(extent[1] - extent[0]) // WIDTH if whole else 0))
    members, blocks = _blocks(lengths if whole else lengths[:0], channels)
    segment = Segment(
        values,
        offsets,
        base,
        extent,
        *_centre_and_unit(source),
        narrow=_zeros(0 if sliding_scores else rows * channels),
        boxes=_zeros(0 if sliding_scores else (rows + rows // 8 * whole) * channels),
        members=members,
        blocks=blocks,
        frames=_zeros(int(blocks[:, FRAMES].sum()) * channels, WIDTH),
        means=np.zeros((0 if whole else rows // FRAME, channels)),
        planar=np.zeros((channels, rows if sliding_scores else 0)),
    )
    if sliding_scores:
        _spread(values, offsets, base, segment.planar.T)
    else:
        _fill_narrow(source, segment, whole)
    if whole:
        _fill_blocks(summary, first_frame, segment)
    else:
        _spread(summary.paa.reshape(-1, channels), first_frame, base // FRAME, segment.means)
    return Segment(*map(frozen, segment))
