"""Sizes past which tsindex refuses at once. All are well above real use.

Those of a model's settings are in sql/62_create_model.sql.
"""

from tsindex.errors import LimitError

QUERY_LENGTH = 20_000
CHANNELS = 256
MATCHES = 1_000_000
CANDIDATES = 20_000_000  # windows or series among which discords or motifs are sought
DISTANCES = 1_000_000_000
ARRAY_ROWS = 1_000_000_000
PAIR_LENGTH = 10_000_000
ALIGNED_CELLS = 1_000_000_000
HORIZON = 10_000
GROUP_SIZE = 64
UNBUILT_TABLE_BYTES = 2**31
EDGE_LAG = 64
PARENTS = 256
REGRESSORS = 1_000
GIVEN_SERIES = 2_000
FORECAST_VALUES = 200_000_000
LEARNED_SERIES = 10_000
LEARNED_PARENTS = 11
LEARNED_VALUES = 100_000_000
RANKED_EDGES = 25_000_000
MODEL_SERIES = 200_000
FORECAST_ROWS = 10_000_000
BACKTEST_VALUES = 50_000_000
LINE_LENGTH = 2_000_000
TABLE_COLUMNS = 1_600  # PostgreSQL's own


def check(what: str, got: int, limit: int, hint: str | None = None) -> None:
    if got > limit:
        raise LimitError(f"{what} is {got:,}, above the limit of {limit:,}", hint)
