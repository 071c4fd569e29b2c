-- name: insert
INSERT INTO tsindex._segments (id, index_id, generation, repeats, keys, pieces, times, readings, paa, paa_lower, paa_upper)
VALUES ($1::text::uuid, $2::text::uuid, $3::int8, $4::int8,
        $5::bytea, $6::bytea, $7::bytea, $8::bytea, $9::bytea, $10::bytea, $11::bytea);

-- name: delete
DELETE FROM tsindex._segments WHERE id = ANY ($1::text[]::uuid[]);

-- name: outline
SELECT keys, pieces FROM tsindex._readable_segments WHERE id = $1::text::uuid;

-- name: times
SELECT times FROM tsindex._readable_segments WHERE id = $1::text::uuid;

-- name: arrays
-- In slices, both ends reuse a little memory. Mapping fresh pages for whole columns takes as long as sending them.
SELECT at, substr(readings, at, size), substr(paa, at, size), substr(paa_lower, at, size), substr(paa_upper, at, size)
FROM tsindex._readable_segments, (VALUES (262144)) slices(size), generate_series(1, length(readings) + 1, size) at
WHERE id = $1::text::uuid;
