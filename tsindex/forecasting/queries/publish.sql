-- name: store_forecasts
-- Each of the arrays holds $4 values for one series after another.
INSERT INTO tsindex._latest_forecasts (model, issue, series, mean, sd, lower, upper, median)
SELECT $1::text::uuid, $2::int8, series, ($5::float8[])[low:high], ($6::float8[])[low:high], ($7::float8[])[low:high],
       ($8::float8[])[low:high], ($9::float8[])[low:high]
FROM (SELECT series, (place::integer - 1) * $4::integer + 1 AS low, place::integer * $4::integer AS high
      FROM json_array_elements_text($3::text::json) WITH ORDINALITY s(series, place)) slices
ON CONFLICT (model, series) DO UPDATE SET (issue, mean, sd, lower, upper, median)
    = (excluded.issue, excluded.mean, excluded.sd, excluded.lower, excluded.upper, excluded.median);

-- name: delete_earlier_forecasts
DELETE FROM tsindex._latest_forecasts WHERE model = $1::text::uuid AND issue <> $2::int8;

-- name: read_forecasts
-- After a header of 20 bytes, the binary form of an array holds the size and the value of each element.
SELECT series,
       substring(array_send(mean[:$3::integer] || sd[:$3::integer] || lower[:$3::integer] || upper[:$3::integer]
                            || median[:$3::integer]) FROM 21)
FROM json_array_elements_text($2::text::json) WITH ORDINALITY wanted(series, place)
JOIN tsindex._visible_forecasts USING (series)
WHERE issue = $1::int8 AND model = $4::text::uuid
ORDER BY place;

-- name: replace_alerts
-- An alert that a replay raises again keeps the time at which it was first raised, and is rewritten only if it differs.
WITH raised AS (
    SELECT * FROM json_populate_recordset(NULL::tsindex._alerts, $5::text::json)
), withdrawn AS (
    DELETE FROM tsindex._alerts a
    WHERE model = $1::text::uuid
      AND (step < least($2::int8, $3::int8)
           OR step >= $3::int8 AND step >= coalesce(($6::text::jsonb ->> series)::int8, $3::int8))
      AND NOT EXISTS (SELECT FROM raised r WHERE (r.step, r.series, r.kind) = (a.step, a.series, a.kind))
)
INSERT INTO tsindex._alerts
    (model, step, series, kind, has_clock, time, since, actual, expected, evidence, profile, until, ended)
SELECT $1::text::uuid, step, series, kind, $4::boolean, time, since, actual, expected, evidence, profile, until, ended
FROM raised r
WHERE NOT EXISTS (
    SELECT FROM tsindex._alerts a
    WHERE (a.model, a.step, a.series, a.kind) = ($1::text::uuid, r.step, r.series, r.kind)
      AND (a.has_clock, a.time, a.since, a.actual, a.expected, a.evidence, a.profile, a.until, a.ended)
          IS NOT DISTINCT FROM
          ($4::boolean, r.time, r.since, r.actual, r.expected, r.evidence, r.profile, r.until, r.ended)
    OFFSET 0)
ON CONFLICT (model, step, series, kind) DO UPDATE
SET (has_clock, time, since, actual, expected, evidence, profile, until, ended)
    = (excluded.has_clock, excluded.time, excluded.since, excluded.actual, excluded.expected, excluded.evidence,
       excluded.profile, excluded.until, excluded.ended);

-- name: read_timed_alerts
SELECT a.* FROM json_array_elements($2::text::json) wanted, LATERAL (
    SELECT series, kind, step, since, coalesce(actual, 'NaN'), coalesce(expected, 'NaN'), coalesce(evidence, 'NaN'),
           coalesce(profile, 'NaN'), until, ended
    FROM tsindex._alerts
    WHERE model = $1::text::uuid AND series = wanted ->> 0 AND step = (wanted ->> 1)::int8 OFFSET 0) a;

-- name: read_alerts
SELECT series, step, kind, since, actual, expected, evidence FROM tsindex._visible_alerts
WHERE model = $1::text::uuid AND step >= $2::int8 AND step <= $3::int8
ORDER BY step, series COLLATE "C", kind;

-- name: alerts_with_actuals
SELECT DISTINCT a.series, a.step
FROM ROWS FROM (json_array_elements_text($2::text::json), unnest($3::text::int8[]), unnest($4::text::int8[]))
     changed(series, first, last)
JOIN tsindex._alerts a ON a.series = changed.series AND a.step BETWEEN changed.first AND changed.last
WHERE a.model = $1::text::uuid AND a.actual IS NOT NULL;

-- name: drop_actuals
UPDATE tsindex._alerts SET actual = NULL FROM json_array_elements($2::text::json) deleted
WHERE model = $1::text::uuid AND series = deleted ->> 0 AND step = (deleted ->> 1)::int8;

-- name: delete_latest
-- Deletes what only a series with readings has. A notification that a webhook waits for would not be sent again.
WITH gone AS (
    SELECT json_array_elements_text($2::text::json) AS series
), notifications AS (
    DELETE FROM tsindex._notifications
    WHERE model = $1::text::uuid AND series IN (TABLE gone) AND id NOT IN (SELECT notification FROM tsindex._deliveries)
), latest AS (
    DELETE FROM tsindex._latest_forecasts WHERE model = $1::text::uuid AND series IN (TABLE gone)
)
UPDATE tsindex._feeds SET arrivals = arrivals || jsonb_build_object(
    'behind', (arrivals -> 'behind') - ARRAY(TABLE gone), 'delays', (arrivals -> 'delays') - ARRAY(TABLE gone))
WHERE model = $1::text::uuid;

-- name: delete_series
WITH erased AS (
    SELECT json_array_elements_text($2::text::json) AS series
), alerts AS (
    DELETE FROM tsindex._alerts WHERE model = $1::text::uuid AND series IN (TABLE erased)
), incidents AS (
    DELETE FROM tsindex._incidents WHERE model = $1::text::uuid AND series IN (TABLE erased)
), acknowledgements AS (
    DELETE FROM tsindex._acknowledgements WHERE model = $1::text::uuid AND series IN (TABLE erased)
), notifications AS (
    DELETE FROM tsindex._notifications WHERE model = $1::text::uuid AND series IN (TABLE erased)
), absences AS (
    DELETE FROM tsindex._absent_series WHERE model = $1::text::uuid AND series IN (TABLE erased)
)
DELETE FROM tsindex._forecasts
WHERE issue IN (SELECT id FROM tsindex._issues WHERE model = $1::text::uuid) AND series IN (TABLE erased);

-- name: delete_all
WITH alerts AS (DELETE FROM tsindex._alerts WHERE model = $1::text::uuid),
     incidents AS (DELETE FROM tsindex._incidents WHERE model = $1::text::uuid),
     acknowledgements AS (DELETE FROM tsindex._acknowledgements WHERE model = $1::text::uuid),
     notifications AS (DELETE FROM tsindex._notifications WHERE model = $1::text::uuid AND series IS NOT NULL),
     latest AS (DELETE FROM tsindex._latest_forecasts WHERE model = $1::text::uuid),
     slots AS (DELETE FROM tsindex._history_slots WHERE model = $1::text::uuid),
     times AS (DELETE FROM tsindex._history_times WHERE model = $1::text::uuid),
     absences AS (DELETE FROM tsindex._absent_series WHERE model = $1::text::uuid),
     feed AS (DELETE FROM tsindex._feeds WHERE model = $1::text::uuid)
DELETE FROM tsindex._issues WHERE model = $1::text::uuid;

-- name: begin_absences
-- What is left of these series holds no reading. One that has never been forecast has no records to keep.
WITH gone AS (
    SELECT series FROM json_array_elements_text($2::text::json) series
    WHERE series IN (SELECT series FROM tsindex._history_slots WHERE model = $1::text::uuid
                     UNION ALL
                     SELECT series FROM tsindex._forecasts JOIN tsindex._issues ON id = issue
                     WHERE model = $1::text::uuid)
), absences AS (
    INSERT INTO tsindex._absent_series (model, series) SELECT $1::text::uuid, series FROM gone ON CONFLICT DO NOTHING
), alerts AS (
    UPDATE tsindex._alerts SET actual = NULL
    WHERE model = $1::text::uuid AND series IN (TABLE gone) AND actual IS NOT NULL
), withdrawn AS (
    UPDATE tsindex._incidents SET announced = 'withdrawn'
    WHERE model = $1::text::uuid AND series IN (TABLE gone) AND announced = 'open' RETURNING *
)
SELECT tsindex._notify(model, NULL, jsonb_agg(tsindex._nameless_withdrawal(id, kind, severity) ORDER BY id))
FROM withdrawn GROUP BY model;

-- name: read_absent
SELECT series FROM tsindex._absent_series
WHERE model = $1::text::uuid AND since <= statement_timestamp() - make_interval(days => $2::integer);

-- name: end_absences
DELETE FROM tsindex._absent_series
WHERE model = $1::text::uuid AND series IN (SELECT json_array_elements_text($2::text::json));

-- name: end_feed
WITH stop AS (DELETE FROM tsindex._incidents WHERE model = $1::text::uuid AND ended IS NULL AND series IS NULL),
     feed AS (DELETE FROM tsindex._feeds WHERE model = $1::text::uuid)
UPDATE tsindex._history_times SET actuals = NULL WHERE model = $1::text::uuid AND actuals IS NOT NULL;
