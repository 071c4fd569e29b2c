-- name: step
SELECT tsindex._step($1::text, $2::text);

-- name: span
(SELECT $1::int8, $2::int8);
