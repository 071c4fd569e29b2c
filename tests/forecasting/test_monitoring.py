"""Alerts, known events, what-ifs and similar episodes."""

import numpy as np
import psycopg
import pytest
import road
from road import COLUMNS, EDGES, at, issued

import tsindex


def incident(sql, hour, hours=1):
    """Half the traffic is lost at c, and so at d."""
    change = "UPDATE readings SET flow = flow / 2, speed = 20 WHERE site IN ('c', 'd') AND time BETWEEN %s AND %s"
    sql.execute(change, [at(hour), at(hour + hours - 1)])


def test_an_alert_names_where_trouble_begins_and_is_withdrawn_with_it(db, sql):
    values = road.create(sql, 400)
    model = db.create_model("m", **COLUMNS, edges=EDGES)
    incident(sql, 390)
    model.refresh()
    (alert,) = model.alerts(at(390), at(390))
    assert alert[:4] == ("c", at(390), "outlier", at(390))
    assert (alert.actual, alert.expected) == pytest.approx((values[390, 2, 0] / 2, values[390, 2, 0]), rel=0.05)
    stored = "SELECT series, kind, actual, raised_at FROM tsindex.alerts WHERE model = 'm' AND local_time = %s"
    first = sql.execute(stored, [at(390)]).fetchall()
    assert [row[:3] for row in first] == [("c", "outlier", alert.actual)]
    sql.execute("UPDATE readings SET flow = flow + 1 WHERE time = %s", [at(380)])
    model.refresh()
    assert sql.execute(stored, [at(390)]).fetchall() == first
    model.add_event("c", at(390), at(391), factor=0.5, sd=20)
    assert model.alerts(at(390), at(390), series="c") == []


def test_a_silent_series_is_reported_and_stalls_nothing(db, sql):
    road.create(sql, 400)
    sql.execute("DELETE FROM readings WHERE site = 'a' AND time >= %s", [at(300)])
    model = db.create_model("m", **COLUMNS, edges=EDGES, horizon=1)
    assert [alert[2:4] for alert in model.alerts(at(300), series=["a"])] == [("silent", at(300))]
    assert [row[:2] for row in model.forecast()] == [(site, at(400)) for site in "abcd"]


def test_an_event_reaches_descendants_and_a_what_if_stores_nothing(db, sql):
    road.create(sql, 400)
    model = db.create_model("m", **COLUMNS, edges=EDGES, horizon=3)
    usual, what_if = model.forecast(), model.forecast(forced={"c": [np.nan, 0]})
    assert issued(sql) == model.forecast(given={}) == usual
    add = "SELECT tsindex.add_event('m', 'c', %s, %s, factor => 0, label => 'works')"
    (event,) = sql.execute(add, [at(401), at(402)]).fetchone()
    assert db.refresh()[0].outcome == "refreshed"
    assert issued(sql) == what_if
    means = {row.series: row.mean / old.mean for row, old in zip(what_if, usual, strict=True) if row.horizon == 2}
    assert means == {"a": 1, "b": 1, "c": 0, "d": pytest.approx(0, abs=0.5)}
    assert model.events() == [(event, "c", at(401), at(402), 0, 0, 0, "works")]
    model.rebuild()
    assert issued(sql) == what_if
    model.drop_event(event)
    assert issued(sql) == usual


def test_an_event_without_a_zone_is_on_the_models_clock(db, sql):
    road.create(sql, 30)
    db.create_model("m", **COLUMNS, timezone="Asia/Tokyo")
    sql.execute("SET TimeZone = 'UTC'")
    sql.execute("SELECT tsindex.add_event('m', 'a', '2024-03-05 09:00', '2024-03-05 01:00Z', shift => 5)")
    stored = sql.execute("SELECT start_at::text, end_at::text, current_setting('TimeZone') FROM tsindex.events")
    assert stored.fetchall() == [("2024-03-05 00:00:00+00", "2024-03-05 01:00:00+00", "UTC")]


@pytest.mark.parametrize(("timezone", "end"), [("America/Chicago", "9999-12-31 23:59:59"), ("Asia/Tokyo", "infinity")])
def test_an_event_may_last_for_good(db, sql, timezone, end):
    road.create(sql, 30)
    model = db.create_model("m", **COLUMNS, timezone=timezone)
    model.add_event("a", at(30), end, factor=0)
    assert {forecast.mean for forecast in model.forecast(series=["a"])} == {0}
    assert [event.end.year for event in model.events()] == [9999]


def test_bad_events_are_refused(db, sql):
    road.create(sql, 30)
    model = db.create_model("m", **COLUMNS, totals={"t": {"a": 1}})
    for event, effect, message in [
        (("x", at(1), at(2)), {}, "unknown series 'x'"),
        (("t", at(1), at(2)), {}, "total 't' is fixed"),
        (("a", at(2), at(1)), {}, "must end after it starts"),
        (("a", "soon", at(1)), {}, "start must be a date or time"),
        (("a", at(1), at(2)), {"shift": float("nan")}, "must be finite"),
        (("a", at(1), at(2)), {"sd": -1}, "sd 0 or more"),
    ]:
        with pytest.raises(tsindex.InputError, match=message):
            model.add_event(*event, **effect)
    with pytest.raises(psycopg.errors.UndefinedObject, match="has no event 9"):
        sql.execute("SELECT tsindex.drop_event('m', 9)")
    assert model.events() == []


def test_an_alert_leads_to_past_episodes_and_what_followed(db, sql):
    values = road.create(sql, 400)
    incident(sql, 150, hours=3)
    incident(sql, 366)
    incident(sql, 390)
    model = db.create_model("m", **COLUMNS, edges=EDGES)
    (alert,) = model.alerts(at(366), at(366), series="c")
    with pytest.raises(tsindex.NotFoundError, match="no index to search"):
        model.episodes(alert)
    db.create_index("i", table="readings", series="site", time="time", channels=["flow", "speed"], match="windows")
    episodes = model.episodes(alert, k=4, length=6, after=3)
    assert episodes[0][:3] == ("c", at(145), at(150))
    assert episodes[0].after_times == [at(151), at(152), at(153)]
    assert episodes[0].after["flow"] == (values[151:154, 2, 0] / [2, 2, 1]).tolist()
    assert len(episodes) == 4
    assert max(episode.end for episode in episodes) <= at(361)


@pytest.mark.parametrize("step", [None, "1 hour"])
def test_a_rebuild_on_an_emptied_table_keeps_nothing_of_its_rows(db, sql, step):
    road.create(sql, 400)
    incident(sql, 390)
    model = db.create_model("m", **COLUMNS, edges=EDGES, step=step)
    counts = [f"SELECT count(*) FROM tsindex.{name}" for name in ("_alerts", "_checkpoints", "_journal", "_issues")]
    assert all(sql.execute(count).fetchone()[0] for count in counts)
    sql.execute("TRUNCATE readings")
    model.rebuild()
    assert [sql.execute(count).fetchone()[0] for count in counts] == [0, 0, 0, 0]
