-- Each index has a function tsindex.<name>_nearest, which is tsindex.nearest in its table's own types.

CREATE OR REPLACE FUNCTION tsindex._typed_function(index_name text) RETURNS regprocedure
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN (SELECT oid FROM pg_proc WHERE pronamespace = 'tsindex'::regnamespace AND proname = (index_name || '_nearest')::name
        AND prosrc LIKE '%tsindex._unchanged(%');
COMMENT ON FUNCTION tsindex._typed_function IS 'An index''s own search function, if it has one.';

CREATE OR REPLACE FUNCTION tsindex._unchanged(index_name text, types regtype[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    source jsonb;
BEGIN
    IF types <> (SELECT array_agg(atttypid::regtype ORDER BY place) FROM tsindex.indexes,
                 unnest(series || time_column) WITH ORDINALITY c(column_name, place), pg_attribute
                 WHERE name = index_name AND attrelid = table_name AND attname = column_name::name) THEN
        source := tsindex._index(index_name) -> 'source';
        -- Within one kind, such as from integer to bigint, a value either converts exactly or raises an error.
        IF strpos((SELECT prosrc FROM pg_proc WHERE oid = tsindex._typed_function(index_name)), tsindex._kinds_comment(source)) = 0 THEN
            PERFORM tsindex._fail('42804', format('the series or time column of index "%s" has changed its type', index_name),
                format('run `tsindex refresh`, or SELECT tsindex.retype_index(%L); tsindex.nearest works meanwhile', index_name));
        END IF;
    END IF;
    RETURN index_name;
END $$;
COMMENT ON FUNCTION tsindex._unchanged IS 'The name of an index, once its columns are known to suit the types that its function returns.';

CREATE OR REPLACE FUNCTION tsindex._kinds_comment(source jsonb) RETURNS text
LANGUAGE sql IMMUTABLE RETURN '-- ' || ((source -> 'key_kinds') || (source -> 'time_kind'))::text;
COMMENT ON FUNCTION tsindex._kinds_comment IS 'The line in which an index''s function records the kinds of its columns.';

CREATE OR REPLACE FUNCTION tsindex._drop_typed_function(index_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    function constant regprocedure := tsindex._typed_function(index_name);
    dependents text;
BEGIN
    IF function IS NOT NULL THEN
        EXECUTE format('DROP FUNCTION %s', function);
    END IF;
EXCEPTION WHEN dependent_objects_still_exist THEN
    SELECT string_agg(DISTINCT replace(pg_describe_object(classid, objid, 0), 'rule _RETURN on ', ''), ', ') INTO dependents
    FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = function;
    PERFORM tsindex._fail('2BP01', format('index "%s" is still used by %s', index_name, dependents), 'drop or change those first');
END $$;
COMMENT ON FUNCTION tsindex._drop_typed_function IS 'Drops an index''s own search function.';

CREATE OR REPLACE FUNCTION tsindex.retype_index(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $outer$
DECLARE
    state constant jsonb := tsindex._index(name);
    time_type constant text := state #>> '{source,time_type}';
    columns text; keys text; among text; body text;
BEGIN
    SELECT string_agg(format('series%s %s', CASE WHEN part <> 'm.series' THEN '_' || place END, type), ', ' ORDER BY place),
           string_agg(format('%s::%s', part, type), ', ' ORDER BY place), CASE count(*) WHEN 1 THEN min(type) ELSE 'text' END
    INTO columns, keys, among FROM tsindex._key_parts(state, 'm.series');
    body := format($$
        %s
        SELECT %s, m.start_at::%3$s, m.end_at::%3$s, m.distance
        FROM tsindex.nearest(tsindex._unchanged(%L, %L), $1, $2, $3, $4, $5, $6, $7, $8, $9::text[], $10, $11, $12) m$$,
        tsindex._kinds_comment(state -> 'source'), coalesce(keys, 'm.series'), time_type, name,
        ARRAY(SELECT atttypid::regtype FROM tsindex.indexes i, unnest(series || time_column) WITH ORDINALITY c(column_name, place), pg_attribute
              WHERE i.name = retype_index.name AND attrelid = table_name AND attname = column_name::name ORDER BY place));
    -- PL/pgSQL keeps its plan between calls, and an SQL function does not.
    body := format('BEGIN RETURN QUERY %s; END', body);
    IF body = (SELECT prosrc FROM pg_proc WHERE oid = tsindex._typed_function(name)) THEN
        RETURN;
    END IF;
    PERFORM tsindex._drop_typed_function(name);
    EXECUTE format($$
        CREATE FUNCTION tsindex.%I(query float8[], k bigint DEFAULT 10, max_distance float8 DEFAULT NULL, radius bigint DEFAULT NULL,
            band text DEFAULT 'sakoe_chiba', slope float8 DEFAULT 2, p float8 DEFAULT 2, weights float8[] DEFAULT NULL,
            among %s[] DEFAULT NULL, since anycompatible DEFAULT NULL, until anycompatible DEFAULT NULL, exclude text[] DEFAULT NULL)
        RETURNS TABLE (%s, start_at %4$s, end_at %4$s, distance float8)
        LANGUAGE plpgsql STABLE COST 100000 ROWS 10 SET DateStyle = ISO SET extra_float_digits = 1 AS %L$$,
        name || '_nearest', among, coalesce(columns, 'series text'), time_type, body);
    EXECUTE format('COMMENT ON FUNCTION %s IS %L', tsindex._typed_function(name), format('tsindex.nearest on index "%s", in its table''s own types.', name));
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', tsindex._typed_function(name));
    PERFORM tsindex._tie_to_extension(format('FUNCTION %s', tsindex._typed_function(name)));
END $outer$;
COMMENT ON FUNCTION tsindex.retype_index IS 'Gives tsindex.<name>_nearest the types that the table has now. A refresh does this too.';

CREATE OR REPLACE FUNCTION tsindex._try_retype(index_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tsindex.retype_index(index_name);
EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
    -- The refresh goes on, and the function says what is wrong to those who call it.
END $$;
COMMENT ON FUNCTION tsindex._try_retype IS 'As retype_index, unless a view uses the function or another role owns it.';
