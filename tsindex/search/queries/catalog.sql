-- name: declare
-- This says whether the index is new.
SELECT tsindex._declare_index(tsindex._with_defaults(jsonb_populate_record(
    NULL::tsindex.indexes, $2::text::jsonb || jsonb_build_object(
        'name', $1::text, 'table_name', tsindex._table($2::text::jsonb ->> 'table_name')::oid))));

-- name: expression_warnings
SELECT warning FROM tsindex._readable_indexes i JOIN tsindex._readable_watches w ON w.id = i.watch,
     tsindex._failure_warning(relation, derivation) warning
WHERE name = $1::text AND warning IS NOT NULL;

-- name: alter
SELECT tsindex._alter_index($1::text, $2::text::jsonb - 'reset',
                            ARRAY(SELECT jsonb_array_elements_text($2::text::jsonb -> 'reset')));

-- name: refuse_repeats
SELECT tsindex._refuse_repeats($1::text);

-- name: why_nothing_matches
SELECT cause, hint FROM tsindex._why_nothing_matches(tsindex._index($1::text), $2::bool);

-- name: retype
SELECT tsindex._try_retype($1::text);

-- name: drop
SELECT (SELECT id::text FROM tsindex._index_catalog WHERE name = $1::text), tsindex.drop_index($1::text, $2::bool);

-- name: names
SELECT name FROM tsindex.indexes ORDER BY name;

-- name: version_token
SELECT tsindex._version_token($1::text);

-- name: width
SELECT (SELECT width FROM tsindex._index_catalog WHERE name = $1::text);

-- name: read
SELECT tsindex.format_version(), tsindex._try_index($1::text)::text;

-- name: read_pending
SELECT * FROM tsindex._pending_rows($1::text, $2::integer, $3::text::jsonb, $4::text::int8[], $5::text::int8multirange,
                                    $6::int8, $7::int8, $8::int8);

-- name: lock
SELECT watch FROM tsindex._indexes WHERE name = $1::text FOR NO KEY UPDATE;

-- name: try_lock
SELECT watch FROM tsindex._indexes WHERE name = $1::text FOR NO KEY UPDATE SKIP LOCKED;

-- name: erase_if_dropped
-- A column that is missing may only have been renamed, unless the table has had one dropped.
WITH emptied AS (
    UPDATE tsindex._indexes SET version = gen_random_uuid(), deviations = NULL, measured_rows = NULL, row_count = NULL
    WHERE id IN (SELECT index_id FROM tsindex._segments) AND name IN (
        SELECT name FROM tsindex._indexes i JOIN tsindex._watches w ON w.id = i.watch
        WHERE name = $1::text AND (
            NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)
            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attisdropped)
               AND NOT used <@ ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = relation))
        FOR NO KEY UPDATE OF i SKIP LOCKED)
    RETURNING id)
DELETE FROM tsindex._segments WHERE index_id IN (SELECT id FROM emptied);

-- name: save_width
-- What was measured of arrays of another shape is of no more use.
WITH reshaped AS (
    UPDATE tsindex._indexes SET width = $2::integer, deviations = NULL, measured_rows = NULL
    WHERE name = $1::text AND width IS DISTINCT FROM $2::integer RETURNING id)
UPDATE tsindex._patterns SET deviations = NULL WHERE index_id IN (SELECT id FROM reshaped);

-- name: save_version
UPDATE tsindex._indexes
SET version = gen_random_uuid(), row_count = $2::int8, time_kind = $3::text, table_bytes = $4::int8
WHERE name = $1::text;

-- name: save_measurements
UPDATE tsindex._indexes
SET deviations = tsindex._floats($2::text::jsonb), spacing = $3::float8, measured_rows = row_count
WHERE name = $1::text;

-- name: save_problem
UPDATE tsindex._indexes SET problem = $2::text WHERE name = $1::text;

-- name: record
UPDATE tsindex._indexes
SET error = $2::text, refreshed_at = CASE WHEN $2::text IS NULL THEN statement_timestamp() ELSE refreshed_at END
WHERE name IN (SELECT name FROM tsindex._indexes WHERE name = $1::text FOR NO KEY UPDATE SKIP LOCKED);
