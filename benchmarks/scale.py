"""Time and memory as a table grows, for a client that is held to 2 GB, and for a Dask cluster.

`python -m benchmarks.scale 1 10 100 billion` takes sizes in millions of rows of two channels, which get 1 GB of cache
files. `billion` is 25 million rows of 40 channels, with the default cache. Each of the last two needs 20 GB of disk.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

import tsindex
from benchmarks import tables
from benchmarks.support import new_database, print_table, private_server, timed
from tsindex.search.warming import warm_searches

_CAP_BYTES = 2 * 10**9
_SITES, _LENGTH, _QUERIES = 1000, 64, 5
_WIDE_ROWS, _WIDE_CHANNELS = 25 * 10**6, [f"c{channel}" for channel in range(40)]


def _create_wide(db):
    """Random walks in columns of `real`, a series after another. COPY makes them far sooner than SQL would."""
    steps, rng = _WIDE_ROWS // _SITES, np.random.default_rng(0)
    columns = ", ".join(f"{name} real" for name in _WIDE_CHANNELS)
    tables.execute(db, f"CREATE TABLE readings (site integer, time integer, {columns})")
    # In binary COPY, a row is its number of fields, and then each field's size and bytes.
    rows = np.empty(steps, [("count", ">i2"), ("fields", ">i4", (2 + len(_WIDE_CHANNELS), 2))])
    fields = rows["fields"]
    rows["count"], fields[:, :, 0], fields[:, 1, 1] = fields.shape[1], 4, np.arange(steps)
    with db.session() as session, session.connection.cursor().copy("COPY readings FROM STDIN (FORMAT binary)") as copy:
        copy.write(b"PGCOPY\n\xff\r\n\0" + bytes(8))
        for site in range(_SITES):
            walks = rng.standard_normal((steps, len(_WIDE_CHANNELS)), np.float32).cumsum(0)
            fields[:, 0, 1], fields[:, 2:, 1] = site, walks.view(np.int32)
            copy.write(rows.tobytes())
        copy.write(b"\xff\xff")
    tables.execute(db, "ALTER TABLE readings ADD PRIMARY KEY (site, time)")
    tables.execute(db, "VACUUM ANALYZE readings")


def _queries(size):
    """Shapes like the table's that are not in it."""
    rng = np.random.default_rng(1)
    if size == "billion":
        return [rng.normal(size=(_LENGTH, len(_WIDE_CHANNELS))).cumsum(0) for _ in range(_QUERIES)]
    return [tables.query(_LENGTH * _QUERIES)[place * _LENGTH :][:_LENGTH] for place in range(_QUERIES)]


def _build(url, size, **options):
    columns = tables.COLUMNS | ({"channels": _WIDE_CHANNELS} if size == "billion" else {})
    with tsindex.connect(url, **options) as db:
        db.drop_index("i", if_exists=True)
        return timed(lambda: db.create_index("i", **columns, match="windows"))


def _mean_of_best(searches, clock):
    rounds = [[timed(search, clock) for search in searches] for _ in range(7)]
    return statistics.mean(map(min, zip(*rounds, strict=True)))


def _search(url, size, **options):
    """The seconds of the first search, and then of a warm one: on the clock, and of this process's processor time."""
    with tsindex.connect(url, **options) as db:
        index = db.index("i")
        searches = [partial(index.nearest, query) for query in _queries(size)]
        first = timed(searches[0])
        warm = [_mean_of_best(searches, clock) for clock in (time.perf_counter, time.process_time)]
        planted = index.stretch(_SITES - 1, length=_LENGTH)
        assert index.nearest(planted.values, 1)[0] == (planted.series, planted.start, planted.end, 0)
    return first, *warm


def _client(job, url, size):
    resource.setrlimit(resource.RLIMIT_AS, (_CAP_BYTES, _CAP_BYTES))
    warm_searches()
    if job == "build":
        began = time.process_time()
        figures = [_build(url, size, threads=1), time.process_time() - began]
    else:
        figures = [*_search(url, size, threads=1), _search(url, size, threads=2)[1]]
    return [*figures, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]


def _cluster(url, size):
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        client.run(warm_searches)
        warm_searches()
        return [_build(url, size, cluster=client), *_search(url, size, cluster=client)]


def _in_new_process(job, url, size):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"TSINDEX_CACHE": cache, "OPENBLAS_NUM_THREADS": "1"}
        settings |= {} if size == "billion" else {"TSINDEX_CACHE_DISK": "1024"}
        command = [sys.executable, "-m", "benchmarks.scale", "--job", job, url, size]
        return json.loads(subprocess.check_output(command, env=os.environ | settings))


def _cpu_seconds(server):
    """The processor time of a server, with that of its backends that have ended."""
    main = server.postmaster()
    return sum(main.cpu_times()[:4]) + sum(sum(child.cpu_times()[:2]) for child in main.children())


def _measure(size, cluster_rows):
    with private_server() as server, new_database(server.url) as url, tsindex.connect(url) as db:
        db.install()
        if size == "billion":
            _create_wide(db)
        else:
            tables.create(db, _SITES, int(size) * 10**6 // _SITES)
        tables.execute(db, "CHECKPOINT")
        began = _cpu_seconds(server)
        build, build_cpu, build_memory = _in_new_process("build", url, size)
        build_cpu += _cpu_seconds(server) - began
        tables.execute(db, "CHECKPOINT")
        first, *warm, memory = _in_new_process("search", url, size)
        ((stored,),) = tables.execute(
            db, "SELECT (pg_total_relation_size('tsindex._segments') + pg_total_relation_size('tsindex._pages')) >> 20"
        )
        label = "25 x 40" if size == "billion" else f"{size} x 2"
        yield label, stored, build, build_cpu, first, *(1000 * seconds for seconds in warm), max(memory, build_memory)
        if size != "billion":
            build, first, warm, _ = _in_new_process("cluster", url, size)
            cluster_rows.append((label, build, first, 1000 * warm))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        print(json.dumps(_cluster(*sys.argv[3:]) if sys.argv[2] == "cluster" else _client(*sys.argv[2:])))
    else:
        label, on_cluster = "Million rows x channels", []
        columns = [label, "Index, MB", "Build, s", "Its processor time, s", "First search, s", "Warm search, ms"]
        rows = (row for size in sys.argv[1:] or ["1", "10"] for row in _measure(size, on_cluster))
        print_table("Scale", [*columns, "Its processor time, ms", "On two threads, ms", "Peak memory, MB"], rows)
        print_table("Two Dask workers", [label, "Build, s", "First search, s", "Warm search, ms"], on_cluster)
