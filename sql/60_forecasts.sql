-- The forecasts and alerts that a refresh publishes.
--
-- The forecasts of one refresh are a forecast run, whose id is called issue. A time that is stored as a number is in
-- microseconds since 1970 in UTC if the model has a clock, and is the table's own number otherwise.

CREATE OR REPLACE FUNCTION tsindex._moment(instant numeric, has_clock boolean) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN has_clock THEN timestamptz 'epoch' + tsindex._from_tick(instant::int8) END;
COMMENT ON FUNCTION tsindex._moment IS 'Converts a stored time to a timestamp, or to NULL if the model has no clock.';

-- AT TIME ZONE reads a name such as CET as an abbreviation with no summer time. A leading colon makes it look only in
-- the zone database. UTC stays an abbreviation, so that it works on a server that has no such database.
CREATE OR REPLACE FUNCTION tsindex._local_time(moment timestamptz, zone text) RETURNS timestamp
LANGUAGE sql STABLE PARALLEL SAFE
RETURN moment AT TIME ZONE CASE zone WHEN 'UTC' THEN zone ELSE ':' || zone END;
COMMENT ON FUNCTION tsindex._local_time IS 'Converts an instant to the clock of a named time zone.';

CREATE TABLE IF NOT EXISTS tsindex._issues (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model uuid NOT NULL,
    issued_at timestamptz NOT NULL,
    times timestamptz[],
    numeric_times numeric[]
);
CREATE INDEX IF NOT EXISTS _issues_model ON tsindex._issues (model, issued_at);
COMMENT ON TABLE tsindex._issues IS 'Each forecast run, with the times that it forecasts.';

CREATE TABLE IF NOT EXISTS tsindex._forecasts (
    issue bigint,
    series text,
    mean float8[] NOT NULL,
    sd float8[] NOT NULL,
    lower float8[] NOT NULL,
    upper float8[] NOT NULL,
    median float8[],
    PRIMARY KEY (issue, series)
);
COMMENT ON TABLE tsindex._forecasts IS 'The forecasts of one series in one run, by horizon. They are never changed.';
COMMENT ON COLUMN tsindex._forecasts.median IS 'NULL if it equals the mean.';

CREATE OR REPLACE FUNCTION tsindex._delete_forecasts_of_run() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM tsindex._forecasts WHERE issue = OLD.id;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._delete_forecasts_of_run IS 'Deletes the forecasts of a deleted run.';
CREATE OR REPLACE TRIGGER drop_forecasts AFTER DELETE ON tsindex._issues
FOR EACH ROW EXECUTE FUNCTION tsindex._delete_forecasts_of_run();

CREATE OR REPLACE VIEW tsindex._readable_forecasts WITH (security_barrier) AS
SELECT f.* FROM tsindex._readable_models m
JOIN tsindex._issues i ON i.model = m.id
JOIN tsindex._forecasts f ON f.issue = i.id;
COMMENT ON VIEW tsindex._readable_forecasts IS 'The forecasts that the current role may see, as they are stored.';

CREATE OR REPLACE VIEW tsindex.forecast_history WITH (security_barrier) AS
SELECT m.name AS model, f.series, s.time, s.horizon::integer, s.mean, s.sd, s.lower, s.upper, i.issued_at,
       tsindex._local_time(s.time, m.timezone) AS local_time, s.numeric_time, i.id AS issue,
       coalesce(s.median, s.mean) AS median
FROM tsindex._readable_models m
JOIN tsindex._issues i ON i.model = m.id
JOIN tsindex._forecasts f ON f.issue = i.id,
unnest(i.times, i.numeric_times, f.mean, f.sd, f.lower, f.upper, f.median)
    WITH ORDINALITY s(time, numeric_time, mean, sd, lower, upper, median, horizon);
COMMENT ON VIEW tsindex.forecast_history IS 'Every forecast as it was issued, for as long as its model keeps them.';

-- This is not built on the view above, where a condition could not reach the index and would read the whole history.
CREATE OR REPLACE VIEW tsindex.forecasts WITH (security_barrier) AS
SELECT m.name AS model, f.series, s.time, s.horizon::integer, s.mean, s.sd, s.lower, s.upper, i.issued_at,
       tsindex._local_time(s.time, m.timezone) AS local_time, s.numeric_time, i.id AS issue,
       coalesce(s.median, s.mean) AS median
FROM tsindex._readable_models m
JOIN tsindex._fits fit ON fit.model = m.id
JOIN tsindex._issues i ON i.id = fit.issue
JOIN tsindex._forecasts f ON f.issue = i.id,
unnest(i.times, i.numeric_times, f.mean, f.sd, f.lower, f.upper, f.median)
    WITH ORDINALITY s(time, numeric_time, mean, sd, lower, upper, median, horizon);
COMMENT ON VIEW tsindex.forecasts IS
    'The latest forecasts of each model. local_time is on the model''s clock. A model over plain numbers has only '
    'numeric_time.';

CREATE TABLE IF NOT EXISTS tsindex._alerts (
    model uuid,
    step bigint,
    series text,
    kind text,
    has_clock boolean NOT NULL,
    time numeric NOT NULL,
    since numeric NOT NULL,
    actual float8,
    expected float8,
    evidence float8,
    raised_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    until bigint,
    ended bigint,
    PRIMARY KEY (model, step, series, kind)
);
COMMENT ON TABLE tsindex._alerts IS 'What the monitor has signalled. A replay withdraws those that no longer hold.';
COMMENT ON COLUMN tsindex._alerts.until IS 'The step after the last abnormal reading. Format 1 did not store it.';
COMMENT ON COLUMN tsindex._alerts.ended IS 'The step at which the series was back to normal.';

CREATE OR REPLACE VIEW tsindex._readable_alerts WITH (security_barrier) AS
SELECT m.name, m.timezone, a.* FROM tsindex._readable_models m JOIN tsindex._alerts a ON a.model = m.id;
COMMENT ON VIEW tsindex._readable_alerts IS 'The alerts that the current role may see.';

CREATE OR REPLACE VIEW tsindex.alerts AS
SELECT name AS model, series, tsindex._moment(time, has_clock) AS time, kind,
       tsindex._moment(since, has_clock) AS since, actual, expected, evidence, raised_at,
       tsindex._local_time(tsindex._moment(time, has_clock), timezone) AS local_time,
       CASE WHEN NOT has_clock THEN time END AS numeric_time
FROM tsindex._readable_alerts;
COMMENT ON VIEW tsindex.alerts IS
    'Outliers, lasting changes, sudden zeros, and frozen and silent sensors. evidence is a log Bayes factor.';
