-- Noticing, from the catalog, the changes that no trigger sees: rewrites, restores, partitions that come and go, and
-- writes while a trigger was off. A search inside a running statement can see another kind, that statement's rows.
--
-- Each table has a signature, which changes when such a thing happens to it. A watch records the signatures of its
-- table's family as its members, and a digest of them as its fingerprint. The ticks that a member can hold are unseen
-- when its signature has changed, and are read again from the table.

CREATE OR REPLACE FUNCTION tsindex._type_signature(type oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN typbasetype <> 0 THEN tsindex._type_signature(typbasetype)
                        ELSE concat(type::regtype, ARRAY(SELECT (e.oid, enumlabel) FROM pg_enum e
                                                         WHERE enumtypid = type ORDER BY e.oid)) END
            FROM pg_type WHERE oid = type);
END $$;
COMMENT ON FUNCTION tsindex._type_signature IS
    'The name and labels of a user''s type. Renaming a label changes keys without a write.';

CREATE OR REPLACE FUNCTION tsindex._catalog_outdates_snapshot(watch tsindex._watches) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH family AS (SELECT unnest(tsindex._family(watch.relation)) AS member)
    SELECT EXISTS (SELECT FROM family JOIN pg_trigger t ON tgrelid = member JOIN pg_proc p ON p.oid = tgfoid
                   WHERE tgname = ANY (watch.triggers)
                     AND least(age(t.xmax), age(p.xmax)) <= age(pg_snapshot_xmin(pg_current_snapshot())::xid))
        -- Having altered a table after another did, this transaction sees both its snapshot's row and its own.
        OR EXISTS (SELECT FROM family JOIN pg_class ON oid = member GROUP BY oid HAVING count(*) > 1)
$$;
COMMENT ON FUNCTION tsindex._catalog_outdates_snapshot IS
    'Whether the triggers and tables that this snapshot shows may no longer be those that it writes to.';

CREATE OR REPLACE FUNCTION tsindex._trigger_versions(member regclass, triggers name[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    kind constant text := tsindex._table_kind(member);
    -- Without owning the table, tsindex can make only ordinary triggers, which some writers skip.
    may_be_ordinary constant boolean := CASE
        WHEN EXISTS (SELECT FROM pg_class WHERE oid = member AND pg_has_role(tsindex._owner(), relowner, 'USAGE'))
        THEN false ELSE tsindex._writer_that_skips_triggers(member) IS NULL END;
    versions text;
BEGIN
    -- The last two log nothing, so a table that lacks them, as in format 1, has missed no change.
    SELECT array_agg(t.xmin ORDER BY place) INTO versions FROM tsindex._triggers(0)
    LEFT JOIN pg_trigger t ON tgrelid = member AND tgname = triggers[place]
        AND (tgenabled::text = left(firing, 1) OR tgenabled = 'O' AND may_be_ordinary)
    WHERE kind = ANY (kinds) AND place <= 14 HAVING every(t.oid IS NOT NULL);
    IF kind = 'chunk' THEN
        -- TimescaleDB reads a chunk by its latest status, so compressing it again hides rows from older snapshots.
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') AND EXISTS (
            SELECT FROM _timescaledb_catalog.chunk c
            WHERE c.relid = member AND age(c.xmax) <= age(pg_snapshot_xmin(pg_current_snapshot())::xid)) THEN
            RETURN NULL;
        END IF;
        -- Truncating a compressed chunk may replace only the file of its compressed rows.
        RETURN versions || (SELECT concat(' ', min(relfilenode)) FROM _timescaledb_catalog.compression_settings s
                            JOIN pg_class c ON c.oid = s.compress_relid WHERE s.relid = member
                            HAVING every(relfilenode IS NOT DISTINCT FROM pg_relation_filenode(c.oid)) IS NOT FALSE);
    END IF;
    RETURN versions;
END $$;
COMMENT ON FUNCTION tsindex._trigger_versions IS
    'The versions of the triggers that a table of its kind needs. NULL if one is not enabled.';

-- As a set-returning function with no SET clause, this is inlined into the query that calls it.
CREATE OR REPLACE FUNCTION tsindex._table_signature(member regclass, used name[], triggers name[])
RETURNS TABLE (mark text, is_alone boolean, schema oid)
LANGUAGE sql STABLE BEGIN ATOMIC
    -- The xmins move when a trigger is disabled and enabled again, or a partition detached and attached again.
    -- The two file numbers differ when the table was rewritten after this snapshot, which then sees it empty.
    -- Every search asks this, so the usual triggers are counted here, and only other cases pay for a call.
    SELECT CASE WHEN relpersistence = 'p' AND relfilenode = coalesce(pg_relation_filenode(member), 0)
           THEN concat(oid, ' ', relfilenode, ' ') || (
                CASE WHEN (relkind = 'p' OR NOT relhassubclass OR NOT tsindex._has_children(member))
                      AND cardinality(enabled) = CASE WHEN relkind = 'p' THEN 6 WHEN relispartition THEN 8 ELSE 5 END
                      AND cardinality(attached) = relispartition::integer
                THEN enabled::text
                WHEN cardinality(attached) >= relispartition::integer
                THEN tsindex._trigger_versions(member, triggers) END)
             || concat(' ', attached, ' ', ARRAY(
                SELECT concat_ws(' ', attname, attnum, atttypid, atttypmod,
                                 CASE WHEN atttypid >= 16384 THEN tsindex._type_signature(atttypid) END)
                FROM pg_attribute WHERE attrelid = member AND attnum > 0 AND attname = ANY (used) ORDER BY attnum)) END,
           relkind = 'r' AND NOT relispartition AND NOT relhassubclass, relnamespace
    FROM (SELECT oid, relkind, relnamespace, relpersistence, relfilenode, relhassubclass, relispartition,
                 ARRAY(SELECT xmin FROM pg_trigger
                       WHERE tgrelid = member AND tgname = ANY (
                             CASE WHEN relkind = 'r' AND NOT relispartition THEN triggers[:5] ELSE triggers[:10] END)
                         AND tgenabled = CASE WHEN tgname = triggers[5] THEN 'R'::"char" ELSE 'A' END
                       ORDER BY tgname) AS enabled,
                 ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = member) AS attached
          FROM pg_class WHERE oid = member OFFSET 0) c;
END;
COMMENT ON FUNCTION tsindex._table_signature IS
    'Text that starts with a table''s OID and changes when rows may have changed unseen. NULL while they still may.';

CREATE OR REPLACE FUNCTION tsindex._may_have_unlogged_writes(watch tsindex._watches, family regclass[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- Logical replication fires no statement trigger, so its writes are not counted. Nor are those to a table whose
    -- counting trigger is missing or disabled. A chunk needs none.
    RETURN coalesce(current_setting(tsindex._unlogged_writes_setting(watch.source), true), '') NOT IN ('', '0')
        OR current_setting('session_replication_role') = 'replica'
        OR EXISTS (SELECT FROM pg_class c
                   WHERE oid = ANY (family) AND (oid = watch.relation OR relispartition OR relkind = 'p')
                     AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = ANY (watch.triggers[15:])
                                       AND tgenabled IN ('A', 'O') OFFSET 0));
END $$;
COMMENT ON FUNCTION tsindex._may_have_unlogged_writes IS
    'Whether a statement of this transaction may be writing to a watch''s table, and not yet have logged its rows.';

CREATE OR REPLACE FUNCTION tsindex._sees_running_statement() RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    callers text;
BEGIN
    IF pg_trigger_depth() > 0 THEN
        RETURN true;
    END IF;
    -- The stack names the functions of PostgreSQL's own languages. One in any other may be a caller unnamed.
    GET DIAGNOSTICS callers = PG_CONTEXT;
    callers := translate(regexp_replace(callers, '\mtsindex[.]\w+', '', 'g'), '"', '');
    RETURN EXISTS (
        SELECT FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        WHERE p.oid >= 16384 AND provolatile = 'v' AND prokind = 'f' AND pronamespace <> 'tsindex'::regnamespace
          AND lanname NOT IN ('c', 'internal')
          AND (lanname !~ '^(sql|plpgsql|plpython|plperl|pltcl)' OR strpos(callers, translate(proname, '"', '')) > 0
               AND callers ~ ('\W' || regexp_replace(translate(proname, '"', ''), '\W', '.', 'g') || '(\W|$)')));
END $$;
COMMENT ON FUNCTION tsindex._sees_running_statement IS
    'Whether a trigger or a volatile function is among the callers. Any other shares the snapshot of the running '
    'statement, which hides that statement''s own rows.';

CREATE OR REPLACE FUNCTION tsindex._family_signatures(watch tsindex._watches)
RETURNS TABLE (member regclass, signature text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
AS $$
DECLARE
    family constant regclass[] := tsindex._family(watch.relation);
    untracked regclass[] := '{}';
BEGIN
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        -- A transaction's own writes fire the latest triggers, whatever its snapshot shows.
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
           AND tsindex._catalog_outdates_snapshot(watch) THEN
            untracked := family;
        ELSIF tsindex._may_have_unlogged_writes(watch, family) AND tsindex._sees_running_statement() THEN
            untracked := ARRAY(
                SELECT relation FROM pg_locks
                WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock' AND relation = ANY (family)
                  AND tsindex._table_kind(relation) IN ('plain', 'leaf', 'chunk'));
        END IF;
    END IF;
    RETURN QUERY SELECT relation, coalesce(CASE WHEN relation <> ALL (untracked) THEN m.mark END,
                                           'untracked ' || relation::oid)
                 FROM unnest(family) relation
                 LEFT JOIN tsindex._table_signature(relation, watch.used, watch.triggers) m ON true;
END $$;
COMMENT ON FUNCTION tsindex._family_signatures IS
    'The signature of each member of a watch''s family, or "untracked" and its OID if it has none.';

CREATE OR REPLACE FUNCTION tsindex._digest(signatures text[]) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE count(*) WHEN 1 THEN min(signature)
                   ELSE encode(sha256(convert_to(string_agg(signature, ' ' ORDER BY signature COLLATE "C"),
                                                 getdatabaseencoding())), 'hex') END
            FROM unnest(signatures) signature HAVING every(signature NOT LIKE 'untracked%'));
END $$;
COMMENT ON FUNCTION tsindex._digest IS
    'The fingerprint of a family: a lone table''s signature, or a hash of them all. NULL if a member is untracked.';

CREATE OR REPLACE FUNCTION tsindex._fingerprint(watch tsindex._watches) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN tsindex._digest(ARRAY(SELECT signature FROM tsindex._family_signatures(watch)));
END $$;
COMMENT ON FUNCTION tsindex._fingerprint IS 'The present fingerprint of a watch''s table.';

CREATE OR REPLACE FUNCTION tsindex._time_bounds(watch tsindex._watches, member regclass) RETURNS int8range
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET extra_float_digits = 1 AS $$
DECLARE
    limits text[]; ticks bigint[] := ARRAY[NULL, NULL]; tick bigint; sql jsonb;
BEGIN
    SELECT regexp_match(pg_get_expr(relpartbound, c.oid),
                        '^FOR VALUES FROM [(]''?([^'']*)''?[)] TO [(]''?([^'']*)''?[)]$') INTO limits
    FROM pg_partition_ancestors(member) WITH ORDINALITY up(relid, height)
    JOIN pg_class c ON c.oid = relid JOIN pg_inherits ON inhrelid = c.oid
    JOIN pg_partitioned_table ON partrelid = inhparent
    JOIN pg_attribute ON attrelid = inhparent AND attnum = partattrs[0]
    WHERE partnatts = 1 AND attname = watch.time_column ORDER BY height LIMIT 1;
    IF limits IS NULL AND tsindex._table_kind(member) = 'chunk' THEN
        limits := tsindex._chunk_limits(member, watch.time_column);
    END IF;
    FOR side IN 1 .. coalesce(cardinality(limits), 0) LOOP
        sql := coalesce(sql, tsindex._describe_time(watch.relation, watch.time_column,
                                                    watch.derivation ->> 'time_unit'));
        EXECUTE format('SELECT %s FROM (SELECT $1::%s AS %I) t WHERE %s',
                       sql ->> 'tick', sql ->> 'time_column_type', watch.time_column, sql ->> 'has_time')
        INTO tick USING nullif(nullif(limits[side], 'MINVALUE'), 'MAXVALUE');
        ticks[side] := tick;
    END LOOP;
    RETURN int8range(ticks[1], ticks[2], '[]');
EXCEPTION WHEN numeric_value_out_of_range THEN
    -- The last chunk that an integer column can have ends past the column's own range.
    RETURN int8range(ticks[1], NULL);
END $$;
COMMENT ON FUNCTION tsindex._time_bounds IS
    'The ticks that a partition can hold, which are all of them unless it is a range of time.';

CREATE OR REPLACE FUNCTION tsindex._ticks_by_member(watch tsindex._watches) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    -- An untracked member keeps its name when it is attached again with other bounds, so those are read each time.
    SELECT jsonb_object_agg(signature, coalesce(CASE WHEN signature NOT LIKE 'untracked%'
                                                     THEN watch.members ->> signature END,
                                                tsindex._time_bounds(watch, member)::text))
    FROM tsindex._family_signatures(watch)
$$;
COMMENT ON FUNCTION tsindex._ticks_by_member IS 'The ticks that each member of the family can hold, by its signature.';

CREATE OR REPLACE FUNCTION tsindex._ticks_between(earlier jsonb, present jsonb) RETURNS int8multirange
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN earlier IS NULL THEN '{(,)}' ELSE coalesce(range_agg(value::int8range), '{}') END
    FROM (SELECT value FROM jsonb_each_text(earlier) WHERE key LIKE 'untracked%' OR NOT present ? key
          UNION ALL
          -- A partition that was made ahead of time has brought no rows.
          SELECT value FROM jsonb_each_text(present)
          WHERE (key LIKE 'untracked%' OR NOT earlier ? key)
            AND NOT tsindex._holds_no_rows(substring(key FROM '[0-9]+')::oid)) changed
$$;
COMMENT ON FUNCTION tsindex._ticks_between IS
    'The ticks at which rows may have changed unseen between two states of a family''s members.';

CREATE OR REPLACE FUNCTION tsindex._unlogged_ticks(watch tsindex._watches) RETURNS int8multirange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF watch.members IS NULL THEN
        RETURN '{(,)}';
    ELSIF tsindex._fingerprint(watch) = watch.fingerprint THEN
        RETURN '{}';
    END IF;
    RETURN tsindex._ticks_between(watch.members, tsindex._ticks_by_member(watch));
END $$;
COMMENT ON FUNCTION tsindex._unlogged_ticks IS
    'The ticks at which any series may have changed unseen since the last refresh.';
