-- The B-tree on (series, time), through which changed ranges are read from a user's table.

CREATE OR REPLACE FUNCTION tsindex._lacking_btree(relation regclass, series text[], time_column text)
RETURNS SETOF regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT c.oid::regclass FROM pg_class c
    -- A hypertable gives each chunk its own indexes.
    WHERE c.oid IN (SELECT unnest(CASE WHEN tsindex._is_hypertable(relation) THEN ARRAY[relation]
                                       ELSE tsindex._partition_tree(relation) END))
      AND c.relkind IN ('r', 'v', 'm', 'f')
      AND NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class ic ON ic.oid = i.indexrelid JOIN pg_am am ON am.oid = ic.relam,
        LATERAL (SELECT array_agg(CASE WHEN a.attcollation = i.indcollation[k] THEN a.attname::text END ORDER BY k)
                 FROM generate_series(0, i.indnkeyatts - 1) k
                 LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[k]) keys(names)
        WHERE i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL AND am.amname = 'btree'
          AND names[1:cardinality(series)] @> series
          AND (time_column IS NULL OR names[cardinality(series) + 1] = time_column));
END $$;
COMMENT ON FUNCTION tsindex._lacking_btree IS
    'The table, or those of its partitions, with no B-tree on (series, time).';

CREATE OR REPLACE FUNCTION tsindex._is_quick_to_index(relation regclass) RETURNS boolean
LANGUAGE sql STABLE RETURN tsindex._table_bytes(relation) < 8 * 1024 * 1024;
COMMENT ON FUNCTION tsindex._is_quick_to_index IS
    'Whether a table is so small that writers can wait while its B-tree is built.';

CREATE OR REPLACE FUNCTION tsindex._btree_statements(source_id integer, member regclass, concurrent boolean,
                                                     OUT drop_unfinished text, OUT build text, OUT tie text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    -- An index that has the name but does not serve was left by a build that was killed.
    SELECT CASE WHEN to_regclass(qualified) IS NOT NULL THEN format('DROP INDEX %s IF EXISTS %s', how, qualified) END,
           format('CREATE INDEX %s IF NOT EXISTS %I ON %s (%s) %s', how, name, member,
                  (SELECT string_agg(quote_ident(k), ', ') FROM unnest(s.series || s.time_column) k),
                  CASE WHEN concurrent AND is_hypertable THEN 'WITH (timescaledb.transaction_per_chunk)' END),
           format('SELECT tsindex._tie_to_extension(%L)', 'INDEX ' || qualified)
    FROM tsindex._sources s, pg_class c, format('tsindex_%s_%s_btree', s.id, c.oid) name,
         format('%s.%I', relnamespace::regnamespace, name) qualified,
         tsindex._is_hypertable(member) is_hypertable,
         concat(CASE WHEN concurrent AND NOT is_hypertable THEN 'CONCURRENTLY' END) how
    WHERE s.id = source_id AND c.oid = member
      AND EXISTS (SELECT FROM tsindex._lacking_btree(member, s.series, s.time_column))
$$;
COMMENT ON FUNCTION tsindex._btree_statements IS
    'The statements that give a table or partition its B-tree. They are NULL if it has one by now.';

CREATE OR REPLACE FUNCTION tsindex._add_btree(source_id integer, member regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    steps record;
BEGIN
    -- This mode excludes itself, so that two refreshes do not build the same B-tree.
    PERFORM tsindex._lock(ARRAY[member], 'SHARE ROW EXCLUSIVE', 12);
    steps := tsindex._btree_statements(source_id, member, false);
    IF steps.drop_unfinished IS NOT NULL THEN
        PERFORM tsindex._lock(ARRAY[member], 'ACCESS EXCLUSIVE', 12);
        EXECUTE steps.drop_unfinished;
    END IF;
    IF steps.build IS NOT NULL THEN
        EXECUTE steps.build;
        EXECUTE steps.tie;
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._add_btree IS 'Builds the B-tree of a table or partition while its writers wait.';

CREATE OR REPLACE FUNCTION tsindex._bytes_to_scan(watch tsindex._watches) RETURNS numeric
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grouped_by constant text := tsindex._describe_key(watch.relation, watch.series) ->> 'grouping';
    bytes constant numeric := (SELECT coalesce(sum(tsindex._table_bytes(member)), 0)
                               FROM tsindex._lacking_btree(watch.relation, watch.series, watch.time_column) member);
    member regclass; series bigint; most_series bigint := 1;
BEGIN
    FOR member IN SELECT tsindex._lacking_btree(watch.relation, watch.series, watch.time_column) LOOP
        EXECUTE format('SELECT count(*) FROM (SELECT FROM %s t GROUP BY %s) s', member, grouped_by) INTO series;
        most_series := greatest(most_series, series);
    END LOOP;
    RETURN bytes * most_series;
END $$;
COMMENT ON FUNCTION tsindex._bytes_to_scan IS
    'About how much a refresh must read for want of B-trees, since it then scans once for each series.';
