"""The example application, run as its README says."""

import os
import re
import subprocess
import sys
from datetime import datetime
from functools import partial
from pathlib import Path

import psycopg
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "motorway"


def shell(command, **settings):
    settings["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(command, shell=True, cwd=EXAMPLE, env=os.environ | settings, text=True)


def test_its_database_can_be_made_on_the_embedded_server(home):
    (lines,) = re.findall(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.S)
    with psycopg.connect(shell(f"{lines}printenv TSINDEX_DB").splitlines()[-1]) as sql:
        assert sql.info.dbname == "motorway"


def test_the_example_application(empty_url):
    run = partial(shell, TSINDEX_DB=empty_url)
    upgrade, fill, refresh, report = re.findall(r"^\$ (.*)", (EXAMPLE / "README.md").read_text(), re.M)
    job = (EXAMPLE / "crontab").read_text().splitlines()[-1].split(None, 5)[5]
    assert job.startswith(refresh)
    printed = run(" && ".join([upgrade, "alembic check", fill, job, report]))

    matches = re.findall(r"^  M60 (\w)  (\S+ \S+)  distance (\S+)  speed in the next hour (\d+)$", printed, re.M)
    assert len(matches) == 5
    assert sorted(matches, key=lambda match: float(match[2])) == matches
    with psycopg.connect(empty_url) as sql:
        for site, start, _, speed_next in matches:
            assert datetime.fromisoformat(start).weekday() < 5
            statement = "SELECT speed FROM readings WHERE site = %s AND time >= %s ORDER BY time LIMIT 24"
            speeds = [speed for (speed,) in sql.execute(statement, [site, start])]
            usual = sql.execute("SELECT avg(speed) FROM readings WHERE site = %s", [site]).fetchone()[0]
            assert min(speeds[:12]) < 0.6 * usual
            assert int(speed_next) == pytest.approx(sum(speeds[12:]) / 12, abs=0.5)
    forecasts = re.findall(r"^  (\w)  2024-03-25 07:30:00  (\d+) \((\d+) to (\d+)\)$", printed, re.M)
    assert [site for site, *_ in forecasts] == list("acdegh")
    assert all(int(lower) < int(mean) < int(upper) for _, mean, lower, upper in forecasts)
    run("alembic downgrade base")
    with psycopg.connect(empty_url) as sql:
        assert sql.execute("SELECT to_regnamespace('tsindex'), to_regclass('readings')").fetchone() == (None, None)
