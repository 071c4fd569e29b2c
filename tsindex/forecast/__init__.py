"""Bayesian forecasts for a network of series, on arrays."""

from tsindex.forecast.calendar import Calendar, calendar_of
from tsindex.forecast.network import Network
from tsindex.forecast.results import Alert, Backtest, Event, Filtered, Marginals
from tsindex.forecast.settings import Settings

__all__ = ["Alert", "Backtest", "Calendar", "Event", "Filtered", "Marginals", "Network", "Settings", "calendar_of"]
