-- Known events. A refresh compares them with those that it last applied, and replays from the earliest that differs.

CREATE TABLE IF NOT EXISTS tsindex._events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model uuid NOT NULL,
    series text NOT NULL,
    has_clock boolean NOT NULL,
    start numeric NOT NULL,
    stop numeric NOT NULL,
    shift float8 NOT NULL,
    factor float8 NOT NULL,
    sd float8 NOT NULL,
    label text
);
CREATE INDEX IF NOT EXISTS _events_model ON tsindex._events (model);
COMMENT ON TABLE tsindex._events IS 'Spans of time in which a series reads factor * usual + shift, give or take sd.';

CREATE OR REPLACE VIEW tsindex._visible_events WITH (security_barrier) AS
SELECT m.name, e.* FROM tsindex._visible_models m
JOIN tsindex._events e ON e.model = m.id AND tsindex._is_visible(e.series, m.visible);
COMMENT ON VIEW tsindex._visible_events IS 'The events that the current role may see.';

CREATE OR REPLACE VIEW tsindex.events AS
SELECT name AS model, id, series,
       tsindex._stored_time(start, has_clock) AS start_at, tsindex._stored_time(stop, has_clock) AS end_at,
       shift, factor, sd, label,
       CASE WHEN NOT has_clock THEN start END AS numeric_start, CASE WHEN NOT has_clock THEN stop END AS numeric_end
FROM tsindex._visible_events;
COMMENT ON VIEW tsindex.events IS 'The known events of each model.';

CREATE OR REPLACE FUNCTION tsindex._parse_instant(setting text, moment text, has_clock boolean, zone text)
RETURNS numeric
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'GMT' AS $$
DECLARE
    expected constant text := CASE WHEN has_clock THEN 'a date or time, such as 2024-03-01 08:00' ELSE 'a number' END;
    instant numeric;
BEGIN
    -- GMT is the one zone that a server knows without a zone database.
    PERFORM set_config('TimeZone', zone, true) WHERE zone <> 'UTC';
    BEGIN
        instant := CASE WHEN has_clock THEN round(extract(epoch FROM moment::timestamptz) * 1000000)
                        ELSE moment::numeric END;
    EXCEPTION WHEN data_exception THEN
        -- The instant stays NULL, and is refused below.
    END;
    -- An open end is often written as 9999-12-31 or infinity. It is held to a time that Python can show in any zone.
    IF has_clock AND instant IS NOT NULL THEN
        instant := greatest(least(instant, round(extract(epoch FROM date '9999-12-31') * 1000000)),
                            round(extract(epoch FROM date '0001-01-02') * 1000000));
    END IF;
    IF (abs(instant) < 4e18) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('%s must be %s, got "%s"', setting, expected, moment),
                              'an event has a start and an end');
    END IF;
    RETURN instant;
END $$;
COMMENT ON FUNCTION tsindex._parse_instant IS
    'Converts a user''s time to the number that is stored. A time without a zone is on the model''s clock.';

CREATE OR REPLACE FUNCTION tsindex._may_have_series(watched tsindex._watches, target text[], key text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result boolean;
BEGIN
    IF watched.series = '{}' THEN
        RETURN key = ANY (target);
    END IF;
    EXECUTE format('SELECT NOT EXISTS (SELECT FROM %1$s) OR EXISTS (SELECT FROM %1$s t WHERE %2$s)
                    FROM (SELECT $1) r(key)',
                   watched.relation, tsindex._describe_key(watched.relation, watched.series) ->> 'is_key')
    INTO result USING key;
    RETURN result;
END $$;
COMMENT ON FUNCTION tsindex._may_have_series IS
    'Tells whether a table has this series, or is empty and so may get any.';

CREATE OR REPLACE FUNCTION tsindex.add_event(
    model text, series text, start_at anycompatible, end_at anycompatible,
    shift float8 DEFAULT 0, factor float8 DEFAULT 1, sd float8 DEFAULT 0, label text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    entry constant tsindex._readable_models := tsindex._readable_model(model);
    watched tsindex._watches;
    has_clock boolean;
    start numeric;
    stop numeric;
    key text;
    event_id bigint;
BEGIN
    PERFORM tsindex._check_privilege('record', 'add an event');
    SELECT * INTO watched FROM tsindex._readable_watches w WHERE w.id = entry.watch;
    has_clock := tsindex._describe_watch(watched) ->> 'time_kind' IN ('date', 'timestamp', 'timestamptz');
    start := tsindex._parse_instant('start', start_at::text, has_clock, entry.timezone);
    stop := tsindex._parse_instant('end', end_at::text, has_clock, entry.timezone);
    IF stop <= start THEN
        PERFORM tsindex._fail('22023', format('an event must end after it starts, got %s to %s', start_at, end_at),
                              'the end is exclusive');
    ELSIF (abs(shift) + abs(factor) + sd < 'Infinity' AND sd >= 0) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('shift, factor and sd must be finite and sd 0 or more, got %s, %s and %s',
                                              shift, factor, sd), 'a closure is factor 0');
    ELSIF entry.totals ? series THEN
        PERFORM tsindex._fail('22023', format('total %L is fixed by its members, so it cannot have an event', series),
                              'give it to a member');
    ELSIF series IS NULL THEN
        PERFORM tsindex._fail('22023', 'an event needs a series', 'name the series at which it happens');
    END IF;
    key := coalesce(tsindex._key_texts(watched.relation, watched.series, ARRAY[series]) ->> series, series);
    IF NOT tsindex._may_have_series(watched, entry.target, key) THEN
        PERFORM tsindex._fail('22023', format('unknown series %L in the event', series),
                              format('table %s has no such series', watched.relation));
    END IF;
    INSERT INTO tsindex._events VALUES (DEFAULT, entry.id, key, has_clock, start, stop, shift, factor, sd, label)
    RETURNING id INTO event_id;
    RETURN event_id;
END $$;
COMMENT ON FUNCTION tsindex.add_event IS
    'Records that from start_at until end_at a series reads factor * usual + shift, give or take sd. Returns the '
    'event''s id. The next refresh applies it.';

CREATE OR REPLACE FUNCTION tsindex.drop_event(model text, id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry constant tsindex._readable_models := tsindex._readable_model(model);
BEGIN
    PERFORM tsindex._check_privilege('record', 'drop an event');
    DELETE FROM tsindex._events e WHERE e.model = entry.id AND e.id = drop_event.id;
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42704', format('model "%s" has no event %s', model, id), 'tsindex.events lists them');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.drop_event IS 'Deletes a known event. The next refresh replays without it.';
