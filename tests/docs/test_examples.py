"""The manual's examples run, in page order, beside the demo's table.

Shell examples that install or start something, or that never end, have tests of their own in tests/platform and cli.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tsindex.demo import load_readings, simulate

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```(python|sql)\n(.*?)^```", re.M | re.S)
COMMANDS = re.compile(r"^```sh\n(tsindex (?!server|install|psql|refresh).*?)^```", re.M | re.S)


def pages_with(blocks):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks.search(p.read_text())], ids=lambda p: p.name)


@pytest.fixture(autouse=True)
def scratch(url, tmp_path, monkeypatch):
    monkeypatch.setenv("TSINDEX_DB", url)
    monkeypatch.chdir(tmp_path)


def run_code(page, sql):
    names = {"__name__": "__main__"}
    for language, code in CODE.findall(page.read_text()):
        if language == "sql":
            sql.execute(code)
        else:
            exec(compile(code, page.name, "exec"), names)


@pages_with(CODE)
def test_examples_run(page, db, sql):
    load_readings(db)
    run_code(page, sql)


@pages_with(COMMANDS)
def test_commands_run(page, db, sql):
    script = "".join(COMMANDS.findall(page.read_text()))
    Path("jam.csv").write_text("flow,speed\n480,64\n335,55\n325,46\n320,39\n")
    Path("edges.csv").write_text("parent,child\na,c\nb,c\n")
    if script.startswith("tsindex load"):
        road = simulate()
        for file, steps in (("readings.csv", slice(-12)), ("today.csv", slice(-12, None))):
            road._replace(times=road.times[steps], flow=road.flow[steps], speed=road.speed[steps]).write_csv(file)
    else:
        load_readings(db)
    # The monitoring commands use the model and index that its Python made.
    if script.startswith("tsindex alerts"):
        run_code(page, sql)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
