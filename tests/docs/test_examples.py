"""The manual's examples run, in page order, beside the demo's table `readings`.

Every `python` and `sql` block runs, and so does every `sh` block that holds only tsindex commands that end by
themselves. A `text` block straight after one of these is its output. The other commands, which install or start
something, are only parsed here, and have tests of their own in tests/platform, tests/cli and tests/serving. But a page
that copies the demo's table with `tsindex psql` gets its `readings` from that line.
"""

import io
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click
import PIL.Image
import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict

import tsindex
from tsindex.cli.demo import TABLE as DEMO_TABLE
from tsindex.cli.main import main
from tsindex.demo import load_readings, simulate

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(?P<language>\w+)\n(?P<code>.*?)^```\n(\n```text\n(?P<output>.*?)^```\n)?", re.M | re.S)
ONLY_PARSED = re.compile(r"^(?!tsindex )|^tsindex (server?|psql|compile|demo)\b|--(every|follow|db|cluster)\b")
WORKER = "tsindex serve\n"
# These pages need another database than the usual one, and name the fixture that gives it.
DATABASES = {"timescaledb.md": "timescale_url", "managed-server.md": "owner_url"}


def command_lines(code):
    """The lines of a shell block, without their comments, prompts and redirections."""
    lines = (re.sub(r"^\$ |(^| +)[#>] .*", "", line) for line in code.replace("\\\n", " ").splitlines())
    return [line for line in lines if line]


def is_run(block):
    if block["language"] == "sh":
        is_worker_with_log = block["code"] == WORKER and block["output"] is not None
        return is_worker_with_log or not any(map(ONLY_PARSED.search, command_lines(block["code"])))
    return block["language"] in ("python", "sql")


def pages_with(condition):
    pages = [page for page in PAGES if any(map(condition, BLOCK.finditer(page.read_text())))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def owner_url(empty_url, make_role):
    """A database as a managed server gives it. It lacks tsindex, and its owner is no superuser."""
    owner = make_role("CREATEROLE")
    with psycopg.connect(empty_url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {conninfo_to_dict(empty_url)['dbname']} OWNER TO {owner.name}")
    return owner.url(empty_url)


def prepare(text, url):
    """Make the table and the files that a page takes for granted."""
    Path("jam.csv").write_text("flow,speed\n480,64\n335,55\n325,46\n320,39\n")
    Path("edges.csv").write_text("parent,child\na,c\nb,c\n")
    if "\ntsindex load readings.csv" in text:
        road = simulate()
        for file, steps in (("readings.csv", slice(-12)), ("today.csv", slice(-12, None))):
            road._replace(times=road.times[steps], flow=road.flow[steps], speed=road.speed[steps]).write_csv(file)
    elif copy := re.search(r"^tsindex psql .*CREATE TABLE readings .*", text, re.M):
        with tsindex.connect(url) as db:
            load_readings(db, DEMO_TABLE)
        subprocess.run([sys.executable, "-m", *shlex.split(copy[0])], check=True)
    elif re.search(r"""(["']|FROM |ON |--table )readings\b""", text):
        with tsindex.connect(url) as db:
            simulate().write_csv("readings.csv")
            db.load("readings.csv", "readings")


def run_command(line):
    result = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def worker_log(lines):
    with subprocess.Popen([sys.executable, "-m", "tsindex", "serve"], stderr=subprocess.PIPE, text=True) as worker:
        try:
            return "".join(worker.stderr.readline() for _ in range(lines))
        finally:
            worker.terminate()


def words(output, number=float):
    """What must stay the same in an output, which excludes its layout, the present time and durations."""
    found = re.sub(r"\S+T\d\d:\S+|[\d.]+ s\b|^[-+]+$", "", output, flags=re.M).split()
    return [number(word) if re.fullmatch(r"-?\d+(\.\d+)?", word) else word for word in found]


def as_rounded(number):
    """Another processor may round the last decimal place the other way. A whole number must be exact."""
    decimals = len(number.partition(".")[2])
    return pytest.approx(float(number), rel=0, abs=1.5 * 10**-decimals if decimals else 0)


@pytest.mark.database
@pages_with(is_run)
def test_examples_run(page, request, tmp_path, monkeypatch, _role_names, is_rewriting):
    text, url = page.read_text(), request.getfixturevalue(DATABASES.get(page.name, "url"))
    monkeypatch.setenv("TSINDEX_DB", url)
    monkeypatch.chdir(tmp_path)
    prepare(text, url)
    names = {"__name__": "__main__"}

    def run(language, code, shown):
        if language == "python":
            with redirect_stdout(io.StringIO()) as printed:
                exec(compile(code, page.name, "exec"), names)
            return printed.getvalue()
        if language == "sh":
            return worker_log(shown.count("\n")) if code == WORKER else "".join(map(run_command, command_lines(code)))
        if shown is not None:
            psql = [request.getfixturevalue("pg_bin") / "psql", "--no-psqlrc", "--quiet", "--command", code, url]
            return subprocess.run(psql, stdout=subprocess.PIPE, text=True, check=True).stdout
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(code)
        return ""

    def checked(block):
        if not is_run(block):
            return block[0]
        printed = run(*block.group("language", "code", "output"))
        _role_names.extend(re.findall(r"^CREATE ROLE (\w+)", block["code"], re.M))
        if block["output"] is None:
            return block[0]
        is_as_shown = words(printed) == words(block["output"], as_rounded)
        assert is_rewriting or is_as_shown, f"run `make docs-rewrite` if this output is right:\n{printed}"
        trimmed = "".join(f"{line.rstrip()}\n" for line in printed.rstrip().splitlines())
        return f"{text[block.start() : block.start('output')]}{trimmed}```\n"

    rewritten = BLOCK.sub(checked, text)
    if is_rewriting:
        page.write_text(rewritten)
        for link in re.findall(r"!\[.*?\]\((.*?\.png)\)", text):
            if (drawn := tmp_path / Path(link).name).exists():
                PIL.Image.open(drawn).convert("RGB").quantize(64).save(page.parent / link, optimize=True)


@pages_with(lambda block: block["language"] in ("sh", "console") and re.search(r"^(\$ )?tsindex ", block["code"], re.M))
def test_commands_and_their_options_exist(page):
    blocks = [block for block in BLOCK.finditer(page.read_text()) if block["language"] in ("sh", "console")]
    for line in (line for block in blocks for line in command_lines(block["code"]) if line.startswith("tsindex ")):
        command, arguments = main, shlex.split(line)[1:]
        while isinstance(command, click.Group):
            command = command.commands[arguments.pop(0)]
        context = click.Context(command, **command.context_settings)
        command.make_parser(context).parse_args(arguments)
