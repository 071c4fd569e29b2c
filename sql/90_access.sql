-- USAGE on the schema is all that a reader needs: each view checks the reader's rights on the table beneath.

DO $$
DECLARE
    granted record;
BEGIN
    -- Default privileges must not open the tables, which hold copies of data.
    FOR granted IN SELECT DISTINCT c.oid::regclass AS relation, a.grantee FROM pg_catalog.pg_class c, pg_catalog.aclexplode(relacl) a
                   WHERE relnamespace = 'tsindex'::regnamespace AND a.grantee <> relowner LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', granted.relation,
                       CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
    END LOOP;
    FOR granted IN SELECT oid::regclass AS relation FROM pg_catalog.pg_class
                   WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'v' LOOP
        EXECUTE format('GRANT SELECT ON %s TO PUBLIC', granted.relation);
    END LOOP;
END $$;
