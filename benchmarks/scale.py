"""Time and memory as a table grows, with the client held to 2 GB and a cache smaller than the largest index.

`python -m benchmarks.scale 1 10 100` takes sizes in millions of rows; the last needs 15 GB of disk.
"""

import json
import os
import resource
import subprocess
import sys

import tsindex
from benchmarks import tables
from benchmarks.support import print_table, scratch_database, timed

_CAP_BYTES = 2 * 10**9
_SETTINGS = {"TSINDEX_CACHE_DISK": "1024", "OPENBLAS_NUM_THREADS": "1"}
_SITES = 1000


def _client(url):
    resource.setrlimit(resource.RLIMIT_AS, (_CAP_BYTES, _CAP_BYTES))
    db, shape = tsindex.connect(url), tables.query(64)
    build = timed(lambda: db.create_index("i", **tables.COLUMNS, match="windows"))
    index = db.index("i")
    searches = [timed(lambda: index.nearest(shape)) for _ in range(3)]
    planted = index.stretch(_SITES - 1, length=64)
    assert index.nearest(planted.values, 1)[0] == (planted.series, planted.start, planted.end, 0)
    print(
        json.dumps([build, searches[0], min(searches[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024])
    )


def _measure(millions):
    with scratch_database() as db:
        tables.create(db, _SITES, millions * 10**6 // _SITES)
        command = [sys.executable, "-m", "benchmarks.scale", "--client", db.url]
        figures = json.loads(subprocess.check_output(command, env=os.environ | _SETTINGS))
        ((size,),) = tables.execute(db, "SELECT pg_total_relation_size('tsindex._segments') >> 20")
        return millions, size, *figures


if __name__ == "__main__":
    if sys.argv[1:2] == ["--client"]:
        _client(sys.argv[2])
    else:
        columns = ["Million rows", "Index, MB", "Build, s", "First search, s", "Later search, s", "Peak memory, MB"]
        print_table("Scale", columns, map(_measure, map(int, sys.argv[1:] or [1, 10])))
