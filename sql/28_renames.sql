-- Following a series or time column to its new name.
--
-- The source is renamed in place, so its triggers and B-tree stay, and all its watches follow together. No write is
-- missed, since a trigger that cannot find its columns logs that everything has changed. The names are part of each
-- fingerprint too, so the next refresh treats the table as it does one that has been rewritten.

CREATE OR REPLACE FUNCTION tsindex._rename_key_column(watch tsindex._watches, old text, new text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    renamed tsindex._sources; models uuid[]; partner integer;
BEGIN
    PERFORM tsindex._fail('22023', format('column "%s" cannot be altered to "%s", since table %s still has it',
                                          old, new, watch.relation),
        'if the table is to use the new name, rename its column first; for another column, drop the index or model '
        'and create another')
    FROM pg_attribute WHERE attrelid = watch.relation AND attname = old;
    -- A wrong column would erase every series. The signature from the last refresh has the right one's number.
    PERFORM tsindex._fail('22023',
        format('column "%s" cannot be altered to "%s", since it was %s', old, new,
               CASE WHEN attisdropped THEN 'dropped' ELSE format('renamed to "%s"', attname) END),
        CASE WHEN attisdropped THEN 'drop the index or model and create another' ELSE 'give that name instead' END)
    FROM pg_attribute, jsonb_object_keys(watch.members) signature
    WHERE attrelid = watch.relation AND attname <> new
      AND starts_with(signature, attrelid || ' ') AND strpos(signature, format('"%s %s ', old, attnum)) > 0;
    PERFORM tsindex._column_type(watch.relation, new);

    FOR renamed IN
        SELECT * FROM tsindex._sources WHERE relation = watch.relation AND old = ANY (series || time_column)
        ORDER BY id FOR UPDATE
    LOOP
        renamed.series := array_replace(renamed.series, old, new);
        renamed.time_column := CASE renamed.time_column WHEN old THEN new ELSE renamed.time_column END;
        BEGIN
            UPDATE tsindex._sources SET series = renamed.series, time_column = renamed.time_column
            WHERE id = renamed.id;
        EXCEPTION WHEN unique_violation THEN
            -- Something has been declared under the new name already, so the watches join its source.
            DELETE FROM tsindex._sources WHERE id = renamed.id;
            UPDATE tsindex._sources SET watches = watches || renamed.watches
            WHERE (relation, series, time_column, time_unit) IS NOT DISTINCT FROM
                  (renamed.relation, renamed.series, renamed.time_column, renamed.time_unit)
            RETURNING * INTO renamed;
            PERFORM tsindex._drop_abandoned_sources();
        END;
        UPDATE tsindex._watches
        SET source = renamed.id, series = renamed.series, time_column = renamed.time_column,
            used = tsindex._used_columns(renamed.series, renamed.time_column, columns, derivation)
        WHERE id = ANY (renamed.watches);
        PERFORM tsindex._write_capture(renamed);

        -- The forecasts of a former target are guarded by the names of the columns that the model read then.
        models := ARRAY(SELECT id FROM tsindex._models m WHERE m.watch = ANY (renamed.watches));
        UPDATE tsindex._issues SET former_columns = array_replace(former_columns, old::name, new::name)
        WHERE model = ANY (models) AND old = ANY (former_columns);
        UPDATE tsindex._models
        SET fitted_as = fitted_as || jsonb_build_object(
            'former_columns', array_replace((fitted_as ->> 'former_columns')::text[], old, new)::text)
        WHERE id = ANY (models) AND fitted_as ? 'former_columns';
    END LOOP;

    -- A model matches its two tables by the names of their columns, so those must change together.
    FOR partner IN
        SELECT unnest(ARRAY[m.watch, m.known_watch]) FROM tsindex._models m
        JOIN tsindex._watches w ON w.id IN (m.watch, m.known_watch)
        WHERE w.relation = watch.relation AND new = ANY (w.series || w.time_column)
    LOOP
        PERFORM tsindex._rename_key_column(w, old, new) FROM tsindex._watches w JOIN pg_class c ON c.oid = w.relation
        WHERE w.id = partner AND old = ANY (w.series || w.time_column);
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._rename_key_column IS
    'Gives the new name of a series or time column to all that follows a watch''s table, or a model''s other one.';

CREATE OR REPLACE FUNCTION tsindex._follow_renames(watch_id integer, given jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watch constant tsindex._watches := (SELECT w FROM tsindex._watches w WHERE id = watch_id);
    time_column constant text := coalesce(given ->> 'time_column', watch.time_column);
    series constant text[] := CASE jsonb_typeof(given -> 'series')
        WHEN 'array' THEN ARRAY(SELECT jsonb_array_elements_text(given -> 'series'))
        WHEN 'string' THEN tsindex._column_names(watch.relation, given ->> 'series') ELSE watch.series END;
BEGIN
    IF cardinality(series) <> cardinality(watch.series) OR num_nulls(time_column, watch.time_column) = 1 THEN
        PERFORM tsindex._fail('22023', 'the number of series and time columns cannot be altered',
                              'drop the index or model and create another');
    ELSIF EXISTS (SELECT FROM unnest(series || time_column) name GROUP BY name HAVING count(*) > 1) THEN
        PERFORM tsindex._fail('22023', format('a column is named twice in %s', series || time_column),
                              'use each as series or time, once');
    END IF;
    PERFORM tsindex._rename_key_column(watch, old, new)
    FROM unnest(watch.series || watch.time_column, series || time_column) names (old, new)
    WHERE old IS DISTINCT FROM new;
END $$;
COMMENT ON FUNCTION tsindex._follow_renames IS
    'Applies the series and time_column of an alteration, which may differ from a watch''s own only by renames.';
