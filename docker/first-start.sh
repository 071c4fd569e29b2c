#!/usr/bin/env bash
# The image runs this once, on a new data directory, while the server listens only on its socket.
set -euo pipefail

PGUSER=$POSTGRES_USER PGDATABASE=$POSTGRES_DB \
    tsindex install --extension --plpython --db "host=${PGHOST:-/var/run/postgresql}"
