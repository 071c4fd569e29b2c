-- name: is_standby
SELECT pg_catalog.pg_is_in_recovery();

-- name: recent_ids
SELECT id FROM tsindex._visible_notifications WHERE sent_at > statement_timestamp() - interval '1 hour';

-- name: read
SELECT body::text FROM tsindex._visible_notifications
WHERE id = ANY (ARRAY(SELECT json_array_elements_text($1::text::json)::int8)) ORDER BY id;

-- name: followable
SELECT name FROM tsindex._visible_models
UNION SELECT name FROM tsindex._index_catalog WHERE (watch).id IN (SELECT id FROM tsindex._visible_watches);

-- name: has_any
SELECT EXISTS (SELECT FROM tsindex._model_catalog) OR EXISTS (SELECT FROM tsindex._index_catalog);
