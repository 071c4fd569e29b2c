-- name: is_on
SELECT tsindex._relay_is_on();

-- name: beat
SELECT tsindex._record_heartbeat($1::text::uuid, $2::integer), tsindex._relay_clear();

-- name: retire
UPDATE tsindex._workers SET backend = NULL WHERE id = $1::text::uuid;

-- name: requests
SELECT id::text, state = 'posted' FROM tsindex._relay_requests WHERE worker IS NULL OR worker = $1::text::uuid;

-- name: take
SELECT tsindex._relay_take($1::text::uuid, $2::text::uuid);

-- name: reply
SELECT tsindex._relay_reply($1::text::uuid, $2::text, $3::bytea);

-- name: hold_backend
-- An open transaction keeps a pooler's backend for one client. This one holds no snapshot and no lock.
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT pg_catalog.set_config(name, '0', true) FROM pg_catalog.pg_settings
WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout');
