-- name: claim
SELECT * FROM tsindex._claim($1::integer);

-- name: arm
SELECT tsindex._arm(source, 12) FROM tsindex._watches w WHERE id = $1::integer AND tsindex._fingerprint(w) IS NULL;

-- name: btree_statements
SELECT tsindex._btree_statements(source, $2::boolean) FROM tsindex._watches WHERE id = $1::integer;

-- name: status
SELECT kind, name, table_name, rows, pending, pending_since, refreshed_at, problem, note
FROM tsindex.status ORDER BY kind, name;
