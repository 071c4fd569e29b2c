"""Exact DTW search and Bayesian network forecasts over a PostgreSQL table.

Names are imported on first use, so that `tsindex --help` loads neither numba nor psycopg.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tsindex.errors import AccessError as AccessError
from tsindex.errors import AlreadyExistsError as AlreadyExistsError
from tsindex.errors import InputError as InputError
from tsindex.errors import LimitError as LimitError
from tsindex.errors import NotFoundError as NotFoundError
from tsindex.errors import ServerError as ServerError
from tsindex.errors import TsindexError as TsindexError

if TYPE_CHECKING:
    from tsindex.database import Database as Database
    from tsindex.database import connect as connect
    from tsindex.forecasting.model import Model as Model
    from tsindex.loading.readers import read_edges as read_edges
    from tsindex.loading.readers import read_query as read_query
    from tsindex.progress import show_progress as show_progress
    from tsindex.rows import Rows as Rows
    from tsindex.search.engine import align as align
    from tsindex.search.engine import dtw as dtw
    from tsindex.search.engine import envelope as envelope
    from tsindex.search.engine import lb_mv as lb_mv
    from tsindex.search.in_memory import discords as discords
    from tsindex.search.in_memory import motifs as motifs
    from tsindex.search.in_memory import nearest as nearest
    from tsindex.search.in_memory import pairwise as pairwise
    from tsindex.search.index import Index as Index
    from tsindex.search.results import Discovery as Discovery
    from tsindex.search.results import Match as Match
    from tsindex.search.results import Stretch as Stretch

_HOMES = {
    "align": "search.engine",
    "dtw": "search.engine",
    "envelope": "search.engine",
    "lb_mv": "search.engine",
    "nearest": "search.in_memory",
    "discords": "search.in_memory",
    "motifs": "search.in_memory",
    "pairwise": "search.in_memory",
    "Discovery": "search.results",
    "Database": "database",
    "connect": "database",
    "read_edges": "loading.readers",
    "read_query": "loading.readers",
    "Model": "forecasting.model",
    "show_progress": "progress",
    "Rows": "rows",
    "Index": "search.index",
    "Match": "search.results",
    "Stretch": "search.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tsindex' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"tsindex.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
