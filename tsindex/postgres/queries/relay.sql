-- name: prerequisites
SELECT pg_catalog.current_database()::text, tsindex._dblink_schema() IS NOT NULL,
       EXISTS (SELECT FROM pg_catalog.pg_available_extensions WHERE name = 'dblink');

-- name: create_dblink
-- It must not land in schema tsindex, which could then not be removed without it.
CREATE EXTENSION dblink SCHEMA public;

-- name: connection
SELECT connection FROM tsindex._relay;

-- name: set
SELECT tsindex._set_relay($1::text)::text;

-- name: privileged_login
SELECT login::text FROM tsindex._relay WHERE NOT tsindex._has_no_rights(login);
