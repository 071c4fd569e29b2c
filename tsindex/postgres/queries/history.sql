-- name: rewind
WITH checkpoints AS (DELETE FROM tsindex._checkpoints WHERE model = $1::text::uuid AND stop > $2::int8),
later AS (DELETE FROM tsindex._journal WHERE model = $1::text::uuid AND stop > $2::int8 AND first >= $2::int8)
UPDATE tsindex._journal
SET stop = $2::int8, buckets = substring(buckets FOR (octet_length(buckets) / (stop - first) * ($2::int8 - first))::integer)
WHERE model = $1::text::uuid AND stop > $2::int8 AND first < $2::int8;

-- name: checkpoint_parts
SELECT stop, name, place, CASE WHEN octet_length(bytes) < $3::integer THEN bytes END FROM tsindex._readable_checkpoints
WHERE model = $1::text::uuid
  AND stop = (SELECT max(stop) FROM tsindex._readable_checkpoints WHERE model = $1::text::uuid AND stop <= $2::int8);

-- name: checkpoint_part
SELECT bytes FROM tsindex._readable_checkpoints WHERE (model, stop, name, place) = ($1::text::uuid, $2::int8, $3::text, $4::int8);

-- name: has_checkpoint
SELECT EXISTS (SELECT FROM tsindex._checkpoints WHERE model = $1::text::uuid AND stop = $2::int8);

-- name: add_checkpoint
INSERT INTO tsindex._checkpoints VALUES ($1::text::uuid, $2::int8, $3::text, $4::int8, $5::bytea);

-- name: journal
SELECT first, stop, series, buckets
FROM (SELECT *, sum(octet_length(buckets)) OVER (ORDER BY stop) - octet_length(buckets) AS bytes_before
      FROM (SELECT * FROM tsindex._readable_journal
            WHERE model = $1::text::uuid AND stop > $2::int8 AND first < $3::int8 ORDER BY stop LIMIT 1000) next) sized
WHERE bytes_before < 8000000 ORDER BY stop;

-- name: add_to_journal
INSERT INTO tsindex._journal VALUES ($1::text::uuid, $3::int8, $2::int8, $4::integer, $5::bytea);

-- name: prune
-- Keeps the latest checkpoint at or before each wanted step, and the journal since the one for the first of them.
WITH kept AS (SELECT place, (SELECT max(stop) FROM tsindex._checkpoints WHERE model = $1::text::uuid AND stop <= wanted) AS stop
              FROM unnest($2::text::int8[]) WITH ORDINALITY w(wanted, place)),
journal AS (DELETE FROM tsindex._journal WHERE model = $1::text::uuid AND stop <= (SELECT stop FROM kept WHERE place = 1))
DELETE FROM tsindex._checkpoints c WHERE model = $1::text::uuid AND NOT EXISTS (SELECT FROM kept WHERE kept.stop = c.stop);
