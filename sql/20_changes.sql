-- Change capture. Every index and model has a watch; the watches over the same table, key and time share one set of
-- triggers, which append the stretches that each statement touched to a change table.

CREATE TABLE tsindex._sources (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    relation regclass NOT NULL,
    series text[] NOT NULL,
    time_column text,
    watches integer[] NOT NULL
);
CREATE UNIQUE INDEX _sources_columns ON tsindex._sources (relation, series, coalesce(time_column, ''));
COMMENT ON TABLE tsindex._sources IS 'Tables that carry triggers, and the watches for which those log changes.';

CREATE TABLE tsindex._watches (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source integer NOT NULL,
    relation regclass NOT NULL,
    series text[] NOT NULL,
    time_column text,
    columns text[] NOT NULL,
    fingerprint text
);
COMMENT ON TABLE tsindex._watches IS 'What each index and model reads, and the catalog fingerprint of its last refresh.';

-- No unique key and no foreign key, so writers never wait. Vacuum may not shrink it, since that locks it.
-- The token avoids random(), which a writer may have seeded.
CREATE TABLE tsindex._changes (
    watch integer NOT NULL,
    token bigint NOT NULL DEFAULT uuid_hash_extended(gen_random_uuid(), 0),
    changed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    keys text[],
    firsts bigint[],
    lasts bigint[]
) WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
ALTER TABLE tsindex._changes REPLICA IDENTITY FULL,
    ALTER keys SET STORAGE EXTERNAL, ALTER firsts SET STORAGE EXTERNAL, ALTER lasts SET STORAGE EXTERNAL;
CREATE INDEX _changes_watch ON tsindex._changes (watch);
COMMENT ON TABLE tsindex._changes IS
    'For each statement not yet refreshed, the first and last tick that it touched in each series. No keys means everything.';

CREATE VIEW tsindex._readable_watches WITH (security_barrier) AS
SELECT * FROM tsindex._watches
WHERE tsindex._may_select(relation, series || array_remove(ARRAY[time_column], NULL) || columns)
  AND NOT row_security_active(relation);
COMMENT ON VIEW tsindex._readable_watches IS
    'Watches whose columns the current role may read in every row. Copies of data are shown only through this.';

CREATE VIEW tsindex._readable_changes WITH (security_barrier) AS
SELECT * FROM tsindex._changes c WHERE EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = c.watch);
COMMENT ON VIEW tsindex._readable_changes IS 'The changes that the current role may see.';

CREATE FUNCTION tsindex._family(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT relation UNION SELECT relid FROM pg_partition_tree(relation)
                 UNION SELECT relid FROM pg_partition_ancestors(relation) ORDER BY 1);
END $$;
COMMENT ON FUNCTION tsindex._family IS 'Every table through which a statement can write rows of this one.';

CREATE FUNCTION tsindex._fingerprint(watch tsindex._watches) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    family regclass[] := ARRAY[watch.relation];
    member regclass; marks text; mark text; related boolean;
BEGIN
    SELECT relkind = 'p' OR relispartition,
           (SELECT string_agg(concat_ws(',', attname, attnum, atttypid, atttypmod), ';' ORDER BY attname) FROM pg_attribute
            WHERE attrelid = c.oid AND attname = ANY ((watch.series || watch.time_column || watch.columns)::name[]))
    INTO related, marks FROM pg_class c WHERE oid = watch.relation;
    IF related THEN
        family := tsindex._family(watch.relation);
    END IF;
    FOREACH member IN ARRAY family LOOP
        -- The xmins move when a trigger is disabled and enabled again, or a partition detached and attached again.
        -- The two file numbers differ when the table was rewritten after this snapshot, which then sees it empty.
        SELECT concat_ws(',', c.oid, relfilenode, links.marks) || triggers.marks INTO mark FROM pg_class c,
        LATERAL (SELECT string_agg(xmin::text, ',' ORDER BY tgname) AS marks FROM pg_trigger
                 WHERE tgrelid = c.oid AND tgname = ANY (tsindex._trigger_names(watch.source))
                   AND tgenabled = CASE WHEN tgtype & 1 = 1 THEN 'R' ELSE 'A' END::"char"
                 HAVING count(*) = CASE c.relkind WHEN 'r' THEN 5 ELSE 4 END) triggers,
        LATERAL (SELECT string_agg(xmin::text, ',') AS marks FROM pg_inherits WHERE inhrelid = c.oid) links
        WHERE c.oid = member AND relpersistence = 'p' AND relfilenode = coalesce(pg_relation_filenode(member), 0)
          AND relispartition = (links.marks IS NOT NULL)
          AND (relkind = 'p' OR NOT relhassubclass OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid));
        marks := marks || ';' || mark;
    END LOOP;
    RETURN encode(sha256(textsend(marks)), 'hex');
END $$;
COMMENT ON FUNCTION tsindex._fingerprint IS
    'Changes whenever rows may have changed without the triggers seeing it. NULL while they still may.';

CREATE FUNCTION tsindex._claim(watch_id integer, OUT key text, OUT start bigint, OUT stop bigint) RETURNS SETOF record
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watch tsindex._watches;
    fingerprint_now text;
BEGIN
    SELECT * INTO watch FROM tsindex._readable_watches WHERE id = watch_id;
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42501', format('role "%s" cannot read every row of the table', current_user),
                              'refresh as a role that may select its columns and is not subject to row security');
    END IF;
    -- A snapshot older than the triggers lacks rows that they never saw, so it leaves the watch dirty.
    IF current_setting('tsindex.snapshot_predates_triggers', true) IS DISTINCT FROM 'on' THEN
        fingerprint_now := tsindex._fingerprint(watch);
    END IF;
    IF (fingerprint_now = watch.fingerprint) IS NOT TRUE THEN
        UPDATE tsindex._watches SET fingerprint = fingerprint_now WHERE id = watch_id;
        RETURN NEXT;
    END IF;
    RETURN QUERY
    WITH taken AS (DELETE FROM tsindex._changes c WHERE c.watch = watch_id RETURNING *)
    SELECT NULL, NULL::bigint, NULL::bigint WHERE EXISTS (SELECT FROM taken WHERE keys IS NULL)
    UNION ALL
    SELECT k, lower(span), upper(span)
    FROM (SELECT k, unnest(range_agg(int8range(f, l + 1))) AS span
          FROM taken, unnest(keys, firsts, lasts) c(k, f, l) GROUP BY k) merged;
END $$;
COMMENT ON FUNCTION tsindex._claim IS
    'Takes a watch''s changes as disjoint ranges of ticks. A row of NULLs means everything. Read the table after this, in the same transaction.';
