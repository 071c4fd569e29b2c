-- An index's rows, read straight from its table: complete, one to a time, and in buckets if there is a step.
--
-- `state` is what tsindex._index gives. A row's time, `at`, is in ticks, or is the number itself if that may be
-- fractional. Whatever reads the table keeps the caller's search path, on which policies and key types may depend.

CREATE OR REPLACE FUNCTION tsindex._given_time(value text, name text, kind text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET DateStyle = ISO AS $$
DECLARE
    timed constant boolean := kind IN ('date', 'timestamp', 'timestamptz');
BEGIN
    BEGIN
        IF kind = 'timestamptz' THEN
            RETURN least(greatest(value::timestamptz, '0001-01-03'), '9999-12-29');
        ELSIF timed THEN
            RETURN least(greatest(value::timestamp, '0001-01-01'), '9999-12-31');
        ELSIF value::float8 <> 'NaN' THEN
            RETURN least(greatest(value::numeric, -4e18), 4e18);
        END IF;
    EXCEPTION WHEN data_exception THEN
    END;
    PERFORM tsindex._fail('22023', format('%s must be %s, got "%s"', name, CASE WHEN timed THEN 'a date or time' ELSE 'a number' END, value),
                          format('the time column is of type %s', kind));
END $$;
COMMENT ON FUNCTION tsindex._given_time IS 'A time that a caller gave, checked and written as an ISO timestamp or a number.';

CREATE OR REPLACE FUNCTION tsindex._at(value text, name text, kind text) RETURNS numeric
LANGUAGE sql STABLE
RETURN CASE WHEN kind = 'timestamptz' THEN extract(epoch FROM tsindex._given_time(value, name, kind)::timestamptz) * 1000000
            WHEN kind IN ('date', 'timestamp') THEN extract(epoch FROM tsindex._given_time(value, name, kind)::timestamp) * 1000000
            ELSE tsindex._given_time(value, name, kind)::numeric END;
COMMENT ON FUNCTION tsindex._at IS 'A time that a caller gave, as a row''s time is held.';

CREATE OR REPLACE FUNCTION tsindex._time_text(at text, kind text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE kind WHEN 'timestamptz' THEN (timestamptz 'epoch' + tsindex._from_tick(at::int8))::text
                 WHEN 'timestamp' THEN (timestamp 'epoch' + tsindex._from_tick(at::int8))::text
                 WHEN 'date' THEN (timestamp 'epoch' + tsindex._from_tick(at::int8))::date::text
                 WHEN 'integer' THEN at ELSE at::float8::text END;
COMMENT ON FUNCTION tsindex._time_text IS 'A row''s time as results show it.';

CREATE OR REPLACE FUNCTION tsindex._key_parts(state jsonb, key text) RETURNS TABLE (name text, kind text, type text, part text, place bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT c.name, c.kind, c.type,
           CASE count(*) OVER () WHEN 1 THEN key ELSE format('(%s::jsonb ->> %s)', key, c.place - 1) END, c.place
    FROM ROWS FROM (jsonb_array_elements_text(state #> '{watch,series}'), jsonb_array_elements_text(state #> '{source,key_kinds}'),
                    jsonb_array_elements_text(state #> '{source,key_types}')) WITH ORDINALITY c(name, kind, type, place)
$$;
COMMENT ON FUNCTION tsindex._key_parts IS 'Each series column, with SQL for its text within the SQL expression key.';

CREATE OR REPLACE FUNCTION tsindex._given_keys(state jsonb, keys text[]) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    columns text; types text;
BEGIN
    SELECT string_agg(format('%s::%s AS %I', part, type, name), ', '), string_agg(type, ', ' ORDER BY place) INTO columns, types
    FROM tsindex._key_parts(state, 'r.key');
    IF columns IS NULL AND array_remove(keys, NULL) <> '{}' THEN
        PERFORM tsindex._fail('22023', format('expected no series, as there is no series column, got %s', keys), 'leave it out');
    END IF;
    EXECUTE format('SELECT ARRAY(SELECT %s FROM unnest($1) WITH ORDINALITY r(key, place), LATERAL (SELECT %s) t ORDER BY r.place)',
                   state #>> '{source,key}', columns) INTO keys USING keys;
    RETURN keys;
EXCEPTION WHEN invalid_text_representation OR numeric_value_out_of_range OR invalid_datetime_format OR datetime_field_overflow THEN
    PERFORM tsindex._fail('22023', format('expected a series of type (%s): %s', types, SQLERRM),
                          'a key of several columns is a JSON array, such as ["a", 1]');
END $$;
COMMENT ON FUNCTION tsindex._given_keys IS 'Series that a caller named, each in the one way that results write it.';

CREATE OR REPLACE FUNCTION tsindex._readings_sql(state jsonb, among text[], since numeric, until numeric) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    source constant jsonb := state -> 'source';
    step constant numeric := state ->> 'step_ticks';
    at text := source ->> 'tick';
    tests text[] := ARRAY[source ->> 'has_key', source ->> 'has_time'];
    channels text;
BEGIN
    IF source ->> 'time_kind' IN ('float', 'numeric') THEN
        -- A time that is short of a bucket only by rounding falls in it. Python does the same sums, bit for bit.
        at := format(CASE WHEN step IS NULL THEN '%s::float8' ELSE
                         'floor(%1$s::float8 / %2$L::float8 + least(1e-9 + abs(%1$s::float8 / %2$L::float8) * %3$L::float8, 0.25)) * %2$L::float8' END,
                     source ->> 'time', step, source ->> 'time_error');
    ELSIF step IS NOT NULL THEN
        at := format('%1$s - (%1$s %% %2$s + %2$s) %% %2$s', at, step::int8);
    END IF;
    IF among IS NOT NULL THEN
        tests := tests || format('EXISTS (SELECT FROM unnest(%L::text[]) r(key) WHERE %s)', among, source ->> 'is_key');
    END IF;
    IF since IS NOT NULL OR until IS NOT NULL THEN
        tests := tests || (source ->> 'in_range');
    END IF;
    SELECT string_agg(format('%s AS c%s', channel, place), ', '), tests || array_agg(format('abs(%s) < ''infinity''', channel))
    INTO channels, tests FROM jsonb_array_elements_text(source -> 'channels') WITH ORDINALITY c(channel, place);
    RETURN format('SELECT %s COLLATE "C" AS key, %s AS at, %s FROM %s, (SELECT %L::int8 AS start, %L::int8 AS stop) r WHERE %s',
                  source ->> 'key', at, channels, source ->> 'rows', coalesce(floor(since - coalesce(step, 0)) - 1, -4.1e18),
                  coalesce(ceil(until + coalesce(step, 0)) + 1, 4.1e18), array_to_string(tests, ' AND '));
END $$;
COMMENT ON FUNCTION tsindex._readings_sql IS 'A query for the complete readings (key, at, c1, c2, ...) of these series that may fall between two times.';

CREATE OR REPLACE FUNCTION tsindex._each_channel(state jsonb, template text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(format(template, c), ', ' ORDER BY c) FROM generate_series(1, jsonb_array_length(state #> '{source,channels}')) c);
COMMENT ON FUNCTION tsindex._each_channel IS 'A list of SQL expressions: the template filled with the number of each channel.';

CREATE OR REPLACE FUNCTION tsindex._rows_sql(state jsonb, readings_sql text) RETURNS text
LANGUAGE sql STABLE
-- A constant bucket stays exactly constant, equal buckets have equal sums, and the power of two keeps those finite.
RETURN format('SELECT key, at, %s FROM (%s) readings GROUP BY key, at', tsindex._each_channel(state,
    'CASE WHEN min(c%1$s) = max(c%1$s) THEN tsindex._tamed(min(c%1$s)) '
    'ELSE sum(tsindex._tamed(c%1$s) / 1048576 ORDER BY c%1$s) / count(*) * 1048576 END AS c%1$s'), readings_sql);
COMMENT ON FUNCTION tsindex._rows_sql IS 'A query that averages the readings of each time.';

CREATE OR REPLACE FUNCTION tsindex._between_sql(state jsonb, since numeric, until numeric) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN state #>> '{source,time_kind}' IN ('float', 'numeric')
            THEN format('at BETWEEN %L::float8 AND %L::float8', coalesce(since, -4.1e18), coalesce(until, 4.1e18))
            ELSE format('at BETWEEN %L::int8 AND %L::int8', ceil(coalesce(since, -4.1e18)), floor(coalesce(until, 4.1e18))) END;
COMMENT ON FUNCTION tsindex._between_sql IS 'A test that a row lies between two times, either of which may be open.';

CREATE OR REPLACE FUNCTION tsindex._measure(state jsonb, OUT deviations float8[], OUT spacing float8)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Scaled to the range from 0 to 1, no square overflows.
    EXECUTE format($sql$
        WITH kept AS MATERIALIZED (%s), extent AS (SELECT %s FROM kept)
        SELECT (SELECT ARRAY[%s] FROM kept, extent),
               (SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY step)
                FROM (SELECT at - lag(at) OVER (PARTITION BY key ORDER BY at) AS step FROM kept) steps)$sql$,
        tsindex._rows_sql(state, tsindex._readings_sql(state, NULL, NULL, NULL)),
        tsindex._each_channel(state, 'min(c%1$s) AS low%1$s, nullif(max(c%1$s) - min(c%1$s), 0) AS size%1$s'),
        tsindex._each_channel(state, 'coalesce(stddev_pop(tsindex._divided(c%1$s - low%1$s, size%1$s)) * min(size%1$s), 1)'))
    INTO deviations, spacing;
END $$;
COMMENT ON FUNCTION tsindex._measure IS 'Each channel''s deviation and the median spacing, over the rows that the current role sees.';

CREATE OR REPLACE FUNCTION tsindex._check_order(first numeric, last numeric, message text) RETURNS void
LANGUAGE sql STABLE AS $$ SELECT tsindex._fail('22023', message, 'swap them') WHERE first > last $$;
COMMENT ON FUNCTION tsindex._check_order IS 'Refuses a span of time that ends before it starts.';

CREATE OR REPLACE FUNCTION tsindex.stretch(index_name text, series text DEFAULT NULL, start_at anycompatible DEFAULT NULL,
                                end_at anycompatible DEFAULT NULL, length bigint DEFAULT NULL, OUT query float8[], OUT itself text[])
LANGUAGE plpgsql STABLE SET DateStyle = ISO SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    state constant jsonb := tsindex._index(index_name);
    kind constant text := state #>> '{source,time_kind}';
    keys constant text[] := tsindex._given_keys(state, ARRAY[series]);
    since constant numeric := tsindex._at(start_at::text, 'start_at', kind);
    until constant numeric := tsindex._at(end_at::text, 'end_at', kind);
BEGIN
    IF length < 1 OR num_nonnulls(length, since, until) = 3 THEN
        PERFORM tsindex._fail('22023', format('length must be at least 1 and go with a start or an end, not both, got %s', length),
                              'give two of start_at, end_at and length, or fewer');
    END IF;
    PERFORM tsindex._check_order(since, until, format('start_at (%s) is after end_at (%s)', start_at, end_at));
    EXECUTE format('SELECT array_agg(ARRAY[%s] ORDER BY at), ARRAY[$1, tsindex._time_text(min(at)::text, $2), tsindex._time_text(max(at)::text, $2)]
                    FROM (SELECT * FROM (%s) kept WHERE %s ORDER BY at %s LIMIT $3) chosen',
                   tsindex._each_channel(state, 'c%s'), tsindex._rows_sql(state, tsindex._readings_sql(state, keys, since, until)),
                   tsindex._between_sql(state, since, until), CASE WHEN since IS NULL THEN 'DESC' END)
    INTO query, itself USING CASE WHEN series IS NOT NULL THEN keys[1] END, kind, length;
    IF query IS NULL THEN
        PERFORM tsindex._fail('42704', format('index "%s" has no rows of series %s%s', index_name, quote_nullable(series),
                                              CASE WHEN coalesce(since, until) IS NOT NULL THEN ' at those times' END),
                              format('look the series and its times up in table %s', state #>> '{source,table}'));
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.stretch IS
    'The rows of a series from start_at to end_at; or length rows from one, up to the other, or its latest. Give nearest() its query, and itself as exclude.';
