"""Bayesian forecasts for a network of series, on arrays. Start at `Forecaster`."""

from tsindex.forecast.calendar import Calendar, calendar_of
from tsindex.forecast.forecaster import Forecaster
from tsindex.forecast.joint import Forecast
from tsindex.forecast.network import Network
from tsindex.forecast.results import Alert, Backtest, Event, Filtered, Marginals
from tsindex.forecast.settings import Settings, default_options
from tsindex.forecast.state import State

__all__ = [
    "Alert",
    "Backtest",
    "Calendar",
    "Event",
    "Filtered",
    "Forecast",
    "Forecaster",
    "Marginals",
    "Network",
    "Settings",
    "State",
    "calendar_of",
    "default_options",
]
