-- What tsindex must know of TimescaleDB. A hypertable's chunks are its children, and are treated as partitions by time.
--
-- Most databases lack TimescaleDB's objects, which is harmless: PL/pgSQL plans a statement only when it is reached.

CREATE OR REPLACE FUNCTION tsindex._timescale_schema() RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'timescaledb');
COMMENT ON FUNCTION tsindex._timescale_schema IS 'The schema of TimescaleDB''s functions, or NULL without it.';

CREATE OR REPLACE FUNCTION tsindex._is_hypertable(relation regclass) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF tsindex._timescale_schema() IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM _timescaledb_catalog.hypertable h, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE c.oid = relation AND h.schema_name = nspname AND h.table_name = relname);
END $$;
COMMENT ON FUNCTION tsindex._is_hypertable IS 'Whether a table is a hypertable.';

CREATE OR REPLACE FUNCTION tsindex._table_kind(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN relkind = 'p' THEN 'parent'
                        WHEN relkind <> 'r' THEN NULL
                        WHEN relispartition THEN 'leaf'
                        WHEN tsindex._is_hypertable(relation) THEN 'hypertable'
                        WHEN EXISTS (SELECT FROM pg_inherits
                                     WHERE inhrelid = relation AND tsindex._is_hypertable(inhparent)) THEN 'chunk'
                        WHEN NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation)
                             AND NOT tsindex._has_children(relation) THEN 'plain' END
            FROM pg_class WHERE oid = relation LIMIT 1);
END $$;
COMMENT ON FUNCTION tsindex._table_kind IS
    'One of plain, parent, leaf, hypertable and chunk. NULL for a table that cannot be followed, as with inheritance.';

CREATE OR REPLACE FUNCTION tsindex._check_timescale_version(version text) RETURNS void
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    -- Earlier versions identify a chunk differently in their catalog, and most cannot make triggers fire always.
    SELECT tsindex._fail('0A000', format('the changes of a hypertable cannot be followed in TimescaleDB %s', version),
                         'update the extension to 2.29 or later')
    WHERE string_to_array(substring(version FROM '^[0-9.]*[0-9]'), '.')::integer[] < ARRAY[2, 29]
$$;
COMMENT ON FUNCTION tsindex._check_timescale_version IS 'Refuses a TimescaleDB whose writes triggers could miss.';

CREATE OR REPLACE FUNCTION tsindex._chunks(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    chunks regclass[];
BEGIN
    EXECUTE format('SELECT ARRAY(SELECT %s.show_chunks($1))', tsindex._timescale_schema()) INTO chunks USING relation;
    RETURN chunks;
END $$;
COMMENT ON FUNCTION tsindex._chunks IS 'The chunks of a hypertable in the latest catalog, whatever the snapshot.';

CREATE OR REPLACE FUNCTION tsindex._chunk_limits(chunk regclass, time_column text) RETURNS text[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET TimeZone = 'UTC' AS $$
BEGIN
    -- The view gives dates and local timestamps as if in UTC, so their text reads back as the column's own type.
    RETURN (SELECT ARRAY[coalesce(range_start::text, range_start_integer::text),
                         coalesce(range_end::text, range_end_integer::text)]
            FROM timescaledb_information.chunks, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid = chunk AND chunk_schema = nspname AND chunk_name = relname
              AND primary_dimension = time_column
              AND primary_dimension_type = (SELECT atttypid FROM pg_attribute
                                            WHERE attrelid = chunk AND attname = time_column));
END $$;
COMMENT ON FUNCTION tsindex._chunk_limits IS
    'The first time of a chunk and the time at which it ends, as text. NULL if it is a range of something else.';

CREATE OR REPLACE FUNCTION tsindex._compressed_bytes(relation regclass) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bytes bigint;
BEGIN
    EXECUTE format('SELECT sum(before_compression_table_bytes) FROM %s.chunk_compression_stats($1)',
                   tsindex._timescale_schema()) INTO bytes USING relation;
    RETURN coalesce(bytes, 0);
END $$;
COMMENT ON FUNCTION tsindex._compressed_bytes IS 'The size that a hypertable''s compressed rows had before.';
