-- Letting other roles refresh, record and monitor without being members of tsindex's owner.

CREATE OR REPLACE FUNCTION tsindex._recorded_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid::regclass FROM pg_class
    WHERE relnamespace = 'tsindex'::regnamespace AND relname IN ('_events', '_acknowledgements', '_patterns')
$$;
COMMENT ON FUNCTION tsindex._recorded_tables IS
    'The tables that hold what users record, rather than what a refresh does.';

CREATE OR REPLACE FUNCTION tsindex._rights_of_privilege(privilege text) RETURNS TABLE (rights text, object text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('REFERENCES (%I)', privilege), 'tsindex._privileges'
    UNION ALL
    -- A worker may not define or alter anything. The owner runs SQL that is made from the sources and watches.
    SELECT CASE relname WHEN '_sources' THEN 'SELECT'
                        WHEN '_watches' THEN 'SELECT, UPDATE (fingerprint, members)'
                        WHEN '_indexes' THEN 'SELECT, UPDATE (version, deviations, measured_rows, spacing, time_kind, '
                                             'width, row_count, table_bytes, refreshed_at, error, problem)'
                        WHEN '_models' THEN 'SELECT, UPDATE (fitted_as, refreshed_at, error)'
                        ELSE 'SELECT, INSERT, UPDATE, DELETE' END, oid::regclass::text
    FROM pg_class
    WHERE privilege = 'refresh' AND relnamespace = 'tsindex'::regnamespace AND relkind = 'r'
      AND relname NOT IN ('_privileges', '_relay', 'alembic_version')
    UNION ALL
    SELECT 'EXECUTE', 'FUNCTION tsindex._keep_up_as_owner' WHERE privilege = 'refresh'
    UNION ALL
    SELECT 'SELECT, INSERT, DELETE', name::text FROM tsindex._recorded_tables() name WHERE privilege = 'record'
$$;
COMMENT ON FUNCTION tsindex._rights_of_privilege IS
    'The rights in PostgreSQL that make up one of tsindex''s privileges.';

CREATE OR REPLACE FUNCTION tsindex._apply_privileges() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    needed record;
BEGIN
    FOR needed IN
        SELECT grantee::regrole AS role, r.*
        FROM pg_attribute, aclexplode(attacl), tsindex._rights_of_privilege(attname) r
        WHERE attrelid = 'tsindex._privileges'::regclass AND grantee <> 0
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s', needed.rights, needed.object, needed.role);
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._apply_privileges IS 'Gives each role the rights that its privileges need.';

CREATE OR REPLACE FUNCTION tsindex._grantee(privilege text, role text) RETURNS regrole
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee constant regrole := to_regrole(quote_ident(role));
BEGIN
    PERFORM tsindex._check_choice('privilege', privilege, '{refresh, record, monitor}');
    PERFORM tsindex._check_owner('grant or revoke tsindex''s privileges');
    IF grantee IS NULL THEN
        PERFORM tsindex._fail('42704', format('role "%s" does not exist', role), 'make it with CREATE ROLE');
    ELSIF grantee = tsindex._owner() THEN
        PERFORM tsindex._fail('22023', format('role "%s" owns tsindex', role), 'it always has every privilege');
    END IF;
    RETURN grantee;
END $$;
COMMENT ON FUNCTION tsindex._grantee IS 'Checks the arguments of tsindex.grant or tsindex.revoke, and gives the role.';

CREATE OR REPLACE FUNCTION tsindex.grant(privilege text, role text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee constant regrole := tsindex._grantee(privilege, role);
BEGIN
    EXECUTE format('GRANT USAGE ON SCHEMA tsindex TO %s', grantee);
    EXECUTE format('GRANT REFERENCES (%I) ON tsindex._privileges TO %s', privilege, grantee);
    PERFORM tsindex._apply_privileges();
END $$;
COMMENT ON FUNCTION tsindex.grant IS
    'Lets a role refresh, record events and patterns, or monitor health. It gives no right on any table of readings.';

CREATE OR REPLACE FUNCTION tsindex.revoke(privilege text, role text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee constant regrole := tsindex._grantee(privilege, role);
    needed record;
BEGIN
    FOR needed IN SELECT * FROM tsindex._rights_of_privilege(privilege) LOOP
        EXECUTE format('REVOKE %s ON %s FROM %s', needed.rights, needed.object, grantee);
    END LOOP;
    -- The role's other privileges may need some of the same rights.
    PERFORM tsindex._apply_privileges();
END $$;
COMMENT ON FUNCTION tsindex.revoke IS 'Takes back what tsindex.grant gave, except USAGE on the schema.';

CREATE OR REPLACE FUNCTION tsindex._may_record(owner_id uuid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT tsindex._has_privilege('record') THEN
        RETURN false;
    END IF;
    RETURN owner_id IN (SELECT id FROM tsindex._readable_models UNION ALL SELECT id FROM tsindex._readable_indexes);
END $$;
COMMENT ON FUNCTION tsindex._may_record IS 'Whether the current role may record things for this model or index.';

CREATE OR REPLACE FUNCTION tsindex._may_acknowledge(model_id uuid, key text, incident_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT tsindex._has_privilege('record') THEN
        RETURN false;
    ELSIF incident_id IS NULL THEN
        RETURN EXISTS (SELECT FROM tsindex._visible_models WHERE id = model_id AND key = ANY (visible));
    END IF;
    RETURN EXISTS (SELECT FROM tsindex._visible_incidents WHERE (model, series, id) = (model_id, key, incident_id));
END $$;
COMMENT ON FUNCTION tsindex._may_acknowledge IS
    'Whether the current role, as a tenant, may acknowledge and mute this incident, or with none those of this series.';

DO $$
DECLARE
    stored record;
BEGIN
    FOR stored IN
        SELECT oid::regclass AS name, oid IN (SELECT tsindex._recorded_tables()) AS is_recorded
        FROM pg_catalog.pg_class c
        WHERE relnamespace = 'tsindex'::regnamespace AND relrowsecurity AND relname <> '_relay'
          AND NOT EXISTS (SELECT FROM pg_catalog.pg_policy WHERE polrelid = c.oid AND polname = 'refreshes')
    LOOP
        EXECUTE format($sql$CREATE POLICY refreshes ON %s USING ((SELECT tsindex._has_privilege('refresh')))$sql$,
                       stored.name);
        IF stored.is_recorded THEN
            EXECUTE format('CREATE POLICY records ON %s USING (tsindex._may_record(%I))', stored.name,
                           (SELECT attname FROM pg_catalog.pg_attribute
                            WHERE attrelid = stored.name AND attname IN ('model', 'index_id')));
        END IF;
    END LOOP;
    -- A tenant's mute may outlive its incident, so only a new row has to name an incident that the tenant sees.
    DROP POLICY IF EXISTS tenant_records ON tsindex._acknowledgements;
    CREATE POLICY tenant_records ON tsindex._acknowledgements
    USING (tsindex._may_acknowledge(model, series, NULL))
    WITH CHECK (tsindex._may_acknowledge(model, series, incident));
    -- An upgrade may have added tables.
    PERFORM tsindex._apply_privileges();
END $$;
