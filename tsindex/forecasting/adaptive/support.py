"""Which values a series can take: whether it has a floor at zero, is a small count, or is intermittent.

Never having been negative is not evidence of a floor, for a temperature has never been negative before its first
frost. The evidence is a Bayes factor instead. A model with no floor gives some probability to a negative value in each
step, and loses that much each time the reading is not negative. Readings that rest on zero, and a spread that shrinks
towards zero, both add up in this way. Counts are evidence in themselves.
"""

from math import erfc, floor, log, sqrt

import numpy as np

from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive.state import NetworkState, Plan, Workspace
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
def note_zeros(tuning: Tuning, state: NetworkState, work: Workspace, series: int, reading: float) -> None:
    """Learn how often a series is zero, and how often it leaves zero unexpectedly. Even a suspect reading counts."""
    own, channel = state.support[series], state.channels[series, 0]
    expected = reading - work.current[series]["error"]
    own["zero_share"] += ((reading == 0) - own["zero_share"]) * max(1 / channel["count"], tuning.onset_gain)
    if _is_busy_time(tuning, state, work, series):
        own["busy_steps"] += 1
        gain = max(1 / own["busy_steps"], tuning.onset_gain)
        own["busy_zero_share"] += ((reading == 0) - own["busy_zero_share"]) * gain
    own["onsets"] *= 1 - tuning.onset_gain
    if channel["last_reading"] == 0 and reading > max(own["mean"], expected / tuning.collapse_share, 0.0):
        own["onsets"] += 1
        share = 1 / own["onsets"]
        own["onset_size"] = own["onset_size"] ** (1 - share) * reading**share
    if own["onsets"] and reading > 0:
        size = own["running_size"] or reading
        own["running_size"] = size * (reading / size) ** tuning.count_gain


@inlined
def _is_busy_time(tuning: Tuning, state: NetworkState, work: Workspace, series: int) -> bool:
    """Whether the profile here is about as high as the series usually is when it runs, or higher."""
    now, least = work.current[series], tuning.busy_share * state.support[series]["running_size"]
    return bool(now["seasonal"] and state.channels[series, 0]["offset"] + now["baseline"] > least > 0)


@inlined
def is_usual_if_intermittent(tuning: Tuning, state: NetworkState, work: Workspace, series: int, reading: float) -> bool:
    """Whether a series often rests at zero and leaves it without warning, and this reading is of a size for that.

    A pump that starts at about seven is excused only outside its busy times. During those, a zero is a fault.
    """
    own = state.support[series]
    is_intermittent = own["zero_share"] > tuning.min_zero_share and own["onsets"] > tuning.min_onsets
    should_run = own["busy_zero_share"] < tuning.max_busy_zero_share and _is_busy_time(tuning, state, work, series)
    return bool(is_intermittent and not should_run and 0 <= reading <= tuning.max_onset_ratio * own["onset_size"])


@inlined
def is_closed(tuning: Tuning, state: NetworkState, work: Workspace, series: int, reading: float) -> bool:
    """Whether a reading is a zero at a time that always has one, and so says nothing of the noise at other times."""
    now = work.current[series]
    if reading != 0 or not now["seasonal"] or is_small_count(tuning, state, series):
        return False
    usual = state.channels[series, 0]["offset"] + now["baseline"]
    return bool(abs(usual) < tuning.closed_share * state.series[series]["typical_level"])


@inlined
def largest_plausible(tuning: Tuning, state: NetworkState, series: int, horizon: int, effect: float) -> float:
    """A bound on the size of a forecast. Regressions that have met a wild change can overshoot it many times over.

    `effect` is what the calendar and the known regressors add then, which may dwarf the series' usual readings.
    """
    channel = state.channels[series, 0]
    large = abs(channel["offset"] + channel["long_mean"]) + tuning.range_score * sqrt(channel["long_variance"])
    return float((tuning.plausible_ratio + horizon) * max(large + abs(effect), abs(channel["last_reading"])))


@inlined
def _is_from_format_1(state: NetworkState, series: int) -> bool:
    """Such a series kept no evidence, and keeps the floor that it had."""
    return bool(state.support[series]["count"] == 0 and state.channels[series, 0]["count"] > 0)


@inlined
def _is_count(tuning: Tuning, state: NetworkState, series: int) -> bool:
    """Whole numbers that vary far less than a Poisson count would are rounded measurements."""
    own = state.support[series]
    is_whole = not own["has_fractions"] and not state.series[series]["has_been_negative"]
    return bool(is_whole and own["noise"] > tuning.count_dispersion * own["mean"])


@inlined
def is_small_count(tuning: Tuning, state: NetworkState, series: int) -> bool:
    return bool(_is_count(tuning, state, series) and state.support[series]["mean"] < tuning.small_count)


@inlined
def floor_of(plan: Plan, state: NetworkState, series: int) -> float:
    """The lowest value that a series can take: the user's bound, or else zero or minus infinity by the evidence."""
    if not np.isnan(plan.settings.floor):
        return plan.settings.floor
    has_evidence = state.support[series]["floor_evidence"] >= plan.tuning.floor_evidence
    if (has_evidence or _is_from_format_1(state, series)) and not state.series[series]["has_been_negative"]:
        return 0.0
    return -np.inf
