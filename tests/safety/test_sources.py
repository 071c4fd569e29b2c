"""Expressions, conditions, narrow tables and epoch columns give what a plain table of the same readings gives."""

import json
from datetime import UTC, datetime

import psycopg
import pytest

import tsindex

QUERY = [[230.0, 2.0], [231.0, 3.0], [229.0, 1.0]]
PLAIN = """
    CREATE TABLE plain AS
    SELECT device, to_timestamp(1700000100 + 300 * n) AS ts, round(230 + 3 * sin(n * n))::float8 AS volts,
           round((2 + cos(n * ascii(device)))::numeric, 3)::float8 AS power
    FROM unnest('{a,b}'::text[]) device, generate_series(0, 299) n
"""
COLUMNS = {"series": "device", "time": "ts"}
# Each is a table made from "plain", the settings that read it, its channels, and a row that changes the best match.
SOURCES = {
    "jsonb": (
        "SELECT device, ts, jsonb_build_object('volts', volts, 'mw', power * 1000) AS key FROM plain",
        {},
        {"volts": "(key ->> 'volts')::float8", "power": "(key ->> 'mw')::numeric / 1000 -- milliwatts"},
    ),
    "narrow": (
        """SELECT device, ts, metric, value
           FROM plain, LATERAL (VALUES ('volts', volts), ('power', power), ('hertz', 50)) m(metric, value)""",
        {"metric": "metric", "value": "value"},
        ["volts", "power"],
    ),
    "condition": (
        """SELECT device, ts, volts + start AS volts, power, start, CASE start WHEN 0 THEN 'ok' END AS quality
           FROM plain, generate_series(0, 1) start""",
        {"where": "quality = 'ok' AND start < 1"},
        ["volts", "power"],
    ),
    **{
        f"{type} {unit}": (
            f"SELECT device, (extract(epoch FROM ts) * {factor})::{type} AS ts, volts, power FROM plain",
            {"time_unit": unit},
            ["volts", "power"],
        )
        for type, unit, factor in [("int4", "s", 1), ("float8", "s", 1), ("numeric", "ms", 1000), ("int8", "ns", 10**9)]
    },
}


def named(channels, name):
    return {name: channels[name]} if isinstance(channels, dict) else name


@pytest.mark.parametrize("kind", SOURCES)
def test_a_source_equals_its_plain_table(db, sql, kind):
    rows, settings, channels = SOURCES[kind]
    sql.execute(f"{PLAIN}; CREATE TABLE source AS {rows}")
    for name, more, these in (("plain", {}, ["volts", "power"]), ("source", settings, channels)):
        db.create_index(name, table=name, **COLUMNS, channels=these, match="windows", max_gap="10 min", **more)
        db.create_model(name, table=name, **COLUMNS, target=named(these, "volts"), lateness="1 min", **more)

    def answers(name):
        scanned = sql.execute(f"SELECT series, start_at, end_at FROM tsindex.{name}_nearest(%s, 5)", [QUERY]).fetchall()
        found = db.index(name).nearest(QUERY, 5, since="2023-11-15 01:00Z")
        return scanned, [(*match[:3], round(match.distance, 9)) for match in found], db.model(name).forecast()

    assert answers("source") == answers("plain")
    sql.execute(
        "DELETE FROM plain; INSERT INTO plain SELECT 'c', to_timestamp(1700200200 + 300 * n), 230 + n, 2 + n"
        " FROM generate_series(0, 2) n"
    )
    sql.execute(f"INSERT INTO source {rows}")
    for _ in range(2):
        found = db.index("source").nearest([[230, 2], [231, 3], [232, 4]], 1)
        assert found == [("c", datetime.fromtimestamp(1700200200, UTC), datetime.fromtimestamp(1700200800, UTC), 0)]
        assert [row.error for row in db.refresh()] == [None] * 4
    assert db.uninstall()


@pytest.mark.parametrize(
    ("time_unit", "step", "type"),
    [("yyyymmdd", "1 day", "bigint"), ("yyyymm", "1 month", "float8"), ("yyyymmddhhmmss", "25:01:07", "numeric")],
)
def test_dates_that_are_written_as_numbers_are_read_as_dates(db, sql, time_unit, step, type):
    pattern = time_unit.replace("hhmm", "hh24mi")

    def add(start, stop):
        rows = f"""(SELECT 'a', timestamp '2020-01-01' + n * interval '{step}', 230 + 3 * sin(n * n)
                    FROM generate_series({start}, {stop}) n) r (device, day, volts)"""
        sql.execute(f"INSERT INTO plain SELECT * FROM {rows}")
        sql.execute(f"INSERT INTO source SELECT device, to_char(day, '{pattern}')::bigint, volts FROM {rows}")

    def answers(name):
        scanned = sql.execute(f"SELECT * FROM tsindex.{name}_nearest('{{230,233,228}}', 40, since => '2020-02-01')")
        found = db.index(name).nearest([230, 233, 228], 40, until="2030-03-01")
        return scanned.fetchall(), found, db.model(name).forecast(40)

    sql.execute(f"CREATE TABLE plain (device text, ts {'timestamp' if 'hh' in pattern else 'date'}, volts float8)")
    sql.execute(f"CREATE TABLE source (device text, ts {type}, volts float8) PARTITION BY RANGE (ts)")
    sql.execute("CREATE TABLE early PARTITION OF source FOR VALUES FROM (202000) TO (202101)")
    sql.execute("CREATE TABLE later PARTITION OF source FOR VALUES FROM (20200100) TO (20200301)")
    sql.execute("CREATE TABLE others PARTITION OF source DEFAULT")
    db.create_model("declared_empty", table="source", **COLUMNS, target="volts")
    add(0, 99)
    for declare in (
        lambda: db.model("declared_empty").refresh(),
        lambda: db.create_index("i", table="source", **COLUMNS, channels="volts", match="windows"),
    ):
        with pytest.raises(tsindex.InputError, match=f'holds dates as numbers.*give time_unit "{time_unit}"'):
            declare()
    with pytest.raises(psycopg.DataError, match="holds dates as numbers"):
        sql.execute("SELECT tsindex.create_model('m', 'source', 'device', 'ts', 'volts')")
    db.drop_model("declared_empty")

    for name, more in (("plain", {}), ("source", {"time_unit": time_unit})):
        db.create_index(name, table=name, **COLUMNS, channels="volts", match="windows", **more)
        db.create_model(name, table=name, **COLUMNS, target="volts", holidays="US", **more)
    assert answers("source") == answers("plain")
    no_dates = [0, -1, 202013, 20200230, 20200100, 20201301, 20200105240100, 20200105126000, 2**63 - 1, -(2**63), None]
    sql.execute("INSERT INTO source SELECT 'a', unnest(%s::bigint[]), 0", [no_dates])
    sql.execute("DELETE FROM plain WHERE ts = '2020-03-01'; DELETE FROM source WHERE ts IN (202003, 20200301)")
    add(100, 130)
    for _ in range(2):
        assert answers("source") == answers("plain")
        assert [row.error for row in db.refresh()] == [None] * 4


def test_a_day_may_end_with_its_hour_24(db, sql):
    sql.execute("CREATE TABLE hours AS SELECT 2024013100 + n AS ts, n AS volts FROM generate_series(1, 23) n")
    index = db.create_index("i", table="hours", time="ts", channels="volts", match="windows", time_unit="yyyymmddhh")
    sql.execute("INSERT INTO hours VALUES (2024013124, 24)")
    assert index.nearest([23, 24], 1) == [(None, datetime(2024, 1, 31, 23), datetime(2024, 2, 1), 0)]


def test_numbers_that_would_be_misread_as_times_are_refused(db, sql):
    sql.execute("""CREATE TABLE source AS
                   SELECT day::date, to_char(day, 'IYYYIW')::int AS week, to_char(day, 'YYYYQ')::int AS quarter,
                          to_char(day, 'YYYYDDD')::int AS ordinal, to_char(day, 'YYYYMM')::int AS month, n, 1 AS volts
                   FROM generate_series(timestamp '2018-01-01', '2024-01-01', '7 days') WITH ORDINALITY s (day, n)""")
    source = {"table": "source", "target": "volts"}
    for time, time_unit, length in [
        ("week", None, 7),
        ("week", "yyyymm", 7),
        ("quarter", None, 92),
        ("ordinal", None, 1),
    ]:
        with pytest.raises(tsindex.InputError, match="holds years with their") as refusal:
            db.create_model("m", **source, time=time, time_unit=time_unit)
        sql.execute(f"ALTER TABLE source ADD start {refusal.value.hint.partition(' is ')[2]}")
        assert sql.execute(f"SELECT every(day - start BETWEEN 0 AND {length - 1}) FROM source").fetchone()[0]
        assert db.create_model("m", **source, time="start", step="3 months").forecast()
        db.drop_model("m")
        sql.execute("ALTER TABLE source DROP start")
    sql.execute("ALTER TABLE source ADD ms bigint; UPDATE source SET ms = 1700000000000 + n")
    for time, time_unit, message in [
        ("month", "yyyymmdd", 'give time_unit "yyyymm"'),
        ("n", "yyyymmdd", "which are no times"),
        ("ms", "s", "which are no times"),
    ]:
        with pytest.raises(tsindex.InputError, match=message):
            db.create_model("m", **source, time=time, time_unit=time_unit)
    sql.execute("CREATE TABLE one_year AS SELECT * FROM source WHERE week / 100 = 2023 AND day > '2023-01-07'")
    for time in "week", "quarter", "ordinal":  # Their forecasts would run on into a week 54 or a fifth quarter.
        with pytest.raises(tsindex.InputError, match="holds years with their"):
            db.create_model("m", table="one_year", time=time, target="volts")
    for first, step, count in (20231, 1, 14), (202301, 1, 153), (2023001, 1, 1366), (202001, 50, 99), (202020, 2, 20):
        sql.execute(f"CREATE TABLE plain AS SELECT {first} + {step} * n AS ts FROM generate_series(0, {count - 1}) n")
        sql.execute("SELECT tsindex._check_time_unit('plain', 'ts', NULL); DROP TABLE plain")


def test_a_length_that_pandas_reads_as_months_is_refused(db, sql):
    sql.execute(PLAIN)
    source = {"table": "plain", **COLUMNS}
    db.create_model("m", **source, target="volts", step="PT1M", keep="90m")
    for declare in (
        lambda: db.create_model("other", **source, target="volts", step="1M"),
        lambda: db.alter_model("m", keep="6 M"),
        lambda: db.create_index("i", **source, channels="volts", step="1MS"),
        lambda: db.learn_graph(**source, target="volts", step="3M"),
        lambda: db.model("m").mute(1, "1M"),
    ):
        with pytest.raises(tsindex.InputError, match='is unclear; write it out, as in "1 month"'):
            declare()


def test_plain_numbers_have_no_holidays(db, sql):
    sql.execute("CREATE TABLE serial AS SELECT n AS day, sin(n) AS units FROM generate_series(45292, 45400) n")
    with pytest.raises(tsindex.InputError, match="holidays need a calendar"):
        db.create_model("m", table="serial", time="day", target="units", holidays="US")


def test_each_metric_of_a_narrow_table_can_be_a_target(db, sql):
    rows, settings, targets = SOURCES["narrow"]
    sql.execute(f"{PLAIN}; CREATE TABLE source AS {rows}")
    common = {"time": "ts", "target": targets, "where": "device = 'a'"}
    narrow = db.create_model("narrow", table="source", **common, **settings)
    assert narrow.forecast() == db.create_model("plain", table="plain", **common).forecast()


def test_an_expression_that_fails_on_a_row_fails_no_write_and_no_search(db, sql):
    rows, _, channels = SOURCES["jsonb"]
    sql.execute(f"{PLAIN}; CREATE TABLE source AS {rows}")
    settings = {"table": "source", **COLUMNS, "where": "1 / (key ->> 'volts')::float8 > 0"}
    index = db.create_index("i", **settings, channels=channels, match="windows")
    db.create_model("m", **settings, target=named(channels, "power"))
    before = index.stretch("a").times
    for place, key in enumerate([{"volts": "n/a", "mw": 1}, {"volts": 0, "mw": 1}, {"volts": 1, "mw": []}, []]):
        sql.execute("INSERT INTO source VALUES ('a', to_timestamp(%s), %s)", [1700090100 + place, json.dumps(key)])
    for _ in range(2):
        assert index.stretch("a").times == before
        assert sql.execute("SELECT FROM tsindex.nearest('i', %s, 3)", [QUERY]).rowcount == 3
        assert [row.error for row in db.refresh()] == [None, None]
    db.drop_index("i")
    with pytest.warns(UserWarning, match='count as missing: invalid input syntax.*"n/a"'):
        assert db.create_index("i", **settings, channels=channels, match="windows").stretch("a").times == before
    db.drop_index("i")
    with pytest.warns(UserWarning, match="in model 'm', an expression fails on some rows"):
        db.alter_model("m", horizon=3)
    db.drop_model("m")
    with pytest.warns(UserWarning, match='count as missing: invalid input syntax.*"n/a"'):
        db.create_model("m", **settings, target=named(channels, "power"))
    db.drop_model("m")
    notices = []
    sql.add_notice_handler(lambda notice: notices.append((notice.severity, notice.message_primary)))
    expressions = json.dumps(named(channels, "volts"))
    sql.execute("SELECT tsindex.create_model('m', 'source', 'device', 'ts', 'volts', expressions => %s)", [expressions])
    assert [severity for severity, message in notices if "count as missing" in message] == ["WARNING"]
    db.drop_model("m")
    assert sql.execute("SELECT FROM pg_proc WHERE proname ~ '^_expression_'").rowcount == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"channels": {"x": "random()"}}, "IMMUTABLE"),
        ({"channels": {"x": "(SELECT 1)"}}, "subquery"),
        ({"channels": {"x": "sum(volts)"}}, "aggregate"),
        ({"channels": {"x": "amps * 2"}}, '"amps" does not exist'),
        ({"channels": {"x": "device"}}, "of type text"),
        ({"channels": {"x": "1) FROM plain)); DROP TABLE plain; SELECT (((1"}}, "cannot be used"),
        ({"channels": "volts", "where": "volts"}, "boolean"),
        ({"channels": "volts", "where": "ts > now()"}, "IMMUTABLE"),
        ({"channels": "volts", "metric": "device"}, "together"),
        ({"channels": "volts", "time_unit": "s"}, "column of numbers"),
        ({"channels": "volts", "time_unit": "min"}, "unknown time_unit"),
    ],
)
def test_what_cannot_be_derived_is_refused(db, sql, settings, message):
    sql.execute(PLAIN)
    with pytest.raises(tsindex.InputError, match=message):
        db.create_index("i", table="plain", **COLUMNS, match="windows", **settings)
    assert db.status() == [] and sql.execute("SELECT FROM plain").rowcount == 600


def test_rights_and_types_are_checked_on_every_column_that_is_used(db, sql, url, make_role):
    sql.execute(f"{PLAIN}; CREATE SCHEMA units; SET search_path = units, public")
    sql.execute("CREATE FUNCTION doubled(float8) RETURNS float8 IMMUTABLE RETURN 2 * $1")
    settings = {"table": "plain", **COLUMNS, "channels": {"x": "doubled(volts)"}, "where": "power > 1.5"}
    tsindex.connect(sql).create_index("i", **settings, match="windows")
    role = make_role()
    sql.execute(
        f"GRANT USAGE ON SCHEMA tsindex, units TO {role.name}; GRANT SELECT (device, ts) ON plain TO {role.name}"
    )
    with tsindex.connect(role.url(url)) as reader:
        for column in ("volts", "power"):
            with pytest.raises(tsindex.AccessError):
                reader.index("i")
            sql.execute(f"GRANT SELECT ({column}) ON plain TO {role.name}")
        assert reader.index("i").nearest([460, 462], 1)[0].distance == 0
    sql.execute("ALTER TABLE plain ALTER volts TYPE integer; INSERT INTO plain VALUES ('a', now(), 1, 1)")
    with pytest.raises(tsindex.InputError, match='"volts", which an expression uses'):
        db.index("i")


def test_an_alteration_prepares_expressions_for_a_retyped_column(db, sql):
    sql.execute(PLAIN)
    source = {"table": "plain", **COLUMNS, "where": "volts > 0"}
    db.create_index("i", **source, channels={"x": "volts / 2"}, match="windows")
    db.create_model("m", **source, target={"x": "volts / 2"})
    history = sql.execute("TABLE tsindex.forecast_history").fetchall()
    sql.execute("ALTER TABLE plain ALTER volts TYPE integer")
    assert ["with no settings" in row.error for row in db.refresh()] == [True, True]

    index, model = db.alter_index("i"), db.alter_model("m")
    assert index.nearest([115, 115], 1)[0].distance == 0  # Integers divide without a remainder.
    assert set(history) <= set(sql.execute("TABLE tsindex.forecast_history"))
    afresh = db.create_model("afresh", **source, target={"x": "volts / 2"})
    assert [row.mean for row in model.forecast()] == pytest.approx([row.mean for row in afresh.forecast()])
