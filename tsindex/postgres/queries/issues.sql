-- name: open
WITH expired AS (
    DELETE FROM tsindex._issues WHERE model = $1::text::uuid AND issued_at < (
        SELECT statement_timestamp() - tsindex._from_tick(least(tsindex._ticks('keep', keep, 'timestamp'), 1e16)::int8)
        FROM tsindex._models WHERE id = $1::text::uuid))
INSERT INTO tsindex._issues (model, issued_at, times, numeric_times)
SELECT $1::text::uuid, statement_timestamp(),
       array_agg(tsindex._moment(instant, true) ORDER BY instant) FILTER (WHERE $3::boolean),
       array_agg(instant ORDER BY instant) FILTER (WHERE NOT $3::boolean)
FROM unnest($2::text::numeric[]) instant
RETURNING id;

-- name: add
INSERT INTO tsindex._forecasts
SELECT $1::int8, series, ($4::float8[])[low:high], ($5::float8[])[low:high], ($6::float8[])[low:high], ($7::float8[])[low:high]
FROM (SELECT series, (place::integer - 1) * $3::integer + 1 AS low, place::integer * $3::integer AS high
      FROM json_array_elements_text($2::text::json) WITH ORDINALITY s(series, place)) rows;

-- name: read
-- The binary form of an array, without its header of 20 bytes, is each element's size and value.
SELECT series, substring(array_send(mean[:$3::integer] || sd[:$3::integer] || lower[:$3::integer] || upper[:$3::integer]) FROM 21)
FROM json_array_elements_text($2::text::json) WITH ORDINALITY wanted(series, place) JOIN tsindex._readable_forecasts USING (series)
WHERE issue = $1::int8 ORDER BY place;

-- name: replace_alerts
-- An alert that a replay raises again keeps the time at which it was first raised.
WITH raised AS (
    SELECT * FROM json_to_recordset($5::text::json)
        a(step int8, series text, kind text, time numeric, since numeric, actual float8, expected float8, evidence float8)),
expired AS (DELETE FROM tsindex._alerts WHERE model = $1::text::uuid AND step < least($2::int8, $3::int8)),
withdrawn AS (
    DELETE FROM tsindex._alerts a WHERE model = $1::text::uuid AND step >= $3::int8
    AND NOT EXISTS (SELECT FROM raised r WHERE (r.step, r.series, r.kind) = (a.step, a.series, a.kind)))
INSERT INTO tsindex._alerts (model, step, series, kind, has_clock, time, since, actual, expected, evidence)
SELECT $1::text::uuid, step, series, kind, $4::boolean, time, since, actual, expected, evidence FROM raised
ON CONFLICT (model, step, series, kind) DO UPDATE SET (has_clock, time, since, actual, expected, evidence)
    = (excluded.has_clock, excluded.time, excluded.since, excluded.actual, excluded.expected, excluded.evidence);

-- name: alerts
SELECT series, step, kind, since, actual, expected, evidence FROM tsindex._readable_alerts
WHERE model = $1::text::uuid AND step >= $2::int8 AND step <= $3::int8 ORDER BY step, series COLLATE "C", kind;
