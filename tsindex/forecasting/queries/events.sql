-- name: convert_shifts
-- $2 lists the series, start, end, shift, factor and sd of some events, and the ratio for each.
UPDATE tsindex._events SET (shift, sd) = (shift * (e ->> 6)::float8, sd * (e ->> 6)::float8)
FROM json_array_elements($2::text::json) e
WHERE model = $1::text::uuid AND series = e ->> 0 AND (shift, sd) <> (0, 0)
  AND ARRAY[start, stop, shift, factor, sd]::float8[] = ARRAY[e ->> 1, e ->> 2, e ->> 3, e ->> 4, e ->> 5]::float8[];
