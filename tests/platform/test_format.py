"""What one release stores must open whole in the next, and no release may write over what it cannot read."""

import shutil
import zlib

import pytest
import road
from road import COLUMNS, EDGES, issued

import tsindex
from tsindex.forecasting.adaptive import default_options
from tsindex.forecasting.checkpoints import latest_state
from tsindex.postgres.catalog import FORMAT
from tsindex.postgres.install import SOURCES, revision_source

QUERY = [300.0, 340, 370, 400]
NEXT_FORMAT = f"CREATE OR REPLACE FUNCTION tsindex.format_version() RETURNS integer LANGUAGE sql RETURN {FORMAT + 1}"
STORED = """
    SELECT (SELECT array_agg(id ORDER BY id) FROM tsindex._segments), (SELECT version FROM tsindex._fits),
           (SELECT md5(string_agg(bytes, '' ORDER BY stop, name, place)) FROM tsindex._checkpoints)
"""


@pytest.fixture
def declared(db, sql):
    """An index and a model, each with one more hour of readings pending."""
    values = road.create(sql, spare=1)
    index = db.create_index("i", table="readings", series="site", time="time", channels="flow", match="windows")
    model = db.create_model("m", **COLUMNS, edges=EDGES)
    road.insert(sql, values, 240)
    return index, model


def test_a_client_neither_reads_nor_writes_a_newer_format(db, sql, declared):
    index, model = declared
    before, refusal = sql.execute(STORED).fetchone(), f"has tsindex format {FORMAT + 1}, and this package reads"
    sql.execute(NEXT_FORMAT)
    for call in (lambda: index.nearest(QUERY), index.refresh, index.rebuild, model.forecast, model.refresh):
        with pytest.raises(tsindex.TsindexError, match=refusal):
            call()
    assert [refusal in row.error for row in db.refresh()] == [True, True]
    assert sql.execute(STORED).fetchone() == before


def test_a_state_of_another_version_is_kept_until_a_rebuild(sql, declared):
    model = declared[1]
    sql.execute("UPDATE tsindex._fits SET layout = '9' || layout")
    before = sql.execute(STORED).fetchone()
    for call in (model.forecast, model.refresh):
        with pytest.raises(tsindex.TsindexError, match='model "m" has a state of version 9'):
            call()
    assert sql.execute(STORED).fetchone() == before
    model.rebuild()
    assert model.forecast()[0].time == road.at(241)


def test_a_later_release_upgrades_in_place(db, sql, declared, tmp_path, monkeypatch):
    index, model = declared
    before = sql.execute(STORED).fetchone(), issued(sql), index.nearest(QUERY), model.forecast(level=0.5)
    versions = shutil.copytree(SOURCES / "migrations", tmp_path / "migrations") / "versions"
    (versions / "next.py").write_text(
        f"revision, down_revision = '{FORMAT + 1:04}', '{FORMAT:04}'\ndef upgrade(op): op.execute({NEXT_FORMAT!r})\n"
    )
    monkeypatch.setattr("tsindex.postgres.install.SOURCES", tmp_path)
    shutil.copytree(SOURCES / "sql", tmp_path / "sql")
    for module in ("catalog", "install"):
        monkeypatch.setattr(f"tsindex.postgres.{module}.FORMAT", FORMAT + 1)
    with pytest.raises(tsindex.TsindexError, match="run `tsindex install`"):
        model.refresh()
    assert (db.install(), db.install()) == (True, False)
    road.clear_cache(db)
    assert (sql.execute(STORED).fetchone(), issued(sql), index.nearest(QUERY), model.forecast(level=0.5)) == before
    assert sql.execute("TABLE tsindex.alembic_version").fetchall() == [(f"{FORMAT + 1:04}",)]


# If one of the checksums below changes, so has the format. docs/architecture.md says what that needs.


def test_the_bytes_of_a_segment_are_those_of_format_1(db, sql):
    sql.execute("CREATE TABLE t AS SELECT n / 40 AS key, n AS time, n * n % 17 AS x FROM generate_series(0, 119) n")
    db.create_index("i", table="t", series="key", time="time", channels="x", radius=2)
    columns = "times, keys, pieces, readings, paa, paa_lower, paa_upper"
    times, *rest = sql.execute(f"SELECT {columns} FROM tsindex._segments").fetchone()
    assert zlib.crc32(b"".join([zlib.decompress(times), *rest])) == 2362661384


def test_the_bytes_of_a_coarse_tier_are_those_of_format_2(db, sql):
    sql.execute(
        "CREATE TABLE t AS SELECT n AS time, n % 1009 / 7.0 AS x, n * n % 17 AS y FROM generate_series(0, 19999) n"
    )
    db.create_index("i", table="t", time="time", channels=["x", "y"], match="windows")
    pages = [page for (page,) in sql.execute("SELECT bytes FROM tsindex._pages WHERE part = 'coarse' ORDER BY page")]
    assert set(map(len, pages[:-1])) == {4000}
    stored = b"".join(pages)
    assert (len(stored), zlib.crc32(stored)) == (313 * 2 * (64 + 8), 1246329378)


def test_the_arrays_of_a_model_are_those_of_format_1(db, sql):
    road.create(sql, 48)
    db.create_model("m", **COLUMNS, edges=EDGES, groups=[["a", "b"]], predictors=["speed"], aggregate="sum")
    with db.session() as session, latest_state(db, session, "m") as (_, fit):
        arrays = [(name, array.dtype.str, array.shape) for name, array in fit.arrays().items()]
    added_for_sums = "regularity", "closures", "short_days"
    arrays = [array for array in arrays if array[0] not in added_for_sums]
    added_since = [name for name, *_ in arrays].index("breaks")
    assert zlib.crc32(repr(arrays[:added_since]).encode()) == 1390429896


@pytest.mark.parametrize(("step", "checksum"), [("5 minutes", 1907898081), ("1 day", 2132470495)])
def test_the_arrays_and_constants_of_a_model_are_those_of_format_2(db, sql, step, checksum):
    road.create(sql, 600)
    db.create_model("m", **COLUMNS, edges=EDGES, step=step, aggregate="sum", holidays="US", known=["speed"])
    with db.session() as session, latest_state(db, session, "m") as (_, fit):
        arrays = [(name, array.dtype.descr, array.shape) for name, array in fit.arrays().items()]
    assert zlib.crc32(repr((arrays, sorted(default_options()["tuning"]))).encode()) == checksum


def test_the_first_revision_is_the_schema_of_format_1():
    assert zlib.crc32(revision_source(1).encode()) == 1155657304
