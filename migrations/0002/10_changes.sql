-- The next refresh rewrites each trigger function, since its format is still 1. Each table then gets the trigger
-- that counts its statements. A partitioned one also gets those that follow MERGE, and is read again whole.
ALTER TABLE tsindex._sources ADD format integer NOT NULL DEFAULT 1, ADD time_unit text;
DROP INDEX tsindex._sources_columns;
ALTER TABLE tsindex._watches ADD derivation jsonb NOT NULL DEFAULT '{}';
ALTER TABLE tsindex._changes ADD operation "char" NOT NULL DEFAULT 'D',
    ADD writer bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    ADD writer_snapshot text NOT NULL DEFAULT pg_current_snapshot()::text;
DROP INDEX tsindex._changes_watch;
