"""Breaks: runs of readings so far from the baseline that learning from them would spoil a series for months.

Sentinels, a large step, a change of unit and a counter's restart all begin alike. A break is taken for an affine change
of the series, y -> a y + b. While it is open, that change is made to the forecasts, and nothing with a long memory
learns from the readings. If the series comes back, no trace is left. If it does not, the same change is made to the
state, so that all its learning carries over.

A wild reading among the very first has no scale to be judged by, and becomes the scale. A young series whose changes
turn out to be tiny beside its scale is therefore started again.

The kernel only detects these cases, and leaves a request in the state. They are rare, so Python carries them out.
"""

from math import floor, frexp, log, log1p, sqrt

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.dlm.compiling import inlined, subroutine
from tsindex.forecasting.adaptive import zeros
from tsindex.forecasting.adaptive.baseline import baseline_at, clip, locate, variance_law
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.state import NetworkArrays, NetworkState, Plan, Workspace
from tsindex.forecasting.adaptive.support import is_small_count
from tsindex.forecasting.adaptive.terms import BASELINE_COLUMNS, INTERCEPT, SLOW_AVERAGE
from tsindex.forecasting.adaptive.tuning import Tuning

NO_REQUEST, RECENTRE, TRANSFORM, RESTART = range(4)
_HASH_FACTOR = 1e8 * (1 + sqrt(5))
# A variance that is worked out from sums of squares is rounding error if it is below this share of them.
_ROUNDING = 1e-12


@inlined
def check_reading(plan: Plan, state: NetworkState, work: Workspace, series: int, reading: float, sd: float) -> bool:
    """Open, extend or close a series' break. Returns whether the reading is a sentinel: an absurd value seen before."""
    tuning, own, channel, now = plan.tuning, state.breaks[series], state.channels[series, 0], work.current[series]
    _check_youth(plan, state, series, reading)
    baseline = channel["offset"] + now["baseline"]
    distance, threshold = abs(reading - baseline), _usual_threshold(plan, state, work, series, sd)
    # A break starts with a jump in the readings. Without one, it is the baseline that has gone astray.
    has_jumped = own["has_jumped"] or abs(reading - channel["last_reading"]) > tuning.break_hold_share * threshold
    own["has_jumped"] = has_jumped and distance > tuning.break_hold_share * threshold

    # A season that has not been seen, a holiday or a rare known value may bring almost anything. So may a step at which
    # the other members foresaw most of the network model's error, and a closed weekday that has opened.
    is_special = now["is_special"] or (reading == 0 and now["may_close"])
    is_familiar = now["weight"] == 1 and not is_special and (now["seasonal"] or plan.settings.slots == 0)
    is_familiar = is_familiar and channel["count"] >= tuning.monitor_after
    was_foreseen = not own["length"] and 2 * abs(now["error"] - now["average_less_mean"]) < abs(now["error"])
    is_familiar = is_familiar and not was_foreseen and not zeros.has_opened(plan, state, work, series, reading)
    if not is_familiar:
        size = abs(channel["offset"] + channel["long_mean"]) + sqrt(channel["long_variance"])
        threshold = max(tuning.absurd_score * channel["scale"], tuning.unfamiliar_break * size)
    is_absurd = distance > max(tuning.absurd_score * channel["scale"], threshold) and reading != 0
    is_sentinel = is_absurd and _fingerprint(reading) == own["sentinel"] and not _often_repeats(state, series)

    threshold = max(threshold, tuning.burst_margin * own["burst"])
    has_shrunk = 0 < abs(reading) < min(tuning.break_fall_share * abs(baseline), own["smallest"])
    is_doubtful = False
    if own["length"]:
        is_held = distance > tuning.break_hold_share * threshold
        is_break = is_held or has_shrunk
        if own["follows_line"] and not is_held:
            # A change of unit hardly moves some values, so a reading near the baseline need not mean that it is over.
            advantage = _advantage_of_line(own, _old_value(own, now, baseline), reading, channel["scale"])
            doubt = (tuning.break_doubt_score * channel["scale"]) ** 2
            is_break, is_doubtful = has_shrunk or advantage > -doubt, advantage < doubt
        if zeros.has_reopened(plan, state, series, reading) and not zeros.has_short_steps(plan):
            # A series that starts again may well do so at a new level, so less evidence of that is needed.
            old_sd = sqrt(own["variance"] * variance_law(tuning, state, series, now["baseline"]))
            is_break = is_break or abs(reading - _old_value(own, now, baseline)) > tuning.break_doubt_score * old_sd
            own["follows_line"] = True
    else:
        # A first weekend can pass for a trend, and then it is the trend that Monday's readings depart from.
        is_far = min(distance, abs(reading - baseline + now["trend"])) > threshold
        is_break = (is_far and has_jumped) or (has_shrunk and is_familiar and 2 * abs(reading) < own["smallest"])
    # Zero is never far from a small or noisy series, so a closure is known by its length and not by its distance.
    is_missed = reading == 0 and is_familiar and now["collapsed"] > 0
    is_closure = reading == 0 and zeros.extend_closure(plan, state, work, series, is_missed)
    if channel["count"] < tuning.absurd_after or not (is_break or is_sentinel or is_closure):
        _note_ordinary_reading(plan, own, reading, distance, threshold)
        return False

    if own["length"] == 0:
        _forget_sums(own)
        own["residual"] = clip(now["residual_mean"], tuning.imputed_clip_score * channel["scale"])
        own["variance"] = state.series[series]["variance"]
        # At short steps the baseline hardly moves before a break is settled, and a jam would fit the line.
        own["follows_line"] = distance > threshold and not zeros.has_short_steps(plan)
    own["length"] += 1
    is_lasting = own["length"] > tuning.frozen_steps
    if is_absurd:
        own["sentinel"] = _fingerprint(reading)
    if is_sentinel and not is_lasting:
        own["distance"] = 0.0  # Sentinels must never become ordinary.
        return True
    own["distance"] = max(own["distance"], distance)
    # A series that has stopped at zero stays in its break, and its zeros say nothing of its next level.
    if is_closure or (is_missed and not own["moves"]):
        return False
    if reading != channel["last_reading"] or _often_repeats(state, series) or (is_lasting and reading != 0):
        _add_move(own, _old_value(own, now, baseline), reading)
        # A reading that cannot tell the change from the old series waits for one that can, but not for ever.
        if own["moves"] >= tuning.break_steps * (2 if is_doubtful else 1):
            has_little_to_lose = plan.settings.slots and not state.series[series]["has_profile"]
            own["request"] = RESTART if has_little_to_lose else TRANSFORM
    return False


@subroutine
def unbroken_baseline(network: NetworkArrays, calendar: Calendar, series: int, row: int, ahead: int) -> float:
    """The network model's forecast of the old series: its baseline, and the residual expected when the break began."""
    plan, state, work = network
    at = locate(plan, calendar, row, state.clock[0] + ahead, work.kernel_weights)
    baseline = baseline_at(plan, state, series, 0, at, work.kernel_weights).value
    return float(state.channels[series, 0]["offset"] + baseline + state.breaks[series]["residual"])


@inlined
def _old_value(own: np.void, now: np.void, baseline: float) -> float:
    """What a step would have read without its break, which the change is measured from.

    The change is made to the average, so it must be measured from that. The baseline may be far behind a season, and
    whatever the members had followed already would then count twice.
    """
    return float(baseline + own["residual"] if np.isnan(now["unbroken_average"]) else now["unbroken_average"])


@inlined
def _usual_threshold(plan: Plan, state: NetworkState, work: Workspace, series: int, sd: float) -> float:
    """How far from the baseline a reading must lie to open a break, in a season that is familiar."""
    tuning, channel, now = plan.tuning, state.channels[series, 0], work.current[series]
    # A smaller jump will do if it is the first large error of a series that has been calm. Otherwise the Monday after
    # a first weekend would count. The baseline of a growing series is always behind, so that is allowed for.
    is_calm = state.series[series]["worst_score"] < tuning.calm_worst_score
    is_large = abs(now["error"]) > tuning.surprise_score * (sd + abs(state.features[series, 0, SLOW_AVERAGE]))
    is_surprise = is_calm and is_large and not is_small_count(tuning, state, series)
    score = plan.settings.surprising_break_score if is_surprise else tuning.break_score
    least = plan.settings.break_share * abs(channel["offset"] + now["baseline"])
    return float(min(max(score * channel["scale"], least), tuning.absurd_score * channel["scale"]))


@inlined
def _often_repeats(state: NetworkState, series: int) -> bool:
    """Whether most of a series' readings equal the one before, so that a repeat is no sign of a fault."""
    return bool(state.series[series]["repeat_rate"] >= 0.5)


@inlined
def _note_ordinary_reading(plan: Plan, own: np.void, reading: float, distance: float, threshold: float) -> None:
    """Close any break as a burst that has passed, and let the memory of bursts fade."""
    tuning = plan.tuning
    if own["length"]:
        own["burst"] = max(own["burst"], min(own["distance"], tuning.burst_growth * threshold))
        own["last_burst"], own["length"] = own["burst"], 0.0
        _forget_sums(own)
    # A burst that recurs no longer opens a break, but it must be remembered all the same.
    faded = own["burst"] * (1 - min(tuning.burst_gain, plan.settings.trend_gain))
    own["burst"] = max(faded, min(distance, own["last_burst"]))
    if reading != 0:
        own["smallest"] = min(own["smallest"] * tuning.smallest_growth or np.inf, abs(reading))


@inlined
def _add_move(own: np.void, expected: float, reading: float) -> None:
    """Add a reading to the break's regression."""
    change = reading - expected
    own["moves"] += 1
    own["sum_x"] += expected
    own["sum_y"] += change
    own["sum_xx"] += expected**2
    own["sum_xy"] += expected * change
    own["sum_yy"] += change**2


@inlined
def _advantage_of_line(own: np.void, old: float, reading: float, scale: float) -> float:
    """How much less a reading's squared distance is from the line through the break's readings than from `old`."""
    if not own["moves"] or not own["sum_xx"] > 0:
        return -np.inf
    mean_x, mean_y = own["sum_x"] / own["moves"], own["sum_y"] / own["moves"]
    # Until the baseline has varied, the line takes its slope from one through the origin.
    ridge = scale**2 + _ROUNDING * own["sum_xx"]
    covariance = own["sum_xy"] - mean_x * own["sum_y"] + ridge * own["sum_xy"] / own["sum_xx"]
    expected = mean_y + covariance / (own["sum_xx"] - mean_x * own["sum_x"] + ridge) * (old - mean_x)
    change = reading - old
    return float(change**2 - (change - expected) ** 2)


@inlined
def _fingerprint(reading: float) -> float:
    """A hash of twenty bits. It recognises a reading without keeping it, since its row may be deleted."""
    return 1.0 + floor(frexp(reading)[0] * _HASH_FACTOR % 1 * 2**20)


@inlined
def _forget_sums(own: np.void) -> None:
    own["moves"], own["distance"], own["residual"] = 0.0, 0.0, 0.0
    own["sum_x"], own["sum_y"], own["sum_xx"], own["sum_xy"], own["sum_yy"] = 0.0, 0.0, 0.0, 0.0, 0.0


@inlined
def _check_youth(plan: Plan, state: NetworkState, series: int, reading: float) -> None:
    tuning, own, channel = plan.tuning, state.breaks[series], state.channels[series, 0]
    change = abs(reading - channel["last_reading"])
    if change == 0 or own["youth"] >= tuning.youth_moves:
        return
    own["youth"] = max(own["youth"] + 1, 0.0 if state.support[series]["count"] else channel["count"])
    own["quiet_moves"] = own["quiet_moves"] + 1 if change * tuning.youth_ratio < channel["scale"] else 0.0
    if own["quiet_moves"] >= tuning.youth_steps:
        own["request"] = RESTART


@inlined
def has_request(plan: Plan, state: NetworkState, series: int) -> bool:
    """Whether Python must act on a series before the next step."""
    own = state.breaks[series]
    is_due = plan.settings.has_baseline and state.channels[series, 0]["count"] >= plan.tuning.recentre_after
    if is_due and not own["recentred"] and not own["request"]:
        own["request"] = RECENTRE
    return bool(own["request"])


@subroutine
def likeliest_change(tuning: Tuning, state: NetworkState, series: int) -> tuple[float, float]:
    """The factor and the shift of a series' break: the likeliest of a step, a change of unit, and both.

    A step leaves the noise as it was, and a change of unit multiplies it, so they differ even on a flat series.
    """
    own, variance = state.breaks[series], state.channels[series, 0]["scale"] ** 2
    x, y, xx = own["sum_x"] / own["moves"], own["sum_y"] / own["moves"], own["sum_xx"] / own["moves"]
    xy, yy = own["sum_xy"] / own["moves"], own["sum_yy"] / own["moves"]
    var_x, covariance, var_y = xx - x * x, xy - x * y, yy - y * y
    of_step = _deviance(tuning, 1.0, var_y / variance)
    of_unit = _deviance(tuning, 1 + xy / xx, (yy - xy * (xy / xx)) / variance)
    if xx < variance and abs(1 + xy / xx) > 1:  # A baseline that is lost in the noise would magnify that noise.
        of_unit = np.inf
    if var_x > variance + _ROUNDING * xx:
        slope = covariance / var_x
        of_both = _deviance(tuning, 1 + slope, (var_y - slope * covariance) / variance)
        if of_both + tuning.affine_penalty * tuning.break_steps / own["moves"] < min(of_step, of_unit):
            return 1 + slope, y - slope * x
    return (1 + xy / xx, 0.0) if of_unit < of_step else (1.0, y)


@inlined
def _deviance(tuning: Tuning, factor: float, misfit: float) -> float:
    """The cost of a change for each reading. `misfit` is its mean squared error, over the variance before it."""
    if not (abs(factor) > 1e-12 and misfit < np.inf):
        return np.inf
    return log(factor**2) + tuning.misfit_tails * log1p(max(misfit, 0.0) / factor**2 / tuning.misfit_tails)


def transform(plan: Plan, state: NetworkState, series: Ints, factor: Floats, shift: Floats) -> None:
    """Change the state of some series to what it would be had every reading y been factor * y + shift."""

    def multiply(array: Floats, power: int = 1) -> None:
        array[series] *= (factor**power).reshape(-1, *[1] * (array.ndim - 1))

    own, target, breaks = state.series, state.channels[:, 0], state.breaks
    own["variance"][series] = breaks["variance"][series]
    # A step that undoes the last one makes both a burst, so that a series which switches on and off is learned so.
    is_return = np.abs(shift + breaks["last_shift"][series]) < np.abs(shift) / 2
    breaks["burst"][series] = breaks["last_burst"][series] = np.abs(shift) * is_return
    breaks["last_shift"][series] = shift
    for values in target["offset"], own["typical_level"], state.support["mean"]:
        values[series] = factor * values[series] + shift
    own["typical_level"][series] = np.maximum(own["typical_level"][series], target["last_reading"][series])
    target["scale"][series] *= np.abs(factor)
    for values in (
        *(target[name] for name in ("level", "long_mean")),
        *(own[name] for name in ("last_baseline", "mean_baseline", "last_pooled_contrast", "trend_xy")),
        *(state.profile[:, 0], state.cycle_mean[:, 0], state.scatter),
    ):
        with np.errstate(over="ignore"):
            multiply(values)
    for values in (
        *(own[name] for name in ("variance", "mean_variance", "trend_yy")),
        *(target["long_variance"], state.direct_noise["variance"], state.support["noise"]),
    ):
        multiply(values, 2)
    if plan.settings.matrix_components:  # The later members of a component hold the rest of a series' covariances.
        for node, by in zip(plan.graph.nodes[series], factor, strict=True):
            later = plan.graph.order[node["rank"] + 1 : node["rank"] - node["earlier_members"] + node["group_size"]]
            if len(later):
                state.scatter[later, node["earlier_members"]] *= by
    for values in (
        *(own[name] for name in ("shift", "shift_age", "imputed_variance", "change_evidence", "suspect_steps")),
        *(breaks[name] for name in ("length", "has_jumped", "smallest", "sentinel")),
        *(state.features[:, 0], state.pending["q"]),
    ):
        values[series] = 0
    if (factor < 0).any():
        _flip_coefficients(plan, state, series[factor < 0])


def _flip_coefficients(plan: Plan, state: NetworkState, flipped: Ints) -> None:
    """Negate each coefficient between a series whose sign has flipped and a regressor whose sign has not.

    A regressor that pools several series follows most of them. Covariances only steer learning, and are left.
    """
    signs, parents = np.ones(len(state.series)), np.zeros_like(state.link_mean[:, 0])
    signs[flipped] = -1
    for child, node in enumerate(plan.graph.nodes):
        links = plan.graph.links[node["first_link"] : node["end_link"]]
        np.add.at(parents[child], links["parent"], signs[links["source"]])
    state.link_mean[:] *= (np.where(parents < 0, -1, 1) * signs[:, None])[:, None]
    for table, means in (plan.one_step, state.mean[:, None]), (plan.direct, state.direct_mean):
        votes, entries = np.zeros(table.prior.shape), table.entries
        if table is plan.one_step:
            with_splines = parents.repeat(1 + plan.settings.share_spline, axis=1)
            columns = votes[:, plan.settings.first_parent_column :][:, : with_splines.shape[1]]
            columns[:] = with_splines[:, : columns.shape[1]]
        cells = np.repeat(np.arange(len(signs)), np.diff(table.first_entry)), entries["column"]
        votes[cells], votes[:, INTERCEPT + 1 : BASELINE_COLUMNS] = 0, signs[:, None]
        np.add.at(votes, cells, np.where(entries["channel"] == 0, signs[entries["source"]], 1))
        means *= (np.where(votes < 0, -1, 1) * signs[:, None])[:, None]


def recentre(state: NetworkState, series: Ints) -> None:
    """Move each channel's offset from its first reading to its long-run mean. No forecast changes."""
    change = state.channels["long_mean"][series]
    state.channels["offset"][series] += change
    for values in state.channels["level"], state.channels["long_mean"]:
        values[series] -= change
    for values in state.series["last_baseline"], state.series["mean_baseline"]:
        values[series] -= change[:, 0]
    for values in state.pending["baseline"], state.pending["mean"]:
        values[series] -= change[:, :1]
    state.cycle_mean[series] -= change[:, :, None] * (state.cycle_count[series] > 0)
    state.profile[series] -= change[:, :, None, None] * (state.profile_count[series] > 0)
    state.breaks["recentred"][series] = 1


def resume_from(state: NetworkState, series: Ints, readings: Floats, level_time: Floats) -> None:
    """Give series that have just been started again their latest readings, so that they still have forecasts.

    They are no longer young, or else a spike that comes every day would start them again every day.
    """
    state.breaks["youth"][series] = np.inf
    target, own = state.channels[:, 0], state.series
    for values in (
        target["offset"],
        target["last_reading"],
        own["typical_level"],
        state.support["mean"],
        state.support["last"],
    ):
        values[series] = readings
    for values in target["count"], own["dof"], own["power"], state.support["count"]:
        values[series] = 1
    own["has_been_negative"][series], own["level_time"][series] = readings < 0, level_time
