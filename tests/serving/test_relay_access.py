"""What callers, onlookers and the worker can and cannot get from the relay."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
from fixtures.relay import answering
from interfaces import sql_nearest
from psycopg.sql import Literal
from safety.common import PATIENCE, QUERY, wait_until
from safety.test_tenants import POLICY
from serving.common import assert_relayed, connect, queued

import tsindex
from tsindex.search import relay, requests
from tsindex.serving import searches
from tsindex.serving.log import Log
from tsindex.serving.loop import RefreshLoop

KEPT = "tsindex_relay"


def kept_connections(connection):
    return connection.execute("SELECT links.dblink_get_connections()").fetchone()[0] or []


def over_kept(connection, statement):
    return connection.execute("SELECT * FROM links.dblink(%s, %s) found (value text)", [KEPT, statement]).fetchall()


def take_turn(connection, **turn):
    """Do by hand what tsindex.nearest does in each exchange with the worker."""
    connection.execute("SELECT set_config('tsindex.relay_turn', %s, false)", [json.dumps({"ticket": 7} | turn)])
    return connection.execute("TABLE tsindex._relay_exchanges").fetchone()


@pytest.fixture
def waiting(managed, owner):
    """A request of the owner's, with a long query, that waits in the queue for a worker that never takes it."""
    owner.execute("INSERT INTO tsindex._workers VALUES (gen_random_uuid(), now() + interval '1 h', pg_backend_pid())")
    with ThreadPoolExecutor() as pool, connect(managed.owner) as caller:
        search = pool.submit(sql_nearest, caller, "i", [[n / 7, 1] for n in range(2000)])
        wait_until(lambda: queued(owner) > 3)
        yield owner.execute("SELECT id::text, ticket, signature FROM tsindex._relay_requests").fetchone()
        caller.cancel_safe()
        assert search.exception(PATIENCE).sqlstate == "57014"


def test_the_callers_rights_decide(logins, owner, reader, worker):
    assert_relayed(reader)
    owner.execute(f"REVOKE SELECT ON readings FROM {logins.reader['user']}")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match='permission denied for index "i"'):
        sql_nearest(reader, "i", QUERY)
    owner.execute(f"""GRANT SELECT (site, time, a, b) ON readings TO {logins.reader["user"]};
        ALTER TABLE readings ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON readings USING (site = current_setting('app.site'))""")
    for site in "abca":
        reader.execute(f"SET app.site = {site}")
        assert_relayed(reader)


def test_tenants_of_one_role_each_search_their_own_series(logins, owner, reader, worker):
    owner.execute("""UPDATE tsindex._watches SET derivation = '{"row_security": "series"}'""")
    owner.execute(POLICY.format(logins.reader["user"], "site = ANY (own_sites())"))
    for time, tenant in enumerate("xyxy"):
        reader.execute(f"SET app.tenant = {tenant}")
        assert_relayed(reader)
        owner.execute("UPDATE readings SET a = 0 WHERE time = %s", [time])


def test_a_role_under_row_security_cannot_name_segments(owner, reader, worker):
    """A policy runs with the caller's search path, so the caller may be able to forge what its session reports."""
    [(state,)] = owner.execute("SELECT tsindex._index('i')::text")
    forged = Literal(state).as_string()
    owner.execute(f"""ALTER TABLE readings ENABLE ROW LEVEL SECURITY;
        CREATE OR REPLACE FUNCTION tsindex._index(index_name text) RETURNS jsonb LANGUAGE sql RETURN {forged}::jsonb""")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="for the segments"):
        sql_nearest(reader, "i", QUERY)


def test_a_worker_needs_only_the_privilege_to_refresh(managed, make_role, owner, reader):
    role = make_role("IN ROLE pg_read_all_data")
    tsindex.connect(owner).grant("refresh", role.name)
    with answering(role.url(managed.admin)) as log, tsindex.connect(role.url(managed.admin)) as db:
        owner.execute("UPDATE readings SET a = 0 WHERE time = 3")
        assert_relayed(reader)
        RefreshLoop(Log(log.append)).run_round(db)
        assert_relayed(reader)
        assert [entry.outcome for entry in log[1:]] == ["refreshed"]
        with db.session() as session:
            assert session.fetch("TABLE tsindex._relay") == []
            with pytest.raises(tsindex.AccessError):
                session.fetch("UPDATE tsindex._relay SET connection = ''")


def test_a_role_that_reads_all_data_reads_nothing_of_the_relay(managed, logins, make_role, owner, waiting):
    tables = ["_relay", "_relay_requests", "_relay_messages"]
    owner.execute("ANALYZE " + ", ".join(f"tsindex.{table}" for table in tables))
    with connect(make_role("IN ROLE pg_read_all_data, pg_monitor").url(managed.admin)) as onlooker:
        for table in tables:
            assert not onlooker.execute(f"SELECT FROM tsindex.{table}").rowcount
            toast = "SELECT reltoastrelid::regclass::text FROM pg_class WHERE oid = %s::regclass AND reltoastrelid <> 0"
            for (name,) in onlooker.execute(toast, [f"tsindex.{table}"]):
                assert not onlooker.execute(f"SELECT FROM {name}").rowcount
        sampled = """SELECT attname FROM pg_statistic JOIN pg_attribute ON (attrelid, attnum) = (starelid, staattnum)
                     WHERE starelid = ANY (%s::regclass[])"""
        columns = {name for (name,) in onlooker.execute(sampled, [[f"tsindex.{table}" for table in tables]])}
        assert columns and not columns & {"connection", "key", "signature", "bytes"}
        shown = "SELECT trim(query) FROM pg_stat_activity WHERE usename = %s AND datname = current_database()"
        assert onlooker.execute(shown, [logins.relay["user"]]).fetchall() == [("",)]


def test_the_kept_connection_gives_a_caller_nothing(logins, owner, reader, waiting):
    request, ticket, signature = waiting
    reader.execute("SET statement_timeout = 200")
    with pytest.raises(psycopg.errors.QueryCanceled):
        sql_nearest(reader, "i", QUERY)
    reader.execute("RESET statement_timeout")
    with suppress(psycopg.Error):  # From PostgreSQL 17, a cancel can leave a result to be read.
        reader.execute("SELECT * FROM links.dblink_get_result(%s) found (outcome text, reply bytea)", [KEPT])
    assert over_kept(reader, "SELECT session_user") == [(logins.relay["user"],)]
    for statement in [
        "SELECT site FROM readings",
        "SELECT connection FROM tsindex._relay",
        "SELECT bytes FROM tsindex._relay_messages",
        f"SELECT tsindex._relay_take('{request}', gen_random_uuid())",
        f"SELECT tsindex._relay_remove('{request}')",
        f"SELECT tsindex._relay_reply('{request}', 'answered', 'forged')",
        f"SELECT tsindex._relay_post('{request}', {ticket}, 'guessed', '')",
        f"SELECT tsindex._relay_post('{request}', {ticket}, NULL, '')",
        f"SELECT tsindex._relay_post('{request}', {ticket}, '{signature}', 'b3RoZXI=')",
        "SELECT tsindex._relay_sign('message', '')",
        "SELECT outcome FROM tsindex._relay_exchange('guessed', 'postgres', 1, '{}')",
        "SELECT tsindex._set_relay(NULL)",
    ]:
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            over_kept(reader, statement)
    assert over_kept(reader, f"SELECT outcome FROM tsindex._relay_collect('{request}', 'guessed')") == [
        ("unreachable",)
    ]
    assert owner.execute("SELECT state FROM tsindex._relay_requests WHERE id = %s", [request]).fetchone() == ("posted",)


def test_a_connection_with_rights_is_not_kept_for_a_role_without_them(managed, logins, owner, reader, worker):
    assert_relayed(reader)
    assert kept_connections(reader) == [KEPT]
    owner.execute(f"GRANT DELETE ON readings TO {logins.relay['user']}")
    assert_relayed(reader)
    assert kept_connections(reader) == []
    owner.execute("SELECT tsindex._set_relay(%s)", [managed.owner])
    for connection, kept in ((reader, []), (owner, [KEPT])):
        assert_relayed(connection)
        assert kept_connections(connection) == kept


def test_a_search_with_borrowed_rights_avoids_the_connection_that_its_session_controls(managed, logins, owner, worker):
    owner.execute(f"""REVOKE SELECT ON readings FROM {logins.reader["user"]};
        CREATE FUNCTION best() RETURNS float8 LANGUAGE sql SECURITY DEFINER
        RETURN (SELECT min(distance) FROM tsindex.nearest('i', '{{{{1,2}}}}'))""")
    with connect(managed.reader) as reader:
        reader.execute("SELECT links.dblink_connect(%s, %s)", [KEPT, managed.reader])
        assert reader.execute("SELECT best()").fetchone() == owner.execute("SELECT best()").fetchone()
        assert kept_connections(reader) == []
        assert reader.execute("SHOW tsindex.relay_turn").fetchone() == ("",)


def test_no_message_of_the_server_shows_the_password_or_the_key(logins, owner, reader, worker):
    seen = []
    reader.add_notice_handler(lambda notice: seen.append(f"{notice.message_detail} {notice.context}"))
    reader.execute("SET client_min_messages = debug5; SET debug_print_plan = on; SET debug_pretty_print = off")
    reader.execute("SET plan_cache_mode = force_custom_plan; SET log_parameter_max_length_on_error = -1")
    assert_relayed(reader)
    owner.execute("UPDATE tsindex._relay SET connection = connection || ' ' || %s", [logins.relay["password"]])
    reader.execute("SELECT links.dblink_disconnect(%s)", [KEPT])
    with pytest.raises(psycopg.errors.ProgramLimitExceeded) as caught:
        sql_nearest(reader, "i", QUERY)
    text = " ".join(f"{caught.value} {seen}".replace("\\n", " ").split())
    assert "PLANNEDSTMT" in text and logins.relay["password"] not in text
    # A plan shows a constant as its bytes, which are signed on most machines.
    [(key,)] = owner.execute("SELECT key FROM tsindex._relay")
    for secret in (key, logins.relay["password"].encode()):
        for numbers in (secret, memoryview(secret).cast("b")):
            assert " ".join(map(str, numbers[:8])) not in text


def test_a_caller_cannot_answer_a_question_with_the_rows_of_another(owner, reader, worker):
    owner.execute("UPDATE readings SET a = 0 WHERE time = 3")
    reader.execute("SELECT pg_advisory_lock(7)")
    request = json.dumps({"query": QUERY.tolist(), "options": {}})
    _, question = take_turn(reader, index="i", call="version_token", arguments=[], request=request)
    _, question = take_turn(reader, index="i", **question)
    assert question["call"] == "read_pending"
    # Claiming that the change is known would leave its rows out of the snapshot.
    question["arguments"][0] = owner.execute("SELECT array_agg(token)::text FROM tsindex._changes").fetchone()[0]
    outcome, answer = take_turn(reader, index="i", **question)
    assert (outcome, answer["error"][1]) == ("answered", "the session did not answer the worker's question")
    assert_relayed(reader)


def test_roles_share_no_rows_that_a_caller_sent(owner, reader, worker, monkeypatch):
    calls, call = [], relay._CallerSession._call
    monkeypatch.setattr(relay._CallerSession, "_call", lambda *given: calls.append(given[1]) or call(*given))
    owner.execute("UPDATE readings SET a = 0 WHERE time = 3")
    for connection in (reader, owner, reader, owner):
        assert_relayed(connection)
    assert calls == ["version_token", "read", "read_pending"] * 2 + ["version_token"] * 2


ATTACK = "'); SELECT public.trap(); --"


@pytest.mark.parametrize(
    "questions",
    [
        [{"call": "SELECT public.trap()", "arguments": []}],
        [{"call": call, "arguments": [ATTACK] * 4} for call in ("read_pending", "why_nothing_matches", "segment")],
        [{"call": "read_pending", "arguments": ["{}", "{}", "public.trap()", "public.trap()"]}],
        [{"call": "canonical_keys", "arguments": [json.dumps([ATTACK])]}],
        [{"call": "iso_times", "arguments": [json.dumps([[ATTACK, ATTACK]]), ATTACK]}],
    ],
)
def test_a_worker_cannot_make_a_caller_run_its_sql(owner, reader, worker, monkeypatch, questions):
    owner.execute("CREATE FUNCTION trap() RETURNS int LANGUAGE plpgsql AS 'BEGIN RAISE SQLSTATE ''TRAP1''; END'")
    for question in questions:

        def answer(self, message, caller, question=question):
            caller.ask(json.dumps(question).encode())
            return requests.SqlAnswer([ATTACK], [0], [0], [0], ATTACK)

        monkeypatch.setattr(searches.RelayedSearches, "answer", answer)
        try:
            assert sql_nearest(reader, "i", QUERY) == [(ATTACK, "0", "0", 0)]
        except psycopg.Error as error:
            assert error.sqlstate[:2] in ("22", "55"), question


def test_a_worker_learns_nothing_of_another_index(logins, owner, reader, worker, monkeypatch):
    owner.execute(f"CREATE TABLE other AS TABLE readings; GRANT SELECT ON other TO {logins.reader['user']}")
    tsindex.connect(owner).create_index("other", table="other", series="site", time="time", channels="a")
    ids = dict(
        owner.execute("SELECT name, s.id::text FROM tsindex._segments s JOIN tsindex._indexes i ON i.id = index_id")
    )
    got = {}

    def answer(self, message, caller):
        for name, segment in ids.items():
            question = {"index": name, "call": "segment", "arguments": [segment, f"keys {ATTACK}"]}
            got[name] = json.loads(caller.ask(json.dumps(question).encode()))["rows"][0][0]
        return requests.SqlAnswer([], [], [], [], "integer")

    monkeypatch.setattr(searches.RelayedSearches, "answer", answer)
    sql_nearest(reader, "i", QUERY)
    assert got["other"] is None and json.loads(got["i"]).keys() == {"keys"}
