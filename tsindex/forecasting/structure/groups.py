"""Chain components: series that move together while none of them clearly drives the others."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from tsindex import limits

Pair = tuple[int, int]


def chain_components(
    strength: Mapping[Pair, float], close: Collection[Pair], apart: Collection[Pair]
) -> list[list[int]]:
    """Merge series along the `close` edges of an acyclic graph, whose edges are the keys of `strength`.

    A hidden cause links all its children, so two groups merge only if at least half the pairs between them are linked;
    a long chain of unsettled edges stays a chain. No merge makes a cycle of groups or joins a pair in `apart`.
    """
    children, adjacent = defaultdict(set), defaultdict(set)
    for parent, child in strength:
        children[parent].add(child)
        adjacent[parent].add(child)
        adjacent[child].add(parent)
    group = {series: frozenset([series]) for series in adjacent}

    def returns_to(merged: frozenset[int]) -> bool:
        frontier = {child for member in merged for child in children[member]} - merged
        seen: set[int] = set()
        while frontier and not frontier & merged:
            seen |= frontier
            frontier = {child for series in frontier for member in group[series] for child in children[member]} - seen
        return bool(frontier)

    in_triangles_first = sorted(
        close, key=lambda pair: (not adjacent[pair[0]] & adjacent[pair[1]], -strength[pair], pair)
    )
    merging = True
    while merging:
        merging = False
        for parent, child in in_triangles_first:
            one, other = group[parent], group[child]
            merged = one | other
            if (
                one != other
                and len(merged) <= limits.GROUP_SIZE
                and 2 * sum(len(adjacent[member] & other) for member in one) >= len(one) * len(other)
                and not any((a, b) in apart or (b, a) in apart for a in one for b in other)
                and not returns_to(merged)
            ):
                group.update(dict.fromkeys(merged, merged))
                merging = True
                break
    return sorted(sorted(members) for members in set(group.values()) if len(members) > 1)
