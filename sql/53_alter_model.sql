-- Changing a model's settings without losing its forecasts, alerts, events or learning.
--
-- This only records the new settings, beside those that the state was fitted with. Forecasts go on from that state
-- until the next refresh converts it.

CREATE OR REPLACE FUNCTION tsindex._alter_model(model_name text, given jsonb, reset text[], known_table regclass)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    defaults constant jsonb := '{"step": null, "edges": [], "groups": [], "predictors": [], "totals": {},
        "timezone": "UTC", "horizon": 12, "aggregate": null, "lateness": null, "replay": null, "keep": "7 days",
        "level": 0.95, "options": {}, "known": [], "known_table": null, "neighbours": []}';
    old tsindex._models;
    new tsindex._models;
    watched tsindex._watches;
    old_known_table regclass;
    new_columns text[];
BEGIN
    -- This waits for a refresh that is under way.
    SELECT * INTO old FROM tsindex._models WHERE name = model_name FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM tsindex._readable_model(model_name);
    END IF;
    SELECT * INTO watched FROM tsindex._watches WHERE id = old.watch;
    SELECT relation INTO old_known_table FROM tsindex._watches WHERE id = old.known_watch;
    PERFORM tsindex._fail('22023', format('unknown model setting %L', setting), 'reset takes the names of settings')
    FROM unnest(reset) setting
    WHERE NOT defaults ? setting AND setting NOT IN (SELECT name FROM tsindex._option_rules());
    PERFORM tsindex._check_options(given -> 'options') WHERE jsonb_typeof(given -> 'options') <> 'object';

    new := jsonb_populate_record(old, (SELECT coalesce(jsonb_object_agg(key, value), '{}') FROM jsonb_each(defaults)
                                       WHERE key = ANY (reset)) || (given - 'options'));
    new.options := (new.options - reset) || coalesce(given -> 'options', '{}');
    IF new.known <> '{}' AND NOT 'known_table' = ANY (reset) THEN
        known_table := coalesce(known_table, old_known_table);
    END IF;
    known_table := nullif(known_table, watched.relation);
    new := tsindex._checked_model(new, watched.relation, watched.series, watched.time_column, known_table);

    IF (known_table, new.known) IS DISTINCT FROM (old_known_table, old.known) THEN
        new.known_watch := tsindex._watch_known(new, known_table, watched.series, watched.time_column);
    END IF;
    new_columns := tsindex._own_columns(new, known_table);
    UPDATE tsindex._watches w SET columns = new_columns, used = w.series || w.time_column || new_columns
    WHERE id = old.watch AND w.columns <> new_columns;
    IF new IS DISTINCT FROM old THEN
        new.fitted_as := coalesce(old.fitted_as, to_jsonb(old));
    END IF;
    UPDATE tsindex._models
    SET (target, predictors, step, aggregate, timezone, horizon, level, lateness, replay, keep, edges, groups, totals,
         options, known, known_watch, neighbours, fitted_as)
      = (new.target, new.predictors, new.step, new.aggregate, new.timezone, new.horizon, new.level, new.lateness,
         new.replay, new.keep, new.edges, new.groups, new.totals, new.options, new.known, new.known_watch,
         new.neighbours, new.fitted_as)
    WHERE name = model_name;
    PERFORM tsindex._unwatch(old.known_watch) WHERE old.known_watch <> coalesce(new.known_watch, 0);
END $$;
COMMENT ON FUNCTION tsindex._alter_model IS 'Checks and records the changed settings of a model.';

-- This function has no SET clause, so that it finds known_table on the caller's search path.
CREATE OR REPLACE FUNCTION tsindex.alter_model(
    name text, target text DEFAULT NULL, step text DEFAULT NULL, edges jsonb DEFAULT NULL, groups jsonb DEFAULT NULL,
    predictors text[] DEFAULT NULL, totals jsonb DEFAULT NULL, timezone text DEFAULT NULL, horizon integer DEFAULT NULL,
    aggregate text DEFAULT NULL, lateness text DEFAULT NULL, replay text DEFAULT NULL, keep text DEFAULT NULL,
    level float8 DEFAULT NULL, options jsonb DEFAULT NULL, known text[] DEFAULT NULL, known_table text DEFAULT NULL,
    neighbours jsonb DEFAULT NULL, reset text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    targets text[];
    given jsonb;
BEGIN
    SELECT tsindex._names(m.table_name, alter_model.target) INTO targets FROM tsindex.models m
    WHERE m.name = alter_model.name AND alter_model.target IS NOT NULL;
    SELECT coalesce(pg_catalog.jsonb_object_agg(key, value), '{}') INTO given
    FROM pg_catalog.jsonb_each(pg_catalog.jsonb_build_object(
        'target', targets, 'step', step, 'edges', edges, 'groups', groups, 'predictors', predictors, 'totals', totals,
        'timezone', timezone, 'horizon', horizon, 'aggregate', aggregate, 'lateness', lateness, 'replay', replay,
        'keep', keep, 'level', level, 'options', options, 'known', known, 'neighbours', neighbours))
    WHERE value <> 'null';
    PERFORM tsindex._alter_model(name, given, coalesce(reset, '{}'),
                                 CASE WHEN known_table IS NOT NULL THEN tsindex._table(known_table) END);
END $$;
COMMENT ON FUNCTION tsindex.alter_model IS
    'Changes the given settings of a model, and returns those named in reset to their defaults. The entries of options '
    'are added to the model''s own. The next refresh applies the change.';
