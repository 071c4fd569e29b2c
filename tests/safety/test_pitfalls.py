"""Faults that users of other DTW libraries keep meeting, each through the public surface with default settings."""

import subprocess
import sys

import numpy as np
import pytest
from safety.common import MODEL, QUERY, indexed
from table_scan import COLUMNS, CREATE, fill

import tsindex

PULSE = [0, 1, 3, 6, 3, 1, 0, 0]


def index_of(db, sql, series, **settings):
    sql.execute("CREATE TABLE t (site text, time int, v float8)")
    rows = [(site, time, value) for site, values in series.items() for time, value in enumerate(values)]
    sql.cursor().executemany("INSERT INTO t VALUES (%s, %s, %s)", rows)
    return db.create_index("i", table="t", series="site", time="time", channels="v", **settings)


def test_pruning_is_on_without_being_asked_for(db, sql):
    sql.execute(CREATE)
    fill(sql, np.random.default_rng(0), "ab", range(5000))
    index = db.create_index("i", **COLUMNS, match="windows")
    *bounds, last = index.explain(index.stretch("a", 100, length=64))
    assert last.candidates < bounds[0].candidates / 4


def test_the_bound_is_below_a_distance_that_is_symmetric_for_any_lengths():
    rng = np.random.default_rng(0)
    for _ in range(200):
        a, b = (rng.normal(size=(rng.integers(1, 20), 2)) for _ in range(2))
        radius = int(rng.integers(4))
        distance = tsindex.dtw(a, b, radius)
        assert tsindex.lb_mv(a, b, radius) <= distance < np.inf
        assert tsindex.dtw(b, a, radius) == distance


def test_a_radius_allows_a_shift_of_exactly_that_many_rows(db, sql):
    index = index_of(db, sql, {"late": [0, 0, 0, 0, *PULSE]})
    query = [0, *PULSE, 0, 0, 0]
    assert [index.nearest(query, radius=radius)[0].distance == 0 for radius in (2, 3)] == [False, True]


def test_nan_and_transposed_input_are_refused_and_a_stored_nan_is_left_out(db, sql):
    index = indexed(db, sql)
    for query, cause in [(np.where(QUERY > 1, np.nan, QUERY), "NaN"), (QUERY.T, "transposed")]:
        with pytest.raises(tsindex.InputError, match=cause):
            index.nearest(query)
        with pytest.raises(tsindex.InputError, match=cause):
            tsindex.dtw(QUERY, query)
    sql.execute("UPDATE readings SET a = 'NaN' WHERE time = 2")
    assert index.stretch("a", end=3).times == [0, 1, 3]


def test_a_constant_window_becomes_zeros_under_z_scoring(db, sql):
    index = index_of(db, sql, {"flat": [1e9 + 0.1] * 8, "pulse": PULSE}, match="windows", normalize="zscore")
    assert index.nearest([0.3] * 8, 1) == [("flat", 0, 7, 0)]
    assert [match.distance for match in index.nearest(PULSE)] == pytest.approx([0, 8**0.5])


def test_k_matches_are_k_events_and_a_filter_still_gives_k(db, sql):
    events = [value * size for size in (1, 3, 5) for value in [*PULSE, *[-9] * 9]]
    index = index_of(db, sql, {"near": PULSE * 20, "far": [value + 0.5 for value in events]}, match="windows")
    assert [match.start for match in index.nearest(PULSE, 3)] == [0, 8, 16]
    starts = sorted(match.start for match in index.nearest(PULSE, 3, among=["far"]))
    assert len(starts) == 3
    assert min(np.diff(starts)) >= len(PULSE)


def test_a_new_process_compiles_nothing(db, sql, url):
    indexed(db, sql).nearest(QUERY)
    db.create_model("m", **MODEL).forecast(given={})
    program = f"""
import tsindex
from numba.core import event

with event.install_recorder("numba:compile") as compiled:
    db = tsindex.connect({url!r}, threads=1)
    db.index("i").nearest({QUERY.tolist()})
    db.model("m").forecast(given={{}})
print([event.data["dispatcher"] for _, event in compiled.buffer])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
