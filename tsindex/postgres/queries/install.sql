-- name: lock
-- The key spells "tsindex" in ASCII.
SELECT pg_catalog.pg_advisory_xact_lock(32777993959269752)::text;

-- name: format
SELECT tsindex.format_version();

-- name: is_extension
-- No row where tsindex is not installed.
SELECT EXISTS (SELECT FROM pg_catalog.pg_extension WHERE extname = 'tsindex')
FROM pg_catalog.pg_proc AS p
JOIN pg_catalog.pg_namespace AS n ON n.oid = p.pronamespace
WHERE n.nspname = 'tsindex' AND p.proname = 'format_version';

-- name: extension_is_available
SELECT EXISTS (SELECT FROM pg_catalog.pg_available_extension_versions WHERE name = 'tsindex' AND version = $1::text);

-- name: extension_folder
SELECT setting || '/extension' FROM pg_catalog.pg_config WHERE name = 'SHAREDIR';

-- name: install
-- Braces mark what Python fills in, since DO takes no parameters.
DO $tsindex_install$
DECLARE
    callers_path text := pg_catalog.current_setting('search_path');
    callers_role text := pg_catalog.current_setting('role');
    callers_messages text := pg_catalog.current_setting('client_min_messages');
    schema_id oid;
    owner name;
    installed integer;
BEGIN
    {lock};
    -- This is the path that CREATE EXTENSION sets, so that both ways resolve names alike.
    SET LOCAL search_path = tsindex, pg_temp;
    SET LOCAL client_min_messages = warning;
    IF NOT EXISTS ({is_extension}) THEN
        SELECT oid, pg_get_userbyid(nspowner) INTO schema_id, owner FROM pg_namespace WHERE nspname = 'tsindex';
        IF NOT FOUND THEN
            CREATE SCHEMA tsindex;
        ELSIF owner <> current_user OR EXISTS (
            SELECT FROM pg_depend
            WHERE refclassid = 'pg_namespace'::regclass AND refobjid = schema_id AND deptype = 'n'
        ) THEN
            -- Its owner could replace our functions, and uninstalling would take its contents along.
            RAISE duplicate_object USING
                MESSAGE = format('schema tsindex exists, and is not an empty schema of role %I', current_user),
                HINT = 'rename or drop it';
        END IF;
        EXECUTE $tsindex_script${create}$tsindex_script$;
    END IF;

    EXECUTE 'SELECT tsindex.format_version()' INTO installed;
    IF installed < {format} THEN
        -- What the upgrade adds must belong to the role that owns the rest, even if a superuser runs it.
        owner := (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = 'tsindex._changes'::regclass);
        IF NOT pg_has_role(owner, 'MEMBER') THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('role %I may not upgrade tsindex', current_user),
                HINT = format('run `tsindex install` as role %I', owner);
        ELSIF owner <> current_user THEN
            PERFORM set_config('role', owner, true);
        END IF;
        IF ({is_extension}) THEN
            ALTER EXTENSION tsindex UPDATE TO '{format}';
        ELSE
            {revisions}
        END IF;
        PERFORM set_config('role', callers_role, true);
    END IF;
    PERFORM set_config('client_min_messages', callers_messages, true);
    PERFORM pg_catalog.set_config('search_path', callers_path, true);
END
$tsindex_install$;

-- name: revision
IF installed < {format} THEN EXECUTE $tsindex_script${script}$tsindex_script$; END IF;

-- name: restore_rights
SELECT tsindex._restore_rights();

-- name: cache_owners
SELECT id::text FROM tsindex._indexes UNION ALL SELECT id::text FROM tsindex._models;

-- name: uninstall
DO $tsindex_install$
DECLARE
    is_extension boolean;
    dependents text;
BEGIN
    {lock};
    is_extension := ({is_extension});
    IF is_extension IS NULL THEN
        RETURN;
    END IF;
    PERFORM tsindex.drop_all();
    IF pg_catalog.to_regclass('tsindex._relay') IS NOT NULL THEN
        PERFORM tsindex._release_relay_role(login) FROM tsindex._relay;
    END IF;
    -- CASCADE must not reach the user's own views, columns or functions.
    WITH RECURSIVE ours (classid, objid) AS (
        SELECT 'pg_catalog.pg_namespace'::regclass::oid, 'tsindex'::regnamespace::oid
        UNION
        SELECT d.classid, d.objid
        FROM ours JOIN pg_catalog.pg_depend AS d ON (d.refclassid, d.refobjid) = (ours.classid, ours.objid)
        WHERE d.deptype <> 'n' OR d.refclassid = 'pg_catalog.pg_namespace'::regclass
    )
    SELECT string_agg(DISTINCT replace(pg_describe_object(d.classid, d.objid, d.objsubid), 'rule _RETURN on ', ''),
                      ', ')
    INTO dependents
    FROM ours JOIN pg_catalog.pg_depend AS d ON (d.refclassid, d.refobjid) = (ours.classid, ours.objid)
    WHERE (d.classid, d.objid) NOT IN (SELECT * FROM ours);
    IF dependents IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('tsindex is still used by %s', dependents), HINT = 'drop or change those first';
    END IF;
    IF is_extension THEN
        DROP EXTENSION tsindex CASCADE;
    END IF;
    DROP SCHEMA tsindex CASCADE;
END
$tsindex_install$;

-- name: register_for_dump
-- pg_dump leaves out the rows of an extension's tables unless they are registered.
DO $$
DECLARE
    stored oid;
BEGIN
    FOR stored IN SELECT oid FROM pg_class WHERE relnamespace = 'tsindex'::regnamespace AND relkind IN ('r', 'S') LOOP
        PERFORM pg_extension_config_dump(stored, '');
    END LOOP;
END $$;
