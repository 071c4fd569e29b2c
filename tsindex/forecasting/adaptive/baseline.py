"""The baseline that the regressions start from, and the running statistics of the residuals from it.

The baseline is a seasonal profile: for each type of day and each slot, a weighted average of earlier cycles. Where
there is no profile it is a running level. Either one averages the past, so on a trending series it is behind by the
slope times its mean age. That slope is estimated from the residuals, and is used only so far as it explains them.
"""

from math import exp, floor, sqrt
from typing import NamedTuple

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined, stage, subroutine
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.state import KERNEL_SLOTS, NetworkState, Plan, Workspace
from tsindex.forecasting.adaptive.terms import FAST_AVERAGE, FIRST_LAG, SLOW_AVERAGE
from tsindex.forecasting.adaptive.tuning import Tuning

# The count of a slot's readings in one cycle must fit in a byte.
_MAX_SLOT_READINGS = 250


class SeasonalTime(NamedTuple):
    """A step's place in the profile. `time` is in cycles, or in steps for a model with no seasons."""

    slot: int
    kind: int
    cycle: int
    time: float


class BaselineValue(NamedTuple):
    value: float
    pooled_contrast: float  # The profile of all days, less the value.
    unsmoothed_contrast: float  # The profile before smoothing, less the value.
    age: float  # The mean age of the readings behind it, in the unit of `SeasonalTime.time`.
    weight: float  # 1, or less if the profile is borrowed from another type of day or time.
    seasonal: bool


@inlined
def is_usable(reading: float) -> bool:
    """NaN and infinity are missing, and so is anything too large for the float32 profiles."""
    return abs(reading) < 1e37


@inlined
def clip(value: float, bound: float) -> float:
    return min(max(value, -bound), bound)


@subroutine
def locate(plan: Plan, calendar: Calendar, row: int, step: int, kernel_weights: Floats) -> SeasonalTime:
    """Find a calendar row's place in the profile, and set the smoothing weights of the slots around it."""
    settings = plan.settings
    if settings.slots == 0:
        return SeasonalTime(0, 0, 0, float(step))
    position = calendar.phase[row] * settings.slots
    slot = min(floor(position), settings.slots - 1)
    for tap in range(KERNEL_SLOTS):
        distance = (slot + tap - KERNEL_SLOTS // 2 + 0.5 - position) / max(settings.smoothing, 0.01)
        if tap == KERNEL_SLOTS // 2 and settings.smoothing < 1:
            kernel_weights[tap] = 1.0
        else:
            kernel_weights[tap] = exp(-0.5 * distance**2) if abs(distance) < 3 else 0.0
    return SeasonalTime(slot, calendar.kind[row], calendar.cycle[row], calendar.cycle[row] + calendar.phase[row])


@inlined
def baseline_at(
    plan: Plan, state: NetworkState, series: int, channel: int, at: SeasonalTime, kernel_weights: Floats
) -> BaselineValue:
    """The profile of this type of day if it has been seen, else that of its fallback, else that of all days."""
    if not plan.settings.has_baseline:
        return BaselineValue(0.0, 0.0, 0.0, 0.0, 1.0, False)
    slope = trend_slope(plan.tuning, state, series) if channel == 0 else 0.0
    all_days = len(plan.fallbacks)
    pooled, mass = _smoothed_profile(state, series, channel, all_days, at.slot, kernel_weights)
    if not mass > 0:
        return _baseline_without_profile(plan.tuning, state, series, channel, at, slope)
    kind, value = all_days, pooled
    for attempt in range(2):
        candidate = plan.fallbacks[at.kind] if attempt else at.kind
        smoothed, mass = _smoothed_profile(state, series, channel, candidate, at.slot, kernel_weights)
        if mass > 0:
            kind, value = candidate, smoothed
            break
    age, unsmoothed = _profile_age(state, series, kind, at), 0.0
    if state.profile_count[series, channel, kind, at.slot]:
        unsmoothed = state.profile[series, channel, kind, at.slot] - value
    to_pooled = pooled - value + slope * (_profile_age(state, series, all_days, at) - age)
    weight = 1.0 if kind == at.kind else plan.tuning.borrowed_weight
    return BaselineValue(value + slope * age, to_pooled, unsmoothed, age, weight, True)


@inlined
def _baseline_without_profile(
    tuning: Tuning, state: NetworkState, series: int, channel: int, at: SeasonalTime, slope: float
) -> BaselineValue:
    """At a slot that has never had a reading, hold the profile's last value, or else use the running level."""
    own, all_days = state.series[series], state.profile.shape[2] - 1
    back = _slots_since_profile(state, series, channel, at)
    if back:
        slot = (at.slot - back) % state.profile.shape[3]
        cycle = at.cycle - 1 if slot > at.slot else at.cycle
        age = _profile_age(state, series, all_days, SeasonalTime(slot, at.kind, cycle, at.time))
        # Keeping the last contrast keeps the last type of day, so that the forecast does not jump at midnight.
        to_pooled = own["last_pooled_contrast"] if channel == 0 else 0.0
        held = state.profile[series, channel, all_days, slot] + slope * age - to_pooled
        return BaselineValue(held, to_pooled, 0.0, age, tuning.borrowed_weight, True)
    age = at.time - own["level_time"]
    weight = tuning.borrowed_weight if own["has_profile"] else 1.0
    return BaselineValue(state.channels[series, channel]["level"] + slope * age, 0.0, 0.0, age, weight, False)


@inlined
def trend_slope(tuning: Tuning, state: NetworkState, series: int) -> float:
    """The trend's slope, shrunk towards zero by how little of the residuals it explains."""
    own = state.series[series]
    if own["trend_xx"] * own["trend_yy"] <= 0:
        return 0.0
    estimate = own["trend_xy"] / own["trend_xx"]
    explained = estimate * own["trend_xy"] / own["trend_yy"]
    by_chance = 2 / (state.channels[series, 0]["count"] - 1)
    share = (explained - tuning.trend_min_explained - by_chance) / tuning.trend_ramp
    return float(estimate * min(max(share, 0.0), 1.0))


@inlined
def _smoothed_profile(
    state: NetworkState, series: int, channel: int, kind: int, slot: int, kernel_weights: Floats
) -> tuple[float, float]:
    """The kernel average of a profile around a slot, and the total weight of the readings in it."""
    total = mass = 0.0
    for other in range(max(slot - KERNEL_SLOTS // 2, 0), min(slot + KERNEL_SLOTS // 2 + 1, state.profile.shape[3])):
        weight = kernel_weights[other - slot + KERNEL_SLOTS // 2] * state.profile_count[series, channel, kind, other]
        total += weight * state.profile[series, channel, kind, other]
        mass += weight
    return total / mass if mass else 0.0, mass


@inlined
def _profile_age(state: NetworkState, series: int, kind: int, at: SeasonalTime) -> float:
    """The mean age, in cycles, of the readings in the profile at a slot."""
    sectors, slots = state.profile_cycle.shape[2], state.profile.shape[3]
    sector = at.slot * sectors // slots
    if state.profile_count[series, 0, kind, _middle_slot(sector, sectors, slots)] == 0:
        return 0.0
    return float(at.cycle - state.profile_cycle[series, kind, sector])


@inlined
def _middle_slot(sector: int, sectors: int, slots: int) -> int:
    """The slot in the middle of a sector of the cycle. The mean date of its readings serves the whole sector."""
    return (2 * sector + 1) * slots // (2 * sectors)


@subroutine
def _slots_since_profile(state: NetworkState, series: int, channel: int, at: SeasonalTime) -> int:
    """How many slots back the profile ends. It is zero if it has this slot, or if the running level is more recent."""
    own, all_days, slots = state.series[series], state.profile.shape[2] - 1, state.profile.shape[3]
    if not own["has_profile"]:
        return 0
    for back in range(slots):
        if back > (at.time - own["level_time"]) * slots + 0.5:
            break
        if state.profile_count[series, channel, all_days, (at.slot - back) % slots]:
            return back
    return 0


@inlined
def extrapolation_variance(tuning: Tuning, state: NetworkState, series: int, at: SeasonalTime) -> float:
    """The variance due to holding a profile past its end, at a time of day that has never had a reading.

    The held value may be wrong by as much as the profile varies elsewhere, and by more as time passes. The series may
    all be wrong together or each in its own way, so a forecast includes this variance once in each form.
    """
    back, own, channel = _slots_since_profile(state, series, 0, at), state.series[series], state.channels[series, 0]
    if back == 0:
        return 0.0
    all_days, slots, gap = state.profile.shape[2] - 1, state.profile.shape[3], back
    first, long_gap = at.slot - back + 1, tuning.long_gap * slots
    while gap < long_gap and not state.profile_count[series, 0, all_days, (first + gap) % slots]:
        gap += 1
    factor = min(back * min(tuning.unseen_rate / slots, 1.0), tuning.max_unseen) ** 2 * min(gap / long_gap, 1.0)
    least = 0.0 if own["has_been_negative"] else tuning.min_unseen_share * own["typical_level"]
    return float(factor * max(channel["long_variance"] - channel["scale"] ** 2, least**2))


@inlined
def relative_level(tuning: Tuning, state: NetworkState, series: int, value: float) -> float:
    """A value as a share of the series' typical level. It is 1 for a series that has no natural zero."""
    own = state.series[series]
    if own["has_been_negative"] or not own["typical_level"] > 0:
        return 1.0
    return float(max((state.channels[series, 0]["offset"] + value) / own["typical_level"], tuning.min_relative_level))


@inlined
def variance_law(tuning: Tuning, state: NetworkState, series: int, value: float) -> float:
    """The factor k on the observation variance when the series is expected to have this value."""
    factor = relative_level(tuning, state, series, value) ** state.series[series]["power"]
    return float(min(factor, tuning.max_variance_law))


@inlined
def level_shift(tuning: Tuning, state: NetworkState, series: int, baseline: float) -> float:
    """The monitor's shift of the baseline. A fall is in proportion to the baseline, as the loss of a lane is."""
    own = state.series[series]
    if own["shift"] < 0:
        return float(own["shift"] * relative_level(tuning, state, series, baseline) / own["shift_level"])
    return float(own["shift"])


@inlined
def plausible_size(tuning: Tuning, state: NetworkState, series: int) -> float:
    """A bound on the values that a plain DLM feeds back into its own lags, whose coefficients may be explosive."""
    channel = state.channels[series, 0]
    return float(abs(channel["last_reading"]) + tuning.absurd_score * sqrt(channel["long_variance"]))


@inlined
def record_target(plan: Plan, state: NetworkState, work: Workspace, series: int, at: SeasonalTime) -> bool:
    """Add the step's value, or its nowcast, to the lags, the running statistics and the current cycle.

    Returns whether this was the series' first reading to be compared with a profile.
    """
    now, channel, features = work.current[series], state.channels[series, 0], state.features[series, 0]
    own, tuning, was_read = state.series[series], plan.tuning, not np.isnan(now["accepted"])
    if not was_read and channel["count"] == 0:
        return False
    if now["renews_slot"]:
        _renew_slot(state, series, at, now["value"] - now["shift"])
    baseline = baseline_at(plan, state, series, 0, at, work.kernel_weights)
    residual = now["value"] - baseline.value - now["shift"]
    own["last_baseline"], own["last_pooled_contrast"] = baseline.value, baseline.pooled_contrast
    gain = tuning.fast_gain if baseline.seasonal and own["has_profile"] else 1.0
    own["mean_baseline"] += (baseline.value - own["mean_baseline"]) * gain
    if state.breaks[series]["length"] and baseline.seasonal and baseline.weight == 1:
        # The profile gets what was expected, since a slot that missed a cycle would fall behind a trend.
        _add_to_cycle(state, series, 0, at.slot, baseline.value + state.breaks[series]["residual"])
    if not was_read:
        bound = max(abs(features[FIRST_LAG]), tuning.imputed_clip_score * channel["scale"])
        residual = clip(residual, bound if plan.settings.has_baseline else plausible_size(tuning, state, series))
        push_residual(tuning, features, residual * (tuning.imputed_decay if baseline.seasonal else 1.0))
        return False
    if state.breaks[series]["length"]:  # Only the lags see a break, since they soon forget it.
        push_residual(tuning, features, clip(residual, tuning.clip_score * channel["scale"]))
        return False
    is_first_with_profile = baseline.seasonal and not own["has_profile"]
    if is_first_with_profile:  # Residuals from the running level say little about those from a profile.
        own["has_profile"], own["dof"], own["updates"] = 1.0, 1.0, 0.0
        for feature in range(len(features)):
            features[feature] = 0.0
    _update_series_statistics(plan, state, series, now["value"], baseline, at)
    if plan.settings.slots:
        bound = tuning.profile_clip_score * channel["scale"] * sqrt(now["variance_law"])
        excess = _excess(tuning, state, series, baseline, residual, bound)
        _add_to_cycle(state, series, 0, at.slot, now["value"] - excess / 2)
    _update_channel_statistics(plan, state, series, 0, now["value"], now["shift"], residual)
    push_residual(tuning, features, residual)
    return bool(is_first_with_profile)


@inlined
def _renew_slot(state: NetworkState, series: int, at: SeasonalTime, value: float) -> None:
    """Replace what a slot of the target's profile has learned by one value, unless it shares its date with others."""
    if state.profile_cycle.shape[2] == state.profile.shape[3]:
        state.profile[series, 0, at.kind, at.slot], state.profile_count[series, 0, at.kind, at.slot] = value, 1
        state.profile_cycle[series, at.kind, at.slot] = at.cycle


@inlined
def record_predictor(
    plan: Plan, state: NetworkState, work: Workspace, series: int, number: int, reading: float, at: SeasonalTime
) -> None:
    """Like `record_target`, for the predictor in channel `number`."""
    tuning, channel, features = plan.tuning, state.channels[series, number], state.features[series, number]
    if not is_usable(reading):
        if channel["count"]:
            decay = tuning.predictor_decay if plan.settings.has_baseline else 1.0
            push_residual(tuning, features, decay * features[FIRST_LAG])
        return
    if channel["count"] == 0 and plan.settings.has_baseline:
        channel["offset"] = reading
    channel["last_reading"] = reading
    value = reading - channel["offset"]
    baseline = baseline_at(plan, state, series, number, at, work.kernel_weights)
    residual = value - baseline.value
    # No monitor screens a predictor, so its outliers are clipped instead.
    if channel["count"] > tuning.monitor_after and channel["scale"] > 0 and plan.settings.has_baseline:
        residual = clip(residual, tuning.wild_score * channel["scale"])
        value = baseline.value + residual
    if plan.settings.slots:
        excess = _excess(tuning, state, series, baseline, residual, tuning.profile_clip_score * channel["scale"])
        _add_to_cycle(state, series, number, at.slot, value - excess / 2)
    _update_channel_statistics(plan, state, series, number, value, 0.0, residual)
    push_residual(tuning, features, residual)


@inlined
def _excess(
    tuning: Tuning, state: NetworkState, series: int, baseline: BaselineValue, residual: float, bound: float
) -> float:
    """The part of a residual beyond `bound`. It is zero until the profile is settled enough to judge by."""
    is_settled = baseline.seasonal and baseline.weight == 1 and state.series[series]["updates"] > tuning.monitor_after
    return residual - clip(residual, bound) if is_settled else 0.0


@inlined
def push_lag(features: Floats, value: float) -> None:
    for lag in range(len(features) - 1, FIRST_LAG, -1):
        features[lag] = features[lag - 1]
    features[FIRST_LAG] = value


@inlined
def push_residual(tuning: Tuning, features: Floats, residual: float) -> None:
    push_lag(features, residual)
    features[FAST_AVERAGE] += (residual - features[FAST_AVERAGE]) * tuning.fast_gain
    features[SLOW_AVERAGE] += (residual - features[SLOW_AVERAGE]) * tuning.slow_gain


@inlined
def _update_series_statistics(
    plan: Plan, state: NetworkState, series: int, value: float, baseline: BaselineValue, at: SeasonalTime
) -> None:
    """Update the trend and the variance law's reference level, and start S at the first change of value."""
    tuning, own, channel = plan.tuning, state.series[series], state.channels[series, 0]
    count = channel["count"] + 1
    without_trend = value - baseline.value + trend_slope(tuning, state, series) * baseline.age
    if count == 1:
        own["power"], own["dof"] = tuning.initial_power, 1.0
    else:
        gain = max(2 / count, plan.settings.trend_gain)
        own["trend_xy"] += (without_trend * baseline.age - own["trend_xy"]) * gain
        own["trend_xx"] += (baseline.age**2 - own["trend_xx"]) * gain
        own["trend_yy"] += (without_trend**2 - own["trend_yy"]) * gain
    if channel["scale"] == 0:
        q = 1.0 if plan.settings.has_baseline else tuning.vague_prior
        own["variance"] = own["mean_variance"] = (value - baseline.value) ** 2 / q
    else:
        channel["scale"] = max(channel["scale"], sqrt(own["variance"]) / tuning.scale_below_noise)
    own["level_time"] += (at.time - own["level_time"]) * max(1 / count, tuning.level_gain)
    gain = max(1 / count, tuning.typical_level_gain)
    own["typical_level"] += (channel["offset"] + value - own["typical_level"]) * gain
    if channel["last_reading"] < 0:
        own["has_been_negative"] = 1.0


@inlined
def _update_channel_statistics(
    plan: Plan, state: NetworkState, series: int, number: int, value: float, shift: float, residual: float
) -> None:
    """Each average is a plain mean at first, and exponential once its gain is the larger."""
    tuning, channel = plan.tuning, state.channels[series, number]
    channel["count"] += 1
    if channel["count"] == 1 and not plan.settings.has_baseline:  # Lags of zero would be wild regressors.
        for feature in range(state.features.shape[2]):
            state.features[series, number, feature] = value
    count, square = channel["count"], channel["scale"] ** 2
    if square == 0:
        channel["scale"] = sqrt(residual**2)  # Unlike abs(), this underflows to zero exactly when S does.
    elif plan.settings.has_baseline:  # A plain DLM keeps its first scale, so that its regressors keep their units.
        clipped = residual**2 if count < tuning.scale_clip_after else min(residual**2, tuning.scale_clip_z2 * square)
        channel["scale"] = sqrt(square + (clipped - square) * max(2 / count, tuning.scale_gain))
    channel["level"] += (value - channel["level"]) * max(1 / count, tuning.level_gain)
    channel["long_mean"] += (value - shift - channel["long_mean"]) * max(1 / count, tuning.long_mean_gain)
    square = (value - shift - channel["long_mean"]) ** 2
    channel["long_variance"] += (square - channel["long_variance"]) * max(1 / count, tuning.long_variance_gain)


@inlined
def _add_to_cycle(state: NetworkState, series: int, channel: int, slot: int, value: float) -> None:
    count = min(state.cycle_count[series, channel, slot] + 1, _MAX_SLOT_READINGS)
    state.cycle_count[series, channel, slot] = count
    state.cycle_mean[series, channel, slot] += (value - state.cycle_mean[series, channel, slot]) / count


@stage
def close_cycle(plan: Plan, state: NetworkState, at: SeasonalTime) -> None:
    """Fold the cycle that has just ended into the profile of its type of day, and into that of all days."""
    decay, sectors = plan.settings.profile_decay, state.profile_cycle.shape[2]
    count, channels, slots = state.cycle_mean.shape
    for series in range(count):
        for channel in range(channels):
            for slot in range(slots):
                if state.cycle_count[series, channel, slot] == 0:
                    continue
                sector = slot * sectors // slots
                for kind in (at.kind, len(plan.fallbacks)):
                    cycles = min(state.profile_count[series, channel, kind, slot] + 1, plan.tuning.max_cycles_counted)
                    gain = (1 - decay) / (1 - decay**cycles)
                    change = state.cycle_mean[series, channel, slot] - state.profile[series, channel, kind, slot]
                    state.profile[series, channel, kind, slot] += gain * change
                    state.profile_count[series, channel, kind, slot] = cycles
                    if channel == 0 and slot == _middle_slot(sector, sectors, slots):
                        age = at.cycle - state.profile_cycle[series, kind, sector]
                        state.profile_cycle[series, kind, sector] += gain * age
                state.cycle_mean[series, channel, slot], state.cycle_count[series, channel, slot] = 0, 0
