-- name: insert
INSERT INTO tsindex._segments (id, index_id, generation, repeats, is_expiring, keys, pieces, times, readings,
                               paa, paa_lower, paa_upper, incomplete_pieces, incomplete_times, incomplete_readings,
                               coarse)
VALUES ($1::text::uuid, $2::text::uuid, $3::int8, $4::int8, $5::boolean, $6::bytea, $7::bytea, $8::bytea, $9::bytea,
        $10::bytea, $11::bytea, $12::bytea, $13::bytea, $14::bytea, $15::bytea, $16::bytea);

-- name: delete
DELETE FROM tsindex._segments WHERE id = ANY ($1::text[]::uuid[]);

-- name: columns
SELECT {columns} FROM tsindex._readable_segments WHERE id = $1::text::uuid;

-- name: slices
-- In slices, both ends reuse a little memory. Mapping fresh pages for whole columns takes as long as sending them.
SELECT at, {slices}
FROM tsindex._readable_segments, (VALUES (262144)) slices(size), generate_series(1, length({longest}) + 1, size) at
WHERE id = $1::text::uuid;

-- name: rows
-- $1 repeats the first id, because the relay expects that of every statement that reads segments.
SELECT place, substr(readings, skipped + 1, size)
FROM tsindex._readable_segments
JOIN unnest($2::text::uuid[], $3::text::int4[], $4::text::int4[], $5::text::int4[]) slices(id, place, skipped, size)
USING (id)
WHERE id = ANY ($1::text::uuid || $2::text::uuid[]);
