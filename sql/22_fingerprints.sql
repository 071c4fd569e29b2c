-- Noticing, from the catalog, the changes that no trigger sees: rewrites, restores, partitions that come and go, and
-- writes while a trigger was off.

CREATE FUNCTION tsindex._family(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT unnest(tsindex._tree(relation)) UNION SELECT relid FROM pg_partition_ancestors(relation) ORDER BY 1);
END $$;
COMMENT ON FUNCTION tsindex._family IS 'Every table through which a statement can write rows of this one.';

CREATE FUNCTION tsindex._type_mark(type oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN typbasetype <> 0 THEN tsindex._type_mark(typbasetype) ELSE
                concat(type::regtype, ARRAY(SELECT (e.oid, enumlabel) FROM pg_enum e WHERE enumtypid = type ORDER BY e.oid)) END
            FROM pg_type WHERE oid = type);
END $$;
COMMENT ON FUNCTION tsindex._type_mark IS 'The name and labels of a user''s type. Renaming a label changes keys without a write.';

CREATE FUNCTION tsindex._catalog_moved_on(watch tsindex._watches) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
                   WHERE tgrelid = ANY (tsindex._family(watch.relation)) AND tgname = ANY (tsindex._trigger_names(watch.source))
                     AND least(age(t.xmax), age(p.xmax)) <= age(pg_snapshot_xmin(pg_current_snapshot())::xid))
        -- Having altered a table after another did, this transaction sees both its snapshot's row and its own.
        OR EXISTS (SELECT FROM pg_class WHERE oid = ANY (tsindex._family(watch.relation)) GROUP BY oid HAVING count(*) > 1)
$$;
COMMENT ON FUNCTION tsindex._catalog_moved_on IS 'Whether the triggers and tables that this snapshot shows may no longer be those that it writes to.';

CREATE FUNCTION tsindex._marks(watch tsindex._watches) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    names constant name[] := tsindex._trigger_names(watch.source);
    columns constant name[] := watch.series || watch.time_column || watch.columns;
    family regclass[] := ARRAY[watch.relation];
    member regclass; marks text[]; mark text; related boolean; place integer := 1;
BEGIN
    -- A transaction's own writes fire the latest triggers, whatever its snapshot shows.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') AND pg_current_xact_id_if_assigned() IS NOT NULL THEN
        IF tsindex._catalog_moved_on(watch) THEN
            RETURN '{NULL}';
        END IF;
    END IF;
    LOOP
        member := family[place];
        -- The xmins move when a trigger is disabled and enabled again, or a partition detached and attached again.
        -- The two file numbers differ when the table was rewritten after this snapshot, which then sees it empty.
        SELECT relkind = 'p' OR relispartition, CASE
            WHEN relpersistence = 'p' AND relfilenode = coalesce(pg_relation_filenode(member), 0)
            THEN concat_ws(' ', c.oid, relfilenode, ARRAY(
                     SELECT (attname, attnum, atttypid, atttypmod, CASE WHEN atttypid >= 16384 THEN tsindex._type_mark(atttypid) END)
                     FROM pg_attribute WHERE attrelid = member AND attname = ANY (columns)))
              || (SELECT string_agg(xmin::text, ' ') FROM pg_trigger
                  WHERE tgrelid = member AND tgname = ANY (names)
                    AND tgenabled = CASE WHEN tgtype & 1 = 1 THEN 'R' ELSE 'A' END::"char"
                  HAVING count(*) = CASE c.relkind WHEN 'r' THEN 5 ELSE 4 END)
              || (SELECT concat(' ', max(xmin::text)) FROM pg_inherits WHERE inhrelid = member
                  HAVING c.relispartition = (count(*) > 0)) END
        INTO related, mark FROM pg_class c
        WHERE c.oid = member AND (relkind = 'p' OR NOT relhassubclass OR NOT tsindex._has_heirs(member));
        IF related AND place = 1 THEN
            family := family || array_remove(tsindex._family(member), member);
        END IF;
        marks[place] := mark;
        place := place + 1;
        EXIT WHEN place > cardinality(family);
    END LOOP;
    RETURN marks;
END $$;
COMMENT ON FUNCTION tsindex._marks IS
    'For a table, then each of its family, text that starts with its OID and changes when rows may have changed unseen. NULL while they still may.';

CREATE FUNCTION tsindex._has_heirs(relation regclass) RETURNS boolean
LANGUAGE sql STABLE RETURN EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = relation);
COMMENT ON FUNCTION tsindex._has_heirs IS 'Whether another table inherits from this one.';

CREATE FUNCTION tsindex._fingerprint(watch tsindex._watches) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    marks constant text[] := tsindex._marks(watch);
BEGIN
    RETURN CASE WHEN pg_catalog.array_position(marks, NULL) IS NULL
                THEN pg_catalog.encode(pg_catalog.sha256(pg_catalog.textsend(marks::text)), 'hex') END;
END $$;
COMMENT ON FUNCTION tsindex._fingerprint IS 'A digest of the marks, or NULL if one is.';

CREATE FUNCTION tsindex._time_bounds(watch tsindex._watches, member regclass) RETURNS int8range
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

CREATE FUNCTION tsindex._members(watch tsindex._watches) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_object_agg(coalesce(mark, 'untracked ' || member::oid),
                            coalesce(watch.members ->> mark, tsindex._time_bounds(watch, member)::text))
    FROM unnest(tsindex._marks(watch), watch.relation || array_remove(tsindex._family(watch.relation), watch.relation)) m(mark, member)
$$;
COMMENT ON FUNCTION tsindex._members IS 'The ticks that each member of the family can hold, by its mark.';

CREATE FUNCTION tsindex._unseen(watch tsindex._watches) RETURNS int8multirange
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
