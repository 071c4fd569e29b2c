"""Turns lists of series into the parts that the planner searches."""

import numpy as np

from tsindex.search.engine import Options, Part, Spec, as_query, prepare, search, summarise

STRIDE = 1 << 40


def parts_of(series, spec, segments=1, among=None):
    """A candidate's position is `STRIDE` times the index of its series, plus its first row."""
    parts = []
    for indexes in np.array_split(np.arange(len(series)), min(segments, len(series))):
        values = np.concatenate([series[index] for index in indexes])
        offsets = np.cumsum([0] + [len(series[index]) for index in indexes])
        segment = prepare(values, offsets, summarise(values, offsets, spec), spec)
        kept = np.ones(len(indexes), bool) if among is None else np.isin(indexes, among)
        parts.append(Part(lambda held=segment: held, offsets[:-1][kept], offsets[1:][kept], indexes[kept] * STRIDE))
    return parts


def matches_of(found):
    return [(*divmod(at, STRIDE), d) for at, d in zip(found.position.tolist(), found.distance.tolist(), strict=True)]


def planned(series, query, k=10, *, match="series", normalize="none", segments=1, among=None, **options):
    """The planner, called as `naive.search` is."""
    spec = Spec(match, normalize)
    parts = parts_of(series, spec, segments, among)
    return matches_of(search(parts, as_query(query, query.shape[1]), spec, Options(k, **options)))
