"""Moments of a linear network: each series is a weighted sum of its links' sources, plus noise of its own."""

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.jit import inlined, kernel, part
from tsindex.forecasting.adaptive.links import Links


@inlined
def inherited(graph: Links, series: int, weights: Floats, values: Floats) -> float:
    """What the sources' `values` add up to at a series."""
    node, total = graph.nodes[series], 0.0
    for link in range(node["link"], node["end_link"]):
        total += weights[link] * values[graph.links[link]["source"]]
    return total


@part
def inherit_covariances(graph: Links, series: int, weights: Floats, pairs: Floats) -> float:
    """Fills a series' pairs from earlier ones. Returns its variance so far, to which its noise is still to be added."""
    node = graph.nodes[series]
    for pair in range(node["pair"], node["own_pair"] + 1):
        offset, total = graph.first_lookup[pair] - node["link"], 0.0
        for link in range(node["link"], node["end_link"]):
            total += weights[link] * pairs[graph.lookups[offset + link]]
        pairs[pair] = total
    pairs[node["own_pair"]] = max(pairs[node["own_pair"]], 0.0)
    return float(pairs[node["own_pair"]])


@inlined
def source_covariance(graph: Links, series: int, one: int, other: int, pairs: Floats) -> float:
    """The covariance between the sources of two of a series' links."""
    offset = graph.first_lookup[graph.links[one]["pair"]] - graph.nodes[series]["link"]
    return float(pairs[graph.lookups[offset + other]])


@part
def pull_back(graph: Links, weights: Floats, noise: Floats, loadings: Floats, last: int) -> float:
    """Turns weights on series, up to rank `last`, into weights on their noises. Returns the variance of that sum."""
    variance = 0.0
    for rank in range(last, -1, -1):
        series = graph.order[rank]
        loading = loadings[series]
        if loading != 0:
            variance += loading * loading * noise[series]
            for link in range(graph.nodes[series]["link"], graph.nodes[series]["end_link"]):
                loadings[graph.links[link]["source"]] += loading * weights[link]
    return variance


@kernel
def noise_loadings(graph: Links, weights: Floats, noise: Floats, sums: Floats) -> None:
    for row in range(len(sums)):
        pull_back(graph, weights, noise, sums[row], len(graph.order) - 1)


@kernel
def spread_noises(graph: Links, weights: Floats, noises: Floats) -> None:
    """Turns each row of noises into the deviations of the series."""
    for row in range(len(noises)):
        for series in graph.order:
            noises[row, series] += inherited(graph, series, weights, noises[row])
