-- Declaring and dropping models. A new model is one in which everything has changed, so this needs no Python.

CREATE OR REPLACE FUNCTION tsindex._check_options(options jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- What each setting must be, and the same as a JSON path. The defaults are in tsindex.forecasting.adaptive.Settings.
    rules constant jsonb := '{
        "seasonal": ["true or false", "@.type() == \"boolean\""],
        "monitor": ["true or false", "@.type() == \"boolean\""],
        "component": ["recursive or matrix", "@ == \"recursive\" || @ == \"matrix\""],
        "holidays": ["a list of dates such as 2024-12-25",
                     "@.type() == \"array\" && !exists(@[*] ? (!(@ like_regex \"^[0-9]{4}-[0-9]{2}-[0-9]{2}$\") || (@.datetime(\"YYYY-MM-DD\") == @.datetime()) is unknown))"],
        "period": ["a whole number from 2 to 10000", "@ == null || @ >= 2 && @ <= 10000 && @ == @.floor()"],
        "hops": ["a whole number from 0 to 32", "@ >= 0 && @ <= 32 && @ == @.floor()"],
        "predictor_spline": ["0 or a whole number from 4 to 24", "@ == 0 || @ >= 4 && @ <= 24 && @ == @.floor()"],
        "share_spline": ["0 or a whole number from 4 to 24", "@ == 0 || @ >= 4 && @ <= 24 && @ == @.floor()"],
        "discount": ["a number above 0.5 and at most 1", "@ > 0.5 && @ <= 1"],
        "variance_discount": ["a number above 0.75 and at most 1", "@ > 0.75 && @ <= 1"],
        "tail_dof": ["a number above 2", "@ > 2 && @ < 1e300"],
        "alert_threshold": ["a number above 0", "@ > 0 && @ < 1e300"]}';
    known constant text := 'the settings are ' || (SELECT string_agg(name, ', ' ORDER BY name) FROM jsonb_object_keys(rules) name);
BEGIN
    PERFORM tsindex._fail('22023', format('options must be a JSON object, got %s', options), known) WHERE jsonb_typeof(options) <> 'object';
    PERFORM tsindex._fail('22023', format('unknown model setting %L', name), known) FROM jsonb_object_keys(options) name WHERE NOT rules ? name;
    PERFORM tsindex._fail('22023', format('%s must be %s, got %s', key, rules -> key ->> 0, value), 'leave it out for the default')
    FROM jsonb_each(options) WHERE NOT jsonb_path_exists(value, format('strict $ ? (%s)', rules -> key ->> 1)::jsonpath);
END $$;
COMMENT ON FUNCTION tsindex._check_options IS 'Refuses an unknown or impossible setting of a model.';

CREATE OR REPLACE FUNCTION tsindex._declare_model(model tsindex._models, relation regclass, series text[], time_column text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    used constant text[] := series || time_column || model.target || model.predictors;
    learns constant boolean := model.edges = '"learn"';
    zone constant text := CASE model.timezone WHEN 'UTC' THEN 'UTC'
                          ELSE (SELECT min(name) FROM pg_timezone_names WHERE lower(name) = lower(model.timezone)) END;
    kind text;
BEGIN
    IF octet_length(model.name) BETWEEN 1 AND 55 IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('a model name has 1 to 55 bytes, got "%s"', model.name), 'choose another name');
    ELSIF EXISTS (SELECT FROM tsindex._model_catalog WHERE name = model.name) THEN
        PERFORM tsindex._fail('42710', format('model "%s" already exists', model.name), 'drop it, or choose another name');
    ELSIF time_column IS NULL OR cardinality(model.target) = 0 THEN
        PERFORM tsindex._fail('22023', 'a model needs a time column and a target', 'name the column of times and the one to forecast');
    ELSIF cardinality(model.target) > 1 AND series <> '{}' THEN
        PERFORM tsindex._fail('22023', format('a table with a series column has one target, got %s', model.target),
                              'give the others as predictors, or leave out series if each column is a series');
    ELSIF (SELECT count(DISTINCT c) FROM unnest(used) c) < cardinality(used) THEN
        PERFORM tsindex._fail('22023', format('a column is named twice in %s', used), 'use each as series, time, target or predictor, once');
    ELSIF (model.horizon >= 1) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('horizon must be a whole number of at least 1, got %s', model.horizon), 'it counts steps');
    ELSIF (model.level > 0 AND model.level < 1) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('level must be between 0 and 1, got %s', model.level), 'write 95% as 0.95');
    ELSIF zone IS NULL THEN
        PERFORM tsindex._fail('22023', format('unknown timezone "%s"', model.timezone), 'use a name such as Europe/London');
    ELSIF learns AND model.groups <> '[]' THEN
        PERFORM tsindex._fail('22023', 'groups cannot be given when the edges are learned', 'they are learned too');
    END IF;
    PERFORM tsindex._check_limit('horizon', model.horizon, 10000), tsindex._check_limit('predictors', cardinality(model.predictors), 16),
            tsindex._check_choice('aggregate', model.aggregate, '{mean, sum}'), tsindex._check_options(model.options);
    kind := tsindex._describe(relation, series, time_column, model.target || model.predictors) ->> 'time_kind';
    PERFORM tsindex._step(model.step, kind), tsindex._lateness(model.lateness, kind),
            tsindex._ticks('replay', model.replay, kind), tsindex._ticks('keep', model.keep, 'timestamp');
    SELECT CASE WHEN learns THEN model.edges ELSE g.edges END, g.groups, g.totals INTO model.edges, model.groups, model.totals
    FROM tsindex._checked_graph(relation, series, model.target, CASE WHEN learns THEN '[]' ELSE model.edges END, model.groups, model.totals) g;
    model.id := gen_random_uuid();
    model.timezone := zone;
    model.watch := tsindex._watch(relation, series, time_column, model.target || model.predictors);
    INSERT INTO tsindex._models SELECT model.*;
END $$;
COMMENT ON FUNCTION tsindex._declare_model IS 'Checks the settings of a model and records it.';

CREATE OR REPLACE FUNCTION tsindex.create_model(
    name text, table_name text, series text DEFAULT NULL, time_column text DEFAULT NULL, target text DEFAULT NULL, step text DEFAULT NULL,
    edges jsonb DEFAULT '[]', groups jsonb DEFAULT '[]', predictors text[] DEFAULT '{}', totals jsonb DEFAULT '{}',
    timezone text DEFAULT 'UTC', horizon integer DEFAULT 12, aggregate text DEFAULT 'mean', lateness text DEFAULT NULL,
    replay text DEFAULT NULL, keep text DEFAULT '7 days', level float8 DEFAULT 0.95, options jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relation constant regclass := tsindex._table(table_name);
BEGIN
    PERFORM tsindex._declare_model(
        (name, NULL, NULL, tsindex._names(relation, target), coalesce(predictors, '{}'), step, aggregate, timezone, horizon, level,
         lateness, replay, coalesce(keep, '7 days'), coalesce(edges, '[]'), coalesce(groups, '[]'), coalesce(totals, '{}'),
         coalesce(options, '{}'), NULL, NULL)::tsindex._models,
        relation, tsindex._names(relation, series), time_column);
END $$;
COMMENT ON FUNCTION tsindex.create_model IS
    'Declares a forecast model over a table. The next refresh fits it. Several series or target columns are written ''{a,b}''.';

CREATE OR REPLACE FUNCTION tsindex.drop_model(name text, if_exists boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    watch_id integer;
BEGIN
    -- Waits for a refresh, and deletes the model's rows, before it locks the table, so that writers do not wait too.
    DELETE FROM tsindex._models m WHERE m.name = drop_model.name RETURNING watch INTO watch_id;
    IF watch_id IS NOT NULL THEN
        PERFORM tsindex._unwatch(watch_id);
    ELSIF NOT if_exists THEN
        PERFORM tsindex._readable_model(name);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.drop_model IS 'Drops a model with its forecasts, alerts and events. The table under it keeps its rows.';
