-- Search from SQL. `tsindex install --plpython` adds tsindex._plan, which runs the Python planner in the backend.

CREATE OR REPLACE FUNCTION tsindex.sql_search() RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN to_regproc('tsindex._plan') IS NULL
              OR lower(current_setting('tsindex.plpython', true)) IN ('off', 'false', 'no', '0') THEN 'plpgsql'
            ELSE 'plpython' END;
COMMENT ON FUNCTION tsindex.sql_search IS
    'Says how tsindex.nearest runs: "plpython" for the planner, or "plpgsql" for a plain scan.';

CREATE OR REPLACE FUNCTION tsindex._ask_planner(index_name text, query float8[], options jsonb)
RETURNS TABLE (series text, start_at text, end_at text, distance float8)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    answer record;
BEGIN
    -- Only a superuser can change the arguments of _plan, so all the options travel in its last one.
    options := options || jsonb_build_object('threads', current_setting('tsindex.threads', true));
    answer := tsindex._plan(coalesce(index_name, ''), query, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
                            NULL, options::text);
    IF answer.error IS NOT NULL THEN
        -- If Python raised the error, its message would start with the name of a class.
        PERFORM tsindex._fail(answer.error[1], answer.error[2], answer.error[3]);
    END IF;
    RETURN QUERY
    SELECT m.key, tsindex._time_text(m.first, answer.kind), tsindex._time_text(m.last, answer.kind), m.distance
    FROM unnest(answer.keys, answer.firsts, answer.lasts, answer.distances) m(key, first, last, distance);
END $$;
COMMENT ON FUNCTION tsindex._ask_planner IS
    'Has the Python planner answer a search. tsindex/search/requests.py reads the options.';

CREATE OR REPLACE FUNCTION tsindex._flattened(options tsindex._search_options) RETURNS tsindex._search_options
LANGUAGE plpgsql STABLE AS $$
DECLARE
    exclude constant text[] := CASE array_ndims(options.exclude) WHEN 1 THEN ARRAY[options.exclude[:]]
                                    ELSE nullif(options.exclude, '{}') END;
BEGIN
    IF array_ndims(exclude) > 2 OR array_length(exclude, 2) <> 3 THEN
        PERFORM tsindex._fail('22023',
            format('exclude must be (series, start, end) or an array of those, got %s', exclude),
            'write ARRAY[series, start_at, end_at], or array_agg of that');
    END IF;
    options.exclude := exclude[:][:];
    IF array_ndims(options.among) > 1 THEN
        options.among := ARRAY(SELECT unnest(options.among));
    END IF;
    RETURN options;
END $$;
COMMENT ON FUNCTION tsindex._flattened IS 'Gives among one dimension and exclude two, whichever way they were written.';

CREATE OR REPLACE FUNCTION tsindex.nearest(
    index_name text, query float8[], k bigint DEFAULT NULL, max_distance float8 DEFAULT NULL,
    radius bigint DEFAULT NULL, band text DEFAULT 'sakoe_chiba', slope float8 DEFAULT 2, p float8 DEFAULT 2,
    weights float8[] DEFAULT NULL, among text[] DEFAULT NULL, since anycompatible DEFAULT NULL,
    until anycompatible DEFAULT NULL, exclude text[] DEFAULT NULL, starts_between text[] DEFAULT NULL,
    weekdays integer[] DEFAULT NULL, timezone text DEFAULT NULL, channels text[] DEFAULT NULL,
    overlap float8 DEFAULT NULL)
RETURNS TABLE (series text, start_at text, end_at text, distance float8)
LANGUAGE plpgsql STABLE COST 100000 ROWS 10 SET DateStyle = ISO SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    options constant tsindex._search_options := tsindex._flattened(ROW(
        k, max_distance, radius, band, slope, p, weights, among, since::text, until::text, exclude, starts_between,
        weekdays, timezone, channels, overlap));
BEGIN
    IF coalesce(cardinality(query), 0) = 0 THEN
        PERFORM tsindex._check_series(query, 'the query');
    END IF;
    IF tsindex.sql_search() = 'plpgsql' THEN
        RETURN QUERY SELECT * FROM tsindex._scan(index_name, query, options);
    ELSE
        RETURN QUERY SELECT * FROM tsindex._ask_planner(index_name, query, to_jsonb(options));
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.nearest IS
    'The series or windows nearest to a query of [length, channels], best first. With no k, it gives all within '
    'max_distance or else ten. Every filter applies before k.';
