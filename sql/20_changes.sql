-- Change capture. Every index and model has a watch; the watches over the same table, key and time share one set of
-- triggers, which append the stretches that each statement touched to a change table.

CREATE TABLE IF NOT EXISTS tsindex._sources (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    relation regclass NOT NULL,
    series text[] NOT NULL,
    time_column text,
    watches integer[] NOT NULL,
    types regtype[]
);
CREATE UNIQUE INDEX IF NOT EXISTS _sources_columns ON tsindex._sources (relation, series, coalesce(time_column, ''));
COMMENT ON TABLE tsindex._sources IS 'Tables that carry triggers, with the watches and the column types for which those were written.';

CREATE TABLE IF NOT EXISTS tsindex._watches (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source integer NOT NULL,
    relation regclass NOT NULL,
    series text[] NOT NULL,
    time_column text,
    columns text[] NOT NULL,
    used name[] NOT NULL,
    triggers name[] NOT NULL,
    fingerprint text,
    members jsonb
);
COMMENT ON TABLE tsindex._watches IS
    'What each index and model reads, and the state of its table and partitions at its last refresh.';
COMMENT ON COLUMN tsindex._watches.used IS 'The series, time and other columns together. Like the names of the triggers, it is kept ready for each search.';

-- No unique key and no foreign key, so writers never wait. Vacuum may not shrink it, since that locks it.
CREATE TABLE IF NOT EXISTS tsindex._changes (
    watch integer NOT NULL,
    token bigint NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    keys text[] COLLATE "C",
    starts bigint[],
    lengths bigint[]
) WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
ALTER TABLE tsindex._changes REPLICA IDENTITY FULL,
    ALTER keys SET STORAGE EXTERNAL, ALTER starts SET STORAGE EXTERNAL, ALTER lengths SET STORAGE EXTERNAL;
CREATE INDEX IF NOT EXISTS _changes_watch ON tsindex._changes (watch);
COMMENT ON TABLE tsindex._changes IS
    'For each statement not yet refreshed, a random token and the ticks that it touched. One length may serve all keys. No keys means everything.';

CREATE OR REPLACE FUNCTION tsindex._stretches(keys text[], starts bigint[], lengths bigint[]) RETURNS TABLE (key text, start bigint, stop bigint)
LANGUAGE sql IMMUTABLE BEGIN ATOMIC
    SELECT k, min(s), max(s + coalesce(l, lengths[1])) FROM unnest(keys, starts, lengths) c(k, s, l) WHERE k IS NOT NULL GROUP BY k;
END;
COMMENT ON FUNCTION tsindex._stretches IS 'The ticks that one change spans in each of its series.';

CREATE OR REPLACE VIEW tsindex._readable_watches WITH (security_barrier) AS
SELECT * FROM tsindex._watches
WHERE tsindex._may_select((SELECT relnamespace FROM pg_class WHERE oid = relation LIMIT 1), relation, used) AND NOT row_security_active(relation);
COMMENT ON VIEW tsindex._readable_watches IS
    'Watches whose columns the current role may read in every row. Copies of data are shown only through this.';

CREATE OR REPLACE VIEW tsindex._readable_changes WITH (security_barrier) AS
SELECT * FROM tsindex._changes c WHERE EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = c.watch);
COMMENT ON VIEW tsindex._readable_changes IS 'The changes that the current role may see.';

CREATE OR REPLACE FUNCTION tsindex._claim(watch_id integer, OUT key text, OUT start bigint, OUT stop bigint) RETURNS SETOF record
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watch tsindex._watches;
    unseen int8multirange;
BEGIN
    SELECT * INTO watch FROM tsindex._readable_watches WHERE id = watch_id;
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42501', format('role "%s" cannot read every row of the table', current_user),
                              'refresh as a role that may select its columns and is not subject to row security');
    END IF;
    PERFORM tsindex._hold(watch.relation);
    -- One statement, so that what is recorded is what was compared. A snapshot older than the triggers lacks rows
    -- that they never saw, so it leaves everything unseen. So do triggers written for other types.
    SELECT tsindex._unseen(watch), tsindex._fingerprint(watch), tsindex._members(watch) INTO unseen, watch.fingerprint, watch.members;
    IF current_setting('tsindex.snapshot_predates_triggers', true) = 'on' OR NOT tsindex._capture_fits(watch.source) THEN
        watch.fingerprint := NULL;
        watch.members := NULL;
    END IF;
    IF unseen <> '{}' THEN
        UPDATE tsindex._watches SET fingerprint = watch.fingerprint, members = watch.members WHERE id = watch_id;
        RETURN QUERY SELECT NULL, lower(span), upper(span) FROM unnest(unseen) span;
    END IF;
    RETURN QUERY
    WITH taken AS (DELETE FROM tsindex._changes c WHERE c.watch = watch_id RETURNING *)
    SELECT NULL, NULL::bigint, NULL::bigint WHERE EXISTS (SELECT FROM taken WHERE keys IS NULL)
    UNION ALL
    SELECT series, lower(span), upper(span)
    FROM (SELECT s.key, unnest(range_agg(int8range(s.start, s.stop))) FROM taken, tsindex._stretches(keys, starts, lengths) s
          GROUP BY s.key ORDER BY s.key) merged(series, span);
END $$;
COMMENT ON FUNCTION tsindex._claim IS
    'Takes a watch''s changes as disjoint ranges of ticks. No key means every series, and no ticks all time. Read the table after this, in the same transaction.';
