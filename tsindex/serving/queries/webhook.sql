-- name: renew
UPDATE tsindex._webhooks SET seen_at = statement_timestamp() WHERE id = $1::text RETURNING true;

-- name: wait_for_notifiers
LOCK TABLE tsindex._notifications IN SHARE MODE;

-- name: register
-- A new webhook begins with the notifications of the last hour.
WITH added AS (
    INSERT INTO tsindex._webhooks VALUES ($1::text, statement_timestamp()) ON CONFLICT DO NOTHING RETURNING id
)
INSERT INTO tsindex._deliveries (notification, webhook, subject)
SELECT n.id, added.id, tsindex._notification_subject(body) FROM added, tsindex._notifications n
WHERE sent_at > statement_timestamp() - interval '1 hour' ORDER BY n.id;

-- name: claim
-- The key has the time too, since another database, or this one after a restore, gives out the same numbers.
SELECT notification, subject, (body || jsonb_build_object('notification', id))::text,
       format('tsindex-%s-%s', id, (extract(epoch FROM sent_at) * 1e6)::int8)
FROM tsindex._deliveries d JOIN tsindex._notifications ON id = notification
WHERE webhook = $1::text AND due_at <= clock_timestamp()
  AND NOT EXISTS (SELECT FROM tsindex._deliveries earlier
                  WHERE (earlier.webhook, earlier.subject) = (d.webhook, d.subject)
                    AND earlier.notification < d.notification)
ORDER BY due_at LIMIT 1
FOR UPDATE OF d SKIP LOCKED;

-- name: finish
DELETE FROM tsindex._deliveries WHERE webhook = $1::text AND notification = $2::int8;

-- name: postpone
-- The wait doubles from a second to about four minutes.
UPDATE tsindex._deliveries
SET attempts = attempts + 1, due_at = clock_timestamp() + make_interval(secs => 2 ^ least(attempts, 8))
WHERE webhook = $1::text AND notification = $2::int8;
