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

-- name: possible_key_columns
-- Lists the columns that model $1 does not use, that the current role may read, and that could name a series. Each
-- comes with the SQL for it and for rows that have it.
SELECT attname::text, 't.' || quote_ident(attname),
       tsindex._derived_rows(w.relation, w.series || w.time_column || w.columns || attname::text, w.derivation) || ' t'
FROM tsindex._readable_models m
JOIN tsindex._readable_watches w ON w.id = m.watch
JOIN pg_attribute ON attrelid = w.relation
JOIN pg_type t ON t.oid = atttypid
WHERE m.name = $1::text AND attnum > 0 AND NOT attisdropped AND attname <> ALL (w.series || w.time_column || w.columns)
  AND (typcategory IN ('S', 'E', 'B', 'I') OR typname IN ('int2', 'int4', 'int8', 'uuid', 'macaddr'))
  AND has_column_privilege(attrelid, attnum, 'SELECT')
ORDER BY attnum LIMIT 30;

-- name: first_rows
-- Gives the times of the first rows of series $1, and a hash of the expression {value} in each.
SELECT string_agg(sent, '' ORDER BY position), array_agg(hash ORDER BY position)
FROM (SELECT {time_bytes} AS sent, coalesce(hashtext({value}::text COLLATE "C"), 0) AS hash,
             row_number() OVER (ORDER BY {time}) AS position
      FROM (SELECT $1::text AS key) r, {rows} WHERE {is_key} AND {has_time} AND ({has_value})
      ORDER BY {time} LIMIT 20000) first_rows;
