"""tsindex for SQLAlchemy 2: declare indexes and models beside a mapped class, and select from searches.

Importing this package changes no engine and no statement.
"""

from tsindex.sqlalchemy.declarations import ForecastModel, SearchIndex
from tsindex.sqlalchemy.sessions import connect, connect_async
from tsindex.sqlalchemy.views import Forecast, ForecastAndActual, IssuedForecast, ModelIncident, PatternOccurrence

__all__ = [
    "Forecast",
    "ForecastAndActual",
    "ForecastModel",
    "IssuedForecast",
    "ModelIncident",
    "PatternOccurrence",
    "SearchIndex",
    "connect",
    "connect_async",
]
