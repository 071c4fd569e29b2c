"""Bayesian monitoring: each reading is compared with its forecast given its parents, by cumulative Bayes factors.

Most large errors are real, so they raise an alert and are then used like any other. Only a sudden zero, a sale on a
closed weekday, a frozen value or a wild value outside the series' range is treated as missing. But if such a reading
keeps coming at the same time, as when a shop starts to close or to open on Sundays, it is believed, and the season is
learned afresh there.

A run of errors of one sign is a change. The baseline then gets a level shift, which is tracked until the change has
passed or the profile has absorbed it.
"""

from math import ceil, log, sqrt
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.dlm.compiling import inlined, subroutine
from tsindex.dlm.tiles import cell_of
from tsindex.forecasting.adaptive import zeros
from tsindex.forecasting.adaptive.baseline import SeasonalTime, relative_level
from tsindex.forecasting.adaptive.results import AlertKind
from tsindex.forecasting.adaptive.state import NetworkState, Plan, Workspace
from tsindex.forecasting.adaptive.tuning import Tuning

KINDS: tuple[AlertKind, ...] = get_args(AlertKind)
_OUTLIER, _CHANGE, _ZERO, _FROZEN, _SILENT = range(5)
# Bits of `NetworkState.suspect_cycles`.
_LAST_TWO_CYCLES, _LAST_TWO_WEEKS = 1 << 1 | 1 << 2, 1 << 7 | 1 << 14
# The fields of `Signal`, with the series and the kind as numbers.
SIGNAL = np.dtype(
    [(name, "i8") for name in ("series", "kind", "step", "since")]
    + [(name, "f8") for name in ("actual", "expected", "evidence")]
)


class SignalBuffer(NamedTuple):
    """Room for the monitor's signals. The first `used[0]` rows are filled."""

    rows: NDArray[np.void]
    used: Ints


@inlined
def _signal(
    signals: SignalBuffer,
    state: NetworkState,
    series: int,
    kind: int,
    run_length: float,
    values: tuple[float, float, float],
) -> None:
    """`values` are the reading, its forecast and the evidence."""
    row, step = signals.rows[signals.used[0]], state.clock[0]
    row["series"], row["kind"], row["step"], row["since"] = series, kind, step, step + 1 - int(run_length)
    row["actual"], row["expected"], row["evidence"] = values
    signals.used[0] += 1


@subroutine
def begin_step(plan: Plan, state: NetworkState, work: Workspace, readings: Floats, at: SeasonalTime) -> None:
    """Age the recent alerts, and find the series that have collapsed together with a parent or child.

    One sensor that reads next to nothing has probably failed, but two neighbours that do have seen a real closure.
    """
    graph, tuning = plan.graph, plan.tuning
    for series in graph.order:
        now, own, node = work.current[series], state.series[series], graph.nodes[series]
        own["alert_steps_left"] = max(own["alert_steps_left"] - 1, 0.0)
        own["change_steps_left"] = max(own["change_steps_left"] - 1, 0.0)
        now["slot"], now["kind"], now["recurs"], now["renews_slot"] = at.slot, at.kind, 0.0, 0.0
        expected = state.channels[series, 0]["offset"] + now["baseline"] + now["residual_mean"]
        is_clear_of_zero = expected > tuning.zero_score * sqrt(own["variance"] * now["variance_law"]) > 0
        is_low = readings[series, 0] < expected * tuning.collapse_share
        now["collapsed"], now["confirmed"] = is_clear_of_zero and is_low and not own["has_been_negative"], 0.0
        if not now["collapsed"]:
            continue
        for link in range(node["first_link"], node["end_link"]):
            parent = work.current[graph.links[link]["source"]]
            if parent["collapsed"] and not graph.links[link]["implied"]:
                now["confirmed"], parent["confirmed"] = 1.0, 1.0


@inlined
def check_reading(
    plan: Plan, state: NetworkState, work: Workspace, signals: SignalBuffer, series: int, reading: float, sd: float
) -> None:
    """Signal any trouble with a reading, and set it aside in `work.current` if it seems faulty.

    A wild reading keeps its error for the variance to learn from, because the noise may really have grown.
    """
    now, own, tuning = work.current[series], state.series[series], plan.tuning
    if _set_aside_if_frozen(tuning, state, work, signals, series, reading):
        return
    is_absurd = (
        abs(now["error"]) / sd > tuning.absurd_score and state.channels[series, 0]["count"] >= tuning.absurd_after
    )
    if not is_absurd and own["updates"] < tuning.monitor_after:
        return
    # A season that has not been seen may hold a spike, which would never be learned if it were always set aside.
    is_new_season = plan.settings.has_baseline and plan.settings.slots > 0 and not now["has_own_slot"]
    may_be_seasonal = is_new_season and reading > 0 and not state.breaks[series]["length"]
    # In a break only the lags would see a holiday's zero, and they would carry it into the days after.
    is_holiday_in_break = zeros.is_daily_holiday(plan, work, series) and state.breaks[series]["length"] > 0
    is_believed = may_be_seasonal or (reading == 0 and now["may_close"] and not is_holiday_in_break)
    if not _monitor_reading(plan, state, work, signals, series, reading, sd) and not is_believed:
        now["accepted"] = np.nan
        if reading <= 0 and not own["has_been_negative"]:
            now["error"] = np.nan


@inlined
def check_only_frozen(
    tuning: Tuning, state: NetworkState, work: Workspace, signals: SignalBuffer, series: int, reading: float
) -> None:
    """Believe a reading whatever its error, unless its sensor has frozen."""
    _end_run(state, series)
    _set_aside_if_frozen(tuning, state, work, signals, series, reading)


@inlined
def _end_run(state: NetworkState, series: int) -> None:
    """Drop the evidence that has gathered against a series."""
    own = state.series[series]
    own["outlier_evidence"], own["change_evidence"], own["suspect_steps"] = 0.0, 0.0, 0.0


@inlined
def note_sentinel(state: NetworkState, signals: SignalBuffer, series: int, reading: float, expected: float) -> None:
    """Signal an absurd value that has been seen before, once for each run of it."""
    own = state.series[series]
    # The first time that a value comes, it is known for an error code only when it repeats.
    if reading != state.channels[series, 0]["last_reading"] or not own["repeats"]:
        kind = _ZERO if reading < 0 and not own["has_been_negative"] else _OUTLIER
        _signal(signals, state, series, kind, 1.0, (reading, expected, np.nan))
    own["repeats"] = 1


@inlined
def note_stop(state: NetworkState, signals: SignalBuffer, series: int) -> None:
    """Signal a whole run of zeros, none of which was a surprise. The series' mean is what was expected of it."""
    channel, run = state.channels[series, 0], state.series[series]["repeats"] + 1
    _signal(signals, state, series, _ZERO, run, (0.0, channel["offset"] + channel["long_mean"], np.nan))


@subroutine
def _set_aside_if_frozen(
    tuning: Tuning, state: NetworkState, work: Workspace, signals: SignalBuffer, series: int, reading: float
) -> bool:
    """Set a reading aside if it has repeated more often than this series makes likely, and return whether it has.

    A series may rest at zero, as a closed road does, and at a value where it has come to rest before.
    """
    own, now, channel = state.series[series], work.current[series], state.channels[series, 0]
    if reading != channel["last_reading"] and own["frozen"]:
        own["resting_value"] = channel["last_reading"]
    own["repeats"] = own["repeats"] + 1 if reading == channel["last_reading"] else 0
    chance = min(own["repeat_rate"] + max(1 / channel["count"], tuning.min_repeat_chance), 1.0)
    evidence = -own["repeats"] * log(chance)
    should_move = reading != 0 and reading != own["resting_value"]
    frozen = should_move and evidence > tuning.frozen_evidence and own["repeats"] < tuning.frozen_steps
    if frozen and not own["frozen"]:
        _signal(signals, state, series, _FROZEN, own["repeats"], (reading, reading - now["error"], evidence))
    if frozen:
        now["accepted"], now["error"] = np.nan, np.nan
    if should_move and not frozen and own["repeats"] < 2:
        own["repeat_rate"] += (own["repeats"] - own["repeat_rate"]) * max(1 / channel["count"], tuning.repeat_gain)
    own["frozen"] = frozen
    return bool(frozen)


@inlined
def _may_be_another_type_of_day(
    tuning: Tuning, state: NetworkState, work: Workspace, series: int, reading: float
) -> bool:
    """Whether an error may only mean that the series does not follow a profile that is borrowed from other days.

    That is so if the series itself has not jumped, and the error is within what the profile varies by.
    """
    now, channel = work.current[series], state.channels[series, 0]
    error, profile_variance = now["error"], channel["long_variance"] - channel["scale"] ** 2
    has_jumped = (reading - channel["last_reading"]) * error > error**2 / 2
    is_borrowed = now["has_own_slot"] > 0 and now["weight"] < 1
    return bool(is_borrowed and not has_jumped and error**2 < tuning.borrowed_score**2 * profile_variance)


class _Departure(NamedTuple):
    """How a reading departs from its forecast."""

    reading: float
    expected: float
    error: float
    sd: float
    is_zero: bool
    """Whether it is a sudden zero in a series that has never been negative."""
    is_suspect: bool
    """Whether it is such a zero, or wild."""
    is_news: bool
    """Whether it is more than a borrowed profile could explain."""
    known_score: float
    """The worst standardised error of a recent alert at this series or a parent, or zero."""


@subroutine
def _monitor_reading(
    plan: Plan, state: NetworkState, work: Workspace, signals: SignalBuffer, series: int, reading: float, sd: float
) -> bool:
    """Test a reading for a change and then for an outlier, act on either, and return whether to use the reading."""
    own, now, tuning = state.series[series], work.current[series], plan.tuning
    error = now["error"] - now["average_less_mean"] if _is_foreseen(tuning, work, series, sd) else now["error"]
    if reading >= 0 and not own["has_been_negative"]:  # A forecast below zero stands for zero.
        error = min(error, reading)
    score, expected = abs(error) / sd, reading - error
    _accumulate_evidence(tuning, state, series, error, expected, sd)
    is_zero = error < 0 and not own["has_been_negative"] and reading <= 0 and score > tuning.zero_score
    is_suspect = is_zero or score > tuning.wild_score
    is_news = is_zero or now["confirmed"] > 0 or not _may_be_another_type_of_day(tuning, state, work, series, reading)
    # While a parent's alert is recent, the child's errors are put down to it and raise no alert of their own.
    parent_steps_left, known_score, parent_has_changed = _parents_alerts(plan, state, series)
    known_score = max(known_score, own["alert_score"] if own["alert_steps_left"] else 0.0)
    departure = _Departure(reading, expected, error, sd, is_zero, is_suspect, is_news, known_score)

    # A weekday that opens says nothing of the level. Nor does a holiday's zero show whether other zeros will last.
    has_opened = zeros.has_opened(plan, state, work, series, reading)
    if not (has_opened or (reading == 0 and zeros.is_daily_holiday(plan, work, series))):
        if _adapt_if_changed(plan, state, work, signals, series, departure, parent_has_changed):
            return True
        own["suspect_steps"] = own["suspect_steps"] + 1 if is_suspect else 0.0
    if (is_suspect or has_opened) and _recurs(plan, state, work, series):
        own["outlier_evidence"] = 0.0
        return True
    _signal_if_outlier(plan, state, work, signals, series, departure, parent_steps_left)
    return not (is_zero or has_opened) and (not is_suspect or _is_in_range(tuning, state, series, reading))


@inlined
def _adapt_if_changed(
    plan: Plan,
    state: NetworkState,
    work: Workspace,
    signals: SignalBuffer,
    series: int,
    departure: _Departure,
    parent_has_changed: bool,
) -> bool:
    """Signal a change and adapt the model to it, if there has been one, and return whether there has."""
    own, now, tuning = state.series[series], work.current[series], plan.tuning
    error, score = departure.error, abs(departure.error) / departure.sd
    is_large = score > tuning.change_clip_score
    shift_is_over = is_large and abs(error + now["shift"]) < abs(error) / tuning.shift_over_ratio
    # The shift of a closure ends with it, even if noise hides the return. A new level takes its place.
    has_reopened = zeros.has_reopened(plan, state, series, departure.reading) and now["shift"] < 0
    shift_is_over = shift_is_over or (has_reopened and not state.breaks[series]["length"])
    persists = own["suspect_steps"] == tuning.suspect_steps and (departure.is_zero or is_large)
    is_sudden = shift_is_over or has_reopened or persists or (now["confirmed"] and departure.is_suspect)
    if not (is_sudden or own["change_evidence"] > tuning.change_thresholds * plan.settings.alert_threshold):
        return False
    if departure.is_news and not parent_has_changed and not own["change_steps_left"]:
        evidence = max(own["change_evidence"], own["outlier_evidence"])
        _signal(signals, state, series, _CHANGE, own["run_length"], (departure.reading, departure.expected, evidence))
    jump = error if is_sudden else own["run_error"]
    if plan.settings.has_baseline:
        _shift_baseline(tuning, state, work, series, -now["shift"] if shift_is_over else jump)
    else:
        _reopen_coefficients(plan, state, work, series)
    _end_run(state, series)
    own["alert_steps_left"], own["alert_score"] = tuning.alert_quiet_steps, max(departure.known_score, score)
    own["change_steps_left"] = tuning.change_quiet_steps
    return True


@inlined
def _signal_if_outlier(
    plan: Plan,
    state: NetworkState,
    work: Workspace,
    signals: SignalBuffer,
    series: int,
    departure: _Departure,
    parent_steps_left: float,
) -> None:
    own, now, tuning = state.series[series], work.current[series], plan.tuning
    score, known_score = abs(departure.error) / departure.sd, departure.known_score
    marginal_score = abs(now["accepted"] - now["baseline"] - now["shift"] - now["residual_mean"]) / departure.sd
    if departure.is_zero or own["outlier_evidence"] > plan.settings.alert_threshold:
        if departure.is_news and (not known_score or score > tuning.worse_ratio * known_score):
            kind = _ZERO if departure.is_zero else _OUTLIER
            _signal(signals, state, series, kind, 1.0, (departure.reading, departure.expected, own["outlier_evidence"]))
        own["alert_steps_left"], own["alert_score"] = tuning.alert_quiet_steps, max(known_score, score)
        own["outlier_evidence"] = 0.0
    elif parent_steps_left and marginal_score > tuning.change_clip_score:
        # The series has followed its parent as expected, so the parent's alert must cover its children too.
        own["alert_steps_left"] = max(own["alert_steps_left"], parent_steps_left)
        own["alert_score"] = max(known_score, marginal_score)


@inlined
def _is_foreseen(tuning: Tuning, work: Workspace, series: int, sd: float) -> bool:
    """Whether the average forecast something that the network model did not, and was the nearer of the two.

    The network model knows nothing of known regressors, for example. The reading is then judged by the average.
    """
    error, gap = work.current[series]["error"], work.current[series]["average_less_mean"]
    return bool(abs(gap) > tuning.foreseen_score * sd and abs(error - gap) < abs(error))


@inlined
def _recurs(plan: Plan, state: NetworkState, work: Workspace, series: int) -> bool:
    """Note a suspect reading, and tell whether this time was also suspect in the last two cycles or the last two weeks.

    Twice is not enough, since New Year's Day is a week after Christmas. The first time often opens a break, so the
    first few readings of a break are noted too.
    """
    settings, now, parts = plan.settings, work.current[series], state.suspect_cycles.shape[1]
    break_length = state.breaks[series]["length"]
    if not (settings.has_baseline and parts) or break_length > plan.tuning.suspect_steps:
        return False
    part = int(now["slot"]) * parts // settings.slots
    state.suspect_cycles[series, part] |= 1
    if break_length:
        return False
    history = state.suspect_cycles[series, part]
    # At daily steps the last two cycles are other weekdays.
    each_cycle = history & _LAST_TWO_CYCLES == _LAST_TWO_CYCLES and not zeros.has_daily_profile(plan)
    each_week = settings.days_of_first_type > 0 and history & _LAST_TWO_WEEKS == _LAST_TWO_WEEKS
    now["recurs"] = each_cycle or each_week
    # What happens on Mondays alone must not enter a profile that they share with other days.
    now["renews_slot"] = each_cycle or (each_week and (now["kind"] > 0 or settings.days_of_first_type == 1))
    return bool(now["recurs"])


@subroutine
def close_cycle(state: NetworkState) -> None:
    for series in range(state.suspect_cycles.shape[0]):
        for part in range(state.suspect_cycles.shape[1]):
            state.suspect_cycles[series, part] <<= 1


@inlined
def _log_bayes_factor(score: float, shift: float) -> float:
    """The evidence of one normal error for a centre that has moved by `shift` standard deviations."""
    return shift * (score - shift / 2)


@inlined
def _accumulate_evidence(
    tuning: Tuning, state: NetworkState, series: int, error: float, expected: float, sd: float
) -> None:
    """Add an error to the evidence for an outlier and for a change. A change of sign starts both again."""
    own = state.series[series]
    score, sign = abs(error) / sd, 1.0 if error > 0 else -1.0
    if sign != own["run_sign"]:
        own["run_sign"], own["outlier_evidence"], own["change_evidence"], own["suspect_steps"] = sign, 0.0, 0.0, 0.0
    if own["change_evidence"] <= 0:
        own["change_evidence"], own["run_length"] = 0.0, 0.0
        own["run_sd"] = sd if own["worst_score"] < tuning.calm_score else np.inf
    own["run_length"] += 1
    own["run_error"] += (error - own["run_error"]) * max(1 / own["run_length"], tuning.run_error_gain)
    # A change swells the variance as it goes on, so on a calm series it is measured against the variance before it.
    run_score = min(abs(error) / min(sd, own["run_sd"]), tuning.change_clip_score)
    own["change_evidence"] += _log_bayes_factor(run_score, tuning.change_shift)

    # The milder a series' worst errors have been, and the longer it has been watched, the closer the alternative.
    calm_shift = tuning.calm_outlier_shift + tuning.calm_updates / (own["updates"] + 1)
    shift = min(max(2 * own["worst_score"], calm_shift), tuning.max_outlier_shift)
    if sign < 0 and not own["has_been_negative"]:
        fall = tuning.fall_share * max(expected, own["typical_level"]) / sd
        shift = min(max(fall, tuning.min_outlier_shift), shift)
    own["outlier_evidence"] = max(own["outlier_evidence"], 0.0) + _log_bayes_factor(score, shift)
    own["worst_score"] = max(own["worst_score"] * tuning.worst_score_decay, min(score, tuning.max_outlier_shift))


@inlined
def _parents_alerts(plan: Plan, state: NetworkState, series: int) -> tuple[float, float, bool]:
    """The most steps left of a parent's recent alert, the worst score of one, and whether one was a change."""
    node = plan.graph.nodes[series]
    steps_left, score, has_changed = 0.0, 0.0, False
    for link in range(node["first_link"], node["end_link"] - node["earlier_members"]):
        parent = state.series[plan.graph.links[link]["source"]]
        steps_left = max(steps_left, parent["alert_steps_left"])
        score = max(score, parent["alert_score"] if parent["alert_steps_left"] > 1 else 0.0)
        has_changed |= parent["change_steps_left"] > 0
    return steps_left, score, has_changed


@inlined
def _is_in_range(tuning: Tuning, state: NetworkState, series: int, reading: float) -> bool:
    channel = state.channels[series, 0]
    distance = reading - channel["offset"] - channel["long_mean"]
    return bool(distance**2 < tuning.range_score**2 * channel["long_variance"])


@inlined
def _shift_baseline(tuning: Tuning, state: NetworkState, work: Workspace, series: int, jump: float) -> None:
    """Move the baseline after a change, unless the residual is still of a usual size, which the lags can follow."""
    own, now, channel = state.series[series], work.current[series], state.channels[series, 0]
    residual = now["accepted"] - now["baseline"] - now["shift"]
    if jump != -now["shift"]:  # Unless a shift is ending, the baseline moves towards the reading and no further.
        jump = min(max(jump, min(residual, 0.0)), max(residual, 0.0))
    if not (now["seasonal"] or now["shift"] or state.breaks[series]["length"]):  # A running level can simply be moved.
        channel["level"] += jump
        channel["long_mean"] += jump
        now["baseline"] += jump
    elif now["shift"] or abs(residual) > tuning.open_shift_score * channel["scale"] * sqrt(now["variance_law"]):
        now["shift"] += jump
        if now["shift"] * own["shift"] <= 0:
            own["shift_age"] = own["run_length"]
        own["shift"] = now["shift"]
    now["error"], now["updates_coefficients"] = now["error"] - jump, 0.0


@inlined
def _reopen_coefficients(plan: Plan, state: NetworkState, work: Workspace, series: int) -> None:
    """A plain DLM has no baseline to move, so its coefficients get their prior variance back, and are learned again."""
    for column in range(plan.one_step.size[series]):
        state.covariance[series, cell_of(column, column)] += plan.one_step.prior[series, column]
    work.current[series]["error"], work.current[series]["updates_coefficients"] = np.nan, 0.0


@inlined
def track_shift(tuning: Tuning, state: NetworkState, work: Workspace, series: int) -> None:
    """Follow an open level shift as a local level, and close it once it is small beside the usual residuals."""
    own, now = state.series[series], work.current[series]
    if now["shift"] == 0 or np.isnan(now["accepted"]):
        return
    own["shift_age"] += 1
    gain = max(1 / own["shift_age"], tuning.shift_gain)
    own["shift"] = now["shift"] + (now["accepted"] - now["baseline"] - now["shift"]) * gain
    own["shift_level"] = relative_level(tuning, state, series, now["baseline"])
    if abs(own["shift"]) < tuning.close_shift_score * state.channels[series, 0]["scale"] * sqrt(now["variance_law"]):
        own["shift"], own["shift_age"] = 0.0, 0.0


@inlined
def check_silence(
    tuning: Tuning, state: NetworkState, signals: SignalBuffer, series: int, reading: float, expected: float
) -> None:
    """Signal once when a series has gone too long without a reading. One that is always slow is given longer."""
    own = state.series[series]
    allowed = tuning.silent_steps + ceil(tuning.silence_multiple * own["usual_silence"] - 0.5)
    if np.isnan(reading):
        own["silence"] += 1
        if own["silence"] == allowed:
            _signal(signals, state, series, _SILENT, own["silence"], (np.nan, expected, np.nan))
    else:
        gain = max(1 / state.channels[series, 0]["count"], tuning.silence_gain)
        own["usual_silence"] += (min(own["silence"], allowed) - own["usual_silence"]) * gain
        own["silence"] = 0
