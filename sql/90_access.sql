-- USAGE on the schema is all that a reader needs: each view checks the reader's rights on the table beneath.

-- These two are functions because pg_dump refuses to read a view, even one in a policy.
CREATE OR REPLACE FUNCTION tsindex._watched_columns() RETURNS TABLE (relation regclass, used name[])
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT relation, used FROM tsindex._watches
$$;
COMMENT ON FUNCTION tsindex._watched_columns IS 'The table and columns of each watch.';
GRANT EXECUTE ON FUNCTION tsindex._watched_columns TO PUBLIC;

CREATE OR REPLACE FUNCTION tsindex._reads_every_source() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT every((tsindex._may_select(relnamespace, relation, used) AND tsindex._sees_every_row(relation)) IS TRUE)
    FROM tsindex._watched_columns() LEFT JOIN pg_class ON oid = relation
$$;
COMMENT ON FUNCTION tsindex._reads_every_source IS
    'Whether the current role may read every row that an index or a model reads.';

-- The other functions that run as the owner are granted to PUBLIC where they are defined.
CREATE OR REPLACE FUNCTION tsindex._private_functions() RETURNS SETOF regprocedure
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid::regprocedure FROM pg_proc
    WHERE pronamespace = 'tsindex'::regnamespace AND prosecdef AND pg_has_role(proowner, 'USAGE')
      AND (prorettype = 'trigger'::regtype OR proname = '_keep_up_as_owner')
$$;
COMMENT ON FUNCTION tsindex._private_functions IS
    'The functions that run as their owner and are not for every role, of those that the current role owns.';

CREATE OR REPLACE FUNCTION tsindex._set_rights(earlier oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    object record;
BEGIN
    -- Default privileges must not open the tables, which hold copies of data.
    FOR object IN
        SELECT DISTINCT c.oid::regclass AS name, a.grantee FROM pg_class c, aclexplode(relacl) a
        WHERE relnamespace = 'tsindex'::regnamespace AND a.grantee <> relowner AND c.oid <> ALL (earlier)
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', object.name,
                       CASE object.grantee WHEN 0 THEN 'PUBLIC' ELSE object.grantee::regrole::text END);
    END LOOP;

    FOR object IN
        SELECT oid::regclass AS name FROM pg_class
        WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'v' AND oid <> ALL (earlier)
    LOOP
        EXECUTE format('GRANT SELECT ON %s TO PUBLIC', object.name);
    END LOOP;

    -- Nor may default privileges close the internal functions, which the views call with the reader's rights.
    FOR object IN
        SELECT oid::regprocedure AS name FROM pg_proc
        WHERE pronamespace = 'tsindex'::regnamespace AND starts_with(proname, '_') AND NOT prosecdef
          AND proacl IS NOT NULL AND pg_has_role(proowner, 'USAGE')
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', object.name);
    END LOOP;
    PERFORM tsindex._make_private(routine) FROM tsindex._private_functions() routine;
END $$;
COMMENT ON FUNCTION tsindex._set_rights IS
    'Opens the views to every role, and closes the tables and private functions. The given relations are skipped.';

CREATE OR REPLACE FUNCTION tsindex._restore_rights() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- PostgreSQL opens a new function to PUBLIC, so a private one that is open was restored without its rights.
    IF NOT EXISTS (SELECT FROM tsindex._private_functions() routine
                   WHERE has_function_privilege('public', routine, 'EXECUTE')) THEN
        RETURN false;
    END IF;
    PERFORM tsindex._set_rights('{}');
    PERFORM tsindex._apply_privileges();
    RETURN true;
END $$;
COMMENT ON FUNCTION tsindex._restore_rights IS
    'Sets the rights again after pg_restore --no-privileges, and says whether that was needed.';

DO $$
DECLARE
    -- An upgrade lists the tables and views that it found, whose grants are the owner's business.
    earlier constant oid[] := coalesce(nullif(current_setting('tsindex.upgraded_relations', true), ''), '{}');
    object record;
BEGIN
    PERFORM tsindex._set_rights(earlier);

    -- pg_read_all_data can select from any table without a grant, and only row security stops it. The policy lets a
    -- role that may read every indexed and modelled row anyway make a whole dump.
    FOR object IN
        SELECT oid::regclass AS name FROM pg_catalog.pg_class
        WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'r' AND NOT relrowsecurity
          AND relname <> 'alembic_version'
    LOOP
        EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', object.name);
        EXECUTE format('CREATE POLICY reads_every_source ON %s FOR SELECT
                        USING ((SELECT tsindex._reads_every_source()))', object.name);
    END LOOP;
END $$;
