-- name: insert
INSERT INTO tsindex._segments (id, index_id, generation, repeats, is_expiring, keys, pieces, times, readings,
                               paa, paa_lower, paa_upper, incomplete_pieces, incomplete_times, incomplete_readings,
                               coarse, paged_bytes)
VALUES ($1::text::uuid, $2::text::uuid, $3::int8, $4::int8, $5::boolean, $6::bytea, $7::bytea, $8::bytea, $9::bytea,
        $10::bytea, $11::bytea, $12::bytea, $13::bytea, $14::bytea, $15::bytea, $16::bytea, $17::text::jsonb);

-- name: insert_pages
INSERT INTO tsindex._pages (segment, index_id, part, page, bytes)
SELECT $1::text::uuid, $2::text::uuid, $3::text, skipped / $5::int4, substr($4::bytea, skipped + 1, $5::int4)
FROM generate_series(0, length($4::bytea) - 1, $5::int4) skipped;

-- name: pages
SELECT string_agg(bytes, '' ORDER BY page) FROM tsindex._pages
WHERE segment = $1::text::uuid AND part = $2::text AND page = ANY ($3::text::int4[]);

-- name: replace_pages
UPDATE tsindex._pages SET bytes = substr($4::bytea, (place::int4 - 1) * $5::int4 + 1, $5::int4)
FROM unnest($3::text::int4[]) WITH ORDINALITY given(number, place)
WHERE segment = $1::text::uuid AND part = $2::text AND page = ANY ($3::text::int4[]) AND page = number;

-- name: renew_id
UPDATE tsindex._segments SET id = gen_random_uuid(), earlier_ids = earlier_ids || id WHERE id = $1::text::uuid;

-- name: delete
DELETE FROM tsindex._segments WHERE id = ANY ($1::text[]::uuid[]);

-- name: columns
SELECT {columns} FROM tsindex._readable_segments WHERE id = $1::text::uuid;

-- name: slice
CASE WHEN paged_bytes IS NULL THEN substr({column}, skipped + 1, size)
     WHEN skipped >= (paged_bytes ->> '{column}')::int4 THEN ''
     ELSE (SELECT bytes FROM tsindex._read_pages('{column}', {page_bytes}, ARRAY[coalesce(earlier_ids[1], id)],
                                                 ARRAY[0], ARRAY[skipped], ARRAY[size])) END;

-- name: slices
-- In slices, both ends reuse a little memory. Mapping fresh pages for whole columns takes as long as sending them.
SELECT skipped, {slices}
FROM tsindex._readable_segments, (VALUES (256000)) slices(size),
generate_series(0, coalesce((paged_bytes ->> '{longest}')::int4, length({longest})), size) skipped
WHERE id = $1::text::uuid;

-- name: rows
-- $1 repeats the first id, because the relay expects that of every statement that reads segments.
WITH slices AS (
    SELECT place, skipped, size, substr(readings, skipped + 1, size) AS inline, paged_bytes IS NOT NULL AS is_paged,
           coalesce(earlier_ids[1], id) AS first_id
    FROM tsindex._readable_segments
    JOIN unnest($2::text::uuid[], $3::text::int4[], $4::text::int4[], $5::text::int4[]) given(id, place, skipped, size)
    USING (id)
    WHERE id = ANY ($1::text::uuid || $2::text::uuid[]))
SELECT place, inline FROM slices WHERE NOT is_paged
UNION ALL
SELECT found.*
FROM (SELECT array_agg(first_id), array_agg(place), array_agg(skipped), array_agg(size) FROM slices WHERE is_paged
     ) paged(first_ids, places, skips, sizes),
tsindex._read_pages('readings', $6::int4, first_ids, places, skips, sizes) found;
