"""The commands, as a user types them."""

import csv
import io
import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tsindex

READINGS = "site,time,flow,speed\n" + "".join(
    f"{site},2024-03-01 0{hour}:00,{flow + hour % 3},{60 - hour}\n"
    for site, flow in [("a", 10), ("=1+1", 11), ("c", 50)]
    for hour in range(8)
)
CREATE = "index create i --table readings --series site --time time --channels flow,speed --match windows"


@pytest.fixture
def indexed(run):
    run("load - readings", stdin=READINGS)
    run(CREATE + " --normalize none")
    Path("query.csv").write_text("speed,flow\n60,10\n59,11\n58,12\n")


def found(run, line, **more):
    return json.loads(run(f"search i {line} --format json", **more).stdout)


def test_help_is_light():
    script = (
        "import sys\nfrom tsindex.cli.main import main\ntry: main(['--help'])\n"
        "finally: assert not {'numba', 'psycopg', 'numpy', 'pyarrow', 'rich'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "search" in result.stdout


@pytest.mark.parametrize("kind", ["index", "model"])
def test_only_a_new_index_or_model_is_offered_a_time_unit(run, kind):
    assert "--time-unit" in run(f"{kind} create --help").stdout
    assert "--time-unit" not in run(f"{kind} alter --help").stdout


def test_load_names_the_table_and_its_types(run):
    Path("readings.csv").write_text(READINGS)
    said = run("load readings.csv").stderr
    assert said == "loaded 24 rows into readings (site text, time timestamp, flow bigint, speed bigint)\n"
    assert "--duplicates" in run("load readings.csv --if-exists append", 1).stderr
    assert "--time-format Date=excel" in run("load - serials", stdin="Date,flow\n45353.5,1\n").stderr


def test_search_in_each_format(run, indexed):
    best = {"series": "a", "start": "2024-03-01T00:00:00", "end": "2024-03-01T02:00:00", "distance": 0}
    second = {**best, "series": "=1+1", "distance": pytest.approx(3**0.5)}
    assert found(run, "query.csv -k 2") == [best, second]
    assert found(run, "- -k 1", stdin="10,60\n11,59\n12,58\n") == [best]
    rows = list(csv.reader(io.StringIO(run("search i query.csv -k 2 --format csv").stdout)))
    assert [row[0] for row in rows] == ["series", "a", "'=1+1"]
    assert run("search i query.csv -k 1").stdout.split()[:5] == ["series", "start", "end", "distance", "a"]


def test_search_options(run, indexed):
    assert len(found(run, "query.csv --max-distance 2")) == 2
    assert found(run, "query.csv --among c --weights flow=0 -k 1")[0]["distance"] == 0
    assert found(run, "query.csv --among c,a --weights 1,0 --since '2024-03-01 01:00'")[0]["start"].endswith("03:00:00")
    assert found(run, "--series a --start 2024-03-01 --length 3 -k 1")[0]["series"] == "=1+1"
    assert found(run, "query.csv --explain")[0]["candidates"] == 18


def test_a_mistyped_series_among_others_is_named(run, indexed):
    result = run("search i query.csv --among a,typo,c")
    assert result.stderr.count("--among") == 1 and "no series 'typo'" in result.stderr
    assert result.stdout == run("search i query.csv --among a,c").stdout


def test_search_plot(run, indexed):
    run("search i query.csv --plot m.svg --band itakura")
    assert "distance 0" in Path("m.svg").read_text()
    assert "no picture" in run("search i query.csv --plot n.png --among c --max-distance 1").stderr


@pytest.mark.parametrize(
    ("line", "status", "complaint"),
    [
        ("search nope query.csv", 1, "nope"),
        ("search i absent.csv", 1, "there is no file 'absent.csv'"),
        ("search i", 2, "either a QUERY file or"),
        ("search i query.csv --plot m.txt", 2, "ends in .png"),
        ("refresh --every soon", 2, "such as 30s"),
        (CREATE, 1, "already exists"),
        ("status --db postgresql://me:hunter2@/db?host=/absent", 1, "cannot connect"),
        ("status postgresql://me:hunter2@host/db", 2, "me:***@host"),
        ("load 'host=h password=hunter2' t", 1, "password=***"),
    ],
)
def test_errors_are_one_line(run, indexed, line, status, complaint):
    result = run(line, status)
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1 and not result.stdout
    assert complaint in result.stderr and "hunter2" not in result.stderr


def test_a_table_with_capitals_in_another_schema_needs_the_quotes_that_the_hint_shows(run, sql):
    sql.execute('CREATE SCHEMA iot; CREATE TABLE iot."Readings" (site text, time int, flow real, speed real)')
    assert 'as in iot."Readings"' in run(CREATE.replace("readings", "iot.Readings"), status=1).stderr
    run(CREATE.replace("readings", """'iot."Readings"'"""))


def test_refresh_and_status_report_failure(run, indexed, sql, url):
    run(CREATE.replace(" i ", " j ").replace(",speed", ""))
    run("index rebuild j")
    run(["--db", url, "status", "--check"])
    sql.execute("ALTER TABLE readings DROP speed; DELETE FROM readings WHERE site = 'c'")
    outcomes = json.loads(run("refresh --format json", 1).stdout)
    assert {row["name"]: row["outcome"] for row in outcomes} == {"i": "failed", "j": "refreshed"}
    run("status")
    assert "index i" in run("status --check", 1).stderr
    run("index drop i")
    run("status --check")


def test_refresh_loop_outlasts_a_restart(start_server, tmp_path):
    cluster, file = start_server(), tmp_path / "readings.csv"
    file.write_text(READINGS)
    with tsindex.connect(cluster.url) as db:
        db.install()
        db.load(file, "readings")
        db.create_index("i", table="readings", series="site", time="time", channels="flow")
        command = [sys.executable, "-m", "tsindex", "refresh", "--every", "0.1s", "--db", cluster.url]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as loop:
            try:
                assert "refreshing every" in loop.stderr.readline()
                cluster.stop()
                assert any("cannot connect" in line for line in loop.stderr)
                cluster.start()
                db.load(file, "readings", "replace")
                assert any("index i: refreshed" in line for line in loop.stderr)
                loop.send_signal(signal.SIGTERM)
                assert loop.wait(20) == 0 and loop.stderr.read().endswith("stopped\n")
            finally:
                loop.kill()


def test_progress_shows_on_a_terminal(url, sql, tmp_path):
    (tmp_path / "[b]t.csv").write_text("x\n1\n")
    sql.execute('CREATE TABLE "[b]t" (x int)')
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tsindex", "load", tmp_path / "[b]t.csv", "--db", url, "--if-exists", "append"]
    with open(ours, errors="replace") as terminal:
        with sql.transaction():  # holds the load up until its bar has been seen
            sql.execute('LOCK "[b]t"')
            process = subprocess.Popen(command, stderr=theirs, env={**os.environ, "TERM": "xterm"})
            os.close(theirs)
            assert select.select([terminal], [], [], 30)[0] and any("loading [b]t" in line for line in terminal)
        assert any("loaded 1 row " in line for line in terminal) and process.wait() == 0


def test_heartbeats_like_a_chosen_one(run, data_dir):
    """Nearly all beats are normal. Those nearest to an early (atrial premature) one should be early too."""
    with (data_dir / "recordings" / "mitdb100_beats.csv").open() as file:
        beats = {int(row["sample"]): row["symbol"] for row in csv.DictReader(file)}
    run(["load", str(data_dir / "recordings" / "mitdb100.csv.gz"), "ecg"])
    run("index create i --table ecg --time sample --channels mlii,v5 --match windows --normalize zscore")
    samples = np.array(list(beats))
    for symbol in "NA":
        chosen = [sample for sample in beats if beats[sample] == symbol][10]
        matches = found(run, f"--start {chosen - 300} --end {chosen + 60} --radius 10 -k 5")
        peaks = np.array([match["start"] + 300 for match in matches])
        nearest = samples[np.abs(samples[:, None] - peaks).argmin(axis=0)]
        # Warping may move a peak by the radius, and the labels sit within a few samples of theirs.
        assert np.abs(nearest - peaks).max() <= 10 + 3 and chosen not in nearest
        assert [beats[sample] for sample in nearest] == [symbol] * 5


def test_a_forgotten_match_and_an_empty_answer_are_explained(run, indexed, db):
    whole = "index create {} --table readings --series site --time time --channels flow"
    assert run(whole.format("short")).stderr == "created index short\n"
    assert run("search short query.csv").stderr == ""
    years = "".join(f"a,{year}-01-01,1\n" for year in range(3000, 5000))
    run("load - readings --if-exists append", stdin="site,time,flow\n" + years)
    assert "of about 674 rows each" in run(whole.format("unsaid")).stderr
    assert run(whole.format("said") + " --match series").stderr == "created index said\n"
    assert "--match windows" in run("search said query.csv").stderr
    with pytest.warns(UserWarning, match="match='windows'"):
        db.create_index("python", table="readings", series="site", time="time", channels="flow")
    said = run("search i query.csv --among typo --max-distance 0").stderr
    assert said.endswith("\nthere are no matches; check --among, --max-distance\n")
