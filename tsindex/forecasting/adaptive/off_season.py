"""Forecasts a series that rests at zero for part of each year, such as a product that is sold only in summer.

Months of zeros give the weight to the members that repeat the latest readings. Nor can `anniversaries` serve, since it
measures departures from a level, and such a series has none. So each week of the year keeps its mean reading in the
last two years. The average moves to a forecast from those, at each horizon where that has done better for about a year.

Sizes here are in additive units, but measured from a reading of zero and without the effects of known regressors.
"""

from math import asinh, floor, sinh, sqrt

import numpy as np

from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive import weights
from tsindex.forecasting.adaptive.baseline import clip
from tsindex.forecasting.adaptive.calendar import DATES, FIRST_HOLIDAY, Calendar
from tsindex.forecasting.adaptive.members import ADDITIVE, MemberArrays
from tsindex.forecasting.adaptive.state import NetworkArrays
from tsindex.forecasting.adaptive.support import is_small_count

# A week's mean is kept in one byte, on a logarithmic scale that is good to 3%. A code of zero means an unseen week.
_CODE_UNIT, _SMALL_SIZE, _LARGEST_CODE = 18.0, 0.05, 255.0
# Earlier years are not used once this many days have contradicted them. A week's mean blurs a season's end by fewer.
_CONTRARY_DAYS = 7.0


@inlined
def lift(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int, scored: int, centre: float
) -> float:
    """What to add to the average of a step, whose known effects are in the workspace."""
    if not _applies(network, arrays, series):
        return 0.0
    own = arrays[1].off_seasons[series, 0]
    share = min(arrays[1].off_season_advantage[series, scored, 0] / network[0].tuning.off_season_advantage - 1, 1.0)
    is_contradicted = own["contrary_days"] >= _CONTRARY_DAYS
    if not (share > 0 and _has_rested_twice(arrays, series)) or is_contradicted:
        return 0.0
    prior = _deviation_in_units(network, arrays, series)
    size = _usual_size(arrays, calendar, series, row) * (own["actual"] + prior) / (own["expected"] + prior)
    gap = _reading_of(arrays, series, size) - centre
    return float(share * gap) if np.isfinite(gap) else 0.0


@inlined
def judge(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int, scored: int, centre: float
) -> None:
    """Compare earlier years with the average's forecast of this step. This year's ratio was not known by then."""
    if not _applies(network, arrays, series):
        return
    (plan, network_state, network_work), (members, state, _) = network, arrays
    reading, deviation = network_work.current[series]["reading"], _deviation(network, series)
    own = _reading_of(arrays, series, _usual_size(arrays, calendar, series, row))
    is_count = is_small_count(plan.tuning, network_state, series)
    saved = weights.loss_of((reading - centre) / deviation, is_count)
    saved -= weights.loss_of((reading - own) / deviation, is_count)
    if np.isfinite(saved):
        advantage = state.off_season_advantage[series, scored]
        gain = min(members.horizons[scored]["stride"] * members.days_in_step / DATES, 1.0)
        advantage[0] += (clip(saved, plan.tuning.max_loss) - advantage[0]) * gain


@inlined
def record(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int, reading: float
) -> None:
    """Learn from a reading, which stands for every date in its step. The workspace must hold its known effects."""
    members, state, work = arrays
    tuning, own, days = network[0].tuning, state.off_seasons[series, 0], members.days_in_step
    if calendar.holiday[row] >= FIRST_HOLIDAY:
        return
    size = reading / state.transforms[series, ADDITIVE]["unit"] - work.known_effects[ADDITIVE]
    size = min(max(size, 0.0), _decode(_LARGEST_CODE))
    expected, gain = _usual_size(arrays, calendar, series, row), tuning.off_season_ratio_gain * days
    if not np.isnan(expected):
        own["actual"] += (size - own["actual"]) * gain
        own["expected"] += (expected - own["expected"]) * gain
        _count_contrary_days(own, size, expected, _deviation_in_units(network, arrays, series), days)
    sizes, weekday = state.weekday_sizes[series], calendar.kind[row]
    if weekday < len(sizes):
        sizes[weekday] += (size - sizes[weekday]) * tuning.off_season_weekday_gain
    for day in range(days):
        week = _week_of(arrays, calendar, row, day)
        if week != own["week"] and own["days"]:
            codes = state.week_sizes[series, int(own["week"])]
            code = 1 + floor(_CODE_UNIT * asinh(own["sum"] / own["days"] / _SMALL_SIZE) + 0.5)
            codes[1], codes[0] = codes[0], min(code, _LARGEST_CODE)
            own["sum"], own["days"] = 0.0, 0.0
        own["week"] = week
        own["sum"] += size
        own["days"] += 1


@inlined
def is_off_season(network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int) -> bool:
    """Whether a series may have an off season, and was zero throughout this week of last year."""
    if not _applies(network, arrays, series):
        return False
    return bool(arrays[1].week_sizes[series, _week_of(arrays, calendar, row, 0), 0] == 1)


@inlined
def _count_contrary_days(own: np.void, size: float, expected: float, deviation: float, days: int) -> None:
    """Follow a season that runs on or is cut short, which no ratio to earlier years can describe."""
    if size > deviation / 2 and expected < size / 10:
        change = float(days)
    elif size == 0 and expected > deviation / 2:  # A season's start may be late by twice as long.
        change = days / 2
    elif size > 0 and expected > deviation / 2:
        change = -own["contrary_days"]
    else:
        change = -days / 2
    own["contrary_days"] = min(max(own["contrary_days"] + change, 0.0), 2 * _CONTRARY_DAYS)


@inlined
def _applies(network: NetworkArrays, arrays: MemberArrays, series: int) -> bool:
    """Whether a series has come back from weeks of zeros, and is not now overdue."""
    plan, state, _ = network
    days, longest = arrays[0].days_in_step, state.zeros[series]["longest_run"]
    run = state.series[series]["repeats"] if state.channels[series, 0]["last_reading"] == 0 else 0.0
    is_overdue = (run - longest) * days >= plan.tuning.late_season_days
    return bool(longest * days >= plan.tuning.off_season_days and not is_overdue and _deviation(network, series) > 0)


@inlined
def _has_rested_twice(arrays: MemberArrays, series: int) -> bool:
    """Whether some week was zero in both years. A single outage is no off season."""
    codes, has_rested = arrays[1].week_sizes[series], False
    for week in range(len(codes)):
        has_rested |= codes[week, 0] == 1 and codes[week, 1] == 1
    return has_rested


@inlined
def _usual_size(arrays: MemberArrays, calendar: Calendar, series: int, row: int) -> float:
    """A step's size by earlier years and its weekday. It is NaN on a holiday, and in a week that has not been seen."""
    members, state, _ = arrays
    size = 0.0
    for day in range(members.days_in_step):
        codes = state.week_sizes[series, _week_of(arrays, calendar, row, day)]
        if codes[0] == 0 or calendar.holiday[row] >= FIRST_HOLIDAY:
            return np.nan
        size += (_decode(float(codes[0])) + _decode(float(codes[1] or codes[0]))) / 2 / members.days_in_step
    sizes, total = state.weekday_sizes[series], 0.0
    for weekday in range(len(sizes)):
        total += sizes[weekday]
    if total > 0 and calendar.kind[row] < len(sizes):
        size *= sizes[calendar.kind[row]] / total * len(sizes)
    return size


@inlined
def _week_of(arrays: MemberArrays, calendar: Calendar, row: int, day: int) -> int:
    """The week of the year of one of a step's days."""
    date = (calendar.date[row] - arrays[0].days_in_step // 2 + day) % DATES
    return int(date * arrays[1].week_sizes.shape[1] // DATES)


@inlined
def _decode(code: float) -> float:
    return _SMALL_SIZE * sinh((code - 1) / _CODE_UNIT)


@inlined
def _reading_of(arrays: MemberArrays, series: int, size: float) -> float:
    _, state, work = arrays
    return float((size + work.known_effects[ADDITIVE]) * state.transforms[series, ADDITIVE]["unit"])


@inlined
def _deviation(network: NetworkArrays, series: int) -> float:
    return sqrt(network[1].channels[series, 0]["long_variance"])


@inlined
def _deviation_in_units(network: NetworkArrays, arrays: MemberArrays, series: int) -> float:
    return float(_deviation(network, series) / abs(arrays[1].transforms[series, ADDITIVE]["unit"]))
