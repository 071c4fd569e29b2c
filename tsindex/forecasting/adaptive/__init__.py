"""Bayesian forecasts for a network of series, on arrays. Start at `Forecaster`."""

from tsindex.forecasting.adaptive.calendar import Calendar, calendar_of
from tsindex.forecasting.adaptive.forecaster import Forecaster
from tsindex.forecasting.adaptive.joint import Forecast
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.results import Alert, Backtest, Event, Filtered, Marginals
from tsindex.forecasting.adaptive.settings import Settings, default_options
from tsindex.forecasting.adaptive.state import State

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
