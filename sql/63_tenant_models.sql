-- Models as a tenant may see them. sql/26_tenants.sql says who is one.

CREATE OR REPLACE FUNCTION tsindex._may_select_former(relation regclass, columns name[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN columns IS NULL OR has_table_privilege(relation, 'SELECT') OR tsindex._may_select_each(relation, columns);
COMMENT ON FUNCTION tsindex._may_select_former IS
    'Whether the current role may see forecasts of a former target, which was made of these columns, if of any.';

-- A total is named like a series, so a tenant could otherwise see one by inserting a row with its name. A total
-- that an alteration has removed keeps its forecasts until the next refresh.
CREATE OR REPLACE VIEW tsindex._visible_models WITH (security_barrier) AS
SELECT m.id, m.name, m.watch, m.timezone,
       CASE WHEN visible IS NOT NULL
            THEN ARRAY(SELECT key FROM unnest(visible) key
                       WHERE NOT (m.totals || coalesce(m.fitted_as -> 'totals', '{}')) ? key) END AS visible, relation
FROM tsindex._models m JOIN tsindex._watches own ON own.id = m.watch,
LATERAL (SELECT visible FROM tsindex._visible_watches WHERE id = m.watch OFFSET 0) w
WHERE (m.known_watch IS NULL OR EXISTS (SELECT FROM tsindex._visible_watches WHERE id = m.known_watch))
  AND tsindex._may_select_former(relation, (m.fitted_as ->> 'former_columns')::name[]);
COMMENT ON VIEW tsindex._visible_models IS
    'The models of which the current role may see some series. If visible is NULL, it may see them all.';

-- Each field is listed, so that a new column stays hidden until it is known to say nothing of other series.
CREATE OR REPLACE VIEW tsindex._tenant_models WITH (security_barrier) AS
SELECT m.name, w AS watch, k AS known_watch,
       jsonb_populate_record(NULL::tsindex._readable_models, jsonb_build_object(
           'name', m.name, 'id', m.id, 'target', fitted.target, 'predictors', fitted.predictors, 'step', fitted.step,
           'aggregate', fitted.aggregate, 'timezone', fitted.timezone, 'horizon', fitted.horizon, 'level', fitted.level,
           'known', fitted.known, 'known_watch', m.known_watch, 'lateness', m.lateness, 'replay', m.replay,
           'refreshed_at', m.refreshed_at)
           || '{"edges": [], "groups": [], "totals": {}, "neighbours": [], "options": {}}') AS entry,
       (SELECT jsonb_populate_record(NULL::tsindex._readable_fits, jsonb_build_object(
                   'layout', layout, 'step_ticks', step_ticks, 'step_months', step_months, 'origin', origin,
                   'issue', issue, 'timetable', timetable, 'known_steps', known_steps, 'occasions', occasions,
                   'options', jsonb_build_object('holidays', f.options -> 'holidays', 'empty', f.options -> 'empty'),
                   'series', ARRAY(SELECT key FROM unnest(f.series) key WHERE key = ANY (visible))))
        FROM tsindex._fits f WHERE f.model = m.id AND origin IS NOT NULL) AS fit
FROM tsindex._visible_models v JOIN tsindex._models m USING (id)
-- Until an alteration has been refreshed, what is published goes with the earlier settings.
CROSS JOIN jsonb_populate_record(m, m.fitted_as) fitted
JOIN tsindex._watches w ON w.id = m.watch
LEFT JOIN tsindex._watches k ON k.id = m.known_watch
WHERE visible IS NOT NULL;
COMMENT ON VIEW tsindex._tenant_models IS 'What a tenant must know of a model to read what it has published.';
