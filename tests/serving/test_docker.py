"""The script that gives the compose file's worker its role."""

import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from safety.common import indexed

import tsindex
from benchmarks.relay import password_role

SCRIPT = Path(__file__).parents[2] / "docker" / "worker-role.sh"


def test_the_worker_reads_only_the_old_and_new_sources_and_changes_none(server, pg_bin, db, sql, url, tmp_path):
    if sql.info.server_version < 150000:
        pytest.skip("the script needs the psql of PostgreSQL 15")
    indexed(db, sql)
    with password_role(server.cluster) as login:
        environment = {"PGHOST": str(server.cluster.host), "PGUSER": "postgres", "WORKER_ROLE": login["user"]}
        environment["PGDATABASE"] = conninfo_to_dict(url)["dbname"]
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), str(pg_bin), os.environ["PATH"]])
        subprocess.run([SCRIPT, tmp_path / "pgpass"], env=os.environ | environment, check=True)
        sql.execute("UPDATE readings SET a = 0; CREATE SCHEMA later; CREATE TABLE later.copy AS TABLE readings")
        db.create_index("j", table="later.copy", series="site", time="time", channels="b")
        sql.execute("UPDATE later.copy SET b = 0; ALTER TABLE later.copy ENABLE ROW LEVEL SECURITY")
        sql.execute("CREATE TABLE later.accounts ()")
        worker = make_conninfo(url, user=login["user"], passfile=str(tmp_path / "pgpass"))
        with psycopg.connect(worker, autocommit=True) as connection:
            assert [row.outcome for row in tsindex.connect(connection).refresh()] == ["refreshed"] * 2
            for refused in ("DELETE FROM readings", "TABLE later.accounts"):
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(refused)
        assert db.uninstall()
        sql.execute(f"DROP OWNED BY {login['user']}")
