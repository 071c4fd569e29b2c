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
_FRAMES_A_SERIES = 16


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
        source, sides, fewer = narrow, 1, 4
        for width in (4, 8, 16):
            boxes = segment.boxes[boxes_at(width, rows, channels) :]
            for box in range(base // width, stop // width):
                _merge_boxes(source, sides, box * fewer, (box + 1) * fewer, channels, boxes, box)
            if whole and length > width and length % width:
                last = (base + length) // width - 1
                _merge_boxes(narrow, 1, last * width, base + length, channels, boxes, last)
            source, sides, fewer = boxes, 2, 2


@kernel
def _fill_frames(source: Floats, starts: Ints, merged: int, segment: Segment) -> None:
    """Average each `merged` rows of `source`, in which the pieces begin at `starts`."""
    for piece in range(len(starts) - 1):
        first = segment.first_frame[piece]
        for frame in range((starts[piece + 1] - starts[piece]) // merged):
            for channel in range(source.shape[1]):
                mean = 0.0
                for row in range(starts[piece] + frame * merged, starts[piece] + (frame + 1) * merged):
                    mean += source[row, channel] - segment.centre[channel]
                mean = lesser(greater(mean / (merged * segment.unit[channel]), -CLIP), CLIP)
                put(segment.frames, (first + frame) * source.shape[1] + channel, mean)


@kernel
def _fill_envelopes(summary: Summary, starts: Ints, segment: Segment) -> None:
    channels = len(segment.centre)
    envelopes = segment.boxes[envelopes_at(len(segment.narrow) // channels, channels) :]
    for piece in range(len(starts) - 1):
        for frame in range(starts[piece + 1] - starts[piece]):
            for channel in range(channels):
                source = (starts[piece] + frame) * channels + channel
                target = 2 * ((segment.base[piece] // FRAME + frame) * channels + channel)
                put(envelopes, target, _narrowed(at(summary.lower, source), segment, channel))
                put(envelopes, target + 1, _narrowed(at(summary.upper, source), segment, channel))


def _zeros(size: int) -> Narrow:
    """A float32 array that starts on a cache line."""
    raw = np.zeros(size + WIDTH, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][:size]


def _running(counts: Ints) -> Ints:
    return frozen(np.concatenate(([0], np.cumsum(counts))))


def _centre_and_unit(values: Floats) -> tuple[Floats, Floats]:
    sample = values[:: len(values) // 101 | 1] if len(values) else np.zeros((1, values.shape[1]))
    centre = np.sort(sample, axis=0)[len(sample) // 2].copy()
    with np.errstate(over="ignore"):
        spread = np.sort(np.abs(sample - centre), axis=0).clip(max=1e300)
    unit = np.where(spread[len(sample) // 2] > 0, spread[len(sample) // 2], spread[-1])
    return centre, np.where(unit > 0, unit, unit.max() or 1.0)


def _frame_rows(length: int, channels: int) -> int:
    """Whole stored frames where series are long or wide enough, and finer ones where those would say too little."""
    rows = max(length // _FRAMES_A_SERIES, min(2 * channels, FRAME, length // 2), 1)
    return rows if rows < FRAME - 2 else (rows + FRAME // 2) // FRAME * FRAME


def prepare(values: Floats, offsets: Ints, summary: Summary, spec: Spec) -> Segment:
    """The searchable form of the pieces `values[offsets[i]:offsets[i + 1]]`. Its arrays are read-only."""
    values, offsets = frozen(values, np.float64), frozen(offsets, np.int64)
    summary = Summary(*(frozen(array, np.float64) for array in summary))
    channels, lengths, whole = values.shape[1], np.diff(offsets), spec.match == "series"
    source, paa = comparable(values, offsets, spec), summary.paa.reshape(-1, channels)
    base, paa_starts = _running(-(lengths // -WIDTH) * WIDTH), _running(lengths // FRAME)
    by_length = np.argsort(lengths, kind="stable")
    shortest, typical, longest = lengths[by_length[[0, len(lengths) // 2, -1]]].tolist() if len(lengths) else (0, 0, 0)
    frame_rows = _frame_rows(typical, channels) if whole else FRAME
    first_frame = _running(lengths // frame_rows) if whole else frozen(base // FRAME)
    size = (int(base[-1]) + WIDTH * (2 * WIDTH + (longest - shortest) // WIDTH * whole)) * channels
    segment = Segment(
        values,
        offsets,
        base,
        np.array([shortest, longest, frame_rows]),
        *_centre_and_unit(source),
        narrow=_zeros(size),
        boxes=_zeros(size + size // 8 * whole),
        frames=_zeros(int(first_frame[-1]) * channels + WIDTH if whole else size // FRAME),
        first_frame=first_frame,
        by_length=by_length,
        phases=_zeros(size if spec.normalize == "zscore" and not whole else 0),
    )
    _fill_narrow(source, segment, whole)
    if frame_rows >= FRAME:
        _fill_frames(paa, paa_starts, frame_rows // FRAME, segment)
    else:
        _fill_frames(source, offsets, frame_rows, segment)
    if whole:
        _fill_envelopes(summary, paa_starts, segment)
    else:
        segment.frames[:] = segment.frames.reshape(-1, WIDTH // FRAME, channels).T.ravel()
    if len(segment.phases):
        segment.phases.reshape(channels, WIDTH, -1)[:] = segment.narrow.reshape(-1, WIDTH, channels).T
    return Segment(*map(frozen, segment))
