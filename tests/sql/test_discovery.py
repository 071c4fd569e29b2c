"""Discords and motifs of an index equal a naive join of its table, from Python, SQL and the command line."""

import json

import naive
import numpy as np
import psycopg
import pytest
import table_scan
from click.testing import CliRunner

import tsindex
from tsindex.cli.main import main

LENGTH = 6
CASES = [
    {},
    {"within_series": True, "radius": 2},
    {"among": ["a", "only b"], "since": 4, "channels": ["b"]},
    {"p": 1.0, "weights": [2.0, 1.0], "until": 30},
]


@pytest.fixture(scope="module")
def table(fresh_database, python_path):
    with fresh_database() as url, psycopg.connect(url, autocommit=True) as sql, tsindex.connect(url, threads=1) as db:
        db.install(plpython=True, python_path=python_path)
        sql.execute(table_scan.CREATE)
        rng = np.random.default_rng(0)
        table_scan.fill(sql, rng, ["a", "b", "c", "only b"], [*range(20), *range(30, 45)])
        sql.execute("UPDATE readings SET a = NULL WHERE site = 'only b' OR time = 9")
        for match in ("windows", "series"):
            db.create_index(match, **table_scan.COLUMNS, match=match, normalize="center")
        # These rows are pending, so some windows cross from a stored segment into the table.
        table_scan.fill(sql, rng, "abd", range(45, 52))
        yield db, sql


def naive_pairs(sql, kind, length, among=None, since=0, until=99, channels="ab", **options):
    """The best three, as the series, start and end of each member, and then the distance."""
    sites, times, series = [], [], []
    for site, (own, values) in table_scan.rows_by_series(sql, channels=channels).items():
        inside = (own >= since) & (own <= until)
        if inside.any() and (among is None or site in among):
            # A row of NaN keeps windows from spanning a gap.
            gaps = np.flatnonzero(np.diff(own[inside]) > 5) + 1 if length else []
            sites.append(site)
            times.append(np.insert(own[inside], gaps, 0))
            series.append(np.insert(values[inside], gaps, np.nan, axis=0))

    def located(place, row):
        return sites[place], times[place][row], times[place][row + length - 1 if length else -1]

    found = getattr(naive, kind)(naive.join(series, length, normalize="center", **options), 3)
    return [(*located(*row[:2]), *located(*row[2:4]), row[4]) for row in found]


def assert_same(rows, expected):
    """`rows` have the columns of the SQL functions."""
    assert [tuple(map(str, (*row[:3], *row[4:]))) for row in rows] == [tuple(map(str, row[:6])) for row in expected]
    assert [row[3] for row in rows] == pytest.approx([row[6] for row in expected], rel=1e-9)


@pytest.mark.parametrize("kind", ["discords", "motifs"])
def test_they_equal_a_naive_join(table, kind):
    db, sql = table
    for name, length, options in [("series", None, {"radius": 3}), *(("windows", LENGTH, case) for case in CASES)]:
        expected = naive_pairs(sql, kind, length, **options)
        assert len(expected) >= 2
        found = getattr(db.index(name), kind)(length, **options)
        assert_same([(*row[:4], *row.neighbour[:3]) for row in found], expected)
        named = "".join(f", {option} => %s" for option in options)
        rows = sql.execute(f"SELECT * FROM tsindex.{kind}(%s, %s{named})", [name, length, *options.values()])
        assert_same(rows.fetchall(), expected)


@pytest.mark.parametrize("kind", ["discords", "motifs"])
def test_the_command_prints_flat_rows_and_draws_them(table, tmp_path, kind):
    db, sql = table
    line = f"{kind} windows --length {LENGTH} --among a --among 'only b' --since 4 --channels b --format json"
    result = CliRunner().invoke(main, f"{line} --plot {tmp_path}/found.png", env={"TSINDEX_DB": db.url})
    rows = json.loads(result.stdout)
    assert list(rows[0]) == [
        "series",
        "start",
        "end",
        "distance",
        "neighbour_series",
        "neighbour_start",
        "neighbour_end",
    ]
    assert_same([tuple(row.values()) for row in rows], naive_pairs(sql, kind, LENGTH, **CASES[2]))
    assert (tmp_path / "found.png").stat().st_size > 10_000


def test_max_distance_alone_gives_every_motif(table):
    index = table[0].index("windows")
    five = index.motifs(LENGTH, 5)
    assert index.motifs(LENGTH, max_distance=five[-1].distance) == five


def test_bad_calls_are_named(table):
    db, sql = table
    for call, words in [
        (db.index("windows").discords, "need a length"),
        (lambda: db.index("series").motifs(5), "match='windows'"),
        (lambda: db.index("windows").discords(5, max_distance=1), "no max_distance"),
        (lambda: db.index("windows").motifs(5, overlap=0.5), "no overlap"),
    ]:
        with pytest.raises(tsindex.InputError, match=words):
            call()
    with sql.transaction(force_rollback=True), pytest.raises(psycopg.Error, match="needs the planner"):
        sql.execute("SET LOCAL tsindex.plpython = off; SELECT tsindex.discords('windows', 5)")
