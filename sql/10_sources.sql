-- How a user's table is read: its keys as text, its times as ticks and its channels as float8.
--
-- A tick is a microsecond since 1970 for dates and timestamps, and the whole part of a numeric time. The functions here
-- return pieces of SQL, from which the triggers, the PL/pgSQL search and the Python package build their statements. In
-- those pieces, t is a row of the table, and r is a range of ticks in one series: (key, start, stop).

CREATE OR REPLACE FUNCTION tsindex._base_type(type regtype) RETURNS regtype
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    base constant oid := (SELECT typbasetype FROM pg_type WHERE oid = type);
BEGIN
    RETURN CASE WHEN base <> 0 THEN tsindex._base_type(base) ELSE type END;
END $$;
COMMENT ON FUNCTION tsindex._base_type IS 'A type, seen through domains.';

CREATE OR REPLACE FUNCTION tsindex._column_type(relation regclass, column_name text) RETURNS regtype
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type oid;
    is_virtual boolean;
BEGIN
    SELECT atttypid, attgenerated = 'v' INTO type, is_virtual FROM pg_attribute
    WHERE attrelid = relation AND attname = column_name::name AND attnum > 0 AND NOT attisdropped;
    IF type IS NULL THEN
        PERFORM tsindex._fail('42703', format('table %s has no column "%s"', relation, column_name),
            (SELECT concat('its columns are ', string_agg(attname, ', ' ORDER BY attnum)) FROM pg_attribute
             WHERE attrelid = relation AND attnum BETWEEN 1 AND 40 AND NOT attisdropped));
    ELSIF is_virtual THEN
        PERFORM tsindex._fail('42804', format('column "%s" is virtual, so its changes cannot be followed', column_name),
                              'make it STORED');
    END IF;
    RETURN tsindex._base_type(type);
END $$;
COMMENT ON FUNCTION tsindex._column_type IS 'The type of a column, seen through domains.';

CREATE OR REPLACE FUNCTION tsindex._type_name(relation regclass, column_name text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    SELECT format_type(tsindex._column_type(relation, column_name), -1)
$$;
COMMENT ON FUNCTION tsindex._type_name IS 'The name of a column''s type, which is the same under any settings.';

CREATE OR REPLACE FUNCTION tsindex._float_text(number anyelement) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE SET extra_float_digits = 1 AS $$ SELECT (number + 0::float4)::text $$;
COMMENT ON FUNCTION tsindex._float_text IS 'A float with all its digits, and zero without a sign.';

CREATE OR REPLACE FUNCTION tsindex._as_float(value text, type regtype) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format(CASE type
    WHEN 'bool'::regtype THEN '%s::int::float8'
    -- A cast raises an error for a numeric that float8 cannot hold, and one such row would stop every search.
    WHEN 'numeric'::regtype THEN 'CASE WHEN abs(%1$s) < 1e-323 THEN 0 WHEN abs(%1$s) <= 1.7976931348623157e308'
                                 ' THEN %1$s::float8 ELSE sign(%1$s)::float8 * ''Infinity''::float8 END'
    ELSE '%s::float8' END, value);
COMMENT ON FUNCTION tsindex._as_float IS
    'SQL for a number as float8. One that is too large becomes infinite, and one that is too small becomes zero.';

-- Under row security, an index can serve a condition only if it calls no function that might leak. A subquery makes a
-- bound into a plain parameter. It would only hide the bound from the planner for any other role.
CREATE OR REPLACE FUNCTION tsindex._bound_prefix(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN tsindex._sees_every_row(relation) THEN '' ELSE 'SELECT ' END;
END $$;
COMMENT ON FUNCTION tsindex._bound_prefix IS
    'What goes first inside the brackets of each bound, in a lateral subquery that looks a range up in this table.';

CREATE OR REPLACE FUNCTION tsindex._describe_key(relation regclass, series text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text; type regtype; type_name text; kind text; equals text; given text;
    kinds text[] := '{}'; types text[] := '{}'; columns text[] := '{}'; texts text[] := '{}';
    operators text[] := '{}'; comparisons text[] := '{}'; lookups text[] := '{}'; present text[] := '{true}';
BEGIN
    FOREACH name IN ARRAY series LOOP
        type := tsindex._column_type(relation, name);
        type_name := format_type(type, -1);
        SELECT CASE WHEN typtype = 'e' THEN 'text'
                    WHEN typtype <> 'b' THEN NULL
                    WHEN typname IN ('int2', 'int4', 'int8') THEN 'integer'
                    WHEN typname IN ('float4', 'float8') THEN 'float'
                    WHEN typname IN ('text', 'varchar', 'bpchar', 'name', 'macaddr', 'inet') THEN 'text'
                    WHEN typname IN ('numeric', 'uuid', 'bool', 'date', 'timestamp', 'timestamptz', 'citext')
                        THEN typname END,
               -- Where the search path lacks citext's schema, a bare = would silently compare as text.
               CASE WHEN typname = 'citext' AND typtype = 'b' THEN format('OPERATOR(%s.=)', typnamespace::regnamespace)
                    ELSE 'OPERATOR(pg_catalog.=)' END
        INTO kind, equals FROM pg_type WHERE oid = type;
        IF kind IS NULL OR EXISTS (SELECT FROM pg_attribute JOIN pg_collation c ON c.oid = attcollation
                                   WHERE attrelid = relation AND attname = name AND NOT collisdeterministic) THEN
            PERFORM tsindex._fail('42804', format('column "%s" of type %s cannot name a series', name, type),
                                  'use text with a deterministic collation, a number, a UUID or a date');
        END IF;
        -- Equal keys give equal text, whatever the session's settings.
        texts := texts || format(CASE kind
            WHEN 'numeric' THEN 'trim_scale(t.%I)::text'
            WHEN 'float' THEN 'tsindex._float_text(t.%I)'
            WHEN 'citext' THEN 'pg_catalog.lower(t.%I::text COLLATE pg_catalog."default")'
            WHEN 'date' THEN '(to_jsonb(t.%I) ->> 0)'
            WHEN 'timestamp' THEN '(to_jsonb(t.%I) ->> 0)'
            WHEN 'timestamptz' THEN '((to_jsonb(t.%I AT TIME ZONE ''UTC'') ->> 0) || ''Z'')'
            ELSE 't.%I::text' END, name);
        -- The cast is for a domain over an enum, which has no operators of its own.
        operators := operators || format('t.%I::%s %s', name, type_name, equals);
        given := CASE cardinality(series) WHEN 1 THEN 'r.key'
                      ELSE format('(r.key::jsonb ->> %s)', cardinality(kinds)) END;
        IF EXISTS (SELECT FROM pg_type WHERE oid = type AND typtype = 'e') THEN
            -- A label that has been renamed is a series without rows, where a bare cast would fail.
            given := format('(SELECT enumlabel::text FROM pg_catalog.pg_enum
                              WHERE enumtypid = %L::regtype AND enumlabel::text = %s)', type_name, given);
        END IF;
        comparisons := comparisons || format('%s %s::%s', operators[cardinality(operators)], given, type_name);
        lookups := lookups || format('%s (%s%s::%s)', operators[cardinality(operators)],
                                     tsindex._bound_prefix(relation), given, type_name);
        columns := columns || format('t.%I', name);
        present := present || format(CASE
            WHEN kind IN ('float', 'numeric') THEN 't.%I <> ''NaN'''
            WHEN kind IN ('date', 'timestamp', 'timestamptz')
                THEN 't.%1$I >= ''0001-01-01 00:00Z'' AND t.%1$I < ''10000-01-01 00:00Z'''
            ELSE 't.%I IS NOT NULL' END, name);
        kinds := kinds || kind;
        types := types || type_name;
    END LOOP;
    RETURN jsonb_build_object(
        'key_kinds', kinds, 'key_types', types, 'key_equals', operators,
        'key', CASE cardinality(series) WHEN 0 THEN '''''::text' WHEN 1 THEN texts[1]
                    ELSE format('to_jsonb(ARRAY[%s])::text', array_to_string(texts, ', ')) END,
        'grouping', coalesce(nullif(array_to_string(columns, ', '), ''), '()'),
        'has_key', array_to_string(present, ' AND '),
        'lateral_is_key', coalesce(nullif(array_to_string(lookups, ' AND '), ''), 'true'),
        'is_key', coalesce(nullif(array_to_string(comparisons, ' AND '), ''), 'true'));
END $$;
COMMENT ON FUNCTION tsindex._describe_key IS 'SQL for the key of a row t, as text, and for finding the rows of r.key.';

CREATE OR REPLACE FUNCTION tsindex._from_tick(tick bigint) RETURNS interval
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN make_interval(hours => (greatest(least(tick, 253402300800000000), -62135596800000000) / 3600000000)::integer,
                     secs => tick % 3600000000 / 1e6::float8);
COMMENT ON FUNCTION tsindex._from_tick IS 'The time from 1970 to a tick, held to the years 1 to 9999.';

CREATE OR REPLACE FUNCTION tsindex._epoch_templates(is_integer boolean, time_unit text,
                                                    OUT tick text, OUT has_time text, OUT in_range text)
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ticks constant numeric := CASE time_unit WHEN 's' THEN 1000000 WHEN 'ms' THEN 1000 WHEN 'us' THEN 1 ELSE 0.001 END;
    -- These are the years 1 to 9999, or as many of them as a bigint of nanoseconds can hold.
    low constant bigint := greatest(-62135596800000000 / ticks, -9.2e18);
    high constant bigint := least(253402300799000000 / ticks, 9.2e18);
    -- The planner may work out the tick of a row before it has left the row out.
    held constant text := format('CASE WHEN %%1$s < %1$s THEN %1$s WHEN %%1$s > %2$s THEN %2$s ELSE %%1$s END',
                                 low, high);
    in_units constant text := CASE WHEN ticks >= 1 THEN '%%%s$s / ' || ticks
                                   ELSE 'least(greatest(%%%s$s, -9200000000000000), 9200000000000000) * 1000' END;
BEGIN
    tick := format(CASE WHEN NOT is_integer THEN 'round(%s * %s)::int8'
                        WHEN ticks < 1 THEN '((%s + 500) / 1000)' ELSE '((%s)::int8 * %s)' END, held, ticks);
    has_time := format('%%1$s BETWEEN %s AND %s', low, high);
    -- The first test is the one that a B-tree can serve, and the others are exact.
    in_range := format('%%1$s BETWEEN (%%4$s%1$s - %3$s) AND (%%4$s%2$s + %3$s) AND %4$s >= %%2$s AND %4$s < %%3$s',
                       format(in_units, 2), format(in_units, 3), CASE WHEN ticks <= 1 THEN 2000 ELSE 1 END, tick);
END $$;
COMMENT ON FUNCTION tsindex._epoch_templates IS
    'The templates of tsindex._describe_time for a number of seconds, or of smaller units, since 1970.';

CREATE OR REPLACE FUNCTION tsindex._digit_units() RETURNS text[]
LANGUAGE sql IMMUTABLE RETURN ARRAY['yyyymm', 'yyyymmdd', 'yyyymmddhh', 'yyyymmddhhmm', 'yyyymmddhhmmss'];
COMMENT ON FUNCTION tsindex._digit_units IS 'The values of time_unit for numbers whose digits spell a time.';

CREATE OR REPLACE FUNCTION tsindex._tick_to_digits(tick bigint, length integer) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN left(to_char(timestamp 'epoch'
                    + tsindex._from_tick(least(greatest(tick, -62135596800000000), 253402300799000000)),
                    'YYYYMMDDHH24MISS'), length)::bigint;
COMMENT ON FUNCTION tsindex._tick_to_digits IS 'The first digits of a time that is written as 20240131235900.';

CREATE OR REPLACE FUNCTION tsindex._digits_to_tick(number float8, length integer) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    digits bigint; month integer; day integer; clock integer; midnight timestamp;
BEGIN
    IF number NOT BETWEEN 10 ^ (length - 4) AND 10 ^ length - 1 OR number <> trunc(number) THEN
        RETURN NULL;
    END IF;
    digits := number * 10 ^ (14 - length) + CASE length WHEN 6 THEN 1000000 ELSE 0 END;
    month := digits / 100000000 % 100;
    day := digits / 1000000 % 100;
    clock := digits % 1000000;
    -- Some sources write the end of a day as its hour 24.
    IF month NOT BETWEEN 1 AND 12 OR clock > 240000 OR clock / 100 % 100 > 59 OR clock % 100 > 59
       OR digits > 99991231235959 THEN
        RETURN NULL;
    END IF;
    midnight := make_date((digits / 10000000000)::integer, month, 1) + (day - 1);
    RETURN CASE WHEN date_part('day', midnight) = day THEN 1000000 * (
        date_part('epoch', midnight)::bigint + clock / 10000 * 3600 + clock / 100 % 100 * 60 + clock % 100) END;
END $$;
COMMENT ON FUNCTION tsindex._digits_to_tick IS
    'The time that a number of this length spells, such as 20240131 or 2024013123, or NULL if it spells none.';

CREATE OR REPLACE FUNCTION tsindex._digit_templates(type regtype, length integer,
                                                    OUT tick text, OUT has_time text, OUT in_range text)
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    tick := format('tsindex._digits_to_tick(%s, %s)', tsindex._as_float('%1$s', type), length);
    has_time := tick || ' IS NOT NULL';
    -- The first test is the one that a B-tree can serve, and the others are exact. It allows for an hour 24.
    in_range := format('%%1$s BETWEEN (%%4$stsindex._tick_to_digits(%%2$s - 1, %1$s))'
                       ' AND (%%4$stsindex._tick_to_digits(%%3$s, %1$s)) AND %2$s >= %%2$s AND %2$s < %%3$s',
                       length, tick);
END $$;
COMMENT ON FUNCTION tsindex._digit_templates IS
    'The templates of tsindex._describe_time for a number of this length that spells a time.';

CREATE OR REPLACE FUNCTION tsindex._describe_time(relation regclass, time_column text, time_unit text DEFAULT NULL,
                                                  start text DEFAULT 'r.start', stop text DEFAULT 'r.stop')
RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    type regtype := CASE WHEN time_column IS NULL THEN 'int8' ELSE tsindex._column_type(relation, time_column) END;
    value text := CASE WHEN time_column IS NULL THEN 'a.place' ELSE format('t.%I', time_column) END;
    kind text := (SELECT CASE WHEN typname IN ('int2', 'int4', 'int8') THEN 'integer'
                              WHEN typname IN ('float4', 'float8') THEN 'float'
                              WHEN typname IN ('numeric', 'date', 'timestamp', 'timestamptz') THEN typname END
                  FROM pg_type WHERE oid = type AND typtype = 'b');
    -- The templates take a time as %1$s. The rough tick also takes the sign of its margin, and the range its start and
    -- stop, and the prefix of a bound. Bounds are immutable, so that constant ticks let the planner prune partitions.
    tick text; rough_tick text; margin integer := 0; bytes text; in_range text;
    has_time text := '%1$s BETWEEN -4000000000000000000 AND 4000000000000000000';
BEGIN
    IF kind IS NULL THEN
        PERFORM tsindex._fail('42804', format('time column "%s" is of type %s', time_column, type),
                              'use a timestamp, a date or a number');
    ELSIF time_unit IS NOT NULL THEN
        IF kind NOT IN ('integer', 'float', 'numeric') OR time_column IS NULL THEN
            PERFORM tsindex._fail('22023', 'time_unit needs a time column of numbers', 'leave it out');
        ELSIF time_unit = ANY (tsindex._digit_units()) THEN
            SELECT * INTO tick, has_time, in_range FROM tsindex._digit_templates(type, length(time_unit));
            kind := CASE WHEN time_unit LIKE '%hh%' THEN 'timestamp' ELSE 'date' END;
        ELSE
            SELECT * INTO tick, has_time, in_range FROM tsindex._epoch_templates(kind = 'integer', time_unit);
            kind := 'timestamptz';
        END IF;
        -- PostgreSQL sends a timestamp as microseconds since 2000.
        bytes := format('int8send(%s - 946684800000000)', tick);
    ELSIF kind = 'integer' THEN
        tick := '%1$s::int8';
        bytes := 'int8send(%1$s)';
        in_range := '%1$s >= (%4$s%2$s) AND %1$s < (%4$s%3$s)';
    ELSIF kind IN ('float', 'numeric') THEN
        tick := format('floor(%s)::int8', tsindex._as_float('%1$s', type));
        bytes := format('float8send(%s)', tsindex._as_float('%1$s', type));
        -- A fractional time is rounded on its way to a tick, so its range is read with some room.
        in_range := '%1$s BETWEEN (%4$s%2$s - 1 - (abs(%2$s) >> 50)) AND (%4$s%3$s + (abs(%3$s) >> 50))';
    ELSE
        tick := '(extract(epoch FROM %1$s) * 1000000)::int8';
        -- Bounds need only contain the time. float8 is far quicker than numeric, and off by under 64 microseconds.
        margin := 64;
        rough_tick := '((date_part(''epoch'', %1$s) * 1000000)::int8 %2$s 64)';
        bytes := CASE kind WHEN 'timestamptz' THEN 'timestamptz_send(%1$s)' ELSE 'timestamp_send(%1$s::timestamp)' END;
        has_time := '%1$s >= ''0001-01-01 00:00Z'' AND %1$s < ''10000-01-01 00:00Z''';
        in_range := replace('%1$s >= (%4$s(timestamp ''epoch'' + tsindex._from_tick(%2$s))ZONE)'
                            ' AND %1$s < (%4$s(timestamp ''epoch'' + tsindex._from_tick(%3$s))ZONE)',
                            'ZONE', CASE kind WHEN 'timestamptz' THEN ' AT TIME ZONE interval ''0''' ELSE '' END);
    END IF;
    rough_tick := coalesce(rough_tick, tick);
    RETURN jsonb_build_object(
        'time_kind', kind, 'time', value, 'tick', format(tick, value), 'time_column_type', format_type(type, -1),
        'time_type', format_type(CASE WHEN time_unit IS NULL THEN type ELSE kind::regtype END, -1),
        -- How far a fractional time divided by a step may be off, as a share of itself.
        'time_error', CASE type WHEN 'float4'::regtype THEN 6e-8 ELSE 4e-16 END,
        'tick_below', format(rough_tick, value, '-'), 'tick_margin', margin,
        'first_tick', format(rough_tick, format('min(%s)', value), '-'),
        'last_tick', format(rough_tick, format('max(%s)', value), '+'),
        'time_bytes', format(bytes, value), 'time_as_float', tsindex._as_float(value, type),
        -- This leaves out NULL, NaN and infinite times.
        'has_time', format(has_time, value),
        'lateral_in_range', format(in_range, value, start, stop, tsindex._bound_prefix(relation)),
        'in_range', format(in_range, value, start, stop, ''));
END $$;
COMMENT ON FUNCTION tsindex._describe_time IS
    'SQL for the time of a row t, and for whether it lies in the ticks from start up to stop. A number with a '
    'time_unit is read as a timestamp or a date.';

CREATE OR REPLACE FUNCTION tsindex._checked_shape(readings anyarray, width integer, key text) RETURNS anyarray
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF cardinality(readings) > 0 AND (array_length(readings, 2) IS DISTINCT FROM width OR array_ndims(readings) > 2)
    THEN
        PERFORM tsindex._fail('22023',
            format('expected arrays of [length%s], got one of %s in series "%s"', ', ' || width, array_dims(readings),
                   key),
            'all rows must have the same number of channels, and a scale must have one number for each');
    END IF;
    RETURN readings;
END $$;
COMMENT ON FUNCTION tsindex._checked_shape IS 'An array, once it is known to have this many channels.';

CREATE OR REPLACE FUNCTION tsindex._derived_rows(relation regclass, columns text[], derivation jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT derivation ?| '{channels, filter}' THEN
        RETURN relation;
    END IF;
    PERFORM tsindex._fail('42804', format('column "%s", which an expression uses, is no longer of type %s', key, value),
                          'alter each index and model that uses it, with no settings, to prepare it anew')
    FROM jsonb_each_text(derivation -> 'inputs') WHERE tsindex._type_name(relation, key) <> value;
    RETURN format('(SELECT %s FROM %s WHERE %s)',
                  (SELECT string_agg(concat((derivation -> 'channels' ->> name) || ' AS ', quote_ident(name)), ', ')
                   FROM unnest(columns) name WHERE name IS NOT NULL),
                  relation, coalesce(derivation ->> 'filter', 'true'));
END $$;
COMMENT ON FUNCTION tsindex._derived_rows IS
    'The table, or a subquery of it that has the derived channels as columns and only the rows that are wanted.';

CREATE OR REPLACE FUNCTION tsindex._array_width(relation regclass, columns text[], derivation jsonb, expected integer,
                                                scale float8[] DEFAULT NULL) RETURNS integer
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    widths text; sizes text; filled_rows text; width integer; is_expected boolean;
BEGIN
    SELECT string_agg(format('array_length(t.%I, 2)', name), ', '), string_agg(format('cardinality(t.%I)', name), ', ')
    INTO widths, sizes FROM unnest(columns) name;
    filled_rows := format('%s t WHERE greatest(%s) > 0', tsindex._derived_rows(relation, columns, derivation), sizes);
    EXECUTE format('SELECT greatest(%1$s), greatest(%1$s) IS NOT DISTINCT FROM $1 FROM %2$s LIMIT 1',
                   widths, filled_rows)
    INTO width, is_expected USING expected;
    IF NOT is_expected THEN
        -- One stray row must not change the shape, wherever in the table it lies.
        EXECUTE format('SELECT EXISTS (SELECT FROM %s AND greatest(%s) IS NOT DISTINCT FROM $1)', filled_rows, widths)
        INTO is_expected USING expected;
    END IF;
    RETURN CASE WHEN is_expected IS NOT FALSE OR cardinality(scale) <> cardinality(columns) * coalesce(width, 1)
                THEN expected ELSE width END;
EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
    -- The caller's own checks have better words for a missing table, column or right.
    RETURN expected;
END $$;
COMMENT ON FUNCTION tsindex._array_width IS
    'The second dimension of a table''s arrays, or NULL if they have only one. It is the expected one unless the '
    'table has only arrays of another shape, which the scale suits.';

CREATE OR REPLACE FUNCTION tsindex._describe(relation regclass, series text[], time_column text, columns text[],
                                             width integer DEFAULT NULL, derivation jsonb DEFAULT '{}') RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    numbers constant regtype[] := '{int2, int4, int8, float4, float8, numeric}';
    name text; type regtype; element regtype; sql jsonb; alias text := ' t';
    channels text[] := '{}'; arrays text[] := '{}';
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = relation) THEN
        PERFORM tsindex._fail('42P01', 'the table has been dropped', 'drop what was declared over it');
    END IF;
    FOREACH name IN ARRAY columns LOOP
        type := CASE WHEN derivation -> 'channels' ? name THEN 'float8' ELSE tsindex._column_type(relation, name) END;
        element := (SELECT typelem FROM pg_type WHERE oid = type);
        IF time_column IS NOT NULL AND (type = ANY (numbers) OR type = 'bool'::regtype) THEN
            channels := channels || tsindex._as_float(format('t.%I', name), type);
        ELSIF time_column IS NULL AND element = ANY (numbers) THEN
            FOR place IN 1 .. coalesce(width, 1) LOOP
                arrays := arrays || format(CASE WHEN width IS NULL THEN 'tsindex._checked_shape(t.%I, NULL, %4$s)'
                                                ELSE '(tsindex._checked_shape(t.%I, %s, %4$s))[:][%3$s:%3$s]' END,
                                           name, width, place, tsindex._describe_key(relation, series) ->> 'key');
                channels := channels || tsindex._as_float('a.c' || cardinality(arrays), element);
            END LOOP;
        ELSIF type = ANY (numbers) THEN
            PERFORM tsindex._fail('22023', 'no time column is given', 'only a table with one array a row needs none');
        ELSE
            PERFORM tsindex._fail('42804', format('column "%s" is of type %s, which is not a number', name, type),
                                  'use a numeric column, an expression that gives a number or a boolean or, with no '
                                  'time column, arrays of numbers');
        END IF;
    END LOOP;
    sql := tsindex._describe_key(relation, series)
        || tsindex._describe_time(relation, time_column, derivation ->> 'time_unit');
    columns := series || time_column || columns;
    IF arrays <> '{}' THEN
        alias := format(' t CROSS JOIN LATERAL unnest(%s) WITH ORDINALITY a(%s, place)', array_to_string(arrays, ', '),
                        (SELECT string_agg('c' || c, ', ') FROM generate_series(1, cardinality(arrays)) c));
    END IF;
    RETURN sql || jsonb_build_object(
        'table', relation::text, 'channels', channels,
        'rows', tsindex._derived_rows(relation, columns, derivation) || alias,
        'unguarded_rows', CASE WHEN derivation ? 'unguarded'
                               THEN tsindex._derived_rows(relation, columns, derivation -> 'unguarded') || alias END,
        -- These are the first arguments of tsindex._partition_filter, if the table has partitions.
        'partitioned', CASE WHEN tsindex._table_kind(relation) IN ('parent', 'hypertable') THEN
            format('%s, %L, %L, %L', relation::oid, series, time_column, derivation ->> 'time_unit') END);
END $$;
COMMENT ON FUNCTION tsindex._describe IS
    'Checks the columns, and gives the pieces of SQL that read them. With no time column they are arrays, '
    'of [length, width] if width is given. sql/14_expressions.sql describes a derivation.';

CREATE OR REPLACE FUNCTION tsindex._ticks(setting text, length text, time_kind text) RETURNS float8
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    has_clock constant boolean := time_kind IN ('date', 'timestamp', 'timestamptz');
    ticks float8;
BEGIN
    BEGIN
        IF NOT has_clock OR length ~* '^inf' THEN
            ticks := length::float8;
        ELSIF length ~ '[[:alpha:]:]' AND extract(month FROM length::interval) = 0
              AND extract(year FROM length::interval) = 0 THEN
            ticks := extract(epoch FROM length::interval) * 1000000;
        END IF;
    EXCEPTION WHEN data_exception THEN
    END;
    IF ticks IS NULL OR ticks <= 0 OR ticks = 'NaN' THEN
        PERFORM tsindex._fail('22023',
            format('%s must be a positive %s, got "%s"', setting,
                   CASE WHEN has_clock THEN 'length of time' ELSE 'number' END, length),
            CASE WHEN has_clock THEN 'write it as in "5 min" or "90 days"; only a model''s step may be "3 months"'
                 ELSE 'the time column holds numbers' END);
    END IF;
    RETURN ticks;
END $$;
COMMENT ON FUNCTION tsindex._ticks IS 'A length of time, such as "5 min", in ticks.';

-- This is no part of tsindex._ticks, which must go on reading the lengths that format 1 has stored.
CREATE OR REPLACE FUNCTION tsindex._refuse_unclear_lengths(VARIADIC lengths text[]) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT tsindex._fail('22023', format('the unit of "%s" is unclear', length),
                         'write it out, as in "1 month", "1 minute" or "1 millisecond"')
    FROM unnest(lengths) length WHERE length ~ '^[0-9.[:space:]]+MS?[[:space:]]*$'
$$;
COMMENT ON FUNCTION tsindex._refuse_unclear_lengths IS
    'Refuses "1M" and "1MS", which are a minute and a millisecond to PostgreSQL, but a month to pandas.';

CREATE OR REPLACE FUNCTION tsindex._check_step(step text, ticks float8, most_ticks float8, time_kind text,
                                               column_description text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unit constant numeric := CASE time_kind WHEN 'date' THEN 86400e6 WHEN 'integer' THEN 1 END;
BEGIN
    IF ticks > most_ticks OR ticks::numeric % unit <> 0 THEN
        PERFORM tsindex._fail('22023', format('step "%s" does not suit a time column of %s', step, column_description),
                              'use a whole number of its units');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_step IS 'Refuses a step that is too long, or that splits a unit of its time column.';
