-- Reading the rows that an index's segments lack.
--
-- The statement is built here and not in Python, because a search through the relay must build it in the caller's
-- session, which runs no SQL that a worker has written.

CREATE OR REPLACE FUNCTION tsindex._packed_rows_sql(source jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- Most ranges have few rows, so one aggregate is quicker than one for each column. The brackets keep the expression
    -- of a wide table shallow.
    RETURN (
        SELECT format('string_agg(%s || %s, ''''::bytea)', source ->> 'time_bytes',
                      string_agg(bytes, ' || ' ORDER BY part))
        FROM (SELECT place / 32, format('(%s)', string_agg(format('float8send(coalesce(%s, ''NaN''))', channel), ' || '
                                                           ORDER BY place))
              FROM jsonb_array_elements_text(source -> 'channels') WITH ORDINALITY c (channel, place) GROUP BY 1
             ) bracketed (part, bytes));
END $$;
COMMENT ON FUNCTION tsindex._packed_rows_sql IS 'An aggregate that packs rows, each as its time and its channels.';

CREATE OR REPLACE FUNCTION tsindex._pending_rows_sql(source jsonb, is_whole boolean, has_spans boolean,
                                                     period int8range, margin bigint, most_growth bigint)
RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    packed constant text := tsindex._packed_rows_sql(source);
    by_series constant text := format('%s GROUP BY %s HAVING count(*) > 0',
                                      source ->> 'has_key', source ->> 'grouping');
    statement text := format('WITH follows AS (SELECT tsindex._can_follow($2::integer, $3::int8[]))
        SELECT tsindex._version_token($1), NULL::int8, (TABLE follows)::integer * %s::int8,
               textsend(tsindex._bookmark($2::integer)::text)', CASE WHEN period IS NULL THEN 1 ELSE 2 END);
    bounds constant text := format('(%s)::int8, (%s)::int8', lower(period) - margin, upper(period) + margin);
    parts text[] := '{}';
    lookup record;
BEGIN
    IF is_whole THEN
        RETURN ARRAY[format('%s UNION ALL SELECT %s, %s, %s + 1, %s FROM %s WHERE %s AND %s', statement,
                            source ->> 'key', source ->> 'first_tick', source ->> 'last_tick', packed,
                            source ->> 'rows', source ->> 'has_time', by_series)];
    END IF;
    -- A changed range is looked up by its key. One period of many series takes two thirds of that time as a single scan
    -- of the B-tree. A span has no key, and is scanned for every series.
    FOR lookup IN
        SELECT ranges, ranges AS keyed_ranges, 'r.key' AS key, source ->> 'lateral_is_key' AS series
        FROM format('tsindex._pending_ranges($2::integer, $3::int8[], %s, $4::int8multirange, %s)',
                    margin, most_growth) ranges
        WHERE period IS NULL
        UNION ALL
        SELECT format('(SELECT NULL::text, %s OFFSET 0)', bounds), format('(SELECT unnest($5::text[]), %s)', bounds),
               format('array_to_json(array_agg(%s))::text', source ->> 'key'),
               format('%s ANY ((SELECT $5::%2$s[])::%2$s[])', source #>> '{key_equals,0}', source #>> '{key_types,0}')
        WHERE period IS NOT NULL
        UNION ALL
        SELECT spans, spans, source ->> 'key', by_series
        FROM concat('(SELECT NULL::text, lower(span), upper(span) FROM unnest($4::int8multirange) span)') spans
        WHERE has_spans
    LOOP
        statement := statement || format('
            UNION ALL SELECT found.key, given.start, given.stop, found.packed
            FROM %1$s given (key, start, stop),
            LATERAL (SELECT given.key, given.start - %2$s AS start, given.stop + %2$s AS stop) r,
            LATERAL (SELECT %3$s, %4$s FROM %5$s WHERE %6$s AND %7$s AND ',
            lookup.ranges, margin, lookup.key, packed, source ->> 'rows', source ->> 'lateral_in_range',
            source ->> 'has_time');
        IF source ->> 'partitioned' IS NOT NULL THEN
            parts := parts || statement || format(
                'SELECT tsindex._partition_filter(%1$s, array_agg(key), range_agg(int8range(start - %2$s, stop + %2$s)))
                 FROM %3$s r (key, start, stop)', source ->> 'partitioned', margin, lookup.keyed_ranges);
            statement := ' AND ';
        END IF;
        statement := statement || lookup.series || ') found (key, packed) WHERE (TABLE follows)';
    END LOOP;
    RETURN parts || statement;
END $$;
COMMENT ON FUNCTION tsindex._pending_rows_sql IS
    'The statement of _pending_rows, for _look_up. Its parameters are the index, its watch, the bookmark of the '
    'changes that are known, the spans to scan, and the series of the period.';

-- Appended rows usually lie in the table's last pages, and reading those takes a fraction of the time of a descent of
-- the B-tree for each series. Nothing promises that they do, so they are counted. The reader knows that no row with a
-- value lay at or after empty_from. If all the changes since have inserted n rows and done nothing else, then any n
-- such rows are those, and there are no others.
CREATE OR REPLACE FUNCTION tsindex._appended_rows(index_name text, watch_id integer, source jsonb, known bigint[],
                                                  empty_from bigint, most_growth bigint)
RETURNS TABLE (key text, start bigint, stop bigint, packed bytea)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET enable_memoize = off AS $$
DECLARE
    most_rows constant integer := 200000; most_row_bytes constant integer := 512;
    tick_margin constant bigint := source ->> 'tick_margin';
    inserted bigint; first_page bigint; found_rows bigint;
BEGIN
    -- Only a plain table has addresses. A running statement of this transaction may have rows that are not yet logged.
    IF source ->> 'partitioned' IS NOT NULL OR source ->> 'rows' <> (source ->> 'table') || ' t'
       OR pg_current_xact_id_if_assigned() IS NOT NULL THEN
        RETURN;
    END IF;
    -- Each change must have been logged row by row. Its first row rules out most late inserts.
    SELECT sum(cardinality(starts)) INTO inserted FROM tsindex._visible_changes
    WHERE watch = watch_id AND anchor_writer = known[1] AND anchor_token = known[2]
      AND token NOT IN (SELECT unnest(known[3:]))
    HAVING every((is_insert AND lengths = ARRAY[2 * tick_margin + 1]
                  AND starts[1] + tick_margin >= empty_from) IS TRUE);
    IF (inserted <= most_rows AND tsindex._can_follow(watch_id, known)) IS NOT TRUE THEN
        RETURN;
    END IF;
    SELECT greatest((size - inserted * row_bytes * 5 / 4) / current_setting('block_size')::integer - 1, 0)
    INTO first_page
    FROM tsindex._readable_indexes, to_regclass(source ->> 'table') relation, pg_relation_size(relation) size,
         least(table_bytes / greatest(row_count, 1), most_row_bytes) row_bytes
    WHERE watch = watch_id AND size - table_bytes <= most_growth AND has_table_privilege(relation, 'SELECT');
    IF first_page IS NULL THEN
        RETURN;
    END IF;
    start := empty_from;
    stop := 1::bigint << 62;
    EXECUTE format(
        $sql$SELECT count(*), array_to_json(array_agg(%s))::text, %s FROM %s, (SELECT $1 AS start, $2 AS stop) r
             WHERE t.ctid >= $3 AND %s AND %s AND %s AND (%s)$sql$,
        source ->> 'key', tsindex._packed_rows_sql(source), source ->> 'rows',
        source ->> 'in_range', source ->> 'has_time', source ->> 'has_key',
        (SELECT string_agg(format($sql$abs(%s) < 'Infinity'$sql$, channel), ' OR ')
         FROM jsonb_array_elements_text(source -> 'channels') channel))
    INTO found_rows, key, packed USING start, stop, format('(%s,0)', first_page)::tid;
    IF found_rows = inserted THEN
        RETURN NEXT;
        -- The table is locked by now, so the token shows any rewrite that has hidden rows from the scan.
        RETURN QUERY SELECT tsindex._version_token(index_name), NULL::bigint, 2::bigint,
                            textsend(tsindex._bookmark(watch_id)::text);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._appended_rows IS
    'The result of _pending_rows if the changes have only added rows from a given tick on, at the end of the table. '
    'Otherwise there is none.';

-- This keeps the caller's search path, on which a row security policy may depend. It is inlined into its query.
CREATE OR REPLACE FUNCTION tsindex._pending_rows(index_name text, watch_id integer, source jsonb, known bigint[],
                                                 scanned int8multirange, margin bigint, most_growth bigint,
                                                 empty_from bigint)
RETURNS TABLE (key text, start bigint, stop bigint, packed bytea)
LANGUAGE sql STABLE BEGIN ATOMIC
    WITH appended AS (
        SELECT * FROM tsindex._appended_rows(index_name, watch_id, source, known, empty_from, most_growth)
        WHERE isempty(scanned))
    TABLE appended
    UNION ALL
    SELECT found.*
    FROM tsindex._latest_period(
        watch_id, CASE WHEN isempty(scanned) AND jsonb_array_length(source -> 'key_types') = 1 THEN known END,
        most_growth) period,
    tsindex._look_up(
        tsindex._pending_rows_sql(source, known IS NULL, NOT isempty(scanned), period.ticks, margin, most_growth),
        ARRAY[index_name, watch_id::text, coalesce(known, '{0,0}')::text, scanned::text, period.series]
    ) found (key text, start bigint, stop bigint, packed bytea)
    WHERE NOT EXISTS (TABLE appended);
END;
COMMENT ON FUNCTION tsindex._pending_rows IS
    'The rows, each a time and its channels, of the scanned spans and of the changes after a bookmark or, given none, '
    'of the whole table. One row has no start. It holds the version token, the form of the others, and the new '
    'bookmark. The form is 0 unless _can_follow, 1 if each is a range, and 2 if there is one range, whose key is a '
    'JSON array of the series of each reading. empty_from, which may be NULL, is that of _appended_rows.';
