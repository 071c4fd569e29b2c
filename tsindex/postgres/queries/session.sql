-- name: set_timeouts
-- A setting that the user made, in the URL or by SET, is kept. Only the defaults of the server, database and role give
-- way. Reading pg_settings takes a millisecond, so CASE does it only for a setting that must change.
SELECT key, pg_catalog.set_config(key, value, $2::boolean) FROM pg_catalog.json_each_text($1::text::json)
WHERE CASE WHEN pg_catalog.current_setting(key, true) <> value
           THEN (SELECT source NOT IN ('client', 'session') FROM pg_catalog.pg_settings WHERE name = key) END;
