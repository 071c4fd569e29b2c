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

DO $$
DECLARE
    -- An upgrade lists the tables and views that it found, whose grants are the owner's business.
    earlier constant oid[] := coalesce(nullif(current_setting('tsindex.upgraded_relations', true), ''), '{}');
    object record;
BEGIN
    -- Default privileges must not open the tables, which hold copies of data.
    FOR object IN
        SELECT DISTINCT c.oid::regclass AS name, a.grantee FROM pg_catalog.pg_class c, pg_catalog.aclexplode(relacl) a
        WHERE relnamespace = 'tsindex'::regnamespace AND a.grantee <> relowner AND c.oid <> ALL (earlier)
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', object.name,
                       CASE object.grantee WHEN 0 THEN 'PUBLIC' ELSE object.grantee::regrole::text END);
    END LOOP;

    FOR object IN
        SELECT oid::regclass AS name FROM pg_catalog.pg_class
        WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'v' AND oid <> ALL (earlier)
    LOOP
        EXECUTE format('GRANT SELECT ON %s TO PUBLIC', object.name);
    END LOOP;

    -- Nor may default privileges close the internal functions, which the views call with the reader's rights.
    FOR object IN
        SELECT oid::regprocedure AS name FROM pg_catalog.pg_proc
        WHERE pronamespace = 'tsindex'::regnamespace AND starts_with(proname, '_') AND NOT prosecdef
          AND proacl IS NOT NULL AND pg_has_role(proowner, 'USAGE')
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', object.name);
    END LOOP;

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
