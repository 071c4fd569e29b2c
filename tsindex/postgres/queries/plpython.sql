-- name: unsafe_path
-- Temporary types come first unless the path says otherwise.
SELECT pg_catalog.current_setting('search_path')
WHERE (pg_catalog.current_schemas(true))[1] OPERATOR(pg_catalog.<>) 'pg_catalog';

-- name: set_path
SELECT pg_catalog.set_config('search_path', $1::pg_catalog.text, true);

-- name: prerequisites
SELECT current_user::text, current_setting('is_superuser')::boolean,
       EXISTS (SELECT FROM pg_available_extensions WHERE name = 'plpython3u'),
       current_setting('server_version_num')::int / 10000;

-- name: ask
SELECT set_config('tsindex.probe', $1::text, true);

-- name: probe
-- DO has neither parameters nor results, so a setting carries both.
DO LANGUAGE plpython3u $$
import json, os, sys
folders = json.loads(plpy.execute("SELECT current_setting('tsindex.probe') AS folders")[0]["folders"])
readable = [folder for folder in folders if os.access(folder, os.R_OK | os.X_OK)]
answer = json.dumps(["%d.%d" % sys.version_info[:2], readable])
plpy.prepare("SELECT set_config('tsindex.probe', $1, true)", ["text"]).execute([answer])
$$;

-- name: answer
SELECT current_setting('tsindex.probe');

-- name: start
-- Python that readies a backend. Its folders are fixed by the superuser who turns the planner on.
import os, sys
if "tsindex.plpython" not in sys.modules:
    sys.path[:0] = [folder for folder in {folders} if folder not in sys.path]
    # Base backups leave out what is named pgsql_tmp. The server may be unable to reach its own folder by name.
    data = os.getcwd() if os.access(os.getcwd(), os.W_OK) else "/proc/self/cwd"
    os.environ.setdefault("TSINDEX_CACHE", data + "/pgsql_tmp_tsindex")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
try:
    from tsindex import plpython
except Exception as cause:
    plpython = None
    while cause.__cause__:
        cause = cause.__cause__
    reason = str(cause).strip().split("\n")[0]
    failure = ["55000", "the server's Python %d.%d cannot import tsindex: %s" % (*sys.version_info[:2], reason),
               "install tsindex for that Python in a folder that the server's user can read, then run "
               "`tsindex install --plpython`, with --python-path if need be; "
               "`tsindex install --no-plpython` goes back to the PL/pgSQL scan"];

-- name: create
CREATE OR REPLACE FUNCTION tsindex._plan(
    index_name text, query float8[], k bigint, max_distance float8, radius bigint, band text, slope float8, p float8,
    weights float8[], among text[], since text, until text, exclude text[],
    threads text DEFAULT current_setting('tsindex.threads', true),
    OUT keys text[], OUT firsts text[], OUT lasts text[], OUT distances float8[], OUT kind text, OUT error text[])
LANGUAGE plpython3u STABLE AS $tsindex_python$
{start}
if plpython is None:
    return None, None, None, None, None, failure
return plpython.answer({format}, *args)
$tsindex_python$;

-- name: describe
COMMENT ON FUNCTION tsindex._plan IS
    'tsindex.nearest by the Python planner, with an error as a value. With no arguments it compiles the kernels.';

-- name: grant
GRANT EXECUTE ON FUNCTION tsindex._plan TO PUBLIC;

-- name: tie
SELECT tsindex._tie_to_extension('FUNCTION tsindex._plan');

-- name: check
SELECT error FROM tsindex._plan(NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

-- name: source
SELECT prosrc FROM pg_proc WHERE oid = to_regproc('tsindex._plan');

-- name: drop
DROP FUNCTION IF EXISTS tsindex._plan;
