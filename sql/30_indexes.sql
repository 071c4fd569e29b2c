-- Indexes for search by shape: their settings and their segments. tsindex/search/segments.py describes a segment.

CREATE TABLE IF NOT EXISTS tsindex._indexes (
    name text PRIMARY KEY,
    id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    watch integer NOT NULL,
    width integer,
    match text NOT NULL,
    "normalize" text NOT NULL,
    radius integer,
    step text,
    max_gap text,
    deviations float8[],
    spacing float8,
    time_kind text,
    version uuid NOT NULL DEFAULT gen_random_uuid(),
    row_count bigint,
    table_bytes bigint,
    refreshed_at timestamptz,
    error text,
    scale float8[],
    match_given boolean NOT NULL DEFAULT true,
    measured_rows bigint,
    problem text
);
COMMENT ON TABLE tsindex._indexes IS 'Each index. Its version changes whenever its segments or deviations do.';
COMMENT ON COLUMN tsindex._indexes.width IS
    'The number of channels in each array when the segments were written, if arrays have two dimensions.';
COMMENT ON COLUMN tsindex._indexes.spacing IS 'The usual number of ticks from one row to the next.';
COMMENT ON COLUMN tsindex._indexes.measured_rows IS
    'The number of rows when the deviations were measured. While it is NULL, the summaries in the segments are not '
    'used, and the next refresh rebuilds the index.';
COMMENT ON COLUMN tsindex._indexes.problem IS 'Why the last refresh found that nothing in the table can match.';

CREATE TABLE IF NOT EXISTS tsindex._segments (
    id uuid PRIMARY KEY,
    index_id uuid NOT NULL,
    generation bigint NOT NULL,
    repeats bigint NOT NULL,
    keys bytea NOT NULL,
    pieces bytea NOT NULL,
    times bytea NOT NULL,
    readings bytea NOT NULL,
    paa bytea NOT NULL,
    paa_lower bytea NOT NULL,
    paa_upper bytea NOT NULL,
    is_expiring boolean NOT NULL DEFAULT false,
    incomplete_pieces bytea NOT NULL DEFAULT '',
    incomplete_times bytea NOT NULL DEFAULT '',
    incomplete_readings bytea NOT NULL DEFAULT '',
    coarse bytea NOT NULL DEFAULT '',
    paged_bytes jsonb,
    earlier_ids uuid[] NOT NULL DEFAULT '{}'
);
-- Floats hardly compress, and an uncompressed value can be read in slices.
ALTER TABLE tsindex._segments ALTER keys SET STORAGE EXTERNAL, ALTER pieces SET STORAGE EXTERNAL,
    ALTER times SET STORAGE EXTERNAL, ALTER readings SET STORAGE EXTERNAL, ALTER paa SET STORAGE EXTERNAL,
    ALTER paa_lower SET STORAGE EXTERNAL, ALTER paa_upper SET STORAGE EXTERNAL,
    ALTER incomplete_times SET STORAGE EXTERNAL, ALTER incomplete_readings SET STORAGE EXTERNAL;
CREATE INDEX IF NOT EXISTS _segments_index ON tsindex._segments (index_id);
COMMENT ON TABLE tsindex._segments IS
    'Immutable copies of parts of series. Where two cover the same time, the later generation holds.';
COMMENT ON COLUMN tsindex._segments.coarse IS 'Always in pages. The relay fills it in its copy of a segment.';
COMMENT ON COLUMN tsindex._segments.paged_bytes IS
    'The size of each column that is empty here because it is kept in tsindex._pages. NULL for a small segment.';
COMMENT ON COLUMN tsindex._segments.earlier_ids IS 'Its ids before each time that rows were blanked, oldest first.';

CREATE OR REPLACE FUNCTION tsindex._column_bytes(paged_bytes jsonb, column_name text, inline bytea) RETURNS integer
LANGUAGE sql IMMUTABLE RETURN coalesce((paged_bytes ->> column_name)::integer, length(inline));
COMMENT ON FUNCTION tsindex._column_bytes IS 'The size of a column of a segment, whether or not it is kept in pages.';

CREATE OR REPLACE VIEW tsindex.indexes AS
SELECT name, relation AS table_name, series, time_column, columns AS channels, match, "normalize", radius, step,
       max_gap, scale, match_given, derivation -> 'expressions' AS expressions, derivation ->> 'where' AS "where",
       derivation ->> 'metric' AS metric, derivation ->> 'value' AS value, derivation ->> 'time_unit' AS time_unit,
       derivation ->> 'row_security' AS row_security
FROM tsindex._indexes i JOIN tsindex._watches w ON w.id = i.watch;
COMMENT ON VIEW tsindex.indexes IS 'The settings of each index. match_given is false if match was left out.';

CREATE OR REPLACE VIEW tsindex._index_catalog AS
SELECT name, i.id, w AS watch,
       CASE WHEN time_column IS NULL THEN tsindex._array_width(relation, columns, derivation, width, scale)
       END AS width, match, match_given, "normalize", radius, step, max_gap, scale, version
FROM tsindex._indexes i JOIN tsindex._watches w ON w.id = i.watch;
COMMENT ON VIEW tsindex._index_catalog IS
    'What any role may know of an index. The width is that of the rows which it can see now.';

CREATE OR REPLACE VIEW tsindex._readable_indexes WITH (security_barrier) AS
SELECT * FROM tsindex._indexes i WHERE EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = i.watch);
COMMENT ON VIEW tsindex._readable_indexes IS 'The indexes whose contents the current role may see.';

CREATE OR REPLACE VIEW tsindex._readable_segments WITH (security_barrier) AS
SELECT * FROM tsindex._segments s WHERE EXISTS (SELECT FROM tsindex._readable_indexes i WHERE i.id = s.index_id);
COMMENT ON VIEW tsindex._readable_segments IS 'The segments that the current role may see.';

CREATE OR REPLACE FUNCTION tsindex._normalisations()
RETURNS TABLE (name text, centres boolean, standardises boolean, uses_scale boolean)
LANGUAGE sql IMMUTABLE AS $$
    VALUES ('channel', false, false, true), ('zscore', true, true, false), ('none', false, false, false),
           ('center', true, false, false)
$$;
COMMENT ON FUNCTION tsindex._normalisations IS
    'The values of normalize, with the default first. tsindex/normalisations.py defines the same.';

CREATE OR REPLACE FUNCTION tsindex._floats(numbers jsonb) RETURNS float8[]
LANGUAGE sql IMMUTABLE STRICT
RETURN (SELECT array_agg(number::float8) FROM jsonb_array_elements_text(nullif(numbers, 'null')) number);
COMMENT ON FUNCTION tsindex._floats IS 'Converts a JSON list of numbers to an array.';

CREATE OR REPLACE FUNCTION tsindex._check_channel_count(channels integer) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM tsindex._check_limit('the number of channels', channels, 256,
                                 'index fewer columns; a two-dimensional array is [length, channels]');
END $$;
COMMENT ON FUNCTION tsindex._check_channel_count IS 'Refuses more channels than an index can have.';

CREATE OR REPLACE FUNCTION tsindex._index(index_name text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
DECLARE
    -- With fewer rows than this, the deviations are still changing quickly, and are cheap to measure at each search.
    mature_rows constant bigint := 20000;
    entry tsindex._index_catalog; watch tsindex._watches; source jsonb; contents jsonb;
BEGIN
    SELECT * INTO entry FROM tsindex._index_catalog WHERE name = index_name;
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42704', format('index "%s" does not exist', index_name),
            (SELECT coalesce('the indexes are: ' || string_agg(name, ', ' ORDER BY name), 'create one first')
             FROM tsindex.indexes));
    END IF;
    watch := entry.watch;
    PERFORM tsindex._check_channel_count(cardinality(watch.columns) * entry.width) WHERE entry.width IS NOT NULL;
    source := tsindex._describe_watch(watch, entry.width);
    IF tsindex._may_select((SELECT relnamespace FROM pg_class WHERE oid = watch.relation LIMIT 1),
                           watch.relation, watch.used) IS NOT TRUE THEN
        PERFORM tsindex._fail('42501', format('permission denied for index "%s"', index_name),
                              format('it needs SELECT on its columns of table %s, and USAGE on that table''s schema',
                                     watch.relation));
    END IF;
    SELECT jsonb_build_object(
        -- Segments that were built while the times had another type are in other units, so the index counts as unbuilt.
        -- So it does if the arrays had another shape.
        'deviations', CASE WHEN time_kind = source ->> 'time_kind' AND has_shape THEN deviations END,
        'measured_rows', CASE WHEN has_shape THEN measured_rows END,
        'is_young', measured_rows < mature_rows, 'problem', problem,
        'segments', (SELECT jsonb_agg(jsonb_build_array(
                                s.id, generation, repeats, is_expiring,
                                tsindex._column_bytes(paged_bytes, 'incomplete_readings', incomplete_readings)
                                    / 8 / jsonb_array_length(source -> 'channels'),
                                coalesce((paged_bytes ->> 'coarse')::integer, 0), earlier_ids)
                            ORDER BY generation, s.id)
                     FROM tsindex._readable_segments s WHERE index_id = i.id))
    INTO contents
    FROM tsindex._readable_indexes i, LATERAL (SELECT width IS NOT DISTINCT FROM entry.width) shape (has_shape)
    WHERE name = index_name;
    RETURN to_jsonb(entry) || coalesce(contents, '{}') || jsonb_build_object(
        'source', source,
        'version_token', tsindex._version_token(index_name),
        'zone', current_setting('TimeZone'),
        'unseen', ARRAY(SELECT ARRAY[lower(span), upper(span)] FROM unnest(tsindex._unlogged_ticks(watch)) span),
        'unindexed', ARRAY(SELECT ARRAY[lower(span), upper(span)]
                           FROM tsindex._lacking_btree(watch.relation, watch.series, watch.time_column) member,
                                tsindex._time_bounds(watch, member) span),
        'table_bytes', tsindex._table_bytes(watch.relation),
        'step_ticks', tsindex._ticks('step', entry.step, source ->> 'time_kind'),
        'gap_ticks', tsindex._ticks('max_gap', entry.max_gap, source ->> 'time_kind'));
END $$;
COMMENT ON FUNCTION tsindex._index IS
    'The state of an index: all that a search or a refresh must know of it, as far as the current role may see it.';

CREATE OR REPLACE FUNCTION tsindex._try_index(index_name text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hint text;
BEGIN
    RETURN tsindex._index(index_name);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN jsonb_build_object('error', ARRAY[SQLSTATE, SQLERRM, nullif(hint, '')]);
END $$;
COMMENT ON FUNCTION tsindex._try_index IS
    'The same as _index, but it gives an error as a value, so that the caller''s transaction goes on.';
