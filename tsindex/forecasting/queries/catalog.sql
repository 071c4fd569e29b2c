-- name: declare
-- Returns whether the model is new. The statement's snapshot does not show what create_model adds.
SELECT NOT EXISTS (SELECT FROM tsindex.models m JOIN pg_class ON oid = m.table_name WHERE m.name = $1::text),
       tsindex.create_model(name, table_name, series, time_column, target, step, edges, groups, predictors, totals,
                            timezone, horizon, aggregate, lateness, replay, keep, level, options,
                            known, known_table, neighbours, expressions, "where", metric, value, time_unit,
                            row_security)
FROM jsonb_to_record($2::text::jsonb) given(
    name text, table_name text, series text, time_column text, target text, step text, edges jsonb, groups jsonb,
    predictors text[], totals jsonb, timezone text, horizon integer, aggregate text, lateness text, replay text,
    keep text, level float8, options jsonb, known text[], known_table text, neighbours jsonb, expressions jsonb,
    "where" text, metric text, value text, time_unit text, row_security text);

-- name: expression_warnings
SELECT warning FROM tsindex._readable_models m JOIN tsindex._readable_watches w ON w.id IN (m.watch, m.known_watch),
     tsindex._failure_warning(relation, derivation) warning
WHERE name = $1::text AND warning IS NOT NULL;

-- name: alter
SELECT tsindex._alter_model($1::text, $2::text::jsonb - 'reset',
                            ARRAY(SELECT jsonb_array_elements_text($2::text::jsonb -> 'reset')));

-- name: unwatch
SELECT tsindex._unwatch($1::integer);

-- name: finish_alteration
UPDATE tsindex._models SET fitted_as = NULL WHERE id = $1::text::uuid;

-- name: drop
SELECT (SELECT id::text FROM tsindex._models WHERE name = $1::text), tsindex.drop_model($1::text, $2::boolean);

-- name: names
-- A model that this role cannot read is listed too, so that its refresh fails instead of being left out.
SELECT name FROM tsindex._model_catalog ORDER BY name;

-- name: may_refresh
SELECT tsindex._has_privilege('refresh');

-- name: watch
SELECT tsindex.format_version(), watch, known_watch FROM tsindex._readable_model($1::text);

-- name: read
SELECT tsindex.format_version(), tsindex._try_model($1::text)::text;

-- name: lock
SELECT watch FROM tsindex._models WHERE name = $1::text FOR NO KEY UPDATE;

-- name: try_lock
SELECT watch FROM tsindex._models WHERE name = $1::text FOR NO KEY UPDATE SKIP LOCKED;

-- name: record
-- Notes how a refresh ended. $2 is its error, or NULL if it succeeded.
UPDATE tsindex._models
SET error = $2::text, refreshed_at = CASE WHEN $2::text IS NULL THEN statement_timestamp() ELSE refreshed_at END
WHERE name IN (SELECT name FROM tsindex._models WHERE name = $1::text FOR NO KEY UPDATE SKIP LOCKED);

-- name: erase_if_table_dropped
-- Returns the model's id if its table has been dropped and it still had a fit.
WITH orphan AS (
    SELECT m.id FROM tsindex._models m JOIN tsindex._watches w ON w.id = m.watch
    WHERE name = $1::text AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)
    FOR NO KEY UPDATE OF m SKIP LOCKED
), journal AS (
    DELETE FROM tsindex._journal WHERE model IN (TABLE orphan)
), checkpoints AS (
    DELETE FROM tsindex._checkpoints WHERE model IN (TABLE orphan)
), coefficients AS (
    DELETE FROM tsindex._coefficients WHERE model IN (TABLE orphan)
)
DELETE FROM tsindex._fits WHERE model IN (TABLE orphan) RETURNING model::text;

-- name: fit_version
SELECT version::text, replay_from, purged_until::text FROM tsindex._readable_fits WHERE model = $1::text::uuid;

-- name: insert_fit
INSERT INTO tsindex._fits SELECT * FROM json_populate_record(NULL::tsindex._fits, $1::text::json);

-- name: update_fit
-- The fields that the JSON leaves out keep their values.
UPDATE tsindex._fits f
SET (version, series, learned, events, origin, replay_from, open_from, data_until, due_at, readings, waiting, issue,
     purged_until, stale_after, timetable, has_wild_times, awaited, known_steps, occasions, event_shares,
     column_numbers, first_step, may_be_purged, options) = (
    SELECT version, series, learned, events, origin, replay_from, open_from, data_until, due_at, readings, waiting,
           issue, purged_until, stale_after, timetable, has_wild_times, awaited, known_steps, occasions, event_shares,
           column_numbers, first_step, may_be_purged, options
    FROM json_populate_record(f, $2::text::json))
WHERE model = $1::text::uuid;

-- name: delete_fit
DELETE FROM tsindex._fits WHERE model = $1::text::uuid;

-- name: check_time_unit
SELECT tsindex._check_time_unit(table_name, time_column, time_unit) FROM tsindex.models WHERE name = $1::text;

-- name: key_texts
SELECT tsindex._key_texts(table_name, series, ARRAY(SELECT jsonb_array_elements_text($2::text::jsonb)))::text
FROM tsindex.models WHERE name = $1::text;

-- name: check_options
SELECT tsindex._check_options($1::text::jsonb), tsindex._check_aggregate($2::text, $1::text::jsonb);

-- name: check_edge_form
SELECT tsindex._check_graph_form($1::text::jsonb, '[]', '{}');

-- name: check_edge_order
SELECT tsindex._check_graph_order($1::text::jsonb, '[]', '{}');

-- name: add_event
SELECT tsindex.add_event($1::text, $2::text, $3::text, $4::text,
                         $5::text::float8, $6::text::float8, $7::text::float8, $8::text);

-- name: event_start
SELECT start FROM tsindex._visible_events WHERE id = $1::int8;

-- name: drop_event
SELECT tsindex.drop_event($1::text, $2::text::int8);

-- name: events
SELECT id, series, start, stop, shift, factor, sd, label FROM tsindex._visible_events
WHERE name = $1::text ORDER BY start, id;

-- name: window_indexes
-- Lists the indexes of windows over the model's table, series and time, beginning with those that hold its target.
SELECT i.name FROM tsindex.indexes i JOIN tsindex.models m USING (table_name, series, time_column)
WHERE m.name = $1::text AND match = 'windows' ORDER BY NOT channels && target, i.name;
