-- Declaring and dropping models. The next refresh fits a new model, so declaring one needs no Python.

CREATE OR REPLACE FUNCTION tsindex._option_rules() RETURNS TABLE (name text, requirement text, condition text)
LANGUAGE sql IMMUTABLE AS $$
    VALUES ('seasonal', 'true or false', '@.type() == "boolean"'),
           ('monitor', 'true or false', '@.type() == "boolean"'),
           ('component', 'recursive or matrix', '@ == "recursive" || @ == "matrix"'),
           ('empty', 'zero or missing', '@.type() == "null" || @ == "zero" || @ == "missing"'),
           ('holidays', 'a list of dates such as 2024-12-25, or of countries such as US or GB-ENG',
            '@.type() == "array" && !exists(@[*] ? (@.type() != "string" || !(
                 @ like_regex "^[A-Za-z]{2,3}(-.+)?$" || @ like_regex "^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
                 && !((@.datetime("YYYY-MM-DD") == @.datetime()) is unknown))))'),
           ('terms', 'a list of names of terms, such as level and parents',
            '@.type() == "null" || @.type() == "array" && @.size() > 0 && !exists(@[*] ? (@.type() != "string"))'),
           ('bounds', 'a lower and a higher number, either of which may be null',
            '@.type() == "null" || @.type() == "array" && @.size() == 2
             && !exists(@[*] ? (@.type() != "null" && (@.type() != "number" || @.abs() > 1e300)))
             && (@[0] == null || @[1] == null || @[0] < @[1])'),
           ('period', 'a whole number from 2 to 10000', '@ == null || @ >= 2 && @ <= 10000 && @ == @.floor()'),
           ('hops', 'a whole number from 0 to 32', '@ >= 0 && @ <= 32 && @ == @.floor()'),
           ('predictor_spline', '0 or a whole number from 4 to 24', '@ == 0 || @ >= 4 && @ <= 24 && @ == @.floor()'),
           ('share_spline', '0 or a whole number from 4 to 24', '@ == 0 || @ >= 4 && @ <= 24 && @ == @.floor()'),
           ('discount', 'a number above 0.5 and at most 1', '@ > 0.5 && @ <= 1'),
           ('variance_discount', 'a number above 0.75 and at most 1', '@ > 0.75 && @ <= 1'),
           ('tail_dof', 'a number above 2', '@ > 2 && @ < 1e300'),
           ('alert_threshold', 'a number above 0', '@ > 0 && @ < 1e300')
$$;
COMMENT ON FUNCTION tsindex._option_rules IS
    'Lists what each option of a model must be, in words and as a JSON path. The Python package has the defaults.';

CREATE OR REPLACE FUNCTION tsindex._terms() RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY['level', 'trend', 'parents', 'grandparent', 'known', 'baseline', 'average', 'pooled', 'lagged_parents',
             'lags', 'predictors', 'neighbours', 'daily', 'weekly', 'yearly', 'period', 'holidays'];
COMMENT ON FUNCTION tsindex._terms IS 'Lists the terms that a model may name, as TERM_NAMES does in Python.';

CREATE OR REPLACE FUNCTION tsindex._check_options(options jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hint constant text := 'besides the arguments of create_model, the settings are '
                          || (SELECT string_agg(name, ', ' ORDER BY name) FROM tsindex._option_rules());
BEGIN
    IF jsonb_typeof(options) <> 'object' THEN
        PERFORM tsindex._fail('22023', format('options must be a JSON object, got %s', options), hint);
    END IF;
    PERFORM tsindex._fail('22023', format('unknown model setting %L', key), hint)
    FROM jsonb_object_keys(options) key WHERE key NOT IN (SELECT name FROM tsindex._option_rules());
    PERFORM tsindex._fail('22023', format('%s must be %s, got %s', key, requirement, value),
                          'leave it out for the default')
    FROM jsonb_each(options) JOIN tsindex._option_rules() ON name = key
    WHERE NOT jsonb_path_exists(value, format('strict $ ? (%s)', condition)::jsonpath);
    PERFORM tsindex._fail('22023', format('unknown term %L', term),
                          'choose from ' || array_to_string(tsindex._terms(), ', '))
    FROM jsonb_array_elements_text(nullif(options -> 'terms', 'null')) term WHERE term <> ALL (tsindex._terms());
END $$;
COMMENT ON FUNCTION tsindex._check_options IS 'Refuses an option of a model that is unknown or impossible.';

CREATE OR REPLACE FUNCTION tsindex._aggregates() RETURNS text[]
LANGUAGE sql IMMUTABLE RETURN ARRAY['mean', 'sum', 'min', 'max', 'last', 'increase'];
COMMENT ON FUNCTION tsindex._aggregates IS 'Lists the ways in which the readings in a bucket can be combined.';

CREATE OR REPLACE FUNCTION tsindex._check_aggregate(aggregate text, options jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM tsindex._check_choice('aggregate', aggregate, tsindex._aggregates());
    IF options ->> 'empty' = 'zero' AND aggregate <> 'sum' THEN
        PERFORM tsindex._fail('22023', 'an empty bucket can be zero only in a sum', 'set aggregate to sum');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_aggregate IS 'Refuses an aggregate that is unknown, or does not suit the options.';

CREATE OR REPLACE FUNCTION tsindex._checked_model(
    model tsindex._models, relation regclass, series text[], time_column text) RETURNS tsindex._models
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    used constant text[] := series || time_column || model.target || model.predictors || model.known;
    learns constant boolean := model.edges = '"learn"';
    zone text := 'UTC';
BEGIN
    -- Listing the zones is slow, and a server may have none.
    IF upper(model.timezone) IS DISTINCT FROM zone THEN
        SELECT min(name) INTO zone FROM pg_timezone_names WHERE lower(name) = lower(model.timezone);
    END IF;
    IF time_column IS NULL OR cardinality(model.target) = 0 THEN
        PERFORM tsindex._fail('22023', 'a model needs a time column and a target',
                              'name the column of times and the one to forecast');
    ELSIF cardinality(model.target) > 1 AND series <> '{}' THEN
        PERFORM tsindex._fail('22023', format('a table with a series column has one target, got %s', model.target),
                              'give the others as predictors, or leave out series if each column is a series');
    ELSIF (SELECT count(DISTINCT name) FROM unnest(used) name) < cardinality(used) THEN
        PERFORM tsindex._fail('22023', format('a column is named twice in %s', used),
                              'use each as series, time, target, predictor or known, once');
    ELSIF (model.horizon >= 1) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('horizon must be a whole number of at least 1, got %s', model.horizon),
                              'it counts steps');
    ELSIF (model.level > 0 AND model.level < 1) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('level must be between 0 and 1, got %s', model.level),
                              'write 95% as 0.95');
    ELSIF zone IS NULL THEN
        PERFORM tsindex._fail('22023', format('unknown timezone "%s"', model.timezone),
                              'use a name such as Europe/London');
    ELSIF learns AND model.groups <> '[]' THEN
        PERFORM tsindex._fail('22023', 'groups cannot be given when the edges are learned', 'they are learned too');
    END IF;
    model.timezone := zone;
    IF jsonb_typeof(model.options -> 'holidays') = 'string' THEN
        model.options := jsonb_set(model.options, '{holidays}', jsonb_build_array(model.options -> 'holidays'));
    END IF;
    PERFORM tsindex._check_limit('horizon', model.horizon, 10000),
            tsindex._check_limit('predictors', cardinality(model.predictors), 16),
            tsindex._check_limit('known columns', cardinality(model.known), 16),
            tsindex._check_aggregate(coalesce(model.aggregate, 'mean'), model.options),
            tsindex._check_options(model.options);
    PERFORM tsindex._refuse_unclear_lengths(model.step, model.lateness, model.replay, model.keep),
            tsindex._ticks('keep', model.keep, 'timestamp');

    SELECT CASE WHEN learns THEN model.edges ELSE graph.edges END, graph.groups, graph.totals, graph.neighbours
    INTO model.edges, model.groups, model.totals, model.neighbours
    FROM tsindex._checked_graph(relation, series, model.target, CASE WHEN learns THEN '[]' ELSE model.edges END,
                                model.groups, model.totals, model.neighbours) graph;
    RETURN model;
END $$;
COMMENT ON FUNCTION tsindex._checked_model IS 'Checks the settings of a model, and returns them as they are stored.';

CREATE OR REPLACE FUNCTION tsindex._check_against_table(model tsindex._models) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own constant jsonb := (SELECT tsindex._describe_watch(w) FROM tsindex._watches w WHERE id = model.watch);
    known constant jsonb := (SELECT tsindex._describe_watch(w) FROM tsindex._watches w WHERE id = model.known_watch);
    time_kind constant text := own ->> 'time_kind';
BEGIN
    PERFORM tsindex._step(model.step, time_kind), tsindex._lateness(model.lateness, time_kind),
            tsindex._ticks('replay', model.replay, time_kind);
    IF known ->> 'time_kind' <> time_kind AND NOT ARRAY[known ->> 'time_kind', time_kind] <@ '{date, timestamp}' THEN
        PERFORM tsindex._fail('42804', format('the times are %s values in table %s, but %s values in table %s',
                                              time_kind, own ->> 'table', known ->> 'time_kind', known ->> 'table'),
                              'give both columns the same type');
    ELSIF model.options -> 'holidays' <> '[]' AND time_kind NOT IN ('date', 'timestamp', 'timestamptz') THEN
        PERFORM tsindex._fail('22023', 'holidays need a calendar, but the time column holds numbers',
                              'give a time_unit, or load the column with a time_format such as "excel"');
    ELSIF model.edges = '"learn"'
          AND (SELECT derivation ? 'row_security' FROM tsindex._watches WHERE id = model.watch) THEN
        PERFORM tsindex._fail('22023', 'a learned edge could let one tenant''s readings move another''s forecasts',
                              'learn the graph first, and give only the edges that tenants may share');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_against_table IS
    'Refuses settings that do not suit a model''s time column or its tenants.';

-- This function has no SET clause, so that it finds the names in expressions on the caller's search path.
CREATE OR REPLACE FUNCTION tsindex._watch_columns(
    watch_id integer, relation regclass, series text[], time_column text, columns text[], read_settings jsonb)
RETURNS integer
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    derivation constant jsonb := tsindex._derivation(
        relation, columns, nullif(read_settings -> 'expressions', 'null'), read_settings ->> 'where',
        read_settings ->> 'metric', read_settings ->> 'value', read_settings ->> 'time_unit',
        read_settings ->> 'row_security');
BEGIN
    PERFORM tsindex._describe(relation, series, time_column, columns, NULL, derivation);
    -- A new watch locks the table against writers, so one that is there is changed. Everything then counts as unseen.
    UPDATE tsindex._watches w
    SET columns = columns, derivation = derivation, fingerprint = NULL, members = '{"untracked 0": "(,)"}',
        used = tsindex._used_columns(series, time_column, columns, derivation)
    WHERE w.id = watch_id AND w.relation = relation AND w.series = series;
    RETURN CASE WHEN FOUND THEN watch_id ELSE tsindex._watch(relation, series, time_column, columns, derivation) END;
END $$;
COMMENT ON FUNCTION tsindex._watch_columns IS
    'Checks some columns of a table and follows them, with the given watch if that is over the same table. '
    'read_settings says how to read them: expressions, where, metric, value, time_unit and row_security.';

CREATE OR REPLACE FUNCTION tsindex._with_watches(
    model tsindex._models, relation regclass, series text[], time_column text, known_table regclass,
    read_settings jsonb)
RETURNS tsindex._models
LANGUAGE plpgsql AS $$
DECLARE
    expressions constant jsonb := read_settings -> 'expressions';
    known_series text[];
BEGIN
    IF known_table IS NULL THEN
        model.known_watch := NULL;
        model.watch := tsindex._watch_columns(model.watch, relation, series, time_column,
                                              model.target || model.predictors || model.known, read_settings);
        RETURN model;
    ELSIF model.known = '{}' THEN
        PERFORM tsindex._fail('22023', 'known_table is given, but no known columns', 'name them in known');
    END IF;
    model.watch := tsindex._watch_columns(
        model.watch, relation, series, time_column, model.target || model.predictors,
        read_settings || pg_catalog.jsonb_build_object('expressions', nullif(expressions, 'null') - model.known));
    -- The table of known values has some or none of the series columns, and series that agree in those share its rows.
    known_series := ARRAY(
        SELECT name FROM pg_catalog.unnest(series) WITH ORDINALITY s(name, place)
        JOIN pg_catalog.pg_attribute ON attrelid = known_table AND attname = name AND attnum > 0 ORDER BY place);
    model.known_watch := tsindex._watch_columns(
        model.known_watch, known_table, known_series, time_column, model.known,
        pg_catalog.jsonb_build_object('expressions', nullif(expressions, 'null') - (model.target || model.predictors),
                                      'time_unit', read_settings -> 'time_unit',
                                      'row_security',
                                      CASE WHEN known_series = series THEN read_settings -> 'row_security' END));
    RETURN model;
END $$;
COMMENT ON FUNCTION tsindex._with_watches IS
    'Follows a model''s table and any table of known values. Returns the model with the ids of those watches.';

CREATE OR REPLACE FUNCTION tsindex._is_declared(
    model tsindex._models, relation regclass, series text[], time_column text, known_table regclass,
    read_settings jsonb)
RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted constant jsonb := to_jsonb(model) || read_settings || jsonb_build_object(
        'table_name', relation, 'series', series, 'time_column', time_column, 'known_table', known_table,
        'aggregate', coalesce(model.aggregate, 'mean'));
BEGIN
    -- The upgrade from format 1 takes a keep of 7 days for the default, which it then was.
    RETURN (SELECT every(setting.value = wanted -> setting.key
                         OR (setting.key, m.keep IS NULL, model.keep) IS NOT DISTINCT FROM ('keep', true, '7 days'))
            FROM tsindex.models m, jsonb_each(to_jsonb(m)) setting WHERE m.name = model.name) IS TRUE;
END $$;
COMMENT ON FUNCTION tsindex._is_declared IS 'Tells whether a model exists with this name and these checked settings.';

-- This function has no SET clause, so that it finds tables on the caller's search path.
CREATE OR REPLACE FUNCTION tsindex.create_model(
    name text, table_name text, series text DEFAULT NULL, time_column text DEFAULT NULL, target text DEFAULT NULL,
    step text DEFAULT NULL, edges jsonb DEFAULT '[]', groups jsonb DEFAULT '[]', predictors text[] DEFAULT '{}',
    totals jsonb DEFAULT '{}', timezone text DEFAULT 'UTC', horizon integer DEFAULT 12, aggregate text DEFAULT NULL,
    lateness text DEFAULT NULL, replay text DEFAULT NULL, keep text DEFAULT NULL, level float8 DEFAULT 0.95,
    options jsonb DEFAULT '{}', known text[] DEFAULT '{}', known_table text DEFAULT NULL, neighbours jsonb DEFAULT '[]',
    expressions jsonb DEFAULT NULL, "where" text DEFAULT NULL, metric text DEFAULT NULL, value text DEFAULT NULL,
    time_unit text DEFAULT NULL, row_security text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relation constant regclass := tsindex._table(table_name);
    known_relation constant regclass := nullif(tsindex._table(coalesce(known_table, table_name)), relation);
    read_settings constant jsonb := pg_catalog.jsonb_build_object(
        'expressions', nullif(expressions, '{}'), 'where', "where", 'metric', metric, 'value', value,
        'time_unit', time_unit, 'row_security', row_security);
    series_columns constant text[] := tsindex._column_names(relation, series);
    model tsindex._models;
BEGIN
    PERFORM tsindex._check_owner('create a model');
    PERFORM tsindex._lock_name('model', name);
    model.name := name;
    model.id := pg_catalog.gen_random_uuid();
    model.target := tsindex._column_names(relation, target);
    model.predictors := coalesce(predictors, '{}');
    model.step := step;
    model.aggregate := aggregate;
    model.timezone := timezone;
    model.horizon := horizon;
    model.level := level;
    model.lateness := lateness;
    model.replay := replay;
    model.keep := keep;
    model.edges := coalesce(edges, '[]');
    model.groups := coalesce(groups, '[]');
    model.totals := coalesce(totals, '{}');
    model.options := coalesce(options, '{}');
    model.known := coalesce(known, '{}');
    model.neighbours := coalesce(neighbours, '[]');
    model := tsindex._checked_model(model, relation, series_columns, time_column);
    IF tsindex._is_declared(model, relation, series_columns, time_column, known_relation, read_settings) THEN
        RETURN;
    END IF;
    -- A model that has outlived its table can never be refreshed again, so it gives up its name.
    PERFORM tsindex.drop_model(m.name) FROM tsindex.models m
    WHERE m.name = model.name AND NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = m.table_name);
    PERFORM tsindex._check_name('model', name, EXISTS (SELECT FROM tsindex.models m WHERE m.name = model.name));
    PERFORM tsindex._check_time_unit(relation, time_column, time_unit);
    model := tsindex._with_watches(model, relation, series_columns, time_column, known_relation, read_settings);
    PERFORM tsindex._check_against_table(model);
    INSERT INTO tsindex._models SELECT model.*;
END $$;
COMMENT ON FUNCTION tsindex.create_model IS
    'Declares a forecast model over a table, unless the very same one exists. The next refresh fits it. Several series '
    'or target columns are written as ''{a,b}''.';

CREATE OR REPLACE FUNCTION tsindex.drop_model(name text, if_exists boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    dropped tsindex._models;
BEGIN
    PERFORM tsindex._check_owner('drop a model');
    -- This waits for a refresh and deletes the model's rows before the table is locked, so writers do not wait too.
    DELETE FROM tsindex._models m WHERE m.name = drop_model.name RETURNING * INTO dropped;
    IF FOUND THEN
        PERFORM tsindex._unwatch(watch) FROM (VALUES (dropped.watch), (dropped.known_watch)) w(watch)
        WHERE watch IS NOT NULL;
    ELSIF NOT if_exists THEN
        PERFORM tsindex._readable_model(name);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.drop_model IS
    'Drops a model with its forecasts, alerts and events. The table under it keeps its rows.';
