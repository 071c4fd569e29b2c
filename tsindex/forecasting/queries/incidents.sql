-- name: read_unsettled
-- Reads the incidents of single series that are open, or that ended after step $2.
SELECT id, series, kind, severity, step, ended, alert_steps, is_held, announced
FROM tsindex._incidents
WHERE model = $1::text::uuid AND (ended IS NULL OR ended > $2::int8) AND series IS NOT NULL
ORDER BY id;

-- name: read_with_times
SELECT id, series, kind, severity, step, ended, alert_steps, is_held, announced, opened, closed
FROM tsindex._incidents WHERE model = $1::text::uuid;

-- name: delete_of_other_clock
-- The time column has changed between timestamps and plain numbers, so these times no longer mean anything.
DELETE FROM tsindex._incidents WHERE model = $1::text::uuid AND has_clock <> $2::boolean;

-- name: write
WITH given AS (
    SELECT * FROM json_populate_recordset(NULL::tsindex._incidents, $3::text::json) WITH ORDINALITY
), updated AS (
    UPDATE tsindex._incidents i SET (kind, severity, step, ended, alert_steps, is_held, announced, opened, closed)
        = (g.kind, g.severity, g.step, g.ended, g.alert_steps, g.is_held, g.announced, g.opened, g.closed)
    FROM given g WHERE i.id = g.id
)
INSERT INTO tsindex._incidents (
    model, has_clock, series, kind, severity, step, ended, alert_steps, is_held, announced, opened, closed)
SELECT $1::text::uuid, $2::boolean, series, kind, severity, step, ended, alert_steps, is_held, announced, opened, closed
FROM given WHERE id IS NULL ORDER BY ordinality
RETURNING id, series, step, kind;

-- name: delete
DELETE FROM tsindex._incidents
WHERE model = $1::text::uuid
  AND (id = ANY (ARRAY(SELECT json_array_elements_text($2::text::json)::int8)) OR ended < $3::int8);

-- name: notify
-- $2 is a list of notifications, such as [7, "opened"].
SELECT tsindex._notify($1::text::uuid, NULL, jsonb_agg(jsonb_build_object(
           'event', given ->> 1, 'id', id, 'series', series, 'kind', kind, 'severity', severity,
           'opened_at', tsindex._json_time(opened, has_clock),
           'closed_at', tsindex._json_time(closed, has_clock)) ORDER BY place))
FROM json_array_elements($2::text::json) WITH ORDINALITY e(given, place)
JOIN tsindex._incidents ON id = (given ->> 0)::int8;

-- name: read_mutes
SELECT incident, series, until IS NOT NULL FROM tsindex._acknowledgements
WHERE model = $1::text::uuid AND action = 'mute' AND (until IS NULL OR until > statement_timestamp());

-- name: read_arrivals
SELECT arrivals::text, next_time FROM tsindex._feeds WHERE model = $1::text::uuid;

-- name: is_overdue
SELECT true FROM tsindex._feeds WHERE model = $1::text::uuid AND deadline < statement_timestamp();

-- name: store_arrivals
-- A refresh that brought no new reading gives no deadline, and the earlier one stands.
INSERT INTO tsindex._feeds AS f (model, arrivals, deadline, next_time)
VALUES ($1::text::uuid, $2::text::jsonb, tsindex._stored_time($3::int8, true), $4::text::numeric)
ON CONFLICT (model) DO UPDATE
SET (arrivals, deadline, next_time) = (excluded.arrivals, coalesce(excluded.deadline, f.deadline), excluded.next_time);

-- name: forget_feed
DELETE FROM tsindex._feeds WHERE model = $1::text::uuid;

-- name: open_stop
INSERT INTO tsindex._incidents (model, has_clock, kind, severity, step, opened, alert_steps, is_held, announced)
SELECT model, true, 'stopped', 'major', (arrivals ->> 'origin')::int8 + 1, next_time, '{}', false, 'open'
FROM tsindex._feeds f
WHERE model = $1::text::uuid AND deadline < tsindex._stored_time($2::int8, true)
  AND NOT EXISTS (SELECT FROM tsindex._incidents i WHERE i.model = f.model AND ended IS NULL AND series IS NULL)
RETURNING id;

-- name: close_stop
UPDATE tsindex._incidents
SET ended = greatest($2::int8, step), closed = greatest($3::text::numeric, opened), announced = 'closed'
WHERE model = $1::text::uuid AND ended IS NULL AND series IS NULL
RETURNING id;

-- name: read
SELECT id, series, kind, severity, step, ended, alerts, acknowledged_by, muted FROM tsindex._visible_incidents
WHERE model = $1::text::uuid AND step <= $3::int8 AND (ended IS NULL OR ended > $2::int8 OR step >= $2::int8)
ORDER BY step, series COLLATE "C", kind;

-- name: acknowledge
SELECT tsindex.acknowledge($1::text, $2::text::int8);

-- name: mute
SELECT tsindex.mute($1::text, $2::text::int8, $3::text::interval) FROM tsindex._refuse_unclear_lengths($3::text);

-- name: unmute
SELECT tsindex.unmute($1::text, $2::text::int8);
