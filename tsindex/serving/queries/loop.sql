-- name: beat
SELECT tsindex._record_heartbeat($1::text::uuid, NULL);

-- name: backlog
-- Unlike tsindex.status, this takes no lock on a user's table.
SELECT pending.changes, extract(epoch FROM statement_timestamp() - pending.since)::float8, job.rows
FROM (SELECT 'index' AS kind, name, watch, row_count AS rows FROM tsindex._indexes
      UNION ALL
      SELECT 'model', name, watch, readings FROM tsindex._models m LEFT JOIN tsindex._fits f ON f.model = m.id) job,
LATERAL (SELECT count(*) AS changes, min(changed_at) AS since FROM tsindex._changes WHERE watch = job.watch) pending
WHERE job.kind = $1::text AND job.name = $2::text;

-- name: limit_lock_waits
SELECT pg_catalog.set_config('lock_timeout', '2s', true);
