"""Regressions on seasonal lags, for seasons too long for a DLM to hold slot by slot.

Four tables each give a guess at any step: its value a cycle ago, an average of that, an average over working days or
days off, and one over the same weekday. A direct regression for each scored horizon blends the guesses at the target
step with how wrong each was at the origin. Horizons between take interpolated coefficients, but always the guesses of
their own target step, so the shape of the season stays sharp.

The multiplicative regression starts from the last cycle, which suits regular series. The additive one starts from the
average, and has two hinges by which a fall can pass faster or slower than a rise, as jams and bursts do. If the model
has structural DLMs, both work on what is left after their calendar and known effects.
"""

from math import sqrt

import numpy as np

from tsindex.arrays import Ints
from tsindex.dlm import filter as dlm
from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive.calendar import AVERAGE, BY_TYPE, LAST_CYCLE
from tsindex.forecasting.adaptive.members import (
    ADDITIVE,
    LAG_COLUMNS,
    TABLES,
    MemberPlan,
    MemberState,
    MemberWorkspace,
)
from tsindex.forecasting.adaptive.tuning import Tuning

# A regression's columns are each table's guess, each table's error at the origin, and then these. The last two are
# hinges in the additive regression, and the residual's last change and an intercept in the multiplicative one.
_FAST_AVERAGE, _SLOW_AVERAGE, _FIRST_EXTRA, _SECOND_EXTRA = range(2 * TABLES, LAG_COLUMNS)


@inlined
def _base_table(transform: int) -> int:
    return AVERAGE if transform == ADDITIVE else LAST_CYCLE


@inlined
def _look_up(state: MemberState, work: MemberWorkspace, series: int, transform: int, slots: Ints) -> None:
    """Put the tables' guesses first in `work.lag_row`. An empty slot takes the guess before it, or the latest value."""
    guess = state.lag_memory[series, transform]["value"]
    for table in range(TABLES):
        entry = state.lag_tables[series, transform, slots[table]]
        guess = work.lag_row[table] = guess if np.isnan(entry) else entry


@inlined
def fill_regressors(state: MemberState, work: MemberWorkspace, series: int, transform: int, slots: Ints) -> float:
    """Write the regressors for a target step into `work.lag_row`, and return the guess that they correct."""
    row, memory, base_table = work.lag_row, state.lag_memory[series, transform], _base_table(transform)
    _look_up(state, work, series, transform, slots)
    base, typed, value, entries = row[base_table], row[BY_TYPE], memory["value"], memory["entries"]
    # Where the season is large beside the noise, so are the regressors that span it. They vanish at a horizon of one
    # whole cycle, where their coefficients are then poorly known, so they are shrunk to the size of the noise.
    shrinkage = min(memory["noise"] / memory["amplitude"], 1.0) if memory["amplitude"] > 0 else 1.0
    # Under such a season, a residual at the origin also carries over in proportion to the target slot's spread.
    spread = state.lag_spreads[series, transform, slots[LAST_CYCLE]]
    carried = 1 + (spread / memory["mean_spread"] - 1) * (1 - shrinkage) if memory["mean_spread"] > 0 else 1.0
    for table in range(TABLES):
        row[table] -= base
        row[TABLES + table] = (value - entries[(base_table + table) % TABLES]) * carried
    row[base_table] = (value - base) * shrinkage
    row[_FAST_AVERAGE], row[_SLOW_AVERAGE] = memory["fast_average"] * carried, memory["slow_average"] * carried
    if transform == ADDITIVE:
        row[_FIRST_EXTRA] = max(typed - value, 0.0) * shrinkage
        row[_SECOND_EXTRA] = max(typed - entries[BY_TYPE], 0.0) * shrinkage
    else:  # The intercept is in units of the noise.
        row[_FIRST_EXTRA] = row[TABLES] - memory["last_residual"] * carried
        row[_SECOND_EXTRA] = sqrt(state.lag_noise[series, transform, 0]["variance"]) / 3 * carried
    return float(base)


@inlined
def correction(
    state: MemberState, work: MemberWorkspace, series: int, transform: int, scored: int, fraction: float
) -> float:
    """The regression on `work.lag_row`, at a horizon `fraction` of the way from one scored horizon to the next."""
    value = dlm.dot(work.lag_row, state.lag_mean[series, transform, scored], LAG_COLUMNS)
    if fraction > 0:
        value += (dlm.dot(work.lag_row, state.lag_mean[series, transform, scored + 1], LAG_COLUMNS) - value) * fraction
    return value


@inlined
def keep_regressors(
    members: MemberPlan,
    state: MemberState,
    work: MemberWorkspace,
    series: int,
    transform: int,
    place: int,
    slots: Ints,
    base: float,
) -> None:
    """Keep `work.lag_row` to learn from, unless the tables have yet to see the target step or the origin."""
    pending, tables = state.lag_pending[series, transform, place], state.lag_tables[series, transform]
    for column in range(LAG_COLUMNS):
        pending[column] = work.lag_row[column]
    is_ready = (
        not np.isnan(tables[slots[LAST_CYCLE]])
        and state.members[series]["age"] > members.tables[LAST_CYCLE]["steps_between"] + 1
    )
    pending[LAG_COLUMNS] = base if is_ready else np.nan


@inlined
def update(
    tuning: Tuning,
    members: MemberPlan,
    state: MemberState,
    work: MemberWorkspace,
    series: int,
    transform: int,
    scored: int,
    place: int,
    value: float,
    is_count: bool,
) -> None:
    """Learn from the forecast of a value at a scored horizon, whose regressors are at a pending place.

    The loss is absolute, so that the forecast is a median. For small counts it is squared, to give a mean.
    """
    pending, noise = state.lag_pending[series, transform, place], state.lag_noise[series, transform, scored]
    if np.isnan(pending[LAG_COLUMNS]):
        return
    mean, covariance = state.lag_mean[series, transform, scored], state.lag_covariance[series, transform, scored]
    for column in range(LAG_COLUMNS):
        work.lag_row[column] = pending[column]
    error = value - pending[LAG_COLUMNS] - dlm.dot(work.lag_row, mean, LAG_COLUMNS)
    if noise["variance"] == 0:
        noise["variance"] = error * error
    if not 0 < noise["variance"] < np.inf:
        return
    noise["count"] += 1
    weight = 1.0 if is_count else 1 / sqrt(tuning.lag_smoothing + error * error / noise["variance"])
    square = error * error * (weight if noise["count"] > tuning.robust_after else 1.0)
    noise["variance"] += (square - noise["variance"]) * max(2 / (noise["count"] + 1), tuning.lag_variance_gain)
    # The coefficients have no unit, so R is not scale-free here. Errors that overlap share one reading's weight.
    schedule = members.horizons[scored]
    q = dlm.state_variance(covariance, work.lag_row, work.gain, LAG_COLUMNS)
    q += max(noise["variance"] / weight * schedule["horizon"] / schedule["stride"], q * tuning.min_noise)
    growth = sqrt((1 / tuning.lag_discount - 1) * min(schedule["stride"], tuning.max_member_pending))
    dlm.limit_discount(covariance, work.lag_row, members.lag_prior, growth, work.growth, LAG_COLUMNS)
    dlm.update(mean, covariance, work.gain, work.growth, error, q, LAG_COLUMNS)


@inlined
def record(
    tuning: Tuning,
    members: MemberPlan,
    state: MemberState,
    work: MemberWorkspace,
    series: int,
    transform: int,
    slots: Ints,
    value: float,
) -> None:
    """Add a step's value to the tables and the memory of residuals. NaN is imputed, so that no slot falls behind."""
    memory, tables = state.lag_memory[series, transform], state.lag_tables[series, transform]
    age, guesses, entries = state.members[series]["age"], work.lag_row, memory["entries"]
    base_table, cycle = _base_table(transform), members.tables[LAST_CYCLE]["steps_between"]
    if age == 0:
        memory["value"] = value
        for table in range(TABLES):
            entries[table] = value
    _look_up(state, work, series, transform, slots)
    memory["last_residual"] = memory["value"] - entries[base_table]
    # The averages are of residuals from the longest table, since the others mistake a new type of day for a change.
    longest = BY_TYPE + (members.tables[BY_TYPE + 1]["slots"] >= members.tables[BY_TYPE]["slots"])
    is_read = not np.isnan(value)
    if not is_read:
        memory["slow_average"] *= tuning.lag_drift_decay
        passing = tuning.lag_missing_decay * (memory["value"] - entries[longest] - memory["slow_average"])
        value = guesses[longest] + memory["slow_average"] + passing
    memory["value"] = value
    memory["fast_average"] += (value - guesses[longest] - memory["fast_average"]) * tuning.lag_fast_gain
    memory["slow_average"] += (value - guesses[longest] - memory["slow_average"]) * tuning.lag_slow_gain
    if is_read:
        gain = max(1 / (age + 1), tuning.amplitude_gain / cycle)
        memory["level"] += (guesses[AVERAGE] - memory["level"]) * gain
        memory["amplitude"] += (abs(guesses[AVERAGE] - memory["level"]) - memory["amplitude"]) * gain
        memory["noise"] += (abs(value - guesses[AVERAGE]) - memory["noise"]) * gain
    if is_read and age >= cycle:
        spreads, slot = state.lag_spreads[series, transform], slots[LAST_CYCLE]
        residual = value - guesses[base_table]
        spreads[slot] += (abs(residual) - spreads[slot]) * max(1 / (age // cycle), tuning.spread_gain)
        gain = max(1 / (age - cycle + 1), tuning.amplitude_gain / cycle)
        memory["mean_spread"] += (spreads[slot] - memory["mean_spread"]) * gain
    for table in range(TABLES):
        entries[table], slot = guesses[table], slots[table]
        if is_read or not np.isnan(tables[slot]):  # Each slot is about a plain mean at first.
            gain = max(members.tables[table]["gain"], 1 / (1 + age // members.tables[table]["steps_between"]))
            tables[slot] = value if np.isnan(tables[slot]) else tables[slot] + (value - tables[slot]) * gain
