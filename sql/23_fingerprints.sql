-- Noticing, from the catalog, the changes that no trigger sees: rewrites, restores, partitions that come and go, and
-- writes while a trigger was off.

CREATE OR REPLACE FUNCTION tsindex._type_mark(type oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN typbasetype <> 0 THEN tsindex._type_mark(typbasetype) ELSE
                concat(type::regtype, ARRAY(SELECT (e.oid, enumlabel) FROM pg_enum e WHERE enumtypid = type ORDER BY e.oid)) END
            FROM pg_type WHERE oid = type);
END $$;
COMMENT ON FUNCTION tsindex._type_mark IS 'The name and labels of a user''s type. Renaming a label changes keys without a write.';

CREATE OR REPLACE FUNCTION tsindex._catalog_moved_on(watch tsindex._watches) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
                   WHERE tgrelid = ANY (tsindex._family(watch.relation)) AND tgname = ANY (watch.triggers)
                     AND least(age(t.xmax), age(p.xmax)) <= age(pg_snapshot_xmin(pg_current_snapshot())::xid))
        -- Having altered a table after another did, this transaction sees both its snapshot's row and its own.
        OR EXISTS (SELECT FROM pg_class WHERE oid = ANY (tsindex._family(watch.relation)) GROUP BY oid HAVING count(*) > 1)
$$;
COMMENT ON FUNCTION tsindex._catalog_moved_on IS 'Whether the triggers and tables that this snapshot shows may no longer be those that it writes to.';

-- As a set-returning function with no SET clause, it becomes part of the query that calls it.
CREATE OR REPLACE FUNCTION tsindex._mark(member regclass, used name[], triggers name[]) RETURNS TABLE (mark text, is_alone boolean, schema oid)
LANGUAGE sql STABLE BEGIN ATOMIC
    -- The xmins move when a trigger is disabled and enabled again, or a partition detached and attached again.
    -- The two file numbers differ when the table was rewritten after this snapshot, which then sees it empty.
    SELECT CASE WHEN relpersistence = 'p' AND relfilenode = coalesce(pg_relation_filenode(member), 0)
                 AND (relkind = 'p' OR NOT relhassubclass OR NOT tsindex._has_heirs(member))
                 AND cardinality(armed) = CASE relkind WHEN 'r' THEN 5 ELSE 4 END
                 AND cardinality(attached) = relispartition::integer
           THEN concat_ws(' ', oid, relfilenode, armed, attached, ARRAY(
                SELECT concat_ws(' ', attname, attnum, atttypid, atttypmod, CASE WHEN atttypid >= 16384 THEN tsindex._type_mark(atttypid) END)
                FROM pg_attribute WHERE attrelid = member AND attnum > 0 AND attname = ANY (used) ORDER BY attnum)) END,
           relkind = 'r' AND NOT relispartition, relnamespace
    FROM (SELECT oid, relkind, relnamespace, relpersistence, relfilenode, relhassubclass, relispartition,
                 ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = member AND tgname = ANY (triggers)
                       AND tgenabled = CASE WHEN tgtype & 1 = 1 THEN 'R'::"char" ELSE 'A' END ORDER BY tgname) AS armed,
                 ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = member) AS attached
          FROM pg_class WHERE oid = member OFFSET 0) c;
END;
COMMENT ON FUNCTION tsindex._mark IS
    'Text that starts with a table''s OID and changes when rows may have changed unseen. NULL while they still may.';

CREATE OR REPLACE FUNCTION tsindex._marks(watch tsindex._watches) RETURNS TABLE (member regclass, mark text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    trusted boolean := true;
BEGIN
    -- A transaction's own writes fire the latest triggers, whatever its snapshot shows.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') AND pg_current_xact_id_if_assigned() IS NOT NULL THEN
        trusted := NOT tsindex._catalog_moved_on(watch);
    END IF;
    RETURN QUERY SELECT relation, CASE WHEN trusted THEN m.mark END FROM unnest(tsindex._family(watch.relation)) relation
                 LEFT JOIN tsindex._mark(relation, watch.used, watch.triggers) m ON true;
END $$;
COMMENT ON FUNCTION tsindex._marks IS 'The mark of each member of a watch''s family.';

CREATE OR REPLACE FUNCTION tsindex._fingerprint(watch tsindex._watches) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE count(*) WHEN 1 THEN min(mark) ELSE encode(sha256(textsend(string_agg(mark, ' ' ORDER BY member))), 'hex') END
            FROM tsindex._marks(watch) HAVING every(mark IS NOT NULL));
END $$;
COMMENT ON FUNCTION tsindex._fingerprint IS 'A lone table''s mark, or a digest of its family''s. NULL if a mark is.';

CREATE OR REPLACE FUNCTION tsindex._time_bounds(watch tsindex._watches, member regclass) RETURNS int8range
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET extra_float_digits = 1 AS $$
DECLARE
    limits text[]; ticks bigint[] := '{NULL, NULL}'; tick bigint; sql jsonb;
BEGIN
    SELECT regexp_match(pg_get_expr(relpartbound, c.oid), '^FOR VALUES FROM \(''?([^'']*)''?\) TO \(''?([^'']*)''?\)$') INTO limits
    FROM pg_partition_ancestors(member) WITH ORDINALITY up(relid, height)
    JOIN pg_class c ON c.oid = relid JOIN pg_inherits ON inhrelid = c.oid JOIN pg_partitioned_table ON partrelid = inhparent
    JOIN pg_attribute ON attrelid = inhparent AND attnum = partattrs[0]
    WHERE partnatts = 1 AND attname = watch.time_column ORDER BY height LIMIT 1;
    FOR side IN 1 .. coalesce(cardinality(limits), 0) LOOP
        sql := tsindex._describe_time(watch.relation, watch.time_column);
        EXECUTE format('SELECT %s FROM (SELECT $1::%s AS %I) t WHERE %s', sql ->> 'tick', sql ->> 'time_type', watch.time_column, sql ->> 'has_time')
        INTO tick USING nullif(nullif(limits[side], 'MINVALUE'), 'MAXVALUE');
        ticks[side] := tick;
    END LOOP;
    RETURN int8range(ticks[1], ticks[2], '[]');
END $$;
COMMENT ON FUNCTION tsindex._time_bounds IS 'The ticks that a partition can hold; all of them unless it is a range of time.';

CREATE OR REPLACE FUNCTION tsindex._members(watch tsindex._watches) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_object_agg(coalesce(mark, 'untracked ' || member::oid),
                            coalesce(watch.members ->> mark, tsindex._time_bounds(watch, member)::text))
    FROM tsindex._marks(watch)
$$;
COMMENT ON FUNCTION tsindex._members IS 'The ticks that each member of the family can hold, by its mark.';

CREATE OR REPLACE FUNCTION tsindex._unseen(watch tsindex._watches) RETURNS int8multirange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF watch.members IS NULL THEN
        RETURN '{(,)}';
    ELSIF tsindex._fingerprint(watch) = watch.fingerprint THEN
        RETURN '{}';
    END IF;
    RETURN (SELECT coalesce(range_agg(coalesce(earlier.value, present.value)::int8range), '{}')
            FROM jsonb_each_text(watch.members) earlier FULL JOIN jsonb_each_text(tsindex._members(watch)) present USING (key)
            WHERE earlier.value IS NULL OR present.value IS NULL OR key LIKE 'untracked%');
END $$;
COMMENT ON FUNCTION tsindex._unseen IS 'The ticks at which any series may have changed unseen since the last refresh.';
