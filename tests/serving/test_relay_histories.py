"""The random histories of tests/safety, with every search made in SQL by a role that is no superuser."""

import pytest
from fixtures.pgbouncer import pooled
from fixtures.relay import answering
from interfaces import sql_nearest
from modes import LONG
from safety import test_histories
from safety.common import QUERY
from safety.histories import Client
from serving.common import connect

import tsindex

TABLES = test_histories.TABLES if LONG else [("two levels", "date")]


class SqlClient(Client):
    def begin(self):
        # A pooler does not keep a session's settings.
        self.execute(f"BEGIN ISOLATION LEVEL {self.level}; SELECT 1")

    def search(self, name, among=None):
        return sql_nearest(self.connection, name, QUERY, typed=True, k=100, among=among and list(among))


@pytest.fixture
def owner(managed, logins, monkeypatch):
    monkeypatch.setattr(test_histories, "Client", SqlClient)
    if not LONG:
        monkeypatch.setattr(test_histories, "CONCURRENT_CHECKS", 60)
    role = logins.owner["user"]
    with connect(managed.admin) as admin:
        if admin.info.server_version < 150000:
            pytest.skip("only a superuser may write as a replica does")
        admin.execute(f"GRANT SET ON PARAMETER session_replication_role TO {role}")
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET tsindex.max_scan_cost = 0")
        with answering(managed.owner) as log, tsindex.connect(managed.owner, threads=1) as db, connect(db.url) as sql:
            yield db, sql
        admin.execute(f"REVOKE SET ON PARAMETER session_replication_role FROM {role}")
    assert [entry.error for entry in log if entry.error] == []


@pytest.mark.parametrize(("partitions", "key_type"), TABLES)
def test_interleaved_transactions(managed, owner, partitions, key_type):
    test_histories.interleave(*owner, managed.owner, partitions, key_type, test_histories.MOVES)


def test_concurrent_transactions_and_refreshes_behind_a_pooler(server, managed, owner):
    with pooled(server, managed.owner) as url:
        test_histories.test_concurrent_transactions_and_refreshes(*owner, url, "range")
