"""A small simulated road in a table, for the tests of models."""

import numpy as np

from tsindex.cache import process_cache

COLUMNS = {"table": "readings", "series": "site", "time": "time", "target": "flow"}
EDGES = [("a", "c"), ("b", "c"), ("c", "d")]
START = np.datetime64("2024-03-04T00:00")
HOUR = np.timedelta64(60, "m")


def at(hour):
    return (START + hour * HOUR).item()


def simulate(hours, seed=0):
    """Hourly [hour, site, (flow, speed)] of sites a and b, which merge at c, which leads to d."""
    random = np.random.default_rng(seed)
    daily = 1 + 0.5 * np.sin(np.arange(hours) * np.pi / 12)
    a, b = (size * daily + random.normal(0, 8, hours) for size in (300, 200))
    c = a + b + random.normal(0, 4, hours)
    flows = np.stack([a, b, c, 0.8 * c + random.normal(0, 4, hours)], axis=1)
    return np.stack([flows, 70 - flows / 40 + random.normal(0, 1, flows.shape)], axis=2)


def insert(sql, values, first=0, stop=None):
    with sql.cursor().copy("COPY readings FROM STDIN") as copy:
        for hour in range(first, len(values) if stop is None else stop):
            for site, reading in zip("abcd", values[hour].tolist(), strict=True):
                copy.write_row((site, at(hour), *reading))


def create(sql, hours=240, spare=0):
    """The table with `hours` of readings. Gives them, and `spare` more."""
    sql.execute("CREATE TABLE readings (site text, time timestamp, flow float8, speed float8)")
    values = simulate(hours + spare)
    insert(sql, values, 0, hours)
    return values


def clear_cache(db):
    """Make `db`, and every handle on a borrowed connection, start as in a new process."""
    db.cache.clear()
    process_cache().clear()


def issued(sql, model="m"):
    query = "SELECT series, local_time, horizon, mean, sd, lower, upper, median FROM tsindex.forecasts WHERE model = %s"
    return sql.execute(query + ' ORDER BY series COLLATE "C", horizon', [model]).fetchall()


def assert_equals_clean_fit(db, sql, **settings):
    """Model m has, to the bit, the forecasts and alerts of one made now."""
    clean = db.create_model("clean", **COLUMNS, **settings)
    model = db.model("m")
    for event in model.events():
        clean.add_event(*event[1:4], shift=event.shift, factor=event.factor, sd=event.sd)
    assert issued(sql) == issued(sql, "clean")
    # Another level than the stored one is worked out from the state.
    assert model.forecast(level=0.5) == clean.forecast(level=0.5)
    assert model.alerts() == clean.alerts()
    db.drop_model("clean")
