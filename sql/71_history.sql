-- The history of forecasts, with the actual values beside them.
--
-- Each series of a model has a numbered slot. A row of _history holds one run's forecasts for a block of 14 slots and a
-- part of up to 12 horizons. A row of _history_times holds one time, with the actual values of a group of 224 slots. A
-- query for some times finds them there by an index, goes on to the runs that cover them, and reads nothing else.

CREATE TABLE IF NOT EXISTS tsindex._history_slots (
    model uuid,
    series text,
    slot integer NOT NULL,
    block integer NOT NULL,
    PRIMARY KEY (model, series)
);
CREATE INDEX IF NOT EXISTS _history_slots_block ON tsindex._history_slots (model, block);
COMMENT ON TABLE tsindex._history_slots IS 'The slot of each series and total. An erased series frees its slot.';

CREATE TABLE IF NOT EXISTS tsindex._history (
    issue bigint,
    block integer,
    part smallint,
    horizons smallint NOT NULL,
    bases float8[] NOT NULL,
    codes smallint[] NOT NULL,
    PRIMARY KEY (issue, block, part)
);
COMMENT ON TABLE tsindex._history IS
    'Packed forecasts. Each slot has a base, which is NaN if it has no forecast, and 2 + 5 * horizons codes. The '
    'function pack in the Python package describes them.';

CREATE TABLE IF NOT EXISTS tsindex._history_times (
    model uuid,
    step bigint,
    time timestamptz,
    grid integer,
    slot_group smallint,
    reach smallint NOT NULL,
    numeric_time numeric,
    actuals float8[],
    PRIMARY KEY (model, step, grid, slot_group)
);
CREATE INDEX IF NOT EXISTS _history_times_time ON tsindex._history_times (model, time);
COMMENT ON TABLE tsindex._history_times IS
    'Each time that a stored run forecasts, and the buckets that the table has then, with NaN for none. No run that '
    'covers it has a horizon above reach.';

CREATE OR REPLACE FUNCTION tsindex._delete_forecasts_of_run() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM tsindex._history WHERE issue = OLD.id;
    DELETE FROM tsindex._forecasts WHERE issue = OLD.id;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._delete_forecasts_of_run IS 'Deletes the forecasts of a deleted run.';
CREATE OR REPLACE TRIGGER drop_forecasts AFTER DELETE ON tsindex._issues
FOR EACH ROW EXECUTE FUNCTION tsindex._delete_forecasts_of_run();

CREATE OR REPLACE FUNCTION tsindex._blank_places(slots anyarray, places integer[], width integer, blank anyelement)
RETURNS anyarray
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    place integer;
BEGIN
    FOREACH place IN ARRAY places LOOP
        CONTINUE WHEN place * width >= cardinality(slots);
        slots[place * width + 1 : (place + 1) * width] := array_fill(blank, ARRAY[width]);
    END LOOP;
    RETURN slots;
END $$;
COMMENT ON FUNCTION tsindex._blank_places IS 'Blanks some places of an array that has width elements for each.';

CREATE OR REPLACE FUNCTION tsindex._unpacked(code smallint, exponent smallint) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN (nullif(code::integer, -32768) + 32767) * 2::float8 ^ exponent::float8;
COMMENT ON FUNCTION tsindex._unpacked IS 'How far a packed value lies above its base.';

-- The models are materialised so that the reader's rights are checked once, and not for each row.
CREATE OR REPLACE VIEW tsindex._visible_history WITH (security_barrier) AS
WITH m AS MATERIALIZED (TABLE tsindex._visible_models)
SELECT m.name AS model, s.series, t.time, (ahead + 1)::integer AS horizon,
       base + tsindex._unpacked(codes[at + 1], codes[head + 1]) AS mean,
       tsindex._unpacked(codes[at + 2], codes[head + 2]) AS sd,
       base + tsindex._unpacked(codes[at + 3], codes[head + 1]) AS lower,
       base + tsindex._unpacked(codes[at + 4], codes[head + 1]) AS upper,
       i.issued_at, tsindex._local_time(t.time, m.timezone) AS local_time, t.numeric_time, i.id AS issue,
       base + tsindex._unpacked(codes[at + 5], codes[head + 1]) AS median,
       nullif(t.actuals[s.slot % 224 + 1], 'NaN') AS actual, i.is_superseded
FROM m
JOIN tsindex._history_times t ON t.model = m.id
JOIN tsindex._issues i ON i.model = m.id AND i.grid = t.grid AND i.first_step BETWEEN t.step - t.reach + 1 AND t.step
CROSS JOIN LATERAL (SELECT (t.step - i.first_step)::integer AS ahead) a
JOIN tsindex._history h
  ON h.issue = i.id AND h.block BETWEEN t.slot_group * 16 AND t.slot_group * 16 + 15 AND h.part = ahead / 12
JOIN tsindex._history_slots s ON s.model = m.id AND s.block = h.block,
LATERAL (SELECT bases[s.slot % 14 + 1] AS base, s.slot % 14 * (2 + 5 * horizons) AS head) b,
LATERAL (SELECT head + 2 + ahead % 12 * 5 AS at) c
WHERE ahead < i.horizon AND base <> 'NaN' AND tsindex._is_visible(s.series, m.visible)
  AND (m.id, s.series) NOT IN (SELECT model, series FROM tsindex._absent_series)
  AND tsindex._may_select_former(m.relation, i.former_columns);
COMMENT ON VIEW tsindex._visible_history IS 'The packed forecasts that the current role may see, one to a row.';

CREATE OR REPLACE VIEW tsindex.forecast_history WITH (security_barrier) AS
SELECT model, series, time, horizon, mean, sd, lower, upper, issued_at, local_time, numeric_time, issue, median
FROM tsindex._visible_history
UNION ALL
(WITH m AS MATERIALIZED (TABLE tsindex._visible_models)
SELECT m.name, f.series, s.time, horizon, mean[horizon], sd[horizon], lower[horizon], upper[horizon], i.issued_at,
       tsindex._local_time(s.time, m.timezone), s.numeric_time, i.id, mean[horizon]
FROM m
JOIN (SELECT id, model, issued_at, times, numeric_times, former_columns FROM tsindex._issues WHERE first_step IS NULL) i
  ON i.model = m.id AND tsindex._may_select_former(m.relation, i.former_columns)
CROSS JOIN unnest(i.times, i.numeric_times) WITH ORDINALITY s(time, numeric_time, place)
CROSS JOIN LATERAL (SELECT place::integer AS horizon) h
JOIN tsindex._forecasts f ON f.issue = i.id AND tsindex._is_visible(f.series, m.visible)
WHERE (m.id, f.series) NOT IN (SELECT model, series FROM tsindex._absent_series));
COMMENT ON VIEW tsindex.forecast_history IS 'Every forecast as it was issued, for as long as its model keeps them.';

CREATE OR REPLACE VIEW tsindex.forecasts_and_actuals AS
SELECT model, series, time, horizon, actual, mean, sd, lower, upper, median, issued_at, local_time, numeric_time, issue
FROM tsindex._visible_history WHERE NOT is_superseded;
COMMENT ON VIEW tsindex.forecasts_and_actuals IS
    'The last forecast that was issued for each series, time and horizon, beside the value that the table has then.';

CREATE OR REPLACE VIEW tsindex.forecasts WITH (security_barrier) AS
SELECT m.name AS model, f.series, s.time, s.horizon::integer, s.mean, s.sd, s.lower, s.upper, i.issued_at,
       tsindex._local_time(s.time, m.timezone) AS local_time, s.numeric_time, i.id AS issue, s.median
FROM tsindex._visible_models m
JOIN tsindex._fits fit ON fit.model = m.id
JOIN tsindex._issues i ON i.id = fit.issue,
LATERAL (SELECT array_agg(time ORDER BY step) AS times, array_agg(numeric_time ORDER BY step) AS numeric_times
         FROM tsindex._history_times
         WHERE model = m.id AND grid = i.grid AND slot_group = 0
           AND step BETWEEN i.first_step AND i.first_step + i.horizon - 1) t,
LATERAL (SELECT series, mean, sd, lower, upper, median FROM tsindex._latest_forecasts
         WHERE model = m.id AND issue = i.id AND t.times IS NOT NULL
         UNION ALL
         SELECT series, mean, sd, lower, upper, mean FROM tsindex._forecasts WHERE issue = i.id) f,
unnest(coalesce(t.times, i.times), coalesce(t.numeric_times, i.numeric_times), f.mean, f.sd, f.lower, f.upper, f.median)
    WITH ORDINALITY s(time, numeric_time, mean, sd, lower, upper, median, horizon)
WHERE tsindex._is_visible(f.series, m.visible);
COMMENT ON VIEW tsindex.forecasts IS
    'The latest forecasts of each model. local_time is on the model''s clock. A model over plain numbers has only '
    'numeric_time.';
