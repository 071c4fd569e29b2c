-- One view of how every index and model is doing.

CREATE OR REPLACE FUNCTION tsindex._stale_after() RETURNS interval
LANGUAGE sql STABLE RETURN coalesce(nullif(current_setting('tsindex.stale_after', true), ''), '1 hour')::interval;
COMMENT ON FUNCTION tsindex._stale_after IS 'How long work may wait for a refresh before status complains.';

CREATE OR REPLACE VIEW tsindex._watch_status WITH (security_barrier) AS
SELECT w.id AS watch, (SELECT oid::regclass FROM pg_class WHERE oid = w.relation) AS table_name,
       c.pending, c.pending_since, CASE
    WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = w.relation) THEN 'its table has been dropped'
    WHEN lost.name IS NOT NULL THEN format('its column "%s" has been dropped or renamed', lost.name)
    WHEN w.members IS NULL THEN 'stale: it is not built yet; run `tsindex refresh`'
    -- Partitions that come and go cost a search only their own time, so they may wait for a refresh as writes do.
    WHEN unseen = '{(,)}' OR unseen <> '{}' AND last.refreshed_at < statement_timestamp() - tsindex._stale_after()
        THEN 'stale: its table has been altered; run `tsindex refresh`'
    WHEN c.pending > 100000 THEN format('stale: %s changes wait for a refresh', c.pending)
    WHEN c.pending_since < statement_timestamp() - tsindex._stale_after()
        THEN format('stale: changes have waited %s for a refresh',
                    date_trunc('second', statement_timestamp() - c.pending_since))
    END AS problem, is_readable
FROM tsindex._watches w, tsindex._unlogged_ticks(w) unseen,
LATERAL (SELECT coalesce((SELECT refreshed_at FROM tsindex._indexes WHERE watch = w.id),
                         (SELECT refreshed_at FROM tsindex._models WHERE w.id IN (watch, known_watch))
                        ) AS refreshed_at) last,
LATERAL (SELECT count(*) AS pending, min(changed_at) AS pending_since FROM tsindex._changes WHERE watch = w.id) c,
LATERAL (SELECT min(name::text) AS name FROM unnest(w.used) name
         WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = w.relation AND attname = name)) lost,
LATERAL (SELECT EXISTS (SELECT FROM tsindex._readable_watches r WHERE r.id = w.id)
                OR tsindex._has_privilege('refresh')
         AS is_readable) rights
WHERE is_readable OR tsindex._has_privilege('monitor') OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW tsindex._watch_status IS
    'The backlog of each watch, for those who may read its table, who manage tsindex or who monitor the server.';

CREATE OR REPLACE VIEW tsindex.status WITH (security_barrier) AS
-- A monitor learns what kind of problem there is. Counts, notes and errors could tell it of the readings.
SELECT kind, name, table_name, CASE WHEN is_readable THEN rows END AS rows, pending, pending_since, refreshed_at,
       CASE WHEN is_readable THEN problem ELSE split_part(problem, ':', 1) END AS problem,
       CASE WHEN is_readable THEN note END AS note, sql_search, (SELECT tsindex._last_heartbeat()) AS heartbeat_at
FROM (
SELECT 'index' AS kind, i.name, w.table_name::text, i.row_count AS rows, w.pending, w.pending_since, i.refreshed_at,
       coalesce('failing: ' || i.error, w.problem, 'unsearchable: ' || i.problem,
                (SELECT min(format('failing: pattern "%s": %s', p.name, p.problem)) FROM tsindex._patterns p
                 WHERE index_id = i.id AND p.problem IS NOT NULL),
                CASE WHEN (SELECT tsindex._relay_is_on() AND tsindex.sql_search() = 'plpgsql')
                     THEN 'no worker: none answers searches from SQL, so they are scans until `tsindex serve` has '
                          'started and compiled its kernels' END) AS problem,
       (SELECT CASE WHEN sum(repeats) > 0 THEN format('%s readings repeat a time and are averaged', sum(repeats))
                    WHEN sum(tsindex._column_bytes(paged_bytes, 'incomplete_readings', incomplete_readings))
                         > sum(tsindex._column_bytes(paged_bytes, 'readings', readings))
                        THEN 'most rows lack a channel, and only a search of other channels uses them' END
        FROM tsindex._segments WHERE index_id = i.id) AS note,
       (SELECT tsindex.sql_search()) AS sql_search, is_readable
FROM tsindex._indexes i JOIN tsindex._watch_status w USING (watch)
UNION ALL
SELECT 'model', m.name, w.table_name::text, f.readings, w.pending, w.pending_since, m.refreshed_at,
       coalesce('failing: ' || m.error, w.problem,
                (SELECT k.problem FROM tsindex._watch_status k WHERE k.watch = m.known_watch), CASE
           WHEN f.due_at < statement_timestamp() - tsindex._stale_after()
           THEN format('stale: a step has waited %s for a refresh',
                       date_trunc('second', statement_timestamp() - f.due_at)) END,
           -- Changes that wait for a refresh may be the readings that are overdue.
           (SELECT format('stopped: readings have been overdue for %s',
                          date_trunc('second', statement_timestamp() - deadline))
            FROM tsindex._feeds feed
            LEFT JOIN tsindex._incidents stop ON stop.model = feed.model AND stop.ended IS NULL AND stop.series IS NULL
            WHERE feed.model = m.id AND deadline < statement_timestamp() AND (w.pending = 0 OR stop.id IS NOT NULL)
              AND NOT EXISTS (SELECT FROM tsindex._acknowledgements a
                              WHERE a.model = m.id AND action = 'mute' AND a.series IS NULL
                                AND coalesce(until > statement_timestamp(), incident = stop.id)))),
       CASE WHEN f.origin IS NULL AND m.refreshed_at IS NOT NULL THEN 'there are no readings to forecast from yet'
            WHEN f.awaited <> '{}' THEN format('its graph or an event waits for the first readings of %s%s',
                array_to_string(f.awaited[:10], ', '), CASE WHEN cardinality(f.awaited) > 10 THEN ', ...' END)
            WHEN f.has_wild_times THEN 'a reading that lies alone, far after the others, is left out'
            WHEN f.waiting THEN 'changes older than the replay window wait for `tsindex model rebuild`, which forgets '
                                'what deleted rows have taught'
            WHEN m.aggregate = 'sum' AND m.options ->> 'empty' IS NULL
                 AND EXISTS (SELECT FROM tsindex._incidents WHERE model = m.id AND kind = 'silent' AND ended IS NULL)
                THEN 'a series that has no recent rows is forecast as if it had; if that means zero, set empty to zero'
            END, NULL, is_readable
FROM tsindex._models m JOIN tsindex._watch_status w USING (watch) LEFT JOIN tsindex._fits f ON f.model = m.id
) everything;
COMMENT ON VIEW tsindex.status IS 'Each index and model, its backlog, and its problem if it is stale or failing.';
