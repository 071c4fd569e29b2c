"""Builds the arrays that the kernels read, from the values of a segment.

A *segment* is an array of [row, channel] that holds *pieces* of series end to end. `summarise` makes the coarse form
that is stored beside it, and `prepare` makes the float32 arrays that a search reads.

Those hold `(value - centre) / spread`, clipped to `CLIP`. The centre and spread are medians, so that neither an offset,
a scale nor a spike costs precision. Each piece starts at a multiple of 16 rows and is padded with its last row, and
spare rows at the end let kernels read whole vectors past the last piece.

A *unit* is what takes one SIMD lane: either a whole series, or a *group* of the 16 windows that start in 16 padded
rows. Whole series are numbered from the shortest, so that neighbours have similar lengths. A *block* is 16 units.
"""

import numpy as np

from tsindex.arrays import Floats, Ints, frozen
from tsindex.jit import inlined, kernel
from tsindex.normalisations import normalisation
from tsindex.search.engine.interface import UNBOUNDED, Floats32, Ints32, PreparedSegment, Spec, Summary
from tsindex.search.engine.moments import CLIP, normalised_pieces
from tsindex.search.engine.recurrence import FIRST, LAST, fill_envelope
from tsindex.search.engine.simd import WIDTH, aligned_zeros, at, greater, groups_of, lesser, load, opaque, put, store

FRAME = 8
"""The number of rows that one frame of the stored PAA (piecewise aggregate approximation) averages."""

BASE, ROW, LENGTH = range(3)
"""The columns of `PreparedSegment.units`."""

_FRAMES_PER_SERIES = 16


@inlined
def envelope_radius(stored: int, length: int) -> int:
    """The radius of the stored envelope of a series of this length, where `stored` is from `stored_radius`."""
    return stored if stored >= 0 else length // 10


def stored_radius(spec: Spec) -> int:
    """The index's radius as kernels take it, with -1 for a tenth of the length."""
    return -1 if spec.radius is None else min(int(spec.radius), UNBOUNDED)


def _values_for_bounds(values: Floats, offsets: Ints, spec: Spec) -> Floats:
    """The values from which a segment's lower bounds are made. Whole series are normalised by their own moments.

    No candidate has a NaN in a channel that is compared, but its neighbours in the same frame or group may, and one NaN
    would spoil their common bound. So each is replaced by the latest reading of its channel.
    """
    if (is_missing := np.isnan(values)).any():
        rows = np.where(is_missing, is_missing.argmin(axis=0), np.arange(len(values))[:, None])
        values = np.take_along_axis(np.where(is_missing, 0.0, values), np.maximum.accumulate(rows), axis=0)
    if spec.match == "series":
        values = normalised_pieces(values, offsets, normalisation(spec.normalize))
    return frozen(values, np.float64)


@inlined
def _average(values: Floats, step: int, frames: int, channels: int, out: Floats) -> None:
    """Fill `out[frame, channel]` with the PAA of every `step`-th element of `values`."""
    for frame in range(frames):
        for channel in range(channels):
            mean = 0.0
            for row in range(frame * FRAME, (frame + 1) * FRAME):
                mean += values[(row * channels + channel) * step] * (1 / FRAME)
            out[frame * channels + channel] = mean


@kernel
def _summarise(flat: Floats, offsets: Ints, channels: int, radius: int, longest: int, summary: Summary) -> None:
    reach = np.empty((longest, 2), np.int64)
    envelope, scratch = np.empty(2 * longest * channels), np.empty(2 * longest)
    done = 0
    for piece in range(len(offsets) - 1):
        values, length = flat[offsets[piece] * channels :], offsets[piece + 1] - offsets[piece]
        frames = length // FRAME
        _average(values, 1, frames, channels, summary.paa[done:])
        if len(summary.lower):
            for row in range(length):
                reach[row, FIRST] = max(row - envelope_radius(radius, length), 0)
                reach[row, LAST] = min(row + envelope_radius(radius, length), length - 1)
            fill_envelope(values, channels, 1, reach, length, envelope, scratch)
            _average(envelope, 2, frames, channels, summary.lower[done:])
            _average(envelope[1:], 2, frames, channels, summary.upper[done:])
        done += frames * channels


def summarise(values: Floats, offsets: Ints, spec: Spec) -> Summary:
    """Summarise the pieces `values[offsets[i]:offsets[i + 1]]`. The result is part of the stored format.

    Each piece is cut into frames of `FRAME` rows from its first row on, and a shorter remainder is left out. Each array
    is a flat float64 [frame, channel], with the pieces in order. `paa` has the mean of each frame. `lower` and `upper`
    have the same of each piece's envelope, and are empty for windows, where the radius depends on the query.

    Whole series are first centred or z-scored if the index does that. All other values are raw.
    """
    offsets, channels = frozen(offsets, np.int64), values.shape[1]
    lengths = np.diff(offsets)
    size = int((lengths // FRAME).sum()) * channels
    envelope_size, longest = (size, int(lengths.max(initial=0))) if spec.match == "series" else (0, 0)
    summary = Summary(np.empty(size), np.empty(envelope_size), np.empty(envelope_size))
    flat = _values_for_bounds(values, offsets, spec).reshape(-1)
    _summarise(flat, offsets, channels, stored_radius(spec), longest, summary)
    return summary


@inlined
def boxes_at(width: int, rows: int, channels: int) -> int:
    """Where the boxes of 4 or of 8 rows start in `PreparedSegment.boxes`, if `values32` has that many `rows`."""
    return (rows - 4 * rows // width) * channels


@inlined
def envelopes_at(rows: int, channels: int) -> int:
    """Where the PAA of the stored envelopes starts in `PreparedSegment.boxes`."""
    return (rows - rows // 4) * channels


@inlined
def _clipped(value: float) -> float:
    return lesser(greater(value, -CLIP), CLIP)  # type: ignore[no-any-return]


@inlined
def _merge_boxes(source: Floats32, sides: int, first: int, stop: int, channels: int, boxes: Floats32, box: int) -> None:
    """Make `boxes[box]` enclose `source` from row `first` to `stop`. Points have one side, and boxes two."""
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
def _fill_values32(values: Floats, bases: Ints, segment: PreparedSegment) -> None:
    """Fill `values32`, in which the pieces start at the rows `bases`."""
    channels, values32, flat = values.shape[1], segment.values32, values.reshape(-1)
    centres, gains = np.empty(channels + WIDTH), np.empty(channels + WIDTH)
    for cell in range(channels + WIDTH):
        centres[cell], gains[cell] = segment.centre[cell % channels], 1 / segment.spread[cell % channels]
    for piece in range(len(bases) - 1):
        cell, stop = segment.offsets[piece] * channels, segment.offsets[piece + 1] * channels
        shift, channel, step = bases[piece] * channels - cell, 0, WIDTH % channels
        while cell + WIDTH <= stop:
            store(values32, cell + shift, _clipped((load(flat, cell) - load(centres, channel)) * load(gains, channel)))
            cell, channel = cell + WIDTH, channel + step - channels * (channel + step >= channels)
        for left in range(stop - cell):
            scaled = (flat[cell + left] - centres[channel + left]) * gains[channel + left]
            put(values32, cell + left + shift, _clipped(scaled))
        for cell in range(stop + shift, bases[piece + 1] * channels):
            put(values32, cell, at(values32, cell - channels))


@kernel
def _fill_boxes(bases: Ints, whole: bool, segment: PreparedSegment) -> None:
    """Fill the boxes of 4 and of 8 rows. The last box of a whole series also takes the rows that are left over."""
    channels, values32 = len(segment.centre), segment.values32
    fours, eights = segment.boxes, segment.boxes[boxes_at(8, len(values32) // channels, channels) :]
    for piece in range(len(bases) - 1):
        base, stop, length = bases[piece], bases[piece + 1], segment.offsets[piece + 1] - segment.offsets[piece]
        for box in range(base // 4, stop // 4):
            _merge_boxes(values32, 1, 4 * box, 4 * box + 4, channels, fours, box)
        for box in range(base // 8, stop // 8):
            _merge_boxes(fours, 2, 2 * box, 2 * box + 2, channels, eights, box)
        for boxes, width in ((fours, 4), (eights, 8)):
            if whole and length > width and length % width:
                last = (base + length) // width - 1
                _merge_boxes(values32, 1, last * width, base + length, channels, boxes, last)


@kernel
def _fill_frames(source: Floats, starts: Ints, merged: int, whole: bool, segment: PreparedSegment) -> None:
    """Fill `frames` with the mean of every `merged` rows of `source`, in which the pieces begin at `starts`."""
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
def _fill_envelopes(summary: Summary, starts: Ints, bases: Ints, segment: PreparedSegment) -> None:
    """Copy the stored envelopes, whose pieces begin at the frames `starts`, to the end of `boxes`."""
    channels = len(segment.centre)
    envelopes = segment.boxes[envelopes_at(len(segment.values32) // channels, channels) :]
    for piece in range(len(starts) - 1):
        for channel in range(channels):
            centre, gain = segment.centre[channel], 1 / segment.spread[channel]
            for frame in range(starts[piece + 1] - starts[piece]):
                source = (starts[piece] + frame) * channels + channel
                target = 2 * ((bases[piece] // FRAME + frame) * channels + channel)
                put(envelopes, target, _clipped((at(summary.lower, source) - centre) * gain))
                put(envelopes, target + 1, _clipped((at(summary.upper, source) - centre) * gain))


def _offsets_of(counts: Ints) -> Ints:
    return frozen(np.concatenate(([0], np.cumsum(counts))))


def _centre_and_spread(values: Floats) -> tuple[Floats, Floats]:
    """Each channel's median and median absolute deviation, from a sample of about a hundred rows."""
    sample = values[:: len(values) // 101 | 1] if len(values) else np.zeros((1, values.shape[1]))
    centre = np.sort(sample, axis=0)[len(sample) // 2].copy()
    with np.errstate(over="ignore"):
        gaps = np.sort(np.abs(sample - centre), axis=0)
    spread = np.where(gaps[len(sample) // 2] > 0, gaps[len(sample) // 2], gaps[-1])
    return centre, np.where(spread > 0, spread, spread.max() or 1.0).clip(1e-300, 1e300)


def _frame_rows(length: int, channels: int) -> int:
    """The rows in a frame of the PAA of whole series.

    It is a multiple of the stored frame where series are long or have many channels. Short series get finer frames,
    since the stored ones would bound them too loosely.
    """
    rows = max(length // _FRAMES_PER_SERIES, min(2 * channels, FRAME, length // 2), 1)
    return rows if rows < FRAME - 2 else (rows + FRAME // 2) // FRAME * FRAME


def _series_units(offsets: Ints, bases: Ints) -> tuple[Ints32, Ints32]:
    """`first_unit` and `units` for whole series. The longest series is repeated to fill the last block."""
    lengths = np.diff(offsets)
    order = np.argsort(lengths, kind="stable")
    first_unit = np.empty(len(order), np.int32)
    first_unit[order] = np.arange(len(order))
    order = np.append(order, order[-1:].repeat(-len(order) % WIDTH))
    return first_unit, np.stack([bases[order], offsets[order], lengths[order]], 1, dtype=np.int32)


def _group_units(offsets: Ints, bases: Ints) -> tuple[Ints32, Ints32]:
    """`first_unit` and `units` for windows."""
    units = np.zeros((bases[-1] // WIDTH, 3), np.int32)
    units[:, BASE] = np.arange(0, bases[-1], WIDTH)
    units[:, ROW] = units[:, BASE] + np.repeat((offsets - bases)[:-1], np.diff(bases) // WIDTH)
    return (bases[:-1] // WIDTH).astype(np.int32), units


def prepare(values: Floats, offsets: Ints, spec: Spec, summary: Summary | None = None) -> PreparedSegment:
    """Build the searchable form of the pieces `values[offsets[i]:offsets[i + 1]]`. Its arrays are read-only.

    `values` may hold NaN, so long as no span that is searched has one in a channel that is compared. A caller that
    has stored the result of `summarise` gives it as `summary`, to spare that work.
    """
    values, offsets = frozen(values, np.float64), frozen(offsets, np.int64)
    summary = Summary(*(frozen(array, np.float64) for array in summary or summarise(values, offsets, spec)))
    channels, lengths, whole = values.shape[1], np.diff(offsets), spec.match == "series"
    source = _values_for_bounds(values, offsets, spec)
    bases, paa_starts = _offsets_of(groups_of(WIDTH, lengths) * WIDTH), _offsets_of(lengths // FRAME)
    first_unit, units = (_series_units if whole else _group_units)(offsets, bases)
    frame_rows = _frame_rows(int(units[len(lengths) // 2, LENGTH]), channels) if whole and len(units) else FRAME
    first_frame = _offsets_of(units[::WIDTH, LENGTH].astype(np.int64) // frame_rows)
    size = (int(bases[-1]) + 2 * WIDTH * WIDTH) * channels
    segment = PreparedSegment(
        values,
        offsets,
        first_unit,
        units,
        *_centre_and_spread(source),
        values32=aligned_zeros(size),
        boxes=aligned_zeros(size if whole else size - size // 4),
        frames=aligned_zeros(int(first_frame[-1]) * channels * WIDTH if whole else size // FRAME),
        frame_rows=np.array([frame_rows]),
        first_frame=first_frame,
        phases=aligned_zeros(size if normalisation(spec.normalize).centres and not whole else 0),
    )
    _fill_values32(source, bases, segment)
    _fill_boxes(bases, whole, segment)
    if frame_rows >= FRAME:
        _fill_frames(summary.paa.reshape(-1, channels), paa_starts, frame_rows // FRAME, whole, segment)
    else:
        _fill_frames(source, offsets, frame_rows, whole, segment)
    if whole:
        _fill_envelopes(summary, paa_starts, bases, segment)
    if len(segment.phases):
        segment.phases.reshape(channels, WIDTH, -1)[:] = segment.values32.reshape(-1, WIDTH, channels).T
    return PreparedSegment(*map(frozen, segment))
