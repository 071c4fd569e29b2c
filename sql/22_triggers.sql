-- Putting the triggers and the B-tree on a user's table, and taking them off again.

CREATE OR REPLACE FUNCTION tsindex._trigger_names(source integer) RETURNS name[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT 'tsindex_' || source::text || '_' || unnest('{insert, update, delete, truncate, replica}'::text[]))::name[];
COMMENT ON FUNCTION tsindex._trigger_names IS 'The names of a source''s triggers.';

CREATE OR REPLACE FUNCTION tsindex._lacking_triggers(source tsindex._sources)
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

CREATE OR REPLACE FUNCTION tsindex._arm(source_id integer, attempts integer DEFAULT 60) RETURNS void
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

CREATE OR REPLACE FUNCTION tsindex._btree_statements(source_id integer, concurrent boolean) RETURNS SETOF text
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

CREATE OR REPLACE FUNCTION tsindex._watch(relation regclass, series text[], time_column text, columns text[]) RETURNS integer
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

CREATE OR REPLACE FUNCTION tsindex._unwatch(watch_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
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
COMMENT ON FUNCTION tsindex._unwatch IS
    'Removes a watch, and with it the index or model that references it. The last one takes the triggers and B-tree along.';

CREATE OR REPLACE FUNCTION tsindex.drop_all() RETURNS void
LANGUAGE sql AS $$ SELECT tsindex._unwatch(id) FROM tsindex._watches ORDER BY id $$;
COMMENT ON FUNCTION tsindex.drop_all IS 'Drops every index and model, and leaves the tables under them as they were.';
