-- Putting the triggers and the B-tree on a user's table, and taking them off again.

CREATE FUNCTION tsindex._trigger_names(source integer) RETURNS name[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY['tsindex_' || source::text || '_insert', 'tsindex_' || source::text || '_update',
             'tsindex_' || source::text || '_delete', 'tsindex_' || source::text || '_truncate',
             'tsindex_' || source::text || '_replica']::name[];
COMMENT ON FUNCTION tsindex._trigger_names IS 'The names of a source''s triggers.';

CREATE FUNCTION tsindex._tie_to_extension(object text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'tsindex') THEN
        EXECUTE format('ALTER %s DEPENDS ON EXTENSION tsindex', object);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._tie_to_extension IS 'Makes DROP EXTENSION remove a generated object too.';

CREATE FUNCTION tsindex._captured_types(source tsindex._sources) RETURNS regtype[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT atttypid::regtype FROM pg_attribute
                 WHERE attrelid = source.relation AND attname = ANY (source.series || source.time_column) ORDER BY attname)
$$;
COMMENT ON FUNCTION tsindex._captured_types IS 'The present types of a source''s key and time columns.';

CREATE FUNCTION tsindex._capture_fits(source_id integer) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT (types = tsindex._captured_types(s)) IS TRUE AND to_regprocedure(format('tsindex._capture_%s()', id)) IS NOT NULL
    FROM tsindex._sources s WHERE id = source_id
$$;
COMMENT ON FUNCTION tsindex._capture_fits IS 'Whether a source''s trigger function exists and was written for its columns as they are.';

CREATE FUNCTION tsindex._capture_statements(source tsindex._sources) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $outer$
DECLARE
    columns constant text := (SELECT string_agg(format('t.%I', c), ', ')
                              FROM unnest(array_remove(source.series || source.time_column, NULL)) c);
    sql jsonb; readable text; row_length bigint; one_row text; ungrouped text; head text; tail text;
BEGIN
    sql := tsindex._describe_key(source.relation, source.series) || tsindex._describe_time(source.relation, source.time_column);
    row_length := 2 * (sql ->> 'tick_margin')::bigint + 1;
    IF source.time_column IS NULL THEN
        sql := sql || '{"tick_below": "0::int8", "first_tick": "0::int8", "last_tick": "2147483647::int8", "has_time": "true"}';
        row_length := 2147483648;
    END IF;
    readable := format('%s AND %s', sql ->> 'has_key', sql ->> 'has_time');
    one_row := format($$SELECT ARRAY[%s], ARRAY[%s], '{%s}'::int8[] INTO keys, starts, lengths FROM new_rows t
                        WHERE %s AND NOT EXISTS (SELECT FROM new_rows OFFSET 1);$$,
                      sql ->> 'key', sql ->> 'tick_below', row_length, readable);
    -- Grouping takes longer than all the rest. It pays only for many rows, and not if each series, judging by the first, has one.
    ungrouped := format($$SELECT array_agg(%1$s), array_agg(%2$s), '{%3$s}'::int8[] INTO keys, starts, lengths FROM new_rows t
                          WHERE %4$s AND NOT (EXISTS (SELECT FROM new_rows OFFSET 5000) AND (
                              EXISTS (SELECT FROM new_rows t WHERE %1$s = (SELECT %1$s FROM new_rows t LIMIT 1) OFFSET 1)
                              OR EXISTS (SELECT FROM new_rows OFFSET 200000)));$$,
                        sql ->> 'key', sql ->> 'tick_below', row_length, readable);
    head := format('SELECT array_agg(c.k), array_agg(c.f), array_agg(c.l - c.f + 1) INTO keys, starts, lengths
                    FROM (SELECT %s AS k, %s AS f, %s AS l FROM', sql ->> 'key', sql ->> 'first_tick', sql ->> 'last_tick');
    tail := format('t WHERE %s GROUP BY %s) c WHERE c.f IS NOT NULL; IF keys IS NULL THEN RETURN NULL; END IF;', readable, sql ->> 'grouping');
    RETURN format($$
        IF TG_LEVEL = 'ROW' THEN %1$s (SELECT OLD.* UNION ALL SELECT NEW.*) %2$s
        ELSIF TG_OP = 'INSERT' THEN %4$s
            IF NOT FOUND THEN %5$s
                IF keys IS NULL THEN %1$s new_rows %2$s END IF;
            END IF;
        ELSIF TG_OP = 'DELETE' THEN %1$s old_rows %2$s
        ELSIF TG_OP = 'UPDATE' THEN %1$s (SELECT %3$s FROM old_rows t UNION ALL SELECT %3$s FROM new_rows t) %2$s
        END IF;$$, head, tail, columns, one_row, ungrouped);
EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
    -- The columns are gone, so every statement counts as changing everything.
    RETURN 'NULL;';
END $outer$;
COMMENT ON FUNCTION tsindex._capture_statements IS 'The PL/pgSQL with which a source''s trigger function finds the stretches that changed.';

CREATE FUNCTION tsindex._write_capture(source tsindex._sources) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $outer$
DECLARE
    signature constant text := format('tsindex._capture_%s()', source.id);
    owner constant regrole := (SELECT relowner FROM pg_class WHERE oid = 'tsindex._changes'::regclass);
BEGIN
    -- The watches are in the text because a writer's snapshot may be older than their rows. The plan made for a few rows
    -- is kept for bulk loads, so it must hash. No change to the table may fail a write, hence the handler.
    -- The token avoids random(), which a writer may have seeded.
    EXECUTE format('CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
                    SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS %L',
        signature, format($$
        #variable_conflict use_column
        DECLARE token int8 := uuid_hash_extended(gen_random_uuid(), 0); keys text[]; starts int8[]; lengths int8[];
        BEGIN
            BEGIN %s
            EXCEPTION WHEN OTHERS THEN keys := NULL;
            END;
            INSERT INTO tsindex._changes (watch, token, keys, starts, lengths) SELECT unnest(%L::int4[]), token, keys, starts, lengths;
            RETURN NULL;
        END$$, tsindex._capture_statements(source), source.watches));
    EXECUTE format('COMMENT ON FUNCTION %s IS ''Logs the stretches that a statement changed.''', signature);
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', signature);
    PERFORM tsindex._tie_to_extension('FUNCTION ' || signature);
    -- Run as its creator, it would fail every write once that role lost its rights here.
    IF pg_has_role(owner, 'USAGE') THEN
        EXECUTE format('ALTER FUNCTION %s OWNER TO %s', signature, owner);
    END IF;
    UPDATE tsindex._sources s SET types = tsindex._captured_types(s) WHERE id = source.id;
END $outer$;
COMMENT ON FUNCTION tsindex._write_capture IS 'Writes the trigger function of a source.';

CREATE FUNCTION tsindex._lock(relations regclass[], mode text, attempts integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
BEGIN
    -- Parents first, as writers take them.
    relations := ARRAY(SELECT r FROM unnest(relations) r ORDER BY (SELECT count(*) FROM pg_partition_ancestors(r)), r);
    -- Writers queue behind a waiting lock, so each wait is short. Later ones last long enough to cancel an autovacuum.
    FOR attempt IN 1 .. attempts LOOP
        BEGIN
            PERFORM set_config('lock_timeout', CASE WHEN attempt % 12 = 0 THEN '1200' ELSE '50' END, true);
            EXECUTE format('LOCK TABLE ONLY %s IN %s MODE', array_to_string(relations, ', ONLY '), mode);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    PERFORM tsindex._fail('55P03', format('another transaction keeps table %s busy', relations[1]),
                          'let it commit, then try again');
END $$;
COMMENT ON FUNCTION tsindex._lock IS 'Locks tables without holding up writers while it waits.';

CREATE FUNCTION tsindex._lacking_triggers(source tsindex._sources)
RETURNS TABLE (member regclass, name name, event text, clause text, firing text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT c.oid::regclass, w.* FROM pg_class c, unnest(tsindex._trigger_names(source.id),
        ARRAY['INSERT', 'UPDATE', 'DELETE', 'TRUNCATE', 'INSERT OR UPDATE OR DELETE'],
        ARRAY['REFERENCING NEW TABLE new_rows', 'REFERENCING OLD TABLE old_rows NEW TABLE new_rows',
              'REFERENCING OLD TABLE old_rows', '', 'FOR EACH ROW'],
        -- Logical replication fires only row triggers.
        ARRAY['ALWAYS', 'ALWAYS', 'ALWAYS', 'ALWAYS', 'REPLICA']) w(name, event, clause, firing)
    WHERE c.oid = ANY (tsindex._family(source.relation)) AND (relkind = 'r' OR w.firing = 'ALWAYS')
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = w.name AND tgenabled::text = left(w.firing, 1));
END $$;
COMMENT ON FUNCTION tsindex._lacking_triggers IS 'The triggers that a source''s table and partitions lack, or have disabled.';

CREATE FUNCTION tsindex._arm(source_id integer, attempts integer DEFAULT 60) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source tsindex._sources; rewrite boolean; locked regclass[]; wanted record;
BEGIN
    SELECT * INTO STRICT source FROM tsindex._sources WHERE id = source_id FOR UPDATE;
    rewrite := NOT tsindex._capture_fits(source_id);
    FOR wanted IN SELECT c.oid::regclass AS member, CASE
        WHEN relkind NOT IN ('r', 'p') THEN 'is not an ordinary or partitioned table'
        WHEN relpersistence <> 'p' THEN 'is temporary or unlogged'
        WHEN relkind = 'r' AND NOT relispartition AND EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent))
            THEN 'uses inheritance' END AS fault
        FROM pg_class c WHERE c.oid = ANY (tsindex._family(source.relation))
    LOOP
        IF wanted.fault IS NOT NULL THEN
            PERFORM tsindex._fail('42809', format('%s %s, so its changes cannot be followed', wanted.member, wanted.fault),
                                  'keep the readings in an ordinary or partitioned table');
        END IF;
    END LOOP;
    -- For a new partition, writers to the others need not notice.
    locked := CASE WHEN rewrite THEN tsindex._family(source.relation)
                   ELSE ARRAY(SELECT DISTINCT l.member FROM tsindex._lacking_triggers(source) l) END;
    IF locked = '{}' THEN
        RETURN;
    END IF;
    PERFORM tsindex._lock(locked, 'SHARE ROW EXCLUSIVE', attempts);
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM set_config('tsindex.snapshot_predates_triggers', 'on', true);
    END IF;
    IF rewrite THEN
        PERFORM tsindex._write_capture(source);
    END IF;
    FOR wanted IN SELECT * FROM tsindex._lacking_triggers(source) l WHERE l.member = ANY (locked) LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION tsindex._capture_%s()',
                       wanted.name, wanted.event, wanted.member, wanted.clause, source.id);
        EXECUTE format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I', wanted.member, wanted.firing, wanted.name);
        PERFORM tsindex._tie_to_extension(format('TRIGGER %I ON %s', wanted.name, wanted.member));
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._arm IS 'Gives a source''s table and partitions whichever triggers they lack.';

CREATE FUNCTION tsindex._btree_statements(source_id integer, concurrent boolean) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT statement FROM tsindex._sources s, tsindex._lacking_btree(s.relation, s.series, s.time_column) member
    JOIN pg_class c ON c.oid = member,
    format('tsindex_%s_%s_btree', s.id, c.oid) name, format('%s.%I', relnamespace::regnamespace, name) qualified,
    concat(CASE WHEN concurrent THEN 'CONCURRENTLY' END) how,
    unnest(ARRAY[
        -- One that has the name but does not serve was left by a build that was killed.
        CASE WHEN to_regclass(qualified) IS NOT NULL THEN format('DROP INDEX %s IF EXISTS %s', how, qualified) END,
        format('CREATE INDEX %s IF NOT EXISTS %I ON %s (%s)', how, name, member,
               (SELECT string_agg(quote_ident(k), ', ') FROM unnest(s.series || s.time_column) k)),
        format('SELECT tsindex._tie_to_extension(%L)', 'INDEX ' || qualified)]) WITH ORDINALITY steps(statement, place)
    WHERE s.id = source_id AND statement IS NOT NULL
      AND NOT EXISTS (SELECT FROM pg_stat_progress_create_index WHERE relid = c.oid AND datname = current_database())
    ORDER BY c.oid, place
$$;
COMMENT ON FUNCTION tsindex._btree_statements IS 'The statements that give a source the B-tree through which stretches are read.';

CREATE FUNCTION tsindex._table_bytes(relation regclass) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(pg_table_size(relid)) FROM unnest(tsindex._tree(relation)) relid);
END $$;
COMMENT ON FUNCTION tsindex._table_bytes IS 'The size of a table and its partitions.';

CREATE FUNCTION tsindex._watch(relation regclass, series text[], time_column text, columns text[]) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    watch_id integer; source_id integer; statement text;
BEGIN
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = _watch.relation LIMIT 1), 'USAGE') THEN
        PERFORM tsindex._fail('42501', format('role "%s" does not own table %s', current_user, relation),
                              'only its owner can put triggers on it');
    END IF;
    watch_id := nextval(pg_get_serial_sequence('tsindex._watches', 'id'));
    -- Updating one row makes concurrent declarations queue or, under an old snapshot, fail.
    INSERT INTO tsindex._sources AS s (relation, series, time_column, watches)
    VALUES (_watch.relation, _watch.series, _watch.time_column, ARRAY[watch_id])
    ON CONFLICT (relation, series, coalesce(time_column, '')) DO UPDATE SET watches = s.watches || watch_id, types = NULL
    RETURNING id INTO source_id;
    INSERT INTO tsindex._watches (id, source, relation, series, time_column, columns, used, triggers) OVERRIDING SYSTEM VALUE
    VALUES (watch_id, source_id, _watch.relation, _watch.series, _watch.time_column, _watch.columns,
            array_remove(_watch.series || _watch.time_column || _watch.columns, NULL), tsindex._trigger_names(source_id));
    PERFORM tsindex._arm(source_id);
    -- A larger table gets its B-tree from the first refresh, which need not hold up writers.
    IF tsindex._table_bytes(relation) < 8 * 1024 * 1024 THEN
        FOR statement IN SELECT tsindex._btree_statements(source_id, false) LOOP
            EXECUTE statement;
        END LOOP;
    END IF;
    RETURN watch_id;
END $$;
COMMENT ON FUNCTION tsindex._watch IS 'Starts to log changes to a table for one index or model. At first everything counts as changed.';

CREATE FUNCTION tsindex._unwatch(watch_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source tsindex._sources; btree regclass;
BEGIN
    UPDATE tsindex._sources SET watches = array_remove(watches, watch_id) WHERE watch_id = ANY (watches) RETURNING * INTO source;
    IF EXISTS (SELECT FROM pg_class WHERE oid = source.relation) THEN
        PERFORM tsindex._lock(tsindex._family(source.relation), CASE source.watches WHEN '{}' THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE ROW EXCLUSIVE' END, 60);
    END IF;
    PERFORM tsindex._drop_typed_function(name) FROM tsindex._indexes WHERE watch = watch_id;
    DELETE FROM tsindex._watches WHERE id = watch_id;
    DELETE FROM tsindex._changes WHERE watch = watch_id;
    IF source.watches <> '{}' THEN
        PERFORM tsindex._write_capture(source);
    ELSIF source.id IS NOT NULL THEN
        DELETE FROM tsindex._sources WHERE id = source.id;
        FOR btree IN SELECT c.oid FROM pg_class c
                     WHERE relkind = 'i' AND relname ~ format('^tsindex_%s_\d+_btree$', source.id) AND pg_has_role(relowner, 'USAGE') LOOP
            EXECUTE format('DROP INDEX %s', btree);
        END LOOP;
        EXECUTE format('DROP FUNCTION IF EXISTS tsindex._capture_%s() CASCADE', source.id);
    END IF;
END $$;
ALTER FUNCTION tsindex._unwatch SET client_min_messages = warning;
COMMENT ON FUNCTION tsindex._unwatch IS
    'Removes a watch, and with it the index or model that references it. The last one takes the triggers and B-tree along.';

CREATE FUNCTION tsindex.drop_all() RETURNS void
LANGUAGE sql AS $$ SELECT tsindex._unwatch(id) FROM tsindex._watches ORDER BY id $$;
COMMENT ON FUNCTION tsindex.drop_all IS 'Drops every index and model, and leaves the tables under them as they were.';
