-- Format 1's internal functions, views and types get other names, so that sql/ can create today's whatever their
-- arguments and columns. The public ones are replaced in place, which keeps their grants and the views that users built
-- on them. 90_drop_old.sql drops what is set aside here.

DO $$
DECLARE
    old record;
    relations constant oid[] := ARRAY(SELECT oid FROM pg_class WHERE relnamespace = 'tsindex'::regnamespace);
BEGIN
    -- Taking every lock first, in short attempts, keeps writers from queueing behind the upgrade while it waits.
    PERFORM tsindex._lock(ARRAY(SELECT oid::regclass FROM pg_class WHERE oid = ANY (relations) AND relkind = 'r'),
                          'ACCESS EXCLUSIVE', 60);
    PERFORM set_config('tsindex.upgraded_relations', relations::text, true);
    FOR old IN
        SELECT format('FUNCTION %s', oid::regprocedure) AS object, oid FROM pg_proc
        WHERE pronamespace = 'tsindex'::regnamespace AND starts_with(proname, '_')
          -- These were written for one table, one index or one server, and are not in sql/.
          AND proname !~ '^_capture_[0-9]+$' AND prosrc NOT LIKE 'BEGIN RETURN QUERY%' AND proname <> '_plan'
        UNION ALL
        SELECT format('%s %s', CASE relkind WHEN 'v' THEN 'VIEW' ELSE 'TYPE' END, oid::regclass), oid FROM pg_class
        WHERE relnamespace = 'tsindex'::regnamespace AND starts_with(relname, '_') AND relkind IN ('v', 'c')
    LOOP
        EXECUTE format('ALTER %s RENAME TO %I', old.object, '_format_1_' || old.oid);
    END LOOP;
END $$;

CREATE FUNCTION tsindex._format_1_set_aside(function_name name) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('ALTER FUNCTION tsindex.%I RENAME TO %I', function_name, function_name || '_format_1');
END $$;
COMMENT ON FUNCTION tsindex._format_1_set_aside IS
    'Makes room for a public function that gains arguments, which CREATE OR REPLACE cannot give it.';
