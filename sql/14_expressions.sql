-- Channels that are expressions, a condition on the rows, narrow tables, and numbers that are times.
--
-- A watch keeps these as its derivation, a JSON object. It holds the settings as the user gave them: expressions,
-- where, metric, value, time_unit and row_security. It also holds what is made of them here:
--   channels   the SQL of each channel that is not a column, by name
--   filter     the SQL of the condition
--   unguarded  channels and filter again, as SQL that is quicker but may raise an error
--   inputs     the type of each column that those use
-- The triggers evaluate none of it, so it can never fail a write.

CREATE OR REPLACE FUNCTION tsindex._deparse(tree pg_node_tree, relation regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = postgres
SET extra_float_digits = 1 SET standard_conforming_strings = on AS $$ SELECT pg_get_expr(tree, relation) $$;
COMMENT ON FUNCTION tsindex._deparse IS 'A parsed expression as text that means the same under any settings.';

CREATE OR REPLACE FUNCTION tsindex._can_fail(tree pg_node_tree) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    -- A leakproof function raises no error that depends on its arguments, and these kinds of node raise none at all.
    SELECT EXISTS (SELECT FROM regexp_matches(tree::text, 'funcid ([0-9]+)', 'g') used
                   JOIN pg_proc ON oid = used[1]::oid WHERE NOT proleakproof)
        OR EXISTS (SELECT FROM regexp_matches(tree::text, '[{]([A-Z]+)', 'g') node
                   WHERE node[1] !~ '^(VAR|CONST|CASE.*|WHEN|(SCALARARRAY)?OPEXPR|FUNCEXPR|BOOL.*|NULLTEST|RELABELTYPE|'
                                    'COALESCE.*|ARRAY(EXPR)?|NULLIFEXPR|DISTINCTEXPR)$')
$$;
COMMENT ON FUNCTION tsindex._can_fail IS 'Whether a parsed expression might raise an error for some row.';

-- It has no SET clause, so that names in the expression are found on the caller's search path.
CREATE OR REPLACE FUNCTION tsindex._parse_expression(
    relation regclass, what text, expression text, is_condition boolean,
    OUT type regtype, OUT columns text[], OUT can_fail boolean, OUT inline text, OUT numbered text)
LANGUAGE plpgsql AS $$
DECLARE
    scratch regclass; statement refcursor; tree pg_node_tree;
BEGIN
    -- PostgreSQL's own rules for expression indexes check it, on an empty copy of the table that is then rolled back.
    EXECUTE format('CREATE TABLE tsindex._scratch (%s)', (
        SELECT string_agg(concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod),
                                 ' COLLATE ' || nullif(attcollation, 0)::regcollation), ', ')
        FROM pg_catalog.pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped));
    scratch := 'tsindex._scratch';
    -- A cursor refuses text that holds more than one statement.
    OPEN statement FOR EXECUTE
        format(E'SELECT pg_catalog.pg_typeof((SELECT (%s\n) FROM tsindex._scratch))', expression);
    FETCH statement INTO type;
    CLOSE statement;
    type := tsindex._base_type(type);
    IF is_condition AND type <> 'bool'::regtype
       OR NOT is_condition AND type <> ALL ('{int2, int4, int8, float4, float8, numeric, bool}'::regtype[]) THEN
        RAISE datatype_mismatch USING MESSAGE = format('it is of type %s', type);
    END IF;
    -- COALESCE makes an expression of a bare column too.
    EXECUTE format(E'CREATE INDEX ON tsindex._scratch ((COALESCE((%s\n))))', expression);
    tree := (SELECT indexprs FROM pg_catalog.pg_index WHERE indrelid = scratch);
    IF tree::text ~ ':varattno (0|-)' THEN
        RAISE feature_not_supported USING MESSAGE = 'it uses a whole row or a system column';
    END IF;
    columns := ARRAY(SELECT attname FROM pg_catalog.pg_attribute
                     WHERE attrelid = scratch AND tree::text ~ format(':varattno %s ', attnum) ORDER BY attnum);
    can_fail := tsindex._can_fail(tree);
    inline := tsindex._deparse(tree, scratch);
    FOR place IN 1 .. cardinality(columns) LOOP
        EXECUTE format('ALTER TABLE tsindex._scratch RENAME %I TO _argument_%s', columns[place], place);
    END LOOP;
    numbered := tsindex._deparse(tree, scratch);
    RAISE SQLSTATE 'TS001';
EXCEPTION
    WHEN SQLSTATE 'TS001' THEN
        RETURN;
    WHEN insufficient_privilege THEN
        RAISE;
    WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported THEN
        PERFORM tsindex._fail('22023', format('%s, %s, cannot be used: %s', what, expression, SQLERRM),
            format('write one immutable SQL expression over the columns of %s, that gives a %s, and put a name that '
                   'has capitals in double quotes', relation,
                   CASE WHEN is_condition THEN 'boolean' ELSE 'number' END));
END $$;
COMMENT ON FUNCTION tsindex._parse_expression IS
    'Checks a user''s expression. Gives the columns that it uses, and its text with them named and numbered.';

CREATE OR REPLACE FUNCTION tsindex._compile_expression(relation regclass, what text, expression text,
                                                       is_condition boolean,
                                                       OUT sql text, OUT unguarded text, OUT columns text[])
LANGUAGE plpgsql AS $outer$
DECLARE
    parsed constant record := tsindex._parse_expression(relation, what, expression, is_condition);
    definition text; name text;
BEGIN
    columns := parsed.columns;
    unguarded := CASE WHEN is_condition THEN parsed.inline ELSE tsindex._as_float(parsed.inline, parsed.type) END;
    IF NOT parsed.can_fail THEN
        sql := unguarded;
        RETURN;
    END IF;
    -- One row with "n/a" where a number should be must not stop every search, so an error gives a missing value.
    definition := format('(%s) RETURNS %s LANGUAGE plpgsql IMMUTABLE AS %L',
        (SELECT string_agg(format('_argument_%s %s', place, tsindex._column_type(relation, c)), ', ' ORDER BY place)
         FROM unnest(columns) WITH ORDINALITY used(c, place)),
        CASE WHEN is_condition THEN 'boolean' ELSE 'float8' END,
        format($$BEGIN RETURN %s;
                 EXCEPTION WHEN data_exception OR integrity_constraint_violation OR plpgsql_error THEN RETURN NULL;
                 END$$,
               CASE WHEN is_condition THEN parsed.numbered ELSE tsindex._as_float(parsed.numbered, parsed.type) END));
    name := 'tsindex._expression_' || replace(gen_random_uuid()::text, '-', '');
    EXECUTE format('CREATE FUNCTION %s%s', name, definition);
    EXECUTE format('COMMENT ON FUNCTION %s IS ''A user''''s expression, or NULL where it fails.''', name);
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', name);
    PERFORM tsindex._tie_to_extension('FUNCTION ' || name);
    sql := format('%s(%s)', name, (SELECT string_agg(quote_ident(c), ', ') FROM unnest(columns) c));
END $outer$;
COMMENT ON FUNCTION tsindex._compile_expression IS
    'SQL for a user''s expression that raises no error. Only one that can fail gets the slow error handler.';

CREATE OR REPLACE FUNCTION tsindex._failure_warning(relation regclass, derivation jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF derivation ? 'unguarded' THEN
        EXECUTE format('SELECT sum(missing) FROM (SELECT num_nulls(%s) AS missing FROM %s WHERE %s LIMIT 100000) t',
                       (SELECT coalesce(string_agg(value, ', '), '0')
                        FROM jsonb_each_text(derivation #> '{unguarded,channels}')),
                       relation, coalesce(derivation #>> '{unguarded,filter}', 'true'));
    END IF;
    RETURN NULL;
EXCEPTION
    WHEN data_exception OR integrity_constraint_violation OR plpgsql_error THEN
        RETURN 'an expression fails on some rows, which count as missing: ' || SQLERRM;
    WHEN insufficient_privilege THEN
        RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._failure_warning IS
    'What to tell the user if an expression or the condition fails on one of the table''s first rows, or else NULL.';

CREATE OR REPLACE FUNCTION tsindex._derivation(relation regclass, channels text[], expressions jsonb, "where" text,
                                               metric text, value text, time_unit text,
                                               row_security text DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    given constant jsonb := jsonb_strip_nulls(jsonb_build_object(
        'expressions', nullif(expressions, '{}'), 'where', "where", 'metric', metric, 'value', value,
        'time_unit', time_unit, 'row_security', row_security));
    channel text; expression text; compiled record;
    derived jsonb := '{}'; unguarded jsonb := '{}'; filter text; unguarded_filter text; inputs text[] := '{}';
    derivation jsonb; warning text;
BEGIN
    IF jsonb_typeof(expressions) <> 'object' OR expressions @? 'strict $.* ? (@.type() != "string")' THEN
        PERFORM tsindex._fail('22023', format('expressions must map names to SQL, got %s', expressions),
                              'for example {"kwh": "wh / 1000.0"}');
    ELSIF (metric IS NULL) <> (value IS NULL) THEN
        PERFORM tsindex._fail('22023', 'metric and value must be given together',
                              'metric is the column that names what a row measures, and value the one that holds it');
    END IF;
    PERFORM tsindex._fail('22023', format('there is an expression for "%s", which is not among %s', name, channels),
                          'list its name with the other columns')
    FROM jsonb_object_keys(expressions) name WHERE name <> ALL (channels);
    PERFORM tsindex._check_choice('time_unit', time_unit, '{s, ms, us, ns}'::text[] || tsindex._digit_units())
    WHERE time_unit IS NOT NULL;
    PERFORM tsindex._check_choice('row_security', row_security, '{series}') WHERE row_security IS NOT NULL;
    PERFORM tsindex._column_type(relation, metric), tsindex._column_type(relation, value) WHERE metric IS NOT NULL;
    FOREACH channel IN ARRAY coalesce(channels, '{}') LOOP
        expression := expressions ->> channel;
        IF expression IS NULL AND metric IS NOT NULL THEN
            expression := format('CASE %I WHEN %L THEN %I END', metric, channel, value);
        END IF;
        IF expression IS NOT NULL THEN
            compiled := tsindex._compile_expression(relation, format('the expression of "%s"', channel),
                                                    expression, false);
            derived := derived || jsonb_build_object(channel, compiled.sql);
            unguarded := unguarded || jsonb_build_object(channel, compiled.unguarded);
            inputs := inputs || compiled.columns;
        END IF;
    END LOOP;
    IF "where" IS NOT NULL THEN
        compiled := tsindex._compile_expression(relation, 'the condition', "where", true);
        filter := compiled.sql;
        unguarded_filter := compiled.unguarded;
        inputs := inputs || compiled.columns;
    END IF;
    derivation := given || jsonb_strip_nulls(jsonb_build_object(
        'channels', nullif(derived, '{}'), 'filter', filter,
        'unguarded', CASE WHEN (unguarded, unguarded_filter) IS DISTINCT FROM (derived, filter)
                          THEN jsonb_build_object('channels', unguarded, 'filter', unguarded_filter) END,
        'inputs', (SELECT jsonb_object_agg(c, tsindex._type_name(relation, c)) FROM unnest(inputs) c)));
    warning := tsindex._failure_warning(relation, derivation);
    IF warning IS NOT NULL THEN
        RAISE WARNING '%', warning;
    END IF;
    RETURN derivation;
END $$;
COMMENT ON FUNCTION tsindex._derivation IS
    'Checks how the channels of an index or a model are derived from its table, and prepares the SQL that does it.';

CREATE OR REPLACE FUNCTION tsindex._has_retyped_inputs(VARIADIC watch_ids integer[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- _type_name refuses a column that is gone, which an alteration may be about to replace.
    RETURN EXISTS (SELECT FROM tsindex._watches, jsonb_each_text(derivation -> 'inputs')
                   WHERE id = ANY (watch_ids)
                     AND (SELECT tsindex._type_name(attrelid, attname) <> value FROM pg_attribute
                          WHERE attrelid = relation AND attname = key));
END $$;
COMMENT ON FUNCTION tsindex._has_retyped_inputs IS
    'Whether the expressions of these watches were prepared for a type that one of their columns no longer has.';

CREATE OR REPLACE FUNCTION tsindex._check_time_unit(relation regclass, time_column text, time_unit text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type constant regtype := tsindex._column_type(relation, time_column);
    sample float8[]; left_out float8[]; distinct_times integer; most float8;
BEGIN
    IF type <> ALL ('{int4, int8, float8, numeric}'::regtype[]) THEN
        RETURN;
    END IF;
    EXECUTE format('SELECT array_agg(%1$s), array_agg(%1$s) FILTER (WHERE NOT (%2$s))
                    FROM (SELECT DISTINCT * FROM (SELECT %3$I FROM %4$s LIMIT 100000) first_rows
                          WHERE %3$I IS NOT NULL LIMIT 1000) t',
                   tsindex._as_float(format('t.%I', time_column), type),
                   tsindex._describe_time(relation, time_column, time_unit) ->> 'has_time', time_column, relation)
    INTO sample, left_out;
    IF time_unit IS NOT NULL AND coalesce(cardinality(left_out), 0) < greatest(3, cardinality(sample) / 2) THEN
        RETURN;
    END IF;

    -- A few keys of dates may stand for "unknown". No long run of plain numbers passes the next two tests.
    distinct_times := cardinality(sample);
    most := greatest(3, 0.8 * distinct_times);
    sample := ARRAY(SELECT number FROM unnest(sample) number WHERE number > 19000 AND number = trunc(number));
    PERFORM tsindex._fail('22023',
        format('time column "%s" holds dates as numbers, such as %s, which are unevenly spaced', time_column,
               max(number)::bigint),
        format('give time_unit "%s"', unit))
    FROM unnest(sample) number, unnest(tsindex._digit_units()) unit
    WHERE tsindex._digits_to_tick(number, length(unit)) BETWEEN -2208988800000000 AND 7258118400000000  -- 1900 to 2200.
    GROUP BY unit HAVING count(*) >= most;

    -- These get no time_unit, since weeks and quarters are counted from different days in different trades.
    PERFORM tsindex._fail('22023',
        format('time column "%s" holds years with their %s, such as %s, which are unevenly spaced', time_column, parts,
               max(number)::bigint),
        format('add a column of dates, which for %s is date GENERATED ALWAYS AS (%s) STORED', kind,
               format(as_date, quote_ident(time_column) || '::int')))
    FROM unnest(sample) number, (VALUES
        ('quarters', 10, 4, 'calendar quarters', 'make_date(%1$s / 10, %1$s %% 10 * 3 - 2, 1)'),
        ('weeks', 100, 53, 'ISO weeks',
         'date_trunc(''week'', make_date(%1$s / 100, 1, 4)::timestamp)::date + 7 * (%1$s %% 100 - 1)'),
        ('days', 1000, 366, 'days of the year', 'make_date(%1$s / 1000, 1, 1) + (%1$s %% 1000 - 1)')
    ) form (parts, base, last_part, kind, as_date),
    floor(number / base) year, LATERAL (SELECT number - year * base) rest (part)
    WHERE year BETWEEN 1900 AND 2199 AND part BETWEEN 1 AND last_part
    GROUP BY parts, kind, as_date
    -- Within one year they look much like plain numbers, so then every one of them must fit.
    HAVING count(*) >= most AND count(DISTINCT part) >= 4 AND (min(year) < max(year) OR count(*) = distinct_times);

    IF time_unit IS NOT NULL THEN
        PERFORM tsindex._fail('22023',
            format('time column "%s" holds numbers such as %s, which are no times with time_unit "%s"', time_column,
                   left_out[1], time_unit),
            'give another time_unit, or none');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_time_unit IS
    'Refuses to take numbers such as 20240131 as plain ones, which would put a gap at the end of every month, or to '
    'read them in a form that leaves most of them out.';

CREATE OR REPLACE FUNCTION tsindex._drop_unused_expressions() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    function regprocedure;
BEGIN
    FOR function IN
        SELECT oid FROM pg_proc
        WHERE proname ~ '^_expression_[0-9a-f]{32}$' AND pronamespace = 'tsindex'::regnamespace
          AND NOT EXISTS (SELECT FROM tsindex._watches WHERE strpos(derivation::text, proname) > 0)
    LOOP
        EXECUTE format('DROP FUNCTION %s', function);
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._drop_unused_expressions IS 'Drops the functions made for expressions that no watch has.';
