"""The coarse tier of a segment: one byte for each value, with a known limit on its error. It is part of the format.

The rows are taken 64 at a time, regardless of the pieces, and the last row is repeated to fill the last 64. In each
channel, those values are stored as `low + step * code`, which is within half a step of the true one. The bytes are
little-endian float32 `low` and then `step`, each as [channel, row // 64], and then uint8 `code` as [channel, row].

Whole series are first centred or z-scored if the index does that. A step of infinity marks values that are too large
for float32, of which the tier says nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints, frozen
from tsindex.jit import kernel
from tsindex.normalisations import normalisation
from tsindex.search.engine.interface import Floats32, Spec
from tsindex.search.engine.moments import normalised_pieces
from tsindex.search.engine.simd import ROUNDING, WIDTH, at, groups_of, put

SCALED_ROWS = 64
"""The number of rows that share a `low` and a `step`."""

FRAME = 8
"""The number of rows in a frame of the tier's PAA. Frames count from the segment's first row."""

ERROR_IN_STEPS = 0.501
"""The most by which a decoded value is off. The excess over a half covers the rounding of encoding and decoding."""

LARGEST = 1e30
"""No code stands for a larger value."""

_TOP_CODE = 255


class CoarseSegment(NamedTuple):
    """The coarse tier as kernels read it.

    Attributes:
        low, step, codes: As they are stored.
        frames: Bounds on the true mean of each frame, as [channel, lower and upper, frame]. Spare frames at the end let
            kernels read whole vectors.
    """

    low: Floats32
    step: Floats32
    codes: NDArray[np.uint8]
    frames: Floats32


def encode(values: Floats, offsets: Ints, spec: Spec) -> bytes:
    """The coarse tier of the pieces `values[offsets[i]:offsets[i + 1]]`, which are finite and not all empty."""
    if spec.match == "series":
        values = normalised_pieces(values, offsets, normalisation(spec.normalize))
    rows, channels = values.shape
    padded = np.empty((channels, groups_of(SCALED_ROWS, rows) * SCALED_ROWS))
    padded[:, :rows], padded[:, rows:] = values.T, values[-1:].T
    scaled = padded.reshape(channels, -1, SCALED_ROWS)
    least, most = scaled.min(axis=2), scaled.max(axis=2)
    is_unknown = ~((least >= -LARGEST) & (most <= LARGEST))
    scaled[is_unknown], least[is_unknown], most[is_unknown] = 0, 0, 0
    low = least.astype(np.float32)
    low = np.where(low > least, np.nextafter(low, np.float32(-np.inf)), low)
    # A step is zero only if the values are exact. Any other dwarfs their rounding in float64, and is a normal float32.
    wanted = np.maximum((most - low) / _TOP_CODE * (1 + 4 * ROUNDING), np.maximum(np.abs(least) * 1e-9, 1 / LARGEST))
    step = np.where(most > low, wanted, 0).astype(np.float32)
    scaled -= low[..., None]
    scaled /= np.where(step > 0, step, 1)[..., None]
    step[is_unknown] = np.inf
    return b"".join(array.tobytes() for array in (low, step, np.rint(scaled, out=scaled).astype(np.uint8)))


def bytes_of_rows(first: Ints, stop: Ints, rows: int, channels: int) -> tuple[Ints, Ints]:
    """The intervals of bytes that hold these intervals of rows, whose ends are multiples of 64, in a tier of `rows`."""
    count, ends = groups_of(SCALED_ROWS, rows), np.array([first, stop])[:, None] // SCALED_ROWS
    scales = 4 * (np.arange(2 * channels)[:, None] * count + ends)
    codes = 8 * channels * count + SCALED_ROWS * (np.arange(channels)[:, None] * count + ends)
    start, stop = np.concatenate([scales, codes], axis=1).reshape(2, -1)
    return start, stop


def unpack(stored: NDArray[np.uint8], channels: int) -> CoarseSegment:
    """Take the result of `encode` apart, and add the bounds on its frames."""
    count = len(stored) // (channels * (SCALED_ROWS + 8))
    low, step = frozen(stored[: 8 * channels * count]).view(np.float32).reshape(2, channels, count)
    codes = frozen(stored[8 * channels * count :]).reshape(channels, -1)
    frames = np.zeros((channels, 2, codes.shape[1] // FRAME + WIDTH + 1), np.float32)
    _fill_frames(low, step, codes, frames)
    return CoarseSegment(low, step, codes, frozen(frames))


@kernel
def _fill_frames(low: Floats32, step: Floats32, codes: NDArray[np.uint8], frames: Floats32) -> None:
    for channel in range(len(codes)):
        own_codes = codes[channel]
        for frame in range(len(own_codes) // FRAME):
            own, total = frame * FRAME // SCALED_ROWS, 0.0
            for row in range(FRAME):
                total += at(own_codes, frame * FRAME + row)
            mean, error = 0.0, 2 * LARGEST
            if step[channel, own] < np.inf:
                mean = low[channel, own] + step[channel, own] * (total / FRAME)
                error = step[channel, own] * ERROR_IN_STEPS + abs(mean) * (2 * ROUNDING)
            frames[channel, 0, frame], frames[channel, 1, frame] = mean - error, mean + error


@kernel
def decode(segment: CoarseSegment, start: Ints, stop: Ints, values: Floats, errors: Floats) -> None:
    """Fill `values` with the rows of each interval in turn, and `errors` with the most by which each may be off."""
    channels, flat_values, flat_errors = values.shape[1], values.reshape(-1), errors.reshape(-1)
    for channel in range(channels):
        codes, cell = segment.codes[channel], channel
        for interval in range(len(start)):
            for own in range(start[interval] // SCALED_ROWS, groups_of(SCALED_ROWS, stop[interval])):
                low, step = segment.low[channel, own], np.float64(segment.step[channel, own])
                for row in range(max(own * SCALED_ROWS, start[interval]), min((own + 1) * SCALED_ROWS, stop[interval])):
                    put(flat_values, cell, low + min(step, LARGEST) * at(codes, row))
                    put(flat_errors, cell, step * ERROR_IN_STEPS)
                    cell += channels
