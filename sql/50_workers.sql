-- The heartbeats of the workers, which are the processes of `tsindex serve` and `tsindex refresh --every`.
--
-- The table is unlogged, so that a heartbeat costs no WAL. A standby cannot read it, and so knows of no worker.

CREATE UNLOGGED TABLE IF NOT EXISTS tsindex._workers (
    id uuid PRIMARY KEY,
    heartbeat_at timestamptz NOT NULL,
    backend integer
);
COMMENT ON TABLE tsindex._workers IS
    'Recent heartbeats. A worker that answers searches gives the process id of a connection that ends when it does.';

CREATE OR REPLACE FUNCTION tsindex._record_heartbeat(worker uuid, its_backend integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM tsindex._check_privilege('refresh', 'run a worker');
    INSERT INTO tsindex._workers VALUES (worker, clock_timestamp(), its_backend)
    ON CONFLICT (id) DO UPDATE SET heartbeat_at = excluded.heartbeat_at, backend = excluded.backend;
    DELETE FROM tsindex._workers WHERE id IN (
        SELECT id FROM tsindex._workers WHERE heartbeat_at < now() - interval '1 min' FOR UPDATE SKIP LOCKED);
END $$;
COMMENT ON FUNCTION tsindex._record_heartbeat IS 'Records a heartbeat, and removes the old ones.';

CREATE OR REPLACE FUNCTION tsindex._last_heartbeat() RETURNS timestamptz
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT max(heartbeat_at) FROM tsindex._workers);
END $$;
COMMENT ON FUNCTION tsindex._last_heartbeat IS 'When any worker last showed that it was alive.';
GRANT EXECUTE ON FUNCTION tsindex._last_heartbeat TO PUBLIC;

CREATE OR REPLACE FUNCTION tsindex._searching_workers(at timestamptz) RETURNS SETOF uuid
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF pg_is_in_recovery() THEN
        RETURN;
    END IF;
    -- A worker that is killed loses its connection at once. The heartbeat catches one that is frozen or cut off.
    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY SELECT id FROM tsindex._workers
                 WHERE backend IS NOT NULL AND heartbeat_at > at - interval '5 s'
                   AND EXISTS (SELECT FROM pg_stat_get_activity(backend) JOIN pg_database d ON d.oid = datid
                               WHERE datname = current_database());
END $$;
COMMENT ON FUNCTION tsindex._searching_workers IS 'The workers that answer searches from SQL, as of a recent time.';
GRANT EXECUTE ON FUNCTION tsindex._searching_workers TO PUBLIC;
