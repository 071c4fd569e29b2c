"""What the parts of one step hand to each other. None of it outlasts the step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.state import record

TAPS = 9
NOW = record(
    *("base", "seasonal", "trust", "shift"),  # the baseline, and the open lasting change on top of it
    *("expected", "level_factor"),  # the marginal mean's distance from both, and the variance law's k
    *("q", "unseen", "centre", "variance"),  # given what was seen of the parents
    *("value", "accepted", "error", "learn"),  # the reading less events, and the verdict on it
    *("fallen", "confirmed"),  # whether it reads next to nothing, and whether a neighbour does too
    *("factor", "added", "doubt"),  # this step's events
)
EVENT = np.dtype([("series", "i8"), ("start", "i8"), ("stop", "i8"), ("shift", "f8"), ("factor", "f8"), ("sd", "f8")])


class Work(NamedTuple):
    now: NDArray[np.void]
    regressors: Floats  # [series, slot] of the one-step model
    divisors: Floats  # [series, slot]: the deviation that is each regressor's unit
    gains: Floats  # [series, slot]
    weights: Floats  # of each link, in the series' own units
    pairs: Floats
    deviations: Floats  # of each series from its marginal mean
    effects: Floats  # what events add to each series in this step
    effect_memory: Floats  # a copy of the state's, to run ahead with
    row: Floats
    row_divisors: Floats
    gain: Floats
    growth: Floats
    shares: Floats  # 1, then the time of day's spline basis
    taps: Floats
    swept: Floats  # a matrix-normal component's S, as it is swept


def new_work(plan: Plan) -> Work:
    count, width = plan.near.prior.shape
    group = int(plan.graph.nodes["group_size"].max(initial=0))
    widest = max(width, plan.far.prior.shape[1], group)
    return Work(
        np.zeros(count, NOW),
        regressors=np.zeros((count, width)),
        divisors=np.zeros((count, width)),
        gains=np.zeros((count, width)),
        weights=np.zeros(len(plan.graph.links)),
        pairs=np.zeros(len(plan.graph.first_lookup)),
        deviations=np.zeros(count),
        effects=np.zeros(count),
        effect_memory=np.zeros((count, plan.rules.memory)),
        row=np.zeros(widest),
        row_divisors=np.zeros(widest),
        gain=np.zeros(widest),
        growth=np.zeros(widest),
        shares=np.ones(1 + plan.rules.share_spline),
        taps=np.zeros(TAPS),
        swept=np.zeros((group, group)),
    )
