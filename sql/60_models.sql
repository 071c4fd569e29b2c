-- The definitions of forecast models, and what a refresh keeps of them between runs.
--
-- A step is the number of a bucket of time. The state after any step in the replay window is the latest checkpoint
-- before it, fed with the journal from there.

CREATE TABLE IF NOT EXISTS tsindex._models (
    name text PRIMARY KEY,
    id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    watch integer NOT NULL,
    target text[] NOT NULL,
    predictors text[] NOT NULL,
    step text,
    aggregate text,
    timezone text NOT NULL,
    horizon integer NOT NULL,
    level float8 NOT NULL,
    lateness text,
    replay text,
    keep text,
    edges jsonb NOT NULL,
    groups jsonb NOT NULL,
    totals jsonb NOT NULL,
    options jsonb NOT NULL,
    refreshed_at timestamptz,
    error text,
    known text[] NOT NULL DEFAULT '{}',
    known_watch integer,
    neighbours jsonb NOT NULL DEFAULT '[]',
    fitted_as jsonb
);
COMMENT ON TABLE tsindex._models IS 'The definition of each model. A refresh holds the lock on its row.';
COMMENT ON COLUMN tsindex._models.aggregate IS 'NULL stands for a mean that the user did not ask for.';
COMMENT ON COLUMN tsindex._models.known_watch IS
    'The watch over known_table, if the known columns are in another table.';
COMMENT ON COLUMN tsindex._models.fitted_as IS
    'After alter_model and until the next refresh, this row and what its watches read, as they were at the last one.';

CREATE TABLE IF NOT EXISTS tsindex._fits (
    model uuid PRIMARY KEY,
    version uuid NOT NULL,
    layout text NOT NULL,
    step_ticks float8 NOT NULL,
    step_months integer NOT NULL,
    options jsonb NOT NULL,
    series text[] NOT NULL,
    learned jsonb,
    events jsonb NOT NULL,
    origin bigint,
    replay_from bigint NOT NULL,
    open_from bigint NOT NULL,
    data_until bigint NOT NULL,
    due_at timestamptz,
    readings bigint NOT NULL,
    waiting boolean NOT NULL,
    issue bigint,
    purged_until jsonb NOT NULL DEFAULT '{}',
    stale_after bigint,
    timetable jsonb,
    has_wild_times boolean NOT NULL DEFAULT false,
    awaited text[] NOT NULL DEFAULT '{}',
    known_steps integer NOT NULL DEFAULT 1,
    occasions integer[] NOT NULL DEFAULT '{}',
    event_shares jsonb NOT NULL DEFAULT '{}',
    column_numbers jsonb NOT NULL DEFAULT '{}',
    first_step bigint,
    may_be_purged boolean NOT NULL DEFAULT true
);
COMMENT ON TABLE tsindex._fits IS
    'How far each model has been fitted. The class FitRecord in the Python package describes each column.';

CREATE TABLE IF NOT EXISTS tsindex._checkpoints (
    model uuid,
    stop bigint,
    name text,
    place bigint,
    bytes bytea NOT NULL,
    PRIMARY KEY (model, stop, name, place)
);
ALTER TABLE tsindex._checkpoints ALTER bytes SET STORAGE EXTERNAL;
COMMENT ON TABLE tsindex._checkpoints IS
    'A model''s state after the steps before stop. Each row holds the bytes of one named array from the offset place '
    'on. The numbers are little-endian, and run series by series.';

CREATE TABLE IF NOT EXISTS tsindex._journal (
    model uuid,
    stop bigint,
    first bigint NOT NULL,
    series integer NOT NULL,
    buckets bytea NOT NULL,
    PRIMARY KEY (model, stop)
);
ALTER TABLE tsindex._journal ALTER buckets SET STORAGE EXTERNAL;
COMMENT ON TABLE tsindex._journal IS
    'The buckets that a model has seen since its oldest checkpoint, as little-endian float8 [step, series, channel].';

CREATE OR REPLACE VIEW tsindex._model_catalog AS SELECT name, watch FROM tsindex._models;
COMMENT ON VIEW tsindex._model_catalog IS 'What any role may know of a model.';

CREATE OR REPLACE VIEW tsindex._readable_models WITH (security_barrier) AS
SELECT * FROM tsindex._models m
WHERE EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = m.watch)
  AND (known_watch IS NULL OR EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = m.known_watch));
COMMENT ON VIEW tsindex._readable_models IS 'The models whose contents the current role may see.';

-- A model whose table was truncated has no origin. It keeps a checkpoint in case the rows return, and until they do
-- only a role that can refresh it may see that.
CREATE OR REPLACE VIEW tsindex._readable_fits WITH (security_barrier) AS
SELECT * FROM tsindex._fits f
WHERE EXISTS (SELECT FROM tsindex._readable_models m WHERE m.id = f.model)
  AND (origin IS NOT NULL OR tsindex._has_privilege('refresh'));
COMMENT ON VIEW tsindex._readable_fits IS 'The fits that the current role may see.';

-- A model keeps its copy of a column that has been dropped, or that an alteration has given up, until it is converted.
-- A grant on a table covers no column that it has lost.
CREATE OR REPLACE VIEW tsindex._models_with_readable_copies WITH (security_barrier) AS
SELECT id FROM tsindex._readable_models m
WHERE tsindex._has_privilege('refresh') OR NOT EXISTS (
    SELECT FROM (SELECT relation::oid, used FROM tsindex._watches WHERE id IN (m.watch, m.known_watch)
                 UNION ALL
                 SELECT * FROM jsonb_to_recordset(m.fitted_as -> 'watches') old(relation oid, used name[])
                ) w, unnest(w.used) used(name)
    WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = w.relation AND attname = used.name
                                                 AND has_column_privilege(attrelid, attnum, 'SELECT')));
COMMENT ON VIEW tsindex._models_with_readable_copies IS
    'The models whose checkpoints and journal the current role may see.';

-- A checkpoint holds the last readings before it, which may since have been purged. A reader needs only the latest.
CREATE OR REPLACE VIEW tsindex._readable_checkpoints WITH (security_barrier) AS
SELECT * FROM tsindex._checkpoints c
WHERE EXISTS (SELECT FROM tsindex._models_with_readable_copies m WHERE m.id = c.model)
  AND (tsindex._has_privilege('refresh')
       OR stop = (SELECT max(stop) FROM tsindex._fits f JOIN tsindex._checkpoints USING (model)
                  WHERE model = c.model AND origin IS NOT NULL AND stop <= coalesce(stale_after, stop)));
COMMENT ON VIEW tsindex._readable_checkpoints IS 'The checkpoints that the current role may see.';

CREATE OR REPLACE VIEW tsindex._readable_journal WITH (security_barrier) AS
SELECT * FROM tsindex._journal j
WHERE EXISTS (SELECT FROM tsindex._models_with_readable_copies m WHERE m.id = j.model);
COMMENT ON VIEW tsindex._readable_journal IS 'The journals that the current role may see.';

-- A graph names series, which are data, so a definition is not public.
CREATE OR REPLACE VIEW tsindex.models WITH (security_barrier) AS
SELECT name, w.relation AS table_name, w.series, w.time_column, target, step, edges, groups, predictors, totals,
       timezone, horizon, coalesce(aggregate, 'mean') AS aggregate, lateness, replay, keep, level, options,
       known, k.relation AS known_table, neighbours,
       nullif(coalesce(w.derivation -> 'expressions', '{}') || coalesce(k.derivation -> 'expressions', '{}'), '{}')
           AS expressions,
       w.derivation ->> 'where' AS "where", w.derivation ->> 'metric' AS metric, w.derivation ->> 'value' AS value,
       w.derivation ->> 'time_unit' AS time_unit, w.derivation ->> 'row_security' AS row_security
FROM tsindex._models m
JOIN tsindex._watches w ON w.id = m.watch
LEFT JOIN tsindex._watches k ON k.id = m.known_watch
WHERE EXISTS (SELECT FROM tsindex._readable_watches r WHERE r.id = w.id)
   OR tsindex._has_privilege('refresh');
COMMENT ON VIEW tsindex.models IS
    'The definition of each model, for the roles that may read its table or that manage tsindex.';

CREATE OR REPLACE FUNCTION tsindex._step(step text, time_kind text) RETURNS float8[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    months integer;
    ticks float8;
BEGIN
    IF time_kind IN ('date', 'timestamp', 'timestamptz') THEN
        BEGIN
            months := extract(year FROM step::interval) * 12 + extract(month FROM step::interval);
            IF months > 0 AND step::interval = make_interval(months => months) THEN
                RETURN ARRAY[months * 2629746e6, months];
            END IF;
        EXCEPTION WHEN data_exception THEN
            -- tsindex._ticks explains what is wrong with it.
        END;
    END IF;
    ticks := tsindex._ticks('step', step, time_kind);
    PERFORM tsindex._check_step(step, ticks, 1e15, time_kind, time_kind || ' values');
    RETURN ARRAY[ticks, 0];
END $$;
COMMENT ON FUNCTION tsindex._step IS
    'Returns the nominal length of a step in ticks, and its number of calendar months or 0.';

CREATE OR REPLACE FUNCTION tsindex._lateness(lateness text, time_kind text) RETURNS float8
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF lateness IS NULL OR lateness ~ '^[0.:]+[[:space:]]*[[:alpha:]]*$' THEN
        RETURN 0;
    ELSIF time_kind NOT IN ('date', 'timestamp', 'timestamptz') THEN
        PERFORM tsindex._fail('22023', format('lateness "%s" needs a clock, but the time column holds numbers',
                                              lateness), 'leave it out');
    END IF;
    RETURN least(tsindex._ticks('lateness', lateness, time_kind), 1e16);
END $$;
COMMENT ON FUNCTION tsindex._lateness IS
    'Converts an allowance for lateness to ticks. Unlike other lengths, it may be 0.';

CREATE OR REPLACE FUNCTION tsindex._readable_model(model_name text) RETURNS tsindex._readable_models
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    model tsindex._readable_models;
BEGIN
    SELECT * INTO model FROM tsindex._readable_models WHERE name = model_name;
    IF FOUND THEN
        RETURN model;
    ELSIF NOT EXISTS (SELECT FROM tsindex._model_catalog WHERE name = model_name) THEN
        PERFORM tsindex._fail('42704', format('model "%s" does not exist', model_name),
                              coalesce('the models are: ' || string_agg(name, ', ' ORDER BY name), 'create one first'))
        FROM tsindex._model_catalog;
    ELSIF EXISTS (SELECT FROM tsindex.models m
                  WHERE name = model_name AND NOT EXISTS (SELECT FROM pg_class WHERE oid = m.table_name)) THEN
        PERFORM tsindex._fail('42P01', 'the table has been dropped', 'drop what was declared over it');
    ELSIF EXISTS (SELECT FROM tsindex.models m WHERE name = model_name AND known_table IS NOT NULL
                  AND NOT EXISTS (SELECT FROM pg_class WHERE oid = m.known_table)) THEN
        PERFORM tsindex._fail('42P01', 'the table of known values has been dropped', 'alter the model, or drop it');
    ELSIF EXISTS (SELECT FROM tsindex._visible_models WHERE name = model_name) THEN
        PERFORM tsindex._fail('42501',
            format('permission denied for model "%s": role "%s" is a tenant of it', model_name, current_user),
            'this involves every series, so use a role that can read every row, by BYPASSRLS or a policy USING (true)');
    END IF;
    PERFORM tsindex._fail('42501', format('permission denied for model "%s"', model_name),
                          format('role "%s" needs USAGE on the table''s schema, SELECT on its columns and, under row '
                                 'security, BYPASSRLS or a policy USING (true); with row_security "series", a tenant '
                                 'may read the results for its own series', current_user));
END $$;
COMMENT ON FUNCTION tsindex._readable_model IS
    'Returns a model, or raises the reason why the current role cannot have it.';

CREATE OR REPLACE FUNCTION tsindex._try_model(model_name text) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
DECLARE
    entry tsindex._readable_models;
    watched tsindex._watches;
    known tsindex._watches;
    fit tsindex._readable_fits;
    tenant record;
    is_tenant boolean := false;
    source jsonb;
    time_kind text;
    hint text;
BEGIN
    IF NOT EXISTS (SELECT FROM tsindex._readable_models WHERE name = model_name) THEN
        SELECT * INTO tenant FROM tsindex._tenant_models WHERE name = model_name;
        is_tenant := FOUND;
    END IF;
    IF is_tenant THEN
        entry := tenant.entry;
        watched := tenant.watch;
        known := tenant.known_watch;
        fit := tenant.fit;
    ELSE
        entry := tsindex._readable_model(model_name);
        SELECT * INTO watched FROM tsindex._readable_watches w WHERE w.id = entry.watch;
        SELECT * INTO known FROM tsindex._readable_watches w WHERE w.id = entry.known_watch;
        SELECT * INTO fit FROM tsindex._readable_fits f WHERE f.model = entry.id;
    END IF;
    source := tsindex._describe_watch(watched);
    time_kind := source ->> 'time_kind';
    RETURN json_build_object(
        'model', entry,
        'watch', watched,
        'source', source,
        'known_watch', CASE WHEN known.id IS NOT NULL THEN known END,
        'known_source', CASE WHEN known.id IS NOT NULL THEN tsindex._describe_watch(known) END,
        'fit', CASE WHEN fit.layout IS NOT NULL THEN fit END,
        'is_tenant', is_tenant,
        'step', tsindex._step(entry.step, time_kind),
        'fitted_step', tsindex._step(entry.fitted_as ->> 'step', time_kind),
        'lateness', tsindex._lateness(entry.lateness, time_kind),
        'replay', tsindex._ticks('replay', entry.replay, time_kind),
        'now', (extract(epoch FROM statement_timestamp()) * 1000000)::int8,
        'events', (SELECT json_agg(json_build_array(e.series, e.start, e.stop, shift, factor, sd) ORDER BY e.id)
                   FROM tsindex._visible_events e WHERE e.model = entry.id));
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN json_build_object('error', ARRAY[SQLSTATE, SQLERRM, nullif(hint, '')]);
END $$;
COMMENT ON FUNCTION tsindex._try_model IS
    'Returns all that a forecast or a refresh must know of a model. An error is returned as a value, so that the '
    'caller''s transaction can go on.';
