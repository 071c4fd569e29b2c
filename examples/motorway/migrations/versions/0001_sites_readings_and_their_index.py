"""Sites, readings and their index"""

import sqlalchemy as sa
from alembic import op

import tsindex.alembic  # noqa: F401

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sites",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("road", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "readings",
        sa.Column("site", sa.String(), nullable=False),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("flow", sa.Double(), nullable=True),
        sa.Column("speed", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["site"],
            ["sites.id"],
        ),
        sa.PrimaryKeyConstraint("site", "time"),
    )
    op.install_tsindex()
    op.create_search_index(
        "traffic", "readings", series="site", time="time", channels=["flow", "speed"], match="windows"
    )


def downgrade() -> None:
    op.drop_search_index("traffic")
    op.uninstall_tsindex(if_unused=True)
    op.drop_table("readings")
    op.drop_table("sites")
