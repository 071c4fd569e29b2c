"""An application's Alembic history, written by autogenerate."""

import io
import logging
import re
import subprocess
import sys
import tomllib
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from interfaces import engine
from sqlalchemy import orm
from sqlalchemy.dialects.postgresql import JSONB

import tsindex
from tsindex import cache
from tsindex.sqlalchemy import ForecastModel, SearchIndex

ENV = """
import tsindex.alembic
from alembic import context

given = context.config.attributes
if context.is_offline_mode():
    context.configure(dialect_name="postgresql", literal_binds=True)
    with context.begin_transaction():
        context.run_migrations()
else:
    with given["engine"].begin() as connection:
        context.configure(connection, target_metadata=given["metadata"], include_schemas=True, **given["options"])
        context.run_migrations()
"""


class History:
    def __init__(self, folder, url):
        self.config = Config(str(folder / "alembic.ini"), stdout=io.StringIO())
        self.config.set_main_option("script_location", str(folder / "history"))
        command.init(self.config, str(folder / "history"))
        (folder / "history" / "env.py").write_text(ENV)
        self.config.attributes.update(engine=engine(url), options={})

    def revise(self, metadata):
        """Autogenerate, upgrade, check that a second run finds nothing, and give the revision's text."""
        self.config.attributes["metadata"] = metadata
        with open(command.revision(self.config, autogenerate=True).path) as revision:
            command.upgrade(self.config, "head")
            command.check(self.config)
            return revision.read()


@pytest.fixture
def history(tmp_path, empty_url):
    return History(tmp_path, empty_url)


def schema(*, channels=("flow",), index=True, model=None, **settings):
    items = [sa.Column("site", sa.Integer), sa.Column("time", sa.DateTime), *(sa.Column(c, sa.Float) for c in channels)]
    if index:
        items.append(SearchIndex("100% :jams", series="site", time="time", channels=channels, **settings))
    if model is not None:
        items.append(ForecastModel("ahead", series="site", time="time", target="flow", **model))
    return sa.Table("readings", sa.MetaData(), *items).metadata


MODEL = {
    "step": timedelta(minutes=5),
    "edges": [(1, 3), ("02", 3, 1)],
    "groups": [[1, 2]],
    "totals": {"inflow": {1: 1, 2: 0.5}},
    "timezone": "europe/london",
    "holidays": [date(2024, 12, 25)],
    "seasonal": False,
}


def declared(url):
    with psycopg.connect(url) as sql:
        if not sql.execute("SELECT to_regnamespace('tsindex')").fetchone()[0]:
            return None
        indexes = sql.execute("SELECT name, channels, match, step FROM tsindex.indexes").fetchall()
        return indexes, sql.execute(
            "SELECT name, edges, groups, totals, horizon, options FROM tsindex.models"
        ).fetchall()


def test_a_changed_index_is_altered_and_keeps_its_patterns_and_views(history, empty_url):
    history.revise(schema())
    with psycopg.connect(empty_url, autocommit=True) as sql:
        sql.execute("""CREATE VIEW best AS SELECT * FROM tsindex."100% :jams_nearest"('{1}', channels => '{flow}')""")
        sql.execute("SELECT tsindex.add_pattern('100% :jams', 'p', '{1}', 1)")
        stored = "SELECT * FROM tsindex.indexes JOIN tsindex.patterns ON index_name = indexes.name"
        before = sql.execute(stored).fetchall()
        text = history.revise(schema(match="series", radius=8))
        assert "op.alter_search_index('100% :jams', match='series', radius=8)" in text
        more = {"scale": {"speed": 2, "flow": 0.1}, "where": "site < 9", "step": timedelta(minutes=5)}
        history.revise(schema(channels=("flow", "speed"), match="windows", normalize="channel", **more))
        history.revise(schema(normalize="center"))
        command.downgrade(history.config, "-3")
        assert sql.execute(stored).fetchall() == before
        assert sql.execute("TABLE best").fetchall() == []


@pytest.mark.parametrize("table", ["readings", "Plan"])
def test_retyping_a_column_that_an_expression_uses_leaves_both_directions_working(history, empty_url, table):
    def metadata(kind):
        model = {"where": "flow > 0", "known": {"busy": "flow > 9"}, "known_table": '"Plan"'}
        metadata = schema(where="flow > 0", model=model)
        sa.Table("Plan", metadata, sa.Column("time", sa.DateTime), sa.Column("flow", sa.Float))
        metadata.tables[table].c.flow.type = kind
        return metadata

    with tsindex.connect(empty_url) as db:
        history.revise(metadata(sa.Integer()))
        assert history.revise(metadata(sa.BigInteger())).count("op.alter_forecast_model('ahead')") == 2
        assert [row.error for row in db.refresh()] == [None, None]
        command.downgrade(history.config, "-1")
        assert [row.error for row in db.refresh()] == [None, None]


def test_expressions_and_narrow_tables(history, empty_url):
    def metadata(factor):
        class Base(orm.DeclarativeBase):
            pass

        class Event(Base):
            __tablename__ = "events"
            ms = orm.mapped_column(sa.BigInteger, primary_key=True)
            kind = orm.mapped_column("metric", sa.Text, primary_key=True)
            value, payload = orm.mapped_column(sa.Float), orm.mapped_column(JSONB)
            __table_args__ = (
                SearchIndex("narrow", time="ms", channels=["a%", "b"], metric="metric", value=value, where=value >= 0),
            )

        watts, where = Event.payload["w"].as_float() * factor, Event.kind.like("a\\%") & (Event.value > 0)
        SearchIndex("json", time="ms", channels={"watts": watts, "value": Event.value}, where=where)
        ForecastModel("narrow", time=Event.ms, time_unit="ms", target="b", metric=Event.kind, value=Event.value)
        return Base.metadata

    history.revise(metadata(1))
    assert "op.alter_search_index('json'" in history.revise(metadata(2))
    with psycopg.connect(empty_url, autocommit=True) as sql, tsindex.connect(empty_url) as db:
        sql.execute("""INSERT INTO events SELECT 60000 * n, metric, n, jsonb_build_object('w', n * length(metric))
                       FROM generate_series(0, 49) n, unnest('{a%,b,abc}'::text[]) metric""")
        assert [row.error for row in db.refresh()] == [None] * 3
        assert db.index("json").stretch().values.tolist() == [[4 * n, n] for n in range(1, 50)]
        assert db.index("narrow").stretch().values.tolist() == [[n, n] for n in range(50)]
        assert db.model("narrow").forecast()[0].time == datetime(1970, 1, 1, 0, 50, tzinfo=UTC)


def test_a_changed_model_is_altered_and_keeps_its_history(history, empty_url):
    def metadata(channels=("flow",), **model):
        made = schema(channels=channels, index=False, model=model)
        sa.Table("Weather", made, sa.Column("time", sa.DateTime), sa.Column("rain", sa.Float))
        return made

    history.revise(metadata(keep="1 day", hops=2))
    with psycopg.connect(empty_url, autocommit=True) as sql, tsindex.connect(empty_url) as db:
        sql.execute("""INSERT INTO readings SELECT site, timestamp '2024-01-01' + n * interval '1 hour', sin(n + site)
                       FROM generate_series(1, 2) site, generate_series(1, 99) n""")
        db.model("ahead").add_event(1, "2024-03-01", "2024-03-02", factor=0)
        stored = "SELECT (SELECT array_agg(id) FROM tsindex.events), min(issue) FROM tsindex.forecast_history"
        before, settings = sql.execute(stored).fetchone(), sql.execute("TABLE tsindex.models").fetchall()
        text = history.revise(metadata(keep="30 days", edges=[(1, 3)]))
        assert "op.alter_forecast_model('ahead', edges=[['1', '3', 0]], hops=None, keep='30 days')" in text
        more = {"predictors": "speed", "known": "rain", "known_table": 'public."Weather"', "neighbours": [(1, 2)]}
        history.revise(metadata(("flow", "speed"), **more, bounds=(None, 9)))
        assert db.refresh()[0].outcome == "refreshed"
        history.revise(metadata(("flow", "speed"), predictors={"kmh": "speed * 1.6"}, where="site < 9"))
        assert "kmh" in history.revise(metadata(("flow", "speed"), predictors={"kmh": "speed * 1.609"}))
        history.revise(metadata())
        command.downgrade(history.config, "-5")
        assert db.refresh()[0].outcome == "refreshed"
        assert (sql.execute(stored).fetchone(), sql.execute("TABLE tsindex.models").fetchall()) == (before, settings)


def test_a_column_or_table_is_swapped_for_another_and_back(history, empty_url):
    def metadata(column, table):
        model = {"predictors": column, "known": "rain", "known_table": table}
        made = schema(channels=("flow", column), model=model)
        sa.Table(table, made, sa.Column("time", sa.DateTime), sa.Column("rain", sa.Float))
        return made

    history.revise(metadata("mph", "weather"))
    before = declared(empty_url)
    assert "drop_forecast_model" not in history.revise(metadata("kmh", "climate"))
    command.downgrade(history.config, "-1")
    assert declared(empty_url) == before
    with tsindex.connect(empty_url) as db:
        assert [row.error for row in db.refresh()] == [None, None]


def test_renamed_series_and_time_columns_are_followed_and_others_are_not(history, empty_url):
    def metadata(series, time):
        kinds = {series: sa.Integer, "lane": sa.Integer, time: sa.DateTime, "flow": sa.Float}
        keys = {"series": series, "time": time}
        items = SearchIndex("i", **keys, channels="flow"), ForecastModel("m", **keys, target="flow", **MODEL)
        return sa.Table("readings", sa.MetaData(), *(sa.Column(*column) for column in kinds.items()), *items).metadata

    def draft(metadata):
        history.config.attributes["metadata"] = metadata
        return Path(command.revision(history.config, autogenerate=True).path)

    def as_rename(added):
        other = {"site": "place", "place": "site", "time": "at", "at": "time"}[added[1]]
        return f"op.alter_column('readings', '{other}', new_column_name='{added[1]}')"

    history.revise(metadata("site", "time"))
    revision = draft(metadata("lane", "time"))
    assert "op.drop_forecast_model('m')" in revision.read_text()
    revision.unlink()
    revision = draft(metadata("place", "at"))
    text = revision.read_text()
    assert "op.alter_forecast_model('m', series='place', time='at')" in text
    revision.write_text(re.sub(r"op.add_column.*Column\('(\w+)'.*", as_rename, re.sub("op.drop_column.*", "", text)))
    with psycopg.connect(empty_url, autocommit=True) as sql:
        stored = "SELECT i.id, m.id, series, time_column FROM tsindex._indexes i, tsindex._models m, tsindex._sources"
        before = sql.execute(stored).fetchall()
        command.upgrade(history.config, "head")
        command.check(history.config)
        command.downgrade(history.config, "-1")
        assert sql.execute(stored).fetchall() == before


def test_asking_for_the_mean_is_a_change_and_a_drop_says_what_it_erases(history):
    history.revise(schema(model={}))
    assert "op.alter_forecast_model('ahead', aggregate='mean')" in history.revise(schema(model={"aggregate": "mean"}))
    assert "# This erases the model's" in history.revise(schema()).partition("def downgrade")[0]


def test_added_changed_and_removed_and_back_again(history, empty_url, pg_bin):
    states = [declared(empty_url)]

    def revise(metadata):
        text = history.revise(metadata)
        states.append(declared(empty_url))
        assert states[-1] != states[-2]
        assert "import tsindex.alembic" in text and "btree" not in text
        return text

    first = revise(schema(model=MODEL))
    assert first.index("create_table") < first.index("install_tsindex()") < first.index("op.create_search_index(")
    assert states[-1][0] == [("100% :jams", ["flow"], "series", None)]
    second = revise(schema(channels=("flow", "speed"), match="windows", step=timedelta(minutes=10), model=MODEL))
    assert "forecast_model" not in second and "install" not in second
    assert states[-1][0] == [("100% :jams", ["flow", "speed"], "windows", "600 seconds")]
    assert "search_index" not in revise(
        schema(channels=("flow", "speed"), match="windows", step="600 seconds", model=MODEL | {"edges": [(1, 3)]})
    )
    revise(schema(index=False, model={"edges": "learn", "horizon": 3}))
    revise(sa.MetaData())
    assert states[-1] == ([], [])

    for state in reversed(states[:-1]):
        command.downgrade(history.config, "-1")
        assert declared(empty_url) == state

    def offline(move, target):
        history.config.output_buffer = script = io.StringIO()
        move(history.config, target, sql=True)
        psql = [pg_bin / "psql", "-Xq", "-vON_ERROR_STOP=1", empty_url]
        subprocess.run(psql, input=script.getvalue(), text=True, check=True, stdout=subprocess.PIPE)

    with psycopg.connect(empty_url) as sql:
        sql.execute("DROP TABLE alembic_version")
    third = list(ScriptDirectory.from_config(history.config).walk_revisions())[-3].revision
    offline(command.upgrade, third)
    assert declared(empty_url) == states[-3]
    offline(command.downgrade, f"{third}:base")
    assert declared(empty_url) is None


def test_it_leaves_alone_what_is_not_the_applications(history, empty_url):
    with tsindex.connect(empty_url) as db, psycopg.connect(empty_url, autocommit=True) as sql:
        db.install()
        sql.execute("CREATE TABLE theirs (time int, flow real)")
        db.create_index("theirs", table="theirs", time="time", channels="flow")
        hidden = {("table", "theirs"), ("tsindex_index", "by hand")}
        history.config.attributes["options"] = {"include_name": lambda name, kind, parents: (kind, name) not in hidden}
        text = history.revise(schema())
        assert "op.install_tsindex()" in text and "uninstall" not in text and "theirs" not in text
        db.create_index("by hand", table="readings", series="site", time="time", channels="flow")
        command.check(history.config)
        hidden.remove(("tsindex_index", "by hand"))
        assert "op.drop_search_index('by hand')" in history.revise(schema())


def test_the_log_shows_only_the_applications_revisions(history, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("alembic.runtime.migration"), "disabled", False)  # an env.py may have run
    caplog.set_level(logging.INFO, "alembic")
    history.revise(schema())
    command.downgrade(history.config, "base")
    assert [message.split()[1] for message in caplog.messages if "Running" in message] == ["upgrade", "downgrade"]


def test_the_log_says_what_was_detected(history, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("alembic.autogenerate.tsindex"), "disabled", False)
    caplog.set_level(logging.INFO, "alembic")
    for metadata in (schema(), schema(match="windows"), schema(index=False)):
        history.revise(metadata)
    assert [message for message in caplog.messages if "tsindex index" in message] == [
        "Detected added tsindex index '100% :jams'",
        "Detected changed tsindex index '100% :jams'",
        "Detected removed tsindex index '100% :jams'",
    ]


AUTOGENERATE = """
import sys
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

assert "tsindex.alembic_plugin" in sys.modules and "tsindex.database" not in sys.modules
from tsindex.sqlalchemy import SearchIndex

declared = [SearchIndex(name, series="id", channels="x") for name in sys.argv[2:]]
table = sa.Table("t", sa.MetaData(), sa.Column("id", sa.Integer), sa.Column("x", sa.ARRAY(sa.Float)), *declared)
with sa.create_engine(sa.make_url(sys.argv[1]).set(drivername="postgresql+psycopg")).connect() as connection:
    for _ in range(2):
        changes = compare_metadata(MigrationContext.configure(connection), table.metadata)
        print(*(change[0] for change in changes if "tsindex" in change[0]))
"""


def test_the_entry_point_acts_only_when_something_is_declared(url, db, sql, tmp_path):
    # The entry points are read from pyproject.toml, since those of an editable install may be out of date.
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    lines = [f"{name} = {module}" for name, module in project["entry-points"]["alembic.plugins"].items()]
    (tmp_path / "tsindex-0.dist-info").mkdir()
    (tmp_path / "tsindex-0.dist-info" / "entry_points.txt").write_text("\n".join(["[alembic.plugins]", *lines]))
    sql.execute("CREATE TABLE t (id int PRIMARY KEY, x float8[])")
    sql.execute("SELECT tsindex.create_index('made in SQL', 't', 'id', channels => '{x}')")

    def detected(*declared):
        command = [sys.executable, "-c", AUTOGENERATE, url, *declared]
        return subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()

    assert detected() == ["", ""]
    assert detected("i") == ["remove_tsindex_index add_tsindex_index"] * 2


def test_removing_also_removes_the_cache_files(history, empty_url, cache_dir):
    history.revise(schema(model={}))
    with psycopg.connect(empty_url) as sql:
        index, model = sql.execute(
            "SELECT i.id::text, m.id::text FROM tsindex._indexes i, tsindex._models m"
        ).fetchone()
    for owner in index, model, "another":
        cache.Cache().arrays(owner, f"entry of {owner}", lambda: [np.zeros(2**16)])

    def owners():
        return {path.parent.name for path in cache_dir.glob("*/*/*")}

    history.revise(schema())
    assert owners() == {index, "another"}
    with history.config.attributes["engine"].begin() as connection:
        Operations(MigrationContext.configure(connection)).uninstall_tsindex()
    assert owners() == {"another"}


def test_a_failed_operation_gives_its_reason_without_its_long_statement(url, db, sql):
    sql.execute("CREATE VIEW mine AS TABLE tsindex.forecasts")
    with engine(url).begin() as connection, pytest.raises(sa.exc.DBAPIError, match="mine") as failure:
        Operations(MigrationContext.configure(connection)).uninstall_tsindex()
    assert len(str(failure.value)) < 500 and failure.value.__cause__ is None
