-- The first parameter of every statement is the model's id.

-- name: stops
SELECT DISTINCT stop FROM tsindex._checkpoints WHERE model = $1::text::uuid ORDER BY stop;

-- name: read_small_parts
-- Lists every part of the last checkpoint up to step $2, and includes the bytes of those that are smaller than $3.
SELECT stop, name, place, CASE WHEN octet_length(bytes) < $3::integer THEN bytes END
FROM tsindex._readable_checkpoints
WHERE model = $1::text::uuid
  AND stop = (SELECT max(stop) FROM tsindex._readable_checkpoints WHERE model = $1::text::uuid AND stop <= $2::int8);

-- name: read_part
SELECT bytes FROM tsindex._readable_checkpoints
WHERE (model, stop, name, place) = ($1::text::uuid, $2::int8, $3::text, $4::int8);

-- name: add_part
INSERT INTO tsindex._checkpoints VALUES ($1::text::uuid, $2::int8, $3::text, $4::int8, $5::bytea);

-- name: delete_between
DELETE FROM tsindex._checkpoints WHERE model = $1::text::uuid AND stop BETWEEN $2::int8 AND $3::int8;

-- name: prune
-- Keeps the latest checkpoint at or before each wanted step, and the journal since the one for the first step.
WITH kept AS (
    SELECT place, (SELECT max(stop) FROM tsindex._checkpoints WHERE model = $1::text::uuid AND stop <= wanted) AS stop
    FROM unnest($2::text::int8[]) WITH ORDINALITY w(wanted, place)
), journal AS (
    DELETE FROM tsindex._journal WHERE model = $1::text::uuid AND stop <= (SELECT stop FROM kept WHERE place = 1)
)
DELETE FROM tsindex._checkpoints c
WHERE model = $1::text::uuid AND NOT EXISTS (SELECT FROM kept WHERE kept.stop = c.stop);

-- name: read_journal
-- Returns the next entries that overlap the steps from $2 to $3, about 8 MB at a time.
SELECT first, stop, series, buckets
FROM (SELECT *, sum(octet_length(buckets)) OVER (ORDER BY stop) - octet_length(buckets) AS bytes_before
      FROM (SELECT * FROM tsindex._readable_journal
            WHERE model = $1::text::uuid AND stop > $2::int8 AND first < $3::int8
            ORDER BY stop LIMIT 1000) next) sized
WHERE bytes_before < 8000000
ORDER BY stop;

-- name: first_in_journal
SELECT (SELECT first FROM tsindex._journal WHERE model = $1::text::uuid ORDER BY stop LIMIT 1);

-- name: append_to_journal
-- Cuts the buckets of the steps from $2 to $3 into entries of $4 steps.
INSERT INTO tsindex._journal (model, first, stop, series, buckets)
SELECT $1::text::uuid, first, least(first + $4::int8, $3::int8), $5::integer,
       substring($6::bytea FROM (1 + (first - $2::int8) * step_bytes)::integer FOR ($4::int8 * step_bytes)::integer)
FROM generate_series($2::int8, $3::int8 - 1, $4::int8) first,
     (SELECT octet_length($6::bytea) / ($3::int8 - $2::int8)) size(step_bytes);

-- name: replace_in_journal
UPDATE tsindex._journal SET series = $3::integer, buckets = $4::bytea WHERE model = $1::text::uuid AND stop = $2::int8;

-- name: delete_journal_from
WITH whole_entries AS (
    DELETE FROM tsindex._journal WHERE model = $1::text::uuid AND stop > $2::int8 AND first >= $2::int8
)
UPDATE tsindex._journal
SET stop = $2::int8,
    buckets = substring(buckets FOR (octet_length(buckets) / (stop - first) * ($2::int8 - first))::integer)
WHERE model = $1::text::uuid AND stop > $2::int8 AND first < $2::int8;

-- name: delete_journal_before
WITH whole_entries AS (DELETE FROM tsindex._journal WHERE model = $1::text::uuid AND stop <= $2::int8)
UPDATE tsindex._journal
SET first = $2::int8,
    buckets = substring(buckets FROM (1 + octet_length(buckets) / (stop - first) * ($2::int8 - first))::integer)
WHERE model = $1::text::uuid AND stop > $2::int8 AND first < $2::int8;
