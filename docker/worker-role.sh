#!/usr/bin/env bash
# Upgrades tsindex if need be, and gives the worker a role that can only read the indexed and modelled tables and keep
# tsindex's own. It connects as the PG* variables say, and writes the role's new password to the file that it is given.
set -euo pipefail
umask 077

export WORKER_ROLE=${WORKER_ROLE:-tsindex_worker}
WORKER_PASSWORD=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
export WORKER_PASSWORD

tsindex install --db "dbname=$PGDATABASE"
psql --no-psqlrc --quiet --single-transaction --set ON_ERROR_STOP=1 --output /dev/null --file - <<'SQL'
\getenv role WORKER_ROLE
\getenv password WORKER_PASSWORD
SELECT format('CREATE ROLE %I LOGIN', :'role') WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'role') \gexec
-- A refresh must see every row, also under row security.
ALTER ROLE :"role" BYPASSRLS PASSWORD :'password';
SELECT tsindex.grant('refresh', :'role');

-- The worker may read a table from the moment that an index or a model follows it.
CREATE OR REPLACE FUNCTION public.tsindex_let_worker_read() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE coalesce((SELECT format('GRANT USAGE ON SCHEMA %2$s TO %1$I; GRANT SELECT ON %3$s TO %1$I',
                                    TG_ARGV[0], relnamespace::regnamespace, NEW.relation)
                      FROM pg_class WHERE oid = NEW.relation), '');
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER let_worker_read AFTER INSERT OR UPDATE OF relation ON tsindex._watches
FOR EACH ROW EXECUTE FUNCTION public.tsindex_let_worker_read(:'role');
-- This fires the trigger for the tables that are followed already.
UPDATE tsindex._watches SET relation = relation;
SQL
echo "*:*:*:$WORKER_ROLE:$WORKER_PASSWORD" > "$1"
