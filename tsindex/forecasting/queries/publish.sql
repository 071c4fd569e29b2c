-- name: start_run
-- Records a forecast run for the instants in $2, and deletes the runs that are older than the model keeps them.
WITH expired AS (
    DELETE FROM tsindex._issues
    WHERE model = $1::text::uuid AND issued_at < (
        SELECT statement_timestamp() - tsindex._from_tick(least(tsindex._ticks('keep', keep, 'timestamp'), 1e16)::int8)
        FROM tsindex._models WHERE id = $1::text::uuid)
)
INSERT INTO tsindex._issues (model, issued_at, times, numeric_times)
SELECT $1::text::uuid, statement_timestamp(),
       array_agg(tsindex._moment(instant, true) ORDER BY instant) FILTER (WHERE $3::boolean),
       array_agg(instant ORDER BY instant) FILTER (WHERE NOT $3::boolean)
FROM unnest($2::text::numeric[]) instant
RETURNING id;

-- name: add_forecasts
-- Each of the arrays holds $3 values for one series after another.
INSERT INTO tsindex._forecasts (issue, series, mean, sd, lower, upper, median)
SELECT $1::int8, series,
       ($4::float8[])[low:high], ($5::float8[])[low:high], ($6::float8[])[low:high], ($7::float8[])[low:high],
       nullif(($8::float8[])[low:high], ($4::float8[])[low:high])
FROM (SELECT series, (place::integer - 1) * $3::integer + 1 AS low, place::integer * $3::integer AS high
      FROM json_array_elements_text($2::text::json) WITH ORDINALITY s(series, place)) slices;

-- name: read_forecasts
-- After a header of 20 bytes, the binary form of an array holds the size and the value of each element.
SELECT series,
       substring(array_send(mean[:$3::integer] || sd[:$3::integer] || lower[:$3::integer] || upper[:$3::integer]
                            || (coalesce(median, mean))[:$3::integer]) FROM 21)
FROM json_array_elements_text($2::text::json) WITH ORDINALITY wanted(series, place)
JOIN tsindex._readable_forecasts USING (series)
WHERE issue = $1::int8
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
INSERT INTO tsindex._alerts (model, step, series, kind, has_clock, time, since, actual, expected, evidence, until, ended)
SELECT $1::text::uuid, step, series, kind, $4::boolean, time, since, actual, expected, evidence, until, ended
FROM raised r
WHERE NOT EXISTS (
    SELECT FROM tsindex._alerts a
    WHERE (a.model, a.step, a.series, a.kind) = ($1::text::uuid, r.step, r.series, r.kind)
      AND (a.has_clock, a.time, a.since, a.actual, a.expected, a.evidence, a.until, a.ended)
          IS NOT DISTINCT FROM ($4::boolean, r.time, r.since, r.actual, r.expected, r.evidence, r.until, r.ended)
    OFFSET 0)
ON CONFLICT (model, step, series, kind) DO UPDATE
SET (has_clock, time, since, actual, expected, evidence, until, ended)
    = (excluded.has_clock, excluded.time, excluded.since, excluded.actual, excluded.expected, excluded.evidence,
       excluded.until, excluded.ended);

-- name: read_timed_alerts
SELECT a.* FROM json_array_elements($2::text::json) wanted, LATERAL (
    SELECT series, kind, step, since, coalesce(actual, 'NaN'), coalesce(expected, 'NaN'), coalesce(evidence, 'NaN'),
           until, ended
    FROM tsindex._alerts
    WHERE model = $1::text::uuid AND series = wanted ->> 0 AND step = (wanted ->> 1)::int8 OFFSET 0) a;

-- name: read_alerts
SELECT series, step, kind, since, actual, expected, evidence FROM tsindex._readable_alerts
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
), arrivals AS (
    UPDATE tsindex._feeds SET arrivals = arrivals || jsonb_build_object(
        'behind', (arrivals -> 'behind') - ARRAY(TABLE erased), 'delays', (arrivals -> 'delays') - ARRAY(TABLE erased))
    WHERE model = $1::text::uuid
)
DELETE FROM tsindex._forecasts
WHERE issue IN (SELECT id FROM tsindex._issues WHERE model = $1::text::uuid) AND series IN (TABLE erased);

-- name: delete_all
WITH alerts AS (DELETE FROM tsindex._alerts WHERE model = $1::text::uuid),
     incidents AS (DELETE FROM tsindex._incidents WHERE model = $1::text::uuid),
     acknowledgements AS (DELETE FROM tsindex._acknowledgements WHERE model = $1::text::uuid),
     notifications AS (DELETE FROM tsindex._notifications WHERE model = $1::text::uuid),
     feed AS (DELETE FROM tsindex._feeds WHERE model = $1::text::uuid)
DELETE FROM tsindex._issues WHERE model = $1::text::uuid;
