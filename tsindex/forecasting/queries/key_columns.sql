-- Braces mark the pieces of SQL that tsindex._describe gives, and a few that the caller adds.

-- name: candidates
-- Lists the columns that model $1 does not use, that the current role may read, and that could name a series. They come
-- with the SQL for rows that have them.
SELECT array_to_json(names)::text, (SELECT string_agg(format('hashtext(t.%I::text COLLATE "C")', name), ', ')
                                    FROM unnest(names) name),
       tsindex._derived_rows(w.relation, w.series || w.time_column || w.columns || names, w.derivation) || ' t'
FROM tsindex._readable_models m JOIN tsindex._readable_watches w ON w.id = m.watch, LATERAL (SELECT ARRAY(
    SELECT attname::text FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = w.relation AND attnum > 0 AND NOT attisdropped
      AND attname <> ALL (w.series || w.time_column || w.columns)
      AND (typcategory IN ('S', 'E', 'B', 'I', 'N') OR typname IN ('uuid', 'macaddr'))
      AND has_column_privilege(attrelid, attnum, 'SELECT')
    ORDER BY typcategory = 'N', attnum LIMIT 30) AS names) unused
WHERE m.name = $1::text AND names <> '{}';

-- name: latest_rows
-- Gives the time, the target and the {hashes} of the last $2 rows of series $1, in order of time.
SELECT string_agg(sent, '' ORDER BY place DESC), json_agg(value ORDER BY place DESC)::text,
       json_agg(hashes ORDER BY place DESC)::text
FROM (SELECT {time_bytes} AS sent, {target} AS value, array_replace(ARRAY[{hashes}], NULL, 0) AS hashes,
             row_number() OVER (ORDER BY {time} DESC) AS place
      FROM (SELECT $1::text AS key) r, {rows} WHERE {is_key} AND {has_time} AND abs({target}) < 'Infinity'
      ORDER BY {time} DESC LIMIT $2::integer) latest;
