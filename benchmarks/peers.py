"""tsindex beside dtaidistance, aeon and tslearn, on one thread: single pairs, and searches of whole series.

Each library gets arrays in memory, in its own layout, and the fastest exact call that it documents. tsindex searches
through PostgreSQL. A library that is not installed is left out.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

import tsindex
from benchmarks import scalar_scan
from benchmarks.search import indexed, normalised
from benchmarks.search_cases import Case, recorded, walks
from benchmarks.support import data_folder, print_table, scratch_database, side_by_side


class Peer(NamedTuple):
    """Each function takes `[length, channels]` arrays and returns a call that gives rooted distances."""

    pair: Callable[[np.ndarray, np.ndarray, int], Callable[[], float]]
    search: Callable[[np.ndarray, np.ndarray, int, int], Callable[[], np.ndarray]]


def dtaidistance() -> Peer:
    from dtaidistance import dtw_ndim
    from dtaidistance.subsequence.subsequencesearch import SubsequenceSearch

    def search(data, query, radius, k):
        # Its lower bound serves one channel only.
        is_single = query.shape[1] == 1
        data, query = (data[..., 0].copy(), query[:, 0].copy()) if is_single else (data, query)
        options = {"window": radius + 1, "use_c": True}

        def call():
            found = SubsequenceSearch(query, data, dists_options=options, use_lb=is_single, use_c=True)
            return [match.distance for match in found.kbest_matches(k)]

        return call

    return Peer(lambda a, b, radius: partial(dtw_ndim.distance_fast, a, b, window=radius + 1), search)


def aeon() -> Peer:
    from aeon.distances import dtw_distance, dtw_pairwise_distance

    def pair(a, b, radius):
        call = partial(dtw_distance, a.T.copy(), b.T.copy(), window=(radius + 0.5) / len(a))
        return lambda: call() ** 0.5

    def search(data, query, radius, k):
        arrays = query.T[None].copy(), data.transpose(0, 2, 1).copy()
        return lambda: np.sort(dtw_pairwise_distance(*arrays, window=(radius + 0.5) / len(query))[0])[:k] ** 0.5

    return Peer(pair, search)


def tslearn() -> Peer:
    from tslearn.metrics import cdist_dtw, dtw

    def search(data, query, radius, k):
        return lambda: np.sort(cdist_dtw(query[None], data, sakoe_chiba_radius=radius)[0])[:k]

    return Peer(lambda a, b, radius: partial(dtw, a, b, sakoe_chiba_radius=radius), search)


def compared(ours: Callable, theirs: list[Callable], repeats: int, batch: int = 1) -> list[float]:
    """Our milliseconds, and how many times as long each other call takes to give the same answer."""
    for call in theirs:
        np.testing.assert_allclose(call(), ours(), rtol=1e-6)
    batches = [lambda call=call: [call() for _ in range(batch)] for call in (ours, *theirs)]
    own, *others = side_by_side(*batches, repeats=repeats)
    return [own / batch * 1e3, *(other / own for other in others)]


def pair_rows(peers: list[Peer]) -> Iterator[list]:
    for length, channels, radius in ((32, 1, 3), (128, 1, 12), (128, 3, 127), (512, 24, 51), (1024, 1, 102)):
        a, b = walks(2, length, channels)[0]
        theirs = [peer.pair(a, b, radius) for peer in peers]
        yield [f"{length:,} x {channels}", radius, *compared(partial(tsindex.dtw, a, b, radius), theirs, 9, 10)]


def search_cases() -> Iterator[Case]:
    yield Case("walks", lambda: walks(10_000, 128, 1), "series", "zscore", 12, 10)
    yield Case("walks", lambda: walks(5_000, 128, 8), "series", "zscore", 12, 10)
    if folder := data_folder():
        yield Case(
            "ECG", lambda: recorded(folder / "recordings/mitdb100.csv.gz", 256, 128), "series", "channel", 25, 10
        )
        yield Case(
            "smartwatch", lambda: recorded(folder / "recordings/watch.csv.gz", 128, 32), "series", "channel", 12, 10
        )


def search_row(db, case: Case, peers: list[Peer]) -> list:
    series, (raw, *_) = case.make()
    index, scale = indexed(db, case, series), np.concatenate(series).std(0)
    data, query = normalised(np.array(series), case, scale), normalised(raw, case, scale)
    theirs = [lambda: scalar_scan.nearest(data, query, case.radius, case.k)[1]]
    theirs += [peer.search(data, query, case.radius, case.k) for peer in peers]
    ratios = compared(lambda: [m.distance for m in index.nearest(raw, k=case.k, radius=case.radius)], theirs, 3, 1)
    db.drop_index("bench")
    return [case.name, " x ".join(f"{size:,}" for size in data.shape), case.radius, *ratios]


def main() -> None:
    warnings.filterwarnings("ignore", "h5py")
    found = {make.__name__: make() for make in (dtaidistance, aeon, tslearn) if find_spec(make.__name__)}
    peers, names = list(found.values()), [f"{name}, times as long" for name in found]
    print_table("One pair", ["length x channels", "radius", "tsindex, ms", *names], pair_rows(peers))
    with scratch_database(threads=1) as db:
        columns = ["data", "series x length x channels", "radius", "tsindex, ms", "scalar scan, times as long", *names]
        print_table("The ten nearest series", columns, (search_row(db, case, peers) for case in search_cases()))


if __name__ == "__main__":
    main()
