-- The latest forecasts and the alerts that a refresh publishes. 71_history.sql has the earlier forecasts.
--
-- The forecasts of one refresh are a forecast run, whose id is called issue. A time that is stored as a number is in
-- microseconds since 1970 in UTC if the model has a clock, and is the table's own number otherwise.

CREATE OR REPLACE FUNCTION tsindex._stored_time(instant numeric, has_clock boolean) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN has_clock THEN timestamptz 'epoch' + tsindex._from_tick(instant::int8) END;
COMMENT ON FUNCTION tsindex._stored_time IS
    'Converts a stored time to a timestamp, or to NULL if the model has no clock.';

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
    numeric_times numeric[],
    first_step bigint,
    grid integer,
    horizon integer,
    is_superseded boolean NOT NULL DEFAULT false,
    former_columns name[]
);
CREATE INDEX IF NOT EXISTS _issues_model ON tsindex._issues (model, issued_at);
CREATE INDEX IF NOT EXISTS _issues_first_step ON tsindex._issues (model, first_step);
COMMENT ON TABLE tsindex._issues IS
    'Each forecast run. It covers horizon steps from first_step, or if it is of format 1, the times that it lists.';
COMMENT ON COLUMN tsindex._issues.grid IS 'A checksum of the buckets that the steps number.';
COMMENT ON COLUMN tsindex._issues.is_superseded IS 'A later run has the same first step, or other buckets.';
COMMENT ON COLUMN tsindex._issues.former_columns IS
    'The columns that the model read, if its target has changed since. A reader of the run needs SELECT on them too.';

CREATE TABLE IF NOT EXISTS tsindex._forecasts (
    issue bigint,
    series text,
    mean float8[] NOT NULL,
    sd float8[] NOT NULL,
    lower float8[] NOT NULL,
    upper float8[] NOT NULL,
    PRIMARY KEY (issue, series)
);
COMMENT ON TABLE tsindex._forecasts IS
    'The forecasts of one series in a run of format 1, by horizon. They stay as they are until they expire.';

-- Half of each page is left free, so that a refresh can replace the rows in place without waiting for a vacuum.
CREATE TABLE IF NOT EXISTS tsindex._latest_forecasts (
    model uuid,
    series text,
    issue bigint NOT NULL,
    mean float8[] NOT NULL,
    sd float8[] NOT NULL,
    lower float8[] NOT NULL,
    upper float8[] NOT NULL,
    median float8[] NOT NULL,
    PRIMARY KEY (model, series)
) WITH (fillfactor = 45);
COMMENT ON TABLE tsindex._latest_forecasts IS 'The exact forecasts of one series in the latest run, by horizon.';

CREATE OR REPLACE VIEW tsindex._visible_forecasts WITH (security_barrier) AS
SELECT f.*, m.id AS model FROM tsindex._visible_models m, LATERAL (
    SELECT issue, series, mean, sd, lower, upper, median FROM tsindex._latest_forecasts WHERE model = m.id
    UNION ALL
    SELECT old.*, mean FROM tsindex._fits JOIN tsindex._forecasts old USING (issue) WHERE model = m.id) f
WHERE tsindex._is_visible(f.series, m.visible);
COMMENT ON VIEW tsindex._visible_forecasts IS 'The latest forecasts that the current role may see, as they are stored.';

CREATE TABLE IF NOT EXISTS tsindex._absent_series (
    model uuid,
    series text,
    since timestamptz NOT NULL DEFAULT statement_timestamp(),
    PRIMARY KEY (model, series)
);
COMMENT ON TABLE tsindex._absent_series IS
    'The series whose rows have gone and may be loaded again. Their past forecasts, alerts and incidents are hidden.';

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
    profile float8,
    PRIMARY KEY (model, step, series, kind)
);
COMMENT ON TABLE tsindex._alerts IS 'What the monitor has signalled. A replay withdraws those that no longer hold.';
COMMENT ON COLUMN tsindex._alerts.until IS 'The step after the last abnormal reading. Format 1 did not store it.';
COMMENT ON COLUMN tsindex._alerts.ended IS 'The step at which the series was back to normal.';
COMMENT ON COLUMN tsindex._alerts.profile IS 'The series'' usual value at that time of the season.';

CREATE OR REPLACE VIEW tsindex._visible_alerts WITH (security_barrier) AS
WITH m AS MATERIALIZED (TABLE tsindex._visible_models)
SELECT m.name, m.timezone, a.* FROM m JOIN tsindex._alerts a ON a.model = m.id AND tsindex._is_visible(series, visible)
WHERE (m.id, a.series) NOT IN (SELECT model, series FROM tsindex._absent_series);
COMMENT ON VIEW tsindex._visible_alerts IS 'The alerts that the current role may see.';

CREATE OR REPLACE VIEW tsindex.alerts AS
SELECT name AS model, series, tsindex._stored_time(time, has_clock) AS time, kind,
       tsindex._stored_time(since, has_clock) AS since, actual, expected, evidence, raised_at,
       tsindex._local_time(tsindex._stored_time(time, has_clock), timezone) AS local_time,
       CASE WHEN NOT has_clock THEN time END AS numeric_time
FROM tsindex._visible_alerts;
COMMENT ON VIEW tsindex.alerts IS
    'Outliers, lasting changes, sudden zeros, and frozen and silent sensors. evidence is a log Bayes factor.';
