"""The forecaster behind stored models. It works on arrays, and knows nothing of databases.

Start reading at `forecaster`, which is the interface, and then `step`, which shows the order of one time step.

    settings, tuning   what the user chose, and the constants that were chosen for them
    calendar           where each step falls in the seasons
    network, graph     the declared chain graph, and the same as flat tables
    terms              the regressors of each series
    state              the arrays that hold what has been learned
    baseline           the seasonal profile, running level and trend that the regressions start from
    one_step           the multiregression dynamic model of the next step
    multi_step         the direct models of later steps
    monitor            alerts, faulty readings and lasting changes
    events             interventions that are known in advance
    projection         the forecasts of all those steps, as linear networks
    joint, results     the distributions that come out
"""

from tsindex.forecasting.adaptive.calendar import Calendar, calendar_of
from tsindex.forecasting.adaptive.forecaster import Forecaster
from tsindex.forecasting.adaptive.joint import JointForecast
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.results import Filtered, Intervention, Marginals, RollingForecasts, Signal
from tsindex.forecasting.adaptive.settings import Settings, default_options
from tsindex.forecasting.adaptive.state import State

Alert = Signal
Backtest = RollingForecasts
Event = Intervention
Forecast = JointForecast

__all__ = [
    "Alert",
    "Backtest",
    "Calendar",
    "Event",
    "Filtered",
    "Forecast",
    "Forecaster",
    "Intervention",
    "JointForecast",
    "Marginals",
    "Network",
    "RollingForecasts",
    "Settings",
    "Signal",
    "State",
    "calendar_of",
    "default_options",
]
