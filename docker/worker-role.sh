#!/usr/bin/env bash
# Upgrades tsindex if need be, and gives the worker a role that can only read tables and keep tsindex's own. It connects
# as the PG* variables say, and writes the role's new password to the password file that it is given.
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
ALTER ROLE :"role" PASSWORD :'password';
SELECT tsindex.grant('refresh', :'role');

-- The worker may read the tables that indexes and models use now, and those that this role makes later.
SELECT format('GRANT USAGE ON SCHEMA %s TO %I', relnamespace::regnamespace, :'role'),
       format('GRANT SELECT ON %s TO %I', oid::regclass, :'role')
FROM pg_class WHERE oid IN (SELECT relation FROM tsindex._watches) \gexec
ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO :"role";
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO :"role";
SQL
echo "*:*:*:$WORKER_ROLE:$WORKER_PASSWORD" > "$1"
