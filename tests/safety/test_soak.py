"""A worker that runs for a long time, with retention, a change of graph and kills, loses nothing and stays flat.

It runs only with TSINDEX_LONG=1. TSINDEX_SOAK sets the number of refreshes, of which every fiftieth is killed first.
"""

import gc
import os

import numpy as np
import psutil
from modes import long_only
from safety.common import forked

from tsindex.serving.log import Log
from tsindex.serving.webhook import Webhook

REFRESHES = int(os.environ.get("TSINDEX_SOAK", 10_000))
KILL_EVERY, RETAINED, SITES = 50, 200, "abcde"
COLUMNS = {"table": "readings", "series": "site", "time": "time"}
START, STEP = np.datetime64("2024-03-04T00:00"), np.timedelta64(5, "m")
# An hour of the clock passes with each kill, so that history and notifications expire.
AN_HOUR_PASSES = """UPDATE tsindex._issues SET issued_at = issued_at - interval '1 hour';
                    UPDATE tsindex._notifications SET sent_at = sent_at - interval '1 hour'"""
# Alerts and incidents are kept for 100,000 steps, so they still grow.
STORAGE = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
             WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'r'
               AND relname NOT IN ('_alerts', '_incidents')"""


def at(step):
    return (START + step * STEP).item()


def kill_part_way(work, seconds, random):
    """Run `work` in a process that is killed after up to `seconds`, and tell whether that was before its end."""
    process = forked(work)
    process.join(random.uniform(0.1, 1) * seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return process.exitcode == -9


@long_only
def test_soak(db, sql, receiver):
    random, stop = np.random.default_rng(0), RETAINED + REFRESHES
    flows = 400 + random.uniform(-8, 8, (stop, 1)) + random.uniform(-4, 4, (stop, len(SITES)))
    # Each halving begins at a step whose refresh is killed.
    halvings = [(step, int(random.integers(4))) for step in range(RETAINED + KILL_EVERY, stop - 20, KILL_EVERY)]
    for step, site in halvings:
        flows[step : step + 6, site:] /= 2

    def insert(step):
        rows = "INSERT INTO readings SELECT site, %s, flow FROM unnest(%s::text[], %s::float8[]) r(site, flow)"
        sql.execute(rows, [at(step), list(SITES), flows[step].tolist()])

    sql.execute("CREATE TABLE readings (site text, time timestamp, flow float8)")
    for step in range(RETAINED):
        insert(step)
    edges = [("a", "b"), ("b", "c"), ("c", "d")]
    model = db.create_model("m", **COLUMNS, target="flow", edges=edges, keep="3 hours", seasonal=False)
    index = db.create_index("i", **COLUMNS, channels=["flow"], match="windows", normalize="none")
    webhook = Webhook(receiver.url, Log(lambda entry: None), 10)

    def work():
        assert [row.error for row in db.refresh()] == [None, None]
        webhook.deliver(db)

    seconds, killed, seen, storage, memory = 0.1, 0, set(), [], []
    for step in range(RETAINED, stop):
        insert(step)
        if step % 12 == 0:
            sql.execute("DELETE FROM readings WHERE time < %s", [at(step - RETAINED)])
        if step == RETAINED + REFRESHES // 3 // KILL_EVERY * KILL_EVERY + 15:
            db.alter_model("m", edges=[*edges, ("d", "e")])
        if killed <= (step - RETAINED) // KILL_EVERY:  # A kill that comes too late is tried again at the next step.
            was_killed = kill_part_way(work, seconds, random)
            killed, seconds = killed + was_killed, seconds * (1.03 if was_killed else 0.7)
            model.refresh()  # These wait for the server to notice the kill.
            index.refresh()
        work()
        if step % 5 == 0:
            assert index.nearest(flows[step - 3 : step + 1, 0], 1)[0][:3] == ("a", at(step - 3), at(step))
        if step % KILL_EVERY == KILL_EVERY - 1:
            seen |= {row.id for row in model.incidents()}
            compared = """SELECT count(*) FROM tsindex.forecasts_and_actuals f JOIN readings r
                          ON (series, local_time, actual) = (site, r.time, flow) WHERE horizon = 1 AND r.time > %s"""
            assert sql.execute(compared, [at(step - KILL_EVERY)]).fetchone() == (KILL_EVERY * len(SITES),)
            sql.execute(AN_HOUR_PASSES)
            sql.execute("VACUUM")
            gc.collect()
            storage.append(int(sql.execute(STORAGE).fetchone()[0]))
            memory.append(psutil.Process().memory_info().rss)

    incidents, half, quarter = model.incidents(), len(storage) // 2, len(storage) // 4
    print(f"{REFRESHES} refreshes, {killed} kills, {len(incidents)} incidents, {len(receiver.bodies)} posts")
    print("storage", storage[::quarter], storage[-1], "memory", memory[::quarter], memory[-1])
    assert seen <= {row.id for row in incidents}
    majors = {(row.opened_at, row.series) for row in incidents if row.severity == "major"}
    assert {(at(step), SITES[site]) for step, site in halvings} <= majors
    delivered = {(body["id"], body["event"]) for body in receiver.bodies}
    assert all((row.id, "opened") in delivered for row in incidents)
    assert all((row.id, "closed") in delivered for row in incidents if row.closed_at)
    assert sql.execute("SELECT rows FROM tsindex.status WHERE name = 'm'").fetchone() == (flows.size,)
    assert killed == REFRESHES // KILL_EVERY
    assert max(storage[-quarter:]) < 1.15 * max(storage[half:-quarter])
    assert memory[-1] < memory[half] + 5e6
