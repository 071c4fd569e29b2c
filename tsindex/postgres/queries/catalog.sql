-- name: lock_name
SELECT tsindex._lock_name($1::text, $2::text)::text;
