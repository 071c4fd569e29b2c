-- Notifications of incidents and of patterns' occurrences.
--
-- Anyone who can connect may listen, so NOTIFY says only that something has happened. The details are in a table, which
-- is written in the same transaction and which `tsindex alerts --follow` and the webhooks read.

CREATE TABLE IF NOT EXISTS tsindex._notifications (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sent_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    model uuid,
    index_id uuid,
    series text,
    body jsonb NOT NULL
);
CREATE INDEX IF NOT EXISTS _notifications_sent_at ON tsindex._notifications (sent_at);
COMMENT ON TABLE tsindex._notifications IS
    'What was announced of a model or an index in the last hour, and whatever a webhook still waits for.';

CREATE TABLE IF NOT EXISTS tsindex._webhooks (
    id text PRIMARY KEY,
    seen_at timestamptz NOT NULL
);
COMMENT ON TABLE tsindex._webhooks IS
    'The webhooks that workers have served in the last week. The id is a hash, since a URL often holds a secret.';

CREATE TABLE IF NOT EXISTS tsindex._deliveries (
    notification bigint,
    webhook text,
    subject text NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    due_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (notification, webhook)
);
CREATE INDEX IF NOT EXISTS _deliveries_subject ON tsindex._deliveries (subject, notification);
CREATE INDEX IF NOT EXISTS _deliveries_due_at ON tsindex._deliveries (webhook, due_at);
COMMENT ON TABLE tsindex._deliveries IS
    'The notifications that a webhook has not accepted yet. Those of one subject are delivered in order.';

CREATE OR REPLACE FUNCTION tsindex._notification_subject(body jsonb) RETURNS text
LANGUAGE sql IMMUTABLE RETURN (body ->> 'type') || ' ' || (body ->> 'id');
COMMENT ON FUNCTION tsindex._notification_subject IS 'Names the incident or occurrence that a notification is about.';

CREATE OR REPLACE FUNCTION tsindex._notify(model_id uuid, searched_id uuid, notifications jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner record;
BEGIN
    SELECT heading, c.relrowsecurity INTO owner
    FROM (SELECT jsonb_build_object('type', 'incident', 'model', name), watch FROM tsindex._models WHERE id = model_id
          UNION ALL
          SELECT jsonb_build_object('type', 'occurrence', 'index', name), watch FROM tsindex._indexes
          WHERE id = searched_id) o(heading, watch)
    JOIN tsindex._watches w ON w.id = o.watch LEFT JOIN pg_class c ON c.oid = w.relation;

    WITH stored AS (
        INSERT INTO tsindex._notifications (model, index_id, series, body)
        SELECT model_id, searched_id, notification ->> 'series', notification || owner.heading
        FROM jsonb_array_elements(notifications) notification
        RETURNING id, body
    )
    INSERT INTO tsindex._deliveries (notification, webhook, subject)
    SELECT stored.id, w.id, tsindex._notification_subject(body) FROM stored, tsindex._webhooks w
    WHERE seen_at > statement_timestamp() - interval '7 days';

    PERFORM pg_notify('tsindex', jsonb_strip_nulls(owner.heading || jsonb_build_object(
        'event', notification -> 'event', 'id', notification -> 'id',
        'severity', CASE WHEN NOT owner.relrowsecurity THEN notification -> 'severity' END))::text)
    FROM jsonb_array_elements(notifications) notification;

    -- Refreshes of different models must not wait for each other here.
    DELETE FROM tsindex._notifications WHERE id = ANY (ARRAY(
        SELECT id FROM tsindex._notifications
        WHERE sent_at < statement_timestamp() - interval '1 hour'
          AND (sent_at < statement_timestamp() - interval '7 days'
               OR NOT EXISTS (SELECT FROM tsindex._deliveries WHERE notification = id))
        FOR UPDATE SKIP LOCKED));
END $$;
COMMENT ON FUNCTION tsindex._notify IS
    'Sends a list of notifications of a model or an index. Each is an object with the keys event, id, series and more.';

CREATE OR REPLACE FUNCTION tsindex._delete_deliveries() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM tsindex._deliveries WHERE notification IN (SELECT id FROM deleted);
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._delete_deliveries IS 'Deletes the deliveries of deleted notifications.';
CREATE OR REPLACE TRIGGER delete_deliveries AFTER DELETE ON tsindex._notifications
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION tsindex._delete_deliveries();

CREATE OR REPLACE VIEW tsindex._visible_notifications WITH (security_barrier) AS
SELECT n.id, sent_at, body || jsonb_build_object('notification', n.id) AS body
FROM tsindex._visible_models m
JOIN tsindex._notifications n ON n.model = m.id AND tsindex._is_visible(n.series, m.visible)
UNION ALL
SELECT n.id, sent_at, body || jsonb_build_object('notification', n.id)
FROM tsindex._visible_watches w JOIN tsindex._indexes i ON i.watch = w.id
JOIN tsindex._notifications n ON n.index_id = i.id AND tsindex._is_visible(n.series, w.visible);
COMMENT ON VIEW tsindex._visible_notifications IS 'The notifications that the current role may see.';
