-- The relay's queue, through which a session that calls tsindex.nearest and a worker exchange messages.
--
-- The caller's transaction may be read-only, and could not commit a message anyway. So it posts and collects them over
-- a second connection, which dblink opens (52_relay.sql). The role of that connection has no rights here: it can only
-- post a message that the caller's session has signed, and collect the reply to it.
--
-- A member of pg_read_all_data can read TOAST tables and the planner's statistics, which row security does not cover.
-- So no value here is stored out of line or sampled.

CREATE TABLE IF NOT EXISTS tsindex._relay (
    is_on boolean PRIMARY KEY DEFAULT true CHECK (is_on),
    connection text NOT NULL,
    login name NOT NULL,
    key bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
);
ALTER TABLE tsindex._relay ENABLE ROW LEVEL SECURITY,
    ALTER connection SET STORAGE PLAIN, ALTER connection SET STATISTICS 0,
    ALTER key SET STORAGE PLAIN, ALTER key SET STATISTICS 0;
COMMENT ON TABLE tsindex._relay IS
    'While the relay is on, one row: how dblink connects, as which role, and the key that signs messages. Only the '
    'owner of the schema may read it. A worker needs no right on it.';

CREATE UNLOGGED TABLE IF NOT EXISTS tsindex._relay_requests (
    id uuid PRIMARY KEY,
    ticket bigint NOT NULL,
    signature text NOT NULL,
    state text NOT NULL CHECK (state IN ('posted', 'taken', 'asked', 'collected', 'answered')),
    worker uuid
) WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
ALTER TABLE tsindex._relay_requests ENABLE ROW LEVEL SECURITY, ALTER signature SET STATISTICS 0;
COMMENT ON TABLE tsindex._relay_requests IS
    'Each search in progress. Its caller holds an advisory lock on the ticket. A message is posted and taken. The '
    'worker has then either answered, or asked a question, which is collected and leads to the next message.';

CREATE UNLOGGED TABLE IF NOT EXISTS tsindex._relay_messages (
    request uuid,
    start integer,
    bytes bytea NOT NULL,
    PRIMARY KEY (request, start)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
ALTER TABLE tsindex._relay_messages ENABLE ROW LEVEL SECURITY,
    ALTER bytes SET STORAGE PLAIN, ALTER bytes SET STATISTICS 0;
COMMENT ON TABLE tsindex._relay_messages IS 'The message that waits in a request, in parts that each fit a page.';

CREATE OR REPLACE FUNCTION tsindex._relay_is_on() RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN NOT pg_is_in_recovery() AND EXISTS (SELECT FROM tsindex._relay);
END $$;
COMMENT ON FUNCTION tsindex._relay_is_on IS 'Whether the relay is set up. A standby cannot hold its queue.';
GRANT EXECUTE ON FUNCTION tsindex._relay_is_on TO PUBLIC;

CREATE OR REPLACE FUNCTION tsindex._relay_sign(subject text, message bytea) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The outer hash keeps anyone from extending a signed message.
    RETURN (SELECT encode(sha256(key || sha256(key || sha256(message) || textsend(subject))), 'hex')
            FROM tsindex._relay);
END $$;
COMMENT ON FUNCTION tsindex._relay_sign IS 'A signature that only the owner of the schema can make.';

CREATE OR REPLACE FUNCTION tsindex._relay_store(request_id uuid, message bytea) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO tsindex._relay_messages
    SELECT request_id, start, substr(message, start, 8000) FROM generate_series(1, length(message), 8000) start;
END $$;
COMMENT ON FUNCTION tsindex._relay_store IS 'Puts a message into a request.';

CREATE OR REPLACE FUNCTION tsindex._relay_remove(request_id uuid) RETURNS bytea
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    message bytea;
BEGIN
    WITH parts AS (DELETE FROM tsindex._relay_messages WHERE request = request_id RETURNING start, bytes)
    SELECT string_agg(bytes, '' ORDER BY start) INTO message FROM parts;
    RETURN message;
END $$;
COMMENT ON FUNCTION tsindex._relay_remove IS 'Takes the message out of a request.';

CREATE OR REPLACE FUNCTION tsindex._relay_is_awaited(ticket bigint) RETURNS boolean
LANGUAGE sql
RETURN CASE WHEN pg_try_advisory_lock_shared(ticket) THEN NOT pg_advisory_unlock_shared(ticket) ELSE true END;
COMMENT ON FUNCTION tsindex._relay_is_awaited IS 'Whether a session of this database holds the lock on a ticket.';

CREATE OR REPLACE FUNCTION tsindex._relay_clear() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    request_id uuid;
BEGIN
    FOR request_id IN
        SELECT id FROM tsindex._relay_requests WHERE NOT tsindex._relay_is_awaited(ticket) FOR UPDATE SKIP LOCKED
    LOOP
        DELETE FROM tsindex._relay_requests WHERE id = request_id;
        DELETE FROM tsindex._relay_messages WHERE request = request_id;
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._relay_clear IS 'Removes the requests whose callers were cancelled or have gone.';

-- The caller's side. The tables are nearly empty but may have many dead rows, so plans are held to index scans. No lock
-- is waited for long: the server could not see a deadlock that passes through dblink.

CREATE OR REPLACE FUNCTION tsindex._relay_post(request_id uuid, its_ticket bigint, its_signature text, encoded text)
RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '250ms' AS $$
DECLARE
    message constant bytea := decode(encoded, 'base64');
BEGIN
    -- Digests are compared, so that the time taken says nothing of the right signature.
    IF (sha256(textsend(its_signature))
        = sha256(textsend(tsindex._relay_sign(concat_ws(' ', 'message', request_id, its_ticket), message)))) IS NOT TRUE
    THEN
        PERFORM tsindex._fail('42501', 'the message does not have the signature of the relay', 'call tsindex.nearest');
    END IF;
    -- A copy of the database on another server has the same key, and its URL may still lead here.
    IF NOT tsindex._relay_is_awaited(its_ticket) THEN
        RETURN;
    END IF;
    INSERT INTO tsindex._relay_requests AS r VALUES (request_id, its_ticket, its_signature, 'posted')
    ON CONFLICT (id) DO UPDATE SET signature = its_signature, state = 'posted' WHERE r.state = 'collected';
    IF FOUND THEN
        PERFORM tsindex._relay_store(request_id, message);
        PERFORM pg_notify('tsindex_relay', request_id::text);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._relay_post IS
    'Leaves a signed message for a worker. Anyone may see the id of its request.';
GRANT EXECUTE ON FUNCTION tsindex._relay_post TO PUBLIC;

CREATE OR REPLACE FUNCTION tsindex._relay_collect(request_id uuid, its_signature text,
                                                  OUT outcome text, OUT reply bytea)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = '250ms' AS $$
DECLARE
    began constant timestamptz := clock_timestamp();
    next_check float8 := 0.01;
    waited float8; its_state text; its_worker uuid;
BEGIN
    LOOP
        SELECT state, worker INTO its_state, its_worker FROM tsindex._relay_requests
        WHERE id = request_id AND signature = its_signature;
        waited := date_part('epoch', clock_timestamp() - began);
        IF NOT FOUND THEN
            outcome := 'unreachable';
            RETURN;
        ELSIF its_state IN ('asked', 'answered') THEN
            outcome := its_state;
        -- Looking for the worker costs several times as much as looking for its reply.
        ELSIF waited > next_check THEN
            next_check := waited + 0.04;
            PERFORM FROM tsindex._searching_workers(clock_timestamp()) id WHERE its_worker IS NULL OR id = its_worker;
            outcome := CASE WHEN FOUND THEN NULL WHEN its_worker IS NULL THEN 'no worker' ELSE 'lost' END;
        END IF;
        EXIT WHEN outcome IS NOT NULL;
        -- Before PostgreSQL 17, the caller cannot be cancelled until this returns.
        IF waited > 0.1 THEN
            outcome := 'waiting';
            RETURN;
        END IF;
        -- The server rounds this up to a millisecond. It grows, so that many waiting callers leave the worker a core.
        PERFORM pg_sleep(0.0005 + waited / 40);
    END LOOP;
    IF outcome = 'asked' THEN
        UPDATE tsindex._relay_requests SET state = 'collected' WHERE id = request_id;
    ELSE
        DELETE FROM tsindex._relay_requests WHERE id = request_id;
    END IF;
    reply := tsindex._relay_remove(request_id);
    IF outcome IN ('no worker', 'lost') THEN
        reply := NULL;
        PERFORM tsindex._relay_clear();
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._relay_collect IS
    'Waits a moment for the reply to the message with this signature. The outcome is answered, asked, waiting, '
    'no worker, lost (its worker has gone) or unreachable (it was never posted here).';
GRANT EXECUTE ON FUNCTION tsindex._relay_collect TO PUBLIC;

-- The worker's side, which runs with the worker's own rights.

CREATE OR REPLACE FUNCTION tsindex._relay_take(request_id uuid, worker_id uuid) RETURNS bytea
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    UPDATE tsindex._relay_requests SET state = 'taken', worker = worker_id
    WHERE id = request_id AND state = 'posted' AND (worker IS NULL OR worker = worker_id);
    RETURN CASE WHEN FOUND THEN tsindex._relay_remove(request_id) END;
END $$;
COMMENT ON FUNCTION tsindex._relay_take IS 'The message that is posted in a request, unless another worker has that.';

CREATE OR REPLACE FUNCTION tsindex._relay_reply(request_id uuid, new_state text, message bytea) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    UPDATE tsindex._relay_requests SET state = new_state WHERE id = request_id AND state = 'taken';
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM tsindex._relay_store(request_id, message);
    RETURN true;
END $$;
COMMENT ON FUNCTION tsindex._relay_reply IS
    'Leaves a question or the answer for the caller, and says if it still waits.';
