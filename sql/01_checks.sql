-- Refusals that indexes, models and searches share. They are worded as the Python package words them.

CREATE OR REPLACE FUNCTION tsindex._fail(state text, message text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = state, MESSAGE = message, HINT = hint;
END $$;
COMMENT ON FUNCTION tsindex._fail IS 'Raises an error with a SQLSTATE and a hint.';

CREATE OR REPLACE FUNCTION tsindex._check_limit(what text, got numeric, most numeric,
                                                hint text DEFAULT 'use a smaller one') RETURNS void
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF got > most THEN
        PERFORM tsindex._fail('54000', format('%s is %s, above the limit of %s', what,
                                              to_char(got, 'FM9,999,999,999,999,999,999'),
                                              to_char(most, 'FM9,999,999,999')), hint);
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_limit IS 'Refuses a size past its limit.';

CREATE OR REPLACE FUNCTION tsindex._check_choice(setting text, value text, choices text[]) RETURNS void
LANGUAGE sql AS $$
    SELECT tsindex._fail('22023', format('unknown %s "%s"', setting, value),
                         'use one of ' || array_to_string(choices, ', '))
    WHERE (value = ANY (choices)) IS NOT TRUE
$$;
COMMENT ON FUNCTION tsindex._check_choice IS 'Refuses a value that is not among the choices.';

CREATE OR REPLACE FUNCTION tsindex._lock_name(kind text, name text) RETURNS void
LANGUAGE sql RETURN pg_advisory_xact_lock(hashtextextended('tsindex ' || kind || ' ' || name, 0));
COMMENT ON FUNCTION tsindex._lock_name IS
    'Waits for any transaction that is declaring an index or a model of this name, so that the next statement sees it.';

CREATE OR REPLACE FUNCTION tsindex._check_name(kind text, name text, is_taken boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF octet_length(name) BETWEEN 1 AND 55 IS NOT TRUE THEN
        PERFORM tsindex._fail('22023', format('the name of the %s must have 1 to 55 bytes, got "%s"', kind, name),
                              'choose another name');
    ELSIF is_taken THEN
        PERFORM tsindex._fail('42710', format('%s "%s" already exists with other settings', kind, name),
                              'alter it, drop it, or choose another name');
    END IF;
END $$;
COMMENT ON FUNCTION tsindex._check_name IS 'Refuses the name of a new index or model if it is impossible or taken.';
