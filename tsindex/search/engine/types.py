"""What passes between the planner and its caller. The caller knows the arrays of a segment only by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats as Floats
from tsindex.arrays import Ints as Ints

Narrow = NDArray[np.float32]
Small = NDArray[np.int32]

LAYOUT_VERSION = 5
"""Changes whenever the fields of `Segment`, or their meaning, do."""


class Spec(NamedTuple):
    """What is fixed for an index. A `radius` of None is a tenth of the length."""

    match: str = "series"
    normalize: str = "channel"
    radius: int | None = None


class Summary(NamedTuple):
    """The coarse form of a segment: flat float64 arrays, laid out as `summary.py` describes."""

    paa: Floats
    lower: Floats
    upper: Floats


class Segment(NamedTuple):
    """All that the planner reads of some pieces of series. `segment.py` describes the layout."""

    values: Floats  # [row, channel], raw
    offsets: Ints  # [piece + 1]: where each piece starts in `values`
    first_unit: Small  # [piece]
    units: Small  # [unit, 3]: its first row in `narrow`, its first row in `values`, and a series' length
    centre: Floats  # [channel]
    spread: Floats  # [channel]
    narrow: Narrow  # [row, channel], flat
    boxes: Narrow  # [box, channel, low and high] for each width, and then the frames of the stored envelopes
    frames: Narrow  # the PAA, flat: [frame, channel, lane] for series; [channel, even or odd, group] for windows
    frame_rows: Ints  # one number: the length of a frame
    first_frame: Ints  # [block + 1]: where the frames of its series start
    phases: Narrow  # z-scored windows: `narrow` again, as [channel, row within a group, group], flat


@dataclass(eq=False)
class Part:
    """The spans of rows to search in one segment, ascending by `start`.

    The candidate that starts at row `start[i] + d` has the position `position[i] + d`. A part that is passed again
    costs less, since the planner keeps in `memo` what it has made of the spans.
    """

    load: Callable[[], Segment]
    start: Ints
    stop: Ints
    position: Ints
    memo: Any = field(default=None, init=False, repr=False)


class Options(NamedTuple):
    """How to search. With `partial`, the result holds every candidate that `merge` may need."""

    k: int | None = 10
    max_distance: float | None = None
    radius: int | None = None
    band: str = "sakoe_chiba"
    slope: float = 2.0
    p: float = 2.0
    weights: Sequence[float] | NDArray[Any] | None = None
    scale: Floats | None = None
    threads: int | None = 1
    poll: Callable[[], None] | None = None
    partial: bool = False
    with_stages: bool = True


STAGES = (
    "paa",
    "paa of stored envelopes",
    "boxes of 16",
    "boxes of 8",
    "lb_mv, both ways",
    "boxes of 4",
    "boxes of 2",
    "dtw of 16 windows at once",
    "dtw in float32",
    "dtw in float64",
)
PAA, ENVELOPES, _, _, LB_MV, _, _, GROUPS, NARROW, EXACT = range(len(STAGES))


class Stage(NamedTuple):
    """How many candidates reached a stage of the planner, how many it left, and the time it took."""

    stage: str
    candidates: int
    left: int
    seconds: float


class Found(NamedTuple):
    """Matches, best first, and how they were found."""

    position: Ints
    distance: Floats
    stages: Sequence[Stage]
