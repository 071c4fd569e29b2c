-- Braces mark the pieces of SQL that tsindex._describe gives.

-- name: describe
-- The condition is not stored, so it is used as it stands. The line break ends any comment in it.
SELECT tsindex._describe(relation, $2::text[], $3::text, $4::text[], NULL,
                         derivation || jsonb_strip_nulls(jsonb_build_object('filter', '(' || $5::text || E'\n)'))),
       current_setting('TimeZone')
FROM tsindex._table($1::text) relation,
     tsindex._derivation(relation, NULL, NULL, NULL, NULL, NULL, $6::text) derivation,
     tsindex._check_time_unit(relation, $3::text, $6::text);

-- name: read_all
SELECT {key}, {first_tick}, {last_tick} + 1, {columns}
FROM {rows} WHERE {has_key} AND {has_time} GROUP BY {grouping} HAVING count(*) > 0;

-- name: read_ranges
SELECT given.key, given.start, given.stop, found.*
FROM {ranges} given(key, start, stop),
LATERAL (SELECT given.key, given.start - {margin} AS start, given.stop + {margin} AS stop) r,
LATERAL (SELECT {columns} FROM {rows} WHERE {is_key} AND {in_range} AND {has_time} AND {partition_filter}) found;

-- name: read_spans
SELECT found.key, given.start, given.stop, {found_columns}
FROM {spans} given(start, stop),
LATERAL (SELECT given.start - {margin} AS start, given.stop + {margin} AS stop) r,
LATERAL (SELECT {key}, {columns} FROM {rows} WHERE {has_key} AND {in_range} AND {has_time} AND {partition_filter}
         GROUP BY {grouping} HAVING count(*) > 0) found(key, {found_columns});

-- name: keys_between
SELECT {key} FROM {rows}, (SELECT $1::int8 AS start, $2::int8 AS stop) r
WHERE {has_key} AND {in_range} GROUP BY {grouping} HAVING count(*) > 0;

-- name: look_up
SELECT * FROM tsindex._look_up($1::text[], $2::text[]) found({shape});

-- name: partition_filter
SELECT tsindex._partition_filter({partitioned}, array_agg(key), range_agg(int8range(start - {margin}, stop + {margin})))
FROM {ranges} r(key, start, stop);

-- name: given_ranges
(SELECT * FROM ROWS FROM (json_array_elements_text($1::text::json),
                          unnest($2::text::int8[]), unnest($3::text::int8[])));

-- name: given_span
(SELECT $1::text::int8, $2::text::int8);

-- name: step
SELECT tsindex._step($1::text, $2::text) FROM tsindex._refuse_unclear_lengths($1::text);

-- name: survey_all
SELECT {key}, {first_tick}, {last_tick} + 1, count(*)
FROM {rows} WHERE {has_key} AND {has_time} GROUP BY {grouping} HAVING count(*) > 0;

-- name: count_ranges
SELECT (SELECT count(*) FROM {rows} WHERE {is_key} AND {in_range} AND {partition_filter})
FROM {ranges} r(key, start, stop);

-- name: be_impatient
SELECT set_config('lock_timeout', '2s', true), set_config('row_security', 'off', true);

-- name: table_bytes
SELECT tsindex._table_bytes($1::text::regclass);
