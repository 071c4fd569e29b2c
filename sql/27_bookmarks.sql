-- Telling which changes are new to a reader, without going through those that it has seen.
--
-- Changes do not become visible in the order in which they were logged, so no counter can mark a reader's place. But
-- each change records its writer's snapshot. Whoever sees that change committed also sees the outcome of its whole
-- transaction, and of every transaction that had ended by then. So one committed change, the anchor, stands for all of
-- those. It is recognised by its random token, because transaction ids are used again after a crash or a failover.
--
-- A bookmark is an array: the anchor's writer, the anchor's token, and the tokens of the changes that the anchor does
-- not stand for, which are usually few. With no anchor, it starts with two zeros.

CREATE OR REPLACE FUNCTION tsindex._open_writers(writer bigint, writer_snapshot pg_snapshot)
RETURNS TABLE (first bigint, last bigint)
LANGUAGE sql IMMUTABLE BEGIN ATOMIC
    SELECT running::text::bigint, running::text::bigint FROM pg_snapshot_xip(writer_snapshot) running
    WHERE running::text::bigint < writer
    UNION ALL
    VALUES (pg_snapshot_xmax(writer_snapshot)::text::bigint, writer - 1), (writer + 1, 9223372036854775807);
END;
COMMENT ON FUNCTION tsindex._open_writers IS
    'The disjoint ranges of the ids of the transactions that an anchor does not stand for.';

CREATE OR REPLACE FUNCTION tsindex._touches(keys text[], visible text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN visible IS NULL OR keys IS NULL OR keys && visible COLLATE "C";
COMMENT ON FUNCTION tsindex._touches IS 'Whether a change bears on any of the series that a role may see.';

CREATE OR REPLACE VIEW tsindex._bookmarks WITH (security_barrier) AS
SELECT w.id AS watch, visible, ARRAY[anchor.writer, anchor.token] || ARRAY(
    SELECT token FROM tsindex._open_writers(anchor.writer, anchor.writer_snapshot::pg_snapshot),
    LATERAL (SELECT token FROM tsindex._changes
             WHERE watch = w.id AND writer BETWEEN first AND last AND tsindex._touches(keys, visible) OFFSET 0) c
    ) AS bookmark
FROM tsindex._visible_watches w,
LATERAL ((SELECT writer, token, writer_snapshot FROM tsindex._changes
          WHERE watch = w.id AND tsindex._touches(keys, visible)
            AND writer < pg_snapshot_xmax(pg_current_snapshot())::text::bigint
            AND writer IS DISTINCT FROM pg_current_xact_id_if_assigned()::text::bigint
            -- A row cannot be older than its writer, modulo 2^32, unless it was restored from another server.
            AND (xmin::text::bigint - writer) & 2147483648 = 0
          ORDER BY writer DESC, token DESC LIMIT 1)
         UNION ALL SELECT 0, 0, '1:1:' ORDER BY writer DESC LIMIT 1) anchor;
COMMENT ON VIEW tsindex._bookmarks IS 'For each watch, the bookmark of the changes that the current role can see now.';

CREATE OR REPLACE FUNCTION tsindex._bookmark(watch_id integer) RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN (SELECT bookmark FROM tsindex._bookmarks WHERE watch = watch_id);
END $$;
COMMENT ON FUNCTION tsindex._bookmark IS 'The present bookmark of a watch, by a plan that is made once.';

CREATE OR REPLACE VIEW tsindex._visible_changes WITH (security_barrier) AS
SELECT w.id AS watch, anchor.writer AS anchor_writer, anchor.token AS anchor_token, c.*
FROM tsindex._visible_watches w
CROSS JOIN LATERAL (SELECT writer, token, writer_snapshot FROM tsindex._changes
                    WHERE watch = w.id AND tsindex._touches(keys, visible)
                    UNION ALL SELECT 0::bigint, 0::bigint, '1:1:') anchor
LEFT JOIN LATERAL (
    SELECT token, operation = 'I' AND visible IS NULL AS is_insert, own.*
    FROM tsindex._open_writers(anchor.writer, anchor.writer_snapshot::pg_snapshot),
    LATERAL (SELECT * FROM tsindex._changes
             WHERE watch = w.id AND writer BETWEEN first AND last AND tsindex._touches(keys, visible) OFFSET 0) c,
    LATERAL (SELECT keys, starts, lengths WHERE visible IS NULL
             UNION ALL
             SELECT array_agg(key), array_agg(start), array_agg(stop - start)
             FROM tsindex._change_ranges(keys, starts, lengths, 1)
             WHERE key = ANY (visible) HAVING visible IS NOT NULL) own
) c ON true;
COMMENT ON VIEW tsindex._visible_changes IS
    'For each possible anchor, the changes that it does not stand for, or else one row with no token. They are cut '
    'down to the series that the current role may see.';
