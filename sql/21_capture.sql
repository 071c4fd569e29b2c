-- Writing the trigger functions that log a source's changes. They are generated, so their plans are made once.

CREATE OR REPLACE FUNCTION tsindex._captured_types(source tsindex._sources) RETURNS regtype[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT atttypid::regtype FROM pg_attribute
                 WHERE attrelid = source.relation AND attname = ANY (source.series || source.time_column)
                 ORDER BY attname)
$$;
COMMENT ON FUNCTION tsindex._captured_types IS 'The present types of a source''s key and time columns.';

CREATE OR REPLACE FUNCTION tsindex._capture_functions(source_id integer) RETURNS regprocedure[]
LANGUAGE sql STABLE
RETURN array_remove(ARRAY[to_regprocedure(format('tsindex._capture_%s()', source_id)),
                          to_regprocedure(format('tsindex._count_%s()', source_id))], NULL);
COMMENT ON FUNCTION tsindex._capture_functions IS 'Those of a source''s two trigger functions that exist.';

CREATE OR REPLACE FUNCTION tsindex._capture_fits(source_id integer) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (types = tsindex._captured_types(s)) IS TRUE AND format = tsindex.format_version()
           AND cardinality(tsindex._capture_functions(id)) = 2
    FROM tsindex._sources s WHERE id = source_id
$$;
COMMENT ON FUNCTION tsindex._capture_fits IS
    'Whether a source''s trigger functions exist, and were written by this format for its columns as they are.';

CREATE OR REPLACE FUNCTION tsindex._capture_query(sql jsonb, form text, rows text, condition text DEFAULT 'true')
RETURNS text LANGUAGE sql IMMUTABLE
RETURN format(CASE form
    WHEN 'one' THEN $$
        SELECT %1$s, %2$s, %3$s INTO only_key, only_start, only_length FROM %4$s t WHERE %5$s;$$
    WHEN 'each' THEN $$
        SELECT array_agg(%1$s), array_agg(%2$s), '{%3$s}'::int8[] INTO keys, starts, lengths FROM %4$s t WHERE %5$s;$$
    WHEN 'grouped' THEN $$
        SELECT array_agg(c.k), array_agg(c.f), array_agg(c.l - c.f + 1), max((c.l - c.f + 1 - %3$s) / c.n)
        INTO keys, starts, lengths, widest_spacing
        FROM (SELECT %1$s, %6$s, %7$s, count(*) FROM %4$s t WHERE %5$s GROUP BY %8$s) c (k, f, l, n)
        WHERE c.f IS NOT NULL;
        IF keys IS NULL THEN RETURN NULL; END IF;$$ END,
    sql ->> 'key', sql ->> 'tick_below', sql ->> 'row_length', rows,
    concat_ws(' AND ', sql ->> 'has_key', sql ->> 'has_time', condition),
    sql ->> 'first_tick', sql ->> 'last_tick', sql ->> 'grouping');
COMMENT ON FUNCTION tsindex._capture_query IS
    'PL/pgSQL that finds the ticks of some rows if a condition holds: of "one" row, of "each", or "grouped" by series.';

CREATE OR REPLACE FUNCTION tsindex._capture_statements(source tsindex._sources) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
DECLARE
    names constant text[] := array_remove(source.series || source.time_column, NULL);
    columns constant text := (SELECT string_agg(format('t.%I', c), ', ') FROM unnest(names) c);
    -- Comparing the bytes needs no operator of the columns' types.
    has_stayed constant text := (
        SELECT format('record_image_eq(ROW(%s), ROW(%s))', string_agg(format('OLD.%I', c), ', '),
                      string_agg(format('NEW.%I', c), ', '))
        FROM unnest(names) c);
    old_and_new constant text := format('(SELECT %1$s FROM old_rows t UNION ALL SELECT %1$s FROM new_rows t)', columns);
    old_or_new constant text := format('(SELECT %1$s FROM old_rows t UNION SELECT %1$s FROM new_rows t)', columns);
    are_few constant text := 'NOT EXISTS (SELECT FROM old_rows OFFSET 32)';
    sql jsonb; inserted text; updated text; deleted text; regrouped text;
BEGIN
    sql := tsindex._describe_key(source.relation, source.series)
        || tsindex._describe_time(source.relation, source.time_column, source.time_unit);
    sql := sql || jsonb_build_object('row_length', 2 * (sql ->> 'tick_margin')::bigint + 1);
    IF source.time_column IS NULL THEN
        -- Each row is a whole series of arrays, so a change to it spans every position.
        sql := sql || '{"tick_below": "0::int8", "first_tick": "0::int8", "last_tick": "2147483647::int8",
                        "has_time": "true", "row_length": 2147483648}';
    END IF;
    -- Starting an aggregate takes longer than logging one row, so a statement of one row does without. Grouping an
    -- insert pays only for many rows, and not if each series has just one of them, which is judged by the first series.
    -- A lone group is made longer than one row, so that tsindex._appended_rows never counts it as one.
    inserted := format($$%s IF NOT FOUND THEN %s IF keys IS NULL THEN %s
        IF lengths = '{%s}' THEN lengths[1] := lengths[1] + 1; END IF; END IF; END IF;$$,
        tsindex._capture_query(sql, 'one', 'new_rows', 'NOT EXISTS (SELECT FROM new_rows OFFSET 1)'),
        tsindex._capture_query(sql, 'each', 'new_rows', format($$NOT (EXISTS (SELECT FROM new_rows OFFSET 5000) AND (
            EXISTS (SELECT FROM new_rows t WHERE %1$s = (SELECT %1$s FROM new_rows t LIMIT 1) OFFSET 1)
            OR EXISTS (SELECT FROM new_rows OFFSET 200000)))$$, sql ->> 'key')),
        tsindex._capture_query(sql, 'grouped', 'new_rows'), sql ->> 'row_length');
    -- Grouping an update or a delete does not pay for a few rows either. An index reads all that lies between the rows
    -- of a group, so rows that it would otherwise read apart (see tsindex._range_period) are not left in one.
    regrouped := format($$%%s IF keys IS NULL THEN %%s
        IF widest_spacing > 0 THEN
            IF widest_spacing / 16 >= (SELECT min(spacing) FROM tsindex._indexes WHERE watch = ANY (%L))
               AND NOT EXISTS (SELECT FROM old_rows OFFSET 20000) THEN %%s END IF;
        END IF; END IF;$$, source.watches);
    updated := format(regrouped, tsindex._capture_query(sql, 'each', old_or_new, are_few),
        tsindex._capture_query(sql, 'grouped', old_and_new), tsindex._capture_query(sql, 'each', old_or_new));
    deleted := format(regrouped, tsindex._capture_query(sql, 'each', 'old_rows', are_few),
        tsindex._capture_query(sql, 'grouped', 'old_rows'), tsindex._capture_query(sql, 'each', 'old_rows'));
    RETURN format($$
        IF TG_OP = 'INSERT' AND TG_LEVEL = 'STATEMENT' THEN %s
        ELSIF TG_LEVEL = 'ROW' THEN
            IF right(TG_NAME, 12) = '_move_within' AND %s THEN RETURN NULL; END IF; %s
        ELSIF TG_OP = 'UPDATE' THEN %s
        ELSIF TG_OP = 'DELETE' THEN %s
        END IF;$$, inserted, has_stayed,
        tsindex._capture_query(sql, 'grouped', '(SELECT OLD.* UNION ALL SELECT NEW.*)'), updated, deleted);
EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
    -- The columns are gone, so every statement counts as changing everything.
    RETURN 'NULL;';
END $outer$;
COMMENT ON FUNCTION tsindex._capture_statements IS
    'The PL/pgSQL with which a source''s trigger function finds the ranges that changed.';

-- The result means nothing. Assigning it takes a fraction of the time of PERFORM, which starts the executor.
CREATE OR REPLACE FUNCTION tsindex._count_statement(change integer) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    running constant integer := coalesce(nullif(current_setting('tsindex.statements', true), '')::integer, 0) + change;
BEGIN
    RETURN CASE WHEN running > 0 THEN set_config('tsindex.statements', running::text, true)
                ELSE set_config('tsindex.statements', '0', true) || set_config('tsindex.moving_rows', '', true)
                     || set_config('tsindex.has_inserted', '', true) END;
END $$;
COMMENT ON FUNCTION tsindex._count_statement IS
    'Counts the statements that are running on a parent or a hypertable, for the conditions of the row triggers.';

-- A write is logged only when its statement ends, and a trigger or a volatile function can search before that. So each
-- source has a setting that counts its unlogged writes: one is added when a write begins, and taken away when it is
-- logged. The setting is local to the transaction, and so follows savepoints.
CREATE OR REPLACE FUNCTION tsindex._unlogged_writes_setting(source_id integer) RETURNS text
LANGUAGE sql IMMUTABLE RETURN 'tsindex.unlogged_writes_' || source_id::text;
COMMENT ON FUNCTION tsindex._unlogged_writes_setting IS
    'The name of the setting that counts the writes to a source which this transaction has begun and not yet logged.';

CREATE OR REPLACE FUNCTION tsindex._count_write_sql(source_id integer, change integer) RETURNS text
LANGUAGE sql IMMUTABLE
-- This may run on the writer's search path.
RETURN format($$pg_catalog.set_config(%1$L, greatest(0, pg_catalog.int4pl(%2$s,
                    pg_catalog.concat('0', pg_catalog.current_setting(%1$L, true))::integer))::pg_catalog.text, true)$$,
              tsindex._unlogged_writes_setting(source_id), change);
COMMENT ON FUNCTION tsindex._count_write_sql IS
    'An expression, which is never NULL, that adds to the count of a source''s unlogged writes.';

CREATE OR REPLACE FUNCTION tsindex._write_trigger_function(name text, settings text, body text, description text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    signature constant text := format('tsindex.%I()', name);
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql %s AS %L',
                   signature, settings, body);
    EXECUTE format('COMMENT ON FUNCTION %s IS %L', signature, description);
    PERFORM tsindex._make_private(signature::regprocedure);
    PERFORM tsindex._tie_to_extension('FUNCTION ' || signature);
    -- Run as its creator, it would fail every write once that role lost its rights here.
    IF pg_has_role(tsindex._owner(), 'USAGE') THEN
        EXECUTE format('ALTER FUNCTION %s OWNER TO %s', signature, tsindex._owner());
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._write_trigger_function IS 'Creates or replaces a generated function of tsindex''s owner.';

CREATE OR REPLACE FUNCTION tsindex._write_capture(source tsindex._sources) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $outer$
DECLARE
    watch_ids constant integer[] := source.watches;
    -- txid_current is quicker than the column's default, which goes through text.
    log constant text := format($$
        INSERT INTO tsindex._changes (watch, token, keys, starts, lengths, operation, writer)
        SELECT id, token, %%s, TG_OP::"char", txid_current() FROM (VALUES (%s)) w (id);$$,
        array_to_string(watch_ids, '), ('));
    body text;
BEGIN
    -- The watches are in the text, because a writer's snapshot may be older than their rows. After a restore of the
    -- schema alone they do not exist, which their unused sequence shows more cheaply than their table does. Even that
    -- test is planned away in the database that the function was written in.
    -- No change to the table may fail a write, hence the handler. Arrays in variables are slow, so one row has none.
    -- The token avoids random(), which a writer may seed.
    body := format($$
        #variable_conflict use_column
        DECLARE token int8; keys text[]; starts int8[]; lengths int8[]; widest_spacing int8;
                only_key text; only_start int8; only_length int8; unused text;
        BEGIN
            IF TG_NARGS > 0 OR 'tsindex._watches'::regclass <> %s::oid
                               AND pg_sequence_last_value('tsindex._watches_id_seq') IS NULL THEN
                IF TG_NARGS > 0 THEN
                    unused := tsindex._count_statement(TG_ARGV[0]::integer);
                    RETURN NULL;
                ELSIF NOT EXISTS (SELECT FROM tsindex._watches) THEN
                    RETURN NULL;
                END IF;
            END IF;
            IF TG_LEVEL = 'STATEMENT' OR strpos(TG_NAME, '_row_') > 0 THEN unused := %s; END IF;
            BEGIN %s
            EXCEPTION WHEN OTHERS THEN keys := NULL;
            END;
            token := uuid_hash_extended(gen_random_uuid(), 0);
            IF only_key IS NOT NULL THEN %s ELSE %s END IF;
            RETURN NULL;
        END$$, 'tsindex._watches'::regclass::oid, tsindex._count_write_sql(source.id, -1),
        tsindex._capture_statements(source),
        format(log, 'ARRAY[only_key], ARRAY[only_start], ARRAY[only_length]'), format(log, 'keys, starts, lengths'));
    -- The plan made for a few rows is kept for bulk loads, so it must hash rather than sort.
    PERFORM tsindex._write_trigger_function('_capture_' || source.id,
        'SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off', body,
        'Logs the ranges that a statement changed.');
    -- This is a function apart, because those settings, or a trigger's condition, would cost a writer twice as much.
    PERFORM tsindex._write_trigger_function('_count_' || source.id, '',
        format('DECLARE unused pg_catalog.text := %s; BEGIN RETURN NULL; END', tsindex._count_write_sql(source.id, 1)),
        'Counts a statement as unlogged.');
    UPDATE tsindex._sources s SET types = tsindex._captured_types(s), format = tsindex.format_version()
    WHERE id = source.id;
    -- An earlier format had fewer triggers. Nothing else will notice that, now that the source has this format.
    UPDATE tsindex._watches w SET triggers = tsindex._trigger_names(w.source)
    WHERE w.id = ANY (watch_ids) AND w.triggers <> tsindex._trigger_names(w.source);
END $outer$;
COMMENT ON FUNCTION tsindex._write_capture IS 'Writes the trigger functions of a source.';
