"""A long autoregression, for cycles that follow no clock: a tide, a thermostat, a machine's duty cycle.

The direct models are fitted at a few horizons and interpolated between them, so they miss whatever oscillates faster
than those horizons are spaced. An autoregression is iterated, and so has a forecast of its own at every step.

It is fitted by Burg's method, one reading at a time, in the form of a lattice filter. That needs three numbers for each
lag, where a regression would need a covariance matrix. Its reflection coefficients also lie between -1 and 1 by
construction, so the iteration can never explode.
"""

from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive.baseline import clip
from tsindex.forecasting.adaptive.members import BACKWARD_ERROR, CORRELATION, POWER, MemberState, MemberWorkspace
from tsindex.forecasting.adaptive.tuning import Tuning

# These keep the errors' squares within the range of float32.
_LARGEST_VALUE = 1e9
_LEAST_POWER = 1e-30


@inlined
def start_forecast(tuning: Tuning, state: MemberState, work: MemberWorkspace, series: int) -> None:
    """Copy a series' lattice into the workspace, with each coefficient shrunk so far as it could be due to chance."""
    lattice, count = state.lattice[series], state.members[series]["count"]
    for lag in range(len(work.reflections)):
        correlation = float(lattice[CORRELATION, lag])
        evidence = max(min(count - lag - 1, 2 / tuning.lattice_gain), 0.0) * correlation * correlation
        work.reflections[lag] = correlation * evidence / (evidence + tuning.lattice_shrinkage)
        work.backward_errors[lag] = lattice[BACKWARD_ERROR, lag]


@inlined
def forecast_step(state: MemberState, work: MemberWorkspace, series: int) -> float:
    """Forecast the next step in additive units, and move the workspace's lattice on as if that had been read."""
    reflections, backward = work.reflections, work.backward_errors
    last = len(reflections) - 1
    forward = reflections[last] * backward[last]
    for lag in range(last - 1, -1, -1):
        forward += reflections[lag] * backward[lag]
        backward[lag + 1] = backward[lag] - reflections[lag] * forward
    backward[0] = forward
    return float(state.members[series]["slow_mean"] + forward)


@inlined
def update(tuning: Tuning, state: MemberState, work: MemberWorkspace, series: int, value: float) -> None:
    """Learn from a reading in additive units."""
    own, lattice = state.members[series], state.lattice[series]
    start_forecast(tuning, state, work, series)
    own["slow_mean"] += (value - own["slow_mean"]) * max(1 / (own["count"] + 1), tuning.slow_mean_gain)
    forward = newest = clip(value - own["slow_mean"], _LARGEST_VALUE)
    for lag in range(len(work.reflections)):
        backward = work.backward_errors[lag]
        work.forward_errors[lag], lattice[BACKWARD_ERROR, lag] = forward, newest
        newest = backward - work.reflections[lag] * forward
        forward -= work.reflections[lag] * backward
    for lag in range(int(min(own["count"], len(work.reflections)))):
        forward, backward = work.forward_errors[lag], work.backward_errors[lag]
        gain, power = max(2 / (own["count"] - lag + 1), tuning.lattice_gain), forward**2 + backward**2
        mean_power = max(lattice[POWER, lag] + (power - lattice[POWER, lag]) * gain, _LEAST_POWER)
        lattice[CORRELATION, lag] += (2 * forward * backward - lattice[CORRELATION, lag] * power) * gain / mean_power
        lattice[POWER, lag] = mean_power


@inlined
def skip(tuning: Tuning, state: MemberState, work: MemberWorkspace, series: int) -> None:
    """Let the forecast stand in for a missing reading, so that the cycle keeps its phase."""
    start_forecast(tuning, state, work, series)
    forecast_step(state, work, series)
    for lag in range(len(work.reflections)):
        state.lattice[series, BACKWARD_ERROR, lag] = work.backward_errors[lag]
