-- Changing a model's settings without losing its forecasts, alerts, events or learning.
--
-- This only records the new settings, beside those that the state was fitted with. Forecasts go on from that state
-- until the next refresh converts it.

CREATE OR REPLACE FUNCTION tsindex._altered_settings(current jsonb, given jsonb, reset text[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    defaults constant jsonb := '{"step": null, "edges": [], "groups": [], "predictors": [], "totals": {},
        "timezone": "UTC", "horizon": 12, "aggregate": null, "lateness": null, "replay": null, "keep": null,
        "level": 0.95, "options": {}, "known": [], "known_table": null, "neighbours": [], "expressions": null,
        "where": null, "metric": null, "value": null, "row_security": null}';
    altered jsonb;
    kept_expressions jsonb;
BEGIN
    PERFORM tsindex._fail('22023', format('unknown model setting %L', setting), 'reset takes the names of settings')
    FROM unnest(reset) setting
    WHERE NOT defaults ? setting AND setting NOT IN (SELECT name FROM tsindex._option_rules());
    PERFORM tsindex._check_options(given -> 'options') WHERE jsonb_typeof(given -> 'options') NOT IN ('object', 'null');
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO given FROM jsonb_each(given) WHERE value <> 'null';
    SELECT current || coalesce(jsonb_object_agg(key, value), '{}') INTO current
    FROM jsonb_each(defaults) WHERE key = ANY (reset);

    altered := current || given;
    -- A column keeps its expression unless the setting that lists it is given again.
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO kept_expressions
    FROM jsonb_each(nullif(current -> 'expressions', 'null')), unnest('{target, predictors, known}'::text[]) setting
    WHERE current -> setting ? key AND NOT given ? setting;
    RETURN altered || jsonb_build_object(
        'options', ((current -> 'options') - reset) || coalesce(given -> 'options', '{}'),
        'expressions', nullif(kept_expressions || coalesce(given -> 'expressions', '{}'), '{}'),
        'known_table', CASE WHEN altered -> 'known' <> '[]' OR given ? 'known_table' THEN altered -> 'known_table' END);
END $$;
COMMENT ON FUNCTION tsindex._altered_settings IS
    'Applies the given settings, and the defaults of those in reset, to the current settings of a model.';

-- This function has no SET clause, so that it finds tables and the names in expressions on the caller's search path.
CREATE OR REPLACE FUNCTION tsindex._alter_model(model_name text, given jsonb, reset text[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    old tsindex._models;
    new tsindex._models;
    watched tsindex._watches;
    current jsonb;
    altered jsonb;
    old_reading jsonb;
    is_retyped boolean;
BEGIN
    PERFORM tsindex._check_owner('alter a model');
    -- This waits for a refresh that is under way.
    SELECT * INTO old FROM tsindex._models WHERE name = model_name FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM tsindex._readable_model(model_name);
    END IF;
    PERFORM tsindex._follow_renames(old.watch, given);
    given := given - '{series, time_column}'::text[];
    SELECT * INTO old FROM tsindex._models WHERE name = model_name;
    SELECT * INTO watched FROM tsindex._watches WHERE id = old.watch;
    SELECT to_jsonb(m) || jsonb_build_object('aggregate', old.aggregate, 'known_table', m.known_table::oid)
    INTO current FROM tsindex.models m WHERE name = model_name;
    altered := tsindex._altered_settings(current, given || jsonb_build_object(
        'target', nullif(tsindex._column_names(watched.relation, given ->> 'target'), '{}'),
        'known_table', CASE WHEN given ->> 'known_table' IS NOT NULL
                            THEN tsindex._table(given ->> 'known_table')::oid END), reset);
    is_retyped := tsindex._has_retyped_inputs(old.watch, old.known_watch);
    IF altered = current AND NOT is_retyped THEN
        RETURN NULL;
    END IF;
    SELECT jsonb_build_object('watches', jsonb_agg(jsonb_build_object('relation', relation::oid, 'used', used)),
                              'derivation', watched.derivation,
                              'known_derivation', (SELECT derivation FROM tsindex._watches WHERE id = old.known_watch))
    INTO old_reading FROM tsindex._watches WHERE id IN (old.watch, old.known_watch);

    new := tsindex._checked_model(jsonb_populate_record(old, altered), watched.relation, watched.series,
                                  watched.time_column);
    IF EXISTS (SELECT FROM unnest(ARRAY['target', 'predictors', 'known', 'known_table', 'expressions', 'where',
                                        'metric', 'value', 'row_security']) setting
               WHERE altered -> setting <> current -> setting) OR is_retyped THEN
        new := tsindex._with_watches(new, watched.relation, watched.series, watched.time_column,
                                     nullif((altered ->> 'known_table')::oid, watched.relation), altered);
        PERFORM tsindex._drop_unused_expressions();
    END IF;
    PERFORM tsindex._check_against_table(new);
    UPDATE tsindex._models
    SET (target, predictors, step, aggregate, timezone, horizon, level, lateness, replay, keep, edges, groups, totals,
         options, known, known_watch, neighbours)
      = (new.target, new.predictors, new.step, new.aggregate, new.timezone, new.horizon, new.level, new.lateness,
         new.replay, new.keep, new.edges, new.groups, new.totals, new.options, new.known, new.known_watch,
         new.neighbours),
        fitted_as = coalesce(old.fitted_as, to_jsonb(old) || old_reading)
    WHERE name = model_name;
    -- The forecasts of a former target stay, and must not be shown to a role that may read only the new one.
    IF new.target <> old.target OR altered -> 'value' <> current -> 'value' OR EXISTS (
        SELECT FROM unnest(old.target) forecast
        WHERE altered -> 'expressions' -> forecast IS DISTINCT FROM current -> 'expressions' -> forecast)
    THEN
        UPDATE tsindex._issues SET former_columns = watched.used WHERE model = old.id AND former_columns IS NULL;
        UPDATE tsindex._models SET fitted_as = jsonb_build_object('former_columns', watched.used::text) || fitted_as
        WHERE id = old.id;
    END IF;
    RETURN nullif(old.known_watch, new.known_watch);
END $$;
COMMENT ON FUNCTION tsindex._alter_model IS
    'Checks and records the changed settings of a model. Returns any watch that it no longer needs. Removing that '
    'locks its table, so the caller does it last.';

CREATE OR REPLACE FUNCTION tsindex.alter_model(
    name text, target text DEFAULT NULL, step text DEFAULT NULL, edges jsonb DEFAULT NULL, groups jsonb DEFAULT NULL,
    predictors text[] DEFAULT NULL, totals jsonb DEFAULT NULL, timezone text DEFAULT NULL, horizon integer DEFAULT NULL,
    aggregate text DEFAULT NULL, lateness text DEFAULT NULL, replay text DEFAULT NULL, keep text DEFAULT NULL,
    level float8 DEFAULT NULL, options jsonb DEFAULT NULL, known text[] DEFAULT NULL, known_table text DEFAULT NULL,
    neighbours jsonb DEFAULT NULL, expressions jsonb DEFAULT NULL, "where" text DEFAULT NULL, metric text DEFAULT NULL,
    value text DEFAULT NULL, row_security text DEFAULT NULL, series text DEFAULT NULL, time_column text DEFAULT NULL,
    reset text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tsindex._unwatch(unused) FROM tsindex._alter_model(name, jsonb_build_object(
        'target', target, 'step', step, 'edges', edges, 'groups', groups, 'predictors', predictors, 'totals', totals,
        'timezone', timezone, 'horizon', horizon, 'aggregate', aggregate, 'lateness', lateness, 'replay', replay,
        'keep', keep, 'level', level, 'options', options, 'known', known, 'known_table', known_table,
        'neighbours', neighbours, 'expressions', expressions, 'where', "where", 'metric', metric, 'value', value,
        'row_security', row_security, 'series', series, 'time_column', time_column), coalesce(reset, '{}')) unused
    WHERE unused IS NOT NULL;
END $$;
COMMENT ON FUNCTION tsindex.alter_model IS
    'Changes the given settings of a model, and returns those named in reset to their defaults. The entries of options '
    'are added to the model''s own. The next refresh applies the change. series and time_column take only the new '
    'names of renamed columns.';
