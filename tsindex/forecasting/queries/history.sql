-- name: start_run
-- The new run takes the place of any from the same origin, and of all that were made for other buckets.
WITH superseded AS (
    UPDATE tsindex._issues SET is_superseded = true
    WHERE model = $1::text::uuid AND first_step = $3::int8 AND NOT is_superseded
), of_other_grids AS (
    UPDATE tsindex._issues SET is_superseded = true
    WHERE (SELECT grid FROM tsindex._issues WHERE model = $1::text::uuid ORDER BY issued_at DESC, id DESC LIMIT 1)
          <> $2::integer
      AND model = $1::text::uuid AND grid <> $2::integer AND first_step <> $3::int8 AND NOT is_superseded
    RETURNING grid
), cleared AS (
    UPDATE tsindex._history_times SET actuals = NULL
    WHERE model = $1::text::uuid AND grid = ANY (ARRAY(SELECT DISTINCT grid FROM of_other_grids))
)
INSERT INTO tsindex._issues (model, issued_at, grid, first_step, horizon)
VALUES ($1::text::uuid, statement_timestamp(), $2::integer, $3::int8, $4::integer)
RETURNING id;

-- name: expire_runs
-- Deletes the runs that are older than the model keeps them, except run $2, and the times that only they forecast.
-- $3 is that run's first step. By default a run is kept for a week after another has begun past its end, since its
-- last actual value arrived then.
WITH cutoff AS (
    SELECT statement_timestamp()
           - tsindex._from_tick(least(tsindex._ticks('keep', coalesce(keep, '7 days'), 'timestamp'), 1e16)::int8) AS at,
           keep IS NULL AS is_default
    FROM tsindex._models WHERE id = $1::text::uuid
), reached AS (
    SELECT first_step FROM tsindex._issues
    WHERE model = $1::text::uuid AND issued_at < (SELECT at FROM cutoff WHERE is_default)
    ORDER BY issued_at DESC LIMIT 1
), expired AS (
    DELETE FROM tsindex._issues
    WHERE model = $1::text::uuid AND issued_at < (SELECT at FROM cutoff) AND id <> $2::int8
      AND (is_superseded OR (first_step + horizon > (TABLE reached) AND first_step < $3::int8) IS NOT TRUE)
    RETURNING id, grid, first_step, horizon
)
DELETE FROM tsindex._history_times t
USING (SELECT grid, min(first_step) AS low, max(first_step + horizon) AS high FROM expired GROUP BY grid) e
WHERE t.model = $1::text::uuid AND t.grid = e.grid AND t.step >= low AND t.step < high
  AND NOT EXISTS (SELECT FROM tsindex._issues i
                  WHERE (i.model, i.grid) = (t.model, t.grid) AND first_step BETWEEN t.step - reach + 1 AND t.step
                    AND t.step < first_step + horizon AND id NOT IN (SELECT id FROM expired) OFFSET 0);

-- name: add_times
INSERT INTO tsindex._history_times AS t (model, grid, step, slot_group, reach, time, numeric_time)
SELECT $1::text::uuid, $2::integer, $3::int8 + horizon - 1, slot_group, count(*) OVER (PARTITION BY slot_group),
       tsindex._stored_time(instant, $5::boolean), CASE WHEN NOT $5::boolean THEN instant END
FROM unnest($4::text::numeric[]) WITH ORDINALITY s(instant, horizon), generate_series(0, $6::integer - 1) slot_group
ON CONFLICT (model, grid, step, slot_group) DO UPDATE SET reach = excluded.reach WHERE t.reach < excluded.reach;

-- name: add_blocks
-- $5 has the base of each slot from block $4 on, and $6 its codes. A block with no forecast is left out.
INSERT INTO tsindex._history (issue, part, horizons, block, bases, codes)
SELECT $1::int8, $2::int2, $3::int2, $4::integer + n, bases,
       ($6::float8[])[n * 14 * (2 + 5 * $3::int2) + 1 : (n + 1) * 14 * (2 + 5 * $3::int2)]::int2[]
FROM generate_series(0, (cardinality($5::float8[]) - 1) / 14) n,
     LATERAL (SELECT ($5::float8[])[n * 14 + 1 : n * 14 + 14] AS bases) own
WHERE 'NaN' <> ANY (bases);

-- name: read_slots
SELECT json_object_agg(series, slot)::text FROM tsindex._history_slots WHERE model = $1::text::uuid;

-- name: add_slots
INSERT INTO tsindex._history_slots (model, series, slot, block)
SELECT $1::text::uuid, key, value::integer, value::integer / 14 FROM json_each_text($2::text::json);

-- name: stored_steps
SELECT step FROM tsindex._history_times
WHERE model = $1::text::uuid AND grid = $2::integer AND step >= $3::int8 AND step < $4::int8 AND slot_group = 0
ORDER BY step;

-- name: store_actuals
-- $5 has $4 values for each of the steps in $3. Only the rows that differ are written.
UPDATE tsindex._history_times t SET actuals = given.actuals
FROM unnest($3::text::int8[]) WITH ORDINALITY s(step, place), generate_series(0, ($4::integer - 1) / 224) n,
     LATERAL (SELECT ($5::float8[])[(place - 1) * $4::integer + n * 224 + 1
                                    : (place - 1) * $4::integer + least(n * 224 + 224, $4::integer)] AS actuals) given
WHERE (t.model, t.grid, t.step, t.slot_group) = ($1::text::uuid, $2::integer, s.step, n)
  AND t.step BETWEEN ($3::text::int8[])[1] AND ($3::text::int8[])[cardinality($3::text::int8[])]
  AND t.actuals IS DISTINCT FROM given.actuals;

-- name: clear_actuals
UPDATE tsindex._history_times SET actuals = NULL
WHERE model = $1::text::uuid AND grid = $2::integer AND step >= $3::int8 AND step < $4::int8 AND actuals IS NOT NULL;

-- name: free_slots
DELETE FROM tsindex._history_slots
WHERE model = $1::text::uuid AND series IN (SELECT json_array_elements_text($2::text::json))
RETURNING slot;

-- name: erase_slots
WITH blocks AS (
    SELECT slot / 14 AS block, array_agg(slot % 14) AS places FROM unnest($2::text::integer[]) slot GROUP BY 1
), groups AS (
    SELECT slot / 224 AS slot_group, array_agg(slot % 224) AS places FROM unnest($2::text::integer[]) slot GROUP BY 1
), forecasts AS (
    UPDATE tsindex._history h
    SET bases = tsindex._blank_places(bases, places, 1, 'NaN'),
        codes = tsindex._blank_places(codes, places, 2 + 5 * horizons, 0::int2)
    FROM tsindex._issues i, blocks b WHERE i.model = $1::text::uuid AND h.issue = i.id AND h.block = b.block
)
UPDATE tsindex._history_times t SET actuals = tsindex._blank_places(actuals, places, 1, 'NaN')
FROM groups g WHERE t.model = $1::text::uuid AND t.slot_group = g.slot_group AND actuals IS NOT NULL;

-- name: carry_over
-- Grids $2 and $3 change places, since the new one may still have runs of an earlier target with the same name.
WITH runs AS (
    UPDATE tsindex._issues SET grid = $2::integer + $3::int8 - grid
    WHERE model = $1::text::uuid AND grid IN ($2::integer, $3::int8)
), times AS (
    DELETE FROM tsindex._history_times WHERE model = $1::text::uuid AND grid IN ($2::integer, $3::int8) RETURNING *
)
INSERT INTO tsindex._history_times (model, step, time, grid, slot_group, reach, numeric_time, actuals)
SELECT model, step, time, $2::integer + $3::int8 - grid, slot_group, reach, numeric_time, actuals
FROM (SELECT * FROM times ORDER BY step) deleted_first;
