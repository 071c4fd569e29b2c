"""The baseline that the regressions work from: a seasonal profile, or a running level, moved along a trend.

A profile averages earlier cycles, so on a trending series it is behind by the slope times its mean age. That slope
is regressed from the residuals, and is used only so far as it explains them.
"""

from math import exp, floor
from typing import NamedTuple

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.jit import inlined, part
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.work import TAPS

MOST_COUNTED = 250
LEVEL_GAIN = 0.1
# How much a step teaches the regressions when its own type of day has no profile yet.
BORROWED_TRUST = 0.2
# Where nothing was ever read, the deviation grows by the profile's own this often in a cycle, up to so many times it.
UNSEEN_RATE, MOST_UNSEEN = 24.0, 3.0
# A window of the day may be flat by chance, so a never negative series is taken to vary by this share of its level.
LEAST_SWING = 0.125
# A gap shorter than this share of a cycle has less room for surprises.
LONG_GAP = 0.25


class Moment(NamedTuple):
    """A step's place in the profile. `time` counts cycles, or steps where there are no seasons."""

    slot: int
    kind: int
    cycle: int
    time: float


class Baseline(NamedTuple):
    """`gap` leads to the profile of all days, and `detail` to the unsmoothed one. `age` is in units of time."""

    base: float
    gap: float
    detail: float
    age: float
    trust: float
    seasonal: bool


@part
def locate(plan: Plan, calendar: Calendar, row: int, step: int, taps: Floats) -> Moment:
    """Also sets the smoothing weights of the slots around the moment's."""
    rules = plan.rules
    if rules.slots == 0:
        return Moment(0, 0, 0, float(step))
    position = calendar.phase[row] * rules.slots
    slot = min(floor(position), rules.slots - 1)
    for tap in range(TAPS):
        distance = (slot + tap - TAPS // 2 + 0.5 - position) / max(rules.smoothing, 0.01)
        if tap == TAPS // 2 and rules.smoothing < 1:
            taps[tap] = 1.0
        else:
            taps[tap] = exp(-0.5 * distance**2) if abs(distance) < 3 else 0.0
    return Moment(slot, calendar.kind[row], calendar.cycle[row], calendar.cycle[row] + calendar.phase[row])


@inlined
def slope(state: State, series: int) -> float:
    own = state.series[series]
    if own["trend_age"] * own["trend_residual"] <= 0:
        return 0.0
    estimate = own["trend_cross"] / own["trend_age"]
    explained = estimate * own["trend_cross"] / own["trend_residual"]
    chance = 2 / (state.channels[series, 0]["count"] - 1)
    return float(estimate * min(max((explained - 0.2 - chance) / 0.3, 0.0), 1.0))


@inlined
def _smoothed(state: State, series: int, channel: int, row: int, slot: int, taps: Floats) -> tuple[float, float]:
    total = mass = 0.0
    for near in range(max(slot - TAPS // 2, 0), min(slot + TAPS // 2 + 1, state.profile.shape[3])):
        weight = taps[near - slot + TAPS // 2] * state.profile_count[series, channel, row, near]
        total += weight * state.profile[series, channel, row, near]
        mass += weight
    return total / mass if mass else 0.0, mass


@inlined
def _age(state: State, series: int, row: int, at: Moment) -> float:
    dated, slots = state.profile_cycle.shape[2], state.profile.shape[3]
    sector = at.slot * dated // slots
    if state.profile_count[series, 0, row, _dated_slot(sector, dated, slots)] == 0:
        return 0.0
    return float(at.cycle - state.profile_cycle[series, row, sector])


@inlined
def _dated_slot(sector: int, dated: int, slots: int) -> int:
    """The slot in the middle of one of the `dated` sectors of a cycle, whose date serves the whole sector."""
    return (2 * sector + 1) * slots // (2 * dated)


@part
def _slots_unseen(state: State, series: int, channel: int, at: Moment) -> int:
    """How far back the profile ends. Zero if it has this slot, or if the running level is more recent than its end."""
    own, every, slots = state.series[series], state.profile.shape[2] - 1, state.profile.shape[3]
    if not own["seasoned"]:
        return 0
    for back in range(slots):
        if back > (at.time - own["level_time"]) * slots + 0.5:
            break
        if state.profile_count[series, channel, every, (at.slot - back) % slots]:
            return back
    return 0


@inlined
def unseen_variance(state: State, series: int, at: Moment) -> float:
    """A profile that is held past its end may be wrong by as much as it varies elsewhere, and more as time passes.

    The series may err in this way together or apart, so a forecast has this variance once in each form.
    """
    back, channel = _slots_unseen(state, series, 0, at), state.channels[series, 0]
    if back == 0:
        return 0.0
    every, slots, length = state.profile.shape[2] - 1, state.profile.shape[3], back
    first = at.slot - back + 1
    while length < LONG_GAP * slots and not state.profile_count[series, 0, every, (first + length) % slots]:
        length += 1
    times = min(back * min(UNSEEN_RATE / slots, 1.0), MOST_UNSEEN) ** 2 * min(length / (LONG_GAP * slots), 1.0)
    least = 0.0 if state.series[series]["negative"] else LEAST_SWING * state.series[series]["typical"]
    return float(times * max(channel["spread"] - channel["scale"] ** 2, least**2))


@inlined
def baseline(plan: Plan, state: State, series: int, channel: int, at: Moment, taps: Floats) -> Baseline:
    trend = slope(state, series) if channel == 0 else 0.0
    every = len(plan.stand_in)
    overall, mass = _smoothed(state, series, channel, every, at.slot, taps)
    if not mass > 0:
        back = _slots_unseen(state, series, channel, at)
        if back:  # The gap keeps the latest type of day, so that midnight brings no jump either.
            slot = (at.slot - back) % state.profile.shape[3]
            cycle = at.cycle - 1 if slot > at.slot else at.cycle
            age = _age(state, series, every, Moment(slot, at.kind, cycle, at.time))
            gap = state.series[series]["last_gap"] if channel == 0 else 0.0
            held = state.profile[series, channel, every, slot] + trend * age - gap
            return Baseline(held, gap, 0.0, age, BORROWED_TRUST, True)
        age = at.time - state.series[series]["level_time"]
        trust = BORROWED_TRUST if state.series[series]["seasoned"] else 1.0
        return Baseline(state.channels[series, channel]["level"] + trend * age, 0.0, 0.0, age, trust, False)
    row, value = every, overall
    for attempt in range(2):
        candidate = plan.stand_in[at.kind] if attempt else at.kind
        typed, mass = _smoothed(state, series, channel, candidate, at.slot, taps)
        if mass > 0:
            row, value = candidate, typed
            break
    age, detail = _age(state, series, row, at), 0.0
    if state.profile_count[series, channel, row, at.slot]:
        detail = state.profile[series, channel, row, at.slot] - value
    gap = overall - value + trend * (_age(state, series, every, at) - age)
    return Baseline(value + trend * age, gap, detail, age, 1.0 if row == at.kind else BORROWED_TRUST, True)


@inlined
def note_reading(state: State, series: int, channel: int, slot: int, value: float) -> None:
    count = min(state.today_count[series, channel, slot] + 1, MOST_COUNTED)
    state.today_count[series, channel, slot] = count
    state.today[series, channel, slot] += (value - state.today[series, channel, slot]) / count


@part
def close_cycle(plan: Plan, state: State, at: Moment) -> None:
    """Folds the day into the profiles of its type and of all days."""
    decay, dated = plan.rules.profile_decay, state.profile_cycle.shape[2]
    count, channels, slots = state.today.shape
    for series in range(count):
        for channel in range(channels):
            for slot in range(slots):
                if state.today_count[series, channel, slot] == 0:
                    continue
                sector = slot * dated // slots
                for row in (at.kind, len(plan.stand_in)):
                    # Past this count the older cycles weigh next to nothing.
                    seen = min(state.profile_count[series, channel, row, slot] + 1, 40)
                    gain = (1 - decay) / (1 - decay**seen)
                    change = state.today[series, channel, slot] - state.profile[series, channel, row, slot]
                    state.profile[series, channel, row, slot] += gain * change
                    state.profile_count[series, channel, row, slot] = seen
                    if channel == 0 and slot == _dated_slot(sector, dated, slots):
                        age = at.cycle - state.profile_cycle[series, row, sector]
                        state.profile_cycle[series, row, sector] += gain * age
                state.today[series, channel, slot], state.today_count[series, channel, slot] = 0, 0
