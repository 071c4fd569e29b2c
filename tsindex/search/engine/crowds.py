"""Searches of windows whose `k` is a large share of all that fit without overlapping.

Such a search has no useful threshold, yet most windows need no distance, because a better one rules them out. So it
goes in rounds of fewer matches, each on the windows that the earlier rounds have left.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tsindex.search.engine.types import Found, Ints, Part

_ROOM = 8
"""A round asks for one match in this many times the query's length of windows."""


def _windows(parts: Sequence[Part], length: int) -> int:
    return sum(int(np.maximum(part.stop - part.start - length + 1, 0).sum()) for part in parts)


def is_crowded(parts: Sequence[Part], length: int, k: int) -> bool:
    # The first test is rough, but spares most searches the second.
    rows = sum(int(part.stop[-1] - part.start[0]) for part in parts)
    return k * length * _ROOM * 4 > rows and k * length * _ROOM > 2 * _windows(parts, length)


def _without(part: Part, chosen: Ints, length: int) -> Part:
    """The windows of a part that overlap none of the `chosen`, which are sorted."""
    first, stop = part.position, part.position + part.stop - part.start - length + 1
    free_from = np.concatenate(([first.min()], chosen + length))
    free_to = np.concatenate((chosen - length + 1, [stop.max()]))
    low = np.searchsorted(chosen, first)
    counts = np.maximum(np.searchsorted(chosen, stop) - low, 0) + 1
    span = np.repeat(np.arange(len(first)), counts)
    gap = low[span] + np.arange(len(span)) - (counts.cumsum() - counts)[span]
    position, end = np.maximum(first[span], free_from[gap]), np.minimum(stop[span], free_to[gap])
    start, kept = part.start[span] + position - first[span], position < end
    return Part(part.load, start[kept], (start + end - position + length - 1)[kept], position[kept])


def in_rounds(
    parts: Sequence[Part], length: int, k: int, search: Callable[[Sequence[Part], int], Found]
) -> list[Found]:
    """Successive answers that together are the `k` best. `search` takes some parts and a number of matches."""
    rounds: list[Found] = []
    while k and parts:
        wanted = min(max(_windows(parts, length) // (_ROOM * length), 8), k)
        rounds.append(search(parts, wanted))
        if len(rounds[-1].position) < wanted:
            break
        chosen, k = np.sort(rounds[-1].position), k - wanted
        parts = [rest for part in parts if len((rest := _without(part, chosen, length)).start)]
    return rounds
