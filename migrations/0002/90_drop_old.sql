-- Drops what 00_set_aside.sql renamed.

DO $$
DECLARE
    old record;
    dependents text;
BEGIN
    FOR old IN
        SELECT p.oid, p.proname, p.proacl, p.proargnames[1:p.pronargs] AS arguments, new.oid::regprocedure AS successor,
               new.proname AS successor_name
        FROM pg_proc p JOIN pg_proc new ON p.proname = new.proname || '_format_1' AND new.pronamespace = p.pronamespace
        WHERE p.pronamespace = 'tsindex'::regnamespace
    LOOP
        -- Whoever could call the old function, and no one else, can call its successor.
        IF old.proacl IS NOT NULL THEN
            EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', old.successor);
            EXECUTE (SELECT string_agg(format('GRANT EXECUTE ON FUNCTION %s TO %s', old.successor,
                                              coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC')), '; ')
                     FROM aclexplode(old.proacl));
        END IF;
        BEGIN
            EXECUTE format('DROP FUNCTION %s', old.oid::regprocedure);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            -- A user's view is tied to this very function, so it stays and calls its successor.
            EXECUTE format(
                'CREATE OR REPLACE FUNCTION tsindex.%I(%s) RETURNS %s LANGUAGE sql STABLE AS %L',
                old.proname, pg_get_function_arguments(old.oid), pg_get_function_result(old.oid),
                format('SELECT * FROM tsindex.%I(%s)', old.successor_name,
                       (SELECT string_agg(format('%I => $%s', name, place), ', ')
                        FROM unnest(old.arguments) WITH ORDINALITY a(name, place))));
        END;
    END LOOP;

    -- CASCADE must not reach a user's own view or function.
    SELECT string_agg(DISTINCT pg_describe_object(d.classid, d.objid, 0), ', ') INTO dependents
    FROM pg_depend d
    WHERE d.deptype = 'n' AND d.refobjid >= 16384
      AND d.refclassid IN ('pg_proc'::regclass, 'pg_class'::regclass, 'pg_type'::regclass)
      AND pg_describe_object(d.refclassid, d.refobjid, 0) ~ '_format_1_[0-9]'
      AND pg_describe_object(d.classid, d.objid, 0) !~ '_format_1_[0-9]';
    IF dependents IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('internal objects of tsindex are used by %s', dependents),
            HINT = 'drop those, upgrade, and create them again';
    END IF;
    FOR old IN
        SELECT format('%s IF EXISTS tsindex.%I', CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TYPE' END, relname) AS object
        FROM pg_class
        WHERE relnamespace = 'tsindex'::regnamespace AND starts_with(relname, '_format_1_')
        UNION ALL
        SELECT format('FUNCTION IF EXISTS tsindex.%I', proname) FROM pg_proc
        WHERE pronamespace = 'tsindex'::regnamespace AND starts_with(proname, '_format_1_')
    LOOP
        EXECUTE format('DROP %s CASCADE', old.object);
    END LOOP;
END $$;
