"""The webhook and `tsindex alerts --follow`, against a receiver on loopback."""

import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import road
from click.testing import CliRunner
from safety.common import PATIENCE, wait_until

from tsindex.cli.main import main
from tsindex.serving.log import Log
from tsindex.serving.webhook import Webhook


@pytest.fixture
def notify(db, sql):
    road.create(sql, 30)
    db.create_model("m", **road.COLUMNS)

    def notify(*events, series="a"):
        listed = [{"id": id, "event": event, "series": series, "severity": "major"} for id, event in events]
        sql.execute("SELECT tsindex._notify(id, NULL, %s) FROM tsindex._models", [json.dumps(listed)])

    return notify


def events(receiver):
    return [(body["id"], body["event"]) for body in receiver.bodies]


def waiting(sql):
    return sql.execute("SELECT count(*) FROM tsindex._deliveries").fetchone()[0]


@contextmanager
def command(url, *arguments):
    line = [sys.executable, "-m", "tsindex", *arguments, "--db", url]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


@pytest.mark.parametrize("failure", [500, 302, "hang"])
def test_a_failure_is_retried_and_holds_up_only_its_own_incident(db, sql, notify, receiver, failure):
    entries = []
    webhook = Webhook(receiver.url.replace("//", "//me:s%40cret@"), Log(entries.append), 0.5)
    notify((1, "opened"), (1, "closed"), (2, "opened"))
    receiver.answers = [failure]
    webhook.deliver(db)
    sql.execute("UPDATE tsindex._deliveries SET due_at = due_at + interval '1 hour' WHERE attempts = 1")
    webhook.deliver(db)
    assert events(receiver) == [(1, "opened"), (2, "opened")]
    sql.execute("UPDATE tsindex._deliveries SET due_at = now()")
    webhook.deliver(db)
    assert events(receiver)[2:] == [(1, "opened"), (1, "closed")] and waiting(sql) == 0
    assert receiver.bodies[0] == receiver.bodies[2]
    keys = [headers["Idempotency-Key"] for headers in receiver.headers]
    assert keys[0] == keys[2] and len(set(keys)) == 3
    assert receiver.headers[0]["Authorization"] == "Basic bWU6c0BjcmV0"
    assert [entry.event for entry in entries] == ["error", "delivered", "delivered", "delivered"]
    assert "cret" not in str(entries) + str(sql.execute("TABLE tsindex._webhooks").fetchall())


def test_a_number_that_is_given_out_again_has_another_idempotency_key(db, sql, notify, receiver):
    webhook = Webhook(receiver.url, Log(lambda entry: None), 10)
    for _ in range(2):
        sql.execute("TRUNCATE tsindex._notifications RESTART IDENTITY")  # As after a restore, or in another database.
        notify((1, "opened"))
        webhook.deliver(db)
    assert receiver.bodies[0] == receiver.bodies[1]
    assert receiver.headers[0]["Idempotency-Key"] != receiver.headers[1]["Idempotency-Key"]


def test_workers_share_one_url_and_each_url_gets_everything(db, sql, notify, receiver):
    urls = [receiver.url] * 3 + [receiver.url + "/other"]
    webhooks = [Webhook(url, Log(lambda entry: None), 10) for url in urls]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda webhook: webhook.deliver(db), webhooks))
        notify(*((id, "opened") for id in range(20)))
        list(pool.map(lambda webhook: webhook.deliver(db), webhooks))
    assert sorted(events(receiver)) == sorted([(id, "opened") for id in range(20)] * 2)


def test_only_what_a_webhook_waits_for_outlasts_the_hour(db, sql, notify, receiver):
    webhook = Webhook(receiver.url, Log(lambda entry: None), 10)
    notify((1, "opened"))
    webhook.deliver(db)
    notify((2, "opened"))
    sql.execute("UPDATE tsindex._notifications SET sent_at = sent_at - interval '2 hours'")
    notify((3, "opened"))
    assert sql.execute("SELECT body -> 'id' FROM tsindex._notifications ORDER BY id").fetchall() == [(2,), (3,)]
    db.drop_model("m")
    assert waiting(sql) == 0


def test_a_worker_that_is_killed_while_posting_loses_nothing(db, sql, url, notify, receiver, make_role):
    role = make_role()
    db.grant("refresh", role.name)
    sql.execute(f"GRANT SELECT ON readings TO {role.name}")
    notify((1, "opened"))
    receiver.answers = ["hang"]
    with command(role.url(url), "serve", "--webhook", receiver.url):
        wait_until(lambda: receiver.bodies)
    webhook = Webhook(receiver.url, Log(lambda entry: None), 10)
    with webhook.running(db):
        wait_until(lambda: waiting(sql) == 0)
    assert events(receiver) == [(1, "opened")] * 2


def test_a_single_refresh_delivers_what_is_due_and_leaves_the_rest(sql, url, notify, receiver, monkeypatch):
    def refresh(*options):
        sql.execute("UPDATE tsindex._deliveries SET due_at = due_at - interval '5 min'")
        arguments = ["refresh", "--db", url, "--format", "json", *options]
        result = CliRunner().invoke(main, arguments, env={"TSINDEX_WEBHOOK": receiver.url})
        assert result.exit_code == 0 and len(json.loads(result.stdout)) == 1
        return result.stderr

    notify((1, "opened"), (2, "opened"))
    receiver.answers = [500]
    assert "HTTP 500; incident 1 will be sent again" in refresh()
    assert events(receiver)[:2] == [(1, "opened"), (2, "opened")]
    notify(*((id, "opened") for id in range(3, 8)))
    receiver.answers = [500] * 9
    assert refresh().count("will be sent again") == 3
    receiver.answers = ["hang"]
    with monkeypatch.context() as patch:
        patch.setattr("tsindex.serving.webhook._ONE_ROUND_SECONDS", 0.4)
        assert refresh("--webhook-timeout", "0.5s").count("webhook:") == 1
    receiver.answers = []
    refresh()
    assert waiting(sql) == 0


def test_only_new_occurrences_are_announced(db, sql, receiver):
    bump = """INSERT INTO readings SELECT 'a', timestamptz '2024-03-04 00:00Z' + n * interval '1 h',
                                          9 * (n %% 10 = 5)::int FROM generate_series(%s::int, %s) n"""
    sql.execute("CREATE TABLE readings (site text, time timestamptz, flow float8)")
    sql.execute(bump, [0, 19])
    columns = {"table": "readings", "series": "site", "time": "time", "channels": ["flow"]}
    index = db.create_index("i", **columns, match="windows", normalize="none")
    heard = []
    sql.add_notify_handler(lambda message: heard.append(json.loads(message.payload)))
    sql.execute("LISTEN tsindex")
    index.add_pattern("bump", [0, 9, 0], max_distance=1)
    sql.execute(bump, [20, 29])
    index.refresh()
    index.rebuild()
    Webhook(receiver.url, Log(lambda entry: None), 10).deliver(db)
    *past, new = index.occurrences("bump")
    sql.execute("SELECT")
    assert len(past) == 2 and heard == [{"type": "occurrence", "index": "i", "event": "occurred", "id": new.id}]
    (body,) = receiver.bodies
    assert (body["series"], body["pattern"], body["start"]) == ("a", "bump", "2024-03-05T00:00:00+00:00")
    sql.execute("DELETE FROM readings")
    index.refresh()
    assert sql.execute("TABLE tsindex._notifications").rowcount == 0


def test_following_a_key_of_several_columns_ignores_how_its_numbers_are_written(url, notify):
    with command(url, "alerts", "--follow", "--format", "json", "--series", '["M1",2],a') as process:
        assert "waiting" in process.stderr.readline()
        for id, series in enumerate(['["M1", "1"]', '["M1", "2"]', "a"]):
            notify((id, "opened"), series=series)
        assert json.loads(process.stdout.readline())["id"] == 1
        process.send_signal(signal.SIGTERM)


def test_following_outlasts_a_lost_connection(sql, url, notify):
    notify((1, "opened"))
    with command(url, "alerts", "--follow", "--format", "json") as process:
        assert "waiting" in process.stderr.readline()
        notify((2, "opened"))
        assert json.loads(process.stdout.readline()).items() >= {"id": 2, "model": "m", "series": "a"}.items()
        sql.execute("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE datname = current_database() AND application_name = 'tsindex'""")
        notify((2, "closed"))
        assert json.loads(process.stdout.readline())["event"] == "closed"
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--webhook", "hooks/secret"], "URL is not valid"),
        (["serve", "--webhook", "http://127.0.0.1:port/secret"], "URL is not valid"),
        (["refresh", "--webhook", "secret"], "URL is not valid"),
        (["alerts"], "name a model"),
        (["alerts", "absent", "--follow"], 'no model or index "absent"'),
    ],
)
def test_bad_arguments(url, arguments, message):
    result = CliRunner().invoke(main, [*arguments, "--db", url])
    assert result.exit_code and message in result.stderr and "secret" not in result.stderr


def test_a_role_that_could_hear_of_nothing_is_told_so(db, url, notify, make_role):
    role = make_role()
    db.grant("monitor", role.name)
    result = CliRunner().invoke(main, ["alerts", "--follow", "--db", role.url(url)])
    assert result.exit_code == 1 and "can see no model or index" in result.stderr
