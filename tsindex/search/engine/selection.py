"""Which units of a segment a part's spans select."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import frozen
from tsindex.search.engine.aligned import aligned_zeros
from tsindex.search.engine.jit import inlined, kernel
from tsindex.search.engine.lanes import WIDTH, at, groups_of, put
from tsindex.search.engine.types import Ints, Narrow, Part, Segment, Small

LANE_VALUES = 1 << 19
"""Tiles take about 400 bytes for each value of one series, so a longer series is measured alone."""

_SPARSE = 3


class Selection(NamedTuple):
    """The `blocks` that hold a part's candidates, and for each of their units a mask of those `lanes`.

    `too_long` lists the spans that get no lane. Series that are few in each block are `packed` into blocks of their
    own, whose arrays stand in for the segment's.
    """

    window: int
    start: Ints
    position: Ints
    blocks: Small
    lanes: NDArray[np.uint16]
    too_long: list[int]
    candidates: int
    shortest: int
    longest: int
    packed: dict[str, NDArray[Any]]


@inlined
def _mark_windows(lanes: Any, first: int, stop: int) -> None:
    for group in range(first // WIDTH, groups_of(WIDTH, stop)):
        mask = (1 << min(stop - group * WIDTH, WIDTH)) - (1 << max(first - group * WIDTH, 0))
        put(lanes, group, at(lanes, group) | mask)


@kernel
def _mark(offsets: Ints, first_unit: Small, start: Ints, stop: Ints, window: int, most_rows: int, lanes: Any) -> Any:
    """Set each unit's `lanes`. Returns the number of candidates, and the least and greatest length of a series."""
    piece = candidates = longest = 0
    shortest = most_rows
    for span in range(len(start)):
        while piece < len(first_unit) - 1 and offsets[piece + 1] <= start[span]:
            piece += 1
        unit, rows = first_unit[piece], stop[span] - start[span]
        if 0 < window <= rows:
            first = unit * WIDTH + start[span] - offsets[piece]
            _mark_windows(lanes, first, first + rows - window + 1)
            candidates += rows - window + 1
        elif not window and rows <= most_rows:
            lanes[unit] = 1
            candidates += 1
            shortest, longest = min(shortest, rows), max(longest, rows)
    return candidates, shortest, longest


@kernel
def _pack_frames(frames: Narrow, first_cell: Ints, chosen: Ints, packed: Narrow, packed_first_cell: Ints) -> None:
    for place, unit in enumerate(chosen):
        source = first_cell[unit // WIDTH] * WIDTH + unit % WIDTH
        first, stop = packed_first_cell[place // WIDTH], packed_first_cell[place // WIDTH + 1]
        for cell in range(stop - first):
            put(packed, (first + cell) * WIDTH + place % WIDTH, at(frames, source + cell * WIDTH))


def _packed(segment: Segment, whole: Selection) -> Selection:
    block, lane = whole.lanes.reshape(-1, WIDTH).nonzero()
    lanes = np.arange(groups_of(WIDTH, len(block)) * WIDTH)
    chosen = (whole.blocks[block] * np.int64(WIDTH) + lane).take(lanes, mode="clip")
    first_frame, channels = np.zeros(len(lanes) // WIDTH + 1, np.int64), len(segment.centre)
    np.cumsum(np.diff(segment.first_frame)[chosen[::WIDTH] // WIDTH], out=first_frame[1:])
    frames = aligned_zeros(int(first_frame[-1]) * channels * WIDTH)
    _pack_frames(segment.frames, segment.first_frame * channels, chosen, frames, first_frame * channels)
    return whole._replace(
        blocks=np.arange(len(lanes) // WIDTH, dtype=np.int32),
        lanes=(lanes < len(block)).astype(np.uint16),
        packed={"units": segment.units[chosen], "frames": frames, "first_frame": first_frame},
    )


def select(part: Part, segment: Segment, window: int) -> Selection:
    """`window` is the length of a window, or zero for whole series."""
    start, stop, position = (frozen(array, np.int64) for array in (part.start, part.stop, part.position))
    most_rows = LANE_VALUES // len(segment.centre)
    lanes = np.zeros(groups_of(WIDTH, len(segment.units)) * WIDTH, np.uint16)
    figures = _mark(segment.offsets, segment.first_unit, start, stop, window, most_rows, lanes)
    words = lanes.view(np.uint64)
    blocks = (words[0::4] | words[1::4] | words[2::4] | words[3::4]).nonzero()[0].astype(np.int32)
    lanes = lanes.reshape(-1, WIDTH).take(blocks, axis=0).reshape(-1)
    too_long = [] if window else (stop - start > most_rows).nonzero()[0].tolist()
    selection = Selection._make((window, start, position, blocks, lanes, too_long, *figures, {}))
    is_sparse = not window and len(selection.lanes) > _SPARSE * (selection.candidates + WIDTH)
    return _packed(segment, selection) if is_sparse else selection
