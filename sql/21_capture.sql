-- Writing the trigger function that logs a source's changes. It is generated, so that its plans are made only once.

CREATE OR REPLACE FUNCTION tsindex._captured_types(source tsindex._sources) RETURNS regtype[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT atttypid::regtype FROM pg_attribute
                 WHERE attrelid = source.relation AND attname = ANY (source.series || source.time_column)
                 ORDER BY attname)
$$;
COMMENT ON FUNCTION tsindex._captured_types IS 'The present types of a source''s key and time columns.';

CREATE OR REPLACE FUNCTION tsindex._capture_function(source_id integer) RETURNS regprocedure
LANGUAGE sql STABLE RETURN to_regprocedure(format('tsindex._capture_%s()', source_id));
COMMENT ON FUNCTION tsindex._capture_function IS 'A source''s trigger function, or NULL if it has none.';

CREATE OR REPLACE FUNCTION tsindex._capture_fits(source_id integer) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (types = tsindex._captured_types(s)) IS TRUE AND format = tsindex.format_version()
           AND tsindex._capture_function(id) IS NOT NULL
    FROM tsindex._sources s WHERE id = source_id
$$;
COMMENT ON FUNCTION tsindex._capture_fits IS
    'Whether a source''s trigger function exists, and was written by this format for its columns as they are.';

CREATE OR REPLACE FUNCTION tsindex._capture_statements(source tsindex._sources) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
DECLARE
    columns constant text := (SELECT string_agg(format('t.%I', c), ', ')
                              FROM unnest(array_remove(source.series || source.time_column, NULL)) c);
    -- Comparing the bytes needs no operator of the columns' types.
    has_stayed constant text := (
        SELECT format('record_image_eq(ROW(%s), ROW(%s))', string_agg(format('OLD.%I', c), ', '),
                      string_agg(format('NEW.%I', c), ', '))
        FROM unnest(array_remove(source.series || source.time_column, NULL)) c);
    sql jsonb; readable text; row_length bigint; one_inserted text; one_updated text; row_by_row text;
    few_inserted text; few_erased text; grouped_from text; grouped_end text;
BEGIN
    sql := tsindex._describe_key(source.relation, source.series)
        || tsindex._describe_time(source.relation, source.time_column, source.time_unit);
    row_length := 2 * (sql ->> 'tick_margin')::bigint + 1;
    IF source.time_column IS NULL THEN
        -- Each row is a whole series of arrays, so a change to it spans every position.
        sql := sql || '{"tick_below": "0::int8", "first_tick": "0::int8", "last_tick": "2147483647::int8",
                        "has_time": "true"}';
        row_length := 2147483648;
    END IF;
    readable := format('%s AND %s', sql ->> 'has_key', sql ->> 'has_time');
    -- Starting an aggregate takes longer than logging one row, so a statement of one row does without.
    one_inserted := format($$
        SELECT ARRAY[%s], ARRAY[%s], '{%s}'::int8[] INTO keys, starts, lengths FROM new_rows t
        WHERE %s AND NOT EXISTS (SELECT FROM new_rows OFFSET 1);$$,
        sql ->> 'key', sql ->> 'tick_below', row_length, readable);
    one_updated := format($$
        SELECT ARRAY[n.k], ARRAY[n.s], '{%3$s}'::int8[] INTO keys, starts, lengths
        FROM (SELECT %1$s, %2$s FROM old_rows t WHERE %4$s) o (k, s),
             (SELECT %1$s, %2$s FROM new_rows t WHERE %4$s) n (k, s)
        WHERE (o.k, o.s) IS NOT DISTINCT FROM (n.k, n.s) AND NOT EXISTS (SELECT FROM old_rows OFFSET 1);$$,
        sql ->> 'key', sql ->> 'tick_below', row_length, readable);
    row_by_row := format($$SELECT array_agg(%s), array_agg(%s), '{%s}'::int8[] INTO keys, starts, lengths FROM$$,
                         sql ->> 'key', sql ->> 'tick_below', row_length);
    -- Grouping by series takes longer than all the rest. It pays only for many rows, and not if each series has just
    -- one of them, which is judged by the first series.
    few_inserted := format($$t WHERE %2$s AND NOT (EXISTS (SELECT FROM new_rows OFFSET 5000) AND (
            EXISTS (SELECT FROM new_rows t WHERE %1$s = (SELECT %1$s FROM new_rows t LIMIT 1) OFFSET 1)
            OR EXISTS (SELECT FROM new_rows OFFSET 200000)));$$, sql ->> 'key', readable);
    -- Corrections are often far apart in time, and once they are grouped, readers must read all that lies between.
    few_erased := format('t WHERE %s AND NOT EXISTS (SELECT FROM old_rows OFFSET 20000);', readable);
    grouped_from := format($$
        SELECT array_agg(c.k), array_agg(c.f), array_agg(c.l - c.f + 1) INTO keys, starts, lengths
        FROM (SELECT %s AS k, %s AS f, %s AS l FROM$$, sql ->> 'key', sql ->> 'first_tick', sql ->> 'last_tick');
    grouped_end := format($$t WHERE %s GROUP BY %s) c WHERE c.f IS NOT NULL;
        IF keys IS NULL THEN RETURN NULL; END IF;$$, readable, sql ->> 'grouping');
    RETURN format($$
        IF TG_LEVEL = 'ROW' THEN
            IF right(TG_NAME, 12) = '_move_within' AND %9$s THEN RETURN NULL; END IF;
            %1$s (SELECT OLD.* UNION ALL SELECT NEW.*) %2$s
        ELSIF TG_OP = 'INSERT' THEN %4$s
            IF NOT FOUND THEN %5$s new_rows %6$s
                IF keys IS NULL THEN %1$s new_rows %2$s END IF;
            END IF;
        ELSIF TG_OP = 'DELETE' THEN %5$s old_rows %7$s
            IF keys IS NULL THEN %1$s old_rows %2$s END IF;
        ELSIF TG_OP = 'UPDATE' THEN %8$s
            IF NOT FOUND THEN %5$s (SELECT %3$s FROM old_rows t UNION SELECT %3$s FROM new_rows t) %7$s
                IF keys IS NULL THEN
                    %1$s (SELECT %3$s FROM old_rows t UNION ALL SELECT %3$s FROM new_rows t) %2$s
                END IF;
            END IF;
        END IF;$$, grouped_from, grouped_end, columns, one_inserted, row_by_row, few_inserted, few_erased, one_updated,
        has_stayed);
EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
    -- The columns are gone, so every statement counts as changing everything.
    RETURN 'NULL;';
END $outer$;
COMMENT ON FUNCTION tsindex._capture_statements IS
    'The PL/pgSQL with which a source''s trigger function finds the ranges that changed.';

CREATE OR REPLACE FUNCTION tsindex._count_statement(change integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    running constant integer := coalesce(nullif(current_setting('tsindex.statements', true), '')::integer, 0) + change;
BEGIN
    PERFORM set_config('tsindex.statements', greatest(running, 0)::text, true);
    IF running <= 0 THEN
        PERFORM set_config('tsindex.moving_rows', '', true), set_config('tsindex.has_inserted', '', true);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._count_statement IS
    'Counts the statements that are running on a parent or a hypertable, for the conditions of the row triggers.';

CREATE OR REPLACE FUNCTION tsindex._write_capture(source tsindex._sources) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $outer$
DECLARE
    signature constant text := format('tsindex._capture_%s()', source.id);
    owner constant regrole := tsindex._owner();
    watch_ids constant integer[] := source.watches;
    body text;
BEGIN
    -- The watches are in the text, because a writer's snapshot may be older than their rows. After a restore of the
    -- schema alone they do not exist, which their unused sequence shows more cheaply than their table does.
    -- No change to the table may fail a write, hence the handler. The token avoids random(), which a writer may seed.
    body := format($$
        #variable_conflict use_column
        DECLARE token int8 := uuid_hash_extended(gen_random_uuid(), 0); keys text[]; starts int8[]; lengths int8[];
        BEGIN
            IF pg_sequence_last_value('tsindex._watches_id_seq') IS NULL THEN
                IF NOT EXISTS (SELECT FROM tsindex._watches) THEN RETURN NULL; END IF;
            END IF;
            IF TG_NARGS > 0 THEN
                PERFORM tsindex._count_statement(TG_ARGV[0]::integer);
                RETURN NULL;
            END IF;
            BEGIN %s
            EXCEPTION WHEN OTHERS THEN keys := NULL;
            END;
            INSERT INTO tsindex._changes (watch, token, keys, starts, lengths, operation) VALUES %s;
            RETURN NULL;
        END$$, tsindex._capture_statements(source),
        (SELECT string_agg(format('(%s, token, keys, starts, lengths, TG_OP::"char")', w), ', ')
         FROM unnest(watch_ids) w));
    -- The plan made for a few rows is kept for bulk loads, so it must hash rather than sort.
    EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
                    SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS %L', signature, body);
    EXECUTE format('COMMENT ON FUNCTION %s IS ''Logs the ranges that a statement changed.''', signature);
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', signature);
    PERFORM tsindex._tie_to_extension('FUNCTION ' || signature);
    -- Run as its creator, it would fail every write once that role lost its rights here.
    IF pg_has_role(owner, 'USAGE') THEN
        EXECUTE format('ALTER FUNCTION %s OWNER TO %s', signature, owner);
    END IF;
    UPDATE tsindex._sources s SET types = tsindex._captured_types(s), format = tsindex.format_version()
    WHERE id = source.id;
    -- An earlier format had fewer triggers. Nothing else will notice that, now that the source has this format.
    UPDATE tsindex._watches w SET triggers = tsindex._trigger_names(w.source)
    WHERE w.id = ANY (watch_ids) AND w.triggers <> tsindex._trigger_names(w.source);
END $outer$;
COMMENT ON FUNCTION tsindex._write_capture IS 'Writes the trigger function of a source.';
