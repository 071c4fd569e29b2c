"""Slow DTW and search that can be checked by eye. Everything fast is tested against these."""

from itertools import product

import numpy as np


def as_series(values):
    values = np.asarray(values, float)
    return values.reshape(len(values), -1)


def allowed(n, m, radius=None, band="sakoe_chiba", slope=2.0):
    """The cells (i, j) that a warping path may use."""
    i, j = np.indices((n, m))
    if band == "itakura":

        def within(i, j):
            return (i * m <= slope * j * n + 1e-7) & (j * n <= slope * i * m + 1e-7)

        return within(i, j) & within(n - 1 - i, m - 1 - j)
    if radius is None:
        return np.ones((n, m), bool)
    return (-radius - max(0, n - m) <= j - i) & (j - i <= radius + max(0, m - n))


def dtw_many(query, stack, radius=None, band="sakoe_chiba", slope=2.0, p=2.0, weights=None):
    """The distances from `query[n, C]` to each of `stack[N, m, C]`. Leading axes of the query are broadcast."""
    (n, channels), m = query.shape[-2:], stack.shape[1]
    weights = np.ones(channels) if weights is None else weights
    total = {(-1, -1): np.zeros(len(stack))}
    never = np.full(len(stack), np.inf)
    for i, j in np.argwhere(allowed(n, m, radius, band, slope)).tolist():
        cost = sum(weights[c] * np.abs(stack[:, j, c] - query[..., i, c]) ** p for c in range(channels))
        steps = [total.get(cell, never) for cell in ((i - 1, j), (i, j - 1), (i - 1, j - 1))]
        total[i, j] = cost + np.minimum(np.minimum(steps[0], steps[1]), steps[2])
    return total.get((n - 1, m - 1), never) ** (1 / p)


def dtw(a, b, radius=None, **options):
    return float(dtw_many(as_series(a), as_series(b)[None], radius, **options)[0])


def normalised(values, normalize, scale=None):
    """`values[..., length, C]` as a search compares them."""
    if normalize == "channel" and scale is not None:
        return values / scale
    if normalize not in ("zscore", "center"):
        return values
    # Measured from the first row, a constant channel is exactly zero and an offset costs no precision.
    centred = values - values[..., :1, :]
    centred = centred - centred.cumsum(-2)[..., -1:, :] / values.shape[-2]
    if normalize == "center":
        return centred
    deviation = np.sqrt((centred**2).cumsum(-2)[..., -1:, :] / values.shape[-2])
    return centred / np.where(deviation > 0, deviation, 1)


def search(
    series, query, k=10, *, match="series", normalize="none", scale=None, max_distance=None, overlap=0, **options
):
    """The best matches in a list of series, as (index in the list, first row, distance), ties to the earliest.

    With no radius, the band is a tenth of the query's length.
    """
    query = normalised(as_series(query), normalize, scale)
    length = len(query)
    if options.get("radius") is None:
        options["radius"] = length // 10
    by_length = {}
    for s, values in enumerate(map(as_series, series)):
        size = length if match == "windows" else len(values)
        for start in range(len(values) - size + 1):
            by_length.setdefault(size, []).append((s, start, values[start : start + size]))
    scored = []
    for candidates in by_length.values():
        stack = normalised(np.array([values for _, _, values in candidates]), normalize, scale)
        distances = dtw_many(query, stack, **options).tolist()
        scored += [(d, s, start) for d, (s, start, _) in zip(distances, candidates, strict=True) if d < np.inf]
    chosen = []
    for distance, s, start in sorted(scored):
        if len(chosen) == k or (max_distance is not None and distance > max_distance):
            break
        if not any(s == other and length - abs(start - first) > overlap * length + 1e-9 for other, first, _ in chosen):
            chosen.append((s, start, distance))
    return chosen


def join(series, length=None, *, normalize="none", scale=None, within_series=False, **options):
    """Every candidate as (index in the list, first row), the distances between them, and which share rows.

    With a `length`, the candidates are the windows that hold no NaN. Those that share rows are infinitely far apart.
    """
    names, stack = [], []
    for s, values in enumerate(map(as_series, series)):
        size = length or len(values)
        for start in range(len(values) - size + 1):
            if not np.isnan(values[start : start + size]).any():
                names.append((s, start))
                stack.append(normalised(values[start : start + size], normalize, scale))
    sizes, matrix = np.array([len(values) for values in stack]), np.empty((len(names), len(names)))
    for n, m in product(set(sizes.tolist()), repeat=2):
        rows, columns = np.flatnonzero(sizes == n), np.flatnonzero(sizes == m)
        own = options if options.get("radius") is not None else options | {"radius": n // 10}
        queries, others = (np.array([stack[at] for at in chosen]) for chosen in (rows, columns))
        matrix[np.ix_(rows, columns)] = dtw_many(queries[:, None], others, **own)
    owner, start = np.array(names, int).reshape(-1, 2).T
    is_same_series = owner[:, None] == owner
    shares_rows = is_same_series & (np.abs(start[:, None] - start) < (length or 1))
    matrix[shares_rows | (within_series & ~is_same_series)] = np.inf
    return names, matrix, shares_rows


def discords(joined, k):
    """From a `join`, the candidates farthest from their neighbours, as (series, start, series, start, distance)."""
    (names, matrix, shares_rows), chosen = joined, []
    nearest = matrix.min(axis=1, initial=np.inf)
    for i in np.argsort(-nearest, kind="stable"):
        if nearest[i] < np.inf and len(chosen) < k and not shares_rows[i, chosen].any():
            chosen.append(i)
    return [(*names[i], *names[matrix[i].argmin()], nearest[i]) for i in chosen]


def motifs(joined, k):
    """From a `join`, the closest pairs, in the form that `discords` gives."""
    (names, matrix, shares_rows), chosen = joined, []
    matrix = np.minimum(matrix, matrix.T)
    while len(chosen) < k and matrix.min(initial=np.inf) < np.inf:
        i, j = np.unravel_index(matrix.argmin(), matrix.shape)
        chosen.append((*names[i], *names[j], matrix[i, j]))
        taken = shares_rows[i] | shares_rows[j]
        matrix[taken] = matrix[:, taken] = np.inf
    return chosen
