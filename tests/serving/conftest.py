import pytest
from fixtures.relay import answering
from safety.common import indexed
from serving.common import connect

import tsindex


@pytest.fixture
def owner(managed, logins):
    """The owner's connection to a managed database with index "i", which the reader may search but never scan."""
    with connect(managed.owner) as sql, connect(managed.admin) as admin:
        indexed(tsindex.connect(sql, threads=1), sql)
        sql.execute(f"GRANT SELECT ON readings TO {logins.reader['user']}")
        admin.execute(f"ALTER ROLE {logins.reader['user']} IN DATABASE {sql.info.dbname} SET tsindex.max_scan_cost = 0")
        yield sql


@pytest.fixture
def reader(managed, owner):
    with connect(managed.reader) as sql:
        yield sql


@pytest.fixture
def worker(managed, owner):
    """The log of a worker that answers searches."""
    with answering(managed.owner) as entries:
        yield entries
