-- Discords and motifs from SQL. They compare every window with every other, so only the planner can find them.

CREATE TYPE tsindex._discovery AS (
    series text, start_at text, end_at text, distance float8,
    neighbour_series text, neighbour_start_at text, neighbour_end_at text);
COMMENT ON TYPE tsindex._discovery IS 'A discord with its nearest neighbour, or the two members of a motif.';

CREATE OR REPLACE FUNCTION tsindex._discover(kind text, index_name text, length bigint, within_series boolean,
                                             options tsindex._search_options) RETURNS SETOF tsindex._discovery
LANGUAGE plpgsql STABLE SET DateStyle = ISO SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    request constant jsonb := to_jsonb(tsindex._normalised_options(options))
        || jsonb_build_object('find', kind, 'length', length, 'within_series', within_series);
    answer constant tsindex._answer := tsindex._ask_planner(index_name, NULL, request);
BEGIN
    IF answer IS NULL THEN
        PERFORM tsindex._index(index_name);
        PERFORM tsindex._fail('55000', format('tsindex.%s needs the planner, which this server is not running', kind),
            format('%s, or use `tsindex %s`', tsindex._how_to_get_planner(), kind));
    END IF;
    -- The planner's answer has each result and then its neighbour.
    RETURN QUERY
    WITH matches AS (SELECT * FROM tsindex._matches_in(answer) WITH ORDINALITY)
    SELECT own.series, own.start_at, own.end_at, own.distance, other.series, other.start_at, other.end_at
    FROM matches own JOIN matches other ON other.ordinality = own.ordinality + 1
    WHERE own.ordinality % 2 = 1 ORDER BY own.ordinality;
END $$;
COMMENT ON FUNCTION tsindex._discover IS 'Has the planner find the discords or the motifs of an index.';

CREATE OR REPLACE FUNCTION tsindex.discords(
    index_name text, length bigint DEFAULT NULL, k bigint DEFAULT NULL, radius bigint DEFAULT NULL,
    within_series boolean DEFAULT false, band text DEFAULT 'sakoe_chiba', slope float8 DEFAULT 2, p float8 DEFAULT 2,
    weights float8[] DEFAULT NULL, among text[] DEFAULT NULL, since anycompatible DEFAULT NULL,
    until anycompatible DEFAULT NULL, exclude text[] DEFAULT NULL, starts_between text[] DEFAULT NULL,
    weekdays integer[] DEFAULT NULL, timezone text DEFAULT NULL, channels text[] DEFAULT NULL)
RETURNS TABLE (series text, start_at text, end_at text, distance float8,
               neighbour_series text, neighbour_start_at text, neighbour_end_at text)
LANGUAGE plpgsql STABLE COST 1000000 ROWS 3 SET DateStyle = ISO SET extra_float_digits = 1 AS $$
BEGIN
    RETURN QUERY SELECT * FROM tsindex._discover('discords', index_name, length, within_series, ROW(
        k, NULL, radius, band, slope, p, weights, among, since::text, until::text, exclude, starts_between, weekdays,
        timezone, channels, NULL));
END $$;
COMMENT ON FUNCTION tsindex.discords IS
    'The k windows of this length, or whole series, that are farthest from their nearest neighbours. k defaults to 3.';

CREATE OR REPLACE FUNCTION tsindex.motifs(
    index_name text, length bigint DEFAULT NULL, k bigint DEFAULT NULL, radius bigint DEFAULT NULL,
    within_series boolean DEFAULT false, band text DEFAULT 'sakoe_chiba', slope float8 DEFAULT 2, p float8 DEFAULT 2,
    weights float8[] DEFAULT NULL, among text[] DEFAULT NULL, since anycompatible DEFAULT NULL,
    until anycompatible DEFAULT NULL, exclude text[] DEFAULT NULL, starts_between text[] DEFAULT NULL,
    weekdays integer[] DEFAULT NULL, timezone text DEFAULT NULL, channels text[] DEFAULT NULL,
    max_distance float8 DEFAULT NULL)
RETURNS TABLE (series text, start_at text, end_at text, distance float8,
               neighbour_series text, neighbour_start_at text, neighbour_end_at text)
LANGUAGE plpgsql STABLE COST 1000000 ROWS 3 SET DateStyle = ISO SET extra_float_digits = 1 AS $$
BEGIN
    RETURN QUERY SELECT * FROM tsindex._discover('motifs', index_name, length, within_series, ROW(
        k, max_distance, radius, band, slope, p, weights, among, since::text, until::text, exclude, starts_between,
        weekdays, timezone, channels, NULL));
END $$;
COMMENT ON FUNCTION tsindex.motifs IS
    'The closest pairs of windows of this length, or of whole series. With no k, it gives all within max_distance or '
    'else three.';
