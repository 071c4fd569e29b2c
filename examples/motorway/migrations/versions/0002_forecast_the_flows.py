"""Forecast the flows"""

from alembic import op

import tsindex.alembic  # noqa: F401

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_forecast_model(
        "flows",
        "readings",
        series="site",
        time="time",
        target="flow",
        predictors=["speed"],
        step="5 min",
        edges=[["a", "c", 0], ["b", "c", 0], ["c", "d", 0], ["d", "e", 0], ["e", "f", 0], ["e", "g", 0], ["g", "h", 0]],
        horizon=6,
    )


def downgrade() -> None:
    op.drop_forecast_model("flows")
