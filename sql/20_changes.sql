-- The log of changes to users' tables.
--
-- A watch is the subscription of one index or model to a table. A source is a table with its series and time columns.
-- The watches of one source share its triggers, which append the ranges of ticks that each statement touched to the
-- change table. A refresh claims those rows.

CREATE TABLE IF NOT EXISTS tsindex._sources (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    relation regclass NOT NULL,
    series text[] NOT NULL,
    time_column text,
    watches integer[] NOT NULL,
    types regtype[],
    format integer NOT NULL DEFAULT 1,
    time_unit text
);
CREATE UNIQUE INDEX IF NOT EXISTS _sources_columns
ON tsindex._sources (relation, series, coalesce(time_column, ''), coalesce(time_unit, ''));
COMMENT ON TABLE tsindex._sources IS
    'The tables that carry triggers, with the watches, column types and format for which those were written.';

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
    members jsonb,
    derivation jsonb NOT NULL DEFAULT '{}'
);
COMMENT ON TABLE tsindex._watches IS
    'What each index and model reads, and the state of its table and partitions at its last refresh.';
COMMENT ON COLUMN tsindex._watches.used IS
    'Every column that is read, in any way. Like the names of the triggers, it is kept ready for each search.';

-- It has no unique key, so writers never wait for each other. Vacuum may not shrink it, since that locks it.
CREATE TABLE IF NOT EXISTS tsindex._changes (
    watch integer NOT NULL,
    token bigint NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    keys text[] COLLATE "C",
    starts bigint[],
    lengths bigint[],
    operation "char" NOT NULL DEFAULT 'D',
    writer bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    writer_snapshot text NOT NULL DEFAULT pg_current_snapshot()::text
) WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
ALTER TABLE tsindex._changes REPLICA IDENTITY FULL,
    ALTER keys SET STORAGE EXTERNAL, ALTER starts SET STORAGE EXTERNAL, ALTER lengths SET STORAGE EXTERNAL;
CREATE INDEX IF NOT EXISTS _changes_writer ON tsindex._changes (watch, writer, token);
COMMENT ON TABLE tsindex._changes IS
    'For each statement not yet refreshed, a random token and the ticks that it touched. One length may serve all '
    'keys. A row with no keys means that everything changed.';
COMMENT ON COLUMN tsindex._changes.operation IS 'The first letter of INSERT, UPDATE, DELETE or TRUNCATE.';
COMMENT ON COLUMN tsindex._changes.writer_snapshot IS
    'Which transactions had ended when the writer logged this. sql/27_bookmarks.sql says what that is for.';

CREATE OR REPLACE FUNCTION tsindex._check_key_columns(relation regclass, series text[], time_column text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM tsindex._fail('42703', format('table %s has no column "%s"', relation, name),
        format('if it has been renamed, give its new name as %s to alter_index or alter_model',
               CASE name WHEN time_column THEN 'time (in SQL, time_column)' ELSE 'series' END))
    FROM unnest(series || time_column) name
    WHERE name IS NOT NULL AND EXISTS (SELECT FROM pg_class WHERE oid = relation)
      AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attname = name::name OFFSET 0);
END $$;
COMMENT ON FUNCTION tsindex._check_key_columns IS 'Says what to do if a table has lost a series or time column.';

CREATE OR REPLACE FUNCTION tsindex._describe_watch(watch tsindex._watches, width integer DEFAULT NULL) RETURNS jsonb
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT tsindex._check_key_columns(watch.relation, watch.series, watch.time_column);
    SELECT tsindex._describe(watch.relation, watch.series, watch.time_column, watch.columns, width, watch.derivation);
END;
COMMENT ON FUNCTION tsindex._describe_watch IS 'The pieces of SQL that read what a watch follows.';

CREATE OR REPLACE FUNCTION tsindex._change_ranges(keys text[], starts bigint[], lengths bigint[], period bigint)
RETURNS TABLE (key text, start bigint, stop bigint)
LANGUAGE sql IMMUTABLE BEGIN ATOMIC
    SELECT k, min(s), max(s + coalesce(l, lengths[1])) FROM unnest(keys, starts, lengths) c(k, s, l)
    WHERE k IS NOT NULL GROUP BY k, s / period;
END;
COMMENT ON FUNCTION tsindex._change_ranges IS
    'The ticks that one change spans in each of its series, within each such period or, given NULL, in all.';

CREATE OR REPLACE VIEW tsindex._readable_watches WITH (security_barrier) AS
SELECT * FROM tsindex._watches
WHERE tsindex._may_select((SELECT relnamespace FROM pg_class WHERE oid = relation LIMIT 1), relation, used)
  AND tsindex._sees_every_row(relation);
COMMENT ON VIEW tsindex._readable_watches IS
    'The watches whose columns the current role may read in every row. Copies of data are shown only through this.';

CREATE OR REPLACE VIEW tsindex._readable_changes WITH (security_barrier) AS
SELECT * FROM tsindex._changes c WHERE EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = c.watch);
COMMENT ON VIEW tsindex._readable_changes IS 'The changes that the current role may see.';

CREATE OR REPLACE FUNCTION tsindex._claim_changes(watch_id integer, period bigint)
RETURNS TABLE (key text, start bigint, stop bigint, kind text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watch tsindex._watches;
    unseen int8multirange; new_fingerprint text; new_members jsonb;
BEGIN
    SELECT * INTO watch FROM tsindex._readable_watches WHERE id = watch_id;
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42501', format('role "%s" cannot read every row of the table', current_user),
            'grant it SELECT on the columns and, under row security, BYPASSRLS or a policy USING (true)');
    END IF;
    PERFORM tsindex._lock_for_reading(watch.relation);
    IF (tsindex._fingerprint(watch) = watch.fingerprint) IS NOT TRUE THEN
        -- The catalog is read once, so that what is recorded is what was compared.
        new_members := tsindex._ticks_by_member(watch);
        new_fingerprint := tsindex._digest(ARRAY(SELECT jsonb_object_keys(new_members)));
        unseen := tsindex._ticks_between(watch.members, new_members);
        -- A snapshot older than the triggers lacks rows that they never saw, so it leaves everything unseen. So do
        -- triggers that were written for other types.
        IF current_setting('tsindex.snapshot_predates_triggers', true) = 'on'
           OR NOT tsindex._capture_fits(watch.source) THEN
            new_fingerprint := NULL;
            new_members := NULL;
        END IF;
        UPDATE tsindex._watches SET fingerprint = new_fingerprint, members = new_members WHERE id = watch_id;
        RETURN QUERY SELECT NULL, lower(span), upper(span), 'changed' FROM unnest(unseen) span;
    END IF;
    RETURN QUERY
    WITH taken AS (DELETE FROM tsindex._changes c WHERE c.watch = watch_id RETURNING *)
    SELECT NULL, NULL::bigint, NULL::bigint, 'deleted' WHERE EXISTS (SELECT FROM taken WHERE keys IS NULL)
    UNION ALL
    SELECT series, lower(span), upper(span), kinds.name
    FROM (SELECT s.key, range_agg(int8range(s.start, s.stop)),
                 range_agg(int8range(s.start, s.stop)) FILTER (WHERE operation <> 'I'),
                 range_agg(int8range(s.start, s.stop)) FILTER (WHERE operation = 'D')
          FROM taken, tsindex._change_ranges(keys, starts, lengths, period) s GROUP BY s.key ORDER BY s.key
         ) merged (series, changed, erased, deleted),
         LATERAL (VALUES ('changed', changed), ('erased', erased), ('deleted', deleted)) kinds (name, spans),
         unnest(spans) span;
END $$;
COMMENT ON FUNCTION tsindex._claim_changes IS
    'Takes a watch''s changes as disjoint ranges of ticks. No key means every series, and no ticks all time. The '
    'ranges of updates and deletes come again as "erased", and those of deletes and TRUNCATE as "deleted". Read the '
    'table after this, in the same transaction. The period is that of tsindex._change_ranges.';
