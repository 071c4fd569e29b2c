-- Braces mark the pieces of SQL that tsindex._describe gives, and a few that the caller adds.

-- name: sample_times
-- Finds the first or last thousand distinct times of each series.
SELECT (SELECT string_agg({time_bytes}, '' ORDER BY {time})
        FROM (SELECT DISTINCT {time} FROM {rows} WHERE {is_key} AND {has_time} AND ({has_value})
              ORDER BY 1 {direction} LIMIT 1000) t)
FROM json_array_elements_text($1::text::json) r(key);

-- name: distinct_hours
SELECT min({tick}) FROM {rows} WHERE {has_key} AND {has_time} AND ({has_value})
GROUP BY floor({tick} / 3600000000.0);

-- name: are_all_ones
SELECT {flags} FROM {rows} WHERE {has_key} AND {has_time};
