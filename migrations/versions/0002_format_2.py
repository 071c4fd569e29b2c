"""Upgrade format 1 to format 2, keeping every index, model and grant."""

from alembic.operations import Operations
from sqlalchemy import DDL

from tsindex.postgres.install import revision_source

revision = "0002"
down_revision = "0001"


def upgrade(op: Operations) -> None:
    op.execute(DDL(revision_source(2).replace("%", "%%")))
