import urllib.request

import psycopg
from interfaces import sql_nearest
from prometheus_client.parser import text_string_to_metric_families
from safety.common import QUERY
from table_scan import assert_same, scan


def connect(url):
    return psycopg.connect(url, autocommit=True)


def assert_relayed(connection, k=30):
    """A search from SQL is exact. For the role `reader`, which may not scan, a worker must have answered it."""
    assert_same(
        sql_nearest(connection, "i", QUERY, typed=True, k=k), scan(connection, QUERY, k, match="windows", max_gap=5)
    )


def queued(connection):
    """The number of requests and messages in the relay's queue."""
    return connection.execute(
        "SELECT FROM tsindex._relay_requests UNION ALL SELECT FROM tsindex._relay_messages"
    ).rowcount


def scrape(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
