-- Reading ranges of ticks from a user's table, without planning or locking the partitions that hold none of them.
--
-- A query joins the ranges to the table, so the planner cannot know which partitions it needs, and would lock them all
-- until the transaction ends. A condition with the same ranges as constants lets it leave the others out.

CREATE OR REPLACE FUNCTION tsindex._partition_filter(relation regclass, series text[], time_column text,
                                                     time_unit text, keys text[], ticks int8multirange) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Each row that is read is tested against the condition, so it must stay short.
    most_terms constant integer := 32;
    sql constant jsonb := tsindex._describe_key(relation, series);
    partition_columns constant text[] := ARRAY(
        SELECT DISTINCT attname FROM unnest(tsindex._partition_tree(relation)) member
        JOIN pg_partitioned_table ON partrelid = member
        JOIN pg_attribute ON attrelid = partrelid AND attnum = ANY (partattrs));
    conditions text[] := '{true}';
BEGIN
    IF ticks IS NULL THEN
        RETURN 'false';
    END IF;
    IF time_column = ANY (partition_columns) OR tsindex._is_hypertable(relation) THEN
        -- Only the widest gaps between the ranges are kept.
        WITH spans AS (SELECT span, lower(span)::numeric - lag(upper(span)) OVER (ORDER BY span) AS gap
                       FROM unnest(ticks) span),
        ranked AS (SELECT span, row_number() OVER (ORDER BY gap DESC NULLS FIRST) <= most_terms AS follows_gap
                   FROM spans),
        numbered AS (SELECT span, count(*) FILTER (WHERE follows_gap) OVER (ORDER BY span) AS term FROM ranked),
        terms AS (SELECT format('(%s)::int8', min(lower(span))) AS start, format('(%s)::int8', max(upper(span))) AS stop
                  FROM numbered GROUP BY term)
        SELECT conditions || string_agg(
                   tsindex._describe_time(relation, time_column, time_unit, start, stop) ->> 'in_range', ' OR ')
        INTO conditions FROM terms;
        -- TimescaleDB leaves chunks out only by a single range.
        conditions := conditions || (tsindex._describe_time(relation, time_column, time_unit,
            format('(%s)::int8', lower(ticks)), format('(%s)::int8', upper(ticks))) ->> 'in_range');
    END IF;
    FOR place IN 0 .. cardinality(series) - 1 LOOP
        IF series[place + 1] = ANY (partition_columns) THEN
            SELECT conditions || CASE WHEN count(*) BETWEEN 1 AND most_terms THEN format('%s ANY (%L::%s[])',
                       sql -> 'key_equals' ->> place, array_agg(part), sql -> 'key_types' ->> place) END
            INTO conditions
            FROM (SELECT DISTINCT CASE cardinality(series) WHEN 1 THEN key ELSE key::jsonb ->> place END AS part
                  FROM unnest(keys) key WHERE key IS NOT NULL) parts;
        END IF;
    END LOOP;
    RETURN format('(%s)', array_to_string(conditions, ') AND ('));
END $$;
COMMENT ON FUNCTION tsindex._partition_filter IS
    'A condition on a row t that is true at least for these keys at these ticks. With no keys, it is so for every key.';

CREATE OR REPLACE FUNCTION tsindex._look_up(parts text[], arguments text[]) RETURNS SETOF record
LANGUAGE plpgsql STABLE SET jit = off SET work_mem = '64MB' AS $$
DECLARE
    condition text;
BEGIN
    FOR place IN 2 .. cardinality(parts) BY 2 LOOP
        EXECUTE parts[place] INTO condition USING arguments[1], arguments[2], arguments[3], arguments[4], arguments[5];
        parts[place] := condition;
    END LOOP;
    RETURN QUERY EXECUTE array_to_string(parts, '')
    USING arguments[1], arguments[2], arguments[3], arguments[4], arguments[5];
END $$;
COMMENT ON FUNCTION tsindex._look_up IS
    'Runs a query of ranges as the caller. Every second part of its text is a query that gives the text to put there. '
    'JIT is off, since the planner cannot see how few rows the ranges hold, and would compile for half a second.';
