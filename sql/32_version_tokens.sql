-- What a search asks each time: whether the index is as it was and, if not, which ranges of the table to read.
--
-- The plans of these functions are made once, and outlive the sizes that they were made for. They are held to plain
-- index scans, which alone learn to skip the changes that a refresh has deleted.

CREATE OR REPLACE FUNCTION tsindex._table_version(index_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(tsindex._fingerprint(watch), '!' || tsindex._unlogged_ticks(watch)::text)
            FROM tsindex._index_catalog WHERE name = index_name);
END $$;
COMMENT ON FUNCTION tsindex._table_version IS
    'The fingerprint of an index''s table or, if it has none, "!" and the ticks at which it may change unseen.';

-- Every search reads this, and starting the executor is most of its cost, so each table is scanned only once.
CREATE OR REPLACE VIEW tsindex._version_tokens WITH (security_barrier) AS
SELECT name, concat(
    -- The fingerprint of a table with no partitions is its one signature, unless this transaction has written.
    coalesce(CASE WHEN is_alone AND pg_current_xact_id_if_assigned() IS NULL THEN mark END,
             tsindex._table_version(name)),
    ' ', version, ' ', relation, ' ', current_setting('TimeZone'),
    '/', CASE WHEN EXISTS (SELECT FROM tsindex._changes WHERE watch = w.id)
              THEN encode(sha256(array_send(tsindex._bookmark(w.id))), 'hex') END) AS version_token
FROM tsindex._indexes i JOIN tsindex._watches w ON w.id = i.watch, tsindex._table_signature(relation, used, triggers)
WHERE tsindex._may_select(schema, relation, used) AND tsindex._sees_every_row(relation);
COMMENT ON VIEW tsindex._version_tokens IS 'The version token of each index whose contents the current role may see.';

-- A tenant cannot use the segments, which hold other series. It reads its own rows once, and keeps them by this token.
CREATE OR REPLACE VIEW tsindex._tenant_version_tokens WITH (security_barrier) AS
SELECT name, concat(
    tsindex._table_version(name), ' ', version, ' ', relation, ' ', current_setting('TimeZone'), ' ',
    encode(sha256(textsend((current_user::text || visible)::text)), 'hex'),
    '/', encode(sha256(array_send(bookmark)), 'hex')) AS version_token
FROM tsindex._indexes i JOIN tsindex._watches w ON w.id = i.watch,
LATERAL (SELECT * FROM tsindex._bookmarks b WHERE b.watch = i.watch AND visible IS NOT NULL OFFSET 0) tenant;
COMMENT ON VIEW tsindex._tenant_version_tokens IS
    'The version token of each index of which the current role is a tenant.';

CREATE OR REPLACE FUNCTION tsindex._version_token(index_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    found_token text;
BEGIN
    -- TRUNCATE and rewrites ignore snapshots, so a search must hold them off, as a scan does, to be repeatable.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM tsindex._lock_for_reading(w.relation)
        FROM tsindex._index_catalog i JOIN tsindex._readable_watches w ON w.id = (i.watch).id WHERE name = index_name;
    END IF;
    SELECT version_token INTO found_token FROM tsindex._version_tokens WHERE name = index_name;
    IF NOT FOUND THEN
        SELECT version_token INTO found_token FROM tsindex._tenant_version_tokens WHERE name = index_name;
    END IF;
    RETURN found_token;
END $$;
COMMENT ON FUNCTION tsindex._version_token IS
    'Text that identifies the contents of an index, unless it starts with "!". The part after its last slash stands '
    'for the pending changes. It is NULL under row security, except for a tenant.';

CREATE OR REPLACE FUNCTION tsindex._can_follow(watch_id integer, known bigint[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_memoize = off AS $$
BEGIN
    RETURN (SELECT count(*) > 0 AND count(*) FILTER (WHERE is_known) = cardinality(known) - 2
                   AND count(*) FILTER (WHERE changes_all AND NOT is_known) = 0
            FROM (SELECT token IN (SELECT unnest(known[3:])) AS is_known,
                         token IS NOT NULL AND keys IS NULL AS changes_all
                  FROM tsindex._visible_changes
                  WHERE watch = watch_id AND anchor_writer = known[1] AND anchor_token = known[2]) changes);
END $$;
COMMENT ON FUNCTION tsindex._can_follow IS
    'Whether the caller sees all the changes of a bookmark, and no later one has changed everything, as TRUNCATE does.';

CREATE OR REPLACE FUNCTION tsindex._range_period(watch_id integer) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Reading this many rows in order costs about as much as a few more look-ups in the B-tree.
    RETURN least(greatest(64 * (SELECT spacing FROM tsindex._readable_indexes WHERE watch = watch_id), 1), 1e18);
END $$;
COMMENT ON FUNCTION tsindex._range_period IS
    'The ticks within which an index reads the rows that a statement touched as one range.';

CREATE OR REPLACE FUNCTION tsindex._check_growth(watch_id integer, most_growth bigint) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM tsindex._check_limit('the table''s growth in bytes since its last refresh',
                                 tsindex._table_bytes(relation) - table_bytes, most_growth, 'run `tsindex refresh`')
    FROM tsindex._readable_indexes i JOIN tsindex._readable_watches w ON w.id = i.watch WHERE w.id = watch_id;
END $$;
COMMENT ON FUNCTION tsindex._check_growth IS 'Raises an error if a search could not hold what a table has gained.';

CREATE OR REPLACE FUNCTION tsindex._latest_period(watch_id integer, known bigint[], most_growth bigint,
                                                  OUT series text, OUT ticks int8range)
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off SET enable_memoize = off AS $$
DECLARE
    most_rows constant integer := 200000;
BEGIN
    WITH changes AS (
        SELECT * FROM tsindex._visible_changes
        WHERE watch = watch_id AND anchor_writer = known[1] AND anchor_token = known[2]
          AND token NOT IN (SELECT unnest(known[3:]))),
    usual AS (SELECT spacing FROM tsindex._readable_indexes WHERE watch = watch_id)
    SELECT array_agg(k)::text, int8range(min(s), max(s + l)) INTO series, ticks
    FROM (SELECT unnest(keys), unnest(starts), lengths[1] FROM changes
          -- Most backlogs are ruled out by the first row of each change.
          WHERE (SELECT every(is_insert AND cardinality(lengths) = 1) AND sum(cardinality(starts)) <= most_rows
                        AND max(starts[1]) - min(starts[1]) <= (TABLE usual) FROM changes)) c (k, s, l)
    HAVING max(s + l) - min(s) <= (TABLE usual);
    IF FOUND THEN
        PERFORM tsindex._check_growth(watch_id, most_growth);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._latest_period IS
    'The array of series and the ticks of the changes after a bookmark, if they are all inserts and lie within the '
    'usual time from one row to the next. Otherwise both are NULL.';

CREATE OR REPLACE FUNCTION tsindex._pending_ranges(watch_id integer, known bigint[], margin bigint,
                                                   scanned int8multirange, most_growth bigint)
RETURNS TABLE (key text, start bigint, stop bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_memoize = off AS $$
DECLARE
    period constant bigint := tsindex._range_period(watch_id);
BEGIN
    PERFORM tsindex._check_growth(watch_id, most_growth);
    RETURN QUERY
    WITH changes AS NOT MATERIALIZED (
        SELECT * FROM tsindex._visible_changes
        WHERE watch = watch_id AND anchor_writer = known[1] AND anchor_token = known[2]
          AND token NOT IN (SELECT unnest(known[3:]))),
    extents AS (
        SELECT k, min(s) AS low, max(s) AS last_start, max(s + coalesce(l, first_length)) AS high
        FROM (SELECT unnest(keys), unnest(starts), unnest(lengths), lengths[1] FROM changes) c (k, s, l, first_length)
        WHERE k IS NOT NULL GROUP BY k),
    -- Joining ranges costs as much as reading their rows. It is needless if each series changed in only one place.
    choice AS (SELECT every(last_start - period <= low) AND isempty(scanned) AS are_close FROM extents)
    SELECT k, low - margin, high + margin FROM extents WHERE (TABLE choice)
    UNION ALL
    SELECT series, lower(span), upper(span)
    FROM (SELECT s.key, unnest(range_agg(int8range(s.start - margin, s.stop + margin)) - scanned)
          FROM changes, tsindex._change_ranges(keys, starts, lengths, period) s WHERE NOT (TABLE choice)
          GROUP BY s.key ORDER BY s.key) merged (series, span);
END $$;
COMMENT ON FUNCTION tsindex._pending_ranges IS
    'The ranges of the changes after a bookmark, outside the ticks that are scanned anyway.';
