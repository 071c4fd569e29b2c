-- Search from SQL. The Python planner answers it in the backend, through the function tsindex._plan that
-- `tsindex install --plpython` adds, or else in a worker (52_relay.sql). With neither, the table is scanned.

CREATE TYPE tsindex._answer AS (keys text[], firsts text[], lasts text[], distances float8[], kind text, error text[]);
COMMENT ON TYPE tsindex._answer IS 'What the planner returns. Times are in ticks, for a time column of this kind.';

CREATE OR REPLACE FUNCTION tsindex._uses_plpython() RETURNS boolean
LANGUAGE sql STABLE
RETURN to_regproc('tsindex._plan') IS NOT NULL
   AND (lower(current_setting('tsindex.plpython', true)) IN ('off', 'false', 'no', '0')) IS NOT TRUE;
COMMENT ON FUNCTION tsindex._uses_plpython IS 'Whether the planner runs in this backend.';

CREATE OR REPLACE FUNCTION tsindex.sql_search() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A snapshot may show heartbeats as old as its transaction.
    RETURN CASE WHEN tsindex._uses_plpython() THEN 'plpython'
                WHEN tsindex._relay_is_on() AND EXISTS (SELECT FROM tsindex._searching_workers(now())) THEN 'worker'
                ELSE 'plpgsql' END;
END $$;
COMMENT ON FUNCTION tsindex.sql_search IS
    'Says how tsindex.nearest runs: "plpython" or "worker" for the planner, or "plpgsql" for a plain scan.';

CREATE OR REPLACE FUNCTION tsindex._ask_planner(index_name text, query float8[], options jsonb) RETURNS tsindex._answer
LANGUAGE plpgsql STABLE AS $$
DECLARE
    answer tsindex._answer;
BEGIN
    index_name := coalesce(index_name, '');
    IF tsindex._uses_plpython() THEN
        -- Only a superuser can change the arguments of _plan, so all the options travel in its last one.
        options := options || jsonb_build_object('threads', current_setting('tsindex.threads', true));
        answer := tsindex._plan(index_name, query, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
                                options::text);
    ELSIF tsindex._relay_is_on() THEN
        answer := json_populate_record(answer, tsindex._ask_worker(index_name, query, options));
    END IF;
    IF answer.error IS NOT NULL THEN
        -- If Python raised the error, its message would start with the name of a class.
        PERFORM tsindex._fail(answer.error[1], answer.error[2], answer.error[3]);
    END IF;
    RETURN answer;
END $$;
COMMENT ON FUNCTION tsindex._ask_planner IS
    'The Python planner''s answer to a search, or NULL if there is no planner to ask. tsindex/search/requests.py reads '
    'the options.';

CREATE OR REPLACE FUNCTION tsindex._matches_in(answer tsindex._answer)
RETURNS TABLE (series text, start_at text, end_at text, distance float8)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT m.key, tsindex._time_text(m.first, (answer).kind), tsindex._time_text(m.last, (answer).kind), m.distance
    FROM unnest((answer).keys, (answer).firsts, (answer).lasts, (answer).distances) m(key, first, last, distance);
END;
COMMENT ON FUNCTION tsindex._matches_in IS 'The rows of the planner''s answer.';

CREATE OR REPLACE FUNCTION tsindex._times_of_day(starts_between text[]) RETURNS time[]
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    times time[];
BEGIN
    BEGIN
        times := ARRAY(SELECT given::time FROM unnest(starts_between) given);
    EXCEPTION WHEN data_exception THEN
    END;
    IF (cardinality(times) = 2 AND num_nulls(times[1], times[2]) = 0) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('starts_between must be two times of day, got %s', starts_between),
                              'write it as ''{05:30,06:30}''');
    END IF;
    RETURN times;
END $$;
COMMENT ON FUNCTION tsindex._times_of_day IS
    'Reads the two times of starts_between, in any form that PostgreSQL takes.';

CREATE OR REPLACE FUNCTION tsindex._normalised_options(options tsindex._search_options) RETURNS tsindex._search_options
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
    options.starts_between := tsindex._times_of_day(options.starts_between);
    RETURN options;
END $$;
COMMENT ON FUNCTION tsindex._normalised_options IS
    'Gives among one dimension, exclude two and starts_between the ISO form, whichever way they were written.';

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
    options constant tsindex._search_options := tsindex._normalised_options(ROW(
        k, max_distance, radius, band, slope, p, weights, among, since::text, until::text, exclude, starts_between,
        weekdays, timezone, channels, overlap));
    answer tsindex._answer;
BEGIN
    IF coalesce(cardinality(query), 0) = 0 THEN
        PERFORM tsindex._check_series(query, 'the query');
    END IF;
    answer := tsindex._ask_planner(index_name, query, to_jsonb(options));
    IF answer IS NULL THEN
        RETURN QUERY SELECT * FROM tsindex._scan(index_name, query, options);
    ELSE
        RETURN QUERY SELECT * FROM tsindex._matches_in(answer);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.nearest IS
    'The series or windows nearest to a query of [length, channels], best first. With no k, it gives all within '
    'max_distance or else ten. Every filter applies before k.';
