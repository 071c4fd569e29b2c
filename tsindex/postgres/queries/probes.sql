-- Braces mark the pieces of SQL that tsindex._describe gives.

-- name: extreme
SELECT {time_bytes} FROM {ranges} r(key, start, stop),
LATERAL (SELECT {time} FROM {rows} WHERE {is_key} AND {in_range} AND {has_time} AND ({has_value})
         ORDER BY 1 {direction} LIMIT 1) t
ORDER BY {time} {direction} LIMIT 1;

-- name: first_times
SELECT (SELECT string_agg({time_bytes}, '' ORDER BY {time})
        FROM (SELECT DISTINCT {time} FROM {rows} WHERE {is_key} AND {has_time} ORDER BY 1 LIMIT 1000) t)
FROM json_array_elements_text($1::text::json) r(key);
