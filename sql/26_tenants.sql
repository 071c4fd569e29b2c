-- Row security, where the owner has declared that its policies show or hide whole series.
--
-- A tenant is a role that may select a watch's columns but from which policies may hide rows. It sees what tsindex has
-- stored for a series if, and only if, it can see a row of that series in the table.

CREATE OR REPLACE FUNCTION tsindex._visible_keys(relation regclass, series text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    sql constant jsonb := tsindex._describe_key(relation, series);
    given_path constant text := current_setting('search_path');
    keys text[];
BEGIN
    -- A policy's functions may depend on the search path. If tsindex has pinned it, they get the session's default.
    PERFORM set_config('search_path', NULL, true) WHERE given_path = 'pg_catalog, pg_temp';
    -- With one series column, this steps from key to key through the B-tree.
    EXECUTE CASE WHEN cardinality(series) = 1 THEN format($sql$
        WITH RECURSIVE found AS (
            (SELECT t.%3$I FROM %2$s t WHERE %4$s ORDER BY 1 LIMIT 1)
            UNION ALL
            SELECT next.* FROM found,
            LATERAL (SELECT t.%3$I FROM %2$s t WHERE %5$s found.%3$I::%6$s ORDER BY 1 LIMIT 1) next)
        SELECT ARRAY(SELECT %1$s FROM found t WHERE %4$s)$sql$,
        sql ->> 'key', relation, series[1], sql ->> 'has_key',
        regexp_replace(sql -> 'key_equals' ->> 0, '=[)]$', '>)'), sql -> 'key_types' ->> 0)
    ELSE format('SELECT ARRAY(SELECT %s FROM %s t WHERE %s GROUP BY %s ORDER BY 1)',
                sql ->> 'key', relation, sql ->> 'has_key', sql ->> 'grouping') END
    INTO keys;
    PERFORM set_config('search_path', given_path, true);
    RETURN keys;
END $$;
COMMENT ON FUNCTION tsindex._visible_keys IS 'The series of which the current role can see a row.';

CREATE OR REPLACE VIEW tsindex._tenant_watches WITH (security_barrier) AS
SELECT id, visible FROM (
    SELECT id, relation, series FROM tsindex._watches
    WHERE derivation ->> 'row_security' = 'series' AND series <> '{}'
      AND tsindex._may_select((SELECT relnamespace FROM pg_class WHERE oid = relation LIMIT 1), relation, used)
      AND NOT tsindex._sees_every_row(relation)) w, tsindex._visible_keys(relation, series) visible;
COMMENT ON VIEW tsindex._tenant_watches IS 'The watches of which the current role is a tenant, each with its series.';

CREATE OR REPLACE VIEW tsindex._visible_watches WITH (security_barrier) AS
SELECT id, NULL::text[] AS visible FROM tsindex._readable_watches
UNION ALL
SELECT id, visible FROM tsindex._tenant_watches;
COMMENT ON VIEW tsindex._visible_watches IS
    'The watches of which the current role may see some series. If visible is NULL, it may see them all.';

CREATE OR REPLACE VIEW tsindex._visible_changes WITH (security_barrier) AS
SELECT watch, token, keys, starts, lengths FROM tsindex._readable_changes
UNION ALL
SELECT watch, token, own.keys COLLATE "C", own.starts, own.lengths
FROM tsindex._tenant_watches w JOIN tsindex._changes c ON c.watch = w.id,
LATERAL (SELECT array_agg(key) AS keys, array_agg(start) AS starts, array_agg(stop - start) AS lengths
         FROM tsindex._stretches(c.keys, c.starts, c.lengths) WHERE key = ANY (visible)) own
WHERE c.keys IS NULL OR own.keys IS NOT NULL;
COMMENT ON VIEW tsindex._visible_changes IS 'The changes to the series that the current role may see.';

CREATE OR REPLACE FUNCTION tsindex._is_visible(series text, visible text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN visible IS NULL OR series = ANY (visible);
COMMENT ON FUNCTION tsindex._is_visible IS 'Whether a series is among those that a role may see.';
