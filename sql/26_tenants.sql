-- Row security, where the owner has declared that its policies show or hide whole series.
--
-- A tenant is a role that may select a watch's columns but from which policies may hide rows. It sees what tsindex has
-- stored for a series if, and only if, it can see a row of that series in the table.

CREATE OR REPLACE FUNCTION tsindex._first_rows_sql(relation regclass, series text[], with_address boolean) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sql constant jsonb := tsindex._describe_key(relation, series);
    columns constant text := (sql ->> 'grouping') || CASE WHEN with_address THEN ', t.ctid' ELSE '' END;
BEGIN
    IF cardinality(series) > 1 THEN
        RETURN format('SELECT DISTINCT ON (%s) %s FROM %s t', sql ->> 'grouping', columns, relation);
    END IF;
    -- This steps from key to key through the B-tree.
    RETURN format($sql$
        WITH RECURSIVE found AS (
            (SELECT %1$s FROM %2$s t ORDER BY 1 LIMIT 1)
            UNION ALL
            SELECT next.* FROM found, LATERAL (SELECT %1$s FROM %2$s t WHERE %3$s found.%4$I::%5$s
                                               ORDER BY 1 LIMIT 1) next)
        TABLE found$sql$,
        columns, relation, regexp_replace(sql -> 'key_equals' ->> 0, '=[)]$', '>)'), series[1],
        sql -> 'key_types' ->> 0);
END $$;
COMMENT ON FUNCTION tsindex._first_rows_sql IS
    'A query for the series columns, and the ctid, of one row of each series.';

CREATE OR REPLACE FUNCTION tsindex._first_row_addresses(watch_id integer) RETURNS tid[]
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    watch tsindex._watches;
    addresses tid[];
BEGIN
    SELECT * INTO watch FROM tsindex._watches WHERE id = watch_id AND derivation ->> 'row_security' = 'series';
    IF has_table_privilege(watch.relation, 'SELECT') AND tsindex._sees_every_row(watch.relation)
       AND NOT tsindex._is_hypertable(watch.relation) THEN
        EXECUTE format('SELECT ARRAY(SELECT ctid FROM (%s) t)',
                       tsindex._first_rows_sql(watch.relation, watch.series, true)) INTO addresses;
    END IF;
    RETURN addresses;
END $$;
COMMENT ON FUNCTION tsindex._first_row_addresses IS
    'Where one row of each series lies, which tells no key or reading. NULL if tsindex''s owner cannot find out.';
GRANT EXECUTE ON FUNCTION tsindex._first_row_addresses TO PUBLIC;

CREATE OR REPLACE FUNCTION tsindex._visible_keys(watch_id integer, relation regclass, series text[]) RETURNS text[]
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    sql constant jsonb := tsindex._describe_key(relation, series);
    given_path constant text := current_setting('search_path');
    addresses tid[];
    keys text[];
BEGIN
    -- The caller's own steps through the B-tree skip hidden rows only if the policy is a condition on the series
    -- column. Otherwise they would test every hidden row, and testing one row of each series is far quicker.
    IF has_table_privilege(relation, 'SELECT') AND EXISTS (
        SELECT FROM pg_catalog.pg_policy, pg_catalog.pg_get_expr(polqual, polrelid) condition
        WHERE polrelid = relation AND condition <> 'true' AND NOT starts_with(condition, format('(%I = ', series[1])))
    THEN
        addresses := tsindex._first_row_addresses(watch_id);
    END IF;
    -- A policy's functions may depend on the search path. If tsindex has pinned it, they get the session's default.
    PERFORM set_config('search_path', NULL, true) WHERE given_path = 'pg_catalog, pg_temp';
    EXECUTE format('SELECT ARRAY(SELECT DISTINCT %s FROM (%s) t WHERE %s ORDER BY 1)', sql ->> 'key',
                   CASE WHEN addresses IS NULL THEN tsindex._first_rows_sql(relation, series, false)
                        ELSE format('SELECT %s FROM %s t WHERE ctid = ANY ($1)', sql ->> 'grouping', relation) END,
                   sql ->> 'has_key')
    INTO keys USING addresses;
    PERFORM set_config('search_path', given_path, true);
    RETURN keys;
END $$;
COMMENT ON FUNCTION tsindex._visible_keys IS 'The series of which the current role can see a row.';

CREATE OR REPLACE VIEW tsindex._tenant_watches WITH (security_barrier) AS
SELECT id, visible FROM (
    SELECT id, relation, series FROM tsindex._watches
    WHERE derivation ->> 'row_security' = 'series' AND series <> '{}'
      AND tsindex._may_select((SELECT relnamespace FROM pg_class WHERE oid = relation LIMIT 1), relation, used)
      AND NOT tsindex._sees_every_row(relation)) w, tsindex._visible_keys(id, relation, series) visible;
COMMENT ON VIEW tsindex._tenant_watches IS 'The watches of which the current role is a tenant, each with its series.';

CREATE OR REPLACE VIEW tsindex._visible_watches WITH (security_barrier) AS
SELECT id, NULL::text[] AS visible FROM tsindex._readable_watches
UNION ALL
SELECT id, visible FROM tsindex._tenant_watches;
COMMENT ON VIEW tsindex._visible_watches IS
    'The watches of which the current role may see some series. If visible is NULL, it may see them all.';

CREATE OR REPLACE FUNCTION tsindex._is_visible(series text, visible text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN visible IS NULL OR series = ANY (visible);
COMMENT ON FUNCTION tsindex._is_visible IS 'Whether a series is among those that a role may see.';
