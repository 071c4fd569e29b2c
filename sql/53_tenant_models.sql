-- Models as a tenant may see them. sql/26_tenants.sql says who is one.

-- A total is named like a series, so a tenant could otherwise see one by inserting a row with its name.
CREATE OR REPLACE VIEW tsindex._visible_models WITH (security_barrier) AS
SELECT m.id, m.name, m.watch, m.timezone,
       CASE WHEN visible IS NOT NULL
            THEN ARRAY(SELECT key FROM unnest(visible) key WHERE NOT m.totals ? key) END AS visible
FROM tsindex._models m, LATERAL (SELECT visible FROM tsindex._visible_watches WHERE id = m.watch OFFSET 0) w
WHERE m.known_watch IS NULL OR EXISTS (SELECT FROM tsindex._visible_watches WHERE id = m.known_watch);
COMMENT ON VIEW tsindex._visible_models IS
    'The models of which the current role may see some series. If visible is NULL, it may see them all.';
