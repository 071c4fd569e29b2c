-- The privileges that tsindex.grant gives. sql/91_grants.sql says what each allows.
--
-- A role has one if it has REFERENCES on the column of that name. So PostgreSQL itself keeps them through role
-- membership, renames, dumps and DROP OWNED, and no GRANT SELECT ON ALL TABLES gives one by accident.

CREATE TABLE IF NOT EXISTS tsindex._privileges (refresh boolean, record boolean, monitor boolean);
COMMENT ON TABLE tsindex._privileges IS 'It has no rows. The grants on its columns record the privileges of roles.';

CREATE OR REPLACE FUNCTION tsindex._has_privilege(privilege text) RETURNS boolean
LANGUAGE sql STABLE RETURN has_column_privilege('tsindex._privileges'::regclass, privilege, 'REFERENCES');
COMMENT ON FUNCTION tsindex._has_privilege IS
    'Whether the current role has one of the privileges of tsindex.grant. The owner has them all.';

CREATE OR REPLACE FUNCTION tsindex._check_privilege(privilege text, action text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT tsindex._has_privilege(privilege) THEN
        PERFORM tsindex._fail('42501', format('role "%s" may not %s', current_user, action),
            format('tsindex''s owner can run SELECT tsindex.grant(%L, %L)', privilege, current_user));
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_privilege IS 'Refuses a role that lacks a privilege, before an internal table does.';

CREATE OR REPLACE FUNCTION tsindex._owner() RETURNS regrole
LANGUAGE sql STABLE
RETURN (SELECT relowner::regrole FROM pg_class WHERE oid = 'tsindex._privileges'::regclass LIMIT 1);
COMMENT ON FUNCTION tsindex._owner IS 'The role that owns tsindex''s tables.';

CREATE OR REPLACE FUNCTION tsindex._check_owner(action text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role(tsindex._owner(), 'USAGE') THEN
        PERFORM tsindex._fail('42501', format('role "%s" may not %s', current_user, action),
                              format('do it as tsindex''s owner, %s', tsindex._owner()));
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_owner IS 'Refuses a role that is not the owner, before an internal table does.';

CREATE OR REPLACE FUNCTION tsindex._owns(relation regclass) RETURNS boolean
LANGUAGE sql STABLE RETURN pg_has_role((SELECT relowner FROM pg_class WHERE oid = relation LIMIT 1), 'USAGE');
COMMENT ON FUNCTION tsindex._owns IS 'Whether the current role has the rights of a table''s owner.';

CREATE OR REPLACE FUNCTION tsindex._make_private(routine regprocedure) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE (SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', routine, array_to_string(ARRAY(
                 SELECT grantee::regrole::text FROM aclexplode(proacl) WHERE grantee NOT IN (0, proowner)
             ) || 'PUBLIC'::text, ', '))
             FROM pg_proc WHERE oid = routine);
END $$;
COMMENT ON FUNCTION tsindex._make_private IS 'Lets only its owner use a function, whatever the default privileges.';
