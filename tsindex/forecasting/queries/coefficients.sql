-- name: update
UPDATE tsindex._coefficients SET mean = $3::float8[], sd = $4::float8[]
WHERE model = $1::text::uuid AND labels_checksum = $2::text
RETURNING true;

-- name: replace
-- $5 holds the series, the terms and the sources as three JSON arrays.
INSERT INTO tsindex._coefficients (model, labels_checksum, mean, sd, series, terms, sources)
SELECT $1::text::uuid, $2::text, $3::float8[], $4::float8[], ARRAY(SELECT json_array_elements_text(labels -> 0)),
       ARRAY(SELECT json_array_elements_text(labels -> 1)), ARRAY(SELECT json_array_elements_text(labels -> 2))
FROM (SELECT $5::text::json) given(labels)
ON CONFLICT (model) DO UPDATE SET (labels_checksum, mean, sd, series, terms, sources)
    = (excluded.labels_checksum, excluded.mean, excluded.sd, excluded.series, excluded.terms, excluded.sources);

-- name: delete
DELETE FROM tsindex._coefficients WHERE model = $1::text::uuid;

-- name: read
SELECT series, term, source, mean, sd
FROM (SELECT *, row_number() OVER () FROM tsindex.coefficients WHERE model = $1::text) stored
JOIN json_array_elements_text($2::text::json) WITH ORDINALITY wanted (series, place) USING (series)
ORDER BY place, row_number;
