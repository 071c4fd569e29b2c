"""Known values, neighbours, bounds, holidays and chosen terms, from the table to the forecast."""

from datetime import date, timedelta

import holidays
import numpy as np
import pandas as pd
import psycopg
import pytest
import road
from road import COLUMNS, at, issued

import tsindex
from tsindex.forecasting.options import sql_arguments

HOURS = 600
TEMPERATURE = np.random.default_rng(0).normal(15, 5, HOURS + 40)
WEATHER = {"known": "temperature", "known_table": "weather"}


def write(sql, table, rows):
    with sql.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


@pytest.fixture
def demand(sql):
    """Two meters whose load follows the temperature, which is known twelve hours ahead in both tables."""
    noise = np.random.default_rng(1).normal(size=(HOURS, 2))
    sql.execute("CREATE TABLE readings (site text, time timestamp, flow float8, temperature float8)")
    sql.execute("CREATE TABLE weather (time timestamp, temperature float8)")
    write(sql, "weather", ((at(hour), TEMPERATURE[hour]) for hour in range(HOURS + 12)))
    for position, site in enumerate("ab"):
        load = [*(100 + 5 * (position + 1) * TEMPERATURE[:HOURS] + noise[:, position]), *[None] * 12]
        write(sql, "readings", ((site, at(hour), load[hour], TEMPERATURE[hour]) for hour in range(HOURS + 12)))


def means(model, **options):
    return np.array([row.mean for row in model.forecast(series="a", **options)])


def test_known_values_come_from_either_table_and_move_the_forecast(db, sql, demand):
    model = db.create_model("m", **COLUMNS, **WEATHER)
    assert model.forecast() == db.create_model("own", **COLUMNS, known="temperature").forecast()
    np.testing.assert_allclose(means(model), 100 + 5 * TEMPERATURE[HOURS : HOURS + 12], atol=8)
    assert model.backtest(horizon=3).scores[-3].mae < 8
    for assumed in ([20, 22], {"a": [20, 22]}):
        what_if = means(model, known={"temperature": assumed})
        np.testing.assert_allclose(what_if, [200, 210, *means(model)[2:]], atol=8)
    for wrong, message in [
        ({"wind": 1}, "not one of"),
        ({"temperature": "hot"}, "must be a number"),
        ([1], "must map"),
    ]:
        with pytest.raises(tsindex.InputError, match=message):
            model.forecast(known=wrong)


@pytest.mark.parametrize("table", ["readings", "weather"])
def test_changed_known_values_end_where_a_clean_fit_does(db, sql, demand, table):
    settings = {"known": "temperature", "known_table": table}
    model = db.create_model("m", **COLUMNS, **settings)
    for change in [
        f"UPDATE {table} SET temperature = 30 WHERE time = '{at(HOURS + 2)}'",
        f"UPDATE {table} SET temperature = 0 WHERE time = '{at(HOURS - 20)}'",
        f"DELETE FROM {table} WHERE time = '{at(HOURS - 5)}'",
        f"UPDATE readings SET flow = 150 WHERE time = '{at(HOURS)}'",
    ]:
        before = issued(sql)
        sql.execute(change)
        assert model.refresh().outcome == "refreshed"
        assert issued(sql) != before
        road.clear_cache(db)
        road.assert_equals_clean_fit(db, sql, **settings)


def test_purging_the_known_values_erases_no_learning(db, sql, demand):
    model = db.create_model("m", **COLUMNS, **WEATHER)
    before = model.forecast()
    sql.execute("DELETE FROM weather WHERE time < %s", [at(HOURS - 30)])
    model.refresh()
    road.clear_cache(db)
    assert (model.forecast(given={}), db.status()[0].note) == (before, None)


def test_known_values_by_part_of_the_key_and_at_a_longer_step(db, sql):
    sql.execute("""
        SELECT setseed(0);
        CREATE TABLE prices AS SELECT region, time, round(10 * random()) AS price
        FROM generate_series(1, 2) region, generate_series(timestamp '2024-01-01', '2024-02-11', '4 hours') time;
        CREATE TABLE readings AS
        SELECT region, site, time + hour * interval '1 hour' AS time, 99 - 9 * price + random() flow
        FROM prices, generate_series(1, 2) site, generate_series(0, 3) hour WHERE time < '2024-02-10'""")
    model = db.create_model("m", **COLUMNS | {"series": ["region", "site"]}, known="price", known_table="prices")
    prices = sql.execute("SELECT price FROM prices WHERE region = 2 AND time >= '2024-02-10' ORDER BY time LIMIT 3")
    expected = 99.5 - 9 * np.repeat([price for (price,) in prices], 4)
    np.testing.assert_allclose([row.mean for row in model.forecast(series=[(2, 1)])], expected, atol=8)


def test_a_reader_needs_both_tables_and_dropping_frees_both(db, sql, url, demand, make_role):
    db.create_model("m", **COLUMNS, **WEATHER)
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}")
    with psycopg.connect(role.url(url), autocommit=True) as reader:
        for may_read in (False, True):
            for view in ("forecasts", "coefficients", "_readable_journal"):
                assert reader.execute(f"SELECT count(*) > 0 FROM tsindex.{view}").fetchone() == (may_read,)
            sql.execute(f"GRANT SELECT ON weather TO {role.name}")
    triggers = "SELECT DISTINCT tgrelid::regclass::text FROM pg_trigger WHERE tgname ~ '^tsindex'"
    db.alter_model("m", known=None)
    assert sql.execute(triggers).fetchall() == [("readings",)]
    db.alter_model("m", **WEATHER)
    sql.execute("DROP TABLE weather")
    assert "known values has been dropped" in db.refresh()[0].error
    db.drop_model("m")
    assert sql.execute(triggers).fetchall() == sql.execute("TABLE tsindex._watches").fetchall() == []


def test_chosen_terms_give_the_textbook_model_and_its_coefficients(db, sql):
    values = road.create(sql, 400, spare=1)
    model = db.create_model("m", **COLUMNS, edges=[("c", "d")], terms=["level", "parents"])
    coefficients = (
        "SELECT term, source, mean, sd FROM tsindex.coefficients WHERE model = 'm' AND series = %s ORDER BY 1"
    )
    level, share = sql.execute(coefficients, ["d"]).fetchall()
    assert (level[:2], share[:2]) == (("level", None), ("parents", "c"))
    assert share[2] == pytest.approx(0.8, abs=0.02) and 0 < share[3] < 0.02
    assert model.coefficients("d") == [("d", *level), ("d", *share)] == model.coefficients()[-2:]
    road.insert(sql, values, 400)
    sql.execute("INSERT INTO readings SELECT 'e', time, flow FROM readings WHERE site = 'a'")
    model.refresh()
    assert sql.execute(coefficients, ["d"]).fetchall()[1] != share
    assert [row[0] for row in sql.execute(coefficients, ["e"])] == ["level"]
    with pytest.raises(tsindex.InputError, match="lvel"):
        db.create_model("typo", **COLUMNS, terms=["lvel"])


def test_neighbours_may_form_cycles(db, sql):
    noise = np.random.default_rng(0).normal(size=(501, 3))
    noise[1:, 1] += 3 * noise[:-1, 0]
    sql.execute("CREATE TABLE readings (site integer, time integer, flow float8)")
    write(sql, "readings", ((site, time, value) for (time, site), value in np.ndenumerate(noise)))
    ring = db.create_model("ring", **COLUMNS, neighbours=[(0, 1), (1, 0), (1, 2), (2, 0), (2, 2)])
    mapped = db.create_model("mapped", **COLUMNS, neighbours={0: [1], 1: [2], 2: [0]})
    assert ring.forecast() == mapped.forecast()
    assert ring.forecast(1, series=1)[0].sd < db.create_model("alone", **COLUMNS).forecast(1, series=1)[0].sd / 2


def test_neighbours_may_be_a_table_of_pairs_or_a_matrix():
    pairs = pd.DataFrame({"from": [0, 1, 3], "to": [1, 2, 0], "cost": [0.5, 7, 2]})
    matrix = np.eye(4)
    matrix[pairs["from"], pairs["to"]] = pairs["cost"]
    for given in (pairs, pairs.to_numpy(), matrix, pd.DataFrame(matrix, columns=list("0123"))):
        assert sql_arguments("m", **COLUMNS, neighbours=given)["neighbours"] == [["0", "1"], ["1", "2"], ["3", "0"]]


@pytest.mark.parametrize("is_purged", [False, True])
@pytest.mark.parametrize("role", ["known", "predictors"])
def test_a_column_that_replaces_another_inherits_nothing_from_it(db, sql, demand, role, is_purged):
    sql.execute("""SELECT setseed(0); ALTER TABLE readings ADD noise float8, ADD useful float8;
                   UPDATE readings SET noise = 1000 * random(), useful = temperature""")
    if role == "predictors":
        sql.execute("UPDATE readings r SET useful = w.temperature FROM weather w WHERE w.time = r.time + '1 hour'")
    model = db.create_model("m", **COLUMNS, **{role: "noise"}, replay="10 days")
    if is_purged:
        sql.execute("DELETE FROM readings WHERE time < %s", [at(100)])
    db.alter_model("m", **{role: "useful"})
    clean = db.create_model("clean", **COLUMNS, **{role: "useful"})
    assert is_purged or model.forecast() == clean.forecast()
    assert means(model)[0] == pytest.approx(100 + 5 * TEMPERATURE[HOURS], abs=5)


def test_bounds_hold_and_the_median_is_the_same_everywhere(db, sql):
    sql.execute("""SELECT setseed(0); CREATE TABLE readings AS
                   SELECT 'a' site, time, least(100, 90 + 20 * random()) flow FROM generate_series(1, 300) time""")
    model = db.create_model("m", **COLUMNS, bounds=(0, 100))
    rows = model.forecast()
    assert all(0 <= row.lower <= row.median <= row.upper <= 100 for row in rows + model.backtest())
    stored = sql.execute("SELECT median FROM tsindex.forecasts ORDER BY horizon").fetchall()
    assert stored == [(row.median,) for row in rows] == [(row.median,) for row in model.forecast(given={})]


def test_holidays_by_country(db, sql):
    closed, days = holidays.country_holidays("US"), [date(2020, 1, 1) + timedelta(day) for day in range(1645)]
    noise = np.random.default_rng(0).normal(size=len(days))
    sql.execute("CREATE TABLE readings (site text, time date, flow float8)")
    write(sql, "readings", (("a", day, 100 - 60 * (day in closed) + e) for day, e in zip(days, noise, strict=True)))
    eve, holiday = db.create_model("m", **COLUMNS, holidays="US").forecast(2)
    assert (holiday.time, eve.mean > 85, holiday.mean < 60) == (date(2024, 7, 4), True, True)
    assert db.create_model("calendar", **COLUMNS, holidays=holidays.US()).forecast(2) == [eve, holiday]
    with pytest.raises(tsindex.InputError, match="ZZ"):
        db.create_model("nowhere", **COLUMNS, holidays="ZZ")


def test_a_plan_may_list_only_its_promotions_but_a_blank_discount_is_warned_of(db, sql):
    sql.execute(
        """SELECT setseed(0);
           CREATE TABLE plan AS SELECT date '2023-01-02' + n AS time, true AS promoted, 0.2 AS discount
           FROM generate_series(0, 510) n WHERE n / 7 % 9 = 0;
           CREATE TABLE sales AS SELECT time, (95 + 10 * random()) * CASE WHEN promoted THEN 1.6 ELSE 1 END AS units
           FROM (SELECT date '2023-01-02' + generate_series(0, 502) AS time) days LEFT JOIN plan USING (time)"""
    )
    columns = {"table": "sales", "time": "time", "target": "units", "known_table": "plan"}
    means = [row.mean for row in db.create_model("flag", **columns, known="promoted").forecast(9)]
    assert means == pytest.approx([100, *[160] * 7, 100], rel=0.07)
    with pytest.warns(UserWarning, match="only ever had one value"):
        db.create_model("amount", **columns, known="discount").forecast(known={"discount": 0})
