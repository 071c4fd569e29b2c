"""Turns the average of a series' members into a distribution, by what has been learned about its errors.

The spread is the network model's, which knows about levels, missing readings and parents, times a learned factor for
each side. The mean differs from the average by the average error, where that is significant. Small counts have a
negative binomial distribution instead, with a learned dispersion.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive import one_step
from tsindex.forecasting.adaptive.members import NETWORK, MemberArrays, MemberState
from tsindex.forecasting.adaptive.state import NetworkState
from tsindex.forecasting.adaptive.support import is_small_count
from tsindex.forecasting.adaptive.tuning import Tuning

# The share of the readings that should fall beyond each side of a 95% interval.
_TAIL = 0.025


class Shape(NamedTuple):
    """The distribution of the errors at one horizon. The first three are in the network model's deviations."""

    below: float
    """The spread below the median."""
    above: float
    bias: float
    """The mean less the median."""
    dispersion: float
    """A count's variance over its mean."""


@inlined
def start(tuning: Tuning, network_state: NetworkState, state: MemberState, series: int) -> None:
    """Begin with the network model's own intervals."""
    for scored in range(state.calibration.shape[1]):
        own = state.calibration[series, scored]
        own["below"] = own["above"] = _inflation(network_state, series, scored)
    state.members[series]["holiday_spread"] = tuning.first_holiday_spread


@inlined
def shape_at(tuning: Tuning, network_state: NetworkState, arrays: MemberArrays, series: int, scored: int) -> Shape:
    members, state, _ = arrays
    own, readings = state.calibration[series, scored], state.members[series]["count"]
    # So far as the average is the network model, that model's inflation holds, since it has seen more errors.
    inflation, spread = _inflation(network_state, series, scored), sqrt((own["below"] ** 2 + own["above"] ** 2) / 2)
    unit = 1 / inflation + (1 / spread - 1 / inflation) * state.weights[series, scored, NETWORK]
    doubt = tuning.short_history_steps * members.horizons[scored]["horizon"] ** tuning.short_history_power
    unit *= 1 + doubt / (readings + 2 * tuning.short_history_steps)
    ratio = _spread_ratio(tuning, arrays, series, scored)

    errors, bias = min(_independent_errors(arrays, series, scored), 1 / tuning.bias_gain), 0.0
    # The mean of a series that rests on zero is bound to lie above its median, so that needs no test. The average of a
    # small count is a mean already.
    is_often_zero = network_state.zeros[series]["zero_share"] > tuning.min_zero_share
    is_skewed = is_often_zero and not network_state.series[series]["has_been_negative"] and own["mean_error"] > 0
    is_skewed = is_skewed and not is_small_count(tuning, network_state, series)
    significance = 0.0 if is_skewed else tuning.bias_significance
    if errors * own["mean_error"] ** 2 > significance * own["mean_square"] and own["mean_square"] > 0:
        shrinkage = 1 - significance * own["mean_square"] / (errors * own["mean_error"] ** 2)
        bias = shrinkage * own["mean_error"] / own["mean_sd"]

    # The first step has the most errors, and those of later steps are no smaller.
    dispersion = max(1.0, _dispersion(own), _dispersion(state.calibration[series, 0]))
    dispersion *= 1 + tuning.dispersion_caution / (readings + tuning.dispersion_caution)
    return Shape(ratio * own["below"] * unit, ratio * own["above"] * unit, bias / inflation, dispersion)


@inlined
def interpolate(near: Shape, far: Shape, fraction: float) -> Shape:
    return Shape(
        near.below + (far.below - near.below) * fraction,
        near.above + (far.above - near.above) * fraction,
        near.bias + (far.bias - near.bias) * fraction,
        near.dispersion + (far.dispersion - near.dispersion) * fraction,
    )


@inlined
def disagreement(tuning: Tuning, arrays: MemberArrays, series: int, scored: int, centre: float) -> float:
    """How far the members' forecasts lie from their average, as a standard deviation for a horizon that is not scored.

    A member that is a little worse at the last scored horizon may be the best further on, so all of them count here.
    """
    members, state, work = arrays
    total = distance = 0.0
    for member in range(len(work.forecasts)):
        loss, away = float(state.losses[series, scored, member]), abs(work.forecasts[member] - centre)
        if loss > 0 and np.isfinite(away):
            weight = members.priors[member] * loss**-tuning.far_sharpness
            total += weight
            distance += weight * away
    return tuning.far_spread * distance / total if total > 0 else 0.0


@inlined
def adjust_tails(
    tuning: Tuning, arrays: MemberArrays, series: int, scored: int, score: float, dof: float, is_holiday: bool
) -> None:
    """Nudge each side of the interval towards being missed by one reading in forty.

    `score` is the average's error over the network model's deviation. Holidays have a further factor of their own.
    """
    members, state, _ = arrays
    own, of_series = state.calibration[series, scored], state.members[series]
    half_width = _spread_ratio(tuning, arrays, series, scored) * sqrt(1 - 2 / dof) * one_step.upper_quantile(dof)
    if is_holiday:
        side = own["above"] if score > 0 else own["below"]
        is_missed = abs(score) > of_series["holiday_spread"] * side * half_width
        factor = of_series["holiday_spread"] * (1 + tuning.holiday_tail_rate * (is_missed - 2 * _TAIL))
        of_series["holiday_spread"] = min(max(factor, 1.0), tuning.max_tail_factor)
        return
    rate = tuning.tail_rate / members.overlaps[scored]
    own["below"] = _nudge(tuning, own["below"], -score > own["below"] * half_width, rate)
    own["above"] = _nudge(tuning, own["above"], score > own["above"] * half_width, rate)


@inlined
def add_error(tuning: Tuning, own: np.void, error: float, sd: float, forecast: float) -> None:
    """Update the moments of the errors at one horizon. A count's `forecast` must be in the units of its variance."""
    own["count"] += 1
    gain = max(2 / (own["count"] + 1), tuning.bias_gain)
    own["mean_error"] += (error - own["mean_error"]) * gain
    own["mean_square"] += (error * error - own["mean_square"]) * gain
    own["mean_sd"] += (sd - own["mean_sd"]) * gain
    own["mean_forecast"] += (forecast - own["mean_forecast"]) * gain


@inlined
def _nudge(tuning: Tuning, factor: float, is_missed: bool, rate: float) -> float:
    return min(max(factor * (1 + rate * (is_missed - _TAIL)), 1 / tuning.max_tail_factor), tuning.max_tail_factor)


@inlined
def _dispersion(own: np.void) -> float:
    return float(own["mean_square"] / own["mean_forecast"]) if own["mean_forecast"] > 0 else 0.0


@inlined
def _independent_errors(arrays: MemberArrays, series: int, scored: int) -> float:
    members, state, _ = arrays
    schedule = members.horizons[scored]
    return float(state.calibration[series, scored]["count"] * min(schedule["stride"] / schedule["horizon"], 1.0))


@inlined
def _spread_ratio(tuning: Tuning, arrays: MemberArrays, series: int, scored: int) -> float:
    """The average's loss over the network model's, which turns that model's spread into the average's."""
    state = arrays[1]
    theirs, errors = state.losses[series, scored, NETWORK], _independent_errors(arrays, series, scored)
    ratio = min(float(state.calibration[series, scored]["loss"] / theirs), 1.0) if theirs > 0 else 1.0
    return ratio + (1 - ratio) * tuning.ratio_caution / (tuning.ratio_caution + errors)


@inlined
def _inflation(network_state: NetworkState, series: int, scored: int) -> float:
    """The network model's own factor on its standard deviation, which the average's factors replace."""
    if scored:
        return sqrt(network_state.direct_noise[series, scored - 1]["inflation"])
    return sqrt(network_state.series[series]["inflation"])
