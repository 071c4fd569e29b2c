-- Standing patterns: saved searches whose matches each refresh keeps up to date. tsindex/search/patterns.py finds them.

CREATE TABLE IF NOT EXISTS tsindex._patterns (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    index_id uuid NOT NULL,
    name text NOT NULL,
    query float8[] NOT NULL,
    options jsonb NOT NULL,
    is_examined boolean NOT NULL DEFAULT false,
    problem text,
    deviations float8[],
    UNIQUE (index_id, name)
);
COMMENT ON TABLE tsindex._patterns IS 'Each standing pattern, with the options of its search.';
COMMENT ON COLUMN tsindex._patterns.deviations IS
    'What it divides the channels by in place of the index''s deviations, which change as the table grows. If there '
    'were none when it was added, it follows the index until a refresh finds that they have settled.';
COMMENT ON COLUMN tsindex._patterns.is_examined IS
    'Whether its occurrences are those of the last refresh. If not, the next refresh searches the whole index.';

CREATE TABLE IF NOT EXISTS tsindex._occurrences (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    index_id uuid NOT NULL,
    pattern uuid NOT NULL,
    series text COLLATE "C" NOT NULL,
    first_at numeric NOT NULL,
    last_at numeric NOT NULL,
    distance float8 NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT statement_timestamp()
);
CREATE INDEX IF NOT EXISTS _occurrences_by_pattern ON tsindex._occurrences (pattern, series, first_at);
CREATE INDEX IF NOT EXISTS _occurrences_by_series ON tsindex._occurrences (index_id, series, last_at);
COMMENT ON TABLE tsindex._occurrences IS 'The matches of each standing pattern, with their times in ticks.';

CREATE TABLE IF NOT EXISTS tsindex._withdrawn_occurrences (
    id bigint PRIMARY KEY,
    index_id uuid NOT NULL,
    digest uuid NOT NULL,
    withdrawn_at timestamptz NOT NULL DEFAULT statement_timestamp()
);
CREATE INDEX IF NOT EXISTS _withdrawn_occurrences_digest ON tsindex._withdrawn_occurrences (digest);
COMMENT ON TABLE tsindex._withdrawn_occurrences IS
    'The ids of recently withdrawn occurrences. One that a reload brings back gets its id again, and is no news.';

CREATE OR REPLACE FUNCTION tsindex._occurrence_digest(pattern uuid, series text, first_at numeric) RETURNS uuid
LANGUAGE sql STABLE
RETURN encode(substr(sha256(textsend(concat_ws(' ', pattern, first_at, series))), 1, 16), 'hex')::uuid;
COMMENT ON FUNCTION tsindex._occurrence_digest IS 'Identifies an occurrence without keeping the key of its series.';

-- A role that may only record patterns has no right on the occurrences, so they are deleted as the owner.
CREATE OR REPLACE FUNCTION tsindex._delete_occurrences() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM tsindex._occurrences WHERE pattern = OLD.id;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._delete_occurrences IS 'Deletes the occurrences of a pattern that has been deleted.';

CREATE OR REPLACE TRIGGER delete_occurrences AFTER DELETE ON tsindex._patterns
FOR EACH ROW EXECUTE FUNCTION tsindex._delete_occurrences();

CREATE OR REPLACE VIEW tsindex.patterns WITH (security_barrier) AS
SELECT i.name AS index_name, p.name, query, (options ->> 'max_distance')::float8 AS max_distance,
       options - 'max_distance' AS options, p.problem
FROM tsindex._patterns p JOIN tsindex._readable_indexes i ON i.id = p.index_id;
COMMENT ON VIEW tsindex.patterns IS 'The standing patterns. One that has a problem could not be searched for.';

-- A distance in units of the whole table's deviations would let a tenant work those out.
CREATE OR REPLACE VIEW tsindex._visible_occurrences WITH (security_barrier) AS
SELECT i.name AS index_name, p.name AS pattern, o.id, o.series, first_at, last_at,
       CASE WHEN w.visible IS NULL OR i.scale IS NOT NULL
                 OR i."normalize" IN (SELECT n.name FROM tsindex._normalisations() n WHERE NOT uses_scale)
            THEN distance END AS distance, recorded_at, time_kind,
       (SELECT cardinality(series) > 0 FROM tsindex._watches WHERE id = i.watch) AS has_series
FROM tsindex._occurrences o JOIN tsindex._patterns p ON p.id = o.pattern JOIN tsindex._indexes i ON i.id = p.index_id
JOIN tsindex._visible_watches w ON w.id = i.watch AND tsindex._is_visible(o.series, w.visible);
COMMENT ON VIEW tsindex._visible_occurrences IS 'The occurrences that the current role may see, as they are stored.';

-- A time with no zone is read in the session's, as it would be if it were compared with the result.
CREATE OR REPLACE FUNCTION tsindex._as_timestamptz(tick numeric, kind text) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN kind = 'timestamptz' THEN timestamptz 'epoch' + tsindex._from_tick(tick::int8)
            WHEN kind IN ('date', 'timestamp') THEN timestamp 'epoch' + tsindex._from_tick(tick::int8) END;
COMMENT ON FUNCTION tsindex._as_timestamptz IS 'Converts a row''s time, or gives NULL if times are plain numbers.';

CREATE OR REPLACE VIEW tsindex.occurrences AS
SELECT index_name, pattern, id, CASE WHEN has_series THEN series END COLLATE "default" AS series,
       tsindex._as_timestamptz(first_at, time_kind) AS start_at, tsindex._as_timestamptz(last_at, time_kind) AS end_at,
       distance, recorded_at,
       CASE WHEN time_kind IN ('integer', 'float', 'numeric') THEN first_at END AS numeric_start,
       CASE WHEN time_kind IN ('integer', 'float', 'numeric') THEN last_at END AS numeric_end
FROM tsindex._visible_occurrences;
COMMENT ON VIEW tsindex.occurrences IS 'Each occurrence of a standing pattern, once, as of the last refresh.';

CREATE OR REPLACE FUNCTION tsindex._deviations_to_keep(state jsonb) RETURNS float8[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    has_rows boolean;
BEGIN
    EXECUTE format('SELECT EXISTS (%s)', tsindex._readings_sql(state)) INTO has_rows;
    RETURN CASE WHEN has_rows AND state ->> 'scale' IS NULL THEN tsindex._scale(state) END;
EXCEPTION WHEN program_limit_exceeded THEN
    -- The table is too large to measure here, so the next refresh will find settled deviations.
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._deviations_to_keep IS
    'The deviations that a search would use now, which gave a new pattern''s max_distance its meaning.';

CREATE OR REPLACE FUNCTION tsindex._add_pattern(index_name text, pattern_name text, query float8[],
                                                options tsindex._search_options) RETURNS void
LANGUAGE plpgsql SET DateStyle = ISO SET extra_float_digits = 1 AS $$
DECLARE
    whole constant jsonb := tsindex._index(index_name);
    state constant jsonb := tsindex._with_channels(whole, options.channels);
    kind constant text := state #>> '{source,time_kind}';
    saved jsonb;
BEGIN
    PERFORM tsindex._check_privilege('record', 'add a pattern');
    IF octet_length(pattern_name) BETWEEN 1 AND 200 IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', 'a pattern''s name has 1 to 200 bytes', 'choose another name');
    ELSIF options.max_distance IS NULL THEN
        PERFORM tsindex._fail('22023', 'a pattern needs a max_distance', 'search for it first, to see what is near');
    ELSIF NOT tsindex._may_record((state ->> 'id')::uuid) THEN
        PERFORM tsindex._fail('42501', format('role "%s" may not add patterns to index "%s"', current_user, index_name),
                              'a pattern searches every row, so use a role that can read them all');
    ELSIF array_length(query, 2) > jsonb_array_length(state -> 'compared') AND tsindex._awaits_shape(state) THEN
        PERFORM tsindex._fail('22023', 'the table has no array yet to show how many channels there are',
                              'add the pattern after the first row, or give the index a scale for each channel');
    END IF;
    IF kind = 'timestamptz' AND num_nonnulls(options.starts_between, options.weekdays) > 0 THEN
        options.timezone := coalesce(options.timezone, current_setting('TimeZone'));
    END IF;
    options := tsindex._normalised_options(options);
    -- These are the checks of a search, so that a refresh does not meet a pattern that it cannot search for.
    query := tsindex._compared_columns(state, query);
    PERFORM tsindex._check_at_least('max_distance', options.max_distance, 0),
            tsindex._as_metric(coalesce(array_length(query, 2), 1), options.radius, options.band, options.slope,
                               options.p, options.weights),
            tsindex._rows_apart(state, array_length(query, 1), options.overlap),
            tsindex._allowed_starts_sql(state, options),
            tsindex._check_order(tsindex._given_ticks(options.since, 'since', kind),
                                 tsindex._given_ticks(options.until, 'until', kind), 'since is after until');
    -- The options must mean the same to any later session, and after the index has gained a channel.
    options.among := array_remove(tsindex._given_keys(state, options.among), NULL);
    options.since := tsindex._given_time(options.since, 'since', kind);
    options.until := tsindex._given_time(options.until, 'until', kind);
    IF kind = 'timestamptz' THEN
        options.since := (options.since::timestamptz AT TIME ZONE 'UTC')::text || '+00';
        options.until := (options.until::timestamptz AT TIME ZONE 'UTC')::text || '+00';
    END IF;
    options.channels := coalesce(options.channels, tsindex._channel_names(state));
    saved := jsonb_strip_nulls(to_jsonb(options));
    IF EXISTS (SELECT FROM tsindex._patterns p WHERE index_id = (state ->> 'id')::uuid AND name = pattern_name
               AND (p.query, p.options) <> (_add_pattern.query, saved)) THEN
        PERFORM tsindex._fail('42710', format('index "%s" already has another pattern "%s"', index_name, pattern_name),
                              'drop it, or choose another name');
    END IF;
    INSERT INTO tsindex._patterns (index_id, name, query, options, deviations)
    VALUES ((state ->> 'id')::uuid, pattern_name, query, saved, tsindex._deviations_to_keep(whole))
    ON CONFLICT DO NOTHING;
END $$;
COMMENT ON FUNCTION tsindex._add_pattern IS 'Checks and saves a pattern, unless the very same one is there already.';

CREATE OR REPLACE FUNCTION tsindex.add_pattern(
    index_name text, name text, query float8[], max_distance float8, radius bigint DEFAULT NULL,
    band text DEFAULT NULL, slope float8 DEFAULT NULL, p float8 DEFAULT NULL, weights float8[] DEFAULT NULL,
    among text[] DEFAULT NULL, since anycompatible DEFAULT NULL, until anycompatible DEFAULT NULL,
    starts_between text[] DEFAULT NULL, weekdays integer[] DEFAULT NULL, timezone text DEFAULT NULL,
    channels text[] DEFAULT NULL, overlap float8 DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET DateStyle = ISO SET extra_float_digits = 1 AS $$
BEGIN
    PERFORM tsindex._add_pattern(index_name, name, query, ROW(
        NULL, max_distance, radius, band, slope, p, weights, among, since::text, until::text, NULL, starts_between,
        weekdays, timezone, channels, overlap));
END $$;
COMMENT ON FUNCTION tsindex.add_pattern IS
    'Saves a search. From the next refresh on, tsindex.occurrences has its matches within max_distance.';

CREATE OR REPLACE FUNCTION tsindex.drop_pattern(index_name text, name text, if_exists boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    owner_id constant uuid := tsindex._index(index_name) ->> 'id';
BEGIN
    PERFORM tsindex._check_privilege('record', 'drop a pattern');
    DELETE FROM tsindex._patterns p WHERE index_id = owner_id AND p.name = drop_pattern.name;
    IF NOT (FOUND OR if_exists) THEN
        PERFORM tsindex._fail('42704', format('index "%s" has no pattern "%s"', index_name, name),
                              'the view tsindex.patterns lists them');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.drop_pattern IS 'Drops a standing pattern and its occurrences.';
