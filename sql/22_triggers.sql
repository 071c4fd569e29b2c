-- Putting the triggers on a user's table, and taking them off again.

-- The order matters, since sql/23_fingerprints.sql knows the triggers by their places.
CREATE OR REPLACE FUNCTION tsindex._triggers(source_id integer)
RETURNS TABLE (place bigint, name name, kinds text[], event text, clause text, argument text, firing text)
LANGUAGE sql IMMUTABLE BEGIN ATOMIC
    SELECT place, format('tsindex_%s_%s', source_id, suffix)::name, kinds::text[], event, clause, argument,
           CASE suffix WHEN 'replica' THEN 'REPLICA' ELSE 'ALWAYS' END
    FROM (VALUES
        (1, 'insert', '{plain, leaf, parent, hypertable}', 'AFTER INSERT', 'REFERENCING NEW TABLE new_rows', ''),
        (2, 'update', '{plain, leaf, parent, hypertable}', 'AFTER UPDATE',
         'REFERENCING OLD TABLE old_rows NEW TABLE new_rows', ''),
        (3, 'delete', '{plain, leaf, parent}', 'AFTER DELETE', 'REFERENCING OLD TABLE old_rows', ''),
        (4, 'truncate', '{plain, leaf, parent, hypertable}', 'AFTER TRUNCATE', '', ''),
        -- Logical replication fires only row triggers. The condition is for when this one is enabled as any other.
        (5, 'replica', '{plain, leaf}', 'AFTER INSERT OR UPDATE OR DELETE',
         $$FOR EACH ROW WHEN (current_setting('session_replication_role') = 'replica')$$, ''),

        -- A row that MERGE moves to another partition is in no transition table. It fires only the row triggers of a
        -- delete and then an insert. The conditions spare ordinary deletes, inserts and upserts that cost: a delete is
        -- logged only during an update, and an insert only after such a delete.
        (6, 'move_out', '{leaf}', 'AFTER DELETE',
         $$FOR EACH ROW WHEN (CASE WHEN current_setting('tsindex.statements', true) > '0'
                                   THEN set_config('tsindex.moving_rows', 'on', true) = 'on' END)$$, ''),
        (7, 'move_in', '{leaf}', 'AFTER INSERT',
         $$FOR EACH ROW WHEN (CASE WHEN current_setting('tsindex.statements', true) > '0'
                                   THEN set_config('tsindex.has_inserted', 'on', true)
                                        = current_setting('tsindex.moving_rows', true) END)$$, ''),
        -- Once a MERGE has routed an insert to a partition, PostgreSQL can put that row in the transition table in
        -- place of each later update's new row. So after an insert, an update of a key or a time is logged by row.
        -- TimescaleDB does the same. There, a statement that may both insert and update is counted twice.
        (8, 'move_within', '{leaf, hypertable, chunk}', 'AFTER UPDATE',
         $$FOR EACH ROW WHEN (current_setting('tsindex.has_inserted', true) = 'on'
                              OR current_setting('tsindex.statements', true) > '1')$$, ''),
        (9, 'update_start', '{parent}', 'BEFORE UPDATE', '', '''1'''),
        (10, 'update_end', '{parent}', 'AFTER UPDATE', '', '''-1'''),

        -- TimescaleDB copies row triggers to every chunk, and allows a chunk no others. It cannot compress a table
        -- whose deletes have a transition table. Rows that come while no statement runs on the hypertable itself were
        -- written straight to a chunk, or by logical replication.
        (11, 'row_delete', '{hypertable, chunk}', 'AFTER DELETE',
         format('FOR EACH ROW WHEN (%s IS NOT NULL)', tsindex._count_write_sql(source_id, 1)), ''),
        (12, 'row_write', '{hypertable, chunk}', 'AFTER INSERT OR UPDATE',
         format($$FOR EACH ROW WHEN (CASE WHEN coalesce(current_setting('tsindex.statements', true), '') IN ('', '0')
                                          THEN %s IS NOT NULL END)$$, tsindex._count_write_sql(source_id, 1)), ''),
        (13, 'write_start', '{hypertable}', 'BEFORE INSERT OR UPDATE', '', '''1'''),
        (14, 'write_end', '{hypertable}', 'AFTER INSERT OR UPDATE', '', '''-1'''),

        -- These count each statement that one of the first four will log, as the '_row_' triggers count their rows.
        (15, 'count', '{plain, leaf, parent}', 'BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE', '', ''),
        (16, 'write_count', '{hypertable}', 'BEFORE INSERT OR UPDATE OR TRUNCATE', '', '')
    ) wanted (place, suffix, kinds, event, clause, argument);
END;
COMMENT ON FUNCTION tsindex._triggers IS 'The triggers of a source, and the kinds of table that get each.';

CREATE OR REPLACE FUNCTION tsindex._trigger_names(source_id integer) RETURNS name[]
LANGUAGE sql IMMUTABLE RETURN ARRAY(SELECT name FROM tsindex._triggers(source_id) ORDER BY place);
COMMENT ON FUNCTION tsindex._trigger_names IS 'The names of a source''s triggers.';

CREATE OR REPLACE FUNCTION tsindex._missing_triggers(source tsindex._sources)
RETURNS TABLE (member regclass, name name, event text, clause text, argument text, firing text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT relation, w.name, w.event, w.clause, w.argument, w.firing
    FROM unnest(tsindex._family(source.relation)) relation, tsindex._table_kind(relation) kind,
         tsindex._triggers(source.id) w
    WHERE kind = ANY (w.kinds)
      AND NOT EXISTS (SELECT FROM pg_trigger
                      WHERE tgrelid = relation AND tgname = w.name
                        -- Only a table's owner can change when a trigger fires.
                        AND (tgenabled::text = left(w.firing, 1) OR tgenabled = 'O' AND NOT tsindex._owns(relation)));
END $$;
COMMENT ON FUNCTION tsindex._missing_triggers IS
    'The triggers that a source''s table and partitions lack, or have disabled.';

-- Only a table's owner can make a trigger fire where session_replication_role is replica. Elsewhere such a write leaves
-- no trace in the catalog, so only the writers that always have that setting can be known.
CREATE OR REPLACE FUNCTION tsindex._writer_that_skips_triggers(member regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT 'a subscription' FROM pg_subscription_rel WHERE srrelid = member
            UNION ALL
            SELECT 'this session with session_replication_role = replica'
            WHERE current_setting('session_replication_role') = 'replica'
            UNION ALL
            SELECT format('%s with session_replication_role = replica',
                          coalesce('role ' || nullif(setrole, 0)::regrole::text, 'sessions'))
            FROM pg_db_role_setting, unnest(setconfig) setting
            WHERE lower(setting) = 'session_replication_role=replica'
              AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
              AND (setrole = 0 OR has_any_column_privilege(setrole, member, 'INSERT, UPDATE')
                   OR has_table_privilege(setrole, member, 'DELETE'))
            LIMIT 1);
END $$;
COMMENT ON FUNCTION tsindex._writer_that_skips_triggers IS
    'Describes a writer of a table that fires no ordinary trigger. NULL if none is known.';

CREATE OR REPLACE FUNCTION tsindex._check_followable(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    family constant regclass[] := tsindex._family(relation);
BEGIN
    PERFORM tsindex._fail('42809', format('%s %s, so its changes cannot be followed', member, fault),
                          'keep the readings in an ordinary or partitioned table')
    FROM (SELECT c.oid::regclass AS member, CASE
              WHEN relkind NOT IN ('r', 'p') THEN 'is not an ordinary or partitioned table'
              WHEN relpersistence <> 'p' THEN 'is temporary or unlogged'
              WHEN tsindex._table_kind(c.oid) IS NULL THEN 'uses inheritance'
              WHEN c.oid = relation AND tsindex._table_kind(c.oid) = 'chunk' THEN 'is a chunk of a hypertable'
              END AS fault
          FROM pg_class c
          WHERE c.oid = ANY (family || ARRAY(SELECT child FROM tsindex._foreign_children()
                                             WHERE ancestor = ANY (family)))) members
    WHERE fault IS NOT NULL;
    PERFORM tsindex._check_timescale_version(extversion) FROM pg_extension
    WHERE extname = 'timescaledb' AND tsindex._is_hypertable(relation);
END $$;
COMMENT ON FUNCTION tsindex._check_followable IS 'Refuses a table whose rows can change without firing its triggers.';

CREATE OR REPLACE FUNCTION tsindex._add_triggers(source_id integer, attempts integer DEFAULT 60) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source tsindex._sources; must_rewrite boolean; locked regclass[]; wanted record;
BEGIN
    SELECT * INTO STRICT source FROM tsindex._sources WHERE id = source_id FOR UPDATE;
    must_rewrite := NOT tsindex._capture_fits(source_id);
    PERFORM tsindex._check_followable(source.relation);
    -- The triggers and their conditions call it as the writer, who could be any role.
    PERFORM tsindex._fail('42501', 'set_config has been revoked from PUBLIC, so tsindex''s triggers would fail writes',
                          'have a superuser run GRANT EXECUTE ON FUNCTION pg_catalog.set_config TO PUBLIC')
    WHERE NOT has_function_privilege('public', 'set_config(text, text, boolean)', 'EXECUTE');
    PERFORM tsindex._fail('42809',
        format('%s is owned by another role and written by %s, so its changes cannot be followed', relation, writer),
        format('make role %s a member of the role that owns it', tsindex._owner()))
    FROM unnest(tsindex._family(source.relation)) relation, tsindex._writer_that_skips_triggers(relation) writer
    WHERE writer IS NOT NULL AND NOT tsindex._owns(relation)
      -- Its owner may have made the triggers fire for such writers.
      AND tsindex._trigger_versions(relation, tsindex._trigger_names(source_id)) IS NULL;
    -- For a new partition, writers to the others need not notice.
    locked := CASE WHEN must_rewrite THEN tsindex._family(source.relation)
                   ELSE ARRAY(SELECT DISTINCT m.member FROM tsindex._missing_triggers(source) m) END;
    IF locked = '{}' THEN
        RETURN;
    END IF;
    IF must_rewrite THEN
        PERFORM tsindex._write_capture(source);
    END IF;
    -- This waits for the writers that have not logged to the new triggers or watches.
    IF (SELECT every(tsindex._owns(member)) FROM unnest(locked) member) THEN
        PERFORM tsindex._lock(locked, 'SHARE ROW EXCLUSIVE', attempts);
    ELSE
        -- LOCK needs the right to write. Making a trigger takes the same lock, so one that never fires is made.
        PERFORM tsindex._lock(locked, NULL, attempts, format(
            'CREATE OR REPLACE TRIGGER tsindex_%1$s_lock AFTER TRUNCATE ON %%s WHEN (false) '
            'EXECUTE FUNCTION tsindex._capture_%1$s()', source_id));
    END IF;
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM set_config('tsindex.snapshot_predates_triggers', 'on', true);
    END IF;
    FOR wanted IN
        -- A chunk's triggers are made and enabled through its hypertable.
        SELECT DISTINCT
               CASE tsindex._table_kind(m.member) WHEN 'chunk' THEN source.relation ELSE m.member END AS member,
               m.name, m.event, m.clause, m.argument, m.firing
        FROM tsindex._missing_triggers(source) m WHERE m.member = ANY (locked)
    LOOP
        -- Making it again would give every chunk's copy a new version, and so have all of them read again.
        IF NOT (tsindex._owns(wanted.member)
                AND EXISTS (SELECT FROM pg_trigger WHERE tgrelid = wanted.member AND tgname = wanted.name)) THEN
            EXECUTE format('CREATE OR REPLACE TRIGGER %I %s ON %s %s EXECUTE FUNCTION tsindex._%s_%s(%s)',
                           wanted.name, wanted.event, wanted.member, wanted.clause,
                           CASE WHEN wanted.name LIKE '%count' THEN 'count' ELSE 'capture' END, source.id,
                           wanted.argument);
        END IF;
        IF tsindex._owns(wanted.member) THEN
            EXECUTE format('ALTER TABLE %s %s ENABLE %s TRIGGER %I',
                           CASE WHEN NOT tsindex._is_hypertable(wanted.member) THEN 'ONLY' END,
                           wanted.member, wanted.firing, wanted.name);
            PERFORM tsindex._tie_to_extension(format('TRIGGER %I ON %s', wanted.name, wanted.member));
        END IF;
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._add_triggers IS 'Gives a source''s table and partitions whichever triggers they lack.';

CREATE OR REPLACE FUNCTION tsindex._present_triggers(source_id integer) RETURNS TABLE (member regclass, name name)
LANGUAGE sql STABLE BEGIN ATOMIC
    SELECT tgrelid::regclass, tgname FROM pg_depend JOIN pg_trigger t ON t.oid = objid
    WHERE classid = 'pg_trigger'::regclass AND refclassid = 'pg_proc'::regclass
      AND refobjid = ANY (tsindex._capture_functions(source_id));
END;
COMMENT ON FUNCTION tsindex._present_triggers IS 'The triggers that call a source''s functions, on whatever table.';

CREATE OR REPLACE FUNCTION tsindex._stray_triggers(source tsindex._sources) RETURNS TABLE (member regclass, name name)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- PostgreSQL refuses a write to a foreign table through a parent that has triggers with transition tables.
    RETURN QUERY
    SELECT p.member, p.name FROM tsindex._present_triggers(source.id) p JOIN pg_class c ON c.oid = p.member
    WHERE (p.member NOT IN (SELECT unnest(tsindex._family(source.relation)))
           OR p.member IN (SELECT ancestor FROM tsindex._foreign_children())
           OR p.member = source.relation AND tsindex._is_hypertable(p.member)
              AND p.name IN (SELECT w.name FROM tsindex._triggers(source.id) w WHERE 'hypertable' <> ALL (kinds)))
      AND (pg_has_role(relowner, 'USAGE') OR pg_has_role(tsindex._owner(), relowner, 'USAGE'))
      -- An old snapshot still lists the triggers of a table that has since been dropped.
      AND pg_table_is_visible(p.member) IS NOT NULL;
END $$;
COMMENT ON FUNCTION tsindex._stray_triggers IS
    'A source''s triggers that only do harm: on a detached or restored table, above a foreign partition, or left '
    'from before its table became a hypertable.';

CREATE OR REPLACE FUNCTION tsindex._drop_stray_triggers(source_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source tsindex._sources; locked regclass[]; stray record;
BEGIN
    SELECT * INTO source FROM tsindex._sources WHERE id = source_id FOR UPDATE;
    locked := ARRAY(SELECT DISTINCT member FROM tsindex._stray_triggers(source));
    PERFORM tsindex._lock(locked, 'ACCESS EXCLUSIVE', 3);
    FOR stray IN SELECT * FROM tsindex._stray_triggers(source) WHERE member = ANY (locked) LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', stray.name, stray.member);
    END LOOP;
EXCEPTION WHEN lock_not_available THEN
    -- The refresh does not depend on this, and the next one tries again.
END $$;
COMMENT ON FUNCTION tsindex._drop_stray_triggers IS 'Drops a source''s stray triggers, unless their tables are busy.';

CREATE OR REPLACE FUNCTION tsindex._lock_triggered_tables(source_id integer, mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A table that has passed to another owner cannot be locked in advance, and must not stand in the way of a drop.
    PERFORM tsindex._lock(ARRAY(SELECT DISTINCT member FROM tsindex._present_triggers(source_id)
                                JOIN pg_class c ON c.oid = member
                                WHERE has_table_privilege(member, 'UPDATE, DELETE, TRUNCATE')
                                  AND has_schema_privilege(relnamespace, 'USAGE')), mode, 60);
END $$;
COMMENT ON FUNCTION tsindex._lock_triggered_tables IS 'Locks the tables that carry a source''s triggers.';

CREATE OR REPLACE FUNCTION tsindex._drop_abandoned_sources() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    source_id integer; btree regclass;
BEGIN
    FOR source_id IN
        SELECT split_part(proname, '_', 3)::integer FROM pg_proc
        WHERE proname ~ '^_(capture|count)_[0-9]+$' AND pronamespace = 'tsindex'::regnamespace
        EXCEPT SELECT id FROM tsindex._sources ORDER BY 1
    LOOP
        PERFORM tsindex._lock_triggered_tables(source_id, 'ACCESS EXCLUSIVE');
        EXECUTE format('DROP FUNCTION IF EXISTS tsindex._capture_%1$s(), tsindex._count_%1$s() CASCADE', source_id);
    END LOOP;
    FOR btree IN
        SELECT oid FROM pg_class
        WHERE relkind = 'i' AND relname ~ '^tsindex_[0-9]+_[0-9]+_btree$' AND pg_has_role(relowner, 'USAGE')
          AND split_part(relname, '_', 2) NOT IN (SELECT id::text FROM tsindex._sources)
    LOOP
        EXECUTE format('DROP INDEX IF EXISTS %s', btree);
    END LOOP;
    DELETE FROM tsindex._changes WHERE watch NOT IN (SELECT id FROM tsindex._watches);
END $$;
COMMENT ON FUNCTION tsindex._drop_abandoned_sources IS
    'Drops the triggers, B-trees and changes that no source owns, as after the last drop or a restore without data.';

CREATE OR REPLACE FUNCTION tsindex._used_columns(series text[], time_column text, columns text[], derivation jsonb)
RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN array_remove(series || time_column, NULL)
    || ARRAY(SELECT name FROM unnest(columns) name WHERE (derivation -> 'channels' -> name) IS NULL)
    || ARRAY(SELECT jsonb_object_keys(derivation -> 'inputs'));
COMMENT ON FUNCTION tsindex._used_columns IS 'The columns that a watch reads, directly or through expressions.';

CREATE OR REPLACE FUNCTION tsindex._watch(relation regclass, series text[], time_column text, columns text[],
                                          derivation jsonb DEFAULT '{}') RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    watch_id integer; source_id integer;
BEGIN
    PERFORM tsindex._fail('42501', format('role "%s" may not put triggers on table %s', current_user, member),
                          'its owner can GRANT TRIGGER on it')
    FROM unnest(tsindex._family(relation)) member WHERE NOT has_table_privilege(member, 'TRIGGER');
    PERFORM tsindex._fail('42501', format('table %s has no B-tree on its series and time columns', member),
        format('its owner can CREATE INDEX ON %s (%s)', relation,
               (SELECT string_agg(quote_ident(name), ', ') FROM unnest(_watch.series || _watch.time_column) name)))
    FROM tsindex._lacking_btree(_watch.relation, _watch.series, _watch.time_column) member
    WHERE NOT tsindex._owns(member);
    -- Otherwise triggers left by a restore would log to whichever source came to have their number.
    PERFORM tsindex._drop_abandoned_sources();
    watch_id := nextval('tsindex._watches_id_seq');
    -- Updating one row makes concurrent declarations queue or, under an old snapshot, fail.
    INSERT INTO tsindex._sources AS s (relation, series, time_column, time_unit, watches)
    VALUES (_watch.relation, _watch.series, _watch.time_column, _watch.derivation ->> 'time_unit', ARRAY[watch_id])
    ON CONFLICT (relation, series, coalesce(time_column, ''), coalesce(time_unit, ''))
    DO UPDATE SET watches = s.watches || watch_id, types = NULL
    RETURNING id INTO source_id;
    INSERT INTO tsindex._watches (id, source, relation, series, time_column, columns, used, triggers, derivation)
    OVERRIDING SYSTEM VALUE
    VALUES (watch_id, source_id, _watch.relation, _watch.series, _watch.time_column, _watch.columns,
            tsindex._used_columns(_watch.series, _watch.time_column, _watch.columns, _watch.derivation),
            tsindex._trigger_names(source_id), _watch.derivation);
    PERFORM tsindex._add_triggers(source_id);
    -- A larger table gets its B-tree from the first refresh, which need not hold up writers.
    IF tsindex._is_quick_to_index(relation) THEN
        PERFORM tsindex._add_btree(source_id, member)
        FROM tsindex._lacking_btree(_watch.relation, _watch.series, _watch.time_column) member;
    END IF;
    RETURN watch_id;
END $$;
COMMENT ON FUNCTION tsindex._watch IS
    'Starts to log changes to a table for one index or model. At first everything counts as changed.';

CREATE OR REPLACE FUNCTION tsindex._unwatch(watch_id integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source tsindex._sources;
BEGIN
    UPDATE tsindex._sources SET watches = array_remove(watches, watch_id) WHERE watch_id = ANY (watches)
    RETURNING * INTO source;
    PERFORM tsindex._drop_typed_function(name) FROM tsindex._indexes WHERE watch = watch_id;
    IF source.watches <> '{}' THEN
        PERFORM tsindex._lock_triggered_tables(source.id, 'SHARE ROW EXCLUSIVE');
        PERFORM tsindex._write_capture(source);
    ELSE
        DELETE FROM tsindex._sources WHERE id = source.id;
        PERFORM tsindex._drop_abandoned_sources();
    END IF;
    DELETE FROM tsindex._watches WHERE id = watch_id;
    PERFORM tsindex._drop_unused_expressions();
END $$;
COMMENT ON FUNCTION tsindex._unwatch IS
    'Removes a watch, and with it its index or model. The last one of a source takes the triggers and B-tree along.';

CREATE OR REPLACE FUNCTION tsindex.drop_all() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tsindex._check_owner('drop indexes and models');
    PERFORM tsindex._unwatch(id) FROM tsindex._watches ORDER BY id;
    PERFORM tsindex._drop_abandoned_sources();
END $$;
COMMENT ON FUNCTION tsindex.drop_all IS 'Drops every index and model, and leaves the tables under them as they were.';
