-- Declaring and dropping indexes. A new index is one in which everything has changed, so this needs no Python.

CREATE OR REPLACE FUNCTION tsindex._names(relation regclass, list text) RETURNS text[]
LANGUAGE sql STABLE
RETURN CASE WHEN list IS NULL THEN '{}'
            WHEN list LIKE '{%}' AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attname = list) THEN list::text[]
            ELSE ARRAY[list] END;
COMMENT ON FUNCTION tsindex._names IS 'One column''s name, or several written as an array.';

CREATE OR REPLACE FUNCTION tsindex._refuse_repeats(index_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sql constant jsonb := tsindex._index(index_name) -> 'source';
    key text; repeated text;
BEGIN
    EXECUTE format('SELECT %s, %s::text FROM %s WHERE %s AND %s GROUP BY %s, %2$s HAVING count(*) > 1 LIMIT 1',
                   sql ->> 'key', sql ->> 'time', sql ->> 'rows', sql ->> 'has_key', sql ->> 'has_time', sql ->> 'grouping')
    INTO key, repeated;
    IF repeated IS NOT NULL THEN
        PERFORM tsindex._fail('22023',
            format('time %s occurs more than once in %s', repeated,
                   CASE WHEN sql -> 'key_kinds' = '[]' THEN 'table ' || (sql ->> 'table') ELSE format('series "%s"', key) END),
            'give as series the columns that tell the series apart, or a step to average repeats');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._refuse_repeats IS 'Raises an error if a time occurs twice in one series of an index.';

CREATE OR REPLACE FUNCTION tsindex._declare_index(name text, relation regclass, series text[], time_column text, channels text[],
                                       match text, "normalize" text, radius integer, step text, max_gap text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    used constant text[] := series || array_remove(ARRAY[time_column], NULL) || channels;
    width integer; source jsonb; step_ticks float8;
BEGIN
    IF octet_length(name) BETWEEN 1 AND 55 IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('an index name has 1 to 55 bytes, got "%s"', name), 'choose another name');
    ELSIF EXISTS (SELECT FROM tsindex.indexes i WHERE i.name = _declare_index.name) THEN
        PERFORM tsindex._fail('42710', format('index "%s" already exists', name), 'drop it, or choose another name');
    ELSIF coalesce(cardinality(channels), 0) = 0 THEN
        PERFORM tsindex._fail('22023', 'no channels are given', 'name the columns that hold the readings');
    ELSIF (SELECT count(DISTINCT c) FROM unnest(used) c) < cardinality(used) THEN
        PERFORM tsindex._fail('22023', format('a column is named twice in %s', used), 'use each as series, time or channel, once');
    ELSIF radius < 0 THEN
        PERFORM tsindex._fail('22023', format('radius must be a whole number of at least 0, got %s', radius), 'leave it out for a tenth of the length');
    END IF;
    PERFORM tsindex._check_choice('match', match, '{series, windows}');
    PERFORM tsindex._check_choice('normalize', "normalize", '{channel, zscore, none}');
    source := tsindex._describe(relation, series, time_column, channels);
    IF time_column IS NULL THEN
        IF series = '{}' THEN
            PERFORM tsindex._fail('22023', 'a table with one array a row needs series', 'name the column that tells its rows apart');
        END IF;
        EXECUTE format('SELECT array_length(t.%1$I, 2) FROM %2$s t WHERE cardinality(t.%1$I) > 0 LIMIT 1', channels[1], relation) INTO width;
    END IF;
    PERFORM tsindex._check_limit('the number of channels', cardinality(channels) * coalesce(width, 1), 256,
                                 'index fewer columns; a two-dimensional array is [length, channels]');
    step_ticks := tsindex._ticks('step', step, source ->> 'time_kind');
    PERFORM tsindex._ticks('max_gap', max_gap, source ->> 'time_kind');
    IF step_ticks > 1e17 OR step_ticks::numeric % (CASE source ->> 'time_kind' WHEN 'date' THEN 86400e6 WHEN 'integer' THEN 1 END) <> 0 THEN
        PERFORM tsindex._fail('22023', format('step "%s" does not suit a time column of type %s', step, source ->> 'time_type'),
                              'use a whole number of its units');
    END IF;
    INSERT INTO tsindex._indexes (name, watch, width, match, "normalize", radius, step, max_gap)
    VALUES (name, tsindex._watch(relation, series, time_column, channels), width, match, "normalize", radius, step, max_gap);
    PERFORM tsindex.retype_index(name);
END $$;
COMMENT ON FUNCTION tsindex._declare_index IS 'Checks the settings of an index and records it.';

CREATE OR REPLACE FUNCTION tsindex.create_index(name text, table_name text, series text DEFAULT NULL, time_column text DEFAULT NULL,
                                     channels text[] DEFAULT NULL, match text DEFAULT 'series', "normalize" text DEFAULT 'channel',
                                     radius integer DEFAULT NULL, step text DEFAULT NULL, max_gap text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relation constant regclass := tsindex._table(table_name);
BEGIN
    PERFORM tsindex._declare_index(name, relation, tsindex._names(relation, series), time_column, channels,
                                   match, "normalize", radius, step, max_gap);
    IF step IS NULL THEN
        PERFORM tsindex._refuse_repeats(name);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.create_index IS
    'Declares an index for searching a table by shape. It answers at once, and is fast after the next refresh. Several series columns are written ''{a,b}''.';

CREATE OR REPLACE FUNCTION tsindex.drop_index(name text, if_exists boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    watch_id constant integer := (SELECT watch FROM tsindex._indexes i WHERE i.name = drop_index.name);
BEGIN
    IF watch_id IS NOT NULL THEN
        -- Waits for a refresh before it locks the table, so that writers do not wait too.
        PERFORM FROM tsindex._indexes WHERE watch = watch_id FOR UPDATE;
        PERFORM tsindex._unwatch(watch_id);
    ELSIF NOT if_exists THEN
        PERFORM tsindex._index(name);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.drop_index IS 'Drops an index. The table under it keeps its rows.';
