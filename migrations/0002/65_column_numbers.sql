-- A migration may rename a column straight after the upgrade, and only its number then shows that it is the same one.
UPDATE tsindex._fits f
SET column_numbers = coalesce((
    SELECT jsonb_object_agg(attname, attnum) FROM tsindex._models m JOIN tsindex._watches w ON w.id = m.watch
    JOIN pg_attribute ON attrelid = w.relation AND attname = ANY (w.used) AND attnum > 0
    WHERE m.id = f.model), '{}');
