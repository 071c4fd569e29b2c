#!/usr/bin/env bash
# The image's build steps, which also work on any Debian that has PostgreSQL $PG_MAJOR. Run as root.
set -euo pipefail
umask 022

prefix=${PREFIX:-/opt/tsindex}
extensions=${EXTENSION_FOLDER:-/usr/share/postgresql/$PG_MAJOR/extension}

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    ca-certificates python3-venv "postgresql-plpython3-$PG_MAJOR"

# Debian's own Python, since PL/Python is built against that one.
/usr/bin/python3 -m venv "$prefix"
"$prefix/bin/pip" install --quiet --no-cache-dir "$(cd "$(dirname "$0")/.." && pwd)"
"$prefix/bin/tsindex" compile
"$prefix/bin/tsindex" install --extension-files "$extensions"
