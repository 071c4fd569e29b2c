-- A user's table as a whole: its partitions, its locks, its size, and who may read it.

CREATE OR REPLACE FUNCTION tsindex._table(name text) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation regclass := pg_catalog.to_regclass(pg_catalog.quote_ident(name));
BEGIN
    IF relation IS NULL THEN
        BEGIN
            relation := pg_catalog.to_regclass(name);
        EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported THEN
        END;
    END IF;
    IF relation IS NULL THEN
        PERFORM tsindex._fail('42P01', format('table "%s" does not exist', name),
                              'write schema.table for one outside the search path, '
                              'and put a part that has capitals in double quotes, as in iot."Readings"');
    END IF;
    RETURN relation;
END $$;
COMMENT ON FUNCTION tsindex._table IS 'The table with exactly this name, or else the one it names in SQL syntax.';

CREATE OR REPLACE FUNCTION tsindex._lock_for_reading(relation regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    name text;
BEGIN
    -- LOCK would need more than column privileges. While this waits, the name may pass to another table.
    WHILE name IS DISTINCT FROM relation::text AND EXISTS (SELECT FROM pg_class WHERE oid = relation) LOOP
        name := relation::text;
        EXECUTE format('SELECT FROM ONLY %s LIMIT 0', name);
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._lock_for_reading IS
    'Keeps a table from being altered, renamed or truncated until the transaction ends, as reading it does.';

CREATE OR REPLACE FUNCTION tsindex._lock(relations regclass[], mode text, attempts integer,
                                         statement text DEFAULT 'LOCK TABLE ONLY %s IN %s MODE') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
BEGIN
    -- Parents come first, as writers take them. A foreign table cannot be locked, and has no triggers of ours.
    relations := ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (relations) AND relkind IN ('r', 'p')
                       ORDER BY (SELECT count(*) FROM pg_partition_ancestors(oid)), oid);
    IF relations = '{}' THEN
        RETURN;
    END IF;
    -- Writers queue behind a waiting lock, so each wait is short. Every twelfth is long enough to cancel an autovacuum.
    FOR attempt IN 1 .. attempts LOOP
        BEGIN
            PERFORM set_config('lock_timeout', CASE WHEN attempt % 12 = 0 THEN '1200' ELSE '50' END, true);
            EXECUTE (SELECT string_agg(format(statement, relation, mode), '; ') FROM unnest(relations) relation);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    PERFORM tsindex._fail('55P03', format('another transaction keeps table %s busy', relations[1]),
                          'let it commit, then try again');
END $$;
COMMENT ON FUNCTION tsindex._lock IS
    'Locks tables, by this statement for each, without holding up writers while it waits.';

-- The planner finds partitions in the latest catalog, whatever the snapshot, and so must this. It is volatile so that
-- it takes a new snapshot under READ COMMITTED.
CREATE OR REPLACE FUNCTION tsindex._latest_partitions(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql VOLATILE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    partitions regclass[];
BEGIN
    IF current_setting('transaction_isolation') NOT IN ('repeatable read', 'serializable') THEN
        RETURN ARRAY(WITH RECURSIVE tree (member) AS (
                         SELECT relation::oid
                         UNION ALL
                         SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = member WHERE NOT inhdetachpending)
                     SELECT member FROM tree);
    ELSIF tsindex._is_hypertable(relation) THEN
        RETURN tsindex._chunks(relation);
    END IF;
    -- Only pg_partition_tree sees past an older snapshot. It locks every partition, which would fill the server's lock
    -- table, so the block is rolled back to release the locks at once.
    BEGIN
        partitions := ARRAY(SELECT relid FROM pg_partition_tree(relation));
        RAISE SQLSTATE 'TS001';
    EXCEPTION WHEN SQLSTATE 'TS001' THEN
        RETURN partitions;
    END;
END $$;
COMMENT ON FUNCTION tsindex._latest_partitions IS 'The partitions or chunks of a table. It keeps no lock on them.';

CREATE OR REPLACE FUNCTION tsindex._partition_tree(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_readable boolean;
BEGIN
    SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(relation, 'SELECT')
    INTO is_readable FROM pg_class WHERE oid = relation AND (relkind = 'p' OR relhassubclass);
    IF NOT FOUND THEN
        RETURN ARRAY[relation];
    ELSIF is_readable THEN
        -- Whatever drops or detaches a partition locks the table first, so doing the same avoids deadlocks.
        PERFORM tsindex._lock_for_reading(relation);
    END IF;
    RETURN ARRAY(SELECT relation UNION SELECT unnest(tsindex._latest_partitions(relation)));
END $$;
COMMENT ON FUNCTION tsindex._partition_tree IS 'A table and its partitions, at every level.';

CREATE OR REPLACE FUNCTION tsindex._family(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT unnest(tsindex._partition_tree(relation))
                 UNION SELECT relid FROM pg_partition_ancestors(relation) ORDER BY 1);
END $$;
COMMENT ON FUNCTION tsindex._family IS
    'A table with its partitions and its ancestors: every table through which a statement can write its rows.';

CREATE OR REPLACE FUNCTION tsindex._has_children(relation regclass) RETURNS boolean
LANGUAGE sql STABLE RETURN EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation);
COMMENT ON FUNCTION tsindex._has_children IS 'Whether another table inherits from this one.';

CREATE OR REPLACE FUNCTION tsindex._foreign_children() RETURNS TABLE (ancestor regclass, child regclass)
LANGUAGE sql STABLE BEGIN ATOMIC
    WITH RECURSIVE above (ancestor, child) AS (
        SELECT inhparent, inhrelid FROM pg_foreign_table JOIN pg_inherits ON inhrelid = ftrelid
        UNION
        SELECT inhparent, above.child FROM above JOIN pg_inherits ON inhrelid = above.ancestor)
    SELECT above.ancestor::regclass, above.child::regclass FROM above;
END;
COMMENT ON FUNCTION tsindex._foreign_children IS
    'Each foreign table that is a partition or a child, with each table above it.';

CREATE OR REPLACE FUNCTION tsindex._holds_no_rows(relation regclass) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_class
               WHERE oid = relation AND (relkind = 'p' OR relkind = 'r' AND relispartition
                                                            AND pg_relation_size(relation) = 0));
COMMENT ON FUNCTION tsindex._holds_no_rows IS
    'Whether a partition is empty for every snapshot. The size of a chunk says nothing, since it may be compressed.';

CREATE OR REPLACE FUNCTION tsindex._table_bytes(relation regclass) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(pg_table_size(relid)) FROM unnest(tsindex._partition_tree(relation)) relid)
        + CASE WHEN tsindex._is_hypertable(relation) THEN tsindex._compressed_bytes(relation) ELSE 0 END;
END $$;
COMMENT ON FUNCTION tsindex._table_bytes IS 'The size of a table and its partitions, uncompressed.';

CREATE OR REPLACE FUNCTION tsindex._may_select_each(relation regclass, columns name[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM unnest(columns) name LEFT JOIN pg_attribute ON attrelid = relation AND attname = name
                       WHERE has_column_privilege(relation, attnum, 'SELECT') IS NOT TRUE);
END $$;
COMMENT ON FUNCTION tsindex._may_select_each IS 'Whether the current role has SELECT on each of these columns.';

-- With no SET clause, this is inlined into the query that calls it.
CREATE OR REPLACE FUNCTION tsindex._may_select(schema oid, relation regclass, columns name[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN has_schema_privilege(schema, 'USAGE')
   AND (has_table_privilege(relation, 'SELECT') OR tsindex._may_select_each(relation, columns));
COMMENT ON FUNCTION tsindex._may_select IS
    'Whether the current role has the privileges to select these columns. NULL if the table is gone.';

CREATE OR REPLACE FUNCTION tsindex._policies_show_every_row(relation regclass) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT bool_or(polpermissive AND is_true) AND every(polpermissive OR is_true) IS TRUE
            FROM pg_policy, LATERAL (SELECT coalesce(pg_get_expr(polqual, polrelid) = 'true', false) AS is_true) qual
            WHERE polrelid = relation AND polcmd IN ('r', '*')
              AND EXISTS (SELECT FROM unnest(polroles) role WHERE role = 0 OR pg_has_role(role, 'USAGE'))) IS TRUE;
END $$;
COMMENT ON FUNCTION tsindex._policies_show_every_row IS
    'Whether the current role has a policy USING (true) on a table, and none that restricts it.';

CREATE OR REPLACE FUNCTION tsindex._sees_every_row(relation regclass) RETURNS boolean
LANGUAGE sql STABLE RETURN NOT row_security_active(relation) OR tsindex._policies_show_every_row(relation);
COMMENT ON FUNCTION tsindex._sees_every_row IS 'Whether row security can hide no row of a table from the current role.';
