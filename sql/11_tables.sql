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
                              'write schema.table for one outside the search path');
    END IF;
    RETURN relation;
END $$;
COMMENT ON FUNCTION tsindex._table IS 'The table with exactly this name, or else the one it names in SQL syntax.';

CREATE OR REPLACE FUNCTION tsindex._hold(relation regclass) RETURNS void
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
COMMENT ON FUNCTION tsindex._hold IS 'Keeps a table from being altered, renamed or truncated until the transaction ends, as reading it does.';

CREATE OR REPLACE FUNCTION tsindex._lock(relations regclass[], mode text, attempts integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
BEGIN
    -- Parents first, as writers take them.
    relations := ARRAY(SELECT r FROM unnest(relations) r ORDER BY (SELECT count(*) FROM pg_partition_ancestors(r)), r);
    -- Writers queue behind a waiting lock, so each wait is short. Later ones last long enough to cancel an autovacuum.
    FOR attempt IN 1 .. attempts LOOP
        BEGIN
            PERFORM set_config('lock_timeout', CASE WHEN attempt % 12 = 0 THEN '1200' ELSE '50' END, true);
            EXECUTE format('LOCK TABLE ONLY %s IN %s MODE', array_to_string(relations, ', ONLY '), mode);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    PERFORM tsindex._fail('55P03', format('another transaction keeps table %s busy', relations[1]),
                          'let it commit, then try again');
END $$;
COMMENT ON FUNCTION tsindex._lock IS 'Locks tables without holding up writers while it waits.';

CREATE OR REPLACE FUNCTION tsindex._tree(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- pg_partition_tree locks the partitions but not their table. Whatever drops or truncates them locks that first.
    IF EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind = 'p'
               AND has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(relation, 'SELECT')) THEN
        PERFORM tsindex._hold(relation);
    END IF;
    RETURN ARRAY(SELECT relation UNION SELECT relid FROM pg_partition_tree(relation));
END $$;
COMMENT ON FUNCTION tsindex._tree IS 'A table and its partitions, which stay locked against change.';

CREATE OR REPLACE FUNCTION tsindex._family(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT unnest(tsindex._tree(relation)) UNION SELECT relid FROM pg_partition_ancestors(relation) ORDER BY 1);
END $$;
COMMENT ON FUNCTION tsindex._family IS 'Every table through which a statement can write rows of this one.';

CREATE OR REPLACE FUNCTION tsindex._has_heirs(relation regclass) RETURNS boolean
LANGUAGE sql STABLE RETURN EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation);
COMMENT ON FUNCTION tsindex._has_heirs IS 'Whether another table inherits from this one.';

CREATE OR REPLACE FUNCTION tsindex._table_bytes(relation regclass) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(pg_table_size(relid)) FROM unnest(tsindex._tree(relation)) relid);
END $$;
COMMENT ON FUNCTION tsindex._table_bytes IS 'The size of a table and its partitions.';

CREATE OR REPLACE FUNCTION tsindex._lacking_btree(relation regclass, series text[], time_column text) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT c.oid::regclass FROM pg_class c
    WHERE c.oid IN (SELECT unnest(tsindex._tree(relation))) AND c.relkind IN ('r', 'v', 'm', 'f')
      AND NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class ic ON ic.oid = i.indexrelid JOIN pg_am am ON am.oid = ic.relam,
        LATERAL (SELECT array_agg(CASE WHEN a.attcollation = i.indcollation[k] THEN a.attname::text END ORDER BY k) AS names
                 FROM generate_series(0, i.indnkeyatts - 1) k
                 LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[k]) keys
        WHERE i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL AND am.amname = 'btree'
          AND names[1:cardinality(series)] @> series
          AND (time_column IS NULL OR names[cardinality(series) + 1] = time_column));
END $$;
COMMENT ON FUNCTION tsindex._lacking_btree IS 'The table, or those of its partitions, with no B-tree on (series, time).';

CREATE OR REPLACE FUNCTION tsindex._may_select_each(relation regclass, columns name[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM unnest(columns) name LEFT JOIN pg_attribute ON attrelid = relation AND attname = name
                       WHERE has_column_privilege(relation, attnum, 'SELECT') IS NOT TRUE);
END $$;
COMMENT ON FUNCTION tsindex._may_select_each IS 'Whether the current role has SELECT on each of these columns.';

-- With no SET clause, it becomes part of the query that calls it.
CREATE OR REPLACE FUNCTION tsindex._may_select(schema oid, relation regclass, columns name[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN has_schema_privilege(schema, 'USAGE') AND (has_table_privilege(relation, 'SELECT') OR tsindex._may_select_each(relation, columns));
COMMENT ON FUNCTION tsindex._may_select IS 'Whether the current role has the privileges to select these columns. NULL if the table is gone.';
