-- Declaring, altering and dropping indexes. A new index is one in which everything has changed, so this needs no
-- Python.

CREATE OR REPLACE FUNCTION tsindex._column_names(relation regclass, list text) RETURNS text[]
LANGUAGE sql STABLE
RETURN CASE WHEN list IS NULL THEN '{}'
            WHEN list LIKE '{%}' AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attname = list)
                THEN list::text[]
            ELSE ARRAY[list] END;
COMMENT ON FUNCTION tsindex._column_names IS 'Reads one column''s name, or several that are written as an array.';

CREATE OR REPLACE FUNCTION tsindex._refuse_repeats(index_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    source constant jsonb := tsindex._index(index_name) -> 'source';
    key text; repeated text;
BEGIN
    -- Channels may arrive on separate rows, so a time repeats only if one channel has two values for it.
    EXECUTE format('SELECT %s, %s::text FROM %s WHERE %s AND %s GROUP BY %s, %2$s HAVING greatest(%7$s) > 1 LIMIT 1',
                   source ->> 'key', source ->> 'time', source ->> 'rows', source ->> 'has_key', source ->> 'has_time',
                   source ->> 'grouping',
                   (SELECT string_agg(format('count(*) FILTER (WHERE abs(%s) < ''infinity'')', channel), ', ')
                    FROM jsonb_array_elements_text(source -> 'channels') channel))
    INTO key, repeated;
    IF repeated IS NOT NULL THEN
        PERFORM tsindex._fail('22023',
            format('time %s occurs more than once in %s', repeated,
                   CASE WHEN source -> 'key_kinds' = '[]' THEN 'table ' || (source ->> 'table')
                        ELSE format('series "%s"', key) END),
            -- Clocks go back in the small hours.
            CASE WHEN source ->> 'time_kind' = 'timestamp' AND repeated ~ ' 0[1-3]:'
                 THEN 'if the clocks went back then, give a step to average repeats; '
                      'otherwise give as series the columns that tell the series apart'
                 ELSE 'give as series the columns that tell the series apart, or a step to average repeats' END);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._refuse_repeats IS 'Raises an error if a time occurs twice in one series of an index.';

CREATE OR REPLACE FUNCTION tsindex._with_defaults(wanted tsindex.indexes) RETURNS tsindex.indexes
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    wanted.match_given := wanted.match IS NOT NULL;
    wanted.match := coalesce(wanted.match, 'series');
    wanted."normalize" := coalesce(wanted."normalize", (SELECT name FROM tsindex._normalisations() LIMIT 1));
    RETURN wanted;
END $$;
COMMENT ON FUNCTION tsindex._with_defaults IS 'Fills in the settings of an index that were left out.';

-- This function has no SET clause, so that it finds the names in expressions on the caller's search path.
CREATE OR REPLACE FUNCTION tsindex._derivation_of(wanted tsindex.indexes) RETURNS jsonb
LANGUAGE sql
RETURN tsindex._derivation(wanted.table_name, wanted.channels, wanted.expressions, wanted."where", wanted.metric,
                           wanted.value, wanted.time_unit, wanted.row_security);
COMMENT ON FUNCTION tsindex._derivation_of IS 'Checks and prepares the settings by which an index reads its table.';

CREATE OR REPLACE FUNCTION tsindex._check_index_columns(wanted tsindex.indexes, derivation jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    used constant text[] := wanted.series || array_remove(ARRAY[wanted.time_column], NULL) || wanted.channels;
BEGIN
    IF coalesce(cardinality(wanted.channels), 0) = 0 THEN
        PERFORM tsindex._fail('22023', 'no channels are given', 'name the columns that hold the readings');
    ELSIF (SELECT count(DISTINCT name) FROM unnest(used) name) < cardinality(used) THEN
        PERFORM tsindex._fail('22023', format('a column is named twice in %s', used),
                              'use each as series, time or channel, once');
    END IF;
    PERFORM tsindex._describe(wanted.table_name, wanted.series, wanted.time_column, wanted.channels, NULL, derivation);
    IF wanted.time_column IS NULL AND wanted.series = '{}' THEN
        PERFORM tsindex._fail('22023', 'a table with one array a row needs series',
                              'name the column that tells its rows apart');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_index_columns IS 'Refuses columns that cannot be indexed.';

CREATE OR REPLACE FUNCTION tsindex._width_of(wanted tsindex.indexes, derivation jsonb, stored integer) RETURNS integer
LANGUAGE sql STABLE
RETURN CASE WHEN wanted.time_column IS NULL THEN tsindex._array_width(
    wanted.table_name, wanted.channels, derivation,
    CASE WHEN wanted.scale IS NULL THEN stored
         ELSE nullif(greatest(cardinality(wanted.scale) / cardinality(wanted.channels), 1), 1) END) END;
COMMENT ON FUNCTION tsindex._width_of IS
    'The width of an index''s arrays, if they have two dimensions. While the table is empty, a scale may tell it.';

CREATE OR REPLACE FUNCTION tsindex._check_index_settings(wanted tsindex.indexes, width integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    time_column constant jsonb := tsindex._describe_time(wanted.table_name, wanted.time_column, wanted.time_unit);
    time_kind constant text := time_column ->> 'time_kind';
    step constant float8 := tsindex._ticks('step', wanted.step, time_kind);
    max_gap constant float8 := tsindex._ticks('max_gap', wanted.max_gap, time_kind);
    channels constant integer := cardinality(wanted.channels) * coalesce(width, 1);
BEGIN
    PERFORM tsindex._refuse_unclear_lengths(wanted.step, wanted.max_gap);
    PERFORM tsindex._check_choice('match', wanted.match, '{series, windows}');
    PERFORM tsindex._check_choice('normalize', wanted."normalize", ARRAY(SELECT name FROM tsindex._normalisations()));
    PERFORM tsindex._check_channel_count(channels);
    IF wanted.radius < 0 THEN
        PERFORM tsindex._fail('22023', format('radius must be a whole number of at least 0, got %s', wanted.radius),
                              'leave it out for a tenth of the length');
    END IF;
    PERFORM tsindex._check_step(wanted.step, step, 1e17, time_kind, concat('type ', time_column ->> 'time_type'));
    IF max_gap < step AND wanted.match = 'windows' THEN
        PERFORM tsindex._fail('22023',
            format('max_gap "%s" is shorter than step "%s", so no window could match', wanted.max_gap, wanted.step),
            'leave max_gap out, or make it at least one step');
    ELSIF wanted.scale IS NULL THEN
        RETURN;
    ELSIF NOT (SELECT uses_scale FROM tsindex._normalisations() WHERE name = wanted."normalize") THEN
        PERFORM tsindex._fail('22023', format('scale has no effect with normalize "%s"', wanted."normalize"),
                              'leave one of them out');
    ELSIF (array_dims(wanted.scale) = format('[1:%s]', channels)
           AND 0 < ALL (wanted.scale) AND 'infinity' > ALL (wanted.scale)) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023',
            format('scale must be a positive number for each of the %s channels, got %s', channels, wanted.scale),
            'list them in the order of the channels');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_index_settings IS 'Refuses settings that do not suit each other or the table.';

CREATE OR REPLACE FUNCTION tsindex._add_index(wanted tsindex.indexes, derivation jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    width integer;
BEGIN
    PERFORM tsindex._check_name('index', wanted.name, EXISTS (SELECT FROM tsindex.indexes WHERE name = wanted.name));
    PERFORM tsindex._check_index_columns(wanted, derivation);
    width := tsindex._width_of(wanted, derivation, NULL);
    PERFORM tsindex._check_index_settings(wanted, width);
    -- Without these settings, an index needs only the order of its times.
    PERFORM tsindex._check_time_unit(wanted.table_name, wanted.time_column, wanted.time_unit)
    WHERE wanted.time_column IS NOT NULL
      AND (num_nonnulls(wanted.time_unit, wanted.step) > 0 OR wanted.match = 'windows' AND wanted.max_gap IS NULL);
    INSERT INTO tsindex._indexes (name, watch, width, match, match_given, "normalize", radius, step, max_gap, scale)
    VALUES (wanted.name,
            tsindex._watch(wanted.table_name, wanted.series, wanted.time_column, wanted.channels, derivation), width,
            wanted.match, wanted.match_given, wanted."normalize", wanted.radius, wanted.step, wanted.max_gap,
            wanted.scale);
    PERFORM tsindex.retype_index(wanted.name);
END $$;
COMMENT ON FUNCTION tsindex._add_index IS 'Checks the settings of a new index, and records it.';

-- This function has no SET clause, so that it finds the names in expressions on the caller's search path.
CREATE OR REPLACE FUNCTION tsindex._declare_index(wanted tsindex.indexes) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tsindex._check_owner('create an index');
    PERFORM tsindex._lock_name('index', wanted.name);
    -- Format 1 did not record that match was left out.
    IF EXISTS (SELECT FROM tsindex.indexes i
               WHERE to_jsonb(i) IN (to_jsonb(wanted), to_jsonb(wanted) || '{"match_given": true}')) THEN
        RETURN false;
    END IF;
    -- An index that has outlived its table can never answer again, so it gives up its name.
    PERFORM tsindex.drop_index(name) FROM tsindex.indexes
    WHERE name = wanted.name AND NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = table_name);
    PERFORM tsindex._add_index(wanted, tsindex._derivation_of(wanted));
    RETURN true;
END $$;
COMMENT ON FUNCTION tsindex._declare_index IS 'Adds an index unless the very same one exists, and says whether it did.';

CREATE OR REPLACE FUNCTION tsindex.create_index(
    name text, table_name text, series text DEFAULT NULL, time_column text DEFAULT NULL, channels text[] DEFAULT NULL,
    match text DEFAULT NULL, "normalize" text DEFAULT NULL, radius integer DEFAULT NULL, step text DEFAULT NULL,
    max_gap text DEFAULT NULL, scale float8[] DEFAULT NULL, expressions jsonb DEFAULT NULL, "where" text DEFAULT NULL,
    metric text DEFAULT NULL, value text DEFAULT NULL, time_unit text DEFAULT NULL, row_security text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    relation constant regclass := tsindex._table(table_name);
    wanted constant tsindex.indexes := tsindex._with_defaults(ROW(
        name, relation, tsindex._column_names(relation, series), time_column, channels, match, "normalize", radius,
        step, max_gap, scale, NULL, expressions, "where", metric, value, time_unit, row_security));
BEGIN
    IF tsindex._declare_index(wanted) THEN
        PERFORM tsindex._refuse_repeats(name) WHERE step IS NULL;
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.create_index IS
    'Declares an index for searching a table by shape, unless the very same one exists. It answers at once, and is '
    'fast after the next refresh. Several series columns are written ''{a,b}''.';

-- This function has no SET clause, so that it finds the names in expressions on the caller's search path.
CREATE OR REPLACE FUNCTION tsindex._alter_index(index_name text, given jsonb, reset text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- These settings say how the table is read, and with the step they say what the index's rows are.
    source_settings constant text[] := '{channels, expressions, where, metric, value}';
    stored tsindex._indexes; old tsindex.indexes; new tsindex.indexes; changed text[]; new_derivation jsonb;
    new_width integer;
BEGIN
    PERFORM tsindex._check_owner('alter an index');
    -- This waits for a refresh that is under way.
    SELECT * INTO stored FROM tsindex._indexes WHERE name = index_name FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM tsindex._index(index_name);
    END IF;
    PERFORM tsindex._check_choice(
        'setting', setting, source_settings || '{match, normalize, radius, step, max_gap, scale, row_security}'::text[])
    FROM unnest(reset) setting;
    PERFORM tsindex._follow_renames(stored.watch, given);
    given := given - '{series, time_column}'::text[];
    SELECT * INTO old FROM tsindex.indexes WHERE name = index_name;
    new := old;
    new.match := CASE WHEN old.match_given THEN old.match END;
    -- Channels that are given again have only the expressions that are given with them.
    new.expressions := CASE WHEN given ->> 'channels' IS NULL THEN old.expressions END;
    new := tsindex._with_defaults(jsonb_populate_record(
        new, (SELECT coalesce(jsonb_object_agg(setting, NULL), '{}') FROM unnest(reset) setting)
             || jsonb_strip_nulls(given)));
    changed := ARRAY(SELECT key FROM jsonb_each(to_jsonb(new)) WHERE value <> to_jsonb(old) -> key);
    IF tsindex._has_retyped_inputs(stored.watch) THEN
        changed := changed || '{expressions}'::text[];
    END IF;
    IF changed = '{}' THEN
        RETURN;
    ELSIF changed && (source_settings || '{row_security}'::text[]) THEN
        new_derivation := tsindex._derivation_of(new);
        PERFORM tsindex._check_index_columns(new, new_derivation);
        UPDATE tsindex._watches
        SET columns = new.channels, derivation = new_derivation,
            used = tsindex._used_columns(series, time_column, new.channels, new_derivation)
        WHERE id = stored.watch;
        PERFORM tsindex._drop_unused_expressions();
    END IF;
    SELECT tsindex._width_of(new, derivation, stored.width) INTO new_width
    FROM tsindex._watches WHERE id = stored.watch;
    PERFORM tsindex._check_index_settings(new, new_width);

    IF changed && (source_settings || '{step}'::text[]) OR new_width IS DISTINCT FROM stored.width THEN
        -- The segments hold other rows, so searches read the table until the next refresh.
        DELETE FROM tsindex._segments WHERE index_id = stored.id;
        UPDATE tsindex._patterns SET deviations = NULL WHERE index_id = stored.id;
        stored.deviations := NULL;
        stored.measured_rows := NULL;
    ELSIF changed && '{match, max_gap}' OR new.match = 'series' AND changed && '{normalize, radius}' THEN
        -- The segments still serve, but their summaries or the index's problem may not.
        stored.measured_rows := NULL;
    END IF;
    UPDATE tsindex._indexes
    SET (match, match_given, "normalize", radius, step, max_gap, scale, width, deviations, measured_rows, version)
      = (new.match, new.match_given, new."normalize", new.radius, new.step, new.max_gap, new.scale, new_width,
         stored.deviations, stored.measured_rows, gen_random_uuid())
    WHERE id = stored.id;
    UPDATE tsindex._patterns SET is_examined = false, problem = NULL WHERE index_id = stored.id;
    IF new.step IS NULL AND old.step IS NOT NULL THEN
        PERFORM tsindex._refuse_repeats(index_name);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._alter_index IS 'Checks and records the changed settings of an index.';

CREATE OR REPLACE FUNCTION tsindex.alter_index(
    name text, channels text[] DEFAULT NULL, match text DEFAULT NULL, "normalize" text DEFAULT NULL,
    radius integer DEFAULT NULL, step text DEFAULT NULL, max_gap text DEFAULT NULL, scale float8[] DEFAULT NULL,
    expressions jsonb DEFAULT NULL, "where" text DEFAULT NULL, metric text DEFAULT NULL, value text DEFAULT NULL,
    row_security text DEFAULT NULL, series text DEFAULT NULL, time_column text DEFAULT NULL, reset text[] DEFAULT '{}')
RETURNS void
LANGUAGE plpgsql SET extra_float_digits = 1 AS $$
BEGIN
    PERFORM tsindex._alter_index(name, jsonb_build_object(
        'channels', channels, 'match', match, 'normalize', "normalize", 'radius', radius, 'step', step,
        'max_gap', max_gap, 'scale', scale, 'expressions', nullif(expressions, '{}'), 'where', "where",
        'metric', metric, 'value', value, 'row_security', row_security, 'series', series, 'time_column', time_column),
        reset);
END $$;
COMMENT ON FUNCTION tsindex.alter_index IS
    'Changes the given settings of an index, and returns those named in reset to their defaults. Its patterns, its '
    'own function and the views over that stay. Searches use the new settings at once. series and time_column take '
    'only the new names of renamed columns.';

CREATE OR REPLACE FUNCTION tsindex.drop_index(name text, if_exists boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    watch_id integer;
BEGIN
    PERFORM tsindex._check_owner('drop an index');
    watch_id := (SELECT watch FROM tsindex._indexes i WHERE i.name = drop_index.name);
    IF watch_id IS NOT NULL THEN
        -- This waits for a refresh before the table is locked, so that writers do not wait too.
        PERFORM FROM tsindex._indexes WHERE watch = watch_id FOR UPDATE;
        PERFORM tsindex._unwatch(watch_id);
    ELSIF NOT if_exists THEN
        PERFORM tsindex._index(name);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.drop_index IS 'Drops an index. The table under it keeps its rows.';
