"""Create the schema of format 1, as it was released.

A revision's id is the `tsindex.format_version()` that it leaves behind. It takes `op` as an argument, because Alembic's
global one may belong to an application's migration that is installing tsindex.
"""

from alembic.operations import Operations
from sqlalchemy import DDL

from tsindex.postgres.install import revision_source

revision = "0001"
down_revision = None


def upgrade(op: Operations) -> None:
    op.execute("COMMENT ON TABLE tsindex.alembic_version IS 'The last revision of the tsindex schema that has run.'")
    op.execute(DDL(revision_source(1).replace("%", "%%")))
