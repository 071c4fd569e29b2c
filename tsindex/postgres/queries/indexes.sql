-- name: declare
-- Gives no row if this very index is declared but has never been built, as after a build that was killed.
SELECT tsindex._declare_index($1::text, tsindex._table($2::text), $3::text[], $4::text, $5::text[],
                              $6::text, $7::text, $8::integer, $9::text, $10::text)
WHERE NOT EXISTS (
    SELECT FROM tsindex.indexes i JOIN tsindex._readable_indexes r USING (name)
    WHERE r.refreshed_at IS NULL
      AND (name, table_name, series, time_column, channels, i.match, i."normalize", i.radius, i.step, i.max_gap)
          IS NOT DISTINCT FROM ($1::text, tsindex._table($2::text), $3::text[], $4::text, $5::text[],
                                $6::text, $7::text, $8::integer, $9::text, $10::text));

-- name: refuse_repeats
SELECT tsindex._refuse_repeats($1::text);

-- name: retype
SELECT tsindex._try_retype($1::text);

-- name: drop
SELECT (SELECT id::text FROM tsindex._index_catalog WHERE name = $1::text), tsindex.drop_index($1::text, $2::boolean);

-- name: names
SELECT name FROM tsindex.indexes ORDER BY name;

-- name: stamp
SELECT tsindex._index_stamp($1::text);

-- name: read
SELECT tsindex.format_version(), tsindex._try_index($1::text)::text;

-- name: with_stamp
-- The row with no start tells which state the others, read under the same snapshot, belong to.
SELECT tsindex._index_stamp($1::text), NULL::int8, sweeping, tokens, {padding} FROM tsindex._pending($2::text::integer, $3::text::int8[])
UNION ALL
{reading};

-- name: fresh_ranges
tsindex._fresh_ranges($2::text::integer, $3::text::int8[], {margin}, $4::text::int8multirange, {most_bytes});

-- name: unseen_spans
(SELECT lower(span), upper(span) FROM unnest($4::text::int8multirange) span);

-- name: lock
SELECT watch FROM tsindex._indexes WHERE name = $1::text FOR NO KEY UPDATE;

-- name: try_lock
SELECT watch FROM tsindex._indexes WHERE name = $1::text FOR NO KEY UPDATE SKIP LOCKED;

-- name: finish
UPDATE tsindex._indexes
SET version = gen_random_uuid(), row_count = $2::int8, deviations = $3::float8[], spacing = $4::float8, time_kind = $5::text,
    table_bytes = $6::int8
WHERE name = $1::text;

-- name: record
UPDATE tsindex._indexes
SET error = $2::text, refreshed_at = CASE WHEN $2::text IS NULL THEN statement_timestamp() ELSE refreshed_at END
WHERE name IN (SELECT name FROM tsindex._indexes WHERE name = $1::text FOR NO KEY UPDATE SKIP LOCKED);
