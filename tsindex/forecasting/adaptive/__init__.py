"""The forecaster behind stored models. It works on arrays, and knows nothing of databases.

Start reading at `forecaster`, which is the interface, and then `step`, which shows the order of one time step.

    settings, tuning    what the user chose, and the constants that were chosen for them
    terms, calendar     the regressors of each series, and where each step falls in the seasons
    network, graph      the declared chain graph, and the same as flat tables

The network model forecasts all series jointly:

    state               the arrays that hold what it has learned
    baseline            the seasonal profile, running level and trend that its regressions start from
    one_step            the multiregression dynamic model of the next step
    multi_step          the direct models of later steps
    projection          the forecasts of all those steps, as linear networks
    monitor, breaks     alerts, faulty readings and lasting changes
    events, known       interventions and regressors that are known in advance
    support, zeros      floors and counts, and series that are closed, intermittent or stopped

It is one member of an average that each series keeps for itself:

    members             the other members, and the arrays that hold what they have learned
    structural          DLMs with a level, trend, seasons, holidays and known regressors
    seasonal_lags       regressions on earlier cycles
    lattice             a long autoregression
    anniversaries       the same dates in earlier years
    off_season          earlier seasons, for a series that rests at zero between them
    pooled, perceptron  the neural network that a large set of neighbours shares
    member_steps        one forecast, or one update, of all the members
    scoring, weights    how well each has forecast, and its weight
    calibration         the spread, skew and mean of the average
    averaging           the forecasts that the average makes

What comes out is in `results`, `joint` and `coefficients`. `adoption` moves learning from one model to another.
"""

from tsindex.forecasting.adaptive.calendar import Calendar, calendar_of
from tsindex.forecasting.adaptive.forecaster import Forecaster, State
from tsindex.forecasting.adaptive.joint import JointForecast
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.results import (
    Filtered,
    Intervention,
    Marginals,
    RollingForecasts,
    Signal,
)
from tsindex.forecasting.adaptive.settings import Settings, default_options

__all__ = [
    "Calendar",
    "Filtered",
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
