-- Incidents, which a refresh makes from the alerts, and what operators record about them.
--
-- An incident holds no reading, so deleting readings leaves nothing of them here. Times are stored as in
-- 70_forecasts.sql.

CREATE TABLE IF NOT EXISTS tsindex._incidents (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model uuid NOT NULL,
    series text,
    kind text NOT NULL,
    severity text NOT NULL,
    step bigint NOT NULL,
    ended bigint,
    alert_steps bigint[] NOT NULL,
    is_held boolean NOT NULL,
    announced text,
    has_clock boolean NOT NULL,
    opened numeric NOT NULL,
    closed numeric
);
CREATE INDEX IF NOT EXISTS _incidents_ended ON tsindex._incidents (model, ended);
COMMENT ON TABLE tsindex._incidents IS
    'Trouble at one series, from the reading that opened it (step, opened) to the first normal one (ended, closed).';
COMMENT ON COLUMN tsindex._incidents.series IS 'NULL if the whole feed has stopped.';
COMMENT ON COLUMN tsindex._incidents.is_held IS
    'It is hidden, because it waits for late readings that could undo it, or has been withdrawn and may return.';
COMMENT ON COLUMN tsindex._incidents.announced IS
    'What listeners know of the incident. _Announced in tsindex/forecasting/incident_log.py lists the states.';

CREATE TABLE IF NOT EXISTS tsindex._feeds (
    model uuid PRIMARY KEY,
    arrivals jsonb NOT NULL,
    deadline timestamptz,
    next_time numeric NOT NULL
);
COMMENT ON TABLE tsindex._feeds IS
    'How each model''s readings arrive. The class Arrivals in the Python package describes the JSON. A feed that has '
    'been live has a deadline, by which it should deliver the reading for next_time.';

CREATE TABLE IF NOT EXISTS tsindex._acknowledgements (
    incident bigint,
    action text,
    severity text,
    model uuid,
    series text,
    until timestamptz,
    recorded_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    recorded_by name NOT NULL DEFAULT current_user,
    PRIMARY KEY (model, action, incident, severity)
);
COMMENT ON TABLE tsindex._acknowledgements IS
    'Who has acknowledged or muted an incident, and how severe it was then. A mute with an end covers the series.';

CREATE OR REPLACE FUNCTION tsindex._delete_acknowledgements() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM tsindex._acknowledgements a USING deleted d
    WHERE (a.model, a.incident) = (d.model, d.id) AND (until > statement_timestamp()) IS NOT TRUE;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._delete_acknowledgements IS
    'Deletes what was recorded about deleted incidents, except for a mute that still covers their series.';
CREATE OR REPLACE TRIGGER delete_acknowledgements AFTER DELETE ON tsindex._incidents
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION tsindex._delete_acknowledgements();

CREATE OR REPLACE FUNCTION tsindex._nameless_withdrawal(id bigint, kind text, severity text) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object('event', 'withdrawn', 'id', id, 'series', NULL, 'kind', kind, 'severity', severity,
                          'opened_at', NULL, 'closed_at', NULL);
COMMENT ON FUNCTION tsindex._nameless_withdrawal IS
    'The notification that an incident has gone with its readings. It does not name the series.';

CREATE OR REPLACE FUNCTION tsindex._withdraw_erased_incidents() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM tsindex._notify(model, NULL, jsonb_agg(tsindex._nameless_withdrawal(d.id, kind, severity) ORDER BY d.id))
    FROM deleted d JOIN tsindex._models m ON m.id = d.model WHERE announced = 'open' GROUP BY model;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._withdraw_erased_incidents IS
    'Tells listeners that an open incident has gone with its series or its table, without naming the series.';
CREATE OR REPLACE TRIGGER withdraw_erased AFTER DELETE ON tsindex._incidents
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION tsindex._withdraw_erased_incidents();

CREATE OR REPLACE VIEW tsindex._visible_incidents WITH (security_barrier) AS
WITH m AS MATERIALIZED (TABLE tsindex._visible_models)
SELECT m.name, m.timezone, i.id, i.model, i.series, kind, i.severity, step, ended, has_clock, opened, closed,
       cardinality(alert_steps) AS alerts, seen.recorded_at AS acknowledged_at,
       seen.recorded_by::text AS acknowledged_by,
       EXISTS (SELECT FROM tsindex._acknowledgements a
               WHERE a.model = i.model AND action = 'mute'
                 AND CASE WHEN until IS NULL THEN incident = i.id
                          ELSE until > statement_timestamp() AND a.series IS NOT DISTINCT FROM i.series END) AS muted
FROM m
JOIN tsindex._incidents i ON i.model = m.id AND tsindex._is_visible(i.series, m.visible)
LEFT JOIN tsindex._acknowledgements seen
       ON (seen.model, seen.action, seen.incident, seen.severity) = (i.model, 'acknowledge', i.id, i.severity)
WHERE NOT is_held AND (i.series IS NULL OR (m.id, i.series) NOT IN (SELECT model, series FROM tsindex._absent_series));
COMMENT ON VIEW tsindex._visible_incidents IS 'The incidents that the current role may see.';

CREATE OR REPLACE VIEW tsindex.incidents AS
SELECT name AS model, id, series, kind, severity, tsindex._stored_time(opened, has_clock) AS opened_at,
       tsindex._stored_time(closed, has_clock) AS closed_at, ended IS NULL AS is_open, alerts, acknowledged_at,
       acknowledged_by, muted,
       tsindex._local_time(tsindex._stored_time(opened, has_clock), timezone) AS local_opened_at,
       tsindex._local_time(tsindex._stored_time(closed, has_clock), timezone) AS local_closed_at,
       CASE WHEN NOT has_clock THEN opened END AS numeric_opened_at,
       CASE WHEN NOT has_clock THEN closed END AS numeric_closed_at
FROM tsindex._visible_incidents;
COMMENT ON VIEW tsindex.incidents IS
    'Trouble at a series, or a feed that has stopped, with a severity of minor, major or sensor.';

CREATE OR REPLACE FUNCTION tsindex._json_time(instant numeric, has_clock boolean) RETURNS jsonb
LANGUAGE sql STABLE SET TimeZone = 'GMT'
RETURN CASE WHEN has_clock THEN to_jsonb(tsindex._stored_time(instant, true)) ELSE to_jsonb(instant) END;
COMMENT ON FUNCTION tsindex._json_time IS
    'Converts a stored time to ISO text in UTC, or to a number if it has no clock.';

CREATE OR REPLACE FUNCTION tsindex._incident(model_name text, incident_id bigint) RETURNS tsindex._visible_incidents
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    incident tsindex._visible_incidents;
BEGIN
    PERFORM tsindex._check_privilege('record', 'acknowledge or mute an incident');
    SELECT * INTO incident FROM tsindex._visible_incidents WHERE name = model_name AND id = incident_id;
    IF NOT FOUND THEN
        PERFORM tsindex._readable_model(model_name)
        WHERE NOT EXISTS (SELECT FROM tsindex._visible_models WHERE name = model_name);
        PERFORM tsindex._fail('42704', format('model "%s" has no incident %s', model_name, incident_id),
                              'tsindex.incidents lists them');
    END IF;
    RETURN incident;
END $$;
COMMENT ON FUNCTION tsindex._incident IS
    'Returns an incident, or raises the reason why the current role cannot acknowledge or mute it.';

CREATE OR REPLACE FUNCTION tsindex.acknowledge(model text, id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen constant tsindex._visible_incidents := tsindex._incident(model, id);
BEGIN
    INSERT INTO tsindex._acknowledgements (incident, action, severity, model, series)
    VALUES (seen.id, 'acknowledge', seen.severity, seen.model, seen.series)
    ON CONFLICT DO NOTHING;
END $$;
COMMENT ON FUNCTION tsindex.acknowledge IS
    'Records that the current role is dealing with an incident. That lapses if its severity changes.';

CREATE OR REPLACE FUNCTION tsindex.unmute(model text, id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    muted constant tsindex._visible_incidents := tsindex._incident(model, id);
BEGIN
    DELETE FROM tsindex._acknowledgements a
    WHERE a.model = muted.model AND action = 'mute'
      AND (incident = muted.id OR until IS NOT NULL AND series IS NOT DISTINCT FROM muted.series);
END $$;
COMMENT ON FUNCTION tsindex.unmute IS 'Ends the mute of an incident, and any mute of its series.';

CREATE OR REPLACE FUNCTION tsindex.mute(model text, id bigint, duration interval DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    muted constant tsindex._visible_incidents := tsindex._incident(model, id);
BEGIN
    IF duration <= interval '0' THEN
        PERFORM tsindex._fail('22023', format('duration must be positive, got %s', duration),
                              'leave it out to mute only this incident');
    END IF;
    DELETE FROM tsindex._acknowledgements a WHERE (a.model, action, incident) = (muted.model, 'mute', muted.id);
    INSERT INTO tsindex._acknowledgements (incident, action, severity, model, series, until)
    VALUES (muted.id, 'mute', muted.severity, muted.model, muted.series, statement_timestamp() + duration)
    ON CONFLICT DO NOTHING;
END $$;
COMMENT ON FUNCTION tsindex.mute IS
    'Stops the notifications of an incident. With a duration, it stops those of its whole series for that long.';
