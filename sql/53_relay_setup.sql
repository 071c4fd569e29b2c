-- Turning the relay on and off, and the role that tsindex makes for it.
--
-- A session keeps its dblink connection only if the relay's role has no rights (see _relay_exchange), and connecting
-- anew takes longer than most searches. So a URL whose role has rights is replaced, where possible, by one for a new
-- role that has none. tsindex/postgres/relay_switch.py decides that.

CREATE OR REPLACE FUNCTION tsindex._is_made_for_relay(role name) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN role ~ '^tsindex_relay_[0-9a-f]{12}$';
COMMENT ON FUNCTION tsindex._is_made_for_relay IS 'Whether a role has a name that _create_relay_role gives.';

CREATE OR REPLACE FUNCTION tsindex._create_relay_role(OUT login name, OUT password text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    login := 'tsindex_relay_' || right(gen_random_uuid()::text, 12);
    -- It has both cases, digits and signs, as a server's password policy may demand.
    password := gen_random_uuid() || upper(gen_random_uuid()::text);
    EXECUTE format('CREATE ROLE %I LOGIN PASSWORD %L', login, password);
    IF NOT has_database_privilege(login, current_database(), 'CONNECT') THEN
        EXECUTE format('GRANT CONNECT ON DATABASE %I TO %I', current_database(), login);
    END IF;
EXCEPTION WHEN OTHERS THEN
    -- The error would put the password in the server's log.
    login := NULL;
    password := NULL;
END $$;
COMMENT ON FUNCTION tsindex._create_relay_role IS
    'Creates a role that can only log in. Gives NULL if the current role cannot create one.';

CREATE OR REPLACE FUNCTION tsindex._release_relay_role(login name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
BEGIN
    IF NOT tsindex._has_no_rights(login) THEN
        RETURN;
    END IF;
    EXECUTE format('REVOKE USAGE ON SCHEMA tsindex FROM %I', login);
    IF tsindex._is_made_for_relay(login) THEN
        BEGIN
            EXECUTE format('REVOKE CONNECT ON DATABASE %I FROM %2$I; DROP ROLE %2$I', current_database(), login);
        -- A copy of this database may still use the role, or another role may have made it.
        EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
        END;
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._release_relay_role IS
    'Takes back what the relay gave to a role that it no longer uses, and drops the role if it was made for that.';

CREATE OR REPLACE FUNCTION tsindex._try_relay(connection text) RETURNS name
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    callers_role constant text := current_setting('role');
    owner constant name := pg_get_userbyid(tsindex._owner());
    ticket constant bigint := hashtextextended(gen_random_uuid()::text, 0);
    login name; is_elsewhere boolean; detail text;
BEGIN
    PERFORM tsindex._check_owner('change the relay');
    -- The trial must have the rights that searches will have, and dblink asks less of a superuser.
    PERFORM set_config('role', owner, true), pg_advisory_xact_lock(ticket);
    BEGIN
        EXECUTE format('SELECT * FROM %s.dblink($1, $2) found (login name, is_elsewhere boolean)',
                       tsindex._dblink_schema())
        INTO login, is_elsewhere USING tsindex._relay_conninfo(connection),
            format('SELECT session_user, pg_catalog.pg_try_advisory_xact_lock(%L::int8)', ticket);
    EXCEPTION WHEN insufficient_privilege THEN
        PERFORM tsindex._fail('42501', format('role "%s" may not use dblink: %s', owner, SQLERRM),
                              'grant it USAGE on the schema of dblink, and EXECUTE on its functions');
    WHEN connection_exception OR prohibited_sql_statement_attempted THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        PERFORM tsindex._fail('22023', format('the server cannot connect to the relay''s URL: %s', rtrim(detail, '.')),
            'give the URL by which the server reaches itself, for a role that must log in with a password, '
            'and put the password in TSINDEX_RELAY_PASSWORD');
    END;
    IF is_elsewhere THEN
        PERFORM tsindex._fail('22023', 'the relay''s URL leads to another server',
                              'give the URL by which this server reaches itself');
    END IF;
    PERFORM set_config('role', callers_role, true);
    RETURN login;
END $$;
COMMENT ON FUNCTION tsindex._try_relay IS 'Proves that a connection string leads to this database, and gives its role.';

CREATE OR REPLACE FUNCTION tsindex._set_relay(new_connection text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    callers_role constant text := current_setting('role');
    owner constant name := pg_get_userbyid(tsindex._owner());
    new_login constant name := CASE WHEN new_connection IS NOT NULL THEN tsindex._try_relay(new_connection) END;
    old_login name;
BEGIN
    PERFORM tsindex._check_owner('change the relay');
    PERFORM set_config('role', owner, true);
    SELECT login INTO old_login FROM tsindex._relay;
    IF new_connection IS NULL THEN
        DELETE FROM tsindex._relay;
        PERFORM tsindex._relay_clear();
    ELSE
        -- The key stays, since searches that are under way sign with it.
        INSERT INTO tsindex._relay (connection, login) VALUES (new_connection, new_login)
        ON CONFLICT (is_on) DO UPDATE SET connection = new_connection, login = new_login;
        EXECUTE format('GRANT USAGE ON SCHEMA tsindex TO %I', new_login);
    END IF;
    PERFORM set_config('role', callers_role, true);
    IF old_login IS DISTINCT FROM new_login THEN
        PERFORM tsindex._release_relay_role(old_login);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._set_relay IS
    'Tries a connection string, and turns the relay on with it. NULL turns the relay off.';
