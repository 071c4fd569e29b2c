-- name: insert
INSERT INTO tsindex._segments (id, index_id, generation, repeats, is_expiring, keys, pieces, times, readings,
                               paa, paa_lower, paa_upper, incomplete_pieces, incomplete_times, incomplete_readings)
VALUES ($1::text::uuid, $2::text::uuid, $3::int8, $4::int8, $5::boolean, $6::bytea, $7::bytea, $8::bytea, $9::bytea,
        $10::bytea, $11::bytea, $12::bytea, $13::bytea, $14::bytea, $15::bytea);

-- name: delete
DELETE FROM tsindex._segments WHERE id = ANY ($1::text[]::uuid[]);

-- name: columns
SELECT {columns} FROM tsindex._readable_segments WHERE id = $1::text::uuid;

-- name: slices
-- In slices, both ends reuse a little memory. Mapping fresh pages for whole columns takes as long as sending them.
SELECT at, {slices}
FROM tsindex._readable_segments, (VALUES (262144)) slices(size), generate_series(1, length({longest}) + 1, size) at
WHERE id = $1::text::uuid;
