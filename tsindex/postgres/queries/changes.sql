-- name: claim
SELECT * FROM tsindex._claim($1::integer);

-- name: arm
SELECT tsindex._arm(source, 12) FROM tsindex._watches w
WHERE id = $1::integer AND (tsindex._fingerprint(w) IS NULL OR NOT tsindex._capture_fits(source));

-- name: btree_statements
SELECT tsindex._btree_statements(source, $2::boolean) FROM tsindex._watches WHERE id = $1::integer;

-- name: status
SELECT kind, name, table_name, rows, pending, pending_since, refreshed_at, problem, note, sql_search
FROM tsindex.status ORDER BY kind, name;
