-- The relay, by which tsindex.nearest has a worker run the planner on a server that has no PL/Python.
--
-- The worker cannot see the caller's snapshot, and does not have its rights. So whenever the planner needs to know
-- something of the index, the worker asks the caller, whose session makes one of the fixed calls of _relay_rows. The
-- first message already has the version token, so an unchanged index takes one exchange.
--
-- Neither side trusts the other. The worker sends only data. The caller can have a message signed only by selecting
-- from the view _relay_exchanges, which works out the rows itself. docs/relay.md has the whole picture.

CREATE OR REPLACE FUNCTION tsindex._segment_as_json(index_name text, segment_id uuid, columns text[]) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    segment json;
BEGIN
    EXECUTE (SELECT format('SELECT to_json(chosen) FROM (
                                SELECT %s FROM tsindex._readable_segments
                                WHERE id = $1 AND index_id = (SELECT id FROM tsindex._index_catalog WHERE name = $2)
                            ) chosen',
                           string_agg(format(CASE WHEN atttypid <> 'bytea'::regtype THEN '%I' ELSE
                               'coalesce(tsindex._joined_pages(coalesce(earlier_ids[1], id), %1$L), %1$I) AS %1$I' END,
                               attname), ', '))
             FROM pg_attribute
             WHERE attrelid = 'tsindex._readable_segments'::regclass AND attname::text = ANY (columns)
               AND attname <> 'paged_bytes')
    INTO segment USING segment_id, index_name;
    RETURN segment;
END $$;
COMMENT ON FUNCTION tsindex._segment_as_json IS
    'Those of these columns that a segment of an index has, as if it had no pages.';

CREATE OR REPLACE FUNCTION tsindex._sees_segments(index_name text) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM tsindex._readable_indexes WHERE name = index_name);
END $$;
COMMENT ON FUNCTION tsindex._sees_segments IS 'Whether the current role may read the segments of an index.';

CREATE OR REPLACE FUNCTION tsindex._relay_rows(turn jsonb) RETURNS json
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET bytea_output = hex AS $$
DECLARE
    -- The index is the caller's choice, so a worker learns nothing of any other.
    index_name constant text := turn ->> 'index';
    call constant text := turn ->> 'call';
    arguments constant jsonb := turn -> 'arguments';
    state jsonb;
BEGIN
    IF call = 'version_token' THEN
        RETURN to_json(ARRAY[[tsindex._version_token(index_name)]]);
    ELSIF call = 'read' THEN
        RETURN json_build_array(json_build_array(tsindex.format_version(), tsindex._index(index_name)::text));
    ELSIF call = 'segment' THEN
        RETURN to_json(ARRAY[[tsindex._segment_as_json(
            index_name, (arguments ->> 0)::uuid, string_to_array(arguments ->> 1, ' '))::text]]);
    ELSIF call = 'iso_times' THEN
        RETURN (SELECT json_agg(ARRAY[tsindex._given_time(pair ->> 1, pair ->> 0, arguments ->> 1)])
                FROM json_array_elements((arguments ->> 0)::json) pair);
    END IF;
    -- Two calls need only this part of _index, which is quicker. The rights are checked when the table is read.
    SELECT jsonb_build_object('watch', watch, 'source', tsindex._describe_watch(watch, width)) INTO state
    FROM tsindex._index_catalog WHERE name = index_name AND call IN ('read_pending', 'canonical_keys');
    state := coalesce(state, tsindex._index(index_name));
    IF NOT tsindex._sees_segments(index_name) THEN
        -- A row security policy may depend on the caller's search path.
        PERFORM set_config('search_path', concat_ws(', ', 'pg_catalog', nullif(turn ->> 'path', ''), 'pg_temp'), true);
    END IF;
    CASE call
    WHEN 'read_pending' THEN
        RETURN (SELECT json_agg(json_build_array(key, start, stop, packed))
                FROM tsindex._pending_rows(index_name, (state #>> '{watch,id}')::integer, state -> 'source',
                                           (arguments ->> 0)::int8[], (arguments ->> 1)::int8multirange,
                                           (arguments ->> 2)::int8, (arguments ->> 3)::int8, (arguments ->> 4)::int8));
    WHEN 'canonical_keys' THEN
        RETURN (SELECT json_agg(ARRAY[key]) FROM unnest(tsindex._given_keys(
                    state, ARRAY(SELECT json_array_elements_text((arguments ->> 0)::json)))) key);
    WHEN 'why_nothing_matches' THEN
        RETURN (SELECT to_json(ARRAY[[cause, hint]])
                FROM tsindex._why_nothing_matches(state, (arguments ->> 0)::boolean));
    ELSE
        PERFORM tsindex._fail('55000', 'the worker asked for something that the relay does not give',
                              'run the same release of tsindex in the worker and in the database');
    END CASE;
END $$;
COMMENT ON FUNCTION tsindex._relay_rows IS
    'Makes one call for a worker, with the caller''s rights and snapshot. _CALLS in search/relay.py lists the same.';

CREATE OR REPLACE FUNCTION tsindex._has_no_rights(role name) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_roles r, pg_database here
        WHERE rolname = role AND datname = current_database()
          AND NOT (rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls)
          AND NOT has_database_privilege(r.oid, here.oid, 'CREATE')
          AND NOT has_schema_privilege(r.oid, 'tsindex', 'CREATE')
          AND NOT EXISTS (SELECT FROM pg_auth_members WHERE member = r.oid)
          AND NOT EXISTS (
              SELECT FROM pg_shdepend d
              WHERE refclassid = 'pg_authid'::regclass AND refobjid = r.oid AND dbid IN (0, here.oid)
                AND NOT (deptype = 'a' AND classid = 'pg_database'::regclass)
                AND NOT (deptype = 'a' AND classid = 'pg_namespace'::regclass AND objid = 'tsindex'::regnamespace)));
END $$;
COMMENT ON FUNCTION tsindex._has_no_rights IS
    'Whether a role has been given nothing in this database but the rights to connect and to use schema tsindex.';

CREATE OR REPLACE FUNCTION tsindex._may_become(member name, role name) RETURNS boolean
LANGUAGE sql STABLE
RETURN pg_has_role(member, to_regrole(quote_ident(role)),
                   CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END) IS TRUE;
COMMENT ON FUNCTION tsindex._may_become IS 'Whether one role may SET ROLE to another.';

CREATE OR REPLACE FUNCTION tsindex._dblink_schema() RETURNS regnamespace
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT extnamespace FROM pg_extension WHERE extname = 'dblink');
END $$;
COMMENT ON FUNCTION tsindex._dblink_schema IS 'The schema of extension dblink, or NULL if the database lacks it.';

CREATE OR REPLACE FUNCTION tsindex._relay_conninfo(connection text) RETURNS text
LANGUAGE sql VOLATILE
-- dblink first looks for an open connection whose name is the start of this text, and a caller could have opened one.
-- The database is always this one, so that a copy under another name does not reach the original.
RETURN concat('application_name=', gen_random_uuid(), ' connect_timeout=2 ', connection,
              ' application_name=tsindex_relay dbname=''',
              replace(replace(current_database(), chr(92), repeat(chr(92), 2)), '''', chr(92) || ''''), '''');
COMMENT ON FUNCTION tsindex._relay_conninfo IS 'What dblink is given to open a connection for the relay.';

CREATE OR REPLACE FUNCTION tsindex._relay_exchange(given_key bytea, caller name, ticket bigint, content json,
                                                   OUT outcome text, OUT reply json)
-- The last two settings keep the server from showing the caller a plan, with its parameters.
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET jit = off SET debug_print_plan = off SET client_min_messages = error AS $$
DECLARE
    kept constant text := 'tsindex_relay';
    dblink constant regnamespace := tsindex._dblink_schema();
    -- pg_stat_activity shows only the start of a statement, and any caller can read it as the relay's role.
    padding constant text := repeat(' ', pg_size_bytes(current_setting('track_activity_query_size'))::integer);
    -- Each statement must see the worker's latest commit, whatever the server's defaults.
    settings constant text := 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
                               SET LOCAL statement_timeout = 0;';
    message constant bytea := convert_to(content::text, 'UTF8');
    its_login name; request uuid; signature text; post text; bytes bytea; was_open boolean; is_kept boolean;
BEGIN
    SELECT login INTO its_login FROM tsindex._relay WHERE sha256(key) = sha256(given_key);
    IF NOT FOUND THEN
        PERFORM tsindex._fail('42501', 'that is not the key of the relay', 'call tsindex.nearest');
    END IF;
    PERFORM tsindex._check_limit('the size in bytes of what the search must send to the worker', length(message),
                                 400000000, 'run `tsindex refresh`, or search from Python');
    -- No other session or role can arrive at this id, and so none can write into the request.
    request := left(tsindex._relay_sign(concat_ws(' ', 'request', pg_backend_pid(), ticket, caller), ''), 32);
    signature := tsindex._relay_sign(concat_ws(' ', 'message', request, ticket), message);
    -- dblink gives the rows of the last statement, but wants the same columns from every one.
    post := format('BEGIN; %s SELECT NULL, NULL FROM tsindex._relay_post(''%s'', ''%s'', ''%s'', ''%s''); COMMIT;',
                   settings, request, ticket, signature, encode(message, 'base64'));
    BEGIN
        -- Anyone in this session can run SQL over a kept connection, or replace it with one that records what is sent.
        -- So it is kept only if that gains them nothing. Otherwise dblink opens and closes one within each call.
        EXECUTE format('SELECT coalesce($1 = ANY (%s.dblink_get_connections()), false)', dblink)
        INTO was_open USING kept;
        is_kept := tsindex._may_become(session_user, caller) AND (
            tsindex._may_become(caller, its_login) OR tsindex._has_no_rights(its_login));
        IF was_open <> is_kept THEN
            EXECUTE format(CASE WHEN was_open THEN 'SELECT %s.dblink_disconnect($1)' ELSE
                'SELECT %s.dblink_connect($1, tsindex._relay_conninfo(connection)) FROM tsindex._relay' END, dblink)
            USING kept;
        END IF;
        LOOP
            EXECUTE format('SELECT found.* FROM tsindex._relay, %s.dblink(%s, $2) found (outcome text, reply bytea)',
                           dblink, CASE WHEN is_kept THEN '$1' ELSE 'tsindex._relay_conninfo(connection)' END)
            INTO outcome, bytes
            USING kept, format('%s %s %s SELECT * FROM tsindex._relay_collect(''%s'', ''%s'')',
                               padding, post, settings, request, signature);
            EXIT WHEN outcome <> 'waiting';
            post := NULL;
        END LOOP;
    EXCEPTION WHEN OTHERS THEN
        -- The error may quote the connection's settings, so it goes no further. One that was kept may just be stale.
        outcome := CASE WHEN was_open AND is_kept THEN 'lost' ELSE 'unreachable' END;
        bytes := NULL;
        BEGIN
            EXECUTE format('SELECT %s.dblink_disconnect($1)', dblink) USING kept;
        EXCEPTION WHEN OTHERS THEN
        END;
    END;
    reply := convert_from(bytes, 'UTF8');
END $$;
COMMENT ON FUNCTION tsindex._relay_exchange IS
    'Signs a message, posts it over dblink and waits for the reply. The outcome is that of _relay_collect.';
GRANT EXECUTE ON FUNCTION tsindex._relay_exchange TO PUBLIC;

-- A view reads its tables as their owner, but calls functions as its reader. So this one alone can pass the key
-- together with the caller's own name and rows. A setting stands in for the argument that a view cannot have.
CREATE OR REPLACE VIEW tsindex._relay_exchanges WITH (security_barrier) AS
SELECT exchange.outcome, exchange.reply
FROM tsindex._relay,
     (SELECT nullif(current_setting('tsindex.relay_turn', true), '')::jsonb AS turn OFFSET 0) given,
     tsindex._relay_exchange(key, CURRENT_USER, (turn ->> 'ticket')::int8, json_build_object(
         'role', CURRENT_USER, 'zone', current_setting('TimeZone'), 'turn', turn,
         'may_list_segments', turn ->> 'call' = 'read' AND tsindex._sees_segments(turn ->> 'index'),
         -- The rows come last, because under row security the caller's own code can run while they are made.
         'rows', tsindex._relay_rows(turn)
     )) exchange
WHERE turn IS NOT NULL;
COMMENT ON VIEW tsindex._relay_exchanges IS
    'Sends a worker the rows of the call in the setting tsindex.relay_turn, and gives its reply.';

CREATE OR REPLACE FUNCTION tsindex._ask_worker(index_name text, query float8[], options jsonb,
                                               path text DEFAULT current_setting('search_path')) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    ticket bigint; turn jsonb; exchange record;
BEGIN
    -- If a worker dies, another may be there to start again.
    FOR attempt IN 1 .. 3 LOOP
        ticket := hashtextextended(gen_random_uuid()::text, 0);
        turn := jsonb_build_object('call', 'version_token', 'arguments', '[]'::jsonb,
                                   'request', json_build_object('query', query, 'options', options)::text);
        BEGIN
            -- While this lock is held, the request is not abandoned.
            PERFORM pg_advisory_lock(ticket);
            LOOP
                turn := turn || jsonb_build_object('index', index_name, 'ticket', ticket, 'path', path);
                PERFORM set_config('tsindex.relay_turn', turn::text, true);
                SELECT * INTO exchange FROM tsindex._relay_exchanges;
                EXIT WHEN exchange.outcome IS DISTINCT FROM 'asked';
                turn := jsonb_build_object('call', exchange.reply -> 'call',
                                           'arguments', exchange.reply -> 'arguments');
            END LOOP;
            PERFORM set_config('tsindex.relay_turn', '', true), pg_advisory_unlock(ticket);
        EXCEPTION WHEN query_canceled OR OTHERS THEN
            PERFORM pg_advisory_unlock(ticket);
            RAISE;
        END;
        EXIT WHEN exchange.outcome IS DISTINCT FROM 'lost';
    END LOOP;
    IF exchange.outcome = 'unreachable' THEN
        RAISE WARNING 'the relay cannot reach this database'
        USING HINT = 'unless the server is out of connections, run `tsindex install --relay URL` to see the cause';
    END IF;
    RETURN exchange.reply;
END $$;
COMMENT ON FUNCTION tsindex._ask_worker IS 'A worker''s answer to a search, or NULL if none can give one.';

CREATE OR REPLACE FUNCTION tsindex._how_to_get_planner() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    available constant name[] := ARRAY(SELECT name FROM pg_available_extensions);
BEGIN
    RETURN concat_ws(', or ', CASE
        WHEN to_regproc('tsindex._plan') IS NOT NULL THEN 'RESET tsindex.plpython'
        WHEN tsindex._relay_is_on() THEN 'start a worker with `tsindex serve`'
        ELSE nullif(concat_ws(', or ',
            CASE WHEN 'dblink' = ANY (available) AND NOT pg_is_in_recovery()
                 THEN 'run `tsindex install --relay URL` and start `tsindex serve`' END,
            CASE WHEN 'plpython3u' = ANY (available) THEN 'run `tsindex install --plpython` as a superuser' END), '')
        END, 'search from Python or SQLAlchemy');
END $$;
COMMENT ON FUNCTION tsindex._how_to_get_planner IS 'A hint that names the ways to a fast search on this server.';
