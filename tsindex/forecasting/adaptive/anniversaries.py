"""Forecasts what happened on the same date in earlier years, for features too sharp for the yearly harmonics.

Each date keeps how far its last three readings departed from their *usual* values, which are a slow level plus the
effects of the weekday and of known regressors. The forecast is the usual value moved by the median of the three, so
that an outlier in one year does not come back.

Over a whole year that is a noisy forecast, which would get no weight in the average. So it is judged separately at each
time of year, and moves the average only where it has done better than the average before. It is the last member.

A holiday that keeps its date comes too seldom to be judged so, and is known to recur. There the average is only kept
within what the last two years suggest. Holidays that move are left to the structural DLMs.
"""

from math import copysign, floor, log, sqrt

import numpy as np

from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive.baseline import clip
from tsindex.forecasting.adaptive.calendar import DATES, FIRST_HOLIDAY, FIXED_YEARS, Calendar
from tsindex.forecasting.adaptive.members import (
    ADDITIVE,
    DYNAMIC_COLUMNS,
    NORMAL_DOF,
    UNSEEN,
    MemberArrays,
    MemberState,
    from_units,
    to_units,
)
from tsindex.forecasting.adaptive.state import NetworkArrays
from tsindex.forecasting.adaptive.structural import usual_value_of_holiday
from tsindex.forecasting.adaptive.support import is_small_count

# A departure is kept in one byte, as this many times its signed square root. That gives a peak to within 2%, up to 26
# times the usual value.
_CODE_UNIT, _LARGEST_CODE = 25.0, 127.0


@inlined
def forecast(network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int) -> float:
    """The forecast of a step in additive units and without its known effects, or NaN if there is none."""
    if calendar.holiday[row] >= FIRST_HOLIDAY:
        return np.nan
    state = arrays[1]
    usual, unit = _usual(network, arrays, calendar, series, row)
    departure = _typical_departure(state, series, calendar.date[row]) + state.anniversaries[series]["excess"]
    return float(usual + unit * departure)


@inlined
def lift(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int, centre: float
) -> float:
    """What to add to the average of a step, whose members' finished forecasts are in the workspace."""
    members, state, work = arrays
    # A date that has been seen only once may hold an outlier. Its forecast is judged, but never used.
    if not members.days_in_step or state.date_departures[series, calendar.date[row], 1] == UNSEEN:
        return 0.0
    if calendar.holiday_years[row] == FIXED_YEARS:
        return _proposal(network, state, series, _holiday_gap(network, arrays, calendar, series, row, centre))
    before, after, fraction = _weeks_around(state, calendar.date[row])
    evidence = (1 - fraction) * state.date_evidence[series, before] + fraction * state.date_evidence[series, after]
    share = min(evidence / network[0].tuning.anniversary_evidence - 1, 1.0)
    return share * _proposal(network, state, series, work.forecasts[-1] - centre) if share > 0 else 0.0


@inlined
def _holiday_gap(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int, centre: float
) -> float:
    """How far it is from the average to the range of values that a holiday's last two departures give.

    Each is applied to the usual value, and to the additive DLM's in case the slow level is behind. A holiday may also
    be the same on any day of the week, so that a quiet Sunday already holds some or all of its effect.
    """
    members, state, work = arrays
    usual, unit = _usual(network, arrays, calendar, series, row)
    if np.isnan(unit):
        return 0.0
    zero, scale = to_units(state, series, ADDITIVE, 0.0), _scale(network, state, series)
    latest = usual
    if members.holiday_share_column >= 0:
        latest = zero + usual_value_of_holiday(members, state, series, ADDITIVE, calendar.design[row])
    level, low, high = state.anniversaries[series]["level"], np.inf, -np.inf
    for year in range(FIXED_YEARS - 1):
        departure = _decode(float(state.date_departures[series, calendar.date[row], year]))
        as_share, on_any_day = usual + unit * departure, level + (abs(level - zero) + scale) * departure
        on_any_day = min(max(on_any_day, min(as_share, usual)), max(as_share, usual))
        for value in as_share, on_any_day, latest + (abs(latest - zero) + scale) * departure:
            finished = from_units(state, series, ADDITIVE, value + work.known_effects[ADDITIVE])
            low, high = min(low, finished), max(high, finished)
    return min(max(centre, low), high) - centre


@inlined
def judge(network: NetworkArrays, arrays: MemberArrays, date: int, series: int, centre: float, own: float) -> None:
    """Add to the evidence at a time of year the log Bayes factor of this member's `own` forecast over the average."""
    plan, network_state, network_work = network
    members, state, _ = arrays
    tuning, scale = plan.tuning, network_state.channels[series, 0]["scale"]
    error, proposal = network_work.current[series]["reading"] - centre, _proposal(network, state, series, own - centre)
    if np.isnan(error) or proposal == 0 or not scale > 0:
        return
    # Under a Student-t, an outlier that both have missed favours neither. Small counts need a mean, and so a normal.
    dof = NORMAL_DOF if is_small_count(tuning, network_state, series) else tuning.structural_dof
    ratio = (dof + (error / scale) ** 2) / (dof + ((error - proposal) / scale) ** 2)
    log_factor = clip((dof + 1) / 2 * log(ratio), tuning.max_anniversary_evidence)
    before, after, fraction = _weeks_around(state, date)
    evidence = state.date_evidence[series]
    forgetting = tuning.anniversary_forgetting * members.days_in_step * len(evidence) / DATES
    for week, share in (before, 1 - fraction), (after, fraction):
        total = evidence[week] * (1 - forgetting * share) + share * log_factor
        evidence[week] = min(max(total, -tuning.anniversary_evidence), tuning.max_anniversary_evidence)


@inlined
def record(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int, reading: float
) -> None:
    """Learn from a reading, which stands for every date in its step. The workspace must hold its known effects."""
    members, state, work = arrays
    tuning, own, date, days = network[0].tuning, state.anniversaries[series], calendar.date[row], members.days_in_step
    usual, unit = _usual(network, arrays, calendar, series, row)
    scale = _scale(network, state, series)
    if not (unit > 0 and scale > 0):
        return
    error = to_units(state, series, ADDITIVE, reading) - work.known_effects[ADDITIVE] - usual
    limit, typical = tuning.anniversary_clip * scale, _typical_departure(state, series, date)
    # A break leaves the level and the excess. They are still right if it passes, and are changed to match if it lasts.
    is_ordinary = not network[1].breaks[series]["length"]
    if is_ordinary:
        own["count"] += 1
        own["level"] += clip(error, limit) * max(1 / own["count"], tuning.anniversary_level_gain * sqrt(days))
    if not np.isnan(typical):
        surprise, gain = error - unit * (typical + own["excess"]), tuning.anniversary_excess_gain
        own["excess"] += clip(surprise, 2 * limit) / unit * gain * is_ordinary
        own["misfit"] += (min(abs(surprise) / scale, 2 * tuning.max_anniversary_misfit) - own["misfit"]) * gain
    code = floor(clip(copysign(_CODE_UNIT * sqrt(abs(error) / unit), error), _LARGEST_CODE) + 0.5)
    for day in range(date - days // 2, date - days // 2 + days):
        codes = state.date_departures[series, day % DATES]
        codes[2], codes[1], codes[0] = codes[1], codes[0], code


@inlined
def _usual(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int
) -> tuple[float, float]:
    """A step's usual value without its known effects, and the unit of its departure. Both are in additive units.

    The unit is NaN on a holiday that moves, and on a day of the week when the series is nearly closed.
    """
    members, state, _ = arrays
    usual = level = state.anniversaries[series]["level"]
    for column in members.weekday_columns:
        usual += calendar.design[row, column - DYNAMIC_COLUMNS] * state.structural_mean[series, ADDITIVE, column]
    zero = to_units(state, series, ADDITIVE, 0.0)
    is_closed = abs(usual - zero) < network[0].tuning.closed_day_share * abs(level - zero)
    if is_closed or (calendar.holiday[row] >= FIRST_HOLIDAY and not calendar.holiday_years[row]):
        return usual, np.nan
    return usual, abs(usual - zero) + _scale(network, state, series)


@inlined
def _scale(network: NetworkArrays, state: MemberState, series: int) -> float:
    """The scale of the residuals from the baseline, in additive units."""
    return float(network[1].channels[series, 0]["scale"] / abs(state.transforms[series, ADDITIVE]["unit"]))


@inlined
def _typical_departure(state: MemberState, series: int, date: int) -> float:
    """The median of a date's departures, or NaN if it has none. With two, the third is taken to be zero."""
    codes = state.date_departures[series, date]
    if codes[0] == UNSEEN:
        return np.nan
    first = float(codes[0])
    second = first if codes[1] == UNSEEN else float(codes[1])
    third = 0.0 if codes[2] == UNSEEN else float(codes[2])
    return _decode(max(min(first, second), min(max(first, second), third)))


@inlined
def _decode(code: float) -> float:
    return code * abs(code) / _CODE_UNIT**2


@inlined
def _weeks_around(state: MemberState, date: int) -> tuple[int, int, float]:
    """The two weeks whose evidence a date shares, and its share in the second."""
    weeks = state.date_evidence.shape[1]
    place = date * weeks / DATES
    return int(place), (int(place) + 1) % weeks, place - floor(place)


@inlined
def _proposal(network: NetworkArrays, state: MemberState, series: int, gap: float) -> float:
    """How much of the gap between this member's forecast and the average is more than noise."""
    tuning = network[0].tuning
    if not 0 < abs(gap) < np.inf or state.anniversaries[series]["misfit"] > tuning.max_anniversary_misfit:
        return 0.0
    noise = tuning.anniversary_score * network[1].channels[series, 0]["scale"]
    return float(gap / (1 + (noise / gap) ** 2))
