-- name: prerequisites
SELECT pg_catalog.current_database()::text, tsindex._dblink_schema() IS NOT NULL,
       EXISTS (SELECT FROM pg_catalog.pg_available_extensions WHERE name = 'dblink');

-- name: create_dblink
-- It must not land in schema tsindex, which could then not be removed without it.
CREATE EXTENSION dblink SCHEMA public;

-- name: stored
SELECT connection, login::text, NOT tsindex._has_no_rights(login), tsindex._is_made_for_relay(login)
FROM tsindex._relay;

-- name: has_rights
SELECT NOT tsindex._has_no_rights(tsindex._try_relay($1::text));

-- name: set
SELECT tsindex._set_relay($1::text)::text;

-- name: create_role
SELECT login::text, password FROM tsindex._create_relay_role();

-- name: release_role
SELECT tsindex._release_relay_role($1::text::name)::text;
