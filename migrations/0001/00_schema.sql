-- The files here run in name order, in a schema that the installer or CREATE EXTENSION has just made.

COMMENT ON SCHEMA tsindex IS 'Exact DTW search and Bayesian network forecasts over tables. Names that begin with _ are internal.';

CREATE FUNCTION tsindex.format_version() RETURNS integer
LANGUAGE sql IMMUTABLE RETURN 1;
COMMENT ON FUNCTION tsindex.format_version IS 'The version of the format in which tsindex stores its data.';

CREATE FUNCTION tsindex._tie_to_extension(object text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'tsindex') THEN
        EXECUTE format('ALTER %s DEPENDS ON EXTENSION tsindex', object);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._tie_to_extension IS 'Makes DROP EXTENSION remove a generated object too.';

-- Refusals that indexes, models and searches share. They are worded as the Python package words them.

CREATE FUNCTION tsindex._fail(state text, message text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = state, MESSAGE = message, HINT = hint;
END $$;
COMMENT ON FUNCTION tsindex._fail IS 'Raises an error with a SQLSTATE and a hint.';

CREATE FUNCTION tsindex._check_limit(what text, got numeric, most numeric, hint text DEFAULT 'use a smaller one') RETURNS void
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF got > most THEN
        PERFORM tsindex._fail('54000', format('%s is %s, above the limit of %s', what, to_char(got, 'FM9,999,999,999,999,999,999'),
                                              to_char(most, 'FM9,999,999,999')), hint);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_limit IS 'Refuses a size past its limit.';

CREATE FUNCTION tsindex._check_choice(setting text, value text, choices text[]) RETURNS void
LANGUAGE sql AS $$
    SELECT tsindex._fail('22023', format('unknown %s "%s"', setting, value), 'use one of ' || array_to_string(choices, ', '))
    WHERE (value = ANY (choices)) IS NOT TRUE
$$;
COMMENT ON FUNCTION tsindex._check_choice IS 'Refuses a value that is not among the choices.';

-- How a user's table is read: its keys as text, its times as ticks and its channels as float8.
--
-- A tick is a microsecond since 1970 for dates and timestamps, and the whole part of a numeric time.

CREATE FUNCTION tsindex._column_type(relation regclass, column_name text) RETURNS regtype
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type oid := (SELECT atttypid FROM pg_attribute
                 WHERE attrelid = relation AND attname = column_name::name AND attnum > 0 AND NOT attisdropped LIMIT 1);
    base oid;
BEGIN
    IF type IS NULL THEN
        PERFORM tsindex._fail('42703', format('table %s has no column "%s"', relation, column_name),
            (SELECT concat('its columns are ', string_agg(attname, ', ' ORDER BY attnum)) FROM pg_attribute
             WHERE attrelid = relation AND attnum BETWEEN 1 AND 40 AND NOT attisdropped));
    ELSIF EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attname = column_name::name AND attgenerated = 'v') THEN
        PERFORM tsindex._fail('42804', format('column "%s" is virtual, so its changes cannot be followed', column_name), 'make it STORED');
    END IF;
    LOOP
        SELECT typbasetype INTO base FROM pg_type WHERE oid = type;
        EXIT WHEN base = 0;
        type := base;
    END LOOP;
    RETURN type;
END $$;
COMMENT ON FUNCTION tsindex._column_type IS 'The type of a column, seen through domains.';

CREATE FUNCTION tsindex._float_text(number anyelement) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET extra_float_digits = 1 AS $$ SELECT (number + 0::float4)::text $$;
COMMENT ON FUNCTION tsindex._float_text IS 'A float with all its digits, and zero without a sign.';

CREATE FUNCTION tsindex._describe_key(relation regclass, series text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text; type regtype; type_name text; kind text; part text;
    kinds text[] := '{}'; types text[] := '{}'; columns text[] := '{}'; texts text[] := '{}'; tests text[] := '{}';
    present text[] := '{true}';
BEGIN
    FOREACH name IN ARRAY series LOOP
        type := tsindex._column_type(relation, name);
        type_name := format_type(type, -1);
        SELECT CASE WHEN typname IN ('int2', 'int4', 'int8') THEN 'integer'
                    WHEN typname IN ('float4', 'float8') THEN 'float'
                    WHEN typname IN ('text', 'varchar', 'bpchar', 'name', 'macaddr', 'inet') OR typtype = 'e' THEN 'text'
                    WHEN typname IN ('numeric', 'uuid', 'bool', 'date', 'timestamp', 'timestamptz', 'citext') THEN typname
               END INTO kind FROM pg_type WHERE oid = type;
        IF kind IS NULL OR EXISTS (SELECT FROM pg_attribute JOIN pg_collation c ON c.oid = attcollation
                                   WHERE attrelid = relation AND attname = name AND NOT collisdeterministic) THEN
            PERFORM tsindex._fail('42804', format('column "%s" of type %s cannot name a series', name, type),
                                  'use text with a deterministic collation, a number, a UUID or a date');
        END IF;
        -- Equal keys give equal text, whatever the session's settings.
        texts := texts || format(CASE kind
            WHEN 'numeric' THEN 'trim_scale(t.%I)::text'
            WHEN 'float' THEN 'tsindex._float_text(t.%I)'
            WHEN 'citext' THEN 'lower(t.%I::text)'
            WHEN 'date' THEN '(to_jsonb(t.%I) ->> 0)'
            WHEN 'timestamp' THEN '(to_jsonb(t.%I) ->> 0)'
            WHEN 'timestamptz' THEN '((to_jsonb(t.%I AT TIME ZONE ''UTC'') ->> 0) || ''Z'')'
            ELSE 't.%I::text' END, name);
        part := CASE cardinality(series) WHEN 1 THEN 'r.key' ELSE format('(r.key::jsonb ->> %s)', cardinality(kinds)) END;
        tests := tests || format('t.%I = %s::%s', name, part, type_name);
        columns := columns || format('t.%I', name);
        present := present || format(CASE WHEN kind IN ('float', 'numeric') THEN 't.%I <> ''NaN'''
            WHEN kind IN ('date', 'timestamp', 'timestamptz') THEN 't.%1$I >= ''0001-01-01 00:00Z'' AND t.%1$I < ''10000-01-01 00:00Z'''
            ELSE 't.%I IS NOT NULL' END, name);
        kinds := kinds || kind;
        types := types || type_name;
    END LOOP;
    RETURN jsonb_build_object(
        'key_kinds', kinds, 'key_types', types,
        'key', CASE cardinality(series) WHEN 0 THEN '''''::text' WHEN 1 THEN texts[1]
                    ELSE format('to_jsonb(ARRAY[%s])::text', array_to_string(texts, ', ')) END,
        'grouping', coalesce(nullif(array_to_string(columns, ', '), ''), '()'),
        'has_key', array_to_string(present, ' AND '),
        'is_key', coalesce(nullif(array_to_string(tests, ' AND '), ''), 'true'));
END $$;
COMMENT ON FUNCTION tsindex._describe_key IS 'SQL for the key of a row t, as text, and for finding the rows of r.key.';

CREATE FUNCTION tsindex._from_tick(tick bigint) RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN make_interval(hours => (greatest(least(tick, 253402300800000000), -62135596800000000) / 3600000000)::integer,
                     secs => tick % 3600000000 / 1e6::float8);
COMMENT ON FUNCTION tsindex._from_tick IS 'The time from 1970 to a tick, held to the years 1 to 9999.';

CREATE FUNCTION tsindex._describe_time(relation regclass, time_column text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type regtype := CASE WHEN time_column IS NULL THEN 'int8' ELSE tsindex._column_type(relation, time_column) END;
    value text := CASE WHEN time_column IS NULL THEN 'a.place' ELSE format('t.%I', time_column) END;
    kind text := (SELECT CASE WHEN typname IN ('int2', 'int4', 'int8') THEN 'integer'
                              WHEN typname IN ('float4', 'float8') THEN 'float'
                              WHEN typname IN ('numeric', 'date', 'timestamp', 'timestamptz') THEN typname END
                  FROM pg_type WHERE oid = type);
    clock text := CASE kind WHEN 'timestamptz' THEN 'timestamptz' WHEN 'timestamp' THEN 'timestamp' WHEN 'date' THEN 'timestamp' END;
    tick text; rough text;
BEGIN
    IF kind IS NULL THEN
        PERFORM tsindex._fail('42804', format('time column "%s" is of type %s', time_column, type),
                              'use a timestamp, a date or a number');
    END IF;
    tick := CASE WHEN clock IS NOT NULL THEN '(extract(epoch FROM %s) * 1000000)::int8'
                 WHEN kind = 'integer' THEN '%s::int8' ELSE 'floor(%s::float8)::int8' END;
    -- Bounds only need to hold the time, and float8 is far quicker than numeric. It is off by under 64 microseconds.
    rough := CASE WHEN clock IS NOT NULL THEN '((date_part(''epoch'', %s) * 1000000)::int8 %s 64)' ELSE tick END;
    RETURN jsonb_build_object(
        'time_kind', kind, 'time_type', format_type(type, -1), 'time', value,
        'tick', format(tick, value),
        -- How far a fractional time over a step may be off, as a share of itself.
        'time_error', CASE type WHEN 'float4'::regtype THEN 6e-8 ELSE 4e-16 END,
        'tick_below', format(rough, value, '-'), 'tick_margin', CASE WHEN clock IS NOT NULL THEN 64 ELSE 0 END,
        'first_tick', format(rough, format('min(%s)', value), '-'), 'last_tick', format(rough, format('max(%s)', value), '+'),
        'time_bytes', format(CASE WHEN clock IS NOT NULL THEN '%2$s_send(%1$s::%2$s)'
                                  WHEN kind = 'integer' THEN 'int8send(%1$s)' ELSE 'float8send(%1$s)' END, value, clock),
        -- Leaves out NULL, NaN and infinite times.
        'has_time', format(CASE WHEN clock IS NOT NULL THEN '%1$s >= ''0001-01-01 00:00Z'' AND %1$s < ''10000-01-01 00:00Z'''
                                ELSE '%1$s BETWEEN -4000000000000000000 AND 4000000000000000000' END, value),
        -- A fractional time is rounded on its way to a tick, so its range is read with some room.
        'in_range', format(CASE WHEN clock IS NOT NULL
            THEN '%1$s >= %2$s ''epoch'' + tsindex._from_tick(r.start) AND %1$s < %2$s ''epoch'' + tsindex._from_tick(r.stop)'
            WHEN kind = 'integer' THEN '%1$s >= r.start AND %1$s < r.stop'
            ELSE '%1$s BETWEEN r.start - 1 - (abs(r.start) >> 50) AND r.stop + (abs(r.stop) >> 50)' END, value, clock));
END $$;
COMMENT ON FUNCTION tsindex._describe_time IS 'SQL for the time of a row t, and for the ticks from r.start up to r.stop.';

CREATE FUNCTION tsindex._shaped(readings anyarray, width integer) RETURNS anyarray
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF cardinality(readings) > 0 AND (array_length(readings, 2) IS DISTINCT FROM width OR array_ndims(readings) > 2) THEN
        PERFORM tsindex._fail('22023', format('expected arrays of [length%s], got one of %s', ', ' || width, array_dims(readings)),
                              'the first row that the table had when the index was created sets the shape');
    END IF;
    RETURN readings;
END $$;
COMMENT ON FUNCTION tsindex._shaped IS 'An array, once it is known to have this many channels.';

CREATE FUNCTION tsindex._describe(relation regclass, series text[], time_column text, columns text[],
                                  width integer DEFAULT NULL) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    numbers constant regtype[] := '{int2, int4, int8, float4, float8, numeric}';
    name text; type regtype; channels text[] := '{}'; arrays text[] := '{}'; rows_from text := format('%s t', relation);
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = relation) THEN
        PERFORM tsindex._fail('42P01', 'the table has been dropped', 'drop what was declared over it');
    END IF;
    FOREACH name IN ARRAY columns LOOP
        type := tsindex._column_type(relation, name);
        IF time_column IS NOT NULL AND type = ANY (numbers) THEN
            channels := channels || format('t.%I::float8', name);
        ELSIF time_column IS NOT NULL AND type = 'bool'::regtype THEN
            channels := channels || format('t.%I::int::float8', name);
        ELSIF time_column IS NULL AND (SELECT typelem::regtype FROM pg_type WHERE oid = type) = ANY (numbers) THEN
            arrays := arrays || CASE WHEN width IS NULL THEN ARRAY[format('tsindex._shaped(t.%I, NULL)', name)] ELSE
                ARRAY(SELECT format('(tsindex._shaped(t.%I, %s))[:][%3$s:%3$s]', name, width, c) FROM generate_series(1, width) c) END;
        ELSIF type = ANY (numbers) THEN
            PERFORM tsindex._fail('22023', 'no time column is given', 'only a table with one array a row needs none');
        ELSE
            PERFORM tsindex._fail('42804', format('column "%s" is of type %s, which is not a number', name, type),
                                  'use numeric columns or, with no time column, arrays of numbers');
        END IF;
    END LOOP;
    IF arrays <> '{}' THEN
        SELECT array_agg(format('a.c%s::float8', c)),
               format('%s CROSS JOIN LATERAL unnest(%s) WITH ORDINALITY a(%s, place)',
                      rows_from, array_to_string(arrays, ', '), string_agg('c' || c, ', '))
        INTO channels, rows_from FROM generate_series(1, cardinality(arrays)) c;
    END IF;
    RETURN tsindex._describe_key(relation, series) || tsindex._describe_time(relation, time_column)
        || jsonb_build_object('table', relation::text, 'rows', rows_from, 'channels', channels);
END $$;
COMMENT ON FUNCTION tsindex._describe IS
    'Checks the columns and gives the pieces of SQL that read them. With no time column they are arrays, of [length, width] if width is given.';

CREATE FUNCTION tsindex._ticks(setting text, length text, time_kind text) RETURNS float8
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    timed constant boolean := time_kind IN ('date', 'timestamp', 'timestamptz');
    ticks float8;
BEGIN
    BEGIN
        IF NOT timed OR length ~* '^inf' THEN
            ticks := length::float8;
        ELSIF length ~ '[[:alpha:]:]' AND extract(month FROM length::interval) = 0 AND extract(year FROM length::interval) = 0 THEN
            ticks := extract(epoch FROM length::interval) * 1000000;
        END IF;
    EXCEPTION WHEN data_exception THEN
    END;
    IF ticks IS NULL OR ticks <= 0 OR ticks = 'NaN' THEN
        PERFORM tsindex._fail('22023', format('%s must be a positive %s, got "%s"', setting,
                                              CASE WHEN timed THEN 'length of time' ELSE 'number' END, length),
            CASE WHEN timed THEN 'give a unit, as in "5 min"; only a model''s step may be in months' ELSE 'the time column holds numbers' END);
    END IF;
    RETURN ticks;
END $$;
COMMENT ON FUNCTION tsindex._ticks IS 'A length of time, such as "5 min", in ticks.';

CREATE FUNCTION tsindex._look_up(statement text, arguments text[]) RETURNS SETOF record
LANGUAGE plpgsql STABLE SET jit = off SET work_mem = '64MB' AS $$
BEGIN
    RETURN QUERY EXECUTE statement USING arguments[1], arguments[2], arguments[3], arguments[4];
END $$;
COMMENT ON FUNCTION tsindex._look_up IS
    'Runs a query of ranges as the caller, without JIT. The planner cannot see how few rows they hold, and would compile for half a second.';

-- A user's table as a whole: its partitions, its locks, its size, and who may read it.

CREATE FUNCTION tsindex._table(name text) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation regclass := pg_catalog.to_regclass(pg_catalog.quote_ident(name));
BEGIN
    IF relation IS NULL THEN
        BEGIN
            relation := pg_catalog.to_regclass(name);
        EXCEPTION WHEN invalid_name OR syntax_error OR feature_not_supported THEN
        END;
    END IF;
    IF relation IS NULL THEN
        PERFORM tsindex._fail('42P01', format('table "%s" does not exist', name),
                              'write schema.table for one outside the search path');
    END IF;
    RETURN relation;
END $$;
COMMENT ON FUNCTION tsindex._table IS 'The table with exactly this name, or else the one it names in SQL syntax.';

CREATE FUNCTION tsindex._hold(relation regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
DECLARE
    name text;
BEGIN
    -- LOCK would need more than column privileges. While this waits, the name may pass to another table.
    WHILE name IS DISTINCT FROM relation::text AND EXISTS (SELECT FROM pg_class WHERE oid = relation) LOOP
        name := relation::text;
        EXECUTE format('SELECT FROM ONLY %s LIMIT 0', name);
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._hold IS 'Keeps a table from being altered, renamed or truncated until the transaction ends, as reading it does.';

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

CREATE FUNCTION tsindex._tree(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- pg_partition_tree locks the partitions but not their table. Whatever drops or truncates them locks that first.
    IF EXISTS (SELECT FROM pg_class WHERE oid = relation AND relkind = 'p'
               AND has_schema_privilege(relnamespace, 'USAGE') AND has_any_column_privilege(relation, 'SELECT')) THEN
        PERFORM tsindex._hold(relation);
    END IF;
    RETURN ARRAY(SELECT relation UNION SELECT relid FROM pg_partition_tree(relation));
END $$;
COMMENT ON FUNCTION tsindex._tree IS 'A table and its partitions, which stay locked against change.';

CREATE FUNCTION tsindex._family(relation regclass) RETURNS regclass[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(SELECT unnest(tsindex._tree(relation)) UNION SELECT relid FROM pg_partition_ancestors(relation) ORDER BY 1);
END $$;
COMMENT ON FUNCTION tsindex._family IS 'Every table through which a statement can write rows of this one.';

CREATE FUNCTION tsindex._has_heirs(relation regclass) RETURNS boolean
LANGUAGE sql STABLE RETURN EXISTS (SELECT FROM pg_inherits WHERE inhparent = relation);
COMMENT ON FUNCTION tsindex._has_heirs IS 'Whether another table inherits from this one.';

CREATE FUNCTION tsindex._table_bytes(relation regclass) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(pg_table_size(relid)) FROM unnest(tsindex._tree(relation)) relid);
END $$;
COMMENT ON FUNCTION tsindex._table_bytes IS 'The size of a table and its partitions.';

CREATE FUNCTION tsindex._lacking_btree(relation regclass, series text[], time_column text) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT c.oid::regclass FROM pg_class c
    WHERE c.oid IN (SELECT unnest(tsindex._tree(relation))) AND c.relkind IN ('r', 'v', 'm', 'f')
      AND NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class ic ON ic.oid = i.indexrelid JOIN pg_am am ON am.oid = ic.relam,
        LATERAL (SELECT array_agg(CASE WHEN a.attcollation = i.indcollation[k] THEN a.attname::text END ORDER BY k) AS names
                 FROM generate_series(0, i.indnkeyatts - 1) k
                 LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = i.indkey[k]) keys
        WHERE i.indrelid = c.oid AND i.indisvalid AND i.indpred IS NULL AND am.amname = 'btree'
          AND names[1:cardinality(series)] @> series
          AND (time_column IS NULL OR names[cardinality(series) + 1] = time_column));
END $$;
COMMENT ON FUNCTION tsindex._lacking_btree IS 'The table, or those of its partitions, with no B-tree on (series, time).';

CREATE FUNCTION tsindex._may_select_each(relation regclass, columns name[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM unnest(columns) name LEFT JOIN pg_attribute ON attrelid = relation AND attname = name
                       WHERE has_column_privilege(relation, attnum, 'SELECT') IS NOT TRUE);
END $$;
COMMENT ON FUNCTION tsindex._may_select_each IS 'Whether the current role has SELECT on each of these columns.';

-- With no SET clause, it becomes part of the query that calls it.
CREATE FUNCTION tsindex._may_select(schema oid, relation regclass, columns name[]) RETURNS boolean
LANGUAGE sql STABLE
RETURN has_schema_privilege(schema, 'USAGE') AND (has_table_privilege(relation, 'SELECT') OR tsindex._may_select_each(relation, columns));
COMMENT ON FUNCTION tsindex._may_select IS 'Whether the current role has the privileges to select these columns. NULL if the table is gone.';

-- Change capture. Every index and model has a watch; the watches over the same table, key and time share one set of
-- triggers, which append the stretches that each statement touched to a change table.

CREATE TABLE tsindex._sources (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    relation regclass NOT NULL,
    series text[] NOT NULL,
    time_column text,
    watches integer[] NOT NULL,
    types regtype[]
);
CREATE UNIQUE INDEX _sources_columns ON tsindex._sources (relation, series, coalesce(time_column, ''));
COMMENT ON TABLE tsindex._sources IS 'Tables that carry triggers, with the watches and the column types for which those were written.';

CREATE TABLE tsindex._watches (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source integer NOT NULL,
    relation regclass NOT NULL,
    series text[] NOT NULL,
    time_column text,
    columns text[] NOT NULL,
    used name[] NOT NULL,
    triggers name[] NOT NULL,
    fingerprint text,
    members jsonb
);
COMMENT ON TABLE tsindex._watches IS
    'What each index and model reads, and the state of its table and partitions at its last refresh.';
COMMENT ON COLUMN tsindex._watches.used IS 'The series, time and other columns together. Like the names of the triggers, it is kept ready for each search.';

-- No unique key and no foreign key, so writers never wait. Vacuum may not shrink it, since that locks it.
CREATE TABLE tsindex._changes (
    watch integer NOT NULL,
    token bigint NOT NULL,
    changed_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    keys text[] COLLATE "C",
    starts bigint[],
    lengths bigint[]
) WITH (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
ALTER TABLE tsindex._changes REPLICA IDENTITY FULL,
    ALTER keys SET STORAGE EXTERNAL, ALTER starts SET STORAGE EXTERNAL, ALTER lengths SET STORAGE EXTERNAL;
CREATE INDEX _changes_watch ON tsindex._changes (watch);
COMMENT ON TABLE tsindex._changes IS
    'For each statement not yet refreshed, a random token and the ticks that it touched. One length may serve all keys. No keys means everything.';

CREATE FUNCTION tsindex._stretches(keys text[], starts bigint[], lengths bigint[]) RETURNS TABLE (key text, start bigint, stop bigint)
LANGUAGE sql IMMUTABLE BEGIN ATOMIC
    SELECT k, min(s), max(s + coalesce(l, lengths[1])) FROM unnest(keys, starts, lengths) c(k, s, l) WHERE k IS NOT NULL GROUP BY k;
END;
COMMENT ON FUNCTION tsindex._stretches IS 'The ticks that one change spans in each of its series.';

CREATE VIEW tsindex._readable_watches WITH (security_barrier) AS
SELECT * FROM tsindex._watches
WHERE tsindex._may_select((SELECT relnamespace FROM pg_class WHERE oid = relation LIMIT 1), relation, used) AND NOT row_security_active(relation);
COMMENT ON VIEW tsindex._readable_watches IS
    'Watches whose columns the current role may read in every row. Copies of data are shown only through this.';

CREATE VIEW tsindex._readable_changes WITH (security_barrier) AS
SELECT * FROM tsindex._changes c WHERE EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = c.watch);
COMMENT ON VIEW tsindex._readable_changes IS 'The changes that the current role may see.';

CREATE FUNCTION tsindex._claim(watch_id integer, OUT key text, OUT start bigint, OUT stop bigint) RETURNS SETOF record
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watch tsindex._watches;
    unseen int8multirange;
BEGIN
    SELECT * INTO watch FROM tsindex._readable_watches WHERE id = watch_id;
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42501', format('role "%s" cannot read every row of the table', current_user),
                              'refresh as a role that may select its columns and is not subject to row security');
    END IF;
    PERFORM tsindex._hold(watch.relation);
    -- One statement, so that what is recorded is what was compared. A snapshot older than the triggers lacks rows
    -- that they never saw, so it leaves everything unseen. So do triggers written for other types.
    SELECT tsindex._unseen(watch), tsindex._fingerprint(watch), tsindex._members(watch) INTO unseen, watch.fingerprint, watch.members;
    IF current_setting('tsindex.snapshot_predates_triggers', true) = 'on' OR NOT tsindex._capture_fits(watch.source) THEN
        watch.fingerprint := NULL;
        watch.members := NULL;
    END IF;
    IF unseen <> '{}' THEN
        UPDATE tsindex._watches SET fingerprint = watch.fingerprint, members = watch.members WHERE id = watch_id;
        RETURN QUERY SELECT NULL, lower(span), upper(span) FROM unnest(unseen) span;
    END IF;
    RETURN QUERY
    WITH taken AS (DELETE FROM tsindex._changes c WHERE c.watch = watch_id RETURNING *)
    SELECT NULL, NULL::bigint, NULL::bigint WHERE EXISTS (SELECT FROM taken WHERE keys IS NULL)
    UNION ALL
    SELECT series, lower(span), upper(span)
    FROM (SELECT s.key, unnest(range_agg(int8range(s.start, s.stop))) FROM taken, tsindex._stretches(keys, starts, lengths) s
          GROUP BY s.key ORDER BY s.key) merged(series, span);
END $$;
COMMENT ON FUNCTION tsindex._claim IS
    'Takes a watch''s changes as disjoint ranges of ticks. No key means every series, and no ticks all time. Read the table after this, in the same transaction.';

-- Writing the trigger function that logs a source's changes.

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
            INSERT INTO tsindex._changes (watch, token, keys, starts, lengths) VALUES %s;
            RETURN NULL;
        END$$, tsindex._capture_statements(source),
        (SELECT string_agg(format('(%s, token, keys, starts, lengths)', w), ', ') FROM unnest(source.watches) w)));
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

-- Putting the triggers and the B-tree on a user's table, and taking them off again.

CREATE FUNCTION tsindex._trigger_names(source integer) RETURNS name[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT 'tsindex_' || source::text || '_' || unnest('{insert, update, delete, truncate, replica}'::text[]))::name[];
COMMENT ON FUNCTION tsindex._trigger_names IS 'The names of a source''s triggers.';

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

CREATE FUNCTION tsindex.drop_all() RETURNS void
LANGUAGE sql AS $$ SELECT tsindex._unwatch(id) FROM tsindex._watches ORDER BY id $$;
COMMENT ON FUNCTION tsindex.drop_all IS 'Drops every index and model, and leaves the tables under them as they were.';

-- Noticing, from the catalog, the changes that no trigger sees: rewrites, restores, partitions that come and go, and
-- writes while a trigger was off.

CREATE FUNCTION tsindex._type_mark(type oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN typbasetype <> 0 THEN tsindex._type_mark(typbasetype) ELSE
                concat(type::regtype, ARRAY(SELECT (e.oid, enumlabel) FROM pg_enum e WHERE enumtypid = type ORDER BY e.oid)) END
            FROM pg_type WHERE oid = type);
END $$;
COMMENT ON FUNCTION tsindex._type_mark IS 'The name and labels of a user''s type. Renaming a label changes keys without a write.';

CREATE FUNCTION tsindex._catalog_moved_on(watch tsindex._watches) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
                   WHERE tgrelid = ANY (tsindex._family(watch.relation)) AND tgname = ANY (watch.triggers)
                     AND least(age(t.xmax), age(p.xmax)) <= age(pg_snapshot_xmin(pg_current_snapshot())::xid))
        -- Having altered a table after another did, this transaction sees both its snapshot's row and its own.
        OR EXISTS (SELECT FROM pg_class WHERE oid = ANY (tsindex._family(watch.relation)) GROUP BY oid HAVING count(*) > 1)
$$;
COMMENT ON FUNCTION tsindex._catalog_moved_on IS 'Whether the triggers and tables that this snapshot shows may no longer be those that it writes to.';

-- As a set-returning function with no SET clause, it becomes part of the query that calls it.
CREATE FUNCTION tsindex._mark(member regclass, used name[], triggers name[]) RETURNS TABLE (mark text, is_alone boolean, schema oid)
LANGUAGE sql STABLE BEGIN ATOMIC
    -- The xmins move when a trigger is disabled and enabled again, or a partition detached and attached again.
    -- The two file numbers differ when the table was rewritten after this snapshot, which then sees it empty.
    SELECT CASE WHEN relpersistence = 'p' AND relfilenode = coalesce(pg_relation_filenode(member), 0)
                 AND (relkind = 'p' OR NOT relhassubclass OR NOT tsindex._has_heirs(member))
                 AND cardinality(armed) = CASE relkind WHEN 'r' THEN 5 ELSE 4 END
                 AND cardinality(attached) = relispartition::integer
           THEN concat_ws(' ', oid, relfilenode, armed, attached, ARRAY(
                SELECT concat_ws(' ', attname, attnum, atttypid, atttypmod, CASE WHEN atttypid >= 16384 THEN tsindex._type_mark(atttypid) END)
                FROM pg_attribute WHERE attrelid = member AND attnum > 0 AND attname = ANY (used) ORDER BY attnum)) END,
           relkind = 'r' AND NOT relispartition, relnamespace
    FROM (SELECT oid, relkind, relnamespace, relpersistence, relfilenode, relhassubclass, relispartition,
                 ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = member AND tgname = ANY (triggers)
                       AND tgenabled = CASE WHEN tgtype & 1 = 1 THEN 'R'::"char" ELSE 'A' END ORDER BY tgname) AS armed,
                 ARRAY(SELECT xmin FROM pg_inherits WHERE inhrelid = member) AS attached
          FROM pg_class WHERE oid = member OFFSET 0) c;
END;
COMMENT ON FUNCTION tsindex._mark IS
    'Text that starts with a table''s OID and changes when rows may have changed unseen. NULL while they still may.';

CREATE FUNCTION tsindex._marks(watch tsindex._watches) RETURNS TABLE (member regclass, mark text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    trusted boolean := true;
BEGIN
    -- A transaction's own writes fire the latest triggers, whatever its snapshot shows.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') AND pg_current_xact_id_if_assigned() IS NOT NULL THEN
        trusted := NOT tsindex._catalog_moved_on(watch);
    END IF;
    RETURN QUERY SELECT relation, CASE WHEN trusted THEN m.mark END FROM unnest(tsindex._family(watch.relation)) relation
                 LEFT JOIN tsindex._mark(relation, watch.used, watch.triggers) m ON true;
END $$;
COMMENT ON FUNCTION tsindex._marks IS 'The mark of each member of a watch''s family.';

CREATE FUNCTION tsindex._fingerprint(watch tsindex._watches) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE count(*) WHEN 1 THEN min(mark) ELSE encode(sha256(textsend(string_agg(mark, ' ' ORDER BY member))), 'hex') END
            FROM tsindex._marks(watch) HAVING every(mark IS NOT NULL));
END $$;
COMMENT ON FUNCTION tsindex._fingerprint IS 'A lone table''s mark, or a digest of its family''s. NULL if a mark is.';

CREATE FUNCTION tsindex._time_bounds(watch tsindex._watches, member regclass) RETURNS int8range
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET extra_float_digits = 1 AS $$
DECLARE
    limits text[]; ticks bigint[] := '{NULL, NULL}'; tick bigint; sql jsonb;
BEGIN
    SELECT regexp_match(pg_get_expr(relpartbound, c.oid), '^FOR VALUES FROM \(''?([^'']*)''?\) TO \(''?([^'']*)''?\)$') INTO limits
    FROM pg_partition_ancestors(member) WITH ORDINALITY up(relid, height)
    JOIN pg_class c ON c.oid = relid JOIN pg_inherits ON inhrelid = c.oid JOIN pg_partitioned_table ON partrelid = inhparent
    JOIN pg_attribute ON attrelid = inhparent AND attnum = partattrs[0]
    WHERE partnatts = 1 AND attname = watch.time_column ORDER BY height LIMIT 1;
    FOR side IN 1 .. coalesce(cardinality(limits), 0) LOOP
        sql := tsindex._describe_time(watch.relation, watch.time_column);
        EXECUTE format('SELECT %s FROM (SELECT $1::%s AS %I) t WHERE %s', sql ->> 'tick', sql ->> 'time_type', watch.time_column, sql ->> 'has_time')
        INTO tick USING nullif(nullif(limits[side], 'MINVALUE'), 'MAXVALUE');
        ticks[side] := tick;
    END LOOP;
    RETURN int8range(ticks[1], ticks[2], '[]');
END $$;
COMMENT ON FUNCTION tsindex._time_bounds IS 'The ticks that a partition can hold; all of them unless it is a range of time.';

CREATE FUNCTION tsindex._members(watch tsindex._watches) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_object_agg(coalesce(mark, 'untracked ' || member::oid),
                            coalesce(watch.members ->> mark, tsindex._time_bounds(watch, member)::text))
    FROM tsindex._marks(watch)
$$;
COMMENT ON FUNCTION tsindex._members IS 'The ticks that each member of the family can hold, by its mark.';

CREATE FUNCTION tsindex._unseen(watch tsindex._watches) RETURNS int8multirange
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF watch.members IS NULL THEN
        RETURN '{(,)}';
    ELSIF tsindex._fingerprint(watch) = watch.fingerprint THEN
        RETURN '{}';
    END IF;
    RETURN (SELECT coalesce(range_agg(coalesce(earlier.value, present.value)::int8range), '{}')
            FROM jsonb_each_text(watch.members) earlier FULL JOIN jsonb_each_text(tsindex._members(watch)) present USING (key)
            WHERE earlier.value IS NULL OR present.value IS NULL OR key LIKE 'untracked%');
END $$;
COMMENT ON FUNCTION tsindex._unseen IS 'The ticks at which any series may have changed unseen since the last refresh.';

-- Shape indexes: their definitions and segments.

CREATE TABLE tsindex._indexes (
    name text PRIMARY KEY,
    id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    watch integer NOT NULL REFERENCES tsindex._watches ON DELETE CASCADE,
    width integer,
    match text NOT NULL,
    "normalize" text NOT NULL,
    radius integer,
    step text,
    max_gap text,
    deviations float8[],
    spacing float8,
    time_kind text,
    version uuid NOT NULL DEFAULT gen_random_uuid(),
    row_count bigint,
    table_bytes bigint,
    refreshed_at timestamptz,
    error text
);
COMMENT ON TABLE tsindex._indexes IS 'Each index. Its version changes whenever its segments or deviations do.';

CREATE TABLE tsindex._segments (
    id uuid PRIMARY KEY,
    index_id uuid NOT NULL REFERENCES tsindex._indexes (id) ON DELETE CASCADE,
    generation bigint NOT NULL,
    repeats bigint NOT NULL,
    keys bytea NOT NULL,
    pieces bytea NOT NULL,
    times bytea NOT NULL,
    readings bytea NOT NULL,
    paa bytea NOT NULL,
    paa_lower bytea NOT NULL,
    paa_upper bytea NOT NULL
);
ALTER TABLE tsindex._segments ALTER keys SET STORAGE EXTERNAL, ALTER pieces SET STORAGE EXTERNAL,
    ALTER times SET STORAGE EXTERNAL, ALTER readings SET STORAGE EXTERNAL, ALTER paa SET STORAGE EXTERNAL,
    ALTER paa_lower SET STORAGE EXTERNAL, ALTER paa_upper SET STORAGE EXTERNAL;
CREATE INDEX _segments_index ON tsindex._segments (index_id);
COMMENT ON TABLE tsindex._segments IS
    'Immutable copies of stretches of series. Where two cover the same time, the later generation holds.';

CREATE VIEW tsindex.indexes AS
SELECT name, relation AS table_name, series, time_column, columns AS channels, match, "normalize", radius, step, max_gap
FROM tsindex._indexes i JOIN tsindex._watches w ON w.id = i.watch;
COMMENT ON VIEW tsindex.indexes IS 'The definition of each index.';

CREATE VIEW tsindex._index_catalog AS
SELECT name, i.id, w AS watch, width, match, "normalize", radius, step, max_gap, version
FROM tsindex._indexes i JOIN tsindex._watches w ON w.id = i.watch;
COMMENT ON VIEW tsindex._index_catalog IS 'What anyone may know of an index.';

CREATE VIEW tsindex._readable_indexes WITH (security_barrier) AS
SELECT * FROM tsindex._indexes i WHERE EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = i.watch);
COMMENT ON VIEW tsindex._readable_indexes IS 'The indexes whose contents the current role may see.';

CREATE VIEW tsindex._readable_segments WITH (security_barrier) AS
SELECT * FROM tsindex._segments s WHERE EXISTS (SELECT FROM tsindex._readable_indexes i WHERE i.id = s.index_id);
COMMENT ON VIEW tsindex._readable_segments IS 'The segments that the current role may see.';

CREATE FUNCTION tsindex._index(index_name text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
DECLARE
    entry tsindex._index_catalog; watch tsindex._watches; source jsonb; contents jsonb;
BEGIN
    SELECT * INTO entry FROM tsindex._index_catalog WHERE name = index_name;
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42704', format('index "%s" does not exist', index_name),
            (SELECT coalesce('the indexes are: ' || string_agg(name, ', ' ORDER BY name), 'create one first') FROM tsindex.indexes));
    END IF;
    watch := entry.watch;
    source := tsindex._describe(watch.relation, watch.series, watch.time_column, watch.columns, entry.width);
    IF tsindex._may_select((SELECT relnamespace FROM pg_class WHERE oid = watch.relation LIMIT 1),
                           watch.relation, watch.used) IS NOT TRUE THEN
        PERFORM tsindex._fail('42501', format('permission denied for index "%s"', index_name),
                              format('it needs SELECT on its columns of table %s', watch.relation));
    END IF;
    -- What was measured while the times had another type is in other units, so it counts as not yet measured.
    SELECT CASE WHEN time_kind = source ->> 'time_kind' THEN jsonb_build_object('deviations', deviations, 'spacing', spacing) ELSE '{}' END
        || jsonb_build_object('segments',
        (SELECT jsonb_agg(jsonb_build_array(s.id, generation, repeats) ORDER BY generation, s.id)
         FROM tsindex._readable_segments s WHERE index_id = i.id))
    INTO contents FROM tsindex._readable_indexes i WHERE name = index_name;
    RETURN to_jsonb(entry) || coalesce(contents, '{}') || jsonb_build_object(
        'source', source, 'stamp', tsindex._index_stamp(index_name), 'zone', current_setting('TimeZone'),
        'unseen', ARRAY(SELECT ARRAY[lower(span), upper(span)] FROM unnest(tsindex._unseen(watch)) span),
        'unindexed', ARRAY(SELECT ARRAY[lower(span), upper(span)]
                           FROM tsindex._lacking_btree(watch.relation, watch.series, watch.time_column) member,
                                tsindex._time_bounds(watch, member) span),
        'table_bytes', tsindex._table_bytes(watch.relation),
        'step_ticks', tsindex._ticks('step', entry.step, source ->> 'time_kind'),
        'gap_ticks', tsindex._ticks('max_gap', entry.max_gap, source ->> 'time_kind'));
END $$;
COMMENT ON FUNCTION tsindex._index IS 'All that a search or a refresh must know of an index, as the current role may see it.';

CREATE FUNCTION tsindex._try_index(index_name text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hint text;
BEGIN
    RETURN tsindex._index(index_name);
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN jsonb_build_object('error', ARRAY[SQLSTATE, SQLERRM, nullif(hint, '')]);
END $$;
COMMENT ON FUNCTION tsindex._try_index IS 'As _index, but gives an error as a value, so that the caller''s transaction goes on.';

-- Declaring and dropping indexes. A new index is one in which everything has changed, so this needs no Python.

CREATE FUNCTION tsindex._names(relation regclass, list text) RETURNS text[]
LANGUAGE sql STABLE
RETURN CASE WHEN list IS NULL THEN '{}'
            WHEN list LIKE '{%}' AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attname = list) THEN list::text[]
            ELSE ARRAY[list] END;
COMMENT ON FUNCTION tsindex._names IS 'One column''s name, or several written as an array.';

CREATE FUNCTION tsindex._refuse_repeats(index_name text) RETURNS void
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

CREATE FUNCTION tsindex._declare_index(name text, relation regclass, series text[], time_column text, channels text[],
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

CREATE FUNCTION tsindex.create_index(name text, table_name text, series text DEFAULT NULL, time_column text DEFAULT NULL,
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

CREATE FUNCTION tsindex.drop_index(name text, if_exists boolean DEFAULT false) RETURNS void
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

-- What a search asks each time: whether the index is as it was, and if not, which stretches of the table to read.
--
-- The plans here are made once and outlive the sizes that they were made for. They are held to plain index scans,
-- which alone learn to skip the changes that a refresh has taken.

CREATE FUNCTION tsindex._catalog_stamp(index_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(tsindex._fingerprint(watch), '!' || tsindex._unseen(watch)::text) FROM tsindex._index_catalog WHERE name = index_name);
END $$;
COMMENT ON FUNCTION tsindex._catalog_stamp IS 'The fingerprint of an index''s table, or else "!" and the ticks that it leaves unseen.';

-- Every search reads this, and starting the executor is most of its cost, so each table is scanned once.
CREATE VIEW tsindex._index_stamps WITH (security_barrier) AS
SELECT name, concat(
    -- A lone table's mark is its fingerprint, unless this transaction has written.
    coalesce(CASE WHEN is_alone AND pg_current_xact_id_if_assigned() IS NULL THEN mark END, tsindex._catalog_stamp(name)),
    ' ', version, ' ', relation, ' ', current_setting('TimeZone'),
    (SELECT concat('/', count(*), ' ', bit_xor(token)) FROM tsindex._changes WHERE watch = w.id),
    -- A trigger can see rows that are not logged until their statement ends.
    CASE WHEN pg_trigger_depth() > 0 THEN '!' END) AS stamp
FROM tsindex._indexes i JOIN tsindex._watches w ON w.id = i.watch, tsindex._mark(relation, used, triggers)
WHERE tsindex._may_select(schema, relation, used) AND NOT row_security_active(relation);
COMMENT ON VIEW tsindex._index_stamps IS 'The stamp of each index whose contents the current role may see.';

CREATE FUNCTION tsindex._index_stamp(index_name text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    found_stamp text;
BEGIN
    -- TRUNCATE and rewrites ignore snapshots, so a search must hold them off, as a scan does, to be repeatable.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        PERFORM tsindex._hold(w.relation) FROM tsindex._index_catalog i JOIN tsindex._readable_watches w ON w.id = (i.watch).id
        WHERE name = index_name;
    END IF;
    SELECT stamp INTO found_stamp FROM tsindex._index_stamps WHERE name = index_name;
    RETURN found_stamp;
END $$;
COMMENT ON FUNCTION tsindex._index_stamp IS
    'Equal stamps mean equal contents, unless they start or end with "!". After the last slash come the pending changes. NULL under row security.';

CREATE FUNCTION tsindex._pending(watch_id integer, known bigint[], OUT tokens bytea, OUT sweeping bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    SELECT string_agg(int8send(token), ''), count(*) FILTER (WHERE keys IS NULL AND token <> ALL (known)) INTO tokens, sweeping
    FROM tsindex._readable_changes WHERE watch = watch_id;
END $$;
COMMENT ON FUNCTION tsindex._pending IS 'The tokens of a watch''s changes, and how many of those not known are changes to everything.';

CREATE FUNCTION tsindex._fresh_ranges(watch_id integer, known bigint[], margin bigint, scanned int8multirange, most_growth bigint)
RETURNS TABLE (key text, start bigint, stop bigint)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    PERFORM tsindex._check_limit('the table''s growth in bytes since its last refresh',
                                 tsindex._table_bytes(relation) - table_bytes, most_growth, 'run `tsindex refresh`')
    FROM tsindex._readable_indexes i JOIN tsindex._readable_watches w ON w.id = i.watch WHERE w.id = watch_id;
    -- In order of key, neighbouring look-ups share the B-tree's pages.
    RETURN QUERY SELECT series, lower(span), upper(span)
    FROM (SELECT s.key, unnest(range_agg(int8range(s.start - margin, s.stop + margin)) - scanned)
          FROM tsindex._readable_changes, tsindex._stretches(keys, starts, lengths) s
          WHERE watch = watch_id AND token NOT IN (SELECT unnest(known)) GROUP BY s.key ORDER BY s.key) merged(series, span);
END $$;
COMMENT ON FUNCTION tsindex._fresh_ranges IS
    'The stretches of the changes not known, outside the ticks that are scanned. Refuses if the table has grown too much to hold them.';

-- DTW and LB_MV on arrays of [length, channels].
--
-- PostgreSQL raises an error where IEEE arithmetic would overflow or underflow, so every product and quotient of
-- readings is guarded. Sums run in the order that the Python kernels use, which keeps ties identical.

CREATE TYPE tsindex._metric AS (radius bigint, slope float8, p float8, weights float8[], tiny float8, huge float8);
COMMENT ON TYPE tsindex._metric IS
    'A distance. A slope means the Itakura band. Differences below tiny cost nothing, and those above huge cost infinity.';

CREATE FUNCTION tsindex._tamed(reading float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(reading) < 1e-290::float8 THEN 0 ELSE greatest(least(reading, 8e307::float8), -8e307::float8) END;
COMMENT ON FUNCTION tsindex._tamed IS 'A reading, held to the range in which differences and means raise no error.';

CREATE FUNCTION tsindex._divided(reading float8, scale float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN scale > 1 THEN CASE WHEN abs(reading) < scale * 1e-300::float8 THEN 0 ELSE reading / scale END
            WHEN abs(reading) > scale * 8e307::float8 THEN sign(reading) * 8e307::float8 ELSE reading / scale END;
COMMENT ON FUNCTION tsindex._divided IS 'A quotient that neither overflows nor underflows.';

CREATE FUNCTION tsindex._term(gap float8, weight float8, p float8, tiny float8, huge float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN gap <= tiny THEN 0 WHEN gap >= huge THEN CASE weight WHEN 0 THEN 0 ELSE 'infinity'::float8 END
            WHEN p = 2 THEN weight * (gap * gap) ELSE weight * gap ^ p END;
COMMENT ON FUNCTION tsindex._term IS 'What a difference costs on one channel. A negative one costs nothing.';

CREATE FUNCTION tsindex._root(cost float8, p float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN CASE WHEN p = 2 THEN sqrt(cost) ELSE cost ^ (1 / p) END;
COMMENT ON FUNCTION tsindex._root IS 'The distance that a sum of terms stands for.';

CREATE FUNCTION tsindex._check_series(readings float8[], name text, channels integer DEFAULT NULL) RETURNS void
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    width constant integer := coalesce(array_length(readings, 2), 1);
    shape constant text := 'write it as [length, channels], such as ''{{1,2},{3,4},{5,6}}'' for 3 steps of 2 channels';
BEGIN
    IF coalesce(cardinality(readings), 0) = 0 THEN
        PERFORM tsindex._fail('22023', format('%s is %s', name, CASE WHEN readings IS NULL THEN 'NULL' ELSE 'empty' END), shape);
    ELSIF array_ndims(readings) > 2 THEN
        PERFORM tsindex._fail('22023', format('%s must have the shape [length, channels], got %s', name, array_dims(readings)), shape);
    ELSIF width <> channels THEN
        PERFORM tsindex._fail('22023', format('expected %s channel%s in %s, got %s', channels, CASE WHEN channels > 1 THEN 's' END, name, width),
            CASE array_length(readings, 1) WHEN channels THEN 'it looks transposed: pass [length, channels]' ELSE shape END);
    ELSIF width > 256 THEN
        PERFORM tsindex._fail('54000', format('the number of channels in %s is %s, above the limit of 256', name, width), shape);
    ELSIF ('infinity' > ALL (readings) AND '-infinity' < ALL (readings)) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('%s has %s at row %s, channel %s', name, coalesce(reading::text, 'NULL'),
                                              (place - 1) / width + 1, (place - 1) % width + 1), 'fill or drop that row')
        FROM unnest(readings) WITH ORDINALITY r(reading, place) WHERE (abs(reading) < 'infinity') IS NOT TRUE;
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_series IS 'Refuses an array that is not finite numbers of [length, channels] or [length].';

CREATE FUNCTION tsindex._as_series(readings float8[], scale float8[] DEFAULT NULL) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    width constant integer := coalesce(array_length(readings, 2), 1);
    series float8[] := array_fill(0::float8, ARRAY[array_length(readings, 1), width]);
    reading float8; place integer := 0;
BEGIN
    FOREACH reading IN ARRAY readings LOOP
        reading := tsindex._tamed(reading);
        series[place / width + 1][place % width + 1] := tsindex._divided(reading, coalesce(scale[place % width + 1], 1));
        place := place + 1;
    END LOOP;
    RETURN series;
END $$;
COMMENT ON FUNCTION tsindex._as_series IS 'A checked array in two dimensions that count from 1, with each channel divided by its scale.';

CREATE FUNCTION tsindex._check_at_least(name text, value float8, smallest float8) RETURNS void
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF value < smallest OR value >= 'infinity' THEN
        PERFORM tsindex._fail('22023', format('%s must be a finite number of at least %s, got %s', name, smallest, value),
                              'leave it out for the default');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_at_least IS 'Refuses an option that is too small, infinite or NaN.';

CREATE FUNCTION tsindex._as_metric(channels integer, radius bigint, band text, slope float8, p float8, weights float8[])
RETURNS tsindex._metric LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    lightest float8 := 1; heaviest float8 := 1;
BEGIN
    IF band NOT IN ('sakoe_chiba', 'itakura') THEN
        PERFORM tsindex._fail('22023', format('unknown band "%s"', band), 'use one of sakoe_chiba, itakura');
    ELSIF band = 'itakura' AND radius IS NOT NULL THEN
        PERFORM tsindex._fail('22023', format('band ''itakura'' takes a slope, not a radius, got radius %s', radius), 'leave the radius out');
    END IF;
    PERFORM tsindex._check_at_least('radius', radius, 0), tsindex._check_at_least('slope', slope, 1), tsindex._check_at_least('p', p, 1);
    IF weights IS NOT NULL THEN
        IF cardinality(weights) <> channels OR array_ndims(weights) > 1 THEN
            PERFORM tsindex._fail('22023', format('expected %s weight%s, one a channel, got %s', channels, CASE WHEN channels > 1 THEN 's' END, weights),
                                  'list them in the order of the channels');
        ELSIF (0 <= ALL (weights) AND 'infinity' > ALL (weights) AND 0 < ANY (weights)) IS NOT TRUE THEN
            PERFORM tsindex._fail('22023', format('weights must be finite, not negative and not all zero, got %s', weights),
                                  'a weight of 0 ignores its channel');
        END IF;
        SELECT least(min(w), 1), greatest(max(w), 1) INTO lightest, heaviest FROM unnest(weights) w WHERE w > 0;
    END IF;
    p := coalesce(p, 2);
    RETURN (least(radius, 1::int8 << 40), CASE band WHEN 'itakura' THEN least(coalesce(slope, 2), 1e9) END, p,
            coalesce(weights[:], array_fill(1::float8, ARRAY[channels])),
            exp((-736 - ln(lightest)) / p), exp((690 - ln(heaviest)) / p))::tsindex._metric;
END $$;
COMMENT ON FUNCTION tsindex._as_metric IS 'The checked options of a distance. No radius means no band.';

CREATE FUNCTION tsindex._band(n bigint, m bigint, metric tsindex._metric) RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    radius constant bigint := metric.radius; slope constant float8 := metric.slope;
BEGIN
    IF slope IS NULL THEN
        RETURN ARRAY(SELECT ARRAY[greatest(1, j - radius - greatest(0, m - n)), least(n, j + radius + greatest(0, n - m))]
                     FROM generate_series(1, m) j);
    END IF;
    RETURN ARRAY(SELECT (SELECT ARRAY[coalesce(min(i), 0) + 1, coalesce(max(i), -1) + 1]
                         FROM generate_series(0, n - 1) i, LATERAL (SELECT i * m, j * n, (n - 1 - i) * m, (m - 1 - j) * n) c(x, y, u, v)
                         WHERE x <= slope * y + 1e-7 AND y <= slope * x + 1e-7 AND u <= slope * v + 1e-7 AND v <= slope * u + 1e-7)
                 FROM generate_series(0, m - 1) j);
END $$;
COMMENT ON FUNCTION tsindex._band IS 'For each of a candidate''s m rows, the first and last of the query''s n rows that it may meet.';

CREATE FUNCTION tsindex._envelope(query float8[], band integer[], OUT low float8[], OUT high float8[])
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    width constant integer := array_length(query, 2);
    lowest float8; highest float8;
BEGIN
    low := array_fill(0::float8, ARRAY[array_length(band, 1), width]);
    high := low;
    FOR j IN 1 .. array_length(band, 1) LOOP
        FOR c IN 1 .. width LOOP
            lowest := 'infinity';
            highest := '-infinity';
            FOR i IN band[j][1] .. band[j][2] LOOP
                lowest := least(lowest, query[i][c]);
                highest := greatest(highest, query[i][c]);
            END LOOP;
            low[j][c] := lowest;
            high[j][c] := highest;
        END LOOP;
    END LOOP;
END $$;
COMMENT ON FUNCTION tsindex._envelope IS 'The query''s running minimum and maximum over the band, at each row of a candidate.';

CREATE FUNCTION tsindex._outside(candidate float8[], low float8[], high float8[], metric tsindex._metric) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    p constant float8 := metric.p; tiny constant float8 := metric.tiny; huge constant float8 := metric.huge;
    weight float8; total float8 := 0;
BEGIN
    FOR c IN 1 .. array_length(candidate, 2) LOOP
        weight := (metric.weights)[c];
        FOR j IN 1 .. array_length(candidate, 1) LOOP
            total := total + tsindex._term(greatest(candidate[j][c] - high[j][c], low[j][c] - candidate[j][c]), weight, p, tiny, huge);
        END LOOP;
    END LOOP;
    RETURN tsindex._root(total, p);
END $$;
COMMENT ON FUNCTION tsindex._outside IS 'LB_MV: how far a candidate lies outside an envelope.';

CREATE FUNCTION tsindex._warp(query float8[], candidate float8[], band integer[], metric tsindex._metric, cutoff float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    p constant float8 := metric.p; tiny constant float8 := metric.tiny; huge constant float8 := metric.huge;
    weights constant float8[] := metric.weights;
    n constant integer := array_length(query, 1); width constant integer := array_length(query, 2);
    -- One row of the matrix, overwritten in place. Cell 0 is the corner that the first cell steps from.
    totals float8[] := array_fill('infinity'::float8, ARRAY[n + 1], '{0}');
    first integer; stale integer := 0; diagonal float8; total float8; best float8; cost float8; gap float8;
BEGIN
    totals[0] := 0;
    FOR j IN 1 .. array_length(candidate, 1) LOOP
        first := band[j][1];
        diagonal := totals[first - 1];
        FOR i IN stale .. first - 1 LOOP
            totals[i] := 'infinity';
        END LOOP;
        stale := first;
        total := 'infinity';
        best := 'infinity';
        FOR i IN first .. band[j][2] LOOP
            cost := 0;
            FOR c IN 1 .. width LOOP
                gap := abs(candidate[j][c] - query[i][c]);
                cost := cost + tsindex._term(gap, weights[c], p, tiny, huge);
            END LOOP;
            total := cost + least(total, diagonal, totals[i]);
            diagonal := totals[i];
            totals[i] := total;
            best := least(best, total);
        END LOOP;
        IF best = 'infinity' OR tsindex._root(best, p) > cutoff THEN
            RETURN 'infinity';
        END IF;
    END LOOP;
    RETURN tsindex._root(totals[n], p);
END $$;
COMMENT ON FUNCTION tsindex._warp IS 'The DTW distance, or infinity as soon as it is known to be above the cutoff.';

CREATE FUNCTION tsindex.dtw(a float8[], b float8[], radius bigint DEFAULT NULL, band text DEFAULT 'sakoe_chiba',
                            slope float8 DEFAULT 2, p float8 DEFAULT 2, weights float8[] DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 10000 AS $$
DECLARE
    width constant integer := coalesce(array_length(a, 2), 1);
    metric tsindex._metric;
BEGIN
    IF a IS NULL OR b IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM tsindex._check_series(a, 'a'), tsindex._check_series(b, 'b', width);
    metric := tsindex._as_metric(width, radius, band, slope, p, weights);
    RETURN tsindex._warp(tsindex._as_series(a), tsindex._as_series(b),
                         tsindex._band(array_length(a, 1), array_length(b, 1), metric), metric, 'infinity');
END $$;
COMMENT ON FUNCTION tsindex.dtw IS 'The dependent DTW distance between two arrays of [length, channels]. With no radius it is unconstrained.';

CREATE FUNCTION tsindex.lb_mv(query float8[], candidate float8[], radius bigint DEFAULT NULL, band text DEFAULT 'sakoe_chiba',
                              slope float8 DEFAULT 2, p float8 DEFAULT 2, weights float8[] DEFAULT NULL) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 5000 AS $$
DECLARE
    width constant integer := coalesce(array_length(query, 2), 1);
    metric tsindex._metric;
BEGIN
    IF query IS NULL OR candidate IS NULL THEN
        RETURN NULL;
    END IF;
    PERFORM tsindex._check_series(query, 'the query'), tsindex._check_series(candidate, 'the candidate', width);
    metric := tsindex._as_metric(width, radius, band, slope, p, weights);
    RETURN (SELECT tsindex._outside(tsindex._as_series(candidate), low, high, metric)
            FROM tsindex._envelope(tsindex._as_series(query), tsindex._band(array_length(query, 1), array_length(candidate, 1), metric)));
END $$;
COMMENT ON FUNCTION tsindex.lb_mv IS 'The lower bound of Rath and Manmatha: never above dtw() with the same options.';

-- An index's rows, read straight from its table: complete, one to a time, and in buckets if there is a step.
--
-- `state` is what tsindex._index gives. A row's time, `at`, is in ticks, or is the number itself if that may be
-- fractional. Whatever reads the table keeps the caller's search path, on which policies and key types may depend.

CREATE FUNCTION tsindex._given_time(value text, name text, kind text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET DateStyle = ISO AS $$
DECLARE
    timed constant boolean := kind IN ('date', 'timestamp', 'timestamptz');
BEGIN
    BEGIN
        IF kind = 'timestamptz' THEN
            RETURN least(greatest(value::timestamptz, '0001-01-03'), '9999-12-29');
        ELSIF timed THEN
            RETURN least(greatest(value::timestamp, '0001-01-01'), '9999-12-31');
        ELSIF value::float8 <> 'NaN' THEN
            RETURN least(greatest(value::numeric, -4e18), 4e18);
        END IF;
    EXCEPTION WHEN data_exception THEN
    END;
    PERFORM tsindex._fail('22023', format('%s must be %s, got "%s"', name, CASE WHEN timed THEN 'a date or time' ELSE 'a number' END, value),
                          format('the time column is of type %s', kind));
END $$;
COMMENT ON FUNCTION tsindex._given_time IS 'A time that a caller gave, checked and written as an ISO timestamp or a number.';

CREATE FUNCTION tsindex._at(value text, name text, kind text) RETURNS numeric
LANGUAGE sql STABLE
RETURN CASE WHEN kind = 'timestamptz' THEN extract(epoch FROM tsindex._given_time(value, name, kind)::timestamptz) * 1000000
            WHEN kind IN ('date', 'timestamp') THEN extract(epoch FROM tsindex._given_time(value, name, kind)::timestamp) * 1000000
            ELSE tsindex._given_time(value, name, kind)::numeric END;
COMMENT ON FUNCTION tsindex._at IS 'A time that a caller gave, as a row''s time is held.';

CREATE FUNCTION tsindex._time_text(at text, kind text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE kind WHEN 'timestamptz' THEN (timestamptz 'epoch' + tsindex._from_tick(at::int8))::text
                 WHEN 'timestamp' THEN (timestamp 'epoch' + tsindex._from_tick(at::int8))::text
                 WHEN 'date' THEN (timestamp 'epoch' + tsindex._from_tick(at::int8))::date::text
                 WHEN 'integer' THEN at ELSE at::float8::text END;
COMMENT ON FUNCTION tsindex._time_text IS 'A row''s time as results show it.';

CREATE FUNCTION tsindex._key_parts(state jsonb, key text) RETURNS TABLE (name text, kind text, type text, part text, place bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT c.name, c.kind, c.type,
           CASE count(*) OVER () WHEN 1 THEN key ELSE format('(%s::jsonb ->> %s)', key, c.place - 1) END, c.place
    FROM ROWS FROM (jsonb_array_elements_text(state #> '{watch,series}'), jsonb_array_elements_text(state #> '{source,key_kinds}'),
                    jsonb_array_elements_text(state #> '{source,key_types}')) WITH ORDINALITY c(name, kind, type, place)
$$;
COMMENT ON FUNCTION tsindex._key_parts IS 'Each series column, with SQL for its text within the SQL expression key.';

CREATE FUNCTION tsindex._given_keys(state jsonb, keys text[]) RETURNS text[]
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    columns text; types text;
BEGIN
    SELECT string_agg(format('%s::%s AS %I', part, type, name), ', '), string_agg(type, ', ' ORDER BY place) INTO columns, types
    FROM tsindex._key_parts(state, 'r.key');
    IF columns IS NULL AND array_remove(keys, NULL) <> '{}' THEN
        PERFORM tsindex._fail('22023', format('expected no series, as there is no series column, got %s', keys), 'leave it out');
    END IF;
    EXECUTE format('SELECT ARRAY(SELECT %s FROM unnest($1) WITH ORDINALITY r(key, place), LATERAL (SELECT %s) t ORDER BY r.place)',
                   state #>> '{source,key}', columns) INTO keys USING keys;
    RETURN keys;
EXCEPTION WHEN invalid_text_representation OR numeric_value_out_of_range OR invalid_datetime_format OR datetime_field_overflow THEN
    PERFORM tsindex._fail('22023', format('expected a series of type (%s): %s', types, SQLERRM),
                          'a key of several columns is a JSON array, such as ["a", 1]');
END $$;
COMMENT ON FUNCTION tsindex._given_keys IS 'Series that a caller named, each in the one way that results write it.';

CREATE FUNCTION tsindex._readings_sql(state jsonb, among text[], since numeric, until numeric) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    source constant jsonb := state -> 'source';
    step constant numeric := state ->> 'step_ticks';
    at text := source ->> 'tick';
    tests text[] := ARRAY[source ->> 'has_key', source ->> 'has_time'];
    channels text;
BEGIN
    IF source ->> 'time_kind' IN ('float', 'numeric') THEN
        -- A time that is short of a bucket only by rounding falls in it. Python does the same sums, bit for bit.
        at := format(CASE WHEN step IS NULL THEN '%s::float8' ELSE
                         'floor(%1$s::float8 / %2$L::float8 + least(1e-9 + abs(%1$s::float8 / %2$L::float8) * %3$L::float8, 0.25)) * %2$L::float8' END,
                     source ->> 'time', step, source ->> 'time_error');
    ELSIF step IS NOT NULL THEN
        at := format('%1$s - (%1$s %% %2$s + %2$s) %% %2$s', at, step::int8);
    END IF;
    IF among IS NOT NULL THEN
        tests := tests || format('EXISTS (SELECT FROM unnest(%L::text[]) r(key) WHERE %s)', among, source ->> 'is_key');
    END IF;
    IF since IS NOT NULL OR until IS NOT NULL THEN
        tests := tests || (source ->> 'in_range');
    END IF;
    SELECT string_agg(format('%s AS c%s', channel, place), ', '), tests || array_agg(format('abs(%s) < ''infinity''', channel))
    INTO channels, tests FROM jsonb_array_elements_text(source -> 'channels') WITH ORDINALITY c(channel, place);
    RETURN format('SELECT %s COLLATE "C" AS key, %s AS at, %s FROM %s, (SELECT %L::int8 AS start, %L::int8 AS stop) r WHERE %s',
                  source ->> 'key', at, channels, source ->> 'rows', coalesce(floor(since - coalesce(step, 0)) - 1, -4.1e18),
                  coalesce(ceil(until + coalesce(step, 0)) + 1, 4.1e18), array_to_string(tests, ' AND '));
END $$;
COMMENT ON FUNCTION tsindex._readings_sql IS 'A query for the complete readings (key, at, c1, c2, ...) of these series that may fall between two times.';

CREATE FUNCTION tsindex._each_channel(state jsonb, template text) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(format(template, c), ', ' ORDER BY c) FROM generate_series(1, jsonb_array_length(state #> '{source,channels}')) c);
COMMENT ON FUNCTION tsindex._each_channel IS 'A list of SQL expressions: the template filled with the number of each channel.';

CREATE FUNCTION tsindex._rows_sql(state jsonb, readings_sql text) RETURNS text
LANGUAGE sql STABLE
-- A constant bucket stays exactly constant, equal buckets have equal sums, and the power of two keeps those finite.
RETURN format('SELECT key, at, %s FROM (%s) readings GROUP BY key, at', tsindex._each_channel(state,
    'CASE WHEN min(c%1$s) = max(c%1$s) THEN tsindex._tamed(min(c%1$s)) '
    'ELSE sum(tsindex._tamed(c%1$s) / 1048576 ORDER BY c%1$s) / count(*) * 1048576 END AS c%1$s'), readings_sql);
COMMENT ON FUNCTION tsindex._rows_sql IS 'A query that averages the readings of each time.';

CREATE FUNCTION tsindex._between_sql(state jsonb, since numeric, until numeric) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN state #>> '{source,time_kind}' IN ('float', 'numeric')
            THEN format('at BETWEEN %L::float8 AND %L::float8', coalesce(since, -4.1e18), coalesce(until, 4.1e18))
            ELSE format('at BETWEEN %L::int8 AND %L::int8', ceil(coalesce(since, -4.1e18)), floor(coalesce(until, 4.1e18))) END;
COMMENT ON FUNCTION tsindex._between_sql IS 'A test that a row lies between two times, either of which may be open.';

CREATE FUNCTION tsindex._measure(state jsonb, OUT deviations float8[], OUT spacing float8)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Scaled to the range from 0 to 1, no square overflows.
    EXECUTE format($sql$
        WITH kept AS MATERIALIZED (%s), extent AS (SELECT %s FROM kept)
        SELECT (SELECT ARRAY[%s] FROM kept, extent),
               (SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY step)
                FROM (SELECT at - lag(at) OVER (PARTITION BY key ORDER BY at) AS step FROM kept) steps)$sql$,
        tsindex._rows_sql(state, tsindex._readings_sql(state, NULL, NULL, NULL)),
        tsindex._each_channel(state, 'min(c%1$s) AS low%1$s, nullif(max(c%1$s) - min(c%1$s), 0) AS size%1$s'),
        tsindex._each_channel(state, 'coalesce(stddev_pop(tsindex._divided(c%1$s - low%1$s, size%1$s)) * min(size%1$s), 1)'))
    INTO deviations, spacing;
END $$;
COMMENT ON FUNCTION tsindex._measure IS 'Each channel''s deviation and the median spacing, over the rows that the current role sees.';

CREATE FUNCTION tsindex._check_order(first numeric, last numeric, message text) RETURNS void
LANGUAGE sql STABLE AS $$ SELECT tsindex._fail('22023', message, 'swap them') WHERE first > last $$;
COMMENT ON FUNCTION tsindex._check_order IS 'Refuses a span of time that ends before it starts.';

CREATE FUNCTION tsindex.stretch(index_name text, series text DEFAULT NULL, start_at anycompatible DEFAULT NULL,
                                end_at anycompatible DEFAULT NULL, length bigint DEFAULT NULL, OUT query float8[], OUT itself text[])
LANGUAGE plpgsql STABLE SET DateStyle = ISO SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    state constant jsonb := tsindex._index(index_name);
    kind constant text := state #>> '{source,time_kind}';
    keys constant text[] := tsindex._given_keys(state, ARRAY[series]);
    since constant numeric := tsindex._at(start_at::text, 'start_at', kind);
    until constant numeric := tsindex._at(end_at::text, 'end_at', kind);
BEGIN
    IF length < 1 OR num_nonnulls(length, since, until) = 3 THEN
        PERFORM tsindex._fail('22023', format('length must be at least 1 and go with a start or an end, not both, got %s', length),
                              'give two of start_at, end_at and length, or fewer');
    END IF;
    PERFORM tsindex._check_order(since, until, format('start_at (%s) is after end_at (%s)', start_at, end_at));
    EXECUTE format('SELECT array_agg(ARRAY[%s] ORDER BY at), ARRAY[$1, tsindex._time_text(min(at)::text, $2), tsindex._time_text(max(at)::text, $2)]
                    FROM (SELECT * FROM (%s) kept WHERE %s ORDER BY at %s LIMIT $3) chosen',
                   tsindex._each_channel(state, 'c%s'), tsindex._rows_sql(state, tsindex._readings_sql(state, keys, since, until)),
                   tsindex._between_sql(state, since, until), CASE WHEN since IS NULL THEN 'DESC' END)
    INTO query, itself USING CASE WHEN series IS NOT NULL THEN keys[1] END, kind, length;
    IF query IS NULL THEN
        PERFORM tsindex._fail('42704', format('index "%s" has no rows of series %s%s', index_name, quote_nullable(series),
                                              CASE WHEN coalesce(since, until) IS NOT NULL THEN ' at those times' END),
                              format('look the series and its times up in table %s', state #>> '{source,table}'));
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.stretch IS
    'The rows of a series from start_at to end_at; or length rows from one, up to the other, or its latest. Give nearest() its query, and itself as exclude.';

-- Search without Python: a scan of the table in order of LB_MV, with DTW abandoned early.

CREATE FUNCTION tsindex._zscored(series float8[]) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    n constant integer := array_length(series, 1);
    origin float8; size float8; mean float8; deviation float8; value float8;
BEGIN
    FOR c IN 1 .. array_length(series, 2) LOOP
        -- Measured from the first row, a constant channel is exactly zero and an offset costs no precision.
        origin := series[1][c];
        size := 0;
        FOR i IN 1 .. n LOOP
            size := greatest(size, abs(series[i][c] - origin));
        END LOOP;
        -- A power of two changes no digit, and brings the squares into range.
        size := CASE size WHEN 0 THEN 1 ELSE 2 ^ floor(ln(size) / ln(2::float8)) END;
        mean := 0;
        FOR i IN 1 .. n LOOP
            value := tsindex._divided(series[i][c] - origin, size);
            series[i][c] := value;
            mean := mean + value;
        END LOOP;
        mean := mean / n;
        deviation := 0;
        FOR i IN 1 .. n LOOP
            deviation := deviation + tsindex._term(abs(series[i][c] - mean), 1, 2, 1e-150, 1e150);
        END LOOP;
        deviation := CASE deviation WHEN 0 THEN 1 ELSE sqrt(deviation / n) END;
        FOR i IN 1 .. n LOOP
            series[i][c] := (series[i][c] - mean) / deviation;
        END LOOP;
    END LOOP;
    RETURN series;
END $$;
COMMENT ON FUNCTION tsindex._zscored IS 'Each channel standardised by its population deviation. A constant one becomes zeros.';

CREATE FUNCTION tsindex._check_search(query float8[], channels integer, k bigint, max_distance float8) RETURNS void
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    PERFORM tsindex._check_series(query, 'the query', channels), tsindex._check_at_least('k', k, 1),
            tsindex._check_at_least('max_distance', nullif(max_distance, 'infinity'), 0);
    PERFORM tsindex._check_limit('the length of the query', array_length(query, 1), 20000, 'index with a longer step'),
            tsindex._check_limit('k', k, 1000000, 'ask for fewer matches');
END $$;
COMMENT ON FUNCTION tsindex._check_search IS 'Refuses a query, k or max_distance that the planner would refuse.';

CREATE FUNCTION tsindex._check_cost(state jsonb, readings_sql text, between_sql text, n integer, metric tsindex._metric) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    setting constant text := coalesce(nullif(current_setting('tsindex.max_scan_cost', true), ''), '5e7');
    row_cost constant integer := 100;
    most float8; cost float8;
BEGIN
    IF setting !~* '^(\d{1,30}(\.\d{1,30})?(e\+?\d{1,2})?|infinity)$' THEN
        PERFORM tsindex._fail('22023', format('tsindex.max_scan_cost must be a number, got "%s"', setting), 'RESET it for the default');
    END IF;
    most := setting::float8;
    -- Counting stops at the limit, so a large table is refused as quickly as a small one.
    EXECUTE format($sql$
        SELECT sum(readings * $1 + CASE WHEN $5 = 0 THEN 0
                                        WHEN $2 THEN greatest(m - $3 + 1, 0) * $3 * least($3, 2 * $4 + 1)
                                        WHEN inside THEN m * least($3, 2 * $4 + 1 + abs(m - $3)) ELSE 0 END * $5)
        FROM (SELECT count(*) AS readings, least(count(*), (max(at) - min(at)) / $6 + 1) AS m, bool_and(%s) AS inside
              FROM (SELECT key, at FROM (%s) readings LIMIT $7) counted GROUP BY key) series$sql$, between_sql, readings_sql)
    INTO cost USING row_cost, state ->> 'match' = 'windows', n::float8, CASE WHEN metric.slope IS NULL THEN metric.radius ELSE n / 4 END,
        coalesce(cardinality(metric.weights), 0), (state ->> 'step_ticks')::float8, least(most / row_cost + 1, 1e18)::int8;
    IF cost > most THEN
        PERFORM tsindex._fail('54000',
            format('a PL/pgSQL scan of index "%s" would cost at least %s, above tsindex.max_scan_cost of %s', state ->> 'name', round(cost::numeric), round(most::numeric)),
            'run `tsindex install --plpython`, or search from Python or SQLAlchemy; else ' || CASE WHEN n IS NULL
                THEN 'run `tsindex refresh`, without which the whole table is measured' ELSE 'narrow it with among, since and until' END
            || ', or raise the setting');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_cost IS
    'Refuses a scan whose cost, 100 for each reading and 1 for each difference in an unpruned DTW, is above tsindex.max_scan_cost.';

CREATE FUNCTION tsindex._candidates_sql(state jsonb, readings_sql text, allowed_sql text) RETURNS text
LANGUAGE sql STABLE RETURN format($sql$
    WITH flagged AS (
        SELECT key, at, ARRAY[%1$s] AS readings, %2$s AS allowed, at - lag(at) OVER (PARTITION BY key ORDER BY at) > $6 AS after_gap
        FROM (%3$s) kept
    ), numbered AS (
        SELECT *, count(*) FILTER (WHERE $5 AND (after_gap OR NOT allowed)) OVER (PARTITION BY key ORDER BY at) AS stretch FROM flagged
    ), stretches AS MATERIALIZED (
        SELECT key, array_agg(at ORDER BY at) AS times, array_agg(readings ORDER BY at) AS readings, count(*)::int AS size,
               CASE WHEN $5 THEN $4 ELSE count(*)::int END AS m, (sum(count(*)) OVER (ORDER BY %4$s stretch) - count(*))::int AS before
        FROM numbered WHERE allowed OR NOT $5 GROUP BY key, stretch HAVING bool_and(allowed)
    ), envelopes AS MATERIALIZED (
        SELECT * FROM (SELECT DISTINCT m FROM stretches) lengths, tsindex._band($4, m, $2) band, tsindex._envelope($1, band)
    ), candidates AS MATERIALIZED (
        SELECT key, m, before + first AS place, times[first] AS first_at, times[first + m - 1] AS last_at, %5$s(readings[first:first + m - 1]) AS readings
        FROM stretches, generate_series(1, size - m + 1) first
    )
    SELECT key, place, first_at::text, last_at::text, readings, band, tsindex._outside(readings, low, high, $2) AS bound
    FROM candidates JOIN envelopes USING (m) ORDER BY bound, place$sql$,
    tsindex._each_channel(state, 'tsindex._divided(c%1$s, coalesce($3[%1$s], 1))'), allowed_sql, tsindex._rows_sql(state, readings_sql),
    (SELECT string_agg(CASE WHEN kind IN ('text', 'citext') THEN part || ' COLLATE "C"' ELSE part || '::' || type END || ', ', '' ORDER BY place)
     FROM tsindex._key_parts(state, 'key')),
    CASE state ->> 'normalize' WHEN 'zscore' THEN 'tsindex._zscored' END);
COMMENT ON FUNCTION tsindex._candidates_sql IS
    'A query for the candidates in order of LB_MV. Its parameters are the query, metric, scale, query length, whether to match windows, and largest gap.';

CREATE FUNCTION tsindex._choose(distances float8[], places integer[], k bigint, apart integer) RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    chosen integer[] := '{}'; entry record; cell integer;
    -- Chosen places are at least `apart` from each other, so each cell of that width holds one at most.
    cells integer[] := '{}';
BEGIN
    FOR entry IN SELECT * FROM unnest(distances, places) WITH ORDINALITY e(distance, place, number) ORDER BY distance, place LOOP
        cell := entry.place / apart;
        CONTINUE WHEN cells[cell] IS NOT NULL OR entry.place - cells[cell - 1] < apart OR cells[cell + 1] - entry.place < apart;
        cells[cell] := entry.place;
        chosen := chosen || entry.number::integer;
        EXIT WHEN cardinality(chosen) = k;
    END LOOP;
    RETURN chosen;
END $$;
COMMENT ON FUNCTION tsindex._choose IS 'The subscripts of the k best, each of which rules out the places nearer to it than apart.';

CREATE FUNCTION tsindex._allowed_sql(state jsonb, since numeric, until numeric, exclude text[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    kind constant text := state #>> '{source,time_kind}';
    test text := tsindex._between_sql(state, since, until);
    entry text[];
BEGIN
    IF exclude IS NULL THEN
        RETURN test;
    END IF;
    FOREACH entry SLICE 1 IN ARRAY exclude LOOP
        since := tsindex._at(entry[2], 'start', kind);
        until := tsindex._at(entry[3], 'end', kind);
        PERFORM tsindex._check_order(since, until, format('start (%s) is after end (%s)', entry[2], entry[3]));
        test := test || format(' AND (key = %L AND %s) IS NOT TRUE', (tsindex._given_keys(state, ARRAY[entry[1]]))[1], tsindex._between_sql(state, since, until));
    END LOOP;
    RETURN test;
END $$;
COMMENT ON FUNCTION tsindex._allowed_sql IS 'A test that a match may use a row.';

CREATE FUNCTION tsindex._scan(index_name text, query float8[], k bigint, max_distance float8, radius bigint, band text, slope float8,
                              p float8, weights float8[], among text[], since_text text, until_text text, exclude text[])
RETURNS TABLE (series text, start_at text, end_at text, distance float8)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    state constant jsonb := tsindex._index(index_name);
    kind constant text := state #>> '{source,time_kind}';
    windows constant boolean := state ->> 'match' = 'windows';
    n constant integer := array_length(query, 1);
    apart constant integer := CASE WHEN windows THEN n ELSE 1 END;
    since constant numeric := tsindex._at(since_text, 'since', kind);
    until constant numeric := tsindex._at(until_text, 'until', kind);
    -- A whole series must be seen whole to tell whether it lies between the times.
    readings_sql constant text := tsindex._readings_sql(state, tsindex._given_keys(state, among),
                                                        CASE WHEN windows THEN since END, CASE WHEN windows THEN until END);
    scale float8[] := translate(state ->> 'deviations', '[]', '{}');
    spacing float8 := state ->> 'spacing';
    cutoff float8 := coalesce(max_distance, 'infinity');
    next_cut bigint := k;
    metric tsindex._metric; candidate record; best integer[];
    distances float8[] := '{}'; places integer[] := '{}'; keys text[] := '{}'; firsts text[] := '{}'; lasts text[] := '{}';
BEGIN
    PERFORM tsindex._check_order(since, until, format('since (%s) is after until (%s)', since_text, until_text));
    PERFORM tsindex._check_search(query, jsonb_array_length(state #> '{source,channels}'), k, max_distance);
    metric := tsindex._as_metric(coalesce(array_length(query, 2), 1),
        coalesce(radius, CASE WHEN band IS DISTINCT FROM 'itakura' THEN coalesce((state ->> 'radius')::int8, n / 10) END), band, slope, p, weights);
    PERFORM tsindex._check_cost(state, readings_sql, tsindex._between_sql(state, since, until), n, metric);
    IF scale IS NULL AND (state ->> 'normalize' = 'channel' OR windows AND state ->> 'gap_ticks' IS NULL) THEN
        PERFORM tsindex._check_cost(state, tsindex._readings_sql(state, NULL, NULL, NULL), 'true', NULL, NULL);
        SELECT * INTO scale, spacing FROM tsindex._measure(state);
    END IF;
    scale := CASE state ->> 'normalize' WHEN 'channel' THEN scale END;
    query := tsindex._as_series(query, scale);
    IF state ->> 'normalize' = 'zscore' THEN
        query := tsindex._zscored(query);
    END IF;
    FOR candidate IN EXECUTE tsindex._candidates_sql(state, readings_sql, tsindex._allowed_sql(state, since, until, exclude))
        USING query, metric, scale, n, windows, coalesce((state ->> 'gap_ticks')::float8, 5 * spacing)
    LOOP
        -- The bound is summed in another order than the distance, hence the room for rounding.
        EXIT WHEN candidate.bound * 0.999999999::float8 > cutoff;
        distance := tsindex._warp(query, candidate.readings, candidate.band, metric, cutoff);
        CONTINUE WHEN distance > cutoff OR distance = 'infinity';
        distances := distances || distance;
        places := places || candidate.place;
        keys := keys || candidate.key;
        firsts := firsts || candidate.first_at;
        lasts := lasts || candidate.last_at;
        IF cardinality(places) >= next_cut THEN
            -- No window can rule out two that are this far apart, so k of them bound the k-th match.
            best := tsindex._choose(distances, places, k, 2 * apart - 1);
            cutoff := least(cutoff, CASE cardinality(best) WHEN k THEN distances[best[cardinality(best)]] END);
            next_cut := next_cut + next_cut / 8 + 1;
        END IF;
    END LOOP;
    RETURN QUERY
    SELECT CASE WHEN state #> '{source,key_kinds}' <> '[]' THEN keys[i] END,
           tsindex._time_text(firsts[i], kind), tsindex._time_text(lasts[i], kind), distances[i]
    FROM unnest(tsindex._choose(distances, places, k, apart)) i;
END $$;
COMMENT ON FUNCTION tsindex._scan IS 'tsindex.nearest in PL/pgSQL.';

-- Search from SQL. `tsindex install --plpython` adds tsindex._plan, which runs the Python planner in the backend.

CREATE FUNCTION tsindex.sql_search() RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN to_regproc('tsindex._plan') IS NULL OR lower(current_setting('tsindex.plpython', true)) IN ('off', 'false', 'no', '0')
            THEN 'plpgsql' ELSE 'plpython' END;
COMMENT ON FUNCTION tsindex.sql_search IS 'How tsindex.nearest runs: plpython, the planner, or plpgsql, a plain scan.';

CREATE FUNCTION tsindex.nearest(index_name text, query float8[], k bigint DEFAULT 10, max_distance float8 DEFAULT NULL,
                                radius bigint DEFAULT NULL, band text DEFAULT 'sakoe_chiba', slope float8 DEFAULT 2,
                                p float8 DEFAULT 2, weights float8[] DEFAULT NULL, among text[] DEFAULT NULL,
                                since anycompatible DEFAULT NULL, until anycompatible DEFAULT NULL, exclude text[] DEFAULT NULL)
RETURNS TABLE (series text, start_at text, end_at text, distance float8)
LANGUAGE plpgsql STABLE COST 100000 ROWS 10 SET DateStyle = ISO SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    planned record;
BEGIN
    exclude := CASE array_ndims(exclude) WHEN 1 THEN ARRAY[exclude[:]] ELSE nullif(exclude, '{}') END;
    IF array_ndims(exclude) > 2 OR array_length(exclude, 2) <> 3 THEN
        PERFORM tsindex._fail('22023', format('exclude must be (series, start, end) or an array of those, got %s', exclude),
                              'write ARRAY[series, start_at, end_at], or array_agg of that');
    ELSIF coalesce(cardinality(query), 0) = 0 THEN
        PERFORM tsindex._check_series(query, 'the query');
    END IF;
    among := CASE WHEN array_ndims(among) > 1 THEN ARRAY(SELECT unnest(among)) ELSE among END;
    IF tsindex.sql_search() = 'plpgsql' THEN
        RETURN QUERY SELECT * FROM tsindex._scan(index_name, query, k, max_distance, radius, band, slope, p, weights,
                                                 among, since::text, until::text, exclude[:][:]);
        RETURN;
    END IF;
    planned := tsindex._plan(index_name, query, k, max_distance, radius, band, slope, p, weights, among, since::text, until::text, exclude);
    IF planned.error IS NOT NULL THEN
        -- Raised in Python, the message would carry the name of a class.
        PERFORM tsindex._fail(planned.error[1], planned.error[2], planned.error[3]);
    END IF;
    RETURN QUERY SELECT m.key, tsindex._time_text(m.first, planned.kind), tsindex._time_text(m.last, planned.kind), m.distance
                 FROM unnest(planned.keys, planned.firsts, planned.lasts, planned.distances) m(key, first, last, distance);
END $$;
COMMENT ON FUNCTION tsindex.nearest IS
    'The k series or windows nearest to a query of [length, channels], best first. among, since, until and exclude apply before k.';

-- Each index has a function tsindex.<name>_nearest, which is tsindex.nearest in its table's own types.

CREATE FUNCTION tsindex._typed_function(index_name text) RETURNS regprocedure
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN (SELECT oid FROM pg_proc WHERE pronamespace = 'tsindex'::regnamespace AND proname = (index_name || '_nearest')::name
        AND prosrc LIKE '%tsindex._unchanged(%');
COMMENT ON FUNCTION tsindex._typed_function IS 'An index''s own search function, if it has one.';

CREATE FUNCTION tsindex._unchanged(index_name text, types regtype[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    source jsonb;
BEGIN
    IF types <> (SELECT array_agg(atttypid::regtype ORDER BY place) FROM tsindex.indexes,
                 unnest(series || time_column) WITH ORDINALITY c(column_name, place), pg_attribute
                 WHERE name = index_name AND attrelid = table_name AND attname = column_name::name) THEN
        source := tsindex._index(index_name) -> 'source';
        -- Within one kind, such as from integer to bigint, a value either converts exactly or raises an error.
        IF strpos((SELECT prosrc FROM pg_proc WHERE oid = tsindex._typed_function(index_name)), tsindex._kinds_comment(source)) = 0 THEN
            PERFORM tsindex._fail('42804', format('the series or time column of index "%s" has changed its type', index_name),
                format('run `tsindex refresh`, or SELECT tsindex.retype_index(%L); tsindex.nearest works meanwhile', index_name));
        END IF;
    END IF;
    RETURN index_name;
END $$;
COMMENT ON FUNCTION tsindex._unchanged IS 'The name of an index, once its columns are known to suit the types that its function returns.';

CREATE FUNCTION tsindex._kinds_comment(source jsonb) RETURNS text
LANGUAGE sql IMMUTABLE RETURN '-- ' || ((source -> 'key_kinds') || (source -> 'time_kind'))::text;
COMMENT ON FUNCTION tsindex._kinds_comment IS 'The line in which an index''s function records the kinds of its columns.';

CREATE FUNCTION tsindex._drop_typed_function(index_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    function constant regprocedure := tsindex._typed_function(index_name);
    dependents text;
BEGIN
    IF function IS NOT NULL THEN
        EXECUTE format('DROP FUNCTION %s', function);
    END IF;
EXCEPTION WHEN dependent_objects_still_exist THEN
    SELECT string_agg(DISTINCT replace(pg_describe_object(classid, objid, 0), 'rule _RETURN on ', ''), ', ') INTO dependents
    FROM pg_depend WHERE refclassid = 'pg_proc'::regclass AND refobjid = function;
    PERFORM tsindex._fail('2BP01', format('index "%s" is still used by %s', index_name, dependents), 'drop or change those first');
END $$;
COMMENT ON FUNCTION tsindex._drop_typed_function IS 'Drops an index''s own search function.';

CREATE FUNCTION tsindex.retype_index(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $outer$
DECLARE
    state constant jsonb := tsindex._index(name);
    time_type constant text := state #>> '{source,time_type}';
    columns text; keys text; among text; body text;
BEGIN
    SELECT string_agg(format('series%s %s', CASE WHEN part <> 'm.series' THEN '_' || place END, type), ', ' ORDER BY place),
           string_agg(format('%s::%s', part, type), ', ' ORDER BY place), CASE count(*) WHEN 1 THEN min(type) ELSE 'text' END
    INTO columns, keys, among FROM tsindex._key_parts(state, 'm.series');
    body := format($$
        %s
        SELECT %s, m.start_at::%3$s, m.end_at::%3$s, m.distance
        FROM tsindex.nearest(tsindex._unchanged(%L, %L), $1, $2, $3, $4, $5, $6, $7, $8, $9::text[], $10, $11, $12) m$$,
        tsindex._kinds_comment(state -> 'source'), coalesce(keys, 'm.series'), time_type, name,
        ARRAY(SELECT atttypid::regtype FROM tsindex.indexes i, unnest(series || time_column) WITH ORDINALITY c(column_name, place), pg_attribute
              WHERE i.name = retype_index.name AND attrelid = table_name AND attname = column_name::name ORDER BY place));
    -- PL/pgSQL keeps its plan between calls, and an SQL function does not.
    body := format('BEGIN RETURN QUERY %s; END', body);
    IF body = (SELECT prosrc FROM pg_proc WHERE oid = tsindex._typed_function(name)) THEN
        RETURN;
    END IF;
    PERFORM tsindex._drop_typed_function(name);
    EXECUTE format($$
        CREATE FUNCTION tsindex.%I(query float8[], k bigint DEFAULT 10, max_distance float8 DEFAULT NULL, radius bigint DEFAULT NULL,
            band text DEFAULT 'sakoe_chiba', slope float8 DEFAULT 2, p float8 DEFAULT 2, weights float8[] DEFAULT NULL,
            among %s[] DEFAULT NULL, since anycompatible DEFAULT NULL, until anycompatible DEFAULT NULL, exclude text[] DEFAULT NULL)
        RETURNS TABLE (%s, start_at %4$s, end_at %4$s, distance float8)
        LANGUAGE plpgsql STABLE COST 100000 ROWS 10 SET DateStyle = ISO SET extra_float_digits = 1 AS %L$$,
        name || '_nearest', among, coalesce(columns, 'series text'), time_type, body);
    EXECUTE format('COMMENT ON FUNCTION %s IS %L', tsindex._typed_function(name), format('tsindex.nearest on index "%s", in its table''s own types.', name));
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', tsindex._typed_function(name));
    PERFORM tsindex._tie_to_extension(format('FUNCTION %s', tsindex._typed_function(name)));
END $outer$;
COMMENT ON FUNCTION tsindex.retype_index IS 'Gives tsindex.<name>_nearest the types that the table has now. A refresh does this too.';

CREATE FUNCTION tsindex._try_retype(index_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tsindex.retype_index(index_name);
EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
    -- The refresh goes on, and the function says what is wrong to those who call it.
END $$;
COMMENT ON FUNCTION tsindex._try_retype IS 'As retype_index, unless a view uses the function or another role owns it.';

-- Forecast models: their definitions, and what a refresh keeps between runs.
--
-- A step is the number of a bucket of time. The state after any step in the replay window is the latest checkpoint
-- before it, advanced through the journal.

CREATE TABLE tsindex._models (
    name text PRIMARY KEY,
    id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    watch integer NOT NULL REFERENCES tsindex._watches ON DELETE CASCADE,
    target text[] NOT NULL,
    predictors text[] NOT NULL,
    step text,
    aggregate text NOT NULL,
    timezone text NOT NULL,
    horizon integer NOT NULL,
    level float8 NOT NULL,
    lateness text,
    replay text,
    keep text NOT NULL,
    edges jsonb NOT NULL,
    groups jsonb NOT NULL,
    totals jsonb NOT NULL,
    options jsonb NOT NULL,
    refreshed_at timestamptz,
    error text
);
COMMENT ON TABLE tsindex._models IS 'The definition of each model. A refresh holds the lock on its row.';

CREATE TABLE tsindex._fits (
    model uuid PRIMARY KEY REFERENCES tsindex._models (id) ON DELETE CASCADE,
    version uuid NOT NULL,
    layout text NOT NULL,
    step_ticks float8 NOT NULL,
    step_months integer NOT NULL,
    options jsonb NOT NULL,
    series text[] NOT NULL,
    learned jsonb,
    events jsonb NOT NULL,
    origin bigint,
    replay_from bigint NOT NULL,
    open_from bigint NOT NULL,
    data_until bigint NOT NULL,
    due_at timestamptz,
    readings bigint NOT NULL,
    waiting boolean NOT NULL,
    issue bigint
);
COMMENT ON TABLE tsindex._fits IS
    'How far each model has come. Its origin is the last step that it has seen, and its version changes with its state.';

CREATE TABLE tsindex._checkpoints (
    model uuid REFERENCES tsindex._models (id) ON DELETE CASCADE,
    stop bigint,
    name text,
    place bigint,
    bytes bytea NOT NULL,
    PRIMARY KEY (model, stop, name, place)
);
ALTER TABLE tsindex._checkpoints ALTER bytes SET STORAGE EXTERNAL;
COMMENT ON TABLE tsindex._checkpoints IS
    'The state after the steps before stop. Each row is the bytes of a named array from a place on: little-endian numbers, series by series.';

CREATE TABLE tsindex._journal (
    model uuid REFERENCES tsindex._models (id) ON DELETE CASCADE,
    stop bigint,
    first bigint NOT NULL,
    series integer NOT NULL,
    buckets bytea NOT NULL,
    PRIMARY KEY (model, stop)
);
ALTER TABLE tsindex._journal ALTER buckets SET STORAGE EXTERNAL;
COMMENT ON TABLE tsindex._journal IS
    'The buckets that a model has seen since its oldest checkpoint, as little-endian float8 [step, series, channel].';

CREATE VIEW tsindex._model_catalog AS SELECT name, watch FROM tsindex._models;
COMMENT ON VIEW tsindex._model_catalog IS 'What anyone may know of a model.';

CREATE VIEW tsindex._readable_models WITH (security_barrier) AS
SELECT * FROM tsindex._models m WHERE EXISTS (SELECT FROM tsindex._readable_watches w WHERE w.id = m.watch);
COMMENT ON VIEW tsindex._readable_models IS 'The models whose contents the current role may see.';

CREATE VIEW tsindex._readable_fits WITH (security_barrier) AS
SELECT * FROM tsindex._fits f WHERE EXISTS (SELECT FROM tsindex._readable_models m WHERE m.id = f.model);
COMMENT ON VIEW tsindex._readable_fits IS 'The fits that the current role may see.';

CREATE VIEW tsindex._readable_checkpoints WITH (security_barrier) AS
SELECT * FROM tsindex._checkpoints c WHERE EXISTS (SELECT FROM tsindex._readable_models m WHERE m.id = c.model);
COMMENT ON VIEW tsindex._readable_checkpoints IS 'The checkpoints that the current role may see.';

CREATE VIEW tsindex._readable_journal WITH (security_barrier) AS
SELECT * FROM tsindex._journal j WHERE EXISTS (SELECT FROM tsindex._readable_models m WHERE m.id = j.model);
COMMENT ON VIEW tsindex._readable_journal IS 'The journals that the current role may see.';

-- A graph names series, which are data, so a definition is not public.
CREATE VIEW tsindex.models WITH (security_barrier) AS
SELECT name, relation AS table_name, series, time_column, target, step, edges, groups, predictors, totals,
       timezone, horizon, aggregate, lateness, replay, keep, level, options
FROM tsindex._models m JOIN tsindex._watches w ON w.id = m.watch
WHERE EXISTS (SELECT FROM tsindex._readable_watches r WHERE r.id = w.id)
   OR has_table_privilege('tsindex._models'::regclass, 'DELETE');
COMMENT ON VIEW tsindex.models IS 'The definition of each model, for those who may read its table or who manage tsindex.';

CREATE FUNCTION tsindex._step(step text, time_kind text) RETURNS float8[]
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    months integer; ticks float8;
BEGIN
    IF time_kind IN ('date', 'timestamp', 'timestamptz') THEN
        BEGIN
            months := extract(year FROM step::interval) * 12 + extract(month FROM step::interval);
            IF months > 0 AND step::interval = make_interval(months => months) THEN
                RETURN ARRAY[months * 2629746e6, months];
            END IF;
        EXCEPTION WHEN data_exception THEN
        END;
    END IF;
    ticks := tsindex._ticks('step', step, time_kind);
    IF ticks > 1e15 OR ticks::numeric % (CASE time_kind WHEN 'date' THEN 86400e6 WHEN 'integer' THEN 1 END) <> 0 THEN
        PERFORM tsindex._fail('22023', format('step "%s" does not suit a time column of %s values', step, time_kind),
                              'use a whole number of its units');
    END IF;
    RETURN ARRAY[ticks, 0];
END $$;
COMMENT ON FUNCTION tsindex._step IS 'The nominal length of a step in ticks, and its number of calendar months or 0.';

CREATE FUNCTION tsindex._lateness(lateness text, time_kind text) RETURNS float8
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF lateness IS NULL OR lateness ~ '^[0.:]+\s*[[:alpha:]]*$' THEN
        RETURN 0;
    ELSIF time_kind NOT IN ('date', 'timestamp', 'timestamptz') THEN
        PERFORM tsindex._fail('22023', format('lateness "%s" needs a clock, but the time column holds numbers', lateness), 'leave it out');
    END IF;
    RETURN least(tsindex._ticks('lateness', lateness, time_kind), 1e16);
END $$;
COMMENT ON FUNCTION tsindex._lateness IS 'A lateness allowance in ticks.';

CREATE FUNCTION tsindex._readable_model(model_name text) RETURNS tsindex._readable_models
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    model tsindex._readable_models;
BEGIN
    SELECT * INTO model FROM tsindex._readable_models WHERE name = model_name;
    IF FOUND THEN
        RETURN model;
    ELSIF NOT EXISTS (SELECT FROM tsindex._model_catalog WHERE name = model_name) THEN
        PERFORM tsindex._fail('42704', format('model "%s" does not exist', model_name),
            (SELECT coalesce('the models are: ' || string_agg(name, ', ' ORDER BY name), 'create one first') FROM tsindex._model_catalog));
    ELSIF EXISTS (SELECT FROM tsindex.models m WHERE name = model_name AND NOT EXISTS (SELECT FROM pg_class WHERE oid = m.table_name)) THEN
        PERFORM tsindex._fail('42P01', 'the table has been dropped', 'drop what was declared over it');
    END IF;
    PERFORM tsindex._fail('42501', format('permission denied for model "%s"', model_name),
                          'it needs SELECT on its columns of the table, with no row security in force');
END $$;
COMMENT ON FUNCTION tsindex._readable_model IS 'A model, or the reason why the current role cannot have it.';

CREATE FUNCTION tsindex._try_model(model_name text) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
DECLARE
    entry tsindex._readable_models; watched tsindex._watches; source jsonb; kind text; hint text;
BEGIN
    entry := tsindex._readable_model(model_name);
    SELECT * INTO watched FROM tsindex._readable_watches w WHERE w.id = entry.watch;
    source := tsindex._describe(watched.relation, watched.series, watched.time_column, watched.columns);
    kind := source ->> 'time_kind';
    RETURN json_build_object(
        'model', entry, 'watch', watched, 'source', source,
        'fit', (SELECT f FROM tsindex._readable_fits f WHERE f.model = entry.id),
        'step', tsindex._step(entry.step, kind), 'lateness', tsindex._lateness(entry.lateness, kind),
        'replay', tsindex._ticks('replay', entry.replay, kind),
        'now', (extract(epoch FROM statement_timestamp()) * 1000000)::int8,
        'events', (SELECT json_agg(json_build_array(e.series, e.start, e.stop, shift, factor, sd) ORDER BY e.id)
                   FROM tsindex._readable_events e WHERE e.model = entry.id));
EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RETURN json_build_object('error', ARRAY[SQLSTATE, SQLERRM, nullif(hint, '')]);
END $$;
COMMENT ON FUNCTION tsindex._try_model IS
    'All that a forecast or a refresh must know of a model. An error comes as a value, so that the caller''s transaction goes on.';

-- Checking a model's graph when it is declared. Python relies on these checks and does not repeat them.

CREATE FUNCTION tsindex._key_texts(relation regclass, series text[], names text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET extra_float_digits = 1 AS $$
DECLARE
    state constant jsonb := jsonb_build_object('watch', jsonb_build_object('series', series), 'source', tsindex._describe_key(relation, series));
BEGIN
    IF series = '{}' OR names IS NULL THEN
        RETURN '{}';
    END IF;
    RETURN jsonb_object(names, tsindex._given_keys(state, names));
EXCEPTION WHEN data_exception THEN
    PERFORM tsindex._fail('22023', 'unknown series: ' || SQLERRM, format('a series is a value of %s', array_to_string(series, ', ')));
END $$;
COMMENT ON FUNCTION tsindex._key_texts IS 'Maps each name of a series, however it is spelled, to the text of its key.';

CREATE FUNCTION tsindex._unknown_series(relation regclass, series text[], target text[], names text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unknown text;
BEGIN
    IF series = '{}' THEN
        RETURN (SELECT min(name) FROM unnest(names) name WHERE name <> ALL (target));
    END IF;
    EXECUTE format('SELECT min(r.key) FROM unnest($1) r(key) WHERE EXISTS (SELECT FROM %1$s) AND NOT EXISTS (SELECT FROM %1$s t WHERE %2$s)',
                   relation, tsindex._describe_key(relation, series) ->> 'is_key')
    INTO unknown USING names;
    RETURN unknown;
END $$;
COMMENT ON FUNCTION tsindex._unknown_series IS 'One of these series that the table lacks. An empty table may yet get any.';

CREATE FUNCTION tsindex._cycle(parents text[], children text[]) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[]; next_link integer[]; last_link integer[]; targets integer[]; state integer[]; path integer[];
    depth integer; node integer;
BEGIN
    WITH links AS (SELECT *, row_number() OVER (ORDER BY parent COLLATE "C", child COLLATE "C") AS place FROM unnest(parents, children) l(parent, child)),
    nodes AS (SELECT parent AS name, min(place) AS low, max(place) AS high, row_number() OVER (ORDER BY min(place)) AS id FROM links GROUP BY 1)
    SELECT array_agg(name ORDER BY id), array_agg(low ORDER BY id), array_agg(high ORDER BY id), array_agg(0),
           (SELECT array_agg(coalesce(n.id, 0) ORDER BY place) FROM links LEFT JOIN nodes n ON n.name = child)
    INTO names, next_link, last_link, state, targets FROM nodes;
    -- Depth first. A node's state is its depth while it is on the path, and -1 once it is done.
    FOR root IN 1 .. coalesce(cardinality(names), 0) LOOP
        CONTINUE WHEN state[root] <> 0;
        path := ARRAY[root]; depth := 1; state[root] := 1;
        WHILE depth > 0 LOOP
            node := path[depth];
            IF next_link[node] > last_link[node] THEN
                state[node] := -1; depth := depth - 1;
                CONTINUE;
            END IF;
            next_link[node] := next_link[node] + 1;
            node := targets[next_link[node] - 1];
            IF state[node] > 0 THEN
                RETURN ARRAY(SELECT names[n] FROM unnest(path[state[node]:depth] || node) n);
            ELSIF state[node] = 0 THEN
                depth := depth + 1; path[depth] := node; state[node] := depth;
            END IF;
        END LOOP;
    END LOOP;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._cycle IS 'A cycle among these links, with its first node again at the end, or NULL.';

CREATE FUNCTION tsindex._check_graph_form(edges jsonb, groups jsonb, totals jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM tsindex._fail('22023', format('%s must be a JSON %s, got %s', name, form, value), 'for example ' || example)
    FROM (VALUES ('edges', edges, 'array', '[["a", "c"], ["b", "c", 1]]'), ('groups', groups, 'array', '[["a", "b"]]'),
                 ('totals', totals, 'object', '{"inflow": {"a": 1, "b": 1}}')) f(name, value, form, example)
    WHERE jsonb_typeof(value) <> form;
    PERFORM tsindex._fail('22023', format('an edge must be (parent, child) or (parent, child, lag), got %s', e), 'give a list of such edges')
    FROM jsonb_array_elements(edges) e WHERE jsonb_typeof(e) <> 'array' OR e ->> 0 IS NULL OR e ->> 1 IS NULL OR e -> 3 IS NOT NULL;
    PERFORM tsindex._fail('22023', format('the lag of edge %s -> %s must be a whole number from 0, got %s', e ->> 0, e ->> 1, e -> 2), 'lag 0 is the same step')
    FROM jsonb_array_elements(edges) e WHERE (e -> 2)::text !~ '^"?\d{1,9}"?$';
    PERFORM tsindex._check_limit('the lag of an edge', (e ->> 2)::integer, 64) FROM jsonb_array_elements(edges) e;
    PERFORM tsindex._fail('22023', format('a group must be a list of series, got %s', g), 'give a list of such lists')
    FROM jsonb_array_elements(groups) g WHERE jsonb_typeof(g) <> 'array' OR g @> '[null]';
    PERFORM tsindex._check_limit('the size of a group', jsonb_array_length(g), 64) FROM jsonb_array_elements(groups) g;
    PERFORM tsindex._fail('22023', format('total %L must map series to weights, got %s', key, value), 'for example {"a": 1, "b": -1}')
    FROM jsonb_each(totals) WHERE jsonb_typeof(value) <> 'object' OR value = '{}';
    PERFORM tsindex._fail('22023', format('the weight of %L in total %L must be a number, got %s', p.key, t.key, p.value), 'use 1 to add and -1 to subtract')
    FROM jsonb_each(totals) t, jsonb_each(t.value) p WHERE NOT p.value @? 'strict $ ? (@.abs() < 1e308)';
    PERFORM tsindex._fail('22023', format('the weights of total %L are all zero', t.key), 'use 1 to add and -1 to subtract')
    FROM jsonb_each(totals) t WHERE NOT EXISTS (SELECT FROM jsonb_each(t.value) p WHERE p.value <> '0');
END $$;
COMMENT ON FUNCTION tsindex._check_graph_form IS 'Refuses edges, groups or totals of the wrong shape.';

CREATE FUNCTION tsindex._check_graph_order(edges jsonb, groups jsonb, totals jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cycle text[]; components jsonb;
BEGIN
    PERFORM tsindex._fail('22023', format('total %L is fixed by its members, so it cannot be in %s', name, place), 'a total may only be a parent')
    FROM (SELECT e ->> 1, 'the edges as a child' FROM jsonb_array_elements(edges) e
          UNION ALL SELECT m, 'a group' FROM jsonb_array_elements(groups) g, jsonb_array_elements_text(g) m) n(name, place)
    WHERE totals ? name;
    PERFORM tsindex._fail('22023', format('series %L is in the groups twice', m), 'merge the groups that share it')
    FROM jsonb_array_elements(groups) g, jsonb_array_elements_text(g) m GROUP BY m HAVING count(*) > 1;
    SELECT tsindex._cycle(array_agg(part), array_agg(key)) INTO cycle FROM jsonb_each(totals), jsonb_object_keys(value) part;
    IF cycle IS NOT NULL THEN
        PERFORM tsindex._fail('22023', 'totals form a cycle: ' || array_to_string(cycle, ' -> '), 'write one of them in terms of series');
    END IF;
    SELECT jsonb_object_agg(m, label) INTO components FROM jsonb_array_elements(groups) g, jsonb_array_elements_text(g) m,
    LATERAL (SELECT format('(%s)', string_agg(member, ' - ')) FROM jsonb_array_elements_text(g) member) l(label)
    WHERE jsonb_array_length(g) > 1;
    SELECT tsindex._cycle(array_agg(coalesce(components ->> parent, parent)), array_agg(coalesce(components ->> child, child))) INTO cycle
    FROM (SELECT e ->> 0, e ->> 1 FROM jsonb_array_elements(edges) e WHERE coalesce((e ->> 2)::integer, 0) = 0
          UNION ALL SELECT part, key FROM jsonb_each(totals), jsonb_object_keys(value) part) l(parent, child);
    IF EXISTS (SELECT FROM jsonb_each_text(components) WHERE value = ANY (cycle)) THEN
        PERFORM tsindex._fail('22023', 'edges and groups form a partly directed cycle: ' || array_to_string(cycle, ' -> '),
                              'remove an edge, give it a lag, or split the group');
    ELSIF cycle IS NOT NULL THEN
        PERFORM tsindex._fail('22023', 'edges form a cycle: ' || array_to_string(cycle, ' -> '), 'remove one, or give it a lag');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_graph_order IS 'Refuses edges, groups and totals that are not a chain graph.';

CREATE FUNCTION tsindex._checked_graph(relation regclass, series text[], target text[],
                                       INOUT edges jsonb, INOUT groups jsonb, INOUT totals jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    places jsonb; names text[]; texts jsonb; unknown text;
BEGIN
    PERFORM tsindex._check_graph_form(edges, groups, totals);
    PERFORM tsindex._fail('22023', format('the name %L is used for two series or totals', name), 'a total needs a name of its own')
    FROM unnest(target) name WHERE series = '{}' AND totals ? name;
    SELECT jsonb_object_agg(name, place), array_agg(DISTINCT name) INTO places, names
    FROM (SELECT e ->> side, 'the edges' FROM jsonb_array_elements(edges) e, generate_series(0, 1) side
          UNION ALL SELECT m, 'a group' FROM jsonb_array_elements(groups) g, jsonb_array_elements_text(g) m
          UNION ALL SELECT part, format('total %L', key) FROM jsonb_each(totals), jsonb_object_keys(value) part) n(name, place)
    WHERE NOT totals ? name;
    texts := tsindex._key_texts(relation, series, names);
    unknown := tsindex._unknown_series(relation, series, target, names);
    IF unknown IS NOT NULL THEN
        PERFORM tsindex._fail('22023', format('unknown series %L in %s', unknown, places ->> unknown), format('table %s has no such series', relation));
    END IF;
    SELECT coalesce(jsonb_agg(jsonb_build_array(coalesce(texts ->> (e ->> 0), e ->> 0), coalesce(texts ->> (e ->> 1), e ->> 1),
                                                coalesce((e ->> 2)::integer, 0))), '[]')
    INTO edges FROM jsonb_array_elements(edges) e;
    SELECT coalesce(jsonb_agg(to_jsonb(ARRAY(SELECT coalesce(texts ->> m, m) FROM jsonb_array_elements_text(g) m))), '[]')
    INTO groups FROM jsonb_array_elements(groups) g;
    SELECT coalesce(jsonb_object_agg(t.key, (SELECT jsonb_object_agg(coalesce(texts ->> p.key, p.key), p.value) FROM jsonb_each(t.value) p)), '{}')
    INTO totals FROM jsonb_each(totals) t;
    PERFORM tsindex._check_graph_order(edges, groups, totals);
END $$;
COMMENT ON FUNCTION tsindex._checked_graph IS 'A graph that has passed every check, with each series as the text of its key and each edge with its lag.';

-- Declaring and dropping models. A new model is one in which everything has changed, so this needs no Python.

CREATE FUNCTION tsindex._check_options(options jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- What each setting must be, and the same as a JSON path. The defaults are in tsindex.forecast.Settings.
    rules constant jsonb := '{
        "seasonal": ["true or false", "@.type() == \"boolean\""],
        "monitor": ["true or false", "@.type() == \"boolean\""],
        "component": ["recursive or matrix", "@ == \"recursive\" || @ == \"matrix\""],
        "holidays": ["a list of dates such as 2024-12-25",
                     "@.type() == \"array\" && !exists(@[*] ? (!(@ like_regex \"^[0-9]{4}-[0-9]{2}-[0-9]{2}$\") || (@.datetime(\"YYYY-MM-DD\") == @.datetime()) is unknown))"],
        "period": ["a whole number from 2 to 10000", "@ == null || @ >= 2 && @ <= 10000 && @ == @.floor()"],
        "hops": ["a whole number from 0 to 32", "@ >= 0 && @ <= 32 && @ == @.floor()"],
        "predictor_spline": ["0 or a whole number from 4 to 24", "@ == 0 || @ >= 4 && @ <= 24 && @ == @.floor()"],
        "share_spline": ["0 or a whole number from 4 to 24", "@ == 0 || @ >= 4 && @ <= 24 && @ == @.floor()"],
        "discount": ["a number above 0.5 and at most 1", "@ > 0.5 && @ <= 1"],
        "variance_discount": ["a number above 0.75 and at most 1", "@ > 0.75 && @ <= 1"],
        "tail_dof": ["a number above 2", "@ > 2 && @ < 1e300"],
        "alert_threshold": ["a number above 0", "@ > 0 && @ < 1e300"]}';
    known constant text := 'the settings are ' || (SELECT string_agg(name, ', ' ORDER BY name) FROM jsonb_object_keys(rules) name);
BEGIN
    PERFORM tsindex._fail('22023', format('options must be a JSON object, got %s', options), known) WHERE jsonb_typeof(options) <> 'object';
    PERFORM tsindex._fail('22023', format('unknown model setting %L', name), known) FROM jsonb_object_keys(options) name WHERE NOT rules ? name;
    PERFORM tsindex._fail('22023', format('%s must be %s, got %s', key, rules -> key ->> 0, value), 'leave it out for the default')
    FROM jsonb_each(options) WHERE NOT jsonb_path_exists(value, format('strict $ ? (%s)', rules -> key ->> 1)::jsonpath);
END $$;
COMMENT ON FUNCTION tsindex._check_options IS 'Refuses an unknown or impossible setting of a model.';

CREATE FUNCTION tsindex._declare_model(model tsindex._models, relation regclass, series text[], time_column text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    used constant text[] := series || time_column || model.target || model.predictors;
    learns constant boolean := model.edges = '"learn"';
    zone constant text := CASE model.timezone WHEN 'UTC' THEN 'UTC'
                          ELSE (SELECT min(name) FROM pg_timezone_names WHERE lower(name) = lower(model.timezone)) END;
    kind text;
BEGIN
    IF octet_length(model.name) BETWEEN 1 AND 55 IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('a model name has 1 to 55 bytes, got "%s"', model.name), 'choose another name');
    ELSIF EXISTS (SELECT FROM tsindex._model_catalog WHERE name = model.name) THEN
        PERFORM tsindex._fail('42710', format('model "%s" already exists', model.name), 'drop it, or choose another name');
    ELSIF time_column IS NULL OR cardinality(model.target) = 0 THEN
        PERFORM tsindex._fail('22023', 'a model needs a time column and a target', 'name the column of times and the one to forecast');
    ELSIF cardinality(model.target) > 1 AND series <> '{}' THEN
        PERFORM tsindex._fail('22023', format('a table with a series column has one target, got %s', model.target),
                              'give the others as predictors, or leave out series if each column is a series');
    ELSIF (SELECT count(DISTINCT c) FROM unnest(used) c) < cardinality(used) THEN
        PERFORM tsindex._fail('22023', format('a column is named twice in %s', used), 'use each as series, time, target or predictor, once');
    ELSIF (model.horizon >= 1) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('horizon must be a whole number of at least 1, got %s', model.horizon), 'it counts steps');
    ELSIF (model.level > 0 AND model.level < 1) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('level must be between 0 and 1, got %s', model.level), 'write 95% as 0.95');
    ELSIF zone IS NULL THEN
        PERFORM tsindex._fail('22023', format('unknown timezone "%s"', model.timezone), 'use a name such as Europe/London');
    ELSIF learns AND model.groups <> '[]' THEN
        PERFORM tsindex._fail('22023', 'groups cannot be given when the edges are learned', 'they are learned too');
    END IF;
    PERFORM tsindex._check_limit('horizon', model.horizon, 10000), tsindex._check_limit('predictors', cardinality(model.predictors), 16),
            tsindex._check_choice('aggregate', model.aggregate, '{mean, sum}'), tsindex._check_options(model.options);
    kind := tsindex._describe(relation, series, time_column, model.target || model.predictors) ->> 'time_kind';
    PERFORM tsindex._step(model.step, kind), tsindex._lateness(model.lateness, kind),
            tsindex._ticks('replay', model.replay, kind), tsindex._ticks('keep', model.keep, 'timestamp');
    SELECT CASE WHEN learns THEN model.edges ELSE g.edges END, g.groups, g.totals INTO model.edges, model.groups, model.totals
    FROM tsindex._checked_graph(relation, series, model.target, CASE WHEN learns THEN '[]' ELSE model.edges END, model.groups, model.totals) g;
    model.id := gen_random_uuid();
    model.timezone := zone;
    model.watch := tsindex._watch(relation, series, time_column, model.target || model.predictors);
    INSERT INTO tsindex._models SELECT model.*;
END $$;
COMMENT ON FUNCTION tsindex._declare_model IS 'Checks the settings of a model and records it.';

CREATE FUNCTION tsindex.create_model(
    name text, table_name text, series text DEFAULT NULL, time_column text DEFAULT NULL, target text DEFAULT NULL, step text DEFAULT NULL,
    edges jsonb DEFAULT '[]', groups jsonb DEFAULT '[]', predictors text[] DEFAULT '{}', totals jsonb DEFAULT '{}',
    timezone text DEFAULT 'UTC', horizon integer DEFAULT 12, aggregate text DEFAULT 'mean', lateness text DEFAULT NULL,
    replay text DEFAULT NULL, keep text DEFAULT '7 days', level float8 DEFAULT 0.95, options jsonb DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    relation constant regclass := tsindex._table(table_name);
BEGIN
    PERFORM tsindex._declare_model(
        (name, NULL, NULL, tsindex._names(relation, target), coalesce(predictors, '{}'), step, aggregate, timezone, horizon, level,
         lateness, replay, coalesce(keep, '7 days'), coalesce(edges, '[]'), coalesce(groups, '[]'), coalesce(totals, '{}'),
         coalesce(options, '{}'), NULL, NULL)::tsindex._models,
        relation, tsindex._names(relation, series), time_column);
END $$;
COMMENT ON FUNCTION tsindex.create_model IS
    'Declares a forecast model over a table. The next refresh fits it. Several series or target columns are written ''{a,b}''.';

CREATE FUNCTION tsindex.drop_model(name text, if_exists boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    watch_id integer;
BEGIN
    -- Waits for a refresh, and deletes the model's rows, before it locks the table, so that writers do not wait too.
    DELETE FROM tsindex._models m WHERE m.name = drop_model.name RETURNING watch INTO watch_id;
    IF watch_id IS NOT NULL THEN
        PERFORM tsindex._unwatch(watch_id);
    ELSIF NOT if_exists THEN
        PERFORM tsindex._readable_model(name);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.drop_model IS 'Drops a model with its forecasts, alerts and events. The table under it keeps its rows.';

-- What a refresh publishes: forecasts and alerts.
--
-- Times are held as numbers: microseconds since 1970 in UTC where the model has a clock, else the table's own.

CREATE FUNCTION tsindex._moment(instant numeric, has_clock boolean) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN has_clock THEN timestamptz 'epoch' + tsindex._from_tick(instant::int8) END;
COMMENT ON FUNCTION tsindex._moment IS 'A stored time as a timestamp, or NULL for a model over plain numbers.';

CREATE TABLE tsindex._issues (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model uuid NOT NULL REFERENCES tsindex._models (id) ON DELETE CASCADE,
    issued_at timestamptz NOT NULL,
    times timestamptz[],
    numeric_times numeric[]
);
CREATE INDEX _issues_model ON tsindex._issues (model, issued_at);
COMMENT ON TABLE tsindex._issues IS 'Each set of forecasts that a refresh has issued, and the times that it is for.';

-- No foreign key, whose check of each row would cost more than writing it.
CREATE TABLE tsindex._forecasts (
    issue bigint,
    series text,
    mean float8[] NOT NULL,
    sd float8[] NOT NULL,
    lower float8[] NOT NULL,
    upper float8[] NOT NULL,
    PRIMARY KEY (issue, series)
);
COMMENT ON TABLE tsindex._forecasts IS 'The forecasts of one series in one issue, by horizon. They are never changed.';

CREATE FUNCTION tsindex._drop_issue() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM tsindex._forecasts WHERE issue = OLD.id;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION tsindex._drop_issue IS 'Deletes the forecasts of a deleted issue.';
CREATE TRIGGER drop_forecasts AFTER DELETE ON tsindex._issues FOR EACH ROW EXECUTE FUNCTION tsindex._drop_issue();

CREATE VIEW tsindex._readable_forecasts WITH (security_barrier) AS
SELECT f.* FROM tsindex._readable_models m JOIN tsindex._issues i ON i.model = m.id JOIN tsindex._forecasts f ON f.issue = i.id;
COMMENT ON VIEW tsindex._readable_forecasts IS 'The forecasts that the current role may see, as they are stored.';

CREATE VIEW tsindex.forecast_history WITH (security_barrier) AS
SELECT m.name AS model, f.series, s.time, s.horizon::integer, s.mean, s.sd, s.lower, s.upper, i.issued_at,
       s.time AT TIME ZONE m.timezone AS local_time, s.numeric_time, i.id AS issue
FROM tsindex._readable_models m JOIN tsindex._issues i ON i.model = m.id JOIN tsindex._forecasts f ON f.issue = i.id,
unnest(i.times, i.numeric_times, f.mean, f.sd, f.lower, f.upper) WITH ORDINALITY s(time, numeric_time, mean, sd, lower, upper, horizon);
COMMENT ON VIEW tsindex.forecast_history IS 'Every forecast as it was issued, for as long as its model keeps them.';

-- Written out, because a condition on the view above could not reach its index and would read the whole history.
CREATE VIEW tsindex.forecasts WITH (security_barrier) AS
SELECT m.name AS model, f.series, s.time, s.horizon::integer, s.mean, s.sd, s.lower, s.upper, i.issued_at,
       s.time AT TIME ZONE m.timezone AS local_time, s.numeric_time, i.id AS issue
FROM tsindex._readable_models m JOIN tsindex._fits fit ON fit.model = m.id
JOIN tsindex._issues i ON i.id = fit.issue JOIN tsindex._forecasts f ON f.issue = i.id,
unnest(i.times, i.numeric_times, f.mean, f.sd, f.lower, f.upper) WITH ORDINALITY s(time, numeric_time, mean, sd, lower, upper, horizon);
COMMENT ON VIEW tsindex.forecasts IS
    'The latest forecasts of each model. local_time is on the model''s clock; a model over plain numbers has only numeric_time.';

CREATE TABLE tsindex._alerts (
    model uuid REFERENCES tsindex._models (id) ON DELETE CASCADE,
    step bigint,
    series text,
    kind text,
    has_clock boolean NOT NULL,
    time numeric NOT NULL,
    since numeric NOT NULL,
    actual float8,
    expected float8,
    evidence float8,
    raised_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    PRIMARY KEY (model, step, series, kind)
);
COMMENT ON TABLE tsindex._alerts IS 'What the monitor has signalled. A replay withdraws those that no longer hold.';

CREATE VIEW tsindex._readable_alerts WITH (security_barrier) AS
SELECT m.name, m.timezone, a.* FROM tsindex._readable_models m JOIN tsindex._alerts a ON a.model = m.id;
COMMENT ON VIEW tsindex._readable_alerts IS 'The alerts that the current role may see.';

CREATE VIEW tsindex.alerts AS
SELECT name AS model, series, tsindex._moment(time, has_clock) AS time, kind, tsindex._moment(since, has_clock) AS since,
       actual, expected, evidence, raised_at, tsindex._moment(time, has_clock) AT TIME ZONE timezone AS local_time,
       CASE WHEN NOT has_clock THEN time END AS numeric_time
FROM tsindex._readable_alerts;
COMMENT ON VIEW tsindex.alerts IS 'Outliers, lasting changes, sudden zeros, and frozen and silent sensors. evidence is a log Bayes factor.';

-- Known events. A refresh compares them with those that it last applied, and replays from the earliest that differs.

CREATE TABLE tsindex._events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    model uuid NOT NULL REFERENCES tsindex._models (id) ON DELETE CASCADE,
    series text NOT NULL,
    has_clock boolean NOT NULL,
    start numeric NOT NULL,
    stop numeric NOT NULL,
    shift float8 NOT NULL,
    factor float8 NOT NULL,
    sd float8 NOT NULL,
    label text
);
CREATE INDEX _events_model ON tsindex._events (model);
COMMENT ON TABLE tsindex._events IS 'Spans of time in which a series reads factor * usual + shift, give or take sd.';

CREATE VIEW tsindex._readable_events WITH (security_barrier) AS
SELECT m.name, e.* FROM tsindex._readable_models m JOIN tsindex._events e ON e.model = m.id;
COMMENT ON VIEW tsindex._readable_events IS 'The events that the current role may see.';

CREATE VIEW tsindex.events AS
SELECT name AS model, id, series, tsindex._moment(start, has_clock) AS start_at, tsindex._moment(stop, has_clock) AS end_at,
       shift, factor, sd, label, CASE WHEN NOT has_clock THEN start END AS numeric_start, CASE WHEN NOT has_clock THEN stop END AS numeric_end
FROM tsindex._readable_events;
COMMENT ON VIEW tsindex.events IS 'The known events of each model.';

CREATE FUNCTION tsindex._instant(setting text, moment text, has_clock boolean, zone text) RETURNS numeric
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' AS $$
DECLARE
    instant numeric;
BEGIN
    PERFORM set_config('TimeZone', zone, true);
    BEGIN
        instant := CASE WHEN has_clock THEN round(extract(epoch FROM moment::timestamptz) * 1000000) ELSE moment::numeric END;
    EXCEPTION WHEN data_exception THEN
    END;
    IF (abs(instant) < CASE WHEN has_clock THEN 6e16 ELSE 4e18 END) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('%s must be %s, got "%s"', setting,
            CASE WHEN has_clock THEN 'a date or time, such as 2024-03-01 08:00' ELSE 'a number' END, moment), 'an event has a start and an end');
    END IF;
    RETURN instant;
END $$;
COMMENT ON FUNCTION tsindex._instant IS 'A time as it is stored. One without a zone is on the model''s clock.';

CREATE FUNCTION tsindex.add_event(model text, series text, start_at anycompatible, end_at anycompatible, shift float8 DEFAULT 0,
                                  factor float8 DEFAULT 1, sd float8 DEFAULT 0, label text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    entry constant tsindex._readable_models := tsindex._readable_model(model);
    watched tsindex._watches; has_clock boolean; start numeric; stop numeric; key text; event_id bigint;
BEGIN
    SELECT * INTO watched FROM tsindex._readable_watches w WHERE w.id = entry.watch;
    has_clock := tsindex._describe_time(watched.relation, watched.time_column) ->> 'time_kind' IN ('date', 'timestamp', 'timestamptz');
    start := tsindex._instant('start', start_at::text, has_clock, entry.timezone);
    stop := tsindex._instant('end', end_at::text, has_clock, entry.timezone);
    IF stop <= start THEN
        PERFORM tsindex._fail('22023', format('an event must end after it starts, got %s to %s', start_at, end_at), 'the end is exclusive');
    ELSIF (abs(shift) + abs(factor) + sd < 'Infinity' AND sd >= 0) IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('shift, factor and sd must be finite and sd 0 or more, got %s, %s and %s', shift, factor, sd),
                              'a closure is factor 0');
    ELSIF entry.totals ? series THEN
        PERFORM tsindex._fail('22023', format('total %L is fixed by its members, so it cannot have an event', series), 'give it to a member');
    ELSIF series IS NULL THEN
        PERFORM tsindex._fail('22023', 'an event needs a series', 'name the series at which it happens');
    END IF;
    key := coalesce(tsindex._key_texts(watched.relation, watched.series, ARRAY[series]) ->> series, series);
    IF tsindex._unknown_series(watched.relation, watched.series, entry.target, ARRAY[key]) IS NOT NULL THEN
        PERFORM tsindex._fail('22023', format('unknown series %L in the event', series), format('table %s has no such series', watched.relation));
    END IF;
    INSERT INTO tsindex._events VALUES (DEFAULT, entry.id, key, has_clock, start, stop, shift, factor, sd, label) RETURNING id INTO event_id;
    RETURN event_id;
END $$;
COMMENT ON FUNCTION tsindex.add_event IS
    'Records that from start_at until end_at a series reads factor * usual + shift, give or take sd. Gives its id. The next refresh applies it.';

CREATE FUNCTION tsindex.drop_event(model text, id bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry constant tsindex._readable_models := tsindex._readable_model(model);
BEGIN
    DELETE FROM tsindex._events e WHERE e.model = entry.id AND e.id = drop_event.id;
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42704', format('model "%s" has no event %s', model, id), 'tsindex.events lists them');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex.drop_event IS 'Forgets a known event. The next refresh replays without it.';

-- One view of how every index and model is doing.

CREATE FUNCTION tsindex._stale_after() RETURNS interval
LANGUAGE sql STABLE RETURN coalesce(nullif(current_setting('tsindex.stale_after', true), ''), '1 hour')::interval;
COMMENT ON FUNCTION tsindex._stale_after IS 'How long work may wait for a refresh before status complains.';

CREATE VIEW tsindex._watch_status WITH (security_barrier) AS
SELECT w.id AS watch, w.relation AS table_name, c.pending, c.pending_since, CASE
    WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = w.relation) THEN 'its table has been dropped'
    WHEN lost.name IS NOT NULL THEN format('its column "%s" has been dropped or renamed', lost.name)
    WHEN w.members IS NULL THEN 'stale: it is not built yet; run `tsindex refresh`'
    WHEN (tsindex._fingerprint(w) = w.fingerprint) IS NOT TRUE THEN 'stale: its table has been altered; run `tsindex refresh`'
    WHEN c.pending > 100000 THEN format('stale: %s changes wait for a refresh', c.pending)
    WHEN c.pending_since < statement_timestamp() - tsindex._stale_after()
        THEN format('stale: changes have waited %s for a refresh', date_trunc('second', statement_timestamp() - c.pending_since))
    END AS problem
FROM tsindex._watches w,
LATERAL (SELECT count(*) AS pending, min(changed_at) AS pending_since FROM tsindex._changes WHERE watch = w.id) c,
LATERAL (SELECT min(name::text) AS name FROM unnest(w.used) name
         WHERE NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = w.relation AND attname = name)) lost
WHERE EXISTS (SELECT FROM tsindex._readable_watches r WHERE r.id = w.id)
   OR has_table_privilege('tsindex._watches'::regclass, 'DELETE');
COMMENT ON VIEW tsindex._watch_status IS 'The backlog of each watch, for those who may read its table or who manage tsindex.';

CREATE VIEW tsindex.status WITH (security_barrier) AS
SELECT 'index' AS kind, i.name, w.table_name::text, i.row_count AS rows, w.pending, w.pending_since, i.refreshed_at,
       coalesce('failing: ' || i.error, w.problem) AS problem,
       (SELECT format('%s readings repeat a time and are averaged', sum(repeats)) FROM tsindex._segments
        WHERE index_id = i.id HAVING sum(repeats) > 0) AS note,
       tsindex.sql_search() AS sql_search
FROM tsindex._indexes i JOIN tsindex._watch_status w USING (watch)
UNION ALL
SELECT 'model', m.name, w.table_name::text, f.readings, w.pending, w.pending_since, m.refreshed_at,
       coalesce('failing: ' || m.error, w.problem, CASE WHEN f.due_at < statement_timestamp() - tsindex._stale_after()
           THEN format('stale: a step has waited %s for a refresh', date_trunc('second', statement_timestamp() - f.due_at)) END),
       CASE WHEN f.origin IS NULL AND m.refreshed_at IS NOT NULL THEN 'there are no readings to forecast from yet'
            WHEN f.waiting THEN 'changes older than the replay window wait for a rebuild' END, NULL
FROM tsindex._models m JOIN tsindex._watch_status w USING (watch) LEFT JOIN tsindex._fits f ON f.model = m.id;
COMMENT ON VIEW tsindex.status IS 'Each index and model, its backlog, and its problem if it is stale or failing.';

-- USAGE on the schema is all that a reader needs: each view checks the reader's rights on the table beneath.

DO $$
DECLARE
    granted record;
BEGIN
    -- Default privileges must not open the tables, which hold copies of data.
    FOR granted IN SELECT DISTINCT c.oid::regclass AS relation, a.grantee FROM pg_catalog.pg_class c, pg_catalog.aclexplode(relacl) a
                   WHERE relnamespace = 'tsindex'::regnamespace AND a.grantee <> relowner LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', granted.relation,
                       CASE granted.grantee WHEN 0 THEN 'PUBLIC' ELSE granted.grantee::regrole::text END);
    END LOOP;
    FOR granted IN SELECT oid::regclass AS relation FROM pg_catalog.pg_class
                   WHERE relnamespace = 'tsindex'::regnamespace AND relkind = 'v' LOOP
        EXECUTE format('GRANT SELECT ON %s TO PUBLIC', granted.relation);
    END LOOP;
END $$;
