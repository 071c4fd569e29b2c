-- What an index measures of its table: the deviation of each channel, and the gaps in each series.
--
-- These follow the rules that tsindex/search/measurements.py explains, for the rows that the current role sees.

CREATE OR REPLACE FUNCTION tsindex._median(readings float8[]) RETURNS float8
LANGUAGE sql IMMUTABLE RETURN (SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY x) FROM unnest(readings) x);
COMMENT ON FUNCTION tsindex._median IS 'The middle value, or the lower of the middle two.';

CREATE OR REPLACE FUNCTION tsindex._without_wild_values(readings float8[]) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    written constant text[] := '{999, 999.9, 9999, 9999.9, 99999, 999999, 32767, 32768, 65535, 2147483647, 2147483648,
                                 4294967295, 9.96921e36, 3.4028235e38}';
    error_codes constant float8[] := written::float8[] || written::float4[]::float8[];
    total constant integer := cardinality(readings);
    others float8[] := ARRAY(SELECT x FROM unnest(readings) x WHERE abs(x) <> ALL (error_codes));
    median float8; wild_from float8;
BEGIN
    IF cardinality(others) BETWEEN 1 AND total / 2 THEN
        others := tsindex._without_wild_values(others);
        median := tsindex._median(others);
        IF (SELECT nullif(max(abs(x - median)), 0) FROM unnest(others) x)
           < (SELECT min(abs(x - median)) / 10 FROM unnest(readings) x WHERE abs(x) = ANY (error_codes)) THEN
            RETURN others;
        END IF;
    END IF;
    median := tsindex._median(readings);
    -- Values are wild from a tenfold jump in their distance from the median onwards, if they are few.
    SELECT coalesce(min(level), 'infinity') INTO wild_from
    FROM (SELECT level, lag(level) OVER up AS previous, row_number() OVER up - 1 AS levels_before,
                 row_number() OVER down AS levels_left, sum(count(*)) OVER down AS rows_left
          FROM (SELECT abs(x - median) AS level FROM unnest(readings) x) distances GROUP BY level
          WINDOW up AS (ORDER BY level), down AS (ORDER BY level DESC)) levels
    WHERE level / 10 > previous AND previous > abs(median) * 1e-9::float8 AND levels_left < levels_before
      AND (rows_left <= total * 0.02 OR levels_left <= 3 AND level > abs(median) AND 2 * rows_left < total);
    IF wild_from = 'infinity' THEN
        RETURN readings;
    END IF;
    RETURN tsindex._without_wild_values(ARRAY(SELECT x FROM unnest(readings) x WHERE abs(x - median) < wild_from));
END $$;
COMMENT ON FUNCTION tsindex._without_wild_values IS
    'Leaves out the values, such as a sentinel of 65535, that would swamp the deviation of all the others.';

CREATE OR REPLACE FUNCTION tsindex._deviation(readings float8[]) RETURNS float8
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    low float8; size float8;
BEGIN
    readings := tsindex._without_wild_values(readings);
    SELECT min(x), nullif(max(x) - min(x), 0) INTO low, size FROM unnest(readings) x;
    -- Scaled to the range from 0 to 1, no square overflows.
    RETURN (SELECT coalesce(stddev_pop(tsindex._safe_divide(x - low, size)) * size, 1) FROM unnest(readings) x);
END $$;
COMMENT ON FUNCTION tsindex._deviation IS
    'The standard deviation of a channel without its wild values. One that is zero or has no values counts as one.';

CREATE OR REPLACE FUNCTION tsindex._measure_deviations(state jsonb) RETURNS float8[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    only_complete boolean; deviations float8[]; has_rows boolean;
BEGIN
    state := tsindex._with_channels(state, NULL);
    -- Incomplete rows count only if there are no others.
    FOREACH only_complete IN ARRAY ARRAY[true, false] LOOP
        EXECUTE format('SELECT ARRAY[%s], count(*) > 0 FROM (%s) measured',
                       tsindex._each_channel(state, 'tsindex._deviation(array_remove(array_agg(c%s), NULL))'),
                       tsindex._rows_sql(state, tsindex._readings_sql(state), only_complete))
        INTO deviations, has_rows;
        EXIT WHEN has_rows;
    END LOOP;
    RETURN deviations;
END $$;
COMMENT ON FUNCTION tsindex._measure_deviations IS 'Measures the deviation of every channel over the whole table.';

CREATE OR REPLACE FUNCTION tsindex._has_current_deviations(state jsonb) RETURNS boolean
LANGUAGE sql STABLE
RETURN state ->> 'deviations' IS NOT NULL AND NOT (
    state -> 'is_young' = 'true' AND state -> 'unseen' <> '[]'
    OR EXISTS (SELECT FROM tsindex._readable_changes
               WHERE watch = (state #>> '{watch,id}')::integer AND (keys IS NULL OR state -> 'is_young' = 'true')));
COMMENT ON FUNCTION tsindex._has_current_deviations IS
    'Whether the stored deviations hold. TRUNCATE outdates them and, while the index is young, so does any change.';

CREATE OR REPLACE FUNCTION tsindex._steps_sql(state jsonb, readings_sql text) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT key, at, at - lag(at) OVER (PARTITION BY key ORDER BY at) AS step FROM (%s) complete',
              tsindex._rows_sql(state, readings_sql));
COMMENT ON FUNCTION tsindex._steps_sql IS 'A query for the key and time of each row, and the time since the last.';

CREATE OR REPLACE FUNCTION tsindex._max_gaps(state jsonb, among text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    gaps jsonb;
BEGIN
    EXECUTE format('SELECT jsonb_object_agg(key, 5 * spacing)
                    FROM (SELECT key, percentile_cont(0.5) WITHIN GROUP (ORDER BY step) AS spacing
                          FROM (%s) steps GROUP BY key) spacings',
                   tsindex._steps_sql(state, tsindex._readings_sql(state, among)))
    INTO gaps;
    RETURN gaps;
END $$;
COMMENT ON FUNCTION tsindex._max_gaps IS
    'The default max_gap of each of these series, by key. It is five times the series'' median spacing.';

CREATE OR REPLACE FUNCTION tsindex._default_gaps(state jsonb, among text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    gaps jsonb;
BEGIN
    EXECUTE format($sql$
        SELECT coalesce(jsonb_object_agg(at || ' ' || key, true), '{}')
        FROM (SELECT key, at, step, ($1 ->> key)::float8 AS max_gap,
                     least(lag(step) OVER series, lead(step) OVER series)::float8 AS shorter_beside
              FROM (%s) steps WINDOW series AS (PARTITION BY key ORDER BY at)) steps
        WHERE step > max_gap AND NOT (shorter_beside > max_gap AND step <= 5 * shorter_beside)$sql$,
        tsindex._steps_sql(state, tsindex._readings_sql(state, among)))
    INTO gaps USING tsindex._max_gaps(state, among);
    RETURN gaps;
END $$;
COMMENT ON FUNCTION tsindex._default_gaps IS
    'An object that has "time key" for each row that follows a gap. A long step among others like it is no gap.';

CREATE OR REPLACE FUNCTION tsindex._refuse_parted_records(state jsonb, gaps jsonb, n integer) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    longest_stretch bigint; longest_series bigint;
BEGIN
    EXECUTE format('SELECT max(stretch_rows), max(series_rows)
                    FROM (SELECT count(*) AS stretch_rows, sum(count(*)) OVER (PARTITION BY key) AS series_rows
                          FROM (SELECT key, count(*) FILTER (WHERE $1 ? (at || '' '' || key))
                                            OVER (PARTITION BY key ORDER BY at) AS stretch FROM (%s) steps) numbered
                          GROUP BY key, stretch) stretches', tsindex._steps_sql(state, tsindex._readings_sql(state)))
    INTO longest_stretch, longest_series USING gaps;
    IF longest_stretch < n AND longest_series > greatest(50, 4 * n) THEN
        PERFORM tsindex._fail('22023',
            format('the query has %s rows, and the default max_gap of index "%s" leaves at most %s together',
                   n, state ->> 'name', longest_stretch),
            'give the index a max_gap, such as "inf", or a step that makes its spacing even');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._refuse_parted_records IS
    'Raises an error if the default max_gap parts long series so often that no window of n rows is left.';

CREATE OR REPLACE FUNCTION tsindex._why_nothing_matches(state jsonb, has_rows boolean, OUT cause text, OUT hint text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    source constant jsonb := state -> 'source';
    readings bigint; placed bigint;
BEGIN
    IF has_rows THEN
        cause := format('all its rows are further apart than its max_gap of "%s"', state ->> 'max_gap');
        hint := 'give the index a longer max_gap, or none';
    ELSE
        EXECUTE format('SELECT count(*), count(*) FILTER (WHERE is_placed)
                        FROM (SELECT %s AND %s AS is_placed FROM %s LIMIT 1000) sample',
                       source ->> 'has_key', source ->> 'has_time', source ->> 'rows')
        INTO readings, placed;
        IF placed > 0 THEN
            cause := format('no %s in table %s has a value for every channel',
                            CASE WHEN state ->> 'step' IS NULL THEN 'time' ELSE 'step' END, source ->> 'table');
            hint := format('if channels arrive on separate rows, give the index a %sstep; else leave out the channels '
                           'that have no values', CASE WHEN state ->> 'step' IS NOT NULL THEN 'longer ' END);
        ELSIF readings > 0 THEN
            cause := format('the rows of table %s lack a series or a time', source ->> 'table');
            hint := 'fill those columns, or index others';
        END IF;
    END IF;
    cause := format('index "%s" can match nothing, as ', state ->> 'name') || cause;
END $$;
COMMENT ON FUNCTION tsindex._why_nothing_matches IS
    'Explains an index that has no rows or, if has_rows, no two within max_gap. It gives NULL for an empty table.';

CREATE OR REPLACE FUNCTION tsindex._refuse_if_nothing_can_match(state jsonb) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_readings constant integer := 50000;
    readings_sql constant text := format('%s LIMIT %s', tsindex._readings_sql(state), most_readings);
    readings bigint; row_count bigint; shortest_step float8;
BEGIN
    IF state ->> 'problem' IS NULL AND tsindex._has_current_deviations(state) THEN
        RETURN;
    END IF;
    EXECUTE format('SELECT (SELECT count(*) FROM (%s) readings), count(*), min(step) FROM (%s) steps',
                   readings_sql, tsindex._steps_sql(state, readings_sql))
    INTO readings, row_count, shortest_step;
    -- Part of a larger table proves nothing, unless the last refresh found the same.
    IF (readings < most_readings OR state ->> 'problem' IS NOT NULL)
       AND (row_count = 0 OR state ->> 'match' = 'windows' AND shortest_step > (state ->> 'gap_ticks')::float8) THEN
        PERFORM tsindex._fail('22023', cause, hint) FROM tsindex._why_nothing_matches(state, row_count > 0)
        WHERE cause IS NOT NULL;
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._refuse_if_nothing_can_match IS
    'Raises an error if the table has readings, but the index''s settings leave nothing of them to search.';
