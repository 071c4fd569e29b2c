-- name: needed
SELECT source, EXISTS (SELECT FROM tsindex._stray_triggers(s)),
       EXISTS (SELECT FROM tsindex._missing_triggers(s)) OR tsindex._fingerprint(w) IS NULL
           OR NOT tsindex._capture_fits(source),
       EXISTS (SELECT FROM tsindex._lacking_btree(w.relation, w.series, w.time_column))
FROM tsindex._watches w JOIN tsindex._sources s ON s.id = w.source WHERE w.id = $1::integer;

-- name: do
SELECT tsindex._keep_up($1::text, $2::integer, $3::int8::oid);

-- name: check_key_columns
SELECT tsindex._check_key_columns(relation, series, time_column) FROM tsindex._sources WHERE id = $1::integer;

-- name: lacking_btree
-- Another refresh may be building one already.
SELECT member::oid::int8, tsindex._is_quick_to_index(member),
       EXISTS (SELECT FROM pg_stat_progress_create_index WHERE relid = member AND datname = current_database())
FROM tsindex._sources, tsindex._lacking_btree(relation, series, time_column) member
WHERE id = $1::integer ORDER BY 1;

-- name: btree_statements
SELECT * FROM tsindex._btree_statements($1::integer, $2::int8::oid, true);

-- name: open_transactions
-- These columns are visible to every role. Only a client's backend has a user.
SELECT l.virtualxid FROM pg_stat_activity a JOIN pg_locks l USING (pid)
WHERE a.datname = current_database() AND pid <> pg_backend_pid() AND a.usesysid IS NOT NULL
  AND a.backend_xmin IS NOT NULL AND l.locktype = 'virtualxid' AND l.granted;

-- name: bytes_to_scan
SELECT tsindex._bytes_to_scan(w)::float8 FROM tsindex._watches w WHERE id = $1::integer;
