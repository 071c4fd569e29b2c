"""Exact search by a plain scan."""

import numpy as np
from numba import njit

from tsindex.warping.inputs import as_metric
from tsindex.warping.types import Found, Segment, Stage, Summary


def summarise(values, offsets, spec):
    return Summary(values[::8].ravel(), values[::8].ravel(), values[::8].ravel())


def prepare(values, offsets, summary, spec):
    return Segment(values, offsets)


def normalised(values, spec, scale=None):
    if spec.normalize != "zscore":
        return values / (scale if spec.normalize == "channel" and scale is not None else 1.0)
    centred = values - values[0]
    centred = centred - centred.mean(0)
    deviation = centred.std(0)
    return centred / np.where(deviation > 0, deviation, 1)


@njit(cache=True)
def _dtw(a, b, r, slope, p, w):
    n, m = len(a), len(b)
    total = np.full((n + 1, m + 1), np.inf)
    total[0, 0] = 0
    for i in range(n):
        for j in range(max(0, i - r - max(0, n - m)), min(m, i + r + max(0, m - n) + 1)):
            x, y, u, v = i * m, j * n, (n - 1 - i) * m, (m - 1 - j) * n
            if slope and (x > slope * y or y > slope * x or u > slope * v or v > slope * u):
                continue
            cost = 0.0
            for c in range(len(w)):
                cost += w[c] * abs(a[i, c] - b[j, c]) ** p
            total[i + 1, j + 1] = cost + min(total[i, j], total[i + 1, j], total[i, j + 1])
    return total[n, m] ** (1 / p)


def merge(founds, length, spec, options):
    chosen = []
    for d, at in sorted(pair for f in founds for pair in zip(f.distance, f.position, strict=True)):
        if len(chosen) == options.k or d == np.inf or (options.max_distance is not None and d > options.max_distance):
            break
        if spec.match == "series" or all(abs(at - other) >= length for _, other in chosen):
            chosen.append((d, at))
    stages = [Stage("dtw", sum(len(f.position) for f in founds), len(chosen), 0.0)]
    return Found(np.array([at for _, at in chosen], np.int64), np.array([d for d, _ in chosen]), stages)


def search(parts, query, spec, options):
    radius = next(r for r in (options.radius, spec.radius, len(query) // 10) if r is not None)
    radius = options.radius if options.band == "itakura" else radius
    metric = as_metric(query.shape[1], radius, options.band, options.slope, options.p, options.weights)
    query, position, distance = normalised(query, spec, options.scale), [], []
    for part in parts:
        values = part.load().values
        for start, stop, first in zip(part.start, part.stop, part.position, strict=True):
            size = len(query) if spec.match == "windows" else stop - start
            for d in range(stop - start - size + 1):
                position.append(first + d)
                distance.append(_dtw(query, normalised(values[start + d :][:size], spec, options.scale), *metric))
    found = Found(np.array(position, np.int64), np.array(distance), [])
    return found if options.partial else merge([found], len(query), spec, options)


def search_many(parts, queries, spec, options):
    return [search(parts, query, spec, options) for query in queries]
