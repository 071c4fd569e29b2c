"""A role sees a model exactly where it can read every row of its columns."""

import psycopg
import pytest
import road
from road import COLUMNS, EDGES, at

import tsindex
from tsindex.cache import process_cache

VIEWS = [
    *("forecasts", "forecast_history", "forecasts_and_actuals", "alerts", "incidents", "events", "models", "status"),
    *("coefficients", "_visible_forecasts", "_readable_fits", "_readable_checkpoints", "_readable_journal"),
]


@pytest.fixture
def model(db, sql):
    road.create(sql)
    sql.execute("UPDATE readings SET flow = 5000 WHERE time = %s", [at(200)])
    model = db.create_model("m", **COLUMNS, edges=EDGES, predictors="speed")
    model.add_event("a", at(300), at(301), shift=1)
    return model


def test_privileges_row_security_and_revoke(model, sql, url, make_role):
    role, expected = make_role(), model.forecast(given={"a": 300})
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}")
    with psycopg.connect(role.url(url), autocommit=True, options="-c default_transaction_read_only=on") as reader:
        theirs = tsindex.Model(tsindex.connect(reader), "m")
        for change, may_read in [
            (f"GRANT SELECT (site, time, flow) ON readings TO {role.name}", False),
            (f"GRANT SELECT (speed) ON readings TO {role.name}", True),
            ("CREATE POLICY p ON readings USING (site = 'a'); ALTER TABLE readings ENABLE ROW LEVEL SECURITY", False),
            ("ALTER TABLE readings DISABLE ROW LEVEL SECURITY", True),
            (f"REVOKE SELECT (flow) ON readings FROM {role.name}", False),
        ]:
            sql.execute(change)
            for view in VIEWS:
                assert reader.execute(f"SELECT count(*) > 0 FROM tsindex.{view}").fetchone() == (may_read,), view
            if may_read:
                process_cache().clear()
                assert theirs.forecast(given={"a": 300}) == expected
                assert theirs.alerts() == model.alerts()
                assert theirs.backtest(at(230)) == model.backtest(at(230))
                continue
            for call in (theirs.forecast, theirs.alerts, theirs.backtest, theirs.events, theirs.graph):
                with pytest.raises(tsindex.AccessError, match='permission denied for model "m"'):
                    call()


def test_the_refusal_names_usage_on_the_tables_schema(model, db, sql, url, make_role):
    db.create_index("i", table="readings", series="site", time="time", channels="flow")
    role = make_role()
    sql.execute(f"""GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name};
                    CREATE SCHEMA iot; ALTER TABLE readings SET SCHEMA iot""")
    with tsindex.connect(role.url(url)) as theirs:
        with pytest.raises(tsindex.AccessError, match="needs USAGE on the table's schema"):
            theirs.model("m").forecast()
        with pytest.raises(tsindex.AccessError, match="USAGE on that table's schema"):
            theirs.index("i").nearest([1, 2])


def test_the_copy_of_a_dropped_column_is_hidden_until_the_model_is_altered(model, db, sql, url, make_role):
    role = make_role()
    sql.execute("ALTER TABLE readings DROP speed")
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}")
    copies = "SELECT EXISTS (TABLE tsindex._readable_journal), EXISTS (TABLE tsindex._readable_checkpoints)"
    with psycopg.connect(role.url(url), autocommit=True) as reader:
        theirs = tsindex.Model(tsindex.connect(reader), "m")
        assert reader.execute(copies).fetchone() == (False, False)
        with pytest.raises(tsindex.NotFoundError, match="speed"):
            theirs.forecast(given={"a": 300})
        db.alter_model("m", predictors=None)
        assert reader.execute(copies).fetchone() == (True, True)
        assert theirs.forecast(given={"a": 300}) == model.forecast(given={"a": 300})


def test_a_reader_changes_nothing(model, sql, url, make_role):
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}")
    with tsindex.connect(role.url(url)) as db:
        theirs = db.model("m")
        for call in (
            theirs.rebuild,
            lambda: theirs.add_event("a", at(1), at(2)),
            lambda: theirs.drop_event(1),
            lambda: db.drop_model("m"),
        ):
            with pytest.raises(tsindex.AccessError):
                call()
    assert len(model.events()) == 1
