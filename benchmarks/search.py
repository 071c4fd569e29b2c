"""Warm searches through the public API and PostgreSQL, beside a good scalar scan of arrays already in memory.

The scan gets each case in the form that suits it best: normalised, filtered, and with every window copied out.
It does not keep windows apart, so its threshold is tighter than a real answer's. It needs equal lengths, so it gets
ragged series cut or padded to the query's length, which also narrows its band.

`python -m benchmarks.search FILE` also saves a plot.
"""

import statistics
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import tee

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

import tsindex
from benchmarks import scalar_scan
from benchmarks.search_cases import Case, cases, hard_cases
from benchmarks.support import data_folder, print_table, scratch_database, side_by_side


def indexed(db, case: Case, series: list[np.ndarray]):
    """Load the series as a table, in place of the last one, and index it."""
    channels = [f"c{channel}" for channel in range(series[0].shape[1])]
    frame = pd.DataFrame(np.concatenate(series), columns=channels)
    frame["series"] = np.repeat(np.arange(len(series)), [len(values) for values in series])
    frame["step"] = np.concatenate([np.arange(len(values)) for values in series])
    db.load(frame, "bench", "replace")
    options = {"match": case.match, "normalize": case.normalize}
    return db.create_index("bench", table="bench", series="series", time="step", channels=channels, **options)


def normalised(values: np.ndarray, case: Case, scale: np.ndarray) -> np.ndarray:
    if case.normalize != "zscore":
        return values / (scale if case.normalize == "channel" else 1.0)
    deviation = values.std(-2, keepdims=True)
    return (values - values.mean(-2, keepdims=True)) / np.where(deviation > 1e-12, deviation, np.inf)


def stacked(case: Case, series: list[np.ndarray], length: int) -> np.ndarray:
    if case.match == "windows":
        windows = [sliding_window_view(values, length, 0) for values in series if len(values) >= length]
        return np.ascontiguousarray(np.concatenate(windows).transpose(0, 2, 1))
    return np.array([values[np.minimum(np.arange(length), len(values) - 1)] for values in series])


def check(
    case: Case, series: list[np.ndarray], query: np.ndarray, scale: np.ndarray, stack: np.ndarray, matches
) -> None:
    """Fail unless the matches are those of a scan."""
    query, distances = normalised(query, case, scale), [match.distance for match in matches]
    if case.match == "series":
        if any(len(values) != len(query) for values in series):
            expected = sorted(tsindex.dtw(query, normalised(values, case, scale), case.radius) for values in series)
        else:
            expected = scalar_scan.nearest(stack, query, case.radius, case.k)[1]
    else:
        expected = best_windows(case, series, query, stack, distances[-1] * (1 + 1e-6))
    np.testing.assert_allclose(distances, expected[: case.k], rtol=1e-6)


def best_windows(
    case: Case, series: list[np.ndarray], query: np.ndarray, stack: np.ndarray, reach: float
) -> list[float]:
    """The distances of the greedy choice among all windows within `reach`."""
    counts = [max(len(values) - len(query) + 1, 0) for values in series]
    positions = np.arange(len(stack)) + np.repeat(np.arange(len(series)) * len(query), counts)
    wanted = 64 * case.k
    while (found := scalar_scan.nearest(stack, query, case.radius, wanted))[1][-1] <= reach:
        wanted *= 4
    chosen = {}
    for index, distance in zip(*found, strict=True):
        if distance <= reach and all(abs(positions[index] - other) >= len(query) for other in chosen):
            chosen[positions[index]] = distance
    return list(chosen.values())


def scan_all(case: Case, stacks: list[np.ndarray], queries: list[np.ndarray]) -> None:
    for stack, query in zip(stacks, queries, strict=True):
        scalar_scan.nearest(stack, query, case.radius, case.k)


def search_all(case: Case, index, queries: list[np.ndarray], among: list[int] | None) -> list:
    return [index.nearest(query, k=case.k, radius=case.radius, among=among) for query in queries]


def measure(one, two, case: Case) -> list:
    series, queries = case.make()
    index, scale = indexed(one, case, series), np.concatenate(series).std(0)
    among = list(range(0, len(series), round(1 / case.share))) if case.share < 1 else None
    series = [series[key] for key in among] if among else series
    by_length = {length: normalised(stacked(case, series, length), case, scale) for length in set(map(len, queries))}
    stacks = [by_length[len(query)] for query in queries]
    searches = [partial(search_all, case, handle, queries, among) for handle in (index, two.index("bench"))]
    answers = searches[0]()
    assert list(map(list, answers)) == list(map(list, searches[1]()))
    for query, stack, matches in list(zip(queries, stacks, answers, strict=True))[:2]:
        check(case, series, query, scale, stack, matches)
    batch = partial(index.nearest_many, queries, k=case.k, radius=case.radius, among=among)
    assert list(map(list, answers)) == list(map(list, batch()))
    scan = partial(scan_all, case, stacks, [normalised(query, case, scale) for query in queries])
    seconds = side_by_side(scan, *searches, batch, repeats=3 if case.match == "windows" else 7, hot=True)
    one.drop_index("bench")
    shape = " x ".join(f"{size:,}" for size in stacks[0].shape)
    scan_ms, search_ms = (1e3 * total / len(queries) for total in seconds[:2])
    described = [case.name, case.match, shape, case.normalize, case.radius, case.k]
    return [*described, scan_ms, search_ms, *(seconds[0] / own for own in seconds[1:])]


def rows(chosen: Iterable[Case]) -> Iterator[list]:
    ratios = []
    with scratch_database(threads=1) as one, tsindex.connect(one.url, threads=2) as two:
        for case in chosen:
            row = measure(one, two, case)
            ratios.append(row[-3:])
            yield row
    for name, summary in (("geometric mean", statistics.geometric_mean), ("lowest", min)):
        yield [f"**{name}**", *[""] * 7, *map(summary, zip(*ratios, strict=True))]


def plot(table: list[list], file: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for match, marker, colour in (("series", "o", "#0072b2"), ("windows", "s", "#d55e00")):
        scan_ms, ratio = zip(*((row[6], row[8]) for row in table if row[1] == match), strict=True)
        axes.loglog(scan_ms, ratio, marker, color=colour, label=match)
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set(xlabel="the scalar scan in memory, ms a query", ylabel="times as fast, through PostgreSQL, one thread")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.legend(title="match")
    figure.savefig(file)


if __name__ == "__main__":
    described = ["data", "match", "candidates x length x channels", "normalize", "radius", "k"]
    columns = [*described, "scan, ms", "tsindex, ms", "one thread", "two threads", "nearest_many"]
    printed, kept = tee(rows(cases(data_folder())))
    print_table("Search", columns, printed)
    print_table("Short queries, narrow bands and small sets", columns, rows(hard_cases(data_folder())))
    if sys.argv[1:]:
        plot(list(kept), sys.argv[1])
