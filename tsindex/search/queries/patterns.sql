-- name: add
SELECT tsindex._add_pattern($1::text, $2::text, $3::text::float8[],
                            jsonb_populate_record(NULL::tsindex._search_options, $4::text::jsonb));

-- name: drop
SELECT tsindex.drop_pattern($1::text, $2::text, $3::boolean);

-- name: list
SELECT name, array_length(query, 1), max_distance, options::text, problem
FROM tsindex.patterns WHERE index_name = $1::text ORDER BY name;

-- name: occurrences
SELECT id, pattern, series, first_at, last_at, distance FROM tsindex._visible_occurrences
WHERE index_name = $1::text AND pattern = coalesce($2::text, pattern) ORDER BY first_at, series, pattern;

-- name: has_new
SELECT EXISTS (SELECT FROM tsindex._patterns WHERE index_id = $1::text::uuid AND NOT is_examined AND problem IS NULL);

-- name: load
-- The lock makes drop_pattern wait for the refresh, which would otherwise leave occurrences of no pattern.
SELECT id::text, array_length(query, 1), (SELECT string_agg(float8send(value), '') FROM unnest(query) value),
       options::text, is_examined, (SELECT string_agg(float8send(value), '') FROM unnest(deviations) value)
FROM tsindex._patterns WHERE index_id = $1::text::uuid ORDER BY id FOR KEY SHARE;

-- name: touched
-- Each pattern that has an occurrence in one of the ranges, with the number of that range.
SELECT found.pattern::text, r.number - 1
FROM ROWS FROM (json_array_elements_text($2::text::json), unnest($3::text::int8[]), unnest($4::text::int8[]))
     WITH ORDINALITY r(key, start, stop, number),
LATERAL (SELECT DISTINCT pattern FROM tsindex._occurrences
         WHERE index_id = $1::text::uuid AND series = r.key AND last_at >= r.start AND first_at < r.stop) found;

-- name: stored
-- The occurrences that start in any of the spans. A span with no series stands for all of its pattern.
WITH spans AS (SELECT * FROM json_to_recordset($1::text::json) r(pattern uuid, series text, low numeric, high numeric))
SELECT id, o.pattern::text, o.series, first_at, last_at, distance
FROM spans, LATERAL (SELECT * FROM tsindex._occurrences WHERE pattern = spans.pattern AND series = spans.series
                     AND first_at BETWEEN low AND high OFFSET 0) o
UNION
SELECT id, pattern::text, series, first_at, last_at, distance FROM tsindex._occurrences
WHERE pattern = ANY (ARRAY(SELECT pattern FROM spans WHERE series IS NULL));

-- name: withdraw
-- One that a webhook was still waiting for is news if it comes back, so its id is not kept.
WITH notifications AS (
    DELETE FROM tsindex._notifications
    WHERE index_id = $1::text::uuid AND (body ->> 'id')::int8 IN (SELECT unnest($2::text::int8[]))
    RETURNING id AS notification, (body ->> 'id')::int8 AS occurrence
), expired AS (
    DELETE FROM tsindex._withdrawn_occurrences
    WHERE index_id = $1::text::uuid AND withdrawn_at < statement_timestamp() - interval '7 days'
), withdrawn AS (
    DELETE FROM tsindex._occurrences WHERE id = ANY ($2::text::int8[]) RETURNING *
)
INSERT INTO tsindex._withdrawn_occurrences (id, index_id, digest)
SELECT id, index_id, tsindex._occurrence_digest(pattern, series, first_at) FROM withdrawn
WHERE id NOT IN (SELECT occurrence FROM notifications JOIN tsindex._deliveries USING (notification));

-- name: move
UPDATE tsindex._occurrences o SET first_at = r.start, last_at = r.end, distance = r.distance
FROM json_to_recordset($1::text::json) r(id bigint, start numeric, "end" numeric, distance float8) WHERE o.id = r.id;

-- name: record
-- Returns the new occurrences, without those that had been withdrawn and have come back.
WITH found AS (
    SELECT *, (SELECT max(id) FROM tsindex._withdrawn_occurrences
               WHERE digest = tsindex._occurrence_digest(pattern, series, start)
                 AND withdrawn_at >= statement_timestamp() - interval '7 days') AS former_id
    FROM json_to_recordset($2::text::json) r(pattern uuid, series text, start numeric, "end" numeric, distance float8)
), forgotten AS (
    DELETE FROM tsindex._withdrawn_occurrences WHERE id IN (SELECT former_id FROM found)
), returned AS (
    INSERT INTO tsindex._occurrences (id, index_id, pattern, series, first_at, last_at, distance)
    OVERRIDING SYSTEM VALUE
    SELECT former_id, $1::text::uuid, pattern, series, start, "end", distance FROM found WHERE former_id IS NOT NULL
)
INSERT INTO tsindex._occurrences (index_id, pattern, series, first_at, last_at, distance)
SELECT $1::text::uuid, pattern, series, start, "end", distance FROM found WHERE former_id IS NULL
RETURNING id, series, first_at, last_at;

-- name: notify
SELECT tsindex._notify(NULL, $1::text::uuid, jsonb_agg(jsonb_build_object(
           'event', 'occurred', 'id', id, 'series', series, 'pattern', pattern,
           'start', tsindex._json_time(coalesce(numeric_start, extract(epoch FROM start_at) * 1e6),
                                       start_at IS NOT NULL),
           'end', tsindex._json_time(coalesce(numeric_end, extract(epoch FROM end_at) * 1e6), end_at IS NOT NULL))
           ORDER BY id))
FROM tsindex.occurrences WHERE id = ANY ($2::text::int8[]);

-- name: keep_deviations
UPDATE tsindex._patterns p SET deviations = i.deviations FROM tsindex._indexes i
WHERE i.id = p.index_id AND p.id = ANY ($1::text::uuid[]);

-- name: mark
UPDATE tsindex._patterns p SET is_examined = r.value IS NULL, problem = r.value
FROM json_each_text($1::text::json) r WHERE p.id = r.key::uuid;
