-- An index's rows, read straight from its table: one to a time or bucket, with a value for each compared channel.
--
-- `state` is what tsindex._index gives. A row's time, `at`, is in ticks, or is the number itself if that may be
-- fractional. Whatever reads the table keeps the caller's search path, on which policies and key types may depend.

CREATE OR REPLACE FUNCTION tsindex._given_time(value text, name text, kind text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET DateStyle = ISO AS $$
DECLARE
    has_clock constant boolean := kind IN ('date', 'timestamp', 'timestamptz');
BEGIN
    BEGIN
        IF kind = 'timestamptz' THEN
            RETURN least(greatest(value::timestamptz, '0001-01-03'), '9999-12-29');
        ELSIF has_clock THEN
            RETURN least(greatest(value::timestamp, '0001-01-01'), '9999-12-31');
        ELSIF value::float8 <> 'NaN' THEN
            RETURN least(greatest(value::numeric, -4e18), 4e18);
        END IF;
    EXCEPTION WHEN data_exception THEN
    END;
    PERFORM tsindex._fail('22023',
        format('%s must be %s, got "%s"', name, CASE WHEN has_clock THEN 'a date or time' ELSE 'a number' END, value),
        format('the time column is of type %s', kind));
END $$;
COMMENT ON FUNCTION tsindex._given_time IS
    'Checks a time that a caller gave, and writes it as an ISO timestamp or a number.';

CREATE OR REPLACE FUNCTION tsindex._given_ticks(value text, name text, kind text) RETURNS numeric
LANGUAGE sql STABLE
RETURN CASE WHEN kind = 'timestamptz'
                THEN extract(epoch FROM tsindex._given_time(value, name, kind)::timestamptz) * 1000000
            WHEN kind IN ('date', 'timestamp')
                THEN extract(epoch FROM tsindex._given_time(value, name, kind)::timestamp) * 1000000
            ELSE tsindex._given_time(value, name, kind)::numeric END;
COMMENT ON FUNCTION tsindex._given_ticks IS 'Converts a time that a caller gave to the units of a row''s time.';

CREATE OR REPLACE FUNCTION tsindex._time_text(at text, kind text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE kind WHEN 'timestamptz' THEN (timestamptz 'epoch' + tsindex._from_tick(at::int8))::text
                 WHEN 'timestamp' THEN (timestamp 'epoch' + tsindex._from_tick(at::int8))::text
                 WHEN 'date' THEN (timestamp 'epoch' + tsindex._from_tick(at::int8))::date::text
                 WHEN 'integer' THEN at ELSE at::float8::text END;
COMMENT ON FUNCTION tsindex._time_text IS 'Writes a row''s time as results show it.';

CREATE OR REPLACE FUNCTION tsindex._check_order(first numeric, last numeric, message text) RETURNS void
LANGUAGE sql STABLE AS $$ SELECT tsindex._fail('22023', message, 'swap them') WHERE first > last $$;
COMMENT ON FUNCTION tsindex._check_order IS 'Refuses a span of time that ends before it starts.';

CREATE OR REPLACE FUNCTION tsindex._key_parts(state jsonb, key text)
RETURNS TABLE (name text, kind text, type text, part text, place bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT c.name, c.kind, c.type,
           CASE count(*) OVER () WHEN 1 THEN key ELSE format('(%s::jsonb ->> %s)', key, c.place - 1) END, c.place
    FROM ROWS FROM (jsonb_array_elements_text(state #> '{watch,series}'),
                    jsonb_array_elements_text(state #> '{source,key_kinds}'),
                    jsonb_array_elements_text(state #> '{source,key_types}')) WITH ORDINALITY c(name, kind, type, place)
$$;
COMMENT ON FUNCTION tsindex._key_parts IS
    'Lists the series columns. Each part is SQL that takes that column''s text out of the SQL expression key.';

CREATE OR REPLACE FUNCTION tsindex._given_keys(state jsonb, keys text[]) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    columns text; types text;
BEGIN
    SELECT string_agg(format('%s::%s AS %I', part, type, name), ', '), string_agg(type, ', ' ORDER BY place)
    INTO columns, types FROM tsindex._key_parts(state, 'r.key');
    IF columns IS NULL AND array_remove(keys, NULL) <> '{}' THEN
        PERFORM tsindex._fail('22023', format('expected no series, as there is no series column, got %s', keys),
                              'leave it out');
    END IF;
    EXECUTE format('SELECT ARRAY(SELECT %s FROM unnest($1) WITH ORDINALITY r(key, place), LATERAL (SELECT %s) t
                                 ORDER BY r.place)', state #>> '{source,key}', columns)
    INTO keys USING keys;
    RETURN keys;
EXCEPTION WHEN invalid_text_representation OR numeric_value_out_of_range OR invalid_datetime_format
               OR datetime_field_overflow THEN
    PERFORM tsindex._fail('22023', format('expected a series of type (%s): %s', types, SQLERRM),
                          'a key of several columns is a JSON array, such as ["a", 1]');
END $$;
COMMENT ON FUNCTION tsindex._given_keys IS 'Writes the series that a caller named in the one way that results do.';

CREATE OR REPLACE FUNCTION tsindex._channel_names(state jsonb) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT name || coalesce('[' || part || ']', '')
             FROM jsonb_array_elements_text(state #> '{watch,columns}') WITH ORDINALITY c(name, place)
             LEFT JOIN generate_series(1, (state ->> 'width')::integer) part ON true ORDER BY place, part);
COMMENT ON FUNCTION tsindex._channel_names IS
    'The names of an index''s channels. Those of a two-dimensional array are such as "xy[1]".';

CREATE OR REPLACE FUNCTION tsindex._with_channels(state jsonb, channels text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    names constant text[] := tsindex._channel_names(state);
    places constant integer[] := ARRAY(SELECT array_position(names, name) FROM unnest(coalesce(channels, names)) name);
BEGIN
    IF places = '{}' OR (SELECT count(DISTINCT place) FROM unnest(places) place) < cardinality(places) THEN
        PERFORM tsindex._fail('22023',
            format('channels must name some of the index''s channels, each once, got %s', channels),
            'the channels are ' || array_to_string(names, ', '));
    END IF;
    RETURN state || jsonb_build_object('compared', places);
END $$;
COMMENT ON FUNCTION tsindex._with_channels IS
    'Adds to an index''s state the numbers of the channels that are compared. NULL stands for all of them.';

CREATE OR REPLACE FUNCTION tsindex._each_channel(state jsonb, template text, separator text DEFAULT ', ') RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(format(template, number), separator ORDER BY place)
        FROM jsonb_array_elements_text(state -> 'compared') WITH ORDINALITY c(number, place));
COMMENT ON FUNCTION tsindex._each_channel IS 'Fills a template of SQL with the number of each compared channel.';

CREATE OR REPLACE FUNCTION tsindex._readings_sql(state jsonb, among text[] DEFAULT NULL, since numeric DEFAULT NULL,
                                                 until numeric DEFAULT NULL) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    source constant jsonb := state -> 'source';
    step constant numeric := state ->> 'step_ticks';
    at text := source ->> 'tick';
    conditions text[] := ARRAY[source ->> 'has_key', source ->> 'has_time'];
    channels text;
BEGIN
    IF source ->> 'time_kind' IN ('float', 'numeric') THEN
        at := source ->> 'time_as_float';
        IF step IS NOT NULL THEN
            -- A time that is short of a bucket only by rounding falls in it. Python does the same sums, bit for bit.
            at := format('floor(%1$s + least(1e-9 + abs(%1$s) * %2$L::float8, 0.25)) * %3$L::float8',
                         format('(%s) / %L::float8', at, step), source ->> 'time_error', step);
        END IF;
    ELSIF step IS NOT NULL THEN
        at := format('%1$s - (%1$s %% %2$s + %2$s) %% %2$s', at, step::int8);
    END IF;
    IF among IS NOT NULL THEN
        conditions := conditions || format('EXISTS (SELECT FROM unnest(%L::text[]) r(key) WHERE %s)',
                                           array_remove(among, NULL), source ->> 'is_key');
        IF source ->> 'partitioned' IS NOT NULL THEN
            EXECUTE format('SELECT $1 || tsindex._partition_filter(%s, $2, $3)', source ->> 'partitioned')
            INTO conditions USING conditions, among, int8multirange(int8range(-4.1e18::int8, 4.1e18::int8));
        END IF;
    END IF;
    IF since IS NOT NULL OR until IS NOT NULL THEN
        conditions := conditions || (source ->> 'in_range');
    END IF;
    SELECT string_agg(format('CASE WHEN abs(%1$s) < ''infinity'' THEN %1$s END AS c%2$s', channel, number), ', ')
    INTO channels FROM jsonb_array_elements_text(source -> 'channels') WITH ORDINALITY c(channel, number);
    RETURN format('SELECT %s COLLATE "C" AS key, %s AS at, %s FROM %s, (SELECT %L::int8 AS start, %L::int8 AS stop) r
                   WHERE %s',
                  source ->> 'key', at, channels, source ->> 'rows',
                  coalesce(floor(since - coalesce(step, 0)) - 1, -4.1e18),
                  coalesce(ceil(until + coalesce(step, 0)) + 1, 4.1e18), array_to_string(conditions, ' AND '));
END $$;
COMMENT ON FUNCTION tsindex._readings_sql IS
    'A query for the readings (key, at, c1, c2, ...) of these series that may fall between two times. A value that '
    'is not finite is NULL.';

-- Averaged in this way, a constant stays exactly constant, equal buckets have equal sums, and no sum overflows.
CREATE OR REPLACE FUNCTION tsindex._rows_sql(state jsonb, readings_sql text, only_complete boolean DEFAULT true)
RETURNS text LANGUAGE sql STABLE
RETURN format('SELECT key, at, %s FROM (%s) readings GROUP BY key, at HAVING %s',
    tsindex._each_channel(state, 'CASE WHEN min(c%1$s) = max(c%1$s) THEN tsindex._clamped(min(c%1$s)) ELSE '
        'sum(tsindex._clamped(c%1$s) / 1048576 ORDER BY c%1$s) / count(c%1$s) * 1048576 END AS c%1$s'),
    readings_sql,
    tsindex._each_channel(state, 'count(c%s) > 0', CASE WHEN only_complete THEN ' AND ' ELSE ' OR ' END));
COMMENT ON FUNCTION tsindex._rows_sql IS 'A query that averages each channel over the readings of each time.';

CREATE OR REPLACE FUNCTION tsindex._between_sql(state jsonb, since numeric, until numeric) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN state #>> '{source,time_kind}' IN ('float', 'numeric')
            THEN format('at BETWEEN %L::float8 AND %L::float8', coalesce(since, -4.1e18), coalesce(until, 4.1e18))
            ELSE format('at BETWEEN %L::int8 AND %L::int8',
                        ceil(coalesce(since, -4.1e18)), floor(coalesce(until, 4.1e18))) END;
COMMENT ON FUNCTION tsindex._between_sql IS 'A condition that a row lies between two times. Either may be NULL.';

CREATE OR REPLACE FUNCTION tsindex.stretch(
    index_name text, series text DEFAULT NULL, start_at anycompatible DEFAULT NULL, end_at anycompatible DEFAULT NULL,
    length bigint DEFAULT NULL, channels text[] DEFAULT NULL, OUT query float8[], OUT itself text[])
LANGUAGE plpgsql STABLE SET DateStyle = ISO SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    state constant jsonb := tsindex._with_channels(tsindex._index(index_name), channels);
    kind constant text := state #>> '{source,time_kind}';
    keys constant text[] := tsindex._given_keys(state, ARRAY[series]);
    since constant numeric := tsindex._given_ticks(start_at::text, 'start_at', kind);
    until constant numeric := tsindex._given_ticks(end_at::text, 'end_at', kind);
    first_at text; last_at text; nearest_at text; jump numeric;
BEGIN
    IF length < 1 OR num_nonnulls(length, since, until) = 3 THEN
        PERFORM tsindex._fail('22023',
            format('length must be at least 1 and go with a start or an end, not both, got %s', length),
            'give two of start_at, end_at and length, or fewer');
    END IF;
    PERFORM tsindex._check_order(since, until, format('start_at (%s) is after end_at (%s)', start_at, end_at));
    EXECUTE format('SELECT array_agg(ARRAY[%s] ORDER BY at), min(at)::text, max(at)::text
                    FROM (SELECT * FROM (%s) complete WHERE %s ORDER BY at %s LIMIT $1) chosen',
                   tsindex._each_channel(state, 'c%s'),
                   tsindex._rows_sql(state, tsindex._readings_sql(state, keys, since, until)),
                   tsindex._between_sql(state, since, until), CASE WHEN since IS NULL THEN 'DESC' END)
    INTO query, first_at, last_at USING length;
    IF query IS NULL THEN
        PERFORM tsindex._fail('42704',
            format('index "%s" has no rows of series %s%s', index_name, quote_nullable(series),
                   CASE WHEN coalesce(since, until) IS NOT NULL THEN ' at those times' END),
            format('look the series and its times up in table %s; a row that lacks a channel does not count',
                   state #>> '{source,table}'));
    END IF;
    -- Counting rows from a time must not jump across a gap to rows of quite another time.
    nearest_at := CASE WHEN since IS NULL THEN last_at ELSE first_at END;
    jump := abs(nearest_at::numeric - coalesce(since, until));
    IF length IS NOT NULL AND jump > 0 THEN
        IF jump > coalesce(nullif((state ->> 'gap_ticks')::float8, 'infinity'),
                           (tsindex._max_gaps(state, keys) ->> keys[1])::float8,
                           (state ->> 'step_ticks')::float8, 0) THEN
            PERFORM tsindex._fail('22023',
                format('series %s has no row near %s', quote_nullable(series), coalesce(start_at, end_at)),
                format('its %s row is at %s', CASE WHEN since IS NULL THEN 'previous' ELSE 'next' END,
                       tsindex._time_text(nearest_at, kind)));
        END IF;
    END IF;
    itself := ARRAY[CASE WHEN series IS NOT NULL THEN keys[1] END,
                    tsindex._time_text(first_at, kind), tsindex._time_text(last_at, kind)];
END $$;
COMMENT ON FUNCTION tsindex.stretch IS
    'The rows of a series between two times. With a length, that many rows from start_at, up to end_at, or up to the '
    'latest. To search for them, pass the result''s column query to nearest(), and its column itself as exclude.';
