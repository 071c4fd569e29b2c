-- Each index has a function tsindex.<name>_nearest, which is tsindex.nearest in its table's own types.

CREATE OR REPLACE FUNCTION tsindex._typed_function(index_name text) RETURNS regprocedure
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN (SELECT oid FROM pg_proc
        WHERE pronamespace = 'tsindex'::regnamespace AND proname = (index_name || '_nearest')::name
          AND prosrc LIKE '%tsindex._unchanged(%');
COMMENT ON FUNCTION tsindex._typed_function IS 'Finds an index''s own search function, if it has one.';

CREATE OR REPLACE FUNCTION tsindex._key_and_time_types(index_name text) RETURNS regtype[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT array_agg(atttypid::regtype ORDER BY place)
            FROM tsindex.indexes, unnest(series || time_column) WITH ORDINALITY c(column_name, place), pg_attribute
            WHERE name = index_name AND attrelid = table_name AND attname = column_name::name);
END $$;
COMMENT ON FUNCTION tsindex._key_and_time_types IS 'The present types of an index''s series and time columns.';

CREATE OR REPLACE FUNCTION tsindex._kinds_comment(source jsonb) RETURNS text
LANGUAGE sql IMMUTABLE RETURN '-- ' || ((source -> 'key_kinds') || (source -> 'time_kind'))::text;
COMMENT ON FUNCTION tsindex._kinds_comment IS
    'The line in which an index''s own function records the kinds of its columns.';

-- The functions that earlier releases wrote call this one, so its name and arguments must stay.
CREATE OR REPLACE FUNCTION tsindex._unchanged(index_name text, types regtype[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF types <> tsindex._key_and_time_types(index_name) THEN
        -- Within one kind, such as from integer to bigint, a value either converts exactly or raises an error.
        IF strpos((SELECT prosrc FROM pg_proc WHERE oid = tsindex._typed_function(index_name)),
                  tsindex._kinds_comment(tsindex._index(index_name) -> 'source')) = 0 THEN
            PERFORM tsindex._fail('42804',
                format('the series or time column of index "%s" has changed its type', index_name),
                format('run `tsindex refresh`, or SELECT tsindex.retype_index(%L); tsindex.nearest works meanwhile',
                       index_name));
        END IF;
    END IF;
    RETURN index_name;
END $$;
COMMENT ON FUNCTION tsindex._unchanged IS
    'Gives back the name of an index, once its columns are known to suit the types that its function returns.';

CREATE OR REPLACE FUNCTION tsindex._drop_function_of_index(function regprocedure, index_name text) RETURNS void
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dependents text;
BEGIN
    EXECUTE format('DROP FUNCTION %s', function);
EXCEPTION WHEN dependent_objects_still_exist THEN
    SELECT string_agg(DISTINCT replace(pg_describe_object(classid, objid, 0), 'rule _RETURN on ', ''), ', ')
    INTO dependents FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = function;
    PERFORM tsindex._fail('2BP01', format('index "%s" is still used by %s', index_name, dependents),
                          'drop or change those first');
END $$;
COMMENT ON FUNCTION tsindex._drop_function_of_index IS 'Drops a function of an index, or names what still uses it.';

CREATE OR REPLACE FUNCTION tsindex._drop_typed_function(index_name text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT tsindex._drop_function_of_index(oid, index_name) FROM pg_proc
    WHERE pronamespace = 'tsindex'::regnamespace AND strpos(prosrc, format('tsindex._unchanged(%L,', index_name)) > 0
$$;
COMMENT ON FUNCTION tsindex._drop_typed_function IS
    'Drops an index''s own search function, and any earlier version of it that was kept for a user''s view.';

CREATE OR REPLACE FUNCTION tsindex.retype_index(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $outer$
DECLARE
    state constant jsonb := tsindex._index(name);
    time_type constant text := state #>> '{source,time_type}';
    old constant regprocedure := tsindex._typed_function(name);
    general pg_proc; columns text; keys text; among_type text; body text;
BEGIN
    SELECT * INTO general FROM pg_proc WHERE pronamespace = 'tsindex'::regnamespace AND proname = 'nearest';
    SELECT string_agg(format('series%s %s', CASE WHEN part <> 'm.series' THEN '_' || place END, type), ', '
                      ORDER BY place),
           string_agg(format('%s::%s', part, type), ', ' ORDER BY place),
           CASE count(*) WHEN 1 THEN min(type) ELSE 'text' END
    INTO columns, keys, among_type FROM tsindex._key_parts(state, 'm.series');
    -- It is PL/pgSQL because that keeps its plan between calls, and an SQL function does not.
    body := format($$BEGIN RETURN QUERY
        %s
        SELECT %s, m.start_at::%3$s, m.end_at::%3$s, m.distance FROM tsindex.nearest(tsindex._unchanged(%L, %L), %s) m;
        END$$,
        tsindex._kinds_comment(state -> 'source'), coalesce(keys, 'm.series'), time_type,
        name, tsindex._key_and_time_types(name),
        (SELECT string_agg('$' || place || CASE argument WHEN 'among' THEN '::text[]' ELSE '' END, ', ' ORDER BY place)
         FROM unnest(general.proargnames[2:general.pronargs]) WITH ORDINALITY a(argument, place)));
    IF body = (SELECT prosrc FROM pg_proc WHERE oid = old) THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM pg_proc p JOIN pg_depend ON refclassid = 'pg_proc'::regclass AND refobjid = p.oid
                  WHERE p.oid = old AND pronargs < general.pronargs - 1) THEN
        -- An earlier release wrote it with fewer arguments, and a user's view is tied to it, so it stays for that view.
        EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old, 'earlier_nearest_' || md5(name || old::oid));
    ELSE
        PERFORM tsindex._drop_function_of_index(old, name);
    END IF;
    EXECUTE format($$
        CREATE FUNCTION tsindex.%I(%s) RETURNS TABLE (%s, start_at %4$s, end_at %4$s, distance float8)
        LANGUAGE plpgsql STABLE COST 100000 ROWS 10 SET DateStyle = ISO SET extra_float_digits = 1 AS %L$$,
        name || '_nearest',
        -- Its arguments are those of tsindex.nearest, without the index's name, and with the keys in their own type.
        replace(substring(pg_get_function_arguments(general.oid) FROM ', (.*)'),
                'among text[] DEFAULT NULL::text[]', format('among %s[] DEFAULT NULL', among_type)),
        coalesce(columns, 'series text'), time_type, body);
    EXECUTE format('COMMENT ON FUNCTION %s IS %L', tsindex._typed_function(name),
                   format('tsindex.nearest on index "%s", in its table''s own types.', name));
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', tsindex._typed_function(name));
    PERFORM tsindex._tie_to_extension(format('FUNCTION %s', tsindex._typed_function(name)));
END $outer$;
COMMENT ON FUNCTION tsindex.retype_index IS
    'Gives tsindex.<name>_nearest the types that the table has now. A refresh does this too.';

CREATE OR REPLACE FUNCTION tsindex._try_retype(index_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tsindex.retype_index(index_name);
EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
    -- The refresh goes on, and the function says what is wrong to those who call it.
END $$;
COMMENT ON FUNCTION tsindex._try_retype IS
    'The same as retype_index, but it does nothing if a view uses the function or another role owns it.';
