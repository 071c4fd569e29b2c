-- Search without Python: a scan of the table that takes candidates in order of LB_MV, and abandons DTW early.

CREATE TYPE tsindex._search_options AS (
    k bigint, max_distance float8, radius bigint, band text, slope float8, p float8, weights float8[], among text[],
    since text, until text, exclude text[], starts_between text[], weekdays integer[], timezone text, channels text[],
    overlap float8);
COMMENT ON TYPE tsindex._search_options IS 'The options of tsindex.nearest. The planner receives them as JSON.';

CREATE OR REPLACE FUNCTION tsindex._max_scan_cost() RETURNS float8
LANGUAGE plpgsql STABLE AS $$
DECLARE
    setting constant text := coalesce(nullif(current_setting('tsindex.max_scan_cost', true), ''), '5e7');
BEGIN
    IF setting !~* '^([0-9]{1,30}([.][0-9]{1,30})?(e[+]?[0-9]{1,2})?|infinity)$' THEN
        PERFORM tsindex._fail('22023', format('tsindex.max_scan_cost must be a number, got "%s"', setting),
                              'RESET it for the default');
    END IF;
    RETURN setting::float8;
END $$;
COMMENT ON FUNCTION tsindex._max_scan_cost IS 'Reads and checks the setting tsindex.max_scan_cost.';

CREATE OR REPLACE FUNCTION tsindex._check_scan_cost(
    state jsonb, readings_sql text, reading_cost integer, remedy text,
    n integer DEFAULT 0, metric tsindex._metric DEFAULT NULL, between_sql text DEFAULT 'true') RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most constant float8 := tsindex._max_scan_cost();
    radius constant float8 := CASE WHEN metric.slope IS NULL THEN coalesce(metric.radius, 0) ELSE n / 4 END;
    cost float8;
BEGIN
    -- Counting stops at the limit, so a large table is refused as quickly as a small one. A series has m rows.
    EXECUTE format($sql$
        SELECT sum(readings * $1 + $5 * CASE WHEN $2 THEN greatest(m - $3 + 1, 0) * $3 * least($3, 2 * $4 + 1)
                                             WHEN is_inside THEN m * least($3, 2 * $4 + 1 + abs(m - $3)) ELSE 0 END)
        FROM (SELECT count(*) AS readings, least(count(*), (max(at) - min(at)) / $6 + 1) AS m, bool_and(%s) AS is_inside
              FROM (SELECT key, at FROM (%s) readings LIMIT $7) counted GROUP BY key) series$sql$,
        between_sql, readings_sql)
    INTO cost USING reading_cost, state ->> 'match' = 'windows', n::float8, radius,
        coalesce(cardinality(metric.weights), 0), (state ->> 'step_ticks')::float8,
        least(most / reading_cost + 1, 1e18)::int8;
    IF cost > most THEN
        PERFORM tsindex._fail('54000',
            format('a PL/pgSQL scan of index "%s" would cost at least %s, above tsindex.max_scan_cost of %s',
                   state ->> 'name', round(cost::numeric), round(most::numeric)),
            format('%s; else %s, or raise the setting', tsindex._how_to_get_planner(), remedy));
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_scan_cost IS
    'Refuses a scan that would cost more than tsindex.max_scan_cost. Each reading costs reading_cost and, for a query '
    'of n rows, each difference in an unpruned DTW costs 1.';

CREATE OR REPLACE FUNCTION tsindex._refuse_long_records(state jsonb, readings_sql text, n integer) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    quartile bigint;
BEGIN
    EXECUTE format('SELECT percentile_disc(0.25) WITHIN GROUP (ORDER BY length)
                    FROM (SELECT count(*) AS length FROM (%s) complete GROUP BY key) series',
                   tsindex._rows_sql(state, readings_sql))
    INTO quartile;
    IF quartile > greatest(50, 4 * n) THEN
        PERFORM tsindex._fail('22023',
            format('the query has %s rows, and index "%s" would compare it with whole series of %s rows or more',
                   n, state ->> 'name', quartile),
            'create the index with match => ''windows'' to search inside them, or match => ''series'' to compare them '
            'whole');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._refuse_long_records IS
    'Refuses to compare a query of n rows with whole long records, which a user who left match out cannot mean.';

CREATE OR REPLACE FUNCTION tsindex._allowed_rows_sql(state jsonb, since numeric, until numeric, exclude text[])
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    kind constant text := state #>> '{source,time_kind}';
    condition text := tsindex._between_sql(state, since, until);
    entry text[];
BEGIN
    IF exclude IS NULL THEN
        RETURN condition;
    END IF;
    FOREACH entry SLICE 1 IN ARRAY exclude LOOP
        since := tsindex._given_ticks(entry[2], 'start', kind);
        until := tsindex._given_ticks(entry[3], 'end', kind);
        PERFORM tsindex._check_order(since, until, format('start (%s) is after end (%s)', entry[2], entry[3]));
        condition := condition || format(' AND (key = %L AND %s) IS NOT TRUE',
            (tsindex._given_keys(state, ARRAY[entry[1]]))[1], tsindex._between_sql(state, since, until));
    END LOOP;
    RETURN condition;
END $$;
COMMENT ON FUNCTION tsindex._allowed_rows_sql IS 'A condition that a match may use the row (key, at).';

CREATE OR REPLACE FUNCTION tsindex._allowed_starts_sql(state jsonb, options tsindex._search_options) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    kind constant text := state #>> '{source,time_kind}';
    -- A column with no zone is on the local clock already.
    clock constant text := format(CASE
        WHEN kind <> 'timestamptz' THEN '(timestamp ''epoch'' + %s)'
        WHEN options.timezone IS NULL THEN '(timestamptz ''epoch'' + %s)::timestamp'
        ELSE 'tsindex._local_time(timestamptz ''epoch'' + %s, %L)' END,
        'tsindex._from_tick(first_at)', options.timezone);
    conditions text[] := '{true}';
    times constant time[] := options.starts_between;
BEGIN
    IF options.timezone IS NOT NULL THEN
        BEGIN
            PERFORM tsindex._local_time(now(), options.timezone);
        EXCEPTION WHEN data_exception THEN
            PERFORM tsindex._fail('22023', format('unknown timezone "%s"', options.timezone),
                                  'give timezone a name such as Europe/London');
        END;
    END IF;
    IF options.starts_between IS NOT NULL THEN
        conditions := conditions || format('(%1$s::time >= %2$L %3$s %1$s::time <= %4$L)',
            clock, times[1], CASE WHEN times[1] <= times[2] THEN 'AND' ELSE 'OR' END, times[2]);
    END IF;
    IF options.weekdays IS NOT NULL THEN
        IF (1 <= ALL (options.weekdays) AND 7 >= ALL (options.weekdays)) IS NOT TRUE THEN
            PERFORM tsindex._fail('22023',
                format('weekdays must be numbers from 1 for Monday to 7 for Sunday, got %s', options.weekdays),
                'write it as ''{1,2,3,4,5}''');
        END IF;
        conditions := conditions || format('extract(isodow FROM %s) = ANY (%L::int[])', clock, options.weekdays);
    END IF;
    IF cardinality(conditions) > 1 AND kind NOT IN ('date', 'timestamp', 'timestamptz') THEN
        PERFORM tsindex._fail('22023', 'starts_between and weekdays need a time column of dates or timestamps',
                              'use since and until');
    END IF;
    RETURN array_to_string(conditions, ' AND ');
END $$;
COMMENT ON FUNCTION tsindex._allowed_starts_sql IS 'A condition that a match may start at the time first_at.';

CREATE OR REPLACE FUNCTION tsindex._candidates_sql(state jsonb, readings_sql text, allowed_rows_sql text,
                                                   allowed_starts_sql text) RETURNS text
LANGUAGE sql STABLE RETURN format($sql$
    WITH flagged AS (
        SELECT key, at, ARRAY[%1$s] AS readings, %2$s AS is_allowed,
               coalesce($7 ? (at || ' ' || key), at - lag(at) OVER (PARTITION BY key ORDER BY at) > $6) AS follows_gap
        FROM (%3$s) complete
    ), numbered AS (
        SELECT *, count(*) FILTER (WHERE $5 AND (follows_gap OR NOT is_allowed))
                  OVER (PARTITION BY key ORDER BY at) AS stretch
        FROM flagged
    ), stretches AS MATERIALIZED (
        SELECT key, array_agg(at ORDER BY at) AS times, array_agg(readings ORDER BY at) AS readings,
               count(*)::int AS size, CASE WHEN $5 THEN $4 ELSE count(*)::int END AS m,
               (sum(count(*)) OVER (ORDER BY %4$s stretch) - count(*))::int AS rows_before
        FROM numbered WHERE is_allowed OR NOT $5 GROUP BY key, stretch HAVING bool_and(is_allowed)
    ), envelopes AS MATERIALIZED (
        SELECT * FROM (SELECT DISTINCT m FROM stretches) lengths,
                      tsindex._band($4, m, $2) band, tsindex._envelope($1, band)
    ), candidates AS MATERIALIZED (
        SELECT key, m, rows_before + first AS place, first_at, times[first + m - 1] AS last_at, %5$s AS readings
        FROM stretches, generate_series(1, size - m + 1) first, LATERAL (SELECT times[first] AS first_at) starts
        WHERE %6$s
    )
    SELECT key, place, first_at::text, last_at::text, readings, band,
           tsindex._lower_bound(readings, low, high, $2) AS bound
    FROM candidates JOIN envelopes USING (m) ORDER BY bound, place$sql$,
    tsindex._each_channel(state, 'tsindex._safe_divide(c%1$s, coalesce($3[%1$s], 1))'),
    allowed_rows_sql,
    tsindex._rows_sql(state, readings_sql),
    -- Ties go to the lower key, in the order in which Python sorts keys.
    (SELECT string_agg(CASE WHEN kind IN ('text', 'citext') THEN part || ' COLLATE "C"' ELSE part || '::' || type END
                       || ', ', '' ORDER BY place)
     FROM tsindex._key_parts(state, 'key')),
    (SELECT format(CASE WHEN centres THEN 'tsindex._centred(%s, %L)' ELSE '%s' END,
                   'readings[first:first + m - 1]', standardises)
     FROM tsindex._normalisations() WHERE name = state ->> 'normalize'),
    allowed_starts_sql);
COMMENT ON FUNCTION tsindex._candidates_sql IS
    'A query for the candidates in order of LB_MV. Its parameters are the query, the metric, the scale, the query''s '
    'length, whether to match windows, the index''s max_gap, and else the result of _default_gaps.';

CREATE OR REPLACE FUNCTION tsindex._choose_matches(distances float8[], places integer[], k bigint, apart integer)
RETURNS integer[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    chosen integer[] := '{}'; entry record; cell integer;
    -- Chosen places are at least `apart` from each other, so each cell of that width holds one at most.
    cells integer[] := '{}';
BEGIN
    FOR entry IN
        SELECT * FROM unnest(distances, places) WITH ORDINALITY e(distance, place, number) ORDER BY distance, place
    LOOP
        cell := entry.place / apart;
        CONTINUE WHEN cells[cell] IS NOT NULL
                   OR entry.place - cells[cell - 1] < apart OR cells[cell + 1] - entry.place < apart;
        cells[cell] := entry.place;
        chosen := chosen || entry.number::integer;
        EXIT WHEN cardinality(chosen) = k;
    END LOOP;
    RETURN chosen;
END $$;
COMMENT ON FUNCTION tsindex._choose_matches IS
    'The subscripts of the k best candidates, where each one rules out the places that are less than apart from it.';

CREATE OR REPLACE FUNCTION tsindex._compared_columns(state jsonb, query float8[]) RETURNS float8[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    compared constant integer[] := tsindex._floats(state -> 'compared');
BEGIN
    -- A query may have every channel of the index, even if only some are compared.
    IF array_ndims(query) = 2 AND array_length(query, 2) = jsonb_array_length(state #> '{source,channels}')
       AND array_length(query, 2) > cardinality(compared) THEN
        query := ARRAY(SELECT ARRAY(SELECT query[i][array_lower(query, 2) + c - 1] FROM unnest(compared) c)
                       FROM generate_subscripts(query, 1) i);
    END IF;
    PERFORM tsindex._check_series(query, 'the query', cardinality(compared));
    PERFORM tsindex._check_limit('the length of the query', array_length(query, 1), 20000, 'index with a longer step');
    RETURN (query);
END $$;
COMMENT ON FUNCTION tsindex._compared_columns IS 'Checks a query, and gives its columns for the compared channels.';

CREATE OR REPLACE FUNCTION tsindex._rows_apart(state jsonb, n integer, overlap float8) RETURNS integer
LANGUAGE plpgsql STABLE AS $$
BEGIN
    PERFORM tsindex._check_at_least('overlap', overlap, 0);
    IF overlap > 1 THEN
        PERFORM tsindex._fail('22023', format('overlap must be at most 1, got %s', overlap),
                              'it is a share of a match''s rows');
    ELSIF state ->> 'match' = 'windows' THEN
        RETURN greatest(n - floor(coalesce(overlap, 0) * n + 1e-9), 1);
    ELSIF overlap > 0 THEN
        PERFORM tsindex._fail('22023', 'overlap applies only to windows, and this search compares whole series',
                              'leave it out');
    END IF;
    RETURN 1;
END $$;
COMMENT ON FUNCTION tsindex._rows_apart IS 'The fewest rows between the starts of two matches for a query of n rows.';

CREATE OR REPLACE FUNCTION tsindex._scale(state jsonb) RETURNS float8[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT (SELECT uses_scale FROM tsindex._normalisations() WHERE name = state ->> 'normalize') THEN
        RETURN NULL;
    ELSIF state ->> 'scale' IS NOT NULL THEN
        RETURN tsindex._floats(state -> 'scale');
    ELSIF tsindex._has_current_deviations(state) THEN
        RETURN tsindex._floats(state -> 'deviations');
    END IF;
    PERFORM tsindex._check_scan_cost(state, tsindex._readings_sql(state), 100,
                                     'run `tsindex refresh`, without which the whole table is measured');
    RETURN tsindex._measure_deviations(state);
END $$;
COMMENT ON FUNCTION tsindex._scale IS
    'What each channel of an index is divided by, or NULL if its normalisation uses no scale.';

CREATE OR REPLACE FUNCTION tsindex._awaits_shape(state jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    is_empty boolean := false;
BEGIN
    IF state #>> '{watch,time_column}' IS NULL THEN
        EXECUTE format('SELECT NOT EXISTS (SELECT FROM %s)', state #>> '{source,rows}') INTO is_empty;
    END IF;
    RETURN is_empty;
END $$;
COMMENT ON FUNCTION tsindex._awaits_shape IS
    'Whether an index is over arrays and its table has none, so that a query may have any number of channels.';

CREATE OR REPLACE FUNCTION tsindex._scan(index_name text, query float8[], options tsindex._search_options)
RETURNS TABLE (series text, start_at text, end_at text, distance float8)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    state constant jsonb := tsindex._with_channels(tsindex._index(index_name), options.channels);
    kind constant text := state #>> '{source,time_kind}';
    is_windows constant boolean := state ->> 'match' = 'windows';
    n constant integer := array_length(query, 1);
    k constant bigint := coalesce(options.k, CASE WHEN options.max_distance IS NULL THEN 10 END);
    apart constant integer := tsindex._rows_apart(state, n, options.overlap);
    since constant numeric := tsindex._given_ticks(options.since, 'since', kind);
    until constant numeric := tsindex._given_ticks(options.until, 'until', kind);
    among constant text[] := tsindex._given_keys(state, options.among);
    allowed_starts_sql constant text := tsindex._allowed_starts_sql(state, options);
    -- A whole series must be read whole to tell whether it lies between the times.
    readings_sql constant text := tsindex._readings_sql(state, among, CASE WHEN is_windows THEN since END,
                                                        CASE WHEN is_windows THEN until END);
    cutoff float8 := coalesce(options.max_distance, 'infinity');
    next_tightening bigint := k;
    metric tsindex._metric; scale float8[]; gaps jsonb; candidate record; best integer[];
    distances float8[] := '{}'; places integer[] := '{}';
    keys text[] := '{}'; firsts text[] := '{}'; lasts text[] := '{}';
BEGIN
    PERFORM tsindex._check_order(since, until, format('since (%s) is after until (%s)', options.since, options.until));
    PERFORM tsindex._check_at_least('k', k, 1), tsindex._check_limit('k', k, 1000000, 'ask for fewer matches'),
            tsindex._check_at_least('max_distance', nullif(options.max_distance, 'infinity'), 0);
    IF coalesce(array_length(query, 2), 1) <> jsonb_array_length(state -> 'compared') AND options.channels IS NULL
       AND tsindex._awaits_shape(state) THEN
        PERFORM tsindex._check_series(query, 'the query');
        RETURN;
    END IF;
    query := tsindex._compared_columns(state, query);
    IF options.band IS DISTINCT FROM 'itakura' THEN
        options.radius := coalesce(options.radius, (state ->> 'radius')::int8, n / 10);
    END IF;
    metric := tsindex._as_metric(coalesce(array_length(query, 2), 1), options.radius, options.band, options.slope,
                                 options.p, options.weights);
    PERFORM tsindex._check_scan_cost(state, readings_sql, 100, 'narrow it with among, since and until',
                                     n, metric, tsindex._between_sql(state, since, until));
    IF state -> 'match_given' = 'false' THEN
        PERFORM tsindex._refuse_long_records(state, readings_sql, n);
    END IF;
    IF is_windows AND state ->> 'gap_ticks' IS NULL THEN
        -- A series' spacing depends on all its times, which are much cheaper to sort than windows are to compare.
        PERFORM tsindex._check_scan_cost(state, tsindex._readings_sql(state, among), 10,
            'narrow it with among, or give the index a max_gap, without which each series is read whole')
        WHERE since IS NOT NULL OR until IS NOT NULL;
        gaps := tsindex._default_gaps(state, among);
    END IF;
    scale := tsindex._scale(state);
    query := tsindex._as_series(query, ARRAY(SELECT scale[c::integer]
                                             FROM jsonb_array_elements_text(state -> 'compared') c));
    SELECT CASE WHEN centres THEN tsindex._centred(query, standardises) ELSE query END INTO query
    FROM tsindex._normalisations() WHERE name = state ->> 'normalize';

    FOR candidate IN
        EXECUTE tsindex._candidates_sql(state, readings_sql,
                                        tsindex._allowed_rows_sql(state, since, until, options.exclude),
                                        allowed_starts_sql)
        USING query, metric, scale, n, is_windows, (state ->> 'gap_ticks')::float8, gaps
    LOOP
        -- The bound is summed in another order than the distance, so it needs room for rounding.
        EXIT WHEN candidate.bound * 0.999999999::float8 > cutoff;
        distance := tsindex._bounded_dtw(query, candidate.readings, candidate.band, metric, cutoff);
        CONTINUE WHEN distance > cutoff OR distance = 'infinity';
        distances := distances || distance;
        places := places || candidate.place;
        keys := keys || candidate.key;
        firsts := firsts || candidate.first_at;
        lasts := lasts || candidate.last_at;
        IF cardinality(places) >= next_tightening THEN
            -- No window can rule out two that are this far apart, so k of them bound the distance of the k-th match.
            best := tsindex._choose_matches(distances, places, k, 2 * apart - 1);
            cutoff := least(cutoff, CASE cardinality(best) WHEN k THEN distances[best[cardinality(best)]] END);
            next_tightening := next_tightening + next_tightening / 8 + 1;
        END IF;
    END LOOP;
    IF NOT FOUND THEN
        PERFORM tsindex._refuse_if_nothing_can_match(state);
        PERFORM tsindex._refuse_parted_records(state, gaps, n)
        WHERE gaps IS NOT NULL AND num_nonnulls(among, since, until) = 0;
    END IF;
    RETURN QUERY
    SELECT CASE WHEN state #> '{source,key_kinds}' <> '[]' THEN keys[i] END,
           tsindex._time_text(firsts[i], kind), tsindex._time_text(lasts[i], kind), distances[i]
    FROM unnest(tsindex._choose_matches(distances, places, k, apart)) i;
END $$;
COMMENT ON FUNCTION tsindex._scan IS 'Answers tsindex.nearest in PL/pgSQL.';
