"""From what threads, shelves or machines found, in any order, to one answer."""

from collections.abc import Sequence

import numpy as np

from tsindex import limits
from tsindex.search.engine.ranking import choose, safe_spacing
from tsindex.search.engine.threads import interruptibly
from tsindex.search.engine.types import PAA, STAGES, Floats, Ints, Stage

MANY_HITS = 200_000
"""More than these take too long to rank without a break, and too much memory to wait unverified."""

Hits = tuple[Ints, Floats]


def joined(hits: Sequence[Hits]) -> Hits:
    if len(hits) == 1:
        return hits[0]
    positions, distances = zip((np.empty(0, np.int64), np.empty(0)), *hits, strict=True)
    return np.concatenate(positions), np.concatenate(distances)


def matches(hits: Hits, k: int, spacing: int) -> Hits:
    position, distance = hits
    chosen = np.empty(min(k or limits.MATCHES + 1, len(position)), np.int64)
    count = interruptibly(choose, position, distance, spacing, chosen, brief=len(position) < MANY_HITS)
    limits.check("the number of matches", count, limits.MATCHES, "pass k or a smaller max_distance")
    return position[chosen[:count]], distance[chosen[:count]]


def trimmed(hits: Hits, k: int, spacing: int) -> Hits:
    """Drop the hits that can be no match, whatever other parts hold."""
    position, distance = matches(hits, k, safe_spacing(spacing))
    if not k or len(position) < k:
        return hits
    keep = (hits[1] < distance[-1]) | ((hits[1] == distance[-1]) & (hits[0] <= position[-1]))
    return hits[0][keep], hits[1][keep]


def summed(stages: Sequence[Stage]) -> list[Stage]:
    """The totals of the first stage and of each other that had candidates, in order."""
    totals = {name: Stage(name, 0, 0, 0.0) for name in STAGES}
    for name, candidates, left, seconds in stages:
        total = totals[name]
        totals[name] = Stage(name, total.candidates + candidates, total.left + left, total.seconds + seconds)
    return [total for total in totals.values() if total.candidates or total.stage == STAGES[PAA]]
