-- name: segment_from_json
pg_catalog.json_populate_record(NULL::tsindex._segments, ${place}::text::json) copy;
