"""Which values a series can take: whether it has a floor at zero, and whether it is a small count.

Never having been negative is not evidence of a floor, for a temperature has never been negative before its first
frost. The evidence is a Bayes factor instead. A model with no floor gives some probability to a negative value in each
step, and loses that much each time the reading is not negative. Readings that rest on zero, and a spread that shrinks
towards zero, both add up in this way. Counts are evidence in themselves.

Sales are counted net of returns, so a count may now and then be negative. It is still a count, so long as its returns
are at most half of its sales.
"""

from math import erfc, floor, log, sqrt

import numpy as np

from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive.state import NetworkState, Plan
from tsindex.forecasting.adaptive.tuning import Tuning

# Beyond this many standard deviations from zero, a forecast gives no evidence worth computing.
_FAR_FROM_ZERO = 4.0


@inlined
def record(tuning: Tuning, state: NetworkState, series: int, reading: float, expected: float) -> None:
    """Learn from an accepted reading. This must come before the channel counts it."""
    own = state.support[series]
    if _is_from_format_1(state, series):
        own["floor_evidence"] = tuning.floor_evidence
    if own["count"] == 0:
        own["last"] = reading
    own["count"] += 1
    gain = max(1 / own["count"], tuning.count_gain)
    own["mean"] += (reading - own["mean"]) * gain
    own["noise"] += ((reading - own["last"]) ** 2 / 2 - own["noise"]) * gain
    own["returns"] += (max(-reading, 0.0) - own["returns"]) * gain
    own["last"] = reading
    if reading != floor(reading):
        own["has_fractions"] = 1.0
    if own["floor_evidence"] < tuning.floor_evidence and reading >= 0:
        sd = sqrt(state.series[series]["mean_variance"])  # This is the spread without the variance law.
        if reading == 0 or _is_count(tuning, state, series):
            own["floor_evidence"] += log(2)
        elif expected < _FAR_FROM_ZERO * sd:
            own["floor_evidence"] -= log(1 - erfc(max(expected, 0.0) / sd / sqrt(2)) / 2)


@inlined
def _is_from_format_1(state: NetworkState, series: int) -> bool:
    """Such a series kept no evidence, and keeps the floor that it had."""
    return bool(state.support[series]["count"] == 0 and state.channels[series, 0]["count"] > 0)


@inlined
def _is_count(tuning: Tuning, state: NetworkState, series: int) -> bool:
    """Whole numbers that vary far less than a Poisson count would are rounded measurements."""
    own = state.support[series]
    is_whole = not own["has_fractions"] and own["returns"] <= max(own["mean"], tuning.rare_returns)
    return bool(is_whole and own["noise"] > tuning.count_dispersion * own["mean"])


@inlined
def is_small_count(tuning: Tuning, state: NetworkState, series: int) -> bool:
    return bool(_is_count(tuning, state, series) and state.support[series]["mean"] < tuning.small_count)


@inlined
def is_negative_binomial(tuning: Tuning, state: NetworkState, series: int) -> bool:
    """Whether a series is a small count that is negative too seldom for its intervals to show it."""
    own = state.support[series]
    return bool(is_small_count(tuning, state, series) and own["returns"] < tuning.rare_returns and own["mean"] > 0)


@inlined
def floor_of(plan: Plan, state: NetworkState, series: int) -> float:
    """The lowest value that a series can take: the user's bound, or else zero or minus infinity by the evidence."""
    if not np.isnan(plan.settings.floor):
        return plan.settings.floor
    has_evidence = state.support[series]["floor_evidence"] >= plan.tuning.floor_evidence
    if (has_evidence or _is_from_format_1(state, series)) and not state.series[series]["has_been_negative"]:
        return 0.0
    return -np.inf
