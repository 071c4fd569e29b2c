"""The server that tsindex runs for itself when no other is named. It outlives the process that starts it."""

import os
from pathlib import Path

import platformdirs

from tsindex.errors import ServerError
from tsindex.postgres import install
from tsindex.postgres.embedded_cluster import Cluster
from tsindex.postgres.pool import Pool

# For a few connections that load, sort and read a great deal. Durability stays at PostgreSQL's defaults.
SETTINGS = {
    "shared_buffers": "256MB",
    "work_mem": "64MB",
    "maintenance_work_mem": "256MB",
    "max_wal_size": "4GB",
    "random_page_cost": "1.1",
    "jit": "off",
}


def home() -> Path:
    """`TSINDEX_HOME`, else the user's data folder. Root's is one that the server's own account can reach."""
    default = "/var/lib/tsindex" if os.geteuid() == 0 else platformdirs.user_data_dir("tsindex")
    return Path(os.environ.get("TSINDEX_HOME") or default).expanduser()


def start() -> str:
    """The URL of the embedded server, running and with the schema installed."""
    cluster = Cluster(home(), SETTINGS)
    try:
        return _installed(cluster.url)
    except ServerError:
        return _installed(cluster.start())


def stop() -> bool:
    """Shut the embedded server down cleanly, and say whether it was running."""
    return Cluster(home()).stop()


def _installed(url: str) -> str:
    pool = Pool(url)
    try:
        with pool.session() as session:
            install.install(session)
    finally:
        pool.close()
    return url
