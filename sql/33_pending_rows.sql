-- Reading the rows that an index's segments lack.
--
-- The statement is built here and not in Python, because a search through the relay must build it in the caller's
-- session, which runs no SQL that a worker has written.

CREATE OR REPLACE FUNCTION tsindex._pending_rows_sql(source jsonb, is_whole boolean, has_spans boolean, margin bigint,
                                                     most_growth bigint) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Most ranges have few rows, so one aggregate is quicker than one for each column. The brackets keep the expression
    -- of a wide table shallow.
    packed constant text := (
        SELECT format('string_agg(%s || %s, ''''::bytea)', source ->> 'time_bytes',
                      string_agg(bytes, ' || ' ORDER BY part))
        FROM (SELECT place / 32, format('(%s)', string_agg(format('float8send(coalesce(%s, ''NaN''))', channel), ' || '
                                                           ORDER BY place))
              FROM jsonb_array_elements_text(source -> 'channels') WITH ORDINALITY c (channel, place) GROUP BY 1
             ) bracketed (part, bytes));
    by_series constant text := format('%s GROUP BY %s HAVING count(*) > 0',
                                      source ->> 'has_key', source ->> 'grouping');
    statement text := 'WITH follows AS (SELECT tsindex._can_follow($2::integer, $3::int8[]))
                       SELECT tsindex._version_token($1), NULL::int8, (TABLE follows)::integer::int8,
                              textsend(tsindex._bookmark($2::integer)::text)';
    parts text[] := '{}';
    reading record;
BEGIN
    IF is_whole THEN
        RETURN ARRAY[format('%s UNION ALL SELECT %s, %s, %s + 1, %s FROM %s WHERE %s AND %s', statement,
                            source ->> 'key', source ->> 'first_tick', source ->> 'last_tick', packed,
                            source ->> 'rows', source ->> 'has_time', by_series)];
    END IF;
    -- A changed range is looked up by its key. A span has no key, and is scanned for every series.
    FOR reading IN
        SELECT format('tsindex._pending_ranges($2::integer, $3::int8[], %s, $4::int8multirange, %s)',
                      margin, most_growth) AS ranges,
               'r.key' AS key, source ->> 'lateral_is_key' AS series
        UNION ALL
        SELECT '(SELECT NULL::text, lower(span), upper(span) FROM unnest($4::int8multirange) span)',
               source ->> 'key', by_series
        WHERE has_spans
    LOOP
        statement := statement || format('
            UNION ALL SELECT found.key, given.start, given.stop, found.packed
            FROM %1$s given (key, start, stop),
            LATERAL (SELECT given.key, given.start - %2$s AS start, given.stop + %2$s AS stop) r,
            LATERAL (SELECT %3$s, %4$s FROM %5$s WHERE %6$s AND %7$s AND ',
            reading.ranges, margin, reading.key, packed, source ->> 'rows', source ->> 'lateral_in_range',
            source ->> 'has_time');
        IF source ->> 'partitioned' IS NOT NULL THEN
            parts := parts || statement || format(
                'SELECT tsindex._partition_filter(%1$s, array_agg(key), range_agg(int8range(start - %2$s, stop + %2$s)))
                 FROM %3$s r (key, start, stop)', source ->> 'partitioned', margin, reading.ranges);
            statement := ' AND ';
        END IF;
        statement := statement || reading.series || ') found (key, packed) WHERE (TABLE follows)';
    END LOOP;
    RETURN parts || statement;
END $$;
COMMENT ON FUNCTION tsindex._pending_rows_sql IS
    'The statement of _pending_rows, for _look_up. Its parameters are the index, its watch, the bookmark of the '
    'changes that are known, and the spans to scan.';

-- This keeps the caller's search path, on which a row security policy may depend. It is inlined into its query.
CREATE OR REPLACE FUNCTION tsindex._pending_rows(index_name text, watch_id integer, source jsonb, known bigint[],
                                                 scanned int8multirange, margin bigint, most_growth bigint)
RETURNS TABLE (key text, start bigint, stop bigint, packed bytea)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT * FROM tsindex._look_up(
        tsindex._pending_rows_sql(source, known IS NULL, NOT isempty(scanned), margin, most_growth),
        ARRAY[index_name, watch_id::text, coalesce(known, '{0,0}')::text, scanned::text]
    ) found (key text, start bigint, stop bigint, packed bytea);
END;
COMMENT ON FUNCTION tsindex._pending_rows IS
    'The rows, each a time and its channels, of the scanned spans and of the changes after a bookmark or, given none, '
    'of the whole table. One row has no start. It holds the version token, _can_follow and the new bookmark.';
