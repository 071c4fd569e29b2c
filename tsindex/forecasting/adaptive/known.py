"""Regressors that are known ahead, such as a weather forecast or a planned promotion.

A structural DLM sees each through a small basis: the value, four hinges, and smoothed copies with a hinge each. That
lets an effect bend and be delayed, as that of temperature on demand is. A plain DLM sees the value alone. Learning
uses only the values of steps that have been read, so a revised forecast of the weather changes no state.
"""

from math import cos, pi, sin, sqrt

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined, subroutine
from tsindex.forecasting.adaptive.baseline import clip, is_usable
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.state import NetworkState, Plan, Workspace

# The last axis of `Workspace.known`.
VALUE, FAST, SLOW = range(3)
# Steps of a day or more leave out the last two.
BASIS_NAMES = ("", "hinge 1", "hinge 2", "hinge 3", "hinge 4", "smoothed", "smoothed hinge", "slow", "slow hinge")


@subroutine
def load(plan: Plan, state: NetworkState, work: Workspace, known: Floats, series: int, row: int, ahead: int) -> bool:
    """Put a series' known regressors for the step `ahead` of `row` into `work.known`.

    The smoothed copies carry on from the last call, so `ahead` must count up from zero. A value that was not given is
    replaced by its slow average. Returns whether all that matter were given.
    """
    is_complete = True
    for number in range(plan.settings.known):
        own, now = state.known[series, number], work.known[series, number]
        if ahead == 0:
            now[FAST], now[SLOW] = own["fast"], own["slow"]
        value = given(state, known, series, row + ahead, number)
        if np.isnan(value):
            value, is_complete = now[SLOW], is_complete and not own["unit"]
        else:
            if own["is_continuous"] and own["unit"] and plan.settings.has_baseline:
                value = own["mean"] + clip(value - own["mean"], plan.tuning.known_clip_score * sqrt(own["variance"]))
            if own["count"] == 0:
                now[FAST], now[SLOW] = value, value
        now[VALUE] = value
        now[FAST] += (value - now[FAST]) * plan.settings.known_fast_gain
        now[SLOW] += (value - now[SLOW]) * plan.settings.known_slow_gain
    return is_complete


@inlined
def _listed(known: Floats, series: int, row: int, number: int) -> float:
    value = known[row, min(series, known.shape[1] - 1), number] if row < len(known) else np.nan
    return float(value if is_usable(value) else np.nan)


@inlined
def given(state: NetworkState, known: Floats, series: int, row: int, number: int) -> float:
    """A step's known value, or NaN. A flag that has only ever been 1 lists occasions, and is 0 between them."""
    own, value = state.known[series, number], _listed(known, series, row, number)
    return 0.0 if np.isnan(value) and own["count"] and not own["has_other_than_one"] else value


@inlined
def is_special(plan: Plan, state: NetworkState, calendar: Calendar, known: Floats, series: int, row: int) -> bool:
    """Whether a step is on or beside a holiday, or any of a series' known regressors has a rare value in it."""
    if calendar.holiday[row] > 0:
        return True
    for number in range(plan.settings.known):
        limit = plan.tuning.rare_known_score**2 * state.known[series, number]["variance"]
        if _distance_squared(state, known, series, row, number) > limit:
            return True
    return False


@inlined
def has_raised_flag(plan: Plan, state: NetworkState, known: Floats, series: int, row: int) -> bool:
    """Whether any of a series' known regressors has only two values, and has the less common one in a step."""
    any_raised = False
    for number in range(plan.settings.known):
        any_raised |= is_raised(state, known, series, row, number)
    return any_raised


@inlined
def is_raised(state: NetworkState, known: Floats, series: int, row: int, number: int) -> bool:
    """The same for one regressor."""
    own = state.known[series, number]
    return bool(not own["is_continuous"] and _distance_squared(state, known, series, row, number) > own["variance"])


@inlined
def _distance_squared(state: NetworkState, known: Floats, series: int, row: int, number: int) -> float:
    """The squared distance of a known value from its mean, or zero if none is given."""
    value = given(state, known, series, row, number)
    return 0.0 if np.isnan(value) else float((value - state.known[series, number]["mean"]) ** 2)


@subroutine
def record(plan: Plan, state: NetworkState, work: Workspace, known: Floats, series: int, row: int) -> None:
    """Add a step's values to the running statistics, once the series has had a reading."""
    if state.channels[series, 0]["count"] == 0:
        return
    load(plan, state, work, known, series, row, 0)
    for number in range(plan.settings.known):
        own, now = state.known[series, number], work.known[series, number]
        value, own["fast"], own["slow"] = now[VALUE], now[FAST], now[SLOW]
        if np.isnan(given(state, known, series, row, number)):
            continue
        if value != 1 and not np.isnan(_listed(known, series, row, number)):
            own["has_other_than_one"] = 1.0
        if value != own["last"] and not own["is_continuous"]:
            if value == own["other"] or own["variance"] == 0:
                own["last"], own["other"] = value, own["last"]
            else:
                own["is_continuous"] = 1.0
                if not own["unit"]:
                    own["last"] = own["other"] = 0.0
        own["count"] += 1
        gain, change = max(1 / own["count"], plan.tuning.known_gain), value - own["mean"]
        own["mean"] += change * gain
        own["variance"] = (1 - gain) * (own["variance"] + gain * change * change)
        if own["unit"] == 0 and not plan.settings.has_baseline:
            own["unit"] = abs(value)
        elif own["unit"] == 0 and own["count"] >= plan.tuning.known_after:
            own["centre"], own["unit"] = own["mean"], sqrt(own["variance"])


@inlined
def standardised(state: NetworkState, series: int, number: int, value: float) -> float:
    own = state.known[series, number]
    return float((value - own["centre"]) / own["unit"]) if own["unit"] else 0.0


@subroutine
def fill_basis(
    plan: Plan, state: NetworkState, work: Workspace, series: int, phase: float, sizes: tuple[int, int], row: Floats
) -> None:
    """Write the basis of each regressor in `work.known` into `row`.

    `sizes` are the number of basis functions and the number of copies of them. With three copies, the second and the
    third are multiplied by the cosine and the sine of the time of day.
    """
    functions, copies = sizes
    for number in range(plan.settings.known):
        own, now, first = state.known[series, number], work.known[series, number], number * functions * copies
        spacing = plan.tuning.hinge_spacing * sqrt(own["variance"])
        row[first] = standardised(state, series, number, now[VALUE])
        for hinge in range(4):
            row[first + 1 + hinge] = _hinge(own, now[VALUE], own["mean"] + (hinge - 1) * spacing)
        for copy in range((functions - 5) // 2):
            row[first + 5 + 2 * copy] = standardised(state, series, number, now[FAST + copy])
            row[first + 6 + 2 * copy] = _hinge(own, now[FAST + copy], own["mean"] + spacing / 2)
        if copies == 3:
            cosine, sine = cos(2 * pi * phase), sin(2 * pi * phase)
            for column in range(first, first + functions):
                row[column + functions], row[column + 2 * functions] = row[column] * cosine, row[column] * sine


@inlined
def _hinge(own: np.void, value: float, knot: float) -> float:
    """How far a value lies above a knot, in the regressor's unit. A flag has no use for that, and gets zero.

    If a flag comes to take other values, its hinges stay zero at its first two, so what was learned there still holds.
    """
    if not (own["unit"] and own["is_continuous"]):
        return 0.0
    excess = max(value - knot, 0.0)
    if own["last"] != own["other"]:
        at_last, at_other = max(own["last"] - knot, 0.0), max(own["other"] - knot, 0.0)
        excess -= at_last + (at_other - at_last) * (value - own["last"]) / (own["other"] - own["last"])
    return float(excess / own["unit"])


@inlined
def drift_share(state: NetworkState, series: int) -> float:
    """A factor on the drift of the coefficients, for regressors that have come to vary by far more than their unit."""
    share = 1.0
    for number in range(state.known.shape[1]):
        own = state.known[series, number]
        if own["unit"]:
            share = min(share, own["unit"] ** 2 / own["variance"])
    return share
