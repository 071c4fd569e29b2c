-- name: claim
SELECT * FROM tsindex._claim_changes($1::integer, CASE WHEN $2::boolean THEN tsindex._range_period($1::integer) END);

-- name: status
SELECT kind, name, table_name, rows, pending, pending_since, refreshed_at, problem, note, sql_search, heartbeat_at
FROM tsindex.status ORDER BY kind, name;

-- name: hidden_from_status
SELECT (SELECT count(*) FROM tsindex._index_catalog) + (SELECT count(*) FROM tsindex._model_catalog)
       - (SELECT count(*) FROM tsindex.status);
