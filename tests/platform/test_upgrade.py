"""A database that release 0.1.0 wrote opens whole. fixtures/format_1/write.py says what it holds."""

import json
import lzma
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata, produce_migrations, render_python_code
from alembic.migration import MigrationContext
from fixtures.databases import Role
from interfaces import engine
from safety.common import wait_until

import tsindex
import tsindex.alembic
from benchmarks.support import new_database
from tsindex.postgres import embedded
from tsindex.postgres.catalog import FORMAT
from tsindex.postgres.install import install_statement, revision_source
from tsindex.sqlalchemy import ForecastModel, SearchIndex

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"
SHAPE = [[300.0, 62], [340, 61], [370, 61], [400, 60]]
# A restore gives the tables new OIDs. This makes the database as it was before the dump, with its segments in use.
AS_IF_NEVER_DUMPED = (
    "UPDATE tsindex._watches w SET fingerprint = tsindex._fingerprint(w), members = tsindex._members(w)"
)

both_modes = pytest.mark.parametrize("mode", ["plain", "extension"])


def restore(programs, url, mode, *, first=""):
    """Restore a dump, and return what release 0.1.0 answered from it."""
    dump = first.encode() + lzma.decompress((FIXTURES / f"{mode}.sql.xz").read_bytes())
    if first:
        dump = dump.replace(b"\nCREATE SCHEMA tsindex;", b"")
    subprocess.run([programs / "psql", "-Xq", "-vON_ERROR_STOP=1", url], input=dump, check=True, capture_output=True)
    return json.loads(lzma.decompress((FIXTURES / f"{mode}.json.xz").read_bytes()))


@pytest.fixture
def released(extension_server):
    """`released(mode)` gives a format 1 database, owned by a role that is no superuser."""
    with ExitStack() as stack:

        def open_database(mode, *, extension_version="1"):
            url = stack.enter_context(new_database(extension_server.url))
            admin = stack.enter_context(psycopg.connect(url, autocommit=True, options="-c timezone=UTC"))
            owner = Role(f"owner_of_{admin.info.dbname}", "unused")
            admin.execute(f"CREATE ROLE {owner.name} LOGIN; ALTER DATABASE {admin.info.dbname} OWNER TO {owner.name}")
            first = ""
            if mode == "extension":
                share = admin.execute("SELECT current_setting('extension_control_path', true)").fetchone()[0]
                share = share or admin.execute("SELECT setting FROM pg_config WHERE name = 'SHAREDIR'").fetchone()[0]
                Path(share, "extension", "tsindex--1.sql").write_text(revision_source(1))
                first = f"CREATE SCHEMA tsindex; CREATE EXTENSION tsindex VERSION '{extension_version}';\n"
            expected = restore(extension_server.programs, owner.url(url), mode, first=first)
            sql = stack.enter_context(psycopg.connect(owner.url(url), autocommit=True, options="-c timezone=UTC"))
            db = stack.enter_context(tsindex.connect(owner.url(url), threads=1))
            return SimpleNamespace(url=url, admin=admin, sql=sql, db=db, expected=expected)

        yield open_database


def answer(sql, expected, name):
    return sql.execute(f"SELECT json_agg(t ORDER BY t::text) FROM ({expected['selects'][name]}) t").fetchone()[0]


def assert_same_matches(got, wanted):
    assert [row | {"distance": None} for row in got] == [row | {"distance": None} for row in wanted]
    assert [row["distance"] for row in got] == pytest.approx([row["distance"] for row in wanted], rel=1e-9)


def assert_opens_whole(db, sql, expected):
    stored = expected["stored"]
    for name in ("indexes", "models", "forecasts", "history", "alerts", "events"):
        assert answer(sql, expected, name) == stored[name], name
    for name in ("shapes", "usage"):
        assert_same_matches(answer(sql, expected, name), stored[name])
    found = db.index("shapes").nearest(SHAPE, 5)
    assert sorted(match.distance for match in found) == pytest.approx(sorted(m["distance"] for m in stored["shapes"]))
    from_state = [(row.mean, row.sd) for row in db.model("flows").forecast(given={"a": 300})]
    np.testing.assert_allclose(from_state, expected["from_state"], rtol=1e-6)


def assert_goes_on(db, sql, expected):
    """The pending changes are taken up by a model that still knows the forty days that were purged."""
    assert [row.error for row in db.refresh()] == [None] * 4
    assert [(row.pending, row.problem) for row in db.status()] == [(0, None)] * 4
    got, wanted = answer(sql, expected, "forecasts"), expected["refreshed"]
    assert [(row["model"], row["series"], row["time"]) for row in got] == [
        (row["model"], row["series"], row["time"]) for row in wanted
    ]
    for new, old in zip(got, wanted, strict=True):
        if old["model"] == "flows":
            assert abs(new["mean"] - old["mean"]) < 0.5 * old["sd"] and new["sd"] == pytest.approx(old["sd"], rel=0.2)
    assert sql.execute("SELECT rows FROM tsindex.status WHERE name = 'flows'").fetchone()[0] > 4 * 24 * 42
    for name in ("history", "alerts", "events"):
        assert all(row in answer(sql, expected, name) for row in expected["stored"][name]), name
    sql.execute(
        "INSERT INTO readings SELECT 'z', '2030-01-01'::date + n * interval '1 h', n, 1 FROM generate_series(1, 3) n"
    )
    assert db.index("shapes").nearest([[1, 1], [2, 1], [3, 1]], 1)[0][::3] == ("z", 0)


@both_modes
def test_an_upgrade_keeps_everything(released, mode):
    old = released(mode)
    old.sql.execute(AS_IF_NEVER_DUMPED)
    segments = old.sql.execute("SELECT id FROM tsindex._segments ORDER BY id").fetchall()
    source = {"table": "readings", "series": "site", "time": "time"}
    for too_early in (
        old.db.status,
        lambda: old.db.index("shapes"),
        lambda: old.db.create_index("new", **source, channels="flow"),
        lambda: old.db.create_model("new", **source, target="flow"),
        lambda: old.db.alter_model("flows", horizon=3),
    ):
        with pytest.raises(tsindex.TsindexError, match=r"format.*run `tsindex install`"):
            too_early()
    assert (old.db.install(), old.db.install()) == (True, False)
    assert old.sql.execute("SELECT id FROM tsindex._segments ORDER BY id").fetchall() == segments
    assert_opens_whole(old.db, old.sql, old.expected)
    assert_goes_on(old.db, old.sql, old.expected)
    assert old.db.uninstall()
    assert old.sql.execute("SELECT tgname FROM pg_trigger").fetchall() == []


def test_what_was_declared_before_the_upgrade_can_be_declared_again(released):
    old = released("plain")
    old.db.install()
    stored = "SELECT id FROM tsindex._indexes UNION SELECT id FROM tsindex._models ORDER BY 1"
    before, meters = old.sql.execute(stored).fetchall(), {"series": "meter", "time": "at"}
    index, model = {"channels": "kwh"}, {"target": "kwh", "aggregate": "sum", "keep": "36500 days", "horizon": 3}
    old.db.create_index("usage", table="meters", **meters, **index)
    old.db.create_model("daily", table="meters", **meters, **model)
    assert old.sql.execute(stored).fetchall() == before

    columns = sa.Column("meter", sa.Integer), sa.Column("at", sa.DateTime(timezone=True)), sa.Column("kwh", sa.Numeric)
    declared = SearchIndex("usage", **meters, **index), ForecastModel("daily", **meters, **model)
    table = sa.Table("meters", sa.MetaData(), *columns, *declared)
    only_meters = {"include_name": lambda name, kind, parents: kind != "table" or name == "meters"}
    with engine(old.db.url).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=only_meters), table.metadata) == []


def test_a_target_can_be_renamed_straight_after_the_upgrade(released):
    old = released("plain")
    old.db.install()
    old.sql.execute("ALTER TABLE readings RENAME flow TO cars")
    old.db.alter_model("flows", target="cars")
    assert old.sql.execute("SELECT rows FROM tsindex.status WHERE name = 'flows'").fetchone()[0] > 4 * 24 * 42


def test_a_sum_takes_empty_buckets_as_missing_until_it_is_rebuilt(released):
    """Zeros that began partway through a series' life would open incidents and drag its forecasts down."""
    old = released("plain")
    old.db.install()
    old.sql.execute("""
        INSERT INTO meters SELECT 3, day, 3 + sin(extract(doy FROM day))
        FROM generate_series(timestamptz '2024-05-06Z', '2024-07-13Z', '1 day') day WHERE extract(dow FROM day) > 0""")
    model = old.db.model("daily")
    model.refresh()
    assert [alert for alert in model.alerts() if alert.kind == "zero"] == []
    sunday = model.forecast(horizon=1, series=[3])[0]
    assert sunday.time.isoweekday() == 7 and sunday.mean == pytest.approx(3, abs=1)
    model.rebuild()
    assert model.forecast(horizon=1, series=[3])[0].mean < 1


def test_a_drop_before_the_first_refresh_leaves_the_rest_of_a_partitioned_table_followed(released):
    old = released("plain")
    old.db.install()
    old.db.drop_model("daily")
    old.db.refresh()
    assert [row.problem for row in old.db.status()] == [None] * 3


def test_a_dump_of_the_old_extension_restores_into_the_new_one(released):
    old = released("extension", extension_version=FORMAT)
    assert_opens_whole(old.db, old.sql, old.expected)
    assert_goes_on(old.db, old.sql, old.expected)


@both_modes
def test_the_planner_that_a_superuser_installed_survives_the_owners_upgrade(released, python_path, mode):
    old = released(mode)
    old.admin.execute("CREATE EXTENSION plpython3u")
    old.admin.execute((FIXTURES / "planner.sql").read_text().replace("FOLDERS", ascii(python_path)))
    old.admin.execute("SELECT tsindex._tie_to_extension('FUNCTION tsindex._plan')")
    old.sql.execute(AS_IF_NEVER_DUMPED)
    assert old.db.install()
    assert old.sql.execute("SELECT tsindex.sql_search()").fetchone() == ("plpython",)
    assert_opens_whole(old.db, old.sql, old.expected)
    assert_goes_on(old.db, old.sql, old.expected)


@both_modes
def test_the_users_views_and_grants_survive_an_upgrade_by_a_superuser(released, mode):
    old = released(mode)
    old.sql.execute(f"""
        CREATE VIEW dashboard AS SELECT series, mean FROM tsindex.forecasts JOIN tsindex.status ON name = model;
        CREATE VIEW similar_shapes AS SELECT * FROM tsindex.nearest('shapes', ARRAY{SHAPE}, k => 2);
        CREATE MATERIALIZED VIEW typed AS SELECT * FROM tsindex.shapes_nearest(ARRAY{SHAPE}, 2);
        REVOKE SELECT ON tsindex.alerts FROM PUBLIC;
        GRANT SELECT ON tsindex.alerts TO pg_monitor;
        REVOKE EXECUTE ON FUNCTION tsindex.nearest FROM PUBLIC""")
    views = [f"SELECT * FROM {view} ORDER BY 1, 2" for view in ("dashboard", "similar_shapes", "typed")]
    grants = """SELECT has_table_privilege('public', 'tsindex.alerts', 'SELECT'),
                       has_table_privilege('pg_monitor', 'tsindex.alerts', 'SELECT'),
                       (SELECT has_function_privilege('public', oid, 'EXECUTE')
                        FROM pg_proc WHERE proname = 'nearest')"""
    before = [old.sql.execute(view).fetchall() for view in views]
    assert tsindex.connect(old.admin).install()
    old.sql.execute("REFRESH MATERIALIZED VIEW typed")
    assert [old.sql.execute(view).fetchall() for view in views] == before
    assert old.sql.execute(grants).fetchone() == (False, True, False)
    assert_goes_on(old.db, old.sql, old.expected)
    assert all(old.sql.execute(view).fetchall() for view in views)


@both_modes
def test_a_killed_upgrade_changes_nothing(released, extension_server, mode):
    old = released(mode)

    def dump():
        lines = subprocess.check_output([extension_server.programs / "pg_dump", old.url], text=True).splitlines()
        return [line for line in lines if not line.startswith(("\\restrict", "\\unrestrict"))]

    # The upgrade's last step drops the old functions. By then it has changed all else.
    old.admin.execute("""
        CREATE FUNCTION stall() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(60); END';
        CREATE EVENT TRIGGER stall ON ddl_command_end WHEN TAG IN ('DROP TYPE') EXECUTE FUNCTION stall()""")
    before = dump()
    sleeping = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    with ThreadPoolExecutor(1) as pool:
        upgrade = pool.submit(old.db.install)
        wait_until(lambda: upgrade.done() or old.admin.execute(sleeping).rowcount)
        old.admin.execute(f"SELECT pg_terminate_backend(pid) FROM ({sleeping}) s")
        assert isinstance(upgrade.exception(), tsindex.ServerError)
    assert dump() == before
    old.admin.execute("DROP EVENT TRIGGER stall")
    assert old.db.install()
    assert_opens_whole(old.db, old.sql, old.expected)


def test_an_applications_migration_upgrades_too(released):
    old = released("plain")
    columns = sa.Column("meter", sa.Integer), sa.Column("at", sa.DateTime(timezone=True)), sa.Column("kwh", sa.Numeric)
    table = sa.Table("meters", sa.MetaData(), *columns, SearchIndex("usage", series="meter", time="at", channels="kwh"))
    only_usage = {"include_name": lambda name, kind, parents: name in (None, "meters", "usage") or kind == "column"}
    with engine(old.db.url).connect() as connection:
        migration = produce_migrations(MigrationContext.configure(connection, opts=only_usage), table.metadata)
        # The upgrade removes the default keep of format 1, so it is no setting for autogenerate to reset.
        connection.execute(sa.text("UPDATE tsindex._models SET keep = '7 days'"))
        diffs = compare_metadata(MigrationContext.configure(connection), table.metadata)
        assert {diff[1].settings.get("keep") for diff in diffs if diff[0] == "remove_tsindex_model"} == {None}
    assert migration.upgrade_ops.as_diffs() == [("install_tsindex",)]
    assert "tsindex" not in render_python_code(migration.downgrade_ops)
    old.sql.execute(install_statement())
    assert_opens_whole(old.db, old.sql, old.expected)


def test_the_embedded_server_upgrades_itself(home):
    with tsindex.connect() as db:
        db.uninstall()
        expected = restore(embedded.LocalServer(home).programs, db.url, "plain")
    with tsindex.connect() as db, psycopg.connect(db.url, autocommit=True, options="-c timezone=UTC") as sql:
        assert_opens_whole(db, sql, expected)
