-- name: find
-- A name is taken as it stands. Only if no table has it is it read as SQL, if it is valid and has quotes, or does a dot
-- set off a schema that exists.
WITH parts AS (
    SELECT $1::text AS whole, split_part($1::text, '.', 1) AS head, substr($1::text, strpos($1::text, '.') + 1) AS tail
), choice AS (
    SELECT CASE
        WHEN to_regclass(quote_ident(whole)) IS NOT NULL THEN quote_ident(whole)
        WHEN whole ~ '"' AND whole ~ '^(([[:alpha:]_]\w*|"([^"]|"")+")\.)?([[:alpha:]_]\w*|"([^"]|"")+")$' THEN whole
        WHEN tail <> whole AND tail <> '' AND EXISTS (SELECT FROM pg_namespace WHERE nspname = head)
            THEN format('%I.%I', head, tail)
        ELSE quote_ident(whole)
    END AS name
    FROM parts
)
SELECT name, to_regclass(name) IS NOT NULL, EXISTS (
    SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE t.tgrelid = to_regclass(name) AND n.nspname = 'tsindex'
)
FROM choice;

-- name: key_columns
-- A condition or an expression may choose rows by any column that it uses. A model with no series may be summing
-- over sites, so it says nothing of the key.
SELECT series || ARRAY(SELECT jsonb_object_keys(derivation -> 'inputs'))
FROM tsindex._readable_watches WHERE relation = $1::text::regclass AND series <> '{}';

-- name: columns
-- Each column with the type that `load` would give to its values.
SELECT a.attname::text, CASE
    WHEN b.oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'bigint'
    WHEN b.oid IN ('float4'::regtype, 'float8'::regtype) THEN 'float8'
    WHEN b.oid IN ('float4[]'::regtype, 'float8[]'::regtype) THEN 'float8[]'
    WHEN b.oid = 'bool'::regtype THEN 'boolean'
    WHEN b.typcategory IN ('S', 'E') THEN 'text'
    ELSE b.typname::text
END
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
WHERE a.attrelid = $1::text::regclass AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum;

-- name: input_settings
SELECT current_setting('DateStyle'), current_setting('array_nulls');

-- name: set_input_settings
SELECT set_config('DateStyle', $1::text, true), set_config('array_nulls', $2::text, true);

-- name: take_turn
-- Two appends of one file must not both find it new. Other writers are not held up.
SELECT FROM pg_advisory_xact_lock(hashtextextended('tsindex load ' || $1::text::regclass::oid, 0));

-- name: drop_repeats
-- Rows are compared as text, which every type has and in which NULL equals NULL. Two sales may be alike in every
-- column, so each stored row accounts for only one new row.
WITH stored (content, copies) AS (
    SELECT ROW({columns})::text, count(*) FROM {table} WHERE {nearby} GROUP BY 1
), incoming (place, content) AS (
    SELECT ctid, ROW({columns})::text FROM pg_temp.tsindex_incoming
), alike AS (
    SELECT place, row_number() OVER (PARTITION BY content) <= copies AS is_repeat
    FROM incoming JOIN stored USING (content)
), repeats AS (
    DELETE FROM pg_temp.tsindex_incoming WHERE ctid = ANY (ARRAY(SELECT place FROM alike WHERE is_repeat))
    RETURNING ROW({columns})::text AS content
)
SELECT count(*), min(content) FROM repeats;

-- name: compared_rows
-- The new rows and the stored ones at the times that both have. Those may be few, so some of the other new rows and of
-- the latest stored ones help to show which columns tell rows apart.
CREATE TABLE pg_temp.tsindex_compared AS
WITH shared_times (time) AS (
    SELECT {time} FROM {table} WHERE ({nearby}) INTERSECT SELECT {time} FROM pg_temp.tsindex_incoming
)
SELECT false AS tsindex_is_new, {columns} FROM {table} WHERE ({nearby}) AND {time} IN (TABLE shared_times)
UNION ALL
SELECT true, {columns} FROM pg_temp.tsindex_incoming WHERE {time} IN (TABLE shared_times)
UNION ALL
(SELECT false, {columns} FROM {table} t WHERE NOT EXISTS (SELECT FROM shared_times s WHERE s.time = t.{time})
   AND {time} IS NOT NULL AND EXISTS (TABLE shared_times) ORDER BY t.{time} DESC LIMIT 1000)
UNION ALL
(SELECT true, {columns} FROM pg_temp.tsindex_incoming t
 WHERE NOT EXISTS (SELECT FROM shared_times s WHERE s.time = t.{time}) AND {time} IS NOT NULL LIMIT 1000);

-- name: revisions
-- Compares the new rows with the stored ones by a set of columns that may be their key. A number that only one side has
-- is no revision, since each channel may come in a file of its own.
WITH keys AS (
    SELECT ROW({key})::text AS key, count(*) = count(DISTINCT tsindex_is_new) AS is_unique,
           min(ARRAY[{numbers}]::float8[]) FILTER (WHERE tsindex_is_new) AS new,
           min(ARRAY[{numbers}]::float8[]) FILTER (WHERE NOT tsindex_is_new) AS old
    FROM pg_temp.tsindex_compared GROUP BY 1
)
SELECT every(is_unique) IS NOT FALSE, count(*) FILTER (WHERE is_revised), min(key) FILTER (WHERE is_revised)
FROM keys, LATERAL (SELECT new IS NOT NULL AND old IS NOT NULL
                           AND EXISTS (SELECT FROM unnest(new, old) n(new, old) WHERE n.new <> n.old)) r(is_revised);

-- name: nearby
{time} IS NULL OR {time} BETWEEN (SELECT min({time}) FROM pg_temp.tsindex_incoming)
    AND (SELECT max({time}) FROM pg_temp.tsindex_incoming);
