-- name: iso_times
SELECT tsindex._given_time(pair ->> 1, pair ->> 0, $2::text) FROM json_array_elements($1::text::json) pair;

-- name: canonical_keys
SELECT unnest(tsindex._given_keys(
    jsonb_build_object('watch', watch, 'source', tsindex._describe_key((watch).relation, (watch).series)),
    ARRAY(SELECT json_array_elements_text($2::text::json))))
FROM tsindex._index_catalog WHERE name = $1::text;
