-- Braces mark the pieces of SQL that tsindex._describe gives, and a few that the caller adds.

-- name: outermost_times
-- Finds the first or last few times that have a reading in any of the ranges.
SELECT {time_bytes}
FROM {ranges} r(key, start, stop),
     LATERAL (SELECT {time} FROM {rows} WHERE {is_key} AND {in_range} AND {has_time} AND ({has_value})
              ORDER BY 1 {direction} LIMIT {count}) t
ORDER BY {time} {direction} LIMIT {count};

-- name: count
SELECT count(*) FROM (
    SELECT FROM {ranges} r(key, start, stop),
           LATERAL (SELECT FROM {rows} WHERE {is_key} AND {in_range} AND {has_time} AND ({has_value}) LIMIT {count}) t
    LIMIT {count}) readings;

-- name: first_time_of_each
SELECT (SELECT {time_bytes} FROM {rows} WHERE {is_key} AND {in_range} AND {has_time} AND ({has_value})
        ORDER BY {time} LIMIT 1)
FROM {ranges} r(key, start, stop);
