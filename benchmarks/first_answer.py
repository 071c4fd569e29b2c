"""What a new client with an empty cache fetches for its first answer, beside its second, which fetches everything.

The cases are those of `search`. Besides their own queries, each gets random walks with the mean and deviation of its
data, which match nothing well. A proxy counts every byte from the server, and adds a millisecond to each round trip.
The kernels are loaded already, and connecting is left out.
"""

import os
import statistics
import tempfile
from unittest.mock import patch

import numpy as np

import tsindex
from benchmarks.proxy import proxy_to
from benchmarks.search import indexed
from benchmarks.search_cases import cases
from benchmarks.support import data_folder, print_table, scratch_database, timed

_DELAY = 0.001


def _random_queries(series, like):
    rng, values = np.random.default_rng(1), np.concatenate(series)
    walks = [rng.normal(size=query.shape).cumsum(0) for query in like]
    return [(walk - walk.mean(0)) / walk.std(0) * values.std(0) + values.mean(0) for walk in walks]


def _new_client(proxy, delay, query, options):
    """The bytes and round trips of the first search, and the seconds of the first and the second."""
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, TSINDEX_CACHE=folder),
        tsindex.connect(proxy.url, threads=1) as db,
    ):
        index, answers = db.index("bench"), []
        proxy.delay, proxy.received_bytes, proxy.round_trips = delay, 0, 0
        first = timed(lambda: answers.append(index.nearest(query, **options)))
        traffic = proxy.received_bytes, proxy.round_trips
        second = timed(lambda: answers.append(index.nearest(query, **options)))
        proxy.delay = 0
    assert answers[0] == answers[1]
    return *traffic, first, second


def _rows(db, proxy):
    shares = [], []
    for case in cases(data_folder()):
        series, queries = case.make()
        db.drop_index("bench", if_exists=True)
        indexed(db, case, series)
        options, size = {"k": case.k, "radius": case.radius}, sum(values.nbytes for values in series)
        if case.share < 1:
            options["among"] = list(range(0, len(series), round(1 / case.share)))
        own, random = (
            np.array([_new_client(proxy, delay, query, options) for query in kind])
            for delay, kind in ((_DELAY, queries), (0, _random_queries(series, queries)))
        )
        direct = np.median([_new_client(proxy, 0, query, options) for query in queries], axis=0)
        for kept, measured in zip(shares, (own, random), strict=True):
            kept += (100 * measured[:, 0] / size).tolist()
        _, trips, *delayed = np.median(own, axis=0)
        percentages = [statistics.median(kept[-len(queries) :]) for kept in shares]
        times = [float(1000 * seconds) for seconds in (*direct[2:], *delayed)]
        yield case.name, case.match, case.normalize, case.k, size / 1e6, *percentages, int(trips), *times
    yield "**median of all queries**", *[""] * 4, *map(statistics.median, shares), *[""] * 5


if __name__ == "__main__":
    columns = ["data", "match", "normalize", "k", "float64, MB", "fetched, %", "for random queries, %", "round trips"]
    columns += ["first, ms", "second, ms", "first with the delay, ms", "second with the delay, ms"]
    with scratch_database() as db, proxy_to(db.url) as proxy:
        print_table("A new client", columns, _rows(db, proxy))
