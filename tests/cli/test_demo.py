import re
import shlex
from datetime import datetime
from pathlib import Path

from tsindex.demo import simulate


def test_demo_twice_and_then_its_advice(run, db):
    first = run("demo").stdout
    assert "simulated" in first
    assert all(Path(name).read_bytes()[1:4] == b"PNG" for name in ("tsindex-demo.png", "tsindex-demo-forecast.png"))
    matches = re.findall(r"^(\w) +(2024\S+ \S+) +(2024\S+ \S+) +[\d.]+$", first, re.MULTILINE)
    incidents = simulate().incidents[:-1]
    assert len(matches) == 5
    for site, start, end in matches:
        start, end = map(datetime.fromisoformat, (start, end))
        assert any(jam.site == site and start <= jam.start <= end for jam in incidents)
    assert run("demo").stdout == first

    simulate(days=8).write_csv("readings.csv")
    advice = re.findall(r"^  tsindex (.*)", first, re.MULTILINE)
    assert len(advice) == 5
    for line in advice:
        run(shlex.split(line))
    run("demo --remove")
    assert not db.columns("tsindex_demo") and {row.name for row in db.status()} == {"traffic", "flows"}


def test_demo_leaves_a_users_table_alone(run, sql):
    sql.execute("CREATE TABLE tsindex_demo AS SELECT 1 AS mine")
    for line in "demo", "demo --remove":
        assert "not the demo's" in run(line, 1).stderr
    assert sql.execute("TABLE tsindex_demo").fetchall() == [(1,)]


def test_replacing_a_table_keeps_its_model(run):
    simulate(days=2).write_csv("readings.csv")
    run("load readings.csv")
    run("model create m --table readings --series site --time time --target flow --step 5min")
    simulate(days=3).write_csv("readings.csv")
    run("load readings.csv --if-exists replace")
    run("refresh")
    assert "2024-03-07 07:05:00" in run("forecast m --horizon 1").stdout
