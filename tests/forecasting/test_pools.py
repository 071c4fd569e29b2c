"""A stored model whose sets of neighbours are large enough to share neural networks."""

import numpy as np
import pytest
import road
from road import COLUMNS, at, issued

HOURS = 2800
NEIGHBOURS = [(f"{ring}{site}", f"{ring}{(site + 1) % 8}") for ring in "ab" for site in range(8)]
# The last term is noise that each site passes on to the next, so that a pool has something of its own to learn.
_READINGS = """
INSERT INTO {table}
SELECT ring || site, %s + hour * interval '1 hour',
       100 + 30 * sin((hour + site) * pi() / 12) + 9 * sin(hour * hour / 1e4 + site)
           + 8 * sin(ascii(ring) * (hour + site + 0.5) ^ 2)
FROM generate_series(%s::int, %s::int - 1) hour, unnest('{{a, b}}'::text[]) ring, generate_series(0, 7) site
"""


@pytest.fixture
def model(db, sql):
    sql.execute("CREATE TABLE readings (site text, time timestamp, flow float8)")
    sql.execute(_READINGS.format(table="readings"), [at(0), 0, HOURS])
    return db.create_model("m", **COLUMNS, neighbours=NEIGHBOURS)


def test_a_late_reading_ends_where_a_clean_fit_does(db, sql, model):
    sql.execute("UPDATE readings SET flow = flow + 9 WHERE site = 'a3' AND time = %s", [at(HOURS - 50)])
    sql.execute(_READINGS.format(table="readings"), [at(0), HOURS, HOURS + 3])
    sql.execute("INSERT INTO readings VALUES ('a newcomer', %s, 1)", [at(HOURS)])
    model.refresh()
    road.clear_cache(db)
    road.assert_equals_clean_fit(db, sql, neighbours=NEIGHBOURS)
    # Until a pool has trained enough, the network model stands in for it, and the two have the same weight.
    query = "SELECT source, mean FROM tsindex.coefficients WHERE term = 'average' AND series = 'a3'"
    weights = dict(sql.execute(query).fetchall())
    assert 0 < weights["pooled"] != weights["network"]


def test_one_pool_keeps_its_learning_through_a_purge_while_the_other_replays(db, sql, model):
    sql.execute("CREATE TABLE whole AS TABLE readings")
    whole = db.create_model("whole", **COLUMNS | {"table": "whole"}, neighbours=NEIGHBOURS)
    sql.execute("DELETE FROM readings WHERE site = 'a0' AND time < %s", [at(HOURS - 20)])
    db.refresh()
    for table in "readings", "whole":
        sql.execute(f"UPDATE {table} SET flow = flow + 9 WHERE site = 'b3' AND time = %s", [at(HOURS - 100)])
        sql.execute(_READINGS.format(table=table), [at(0), HOURS, HOURS + 3])
    db.refresh()
    road.clear_cache(db)
    assert issued(sql) == issued(sql, "whole") and model.forecast(level=0.5) == whole.forecast(level=0.5)


def test_a_pool_goes_on_without_a_forgotten_series_or_a_neighbour(db, sql, model):
    before = np.array([row.median for row in model.forecast(series="b1")])
    model.forget("a0")
    db.alter_model("m", neighbours=NEIGHBOURS[:-1])
    model.refresh()
    road.clear_cache(db)
    assert model.forecast(given={}) == issued(sql)
    assert [row.median for row in model.forecast(series="b1")] == pytest.approx(before, abs=5)
