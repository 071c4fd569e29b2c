-- name: column_numbers
SELECT attname::text, attnum::integer FROM tsindex._models m JOIN tsindex._watches w ON w.id = m.watch
JOIN pg_catalog.pg_attribute ON attrelid = w.relation AND attname = ANY (w.used) AND attnum > 0
WHERE m.id = $1::text::uuid;

-- name: forget_former_columns
UPDATE tsindex._issues i SET former_columns = NULL FROM tsindex._models m
WHERE m.id = $1::text::uuid AND i.model = m.id AND former_columns = (m.fitted_as ->> 'former_columns')::name[];

-- name: rename_series
-- $2 maps each old name to the new one.
WITH names AS (
    SELECT key AS old, value AS new FROM json_each_text($2::text::json) WHERE key <> value
), alerts AS (
    UPDATE tsindex._alerts SET series = n.new FROM names n WHERE model = $1::text::uuid AND series = n.old
), incidents AS (
    UPDATE tsindex._incidents SET series = n.new FROM names n WHERE model = $1::text::uuid AND series = n.old
), acknowledgements AS (
    UPDATE tsindex._acknowledgements SET series = n.new FROM names n WHERE model = $1::text::uuid AND series = n.old
), events AS (
    UPDATE tsindex._events SET series = n.new FROM names n WHERE model = $1::text::uuid AND series = n.old
), latest AS (
    UPDATE tsindex._latest_forecasts SET series = n.new FROM names n WHERE model = $1::text::uuid AND series = n.old
), absences AS (
    UPDATE tsindex._absent_series SET series = n.new FROM names n WHERE model = $1::text::uuid AND series = n.old
), slots AS (
    UPDATE tsindex._history_slots SET series = n.new FROM names n WHERE model = $1::text::uuid AND series = n.old
)
UPDATE tsindex._forecasts SET series = n.new FROM names n
WHERE issue IN (SELECT id FROM tsindex._issues WHERE model = $1::text::uuid) AND series = n.old;
