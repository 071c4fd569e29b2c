"""Everything about a model that no reading changes, in the form that kernels take."""

from math import ceil, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Ints
from tsindex.forecasting.adaptive.calendar import seasons_of
from tsindex.forecasting.adaptive.links import Links, build_links
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.terms import Terms, build_terms, first_parent_slot, memory_length

# Direct models are fitted at horizons about this far apart, and interpolated between.
LAYER_RATIO = 2.5
FURTHEST_LAYER = 2_016
MOST_PENDING = 32
LAYER = np.dtype([(name, "i8") for name in ("horizon", "stride", "first_pending", "pending")])


class Rules(NamedTuple):
    growth: float
    variance_discount: float
    tail_dof: float
    threshold: float
    monitor: bool
    learning: bool
    matrix: bool
    predictor_spline: int
    share_spline: int
    first_parent_slot: int
    channels: int
    memory: int
    slots: int
    smoothing: float
    profile_decay: float
    trend_gain: float


class Plan(NamedTuple):
    """A layer is a direct model for one horizon. It checks a forecast every `stride` steps, with `pending` open."""

    rules: Rules
    graph: Links
    near: Terms
    far: Terms
    layers: NDArray[np.void]
    stand_in: Ints


def build_plan(settings: Settings, network: Network) -> Plan:
    seasons, graph = seasons_of(settings), build_links(network, settings)
    rules = Rules(
        growth=sqrt(1 / settings.discount - 1),
        variance_discount=float(settings.variance_discount),
        tail_dof=float(settings.tail_dof),
        threshold=float(settings.alert_threshold),
        monitor=settings.monitor,
        learning=True,
        matrix=settings.component == "matrix",
        predictor_spline=settings.predictor_spline,
        share_spline=settings.share_spline,
        first_parent_slot=first_parent_slot(settings),
        channels=1 + settings.predictors,
        memory=memory_length(network),
        slots=seasons.slots,
        smoothing=seasons.smoothing,
        profile_decay=seasons.decay,
        trend_gain=1 / max(seasons.trend_steps, 100),
    )
    near, far = build_terms(network, settings, graph)
    return Plan(rules, graph, near, far, _layers(settings.horizon), np.array(seasons.stand_in, np.int64))


def _layers(horizon: int) -> NDArray[np.void]:
    """At least two, so that the growth of the variance between them can be extrapolated."""
    furthest = min(max(horizon, 5), FURTHEST_LAYER)
    horizons = np.geomspace(2, furthest, ceil(log(furthest / 2, LAYER_RATIO) - 1e-9) + 1).round().astype(np.int64)
    layers = np.zeros(len(horizons), LAYER)
    layers["horizon"], layers["stride"] = horizons, -(-horizons // MOST_PENDING)
    layers["pending"] = -(-horizons // layers["stride"])
    layers["first_pending"] = np.cumsum(layers["pending"]) - layers["pending"]
    return layers
