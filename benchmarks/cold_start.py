"""The first calls of a process: with no compiled kernels, and after `tsindex compile`.

The first table uses a fresh copy of the package, beside one of release 0.1.0 if `TSINDEX_RELEASED` names a checkout.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tsindex
from benchmarks import tables
from benchmarks.support import new_database, print_table, private_server, scratch_database, timed

HERE = Path(__file__).parents[1]
SITES, STEPS = 50, 2_000

_FIRST_CALLS = f"""
import json, os, time, numpy, tsindex, unittest.mock

# Alembic would load the installed package's plugin, which release 0.1.0 lacks.
with unittest.mock.patch("importlib.metadata.entry_points", return_value=[]):
    import alembic

def seconds(*calls):
    began, used = time.perf_counter(), sum(os.times()[:4])
    for call in calls:
        call()
    return time.perf_counter() - began, sum(os.times()[:4]) - used

def search(name, k=10):
    return lambda: db.index(name).nearest(numpy.random.default_rng(0).random((64, 2)).cumsum(0), k=k)

def build(name, match, normalize):
    return lambda: db.create_index(name, **{tables.COLUMNS}, match=match, normalize=normalize)

db = tsindex.connect()
db.install()
print(json.dumps([
    seconds(build("a", "windows", "channel"), search("a")),
    seconds(build("b", "series", "zscore"), search("b", 1), build("c", "windows", "zscore"), search("c")),
    seconds(lambda: db.create_model("m", table="readings", series="site", time="time", target="flow")),
]))
"""
_SEARCH = "import numpy, tsindex; tsindex.connect().index('a').nearest(numpy.arange(128.0).reshape(64, 2))"


def python(folder: Path, url: str, *arguments: str, **settings: str) -> bytes:
    environment = os.environ | {"PYTHONPATH": str(folder), "TSINDEX_DB": url} | settings
    return subprocess.check_output([sys.executable, "-P", *arguments], env=environment)


def first_calls(checkout: Path) -> list[list[float]]:
    """The seconds, by the clock and of all processors, of each step of `_FIRST_CALLS`."""
    with private_server() as server, new_database(server.url) as url, tempfile.TemporaryDirectory() as folder:
        shutil.copytree(checkout, folder, ignore=shutil.ignore_patterns(".*", "*.nb?"), dirs_exist_ok=True)
        with tsindex.connect(url) as db:
            tables.create(db, SITES, STEPS)
        caches = {"TSINDEX_CACHE": f"{folder}/cache", "TSINDEX_KERNELS": "", "NUMBA_CACHE_DIR": f"{folder}/numba"}
        return json.loads(python(Path(folder), url, "-c", _FIRST_CALLS, **caches))


def uncompiled_rows(checkouts: list[Path]) -> Iterator[list]:
    steps = "an index and its first search", "two indexes of other kinds, and a search of each", "the first model"
    for step, *seconds in zip(steps, *map(first_calls, checkouts), strict=True):
        yield [step, *(figure for own in seconds for figure in own)]


def compiled_rows() -> Iterator[list]:
    """Whole processes, from their start to their exit. Each follows a new step of readings."""
    with scratch_database() as db:
        run = partial(python, HERE, db.url)
        run("-m", "tsindex", "compile", "--native")
        tables.create(db, SITES, STEPS)
        db.create_index("a", **tables.COLUMNS, match="windows")
        db.create_model("m", table="readings", series="site", time="time", target="flow")
        commands = {"a search": ("-c", _SEARCH), "a refresh of an index and a model": ("-m", "tsindex", "refresh")}
        seconds = {name: [] for name in commands}
        for step in range(STEPS, STEPS + 5):
            tables.append(db, SITES, step, 1)
            for name, command in commands.items():
                seconds[name].append(timed(partial(run, *command)))
    return ([name, statistics.median(own)] for name, own in seconds.items())


if __name__ == "__main__":
    released = [Path(folder) for folder in [os.environ.get("TSINDEX_RELEASED")] if folder]
    columns = ["Seconds", "Of all processors", *["Release 0.1.0, seconds", "Of all processors"] * len(released)]
    print_table("With no compiled kernels", ["Step", *columns], uncompiled_rows([HERE, *released]))
    print_table("After tsindex compile", ["A new process that does", "Seconds"], compiled_rows())
