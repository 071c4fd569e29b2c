import subprocess
import sys

import psycopg
import pytest
from click.testing import CliRunner
from fixtures.extension import server_with_own_extension_folder, share_folder
from psycopg.conninfo import make_conninfo

from tsindex.cli.main import main
from tsindex.postgres.catalog import FORMAT

pytestmark = pytest.mark.database


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    return result.exit_code, result.output.strip()


def psql(*arguments):
    return subprocess.run([sys.executable, "-m", "tsindex", "psql", *arguments], capture_output=True, text=True)


def test_install_and_uninstall(empty_url):
    assert [run(command, "--db", empty_url) for command in ("install", "install", "uninstall", "uninstall")] == [
        (0, "installed tsindex"),
        (0, "tsindex is installed already"),
        (0, "removed tsindex"),
        (0, "tsindex is not installed"),
    ]


def test_install_writes_the_extensions_files_where_the_server_looks():
    with server_with_own_extension_folder() as (cluster, extensions), psycopg.connect(cluster.url) as connection:
        connection.execute("CREATE ROLE ordinary; COMMIT")
        status, output = run("install", "--extension", "--db", make_conninfo(cluster.url, options="-c role=ordinary"))
        assert status == 1 and "does not have the files" in output
        if share_folder(connection) != extensions.parent:
            pytest.skip("this build of PostgreSQL cannot be moved, so the files would land in the machine's own")
        status, output = run("install", "--extension", "--db", cluster.url)
        assert status == 0 and f"wrote {extensions / 'tsindex.control'}" in output
        version = connection.execute("SELECT extversion FROM pg_extension WHERE extname = 'tsindex'")
        assert version.fetchall() == [(str(FORMAT),)]


def test_the_extensions_files_need_no_server(home, tmp_path):
    assert run("install", "--extension-files", tmp_path)[0] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "tsindex--1--2.sql",
        f"tsindex--{FORMAT}.sql",
        "tsindex.control",
    ]
    status, output = run("install", "--extension-files", tmp_path / "absent")
    assert status == 1 and "there is no folder" in output


def test_server_start_psql_and_stop(home):
    status, url = run("server", "start")
    assert status == 0
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE mine AS SELECT 42")
    assert psql("-XAt", "-c", "TABLE mine").stdout == "42\n"
    assert psql("-X", "-c", "TABLE absent").returncode == 1
    assert run("server", "stop") == (0, f"stopped the server in {home}")
    assert run("server", "stop") == (0, f"there is no running server in {home}")


def test_psql_keeps_the_password_off_its_command_line(empty_url, make_role):
    role = make_role()
    parent = f"\\! {sys.executable} -c 'import psutil, sys; print(psutil.Process(int(sys.argv[1])).cmdline())' $PPID"
    shown = psql("--db", role.url(empty_url), "-XAt", "-c", "SELECT current_user", "-c", parent).stdout
    assert shown.startswith(role.name) and "--dbname=" in shown
    assert role.password not in shown
