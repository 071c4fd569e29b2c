-- Search from SQL. `tsindex install --plpython` adds tsindex._plan, which runs the Python planner in the backend.

CREATE OR REPLACE FUNCTION tsindex.sql_search() RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN to_regproc('tsindex._plan') IS NULL OR lower(current_setting('tsindex.plpython', true)) IN ('off', 'false', 'no', '0')
            THEN 'plpgsql' ELSE 'plpython' END;
COMMENT ON FUNCTION tsindex.sql_search IS 'How tsindex.nearest runs: plpython, the planner, or plpgsql, a plain scan.';

CREATE OR REPLACE FUNCTION tsindex.nearest(index_name text, query float8[], k bigint DEFAULT 10, max_distance float8 DEFAULT NULL,
                                radius bigint DEFAULT NULL, band text DEFAULT 'sakoe_chiba', slope float8 DEFAULT 2,
                                p float8 DEFAULT 2, weights float8[] DEFAULT NULL, among text[] DEFAULT NULL,
                                since anycompatible DEFAULT NULL, until anycompatible DEFAULT NULL, exclude text[] DEFAULT NULL)
RETURNS TABLE (series text, start_at text, end_at text, distance float8)
LANGUAGE plpgsql STABLE COST 100000 ROWS 10 SET DateStyle = ISO SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    planned record;
BEGIN
    exclude := CASE array_ndims(exclude) WHEN 1 THEN ARRAY[exclude[:]] ELSE nullif(exclude, '{}') END;
    IF array_ndims(exclude) > 2 OR array_length(exclude, 2) <> 3 THEN
        PERFORM tsindex._fail('22023', format('exclude must be (series, start, end) or an array of those, got %s', exclude),
                              'write ARRAY[series, start_at, end_at], or array_agg of that');
    ELSIF coalesce(cardinality(query), 0) = 0 THEN
        PERFORM tsindex._check_series(query, 'the query');
    END IF;
    among := CASE WHEN array_ndims(among) > 1 THEN ARRAY(SELECT unnest(among)) ELSE among END;
    IF tsindex.sql_search() = 'plpgsql' THEN
        RETURN QUERY SELECT * FROM tsindex._scan(index_name, query, k, max_distance, radius, band, slope, p, weights,
                                                 among, since::text, until::text, exclude[:][:]);
        RETURN;
    END IF;
    planned := tsindex._plan(index_name, query, k, max_distance, radius, band, slope, p, weights, among, since::text, until::text, exclude);
    IF planned.error IS NOT NULL THEN
        -- Raised in Python, the message would carry the name of a class.
        PERFORM tsindex._fail(planned.error[1], planned.error[2], planned.error[3]);
    END IF;
    RETURN QUERY SELECT m.key, tsindex._time_text(m.first, planned.kind), tsindex._time_text(m.last, planned.kind), m.distance
                 FROM unnest(planned.keys, planned.firsts, planned.lasts, planned.distances) m(key, first, last, distance);
END $$;
COMMENT ON FUNCTION tsindex.nearest IS
    'The k series or windows nearest to a query of [length, channels], best first. among, since, until and exclude apply before k.';
