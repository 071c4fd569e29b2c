"""Choosing blocks for a round, and laying their rows end to end as a part that the usual planner can search."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.search.engine.coarse.blocks import BLOCK, Blocks
from tsindex.search.engine.interface import Part, Spec
from tsindex.search.engine.layout import prepare


class Round(NamedTuple):
    """Some blocks in order of part and row, and how their rows are laid end to end. Overlapping blocks make one piece.

    Attributes:
        pieces: The part, start and stop of each piece in its segment.
        offsets: The row at which each piece is laid, and then the number of rows.
        start, stop: Where each block then lies.
    """

    blocks: Blocks
    pieces: tuple[Ints, Ints, Ints]
    offsets: Ints
    start: Ints
    stop: Ints

    @classmethod
    def of(cls, blocks: Blocks) -> "Round":
        blocks = blocks.take(np.lexsort((blocks["start"], blocks["part"])))
        part, start, stop = blocks["part"], blocks["start"], blocks["stop"]
        is_first = np.append(True, (part[1:] != part[:-1]) | (start[1:] >= stop[:-1]))
        pieces = part[is_first], start[is_first], stop[np.roll(is_first, -1)]
        offsets = np.append(0, np.cumsum(pieces[2] - pieces[1]))
        shift = (offsets[:-1] - pieces[1])[np.cumsum(is_first) - 1]
        return cls(blocks, pieces, offsets, start + shift, stop + shift)

    def whole_part(self, values: Floats, spec: Spec) -> Part:
        """All the blocks as one part, given the values of the pieces."""
        segment = prepare(values, self.offsets, spec)
        return Part(lambda: segment, self.start, self.stop, self.blocks["position"])


def some_spans(part: Part, chosen: Ints) -> Part:
    return Part(part.load, part.start[chosen], part.stop[chosen], part.position[chosen])


def joined(lists: list[Blocks]) -> Blocks:
    # As records, numpy would copy them a field at a time.
    return np.concatenate([blocks.view(np.uint8) for blocks in lists]).view(BLOCK)


def are_lowest(keys: Floats, count: int) -> NDArray[np.bool_]:
    """Mark the `count` lowest keys."""
    is_low = np.zeros(len(keys), bool)
    is_low[np.argpartition(keys, count)[:count] if count < len(keys) else slice(None)] = True
    return is_low


def runs_of(keys: Ints) -> Iterator[tuple[int, slice]]:
    """Each value of a sorted array, with the places that hold it."""
    edges = [0, *(np.flatnonzero(np.diff(keys)) + 1).tolist(), len(keys)]
    return ((int(keys[first]), slice(first, stop)) for first, stop in pairwise(edges))
