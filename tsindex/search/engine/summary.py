"""The coarse form of a segment, which is stored beside its values.

Each piece is cut into frames of `FRAME` rows from its first row on, and a shorter remainder is left out. Each array
is float64 `[frame, channel]`, flattened, with the pieces in order:

- `paa`: the mean of each frame (piecewise aggregate approximation).
- `lower` and `upper`: the same of the piece's envelope, at the index's radius or a tenth of the piece's length.
  They are empty for windows, where the radius depends on the query.

Whole series under "zscore" are standardised first. All other values are raw.
"""

import numpy as np

from tsindex.arrays import frozen
from tsindex.search.engine.band import FIRST, LAST, fill_envelope
from tsindex.search.engine.inputs import UNBOUNDED
from tsindex.search.engine.jit import inlined, kernel
from tsindex.search.engine.scaling import standardised
from tsindex.search.engine.types import Floats, Ints, Spec, Summary

FRAME = 8


@inlined
def envelope_radius(stored: int, length: int) -> int:
    return stored if stored >= 0 else length // 10


def stored_radius(spec: Spec) -> int:
    return -1 if spec.radius is None else min(int(spec.radius), UNBOUNDED)


def comparable(values: Floats, offsets: Ints, spec: Spec) -> Floats:
    """The values from which a segment's bounds are made."""
    is_scored = spec.match == "series" and spec.normalize == "zscore"
    return frozen(standardised(values, offsets) if is_scored else values, np.float64)


@inlined
def _average(values: Floats, step: int, frames: int, channels: int, out: Floats) -> None:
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
    """The summary of the pieces `values[offsets[i]:offsets[i + 1]]`."""
    offsets, channels = frozen(offsets, np.int64), values.shape[1]
    lengths = np.diff(offsets)
    size = int((lengths // FRAME).sum()) * channels
    envelope_size, longest = (size, int(lengths.max(initial=0))) if spec.match == "series" else (0, 0)
    summary = Summary(np.empty(size), np.empty(envelope_size), np.empty(envelope_size))
    _summarise(comparable(values, offsets, spec).reshape(-1), offsets, channels, stored_radius(spec), longest, summary)
    return summary
