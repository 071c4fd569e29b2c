-- Braces mark the pieces of SQL that tsindex._describe gives, and a few that the caller adds.

-- name: sample_times
-- Finds the first or last thousand distinct times of each series.
SELECT (SELECT string_agg({time_bytes}, '' ORDER BY {time})
        FROM (SELECT DISTINCT {time} FROM {rows} WHERE {is_key} AND {has_time} ORDER BY 1 {direction} LIMIT 1000) t)
FROM json_array_elements_text($1::text::json) r(key);

-- name: distinct_hours
SELECT min({tick}) FROM {rows} WHERE {has_key} AND {has_time} GROUP BY floor({tick} / 3600000000.0);

-- name: possible_key_columns
-- Lists the columns of table $1, other than those in $2, that the current role may read and that could name a series.
SELECT attname::text, quote_ident(attname) FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND NOT $2::text::jsonb ? attname::text
  AND (typcategory IN ('S', 'E', 'B', 'I') OR typname IN ('int2', 'int4', 'int8', 'uuid', 'macaddr'))
  AND has_column_privilege(attrelid, attnum, 'SELECT')
ORDER BY attnum LIMIT 30;

-- name: first_rows
-- Gives the times of the first rows of series $1, and a hash of the expression {value} in each.
SELECT string_agg(time, '' ORDER BY position), array_agg(hash ORDER BY position)
FROM (SELECT {time_bytes} AS time, coalesce(hashtext({value}::text COLLATE "C"), 0) AS hash,
             row_number() OVER (ORDER BY {time}) AS position
      FROM (SELECT $1::text AS key) r, {rows} WHERE {is_key} AND {has_time} ORDER BY {time} LIMIT 20000) first_rows;
