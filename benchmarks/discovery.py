"""Discords, motifs, distance matrices and classifiers on arrays, beside STUMPY, dtaidistance, aeon and tslearn.

Everything runs on one thread, and is timed by the processor's clock. A library that is not installed is left out.
Pass a number of rows to change the longer records from 200,000, which take STUMPY about a minute each.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numba
import numpy as np
import pandas as pd

import tsindex
from benchmarks.search_cases import read_labelled, walks
from benchmarks.support import data_folder, print_table, side_by_side, timed
from tsindex.sklearn import KNeighborsClassifier

compare = partial(side_by_side, repeats=3, clock=time.process_time)


def records(long: int) -> Iterator[tuple[str, np.ndarray]]:
    """Records of [row, channel]."""
    sources = {"walk": walks(1, max(long, 20_000), 1)[0][0]}
    if folder := data_folder():
        ecg = pd.read_csv(folder / "recordings/mitdb100.csv.gz").to_numpy()[:, 1:]
        sources |= {"ECG": ecg[:, :1]}
        yield "oil temperature", pd.read_csv(folder / "recordings/ETTh1.csv.gz")[["OT"]].to_numpy()
        yield "ECG, both leads", ecg[:20_000]
    for rows in sorted({20_000, long}):
        yield from ((name, values[:rows]) for name, values in sources.items())


def discovery_rows(long: int) -> Iterator[list]:
    """The top three, z-scored, with a band of 5%. STUMPY's matrix profile does not warp."""
    import stumpy

    def profile(values: np.ndarray, length: int) -> object:
        channels = values.T.copy()
        return stumpy.stump(channels[0], length) if len(channels) == 1 else stumpy.mstump(channels, length)

    for name, values in records(long):
        theirs = None
        for length in (100, 250):
            options = {"length": length, "k": 3, "radius": length // 20, "normalize": "zscore", "threads": 1}
            calls = [partial(find, **options) for find in (tsindex.discords, tsindex.motifs)]
            for call in (*calls, partial(profile, length=length)):
                call(values[:1000])
            # STUMPY's time does not depend on the length.
            theirs = theirs or timed(partial(profile, values, length), time.process_time)
            discords, motifs = (timed(partial(call, values), time.process_time) for call in calls)
            yield [name, len(values), length, theirs, discords, theirs / discords, motifs, theirs / motifs]


def labelled_sets() -> Iterator[tuple[str, list[np.ndarray], list[str], list[np.ndarray]]]:
    """Each set's name, training series and classes, and up to 100 test series."""
    drawn = walks(300, 128, 1)[0]
    yield "walks", drawn[:200], [str(values[-1, 0] > 0) for values in drawn[:200]], drawn[200:]
    if folder := data_folder():
        for path in sorted(folder.glob("labelled/*_TRAIN.ts.gz")):
            name = path.name.split("_")[0]
            yield name, *read_labelled(path.parent, name, "TRAIN"), read_labelled(path.parent, name, "TEST")[0][:100]


def shape_of(series: list[np.ndarray]) -> str:
    return f"{len(series)} x {max(map(len, series))} x {series[0].shape[1]}"


def pairwise_rows() -> Iterator[list]:
    from dtaidistance import dtw, dtw_ndim

    for name, series, *_ in labelled_sets():
        series = series[:300]
        for radius in (len(series[0]) // 10, None):
            window = None if radius is None else radius + 1
            theirs = partial(dtw_ndim.distance_matrix_fast, series, window=window, parallel=False)
            if series[0].shape[1] == 1:
                flat = [values[:, 0].copy() for values in series]
                theirs = partial(dtw.distance_matrix_fast, flat, window=window, parallel=False)
            ours = partial(tsindex.pairwise, series, radius=radius, threads=1)
            np.testing.assert_allclose(ours(), theirs(), rtol=1e-9)
            own, other = compare(ours, theirs)
            yield [name, shape_of(series), "none" if radius is None else radius, own * 1e3, other / own]


def aeon(train: list[np.ndarray], labels: list[str], test: list[np.ndarray]) -> Callable[[], np.ndarray]:
    from aeon.classification.distance_based import KNeighborsTimeSeriesClassifier

    is_ragged = len({len(values) for values in train + test}) > 1
    train, test = ((list if is_ragged else np.array)([values.T.copy() for values in own]) for own in (train, test))
    return lambda: KNeighborsTimeSeriesClassifier(distance="dtw").fit(train, np.array(labels)).predict(test)


def tslearn(train: list[np.ndarray], labels: list[str], test: list[np.ndarray]) -> Callable[[], np.ndarray]:
    from tslearn.neighbors import KNeighborsTimeSeriesClassifier
    from tslearn.utils import to_time_series_dataset

    train, test = to_time_series_dataset(train), to_time_series_dataset(test)
    return lambda: KNeighborsTimeSeriesClassifier(n_neighbors=1, metric="dtw").fit(train, labels).predict(test)


def ours(train: list[np.ndarray], labels: list[str], test: list[np.ndarray]) -> Callable[[], np.ndarray]:
    if len({len(values) for values in train + test}) == 1:
        train, test = np.array(train), np.array(test)
    return lambda: KNeighborsClassifier().fit(train, labels).predict(test)


def classifier_rows(peers: list[Callable]) -> Iterator[list]:
    """Fitting and predicting with one neighbour and no band, which is each library's default."""
    for name, train, labels, test in labelled_sets():
        call = ours(train, labels, test)
        (own,), ratios = compare(call), []
        for peer in peers:
            peer(train, labels, test[:1])()
            theirs, began = peer(train, labels, test), time.process_time()
            predicted = theirs()
            ratios.append((time.process_time() - began) / own)
            np.testing.assert_array_equal(predicted, call())
        yield [name, shape_of(train), len(test), own * 1e3, *ratios]


def main(long: int = 200_000) -> None:
    warnings.filterwarnings("ignore", "h5py")
    numba.set_num_threads(1)
    if find_spec("stumpy"):
        columns = ["STUMPY, s", "discords, s", "times as fast", "motifs, s", "times as fast"]
        print_table("Discords and motifs", ["data", "rows", "length", *columns], discovery_rows(long))
    if find_spec("dtaidistance"):
        columns = ["data", "series x length x channels", "radius", "tsindex, ms", "dtaidistance, times as long"]
        print_table("A matrix of distances", columns, pairwise_rows())
    peers = [peer for peer in (aeon, tslearn) if find_spec(peer.__name__)]
    columns = ["data", "series x length x channels", "queries", "tsindex, ms"]
    print_table("Classifying", columns + [f"{peer.__name__}, times as long" for peer in peers], classifier_rows(peers))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
