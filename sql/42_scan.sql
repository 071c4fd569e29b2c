-- Search without Python: a scan of the table in order of LB_MV, with DTW abandoned early.

CREATE OR REPLACE FUNCTION tsindex._zscored(series float8[]) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    n constant integer := array_length(series, 1);
    origin float8; size float8; mean float8; deviation float8; value float8;
BEGIN
    FOR c IN 1 .. array_length(series, 2) LOOP
        -- Measured from the first row, a constant channel is exactly zero and an offset costs no precision.
        origin := series[1][c];
        size := 0;
        FOR i IN 1 .. n LOOP
            size := greatest(size, abs(series[i][c] - origin));
        END LOOP;
        -- A power of two changes no digit, and brings the squares into range.
        size := CASE size WHEN 0 THEN 1 ELSE 2 ^ floor(ln(size) / ln(2::float8)) END;
        mean := 0;
        FOR i IN 1 .. n LOOP
            value := tsindex._divided(series[i][c] - origin, size);
            series[i][c] := value;
            mean := mean + value;
        END LOOP;
        mean := mean / n;
        deviation := 0;
        FOR i IN 1 .. n LOOP
            deviation := deviation + tsindex._term(abs(series[i][c] - mean), 1, 2, 1e-150, 1e150);
        END LOOP;
        deviation := CASE deviation WHEN 0 THEN 1 ELSE sqrt(deviation / n) END;
        FOR i IN 1 .. n LOOP
            series[i][c] := (series[i][c] - mean) / deviation;
        END LOOP;
    END LOOP;
    RETURN series;
END $$;
COMMENT ON FUNCTION tsindex._zscored IS 'Each channel standardised by its population deviation. A constant one becomes zeros.';

CREATE OR REPLACE FUNCTION tsindex._check_search(query float8[], channels integer, k bigint, max_distance float8) RETURNS void
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    PERFORM tsindex._check_series(query, 'the query', channels), tsindex._check_at_least('k', k, 1),
            tsindex._check_at_least('max_distance', nullif(max_distance, 'infinity'), 0);
    PERFORM tsindex._check_limit('the length of the query', array_length(query, 1), 20000, 'index with a longer step'),
            tsindex._check_limit('k', k, 1000000, 'ask for fewer matches');
END $$;
COMMENT ON FUNCTION tsindex._check_search IS 'Refuses a query, k or max_distance that the planner would refuse.';

CREATE OR REPLACE FUNCTION tsindex._check_cost(state jsonb, readings_sql text, between_sql text, n integer, metric tsindex._metric) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    setting constant text := coalesce(nullif(current_setting('tsindex.max_scan_cost', true), ''), '5e7');
    row_cost constant integer := 100;
    most float8; cost float8;
BEGIN
    IF setting !~* '^(\d{1,30}(\.\d{1,30})?(e\+?\d{1,2})?|infinity)$' THEN
        PERFORM tsindex._fail('22023', format('tsindex.max_scan_cost must be a number, got "%s"', setting), 'RESET it for the default');
    END IF;
    most := setting::float8;
    -- Counting stops at the limit, so a large table is refused as quickly as a small one.
    EXECUTE format($sql$
        SELECT sum(readings * $1 + CASE WHEN $5 = 0 THEN 0
                                        WHEN $2 THEN greatest(m - $3 + 1, 0) * $3 * least($3, 2 * $4 + 1)
                                        WHEN inside THEN m * least($3, 2 * $4 + 1 + abs(m - $3)) ELSE 0 END * $5)
        FROM (SELECT count(*) AS readings, least(count(*), (max(at) - min(at)) / $6 + 1) AS m, bool_and(%s) AS inside
              FROM (SELECT key, at FROM (%s) readings LIMIT $7) counted GROUP BY key) series$sql$, between_sql, readings_sql)
    INTO cost USING row_cost, state ->> 'match' = 'windows', n::float8, CASE WHEN metric.slope IS NULL THEN metric.radius ELSE n / 4 END,
        coalesce(cardinality(metric.weights), 0), (state ->> 'step_ticks')::float8, least(most / row_cost + 1, 1e18)::int8;
    IF cost > most THEN
        PERFORM tsindex._fail('54000',
            format('a PL/pgSQL scan of index "%s" would cost at least %s, above tsindex.max_scan_cost of %s', state ->> 'name', round(cost::numeric), round(most::numeric)),
            'run `tsindex install --plpython`, or search from Python or SQLAlchemy; else ' || CASE WHEN n IS NULL
                THEN 'run `tsindex refresh`, without which the whole table is measured' ELSE 'narrow it with among, since and until' END
            || ', or raise the setting');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_cost IS
    'Refuses a scan whose cost, 100 for each reading and 1 for each difference in an unpruned DTW, is above tsindex.max_scan_cost.';

CREATE OR REPLACE FUNCTION tsindex._candidates_sql(state jsonb, readings_sql text, allowed_sql text) RETURNS text
LANGUAGE sql STABLE RETURN format($sql$
    WITH flagged AS (
        SELECT key, at, ARRAY[%1$s] AS readings, %2$s AS allowed, at - lag(at) OVER (PARTITION BY key ORDER BY at) > $6 AS after_gap
        FROM (%3$s) kept
    ), numbered AS (
        SELECT *, count(*) FILTER (WHERE $5 AND (after_gap OR NOT allowed)) OVER (PARTITION BY key ORDER BY at) AS stretch FROM flagged
    ), stretches AS MATERIALIZED (
        SELECT key, array_agg(at ORDER BY at) AS times, array_agg(readings ORDER BY at) AS readings, count(*)::int AS size,
               CASE WHEN $5 THEN $4 ELSE count(*)::int END AS m, (sum(count(*)) OVER (ORDER BY %4$s stretch) - count(*))::int AS before
        FROM numbered WHERE allowed OR NOT $5 GROUP BY key, stretch HAVING bool_and(allowed)
    ), envelopes AS MATERIALIZED (
        SELECT * FROM (SELECT DISTINCT m FROM stretches) lengths, tsindex._band($4, m, $2) band, tsindex._envelope($1, band)
    ), candidates AS MATERIALIZED (
        SELECT key, m, before + first AS place, times[first] AS first_at, times[first + m - 1] AS last_at, %5$s(readings[first:first + m - 1]) AS readings
        FROM stretches, generate_series(1, size - m + 1) first
    )
    SELECT key, place, first_at::text, last_at::text, readings, band, tsindex._outside(readings, low, high, $2) AS bound
    FROM candidates JOIN envelopes USING (m) ORDER BY bound, place$sql$,
    tsindex._each_channel(state, 'tsindex._divided(c%1$s, coalesce($3[%1$s], 1))'), allowed_sql, tsindex._rows_sql(state, readings_sql),
    (SELECT string_agg(CASE WHEN kind IN ('text', 'citext') THEN part || ' COLLATE "C"' ELSE part || '::' || type END || ', ', '' ORDER BY place)
     FROM tsindex._key_parts(state, 'key')),
    CASE state ->> 'normalize' WHEN 'zscore' THEN 'tsindex._zscored' END);
COMMENT ON FUNCTION tsindex._candidates_sql IS
    'A query for the candidates in order of LB_MV. Its parameters are the query, metric, scale, query length, whether to match windows, and largest gap.';

CREATE OR REPLACE FUNCTION tsindex._choose(distances float8[], places integer[], k bigint, apart integer) RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    chosen integer[] := '{}'; entry record; cell integer;
    -- Chosen places are at least `apart` from each other, so each cell of that width holds one at most.
    cells integer[] := '{}';
BEGIN
    FOR entry IN SELECT * FROM unnest(distances, places) WITH ORDINALITY e(distance, place, number) ORDER BY distance, place LOOP
        cell := entry.place / apart;
        CONTINUE WHEN cells[cell] IS NOT NULL OR entry.place - cells[cell - 1] < apart OR cells[cell + 1] - entry.place < apart;
        cells[cell] := entry.place;
        chosen := chosen || entry.number::integer;
        EXIT WHEN cardinality(chosen) = k;
    END LOOP;
    RETURN chosen;
END $$;
COMMENT ON FUNCTION tsindex._choose IS 'The subscripts of the k best, each of which rules out the places nearer to it than apart.';

CREATE OR REPLACE FUNCTION tsindex._allowed_sql(state jsonb, since numeric, until numeric, exclude text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    kind constant text := state #>> '{source,time_kind}';
    test text := tsindex._between_sql(state, since, until);
    entry text[];
BEGIN
    IF exclude IS NULL THEN
        RETURN test;
    END IF;
    FOREACH entry SLICE 1 IN ARRAY exclude LOOP
        since := tsindex._at(entry[2], 'start', kind);
        until := tsindex._at(entry[3], 'end', kind);
        PERFORM tsindex._check_order(since, until, format('start (%s) is after end (%s)', entry[2], entry[3]));
        test := test || format(' AND (key = %L AND %s) IS NOT TRUE', (tsindex._given_keys(state, ARRAY[entry[1]]))[1], tsindex._between_sql(state, since, until));
    END LOOP;
    RETURN test;
END $$;
COMMENT ON FUNCTION tsindex._allowed_sql IS 'A test that a match may use a row.';

CREATE OR REPLACE FUNCTION tsindex._scan(index_name text, query float8[], k bigint, max_distance float8, radius bigint, band text, slope float8,
                              p float8, weights float8[], among text[], since_text text, until_text text, exclude text[])
RETURNS TABLE (series text, start_at text, end_at text, distance float8)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    state constant jsonb := tsindex._index(index_name);
    kind constant text := state #>> '{source,time_kind}';
    windows constant boolean := state ->> 'match' = 'windows';
    n constant integer := array_length(query, 1);
    apart constant integer := CASE WHEN windows THEN n ELSE 1 END;
    since constant numeric := tsindex._at(since_text, 'since', kind);
    until constant numeric := tsindex._at(until_text, 'until', kind);
    -- A whole series must be seen whole to tell whether it lies between the times.
    readings_sql constant text := tsindex._readings_sql(state, tsindex._given_keys(state, among),
                                                        CASE WHEN windows THEN since END, CASE WHEN windows THEN until END);
    scale float8[] := translate(state ->> 'deviations', '[]', '{}');
    spacing float8 := state ->> 'spacing';
    cutoff float8 := coalesce(max_distance, 'infinity');
    next_cut bigint := k;
    metric tsindex._metric; candidate record; best integer[];
    distances float8[] := '{}'; places integer[] := '{}'; keys text[] := '{}'; firsts text[] := '{}'; lasts text[] := '{}';
BEGIN
    PERFORM tsindex._check_order(since, until, format('since (%s) is after until (%s)', since_text, until_text));
    PERFORM tsindex._check_search(query, jsonb_array_length(state #> '{source,channels}'), k, max_distance);
    metric := tsindex._as_metric(coalesce(array_length(query, 2), 1),
        coalesce(radius, CASE WHEN band IS DISTINCT FROM 'itakura' THEN coalesce((state ->> 'radius')::int8, n / 10) END), band, slope, p, weights);
    PERFORM tsindex._check_cost(state, readings_sql, tsindex._between_sql(state, since, until), n, metric);
    IF scale IS NULL AND (state ->> 'normalize' = 'channel' OR windows AND state ->> 'gap_ticks' IS NULL) THEN
        PERFORM tsindex._check_cost(state, tsindex._readings_sql(state, NULL, NULL, NULL), 'true', NULL, NULL);
        SELECT * INTO scale, spacing FROM tsindex._measure(state);
    END IF;
    scale := CASE state ->> 'normalize' WHEN 'channel' THEN scale END;
    query := tsindex._as_series(query, scale);
    IF state ->> 'normalize' = 'zscore' THEN
        query := tsindex._zscored(query);
    END IF;
    FOR candidate IN EXECUTE tsindex._candidates_sql(state, readings_sql, tsindex._allowed_sql(state, since, until, exclude))
        USING query, metric, scale, n, windows, coalesce((state ->> 'gap_ticks')::float8, 5 * spacing)
    LOOP
        -- The bound is summed in another order than the distance, hence the room for rounding.
        EXIT WHEN candidate.bound * 0.999999999::float8 > cutoff;
        distance := tsindex._warp(query, candidate.readings, candidate.band, metric, cutoff);
        CONTINUE WHEN distance > cutoff OR distance = 'infinity';
        distances := distances || distance;
        places := places || candidate.place;
        keys := keys || candidate.key;
        firsts := firsts || candidate.first_at;
        lasts := lasts || candidate.last_at;
        IF cardinality(places) >= next_cut THEN
            -- No window can rule out two that are this far apart, so k of them bound the k-th match.
            best := tsindex._choose(distances, places, k, 2 * apart - 1);
            cutoff := least(cutoff, CASE cardinality(best) WHEN k THEN distances[best[cardinality(best)]] END);
            next_cut := next_cut + next_cut / 8 + 1;
        END IF;
    END LOOP;
    RETURN QUERY
    SELECT CASE WHEN state #> '{source,key_kinds}' <> '[]' THEN keys[i] END,
           tsindex._time_text(firsts[i], kind), tsindex._time_text(lasts[i], kind), distances[i]
    FROM unnest(tsindex._choose(distances, places, k, apart)) i;
END $$;
COMMENT ON FUNCTION tsindex._scan IS 'tsindex.nearest in PL/pgSQL.';
