"""Incidents: how alerts are grouped, and how stored incidents follow refreshes, replays and deletions."""

import json
from datetime import timedelta

import numpy as np
import psycopg
import pytest
from click.testing import CliRunner
from modes import LONG
from sqlalchemy import create_engine, select
from sqlalchemy.orm import Session

import tsindex
from benchmarks import accuracy, panels
from tsindex.cli.main import main
from tsindex.demo import motorway
from tsindex.forecasting.adaptive import Signal
from tsindex.forecasting.incidents import Durations, group
from tsindex.sqlalchemy import ModelIncident

NAN = float("nan")
MODEL = {"table": "readings", "series": "site", "time": "time", "target": "flow", "edges": [("a", "b"), ("b", "c")]}
MODEL["seasonal"] = False
START, STEP, FITTED = np.datetime64("2024-03-04T00:00"), np.timedelta64(5, "m"), 300


def at(step):
    return (START + step * STEP).item()


def after_a_calm_week(readings):
    """The incidents that these readings open in a series that has read about 14.5."""
    values = np.append(14 + np.random.default_rng(0).random(2100), readings)[:, None]
    filtered, durations = panels.panel_of(values, 300).fit()[3], Durations(["a"])
    durations.observe(0, values, filtered.profiles, filtered.alerts)
    return [incident for incident in group(durations.alerts) if incident.lead.step >= 2100]


def test_a_small_dip_does_not_hide_a_large_rise():
    assert [incident.severity for incident in after_a_calm_week([10, 60, 61, 14.5])] == ["minor", "major"]


@pytest.mark.parametrize("before", [[], [10]])
def test_a_sensor_that_sticks_at_a_new_error_code_keeps_an_incident_open(before):
    (fault,) = [incident for incident in after_a_calm_week([*before, *[65535] * 100]) if incident.is_open_at(2200)]
    assert fault.severity == "sensor" and fault.ended is None


class Road:
    """Sites a, b and c in a row. Tests change `flows` before they send them."""

    def __init__(self, db, sql, listener):
        random = np.random.default_rng(1)
        self.flows = 400 + random.uniform(-8, 8, (600, 1)) + random.uniform(-4, 4, (600, 3))
        self.db, self.sql, self.listener, self.sent = db, sql, listener, dict.fromkeys("abc", 0)
        sql.execute("CREATE TABLE readings (site text, time timestamp, flow float8)")

    def insert(self, stop, sites="abc"):
        with self.sql.cursor().copy("COPY readings FROM STDIN") as copy:
            for site in sites:
                for step in range(self.sent[site], stop):
                    if not np.isnan(flow := self.flows[step, "abc".index(site)]):
                        copy.write_row((site, at(step), flow))
                self.sent[site] = stop

    def fit(self, **settings):
        self.insert(FITTED)
        self.model = self.db.create_model("m", **MODEL, **settings)
        return self.model

    def send(self, stop, sites="abc"):
        self.insert(stop, sites)
        self.model.refresh()
        return self.model.incidents()

    def payloads(self):
        self.listener.execute("SELECT")
        return [json.loads(message.payload) for message in self.listener.notifies(timeout=0)]

    def events(self):
        return [(payload["id"], payload["event"]) for payload in self.payloads()]


@pytest.fixture
def road(db, sql, url):
    with psycopg.connect(url, autocommit=True) as listener:
        listener.execute("LISTEN tsindex")
        yield Road(db, sql, listener)


def summary(incidents):
    return [row[1:7] for row in incidents]


def grouped(readings, *alerts, profile=NAN):
    """Group alerts, each given as (step, kind, expected, evidence), in every way of splitting the readings in two."""
    values = np.array(readings, float)[:, None]
    signals = [Signal("a", kind, step, step, values[step, 0], *sizes) for step, kind, *sizes in alerts]
    profiles, results = np.broadcast_to(profile, len(values))[:, None], set()
    for cut in range(len(values)):
        durations = Durations(["a"])
        durations.observe(0, values[:cut], profiles[:cut], [signal for signal in signals if signal.step < cut])
        durations.observe(cut, values[cut:], profiles[cut:], [signal for signal in signals if signal.step >= cut])
        results.add(tuple((found.severity, found.lead.step, found.ended) for found in group(durations.alerts)))
    (result,) = results
    return list(result)


def test_severity_comes_from_size_and_duration():
    first = 0, "outlier", 100, 9
    assert grouped([10, 100], first) == [("minor", 0, 1)]
    assert grouped([10, NAN, 100], first) == [("minor", 0, 2)]
    assert grouped([50, 50], first) == [("major", 0, None)]
    assert grouped([50, NAN, 50, 90], first) == [("major", 0, 3)]
    assert grouped([80] * 60, first) == [("minor", 0, 48)]
    assert grouped([1010, 1010, 1000], (0, "outlier", 1000, 150)) == [("major", 0, 2)]
    assert grouped([-50, -50, -100], (0, "outlier", -100, 9)) == [("major", 0, 2)]


def test_alerts_join_an_incident_unless_they_are_new_trouble():
    first = 0, "outlier", 100, 9
    assert grouped([50, 50, 50, 100, 100, 100], first, (3, "change", 55, 99)) == [("major", 0, 3)]
    assert grouped([80, 80, 40, 40, 100], first, (2, "outlier", 85, 9)) == [("major", 0, 4)]
    assert grouped([80, 100, 80, 100], first, (2, "outlier", 100, 9)) == [("minor", 0, 3)]
    assert grouped([80, 100, 50, 50], first, (2, "outlier", 100, 9)) == [("minor", 0, 1), ("major", 2, None)]
    assert grouped([120, 50, 50], first, (1, "outlier", 110, 9)) == [("minor", 0, 1), ("major", 1, None)]


def test_the_level_to_return_to_follows_the_profile():
    first = 0, "outlier", 100, 9
    assert grouped([50, 70, 40], first, profile=[100, 70, 40]) == [("minor", 0, 1)]
    assert grouped([50, 80, 100, 240], first, profile=[100, 160, 200, 240]) == [("major", 0, 3)]
    assert grouped([200, 160, 220], first, profile=[100, 160, 220]) == [("minor", 0, 1)]
    recovery = 2, "change", 100, 99
    assert grouped([50, 80, 200, 240], first, recovery, profile=[100, 160, 200, 240]) == [("major", 0, 2)]
    assert grouped([50, 50, 50], first, profile=55) == [("minor", 0, 1)]
    queue_has_cleared = 4, "outlier", 170, 9
    assert grouped([50, 50, 170, 170, 95, 95], first, queue_has_cleared) == [("major", 0, 2)]


def test_the_major_incidents_of_the_demo_are_its_jams_and_end_with_them():
    road = motorway.simulate()
    panel = panels.Panel(list(motorway.SITES), road.flow[:, :, None].astype(float), 300, np.datetime64(road.times[0]))
    filtered = panel.fit(motorway.EDGES)[3]
    majors = panels.major_incidents(panel, panel.values, filtered.profiles, filtered.alerts)
    jams = [(site, road.times.index(start), road.times.index(last) + 1) for site, start, last in road.incidents]
    assert len(majors) > len(jams) / 2
    for found in majors:
        # After a mild jam, what stands out is the surge as its queue clears.
        (end,) = [end for site, start, end in jams if site == found.lead.series and start <= found.lead.step <= end]
        assert end <= found.ended <= (end + 8 if found.lead.step == end else end)


def test_an_hourly_blip_in_the_evening_is_minor_in_a_refresh_and_a_backtest(db, sql):
    flows = np.tile([1000.0] * 18 + [700, 500, 300, 200, 300, 600], 9) * np.random.default_rng(0).normal(1, 0.01, 216)
    flows[209] /= 2
    sql.execute("CREATE TABLE readings (site text, time timestamp, flow float8)")

    def insert(hours):
        rows = [(at(12 * hour), flows[hour]) for hour in hours]
        sql.cursor().executemany("INSERT INTO readings VALUES ('a', %s, %s)", rows)

    insert(range(209))
    model = db.create_model("m", table="readings", series="site", time="time", target="flow")
    for hours in ([209], range(210, 216)):
        insert(hours)
        model.refresh()
    found = model.incidents(at(12 * 209)), model.backtest(at(12 * 209), horizon=1).incidents
    assert [[(row.severity, row.opened_at) for row in rows] for rows in found] == [[("minor", at(12 * 209))]] * 2


def test_faults_are_kept_apart():
    zero = 0, "zero", 100, 99
    assert grouped([0, 0, 0, 0, 100, 100], zero, (2, "change", 100, 99), (4, "change", 5, 99)) == [("sensor", 0, 4)]
    assert grouped([0, 0, 0, 100], zero, (1, "change", 100, 99)) == [("major", 0, 3)]
    assert grouped([7] * 60, (0, "frozen", 9, 20)) == [("sensor", 0, None)]
    silent = 0, "silent", 100, NAN
    assert grouped([NAN, NAN, 50, 50], silent, (2, "outlier", 100, 9)) == [("sensor", 0, 2), ("major", 2, None)]


@pytest.mark.parametrize(("name", "alerts_a_day_in_0_1_0"), [("utah_i15", 0.98), ("pems_i405", 0.63)])
def test_major_incidents_on_real_roads(data_dir, name, alerts_a_day_in_0_1_0):
    panel = panels.road(data_dir / name, "flow")
    assert panels.major_incidents_a_day(panel) <= alerts_a_day_in_0_1_0 / 5
    assert panels.halvings(panel, accuracy.last_third(panel), reach=0)[0] >= 0.9


def test_an_incident_opens_grows_and_closes_under_one_id(road, db):
    road.flows[305:311, 1:] /= 2
    model = road.fit()
    assert road.send(305) == []
    (opened,) = road.send(306)
    assert opened[1:6] == ("b", "outlier", "minor", at(305), None)
    assert road.payloads() == [
        {"type": "incident", "model": "m", "id": opened.id, "event": "opened", "severity": "minor"}
    ]
    model.acknowledge(opened.id)
    assert [(row.id, row.severity, row.acknowledged_by) for row in road.send(307)] == [(opened.id, "major", None)]
    assert road.events() == [(opened.id, "escalated")]
    for stop in range(308, 317):
        assert [(row.id, row.closed_at) for row in road.send(stop)] == [(opened.id, None)]
    assert road.events() == []
    (closed,) = road.send(317)
    assert (closed.id, closed.closed_at, road.events()) == (opened.id, at(311), [(opened.id, "closed")])

    assert summary(model.backtest(at(290), horizon=1).incidents) == summary([closed])
    assert model.incidents(at(310), severity="major", series=["b"]) == [closed]
    for other in ({"since": at(311)}, {"until": at(304)}, {"series": "a"}, {"severity": "minor"}, {"open_only": True}):
        assert model.incidents(**other) == []


def test_the_past_and_replays_never_notify(road, db, sql):
    road.flows[200:206, 1:] /= 2
    road.flows[297:303, 0] /= 2
    model = road.fit()
    first = model.incidents()
    assert {("b", "major", at(200)), ("a", "major", at(297))} <= {(i.series, i.severity, i.opened_at) for i in first}
    sql.execute("UPDATE readings SET flow = flow + 1 WHERE time = %s", [at(150)])
    model.refresh()
    model.rebuild()
    assert model.incidents() == first
    db.alter_model("m", edges=[("a", "b")])
    altered = model.incidents()
    assert {row.id for row in first} < {row.id for row in altered}
    road.send(303)
    db.alter_model("m", step="10 min")
    assert model.incidents()
    assert road.events() == []


def test_a_refit_keeps_what_was_announced(road, db, sql):
    road.flows[305:311, 1:] /= 2
    road.flows[330:340, 1:] /= 2
    road.insert(FITTED)
    road.model = model = db.create_model("m", **MODEL | {"edges": []})
    before = road.send(335)
    assert [(row.series, row.closed_at) for row in before] == [("b", at(311)), ("c", at(311)), ("b", None), ("c", None)]
    road.events()
    db.alter_model("m", edges=MODEL["edges"])
    assert road.events() == [(before[3].id, "closed")]
    assert [row[:5] for row in road.send(350)] == [row[:5] for row in before]
    sql.execute("DELETE FROM readings WHERE time < %s", [at(320)])
    model.rebuild()
    assert [row[:5] for row in model.incidents()] == [row[:5] for row in before]
    db.alter_model("m", step="10 min")
    assert [(row.id, row.opened_at) for row in model.incidents()[:2]] == [(row.id, at(304)) for row in before[:2]]
    assert road.events() == [(before[2].id, "closed")]


def test_incidents_outlast_any_change_of_step(road, db):
    road.flows[[*range(200, 206), *range(305, 311)], 1:] /= 2
    model = road.fit()
    before = {row.id: (row.series, row.opened_at) for row in road.send(340)}
    road.events()
    assert len(before) == 2
    for step in ("1 min", "5 min"):
        db.alter_model("m", step=step)
        assert before.items() <= {row.id: (row.series, row.opened_at) for row in model.incidents()}.items()
    assert road.events() == []


@pytest.mark.parametrize("erase", ["forget", "TRUNCATE readings", "DROP TABLE readings"])
def test_an_open_incident_that_is_erased_is_withdrawn_without_its_series(road, db, sql, erase):
    road.flows[305:311, 2] /= 2
    model = road.fit()
    (incident,) = road.send(308)
    model.forget("c") if erase == "forget" else sql.execute(erase)
    db.refresh()
    assert road.events() == [(incident.id, "opened"), (incident.id, "withdrawn")]
    assert sql.execute("SELECT series, body ->> 'series' FROM tsindex._notifications").fetchall() == [(None, None)]


@pytest.mark.parametrize("replay", [None, "5 hours"])
@pytest.mark.parametrize(
    ("emptied", "batches"),
    [("TRUNCATE readings", ["abc"]), ("TRUNCATE readings", "abc"), ("DELETE FROM readings", "abc")],
)
def test_refreshes_during_a_reload_lose_no_record(road, db, sql, replay, emptied, batches):
    def records():
        views = {"incidents": "*", "alerts": "*", "forecast_history": "issue, series, time, mean"}
        if len(batches) > 1:  # A series has then learned its past without the lags of those that came later.
            views["alerts"] = "series, time, kind, since, actual, raised_at"
        views["forecasts_and_actuals"] = "series, time, horizon, actual"
        return [set(sql.execute(f"SELECT {columns} FROM tsindex.{view}")) for view, columns in views.items()]

    road.flows[305:308, 2] /= 2
    model = road.fit(replay=replay)
    (incident,) = road.send(330)
    model.acknowledge(incident.id)
    before = records()
    assert all(before) and len(road.events()) == 2
    forecasts = model.forecast()
    sql.execute(f"CREATE TABLE export AS TABLE readings; {emptied}")
    for again in "SELECT", "TRUNCATE readings", "SELECT tsindex.add_event('m', 'a', '2030-01-01', '2030-01-02', 1)":
        sql.execute(again)
        db.refresh()
        assert records() == [set()] * 4 and model.incidents() == model.alerts() == []
    assert not sql.execute("SELECT FROM tsindex._alerts WHERE actual IS NOT NULL").rowcount
    assert not sql.execute("SELECT FROM tsindex._history_times WHERE actuals IS NOT NULL").rowcount
    for sites in batches:
        assert not any("c" in row for view in records() for row in view)
        sql.execute("INSERT INTO readings SELECT * FROM export WHERE site = ANY (%s)", [list(sites)])
        db.refresh()
    assert [row.mean for row in model.forecast()] == pytest.approx([row.mean for row in forecasts], rel=0.002)
    assert [earlier - later for earlier, later in zip(before, records(), strict=True)] == [set()] * 4
    assert len(model.incidents()) == 1 and road.events() == []


@pytest.mark.parametrize(
    ("emptied", "first"),
    [
        ("DELETE FROM readings", "site = 'a'"),
        ("TRUNCATE readings", f"time < '{at(180)}'"),
        ("TRUNCATE readings", f"time > '{at(280)}'"),
    ],
)
def test_a_reload_of_a_purged_table_in_two_parts_keeps_what_was_acknowledged(road, db, sql, emptied, first):
    for start in 105, 205:
        road.flows[start : start + 3, 2] /= 2
    model = road.fit(replay="2 hours")
    sql.execute("DELETE FROM readings WHERE time < %s", [at(130)])
    model.refresh()
    for incident in model.incidents():
        model.acknowledge(incident.id)
    before, purged = {(row.id, row.acknowledged_by) for row in model.incidents()}, model.alerts(until=at(130))
    assert len(before) == 2 and purged
    sql.execute(f"CREATE TABLE export AS TABLE readings; {emptied}")
    for part in first, f"NOT {first}":
        sql.execute(f"INSERT INTO readings SELECT * FROM export WHERE {part}")
        db.refresh()
    assert {(row.id, row.acknowledged_by) for row in model.incidents()} >= before
    assert model.alerts(until=at(130)) == purged


def test_an_incident_whose_rows_are_deleted_and_appended_again_is_no_news(road, db, sql):
    road.flows[305:308, 2] /= 2
    model = road.fit()
    model.acknowledge(road.send(330)[0].id)
    before, _ = model.incidents(), road.events()
    sql.execute(f"CREATE TABLE export AS SELECT * FROM readings WHERE time >= '{at(290)}'")
    sql.execute("DELETE FROM readings WHERE time >= %s", [at(290)])
    db.refresh()
    assert model.incidents() == []
    sql.execute("INSERT INTO readings TABLE export")
    db.refresh()
    assert (model.incidents(), road.events()) == (before, [])


def test_new_trouble_does_not_inherit_the_mute_of_a_withdrawn_incident(road, db, sql):
    road.flows[305:309, 2] *= 3
    road.flows[312:316, 2] *= 0.3
    model = road.fit()
    (wrong,) = road.send(309)
    model.mute(wrong.id)
    sql.execute("UPDATE readings SET flow = flow / 3 WHERE site = 'c' AND time >= %s", [at(305)])
    assert road.send(312) == []
    (real,) = road.send(316)
    assert not real.muted and road.events()[-1] == (real.id, "opened")


def test_an_open_incident_is_announced_again_after_a_reload(road, db, sql):
    road.flows[305:311, 2] /= 2
    model = road.fit()
    (incident,) = road.send(308)
    model.acknowledge(incident.id)
    sql.execute("CREATE TABLE export AS TABLE readings; TRUNCATE readings")
    db.refresh()
    sql.execute("INSERT INTO readings TABLE export")
    db.refresh()
    (same,) = road.send(340)
    assert road.events() == [(incident.id, event) for event in ("opened", "withdrawn", "opened", "closed")]
    assert same.acknowledged_by


def test_an_alteration_does_not_announce_a_past_incident_that_had_no_row(road, db, sql):
    road.flows[205:208, 2] /= 2
    model = road.fit()
    sql.execute("DELETE FROM tsindex._incidents")  # Format 1 had none.
    db.alter_model("m", where="flow > 0")
    assert model.incidents() and road.events() == []


def test_an_alteration_does_not_silence_an_open_incident_that_a_correction_reveals(road, db, sql):
    model = road.fit()
    sql.execute("UPDATE readings SET flow = flow / 2 WHERE site = 'c' AND time >= %s", [at(FITTED - 3)])
    db.alter_model("m", keep="30 days")
    assert road.events() == [(model.incidents()[-1].id, "opened")]


def test_an_incident_goes_if_the_rows_that_replace_truncated_ones_do_not_show_it(road, db, sql):
    road.flows[205:208, 2] /= 2
    assert road.fit().incidents()
    sql.execute("TRUNCATE readings")
    db.refresh()
    road.flows[205:208, 2] *= 2
    road.sent = dict.fromkeys("abc", 0)
    assert road.send(FITTED) == road.model.alerts() == []


def test_an_explained_incident_is_withdrawn(road, sql):
    road.flows[305:308, 2] /= 2
    model = road.fit()
    (incident,) = road.send(308)
    sql.execute("UPDATE readings SET flow = flow * 2 WHERE flow < 300")
    model.refresh()
    assert model.incidents() == []
    assert road.events() == [(incident.id, "opened"), (incident.id, "withdrawn")]


@pytest.mark.parametrize(("order", "size", "stagger"), [("cba", 1, 0), ("bca", 12, 0), ("cab", 12, 4), ("abc", 24, 0)])
def test_sites_in_separate_batches_do_not_flap(road, db, order, size, stagger):
    road.flows[314:320] /= 2
    road.fit()
    seen = {}
    if size == 1:
        road.send(312)
    for stop in range(312 + size % 12, 330 if size == 1 else 349, size):
        for place, site in enumerate(order):
            seen |= {row.id: row.series for row in road.send(stop + place * stagger, site)}
    (incident,) = road.send(360)
    assert seen == {incident.id: "a"}
    assert [event for event in road.events() if event[1] != "escalated"] == [
        (incident.id, "opened"),
        (incident.id, "closed"),
    ]
    assert summary([incident]) == summary(db.create_model("clean", **MODEL).incidents())


@pytest.mark.parametrize(("outer", "inner"), [("x", "y"), ("y", "x")])
def test_an_incident_waits_for_a_late_member_of_a_nested_total(road, db, outer, inner):
    road.flows[FITTED:] /= 2
    road.insert(FITTED)
    graph = {"edges": [(outer, "c")], "totals": {outer: {inner: 1}, inner: {"a": 1}}}
    road.model = db.create_model("m", **MODEL | graph)
    assert road.send(FITTED + 3, "c") == road.events() == []
    assert "a" in {incident.series for incident in road.send(FITTED + 3)}


def test_long_batches_are_learned_and_a_dead_sensor_is_still_found(road):
    road.flows[420:540, 2] = NAN
    road.fit()
    road.send(360, "ab")
    assert road.send(360, "c") == road.send(420, "ab") == road.send(420, "c") == road.send(480) == road.events() == []
    road.send(540)
    (incident,) = road.send(541, "ab")
    assert incident[1:4] == ("c", "silent", "sensor")
    assert road.send(560)[0].closed_at == at(540)
    assert road.events() == [(incident.id, "opened"), (incident.id, "closed")]


@pytest.mark.parametrize("seed", range(20 if LONG else 1))
def test_any_history_ends_with_the_incidents_of_a_clean_fit(road, db, sql, seed):
    random = np.random.default_rng(seed)
    for step in random.integers(280, 560, 20):
        road.flows[step : step + random.integers(1, 16), random.integers(3)] *= random.choice([0, 0.5, 0.8, 1.3, NAN])
    road.fit()
    while min(road.sent.values()) < 570:
        site = random.choice(list("abc"))
        if random.random() < 0.2:
            change = random.choice(["DELETE FROM readings", "UPDATE readings SET flow = 400"])
            sql.execute(f"{change} WHERE site = %s AND time = %s", [site, at(road.sent[site] - random.integers(2, 20))])
        road.send(min(road.sent[site] + int(random.integers(1, 40)), 590), site)
    incidents = road.send(600)
    assert len(incidents) > 8
    assert summary(incidents) == summary(db.create_model("clean", **MODEL).incidents())
    events = road.events()
    assert {row.id for row in incidents if row.opened_at > at(FITTED)} <= {id for id, _ in events}
    still_open = {id for id, event in dict(events).items() if event not in ("closed", "withdrawn")}
    assert still_open <= {row.id for row in incidents if row.closed_at is None}


def test_muting(road, sql):
    for step in (305, 330, 355):
        road.flows[step : step + 3, 2] /= 2
    model = road.fit()
    (first,) = road.send(308)
    road.events()
    model.mute(first.id)
    assert road.send(325)[0].muted and road.events() == []
    model.mute(first.id, timedelta(hours=1))
    second = road.send(333)[1]
    assert second.muted and road.events() == []
    model.unmute(second.id)
    assert not any(row.muted for row in road.send(334))
    assert road.events() == [(second.id, "opened")]
    for call, error in [
        (lambda: model.acknowledge(999), tsindex.NotFoundError),
        (lambda: model.mute(first.id, "soon"), tsindex.InputError),
        (lambda: model.mute(first.id, "-1 day"), tsindex.InputError),
        (lambda: model.incidents(severity="grave"), tsindex.InputError),
    ]:
        with pytest.raises(error):
            call()


def test_a_purge_keeps_an_incident_and_forgetting_leaves_nothing(road, sql):
    road.flows[305:311, 2] /= 2
    model = road.fit()
    (incident,) = road.send(308)
    model.mute(incident.id, "1 day")
    sql.execute("DELETE FROM readings WHERE time < %s", [at(307)])
    assert [(row.id, row.severity) for row in road.send(309)] == [(incident.id, "major")]
    model.forget("c")
    for table in ("_incidents", "_acknowledgements", "_notifications"):
        assert sql.execute(f"SELECT FROM tsindex.{table} WHERE series IS NOT NULL").rowcount == 0


def test_rights_and_row_security(road, db, sql, url, make_role):
    road.flows[305:308, 2] /= 2
    road.fit(row_security="series")
    role = make_role()
    sql.execute(f"GRANT USAGE ON SCHEMA tsindex TO {role.name}; GRANT SELECT ON readings TO {role.name}")
    sql.execute("ALTER TABLE readings ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON readings USING (site = 'a')")
    (incident,) = road.send(308)
    assert road.payloads() == [{"type": "incident", "model": "m", "id": incident.id, "event": "opened"}]
    with psycopg.connect(role.url(url), autocommit=True) as reader:
        for site in "ac":
            sql.execute(f"ALTER POLICY p ON readings USING (site = '{site}')")
            for view in ("incidents", "alerts", "_visible_notifications"):
                assert bool(reader.execute(f"SELECT FROM tsindex.{view}").rowcount) == (site == "c")
            for view in ("forecasts", "forecast_history", "forecasts_and_actuals"):
                assert reader.execute(f"SELECT DISTINCT series FROM tsindex.{view}").fetchall() == [(site,)]
        sql.execute("ALTER TABLE readings DISABLE ROW LEVEL SECURITY")
        theirs = tsindex.connect(reader).model("m")
        with pytest.raises(tsindex.AccessError):
            theirs.acknowledge(incident.id)
        db.grant("record", role.name)
        theirs.acknowledge(incident.id)
        theirs.mute(incident.id)
        assert theirs.incidents()[0][-2:] == (role.name, True)


def test_a_tenant_acknowledges_and_mutes_only_its_own_incidents(road, db, sql, url, make_role):
    road.flows[200:206, 2] /= 2
    road.flows[250:256] /= 2
    model, role = road.fit(row_security="series"), make_role()
    own, other = model.incidents(series="c")[0].id, model.incidents(series="a")[0].id
    model.mute(other, "1 day")
    db.grant("record", role.name)
    sql.execute(f"""GRANT SELECT ON readings TO {role.name}; ALTER TABLE readings ENABLE ROW LEVEL SECURITY;
                    CREATE POLICY p ON readings USING (site = 'c')""")
    with psycopg.connect(role.url(url), autocommit=True) as tenant:
        theirs = tsindex.connect(tenant).model("m")
        theirs.acknowledge(own)
        theirs.mute(own, "1 day")
        assert theirs.incidents()[0][-2:] == (role.name, True)
        with pytest.raises(tsindex.NotFoundError):
            theirs.unmute(other)
        assert set(tenant.execute("SELECT series FROM tsindex._acknowledgements")) == {("c",)}
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            tenant.execute(f"""INSERT INTO tsindex._acknowledgements (incident, action, severity, model, series)
                               SELECT {other}, 'mute', 'minor', id, 'c' FROM tsindex._visible_models""")
        theirs.unmute(own)
    assert {row.series for row in model.incidents() if row.muted} == {"a"}


def test_the_orm_and_the_command_line(road, db, url):
    road.flows[200:206, 2] /= 2
    (incident,) = road.fit().incidents()

    def run(*arguments):
        return CliRunner().invoke(main, ["--db", url, *map(str, arguments)], catch_exceptions=False).stdout

    run("acknowledge", "m", incident.id)
    run("mute", "m", incident.id, "--duration", "1 hour")
    (printed,) = json.loads(run("incidents", "m", "--severity", "major", "--format", "json"))
    assert (printed["id"], printed["opened_at"], printed["muted"]) == (incident.id, at(200).isoformat(), True)
    run("unmute", "m", incident.id)
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
    with Session(engine) as session:
        row = session.scalars(select(ModelIncident).where(ModelIncident.series == "c")).one()
        db.create_index("i", table="readings", series="site", time="time", channels="flow", match="windows")
        assert road.model.episodes(row) == road.model.episodes(incident) != []
        assert (row.id, row.local_closed_at, row.muted, bool(row.acknowledged_at)) == (
            incident.id,
            at(206),
            False,
            True,
        )
    engine.dispose()


def live_feed(db, sql, age, where="true"):
    """A model of five days of readings, the last of which is `age` old."""
    sql.execute(f"""CREATE TABLE readings AS SELECT site, time, 400 + random() AS flow
                    FROM unnest('{{a,b,c}}'::text[]) site, generate_series(0, 1440) n,
                         date_bin('5 min', now() - interval '{age}' - n * interval '5 min', '2000-01-01') time
                    WHERE {where}""")
    return db.create_model("m", **MODEL, monitor=False)


def let_pass(sql, length):
    sql.execute("UPDATE tsindex._feeds SET deadline = deadline - %s::interval", [length])


def check(url):
    return CliRunner().invoke(main, ["status", "--check", "--db", url]).exit_code


def test_a_live_feed_that_stops_opens_one_incident(db, sql, url):
    model = live_feed(db, sql, "15 min")
    let_pass(sql, "25 min")
    model.refresh()
    assert (check(url), model.incidents()) == (0, [])
    let_pass(sql, "15 min")
    assert check(url) == 1 and db.status()[0].problem.startswith("stopped: ")
    model.refresh()
    sql.execute("UPDATE readings SET flow = 401 WHERE time > now() - interval '1 hour'")
    model.refresh()
    model.rebuild()
    (incident,) = model.incidents()
    assert (incident[1:4], incident.closed_at, check(url)) == ((None, "stopped", "major"), None, 1)
    model.mute(incident.id)
    assert check(url) == 0
    model.unmute(incident.id)
    sql.execute("INSERT INTO readings SELECT 'a', max(time) + interval '5 min', 400 FROM readings")
    model.refresh()
    assert model.incidents()[0].closed_at and check(url) == 0
    sent = sql.execute("SELECT body ->> 'event' FROM tsindex._notifications ORDER BY id").fetchall()
    assert sent == [("opened",), ("closed",)]


def test_a_change_of_step_neither_hides_a_stop_nor_makes_one(db, sql, url):
    model = live_feed(db, sql, "15 min")
    db.alter_model("m", step="1 hour")
    let_pass(sql, "2 hours")
    assert check(url) == 0
    let_pass(sql, "6 hours")
    model.refresh()
    (incident,) = model.incidents()
    db.alter_model("m", step="2 hours")
    assert ([(row.id, row.closed_at) for row in model.incidents()], check(url)) == ([(incident.id, None)], 1)


@pytest.mark.parametrize(("unit", "age", "is_live"), [("day", 1, True), ("day", 4, False), ("month", 4, False)])
def test_a_file_of_long_steps_is_live_only_if_it_reaches_the_present(db, sql, url, unit, age, is_live):
    sql.execute(f"""CREATE TABLE readings AS
                    SELECT site, date_trunc('{unit}', now()) - n * interval '1 {unit}' AS time, 400 + random() AS flow
                    FROM unnest('{{a,b,c}}'::text[]) site, generate_series({age}, 40) n""")
    db.create_model("m", **MODEL)
    let_pass(sql, "1 year")
    assert check(url) == is_live


def test_an_old_file_never_stops(db, sql, url):
    model = live_feed(db, sql, "5 hours")
    sql.execute("INSERT INTO readings SELECT 'a', max(time) + interval '1 hour', 400 FROM readings")
    model.refresh()
    let_pass(sql, "30 days")
    model.refresh()
    assert (check(url), model.incidents()) == (0, [])


def test_a_feed_may_rest_at_night(db, sql, url):
    live_feed(db, sql, "5 min", where="n % 288 < 144")
    let_pass(sql, "13 hours")
    assert check(url) == 0
    let_pass(sql, "5 hours")
    assert check(url) == 1


def test_an_empty_bucket_of_events_ends_an_incident(db, sql):
    counts = np.random.default_rng(0).poisson(1.5, 310)
    counts[300:] = 40, 0, 0, 0, 0, 0, 0, 0, 40, 1
    sql.execute("CREATE TABLE readings (site text, time timestamp, flow float8)")
    seconds = np.repeat(np.arange(310), counts) * 300 + np.random.default_rng(1).uniform(0, 299, counts.sum())
    sql.execute("INSERT INTO readings SELECT 'a', %s + unnest(%s) * interval '1 s', 1", [at(0), seconds.tolist()])
    model = db.create_model("m", **MODEL | {"edges": []}, step="5 min", aggregate="sum")
    for first, *_ in (model.incidents(at(300)), model.backtest(at(300), horizon=1).incidents):
        assert first[3:6] == ("minor", at(300), at(301))


def test_a_time_of_day_that_was_never_seen_opens_no_major_incident(db, sql):
    """The flow falls at ten every night, as it should, and again at noon on the fourth day, as it should not."""
    hour = np.arange(24 * 4)
    flows = np.where((hour % 24 >= 22) | (hour // 3 == 28), 100, 400) + np.random.default_rng(0).uniform(
        -8, 8, len(hour)
    )
    sql.execute("CREATE TABLE readings (site text, time timestamp, flow float8)")
    model = db.create_model("m", table="readings", series="site", time="time", target="flow", step="1 hour")
    for day in np.split(hour, 4):
        rows = [(at(12 * step), flows[step]) for step in day.tolist()]
        sql.cursor().executemany("INSERT INTO readings VALUES ('a', %s, %s)", rows)
        model.refresh()
    for found in model.incidents(), model.backtest(start=at(12)).incidents:
        assert sorted((one.opened_at, one.severity) for one in found) == [
            (at(12 * 22), "minor"),
            (at(12 * 84), "major"),
        ]
