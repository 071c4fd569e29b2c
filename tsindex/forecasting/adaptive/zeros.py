"""What a series' zeros mean. A sudden zero is usually a failed sensor, but there are three other kinds.

- A *closed* time, such as a shop's night, is always zero. It says nothing of the noise at other times.
- An *intermittent* series, such as rain, rests at zero and leaves it without warning. Neither is news.
- A series that has *stopped*, such as a product that is no longer sold, has been zero for far longer than ever before.

A *closure* is a run of zeros that came when the series should have been well above zero. It is kept in a break, since
nothing shows whether the series has stopped for good until it starts again.
"""

from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive.state import NetworkState, Plan, Workspace
from tsindex.forecasting.adaptive.support import is_small_count
from tsindex.forecasting.adaptive.tuning import Tuning


@inlined
def record(plan: Plan, state: NetworkState, work: Workspace, series: int, reading: float) -> None:
    """Learn how often a series is zero, and how often it leaves zero unexpectedly. Even a suspect reading counts."""
    tuning, own, channel = plan.tuning, state.zeros[series], state.channels[series, 0]
    expected = reading - work.current[series]["error"]
    own["zero_share"] += ((reading == 0) - own["zero_share"]) * max(1 / channel["count"], tuning.onset_gain)
    if _is_busy_time(tuning, state, work, series):
        own["busy_steps"] += 1
        gain = max(1 / own["busy_steps"], tuning.onset_gain)
        own["busy_zero_share"] += ((reading == 0) - own["busy_zero_share"]) * gain
    if channel["last_reading"] == 0 and reading != 0:
        own["longest_run"] = max(own["longest_run"], state.series[series]["repeats"] + 1)
    if channel["last_reading"] != 0:
        faded = own["recently_missed"] * (1 - 1 / max(tuning.missed_seasons * _season(plan), 1.0))
        own["missed"], own["recently_missed"] = 0.0, max(faded, own["missed"])
    own["onsets"] *= 1 - tuning.onset_gain
    if channel["last_reading"] == 0 and reading > max(
        state.support[series]["mean"], expected / tuning.collapse_share, 0.0
    ):
        own["onsets"] += 1
        share = 1 / own["onsets"]
        own["onset_size"] = own["onset_size"] ** (1 - share) * reading**share
    if own["onsets"] and reading > 0:
        size = own["running_size"] or reading
        own["running_size"] = size * (reading / size) ** tuning.count_gain


@inlined
def _is_busy_time(tuning: Tuning, state: NetworkState, work: Workspace, series: int) -> bool:
    """Whether the profile here is about as high as the series usually is when it runs, or higher."""
    now, least = work.current[series], tuning.busy_share * state.zeros[series]["running_size"]
    return bool(now["seasonal"] and state.channels[series, 0]["offset"] + now["baseline"] > least > 0)


@inlined
def is_usual_if_intermittent(tuning: Tuning, state: NetworkState, work: Workspace, series: int, reading: float) -> bool:
    """Whether a series often rests at zero and leaves it without warning, and this reading is of a size for that.

    A pump that starts at about seven is excused only outside its busy times. During those, a zero is a fault.
    """
    own = state.zeros[series]
    is_intermittent = own["zero_share"] > tuning.min_zero_share and own["onsets"] > tuning.min_onsets
    should_run = own["busy_zero_share"] < tuning.max_busy_zero_share and _is_busy_time(tuning, state, work, series)
    return bool(is_intermittent and not should_run and 0 <= reading <= tuning.max_onset_ratio * own["onset_size"])


@inlined
def is_closed(tuning: Tuning, state: NetworkState, work: Workspace, series: int, reading: float) -> bool:
    """Whether a reading is a zero at a time that always has one, and so says nothing of the noise at other times."""
    now = work.current[series]
    if reading != 0 or not now["seasonal"] or is_small_count(tuning, state, series):
        return False
    usual = state.channels[series, 0]["offset"] + now["baseline"]
    return bool(abs(usual) < tuning.closed_share * state.series[series]["typical_level"])


@inlined
def has_opened(plan: Plan, state: NetworkState, work: Workspace, series: int, reading: float) -> bool:
    """Whether a daily series reads like its other days on a weekday that is usually closed, and this was not expected.

    Errors cannot show this, because a closed day has had none from which to learn their size.
    """
    tuning, now, offset = plan.tuning, work.current[series], state.channels[series, 0]["offset"]
    if not has_daily_profile(plan) or is_daily_holiday(plan, work, series) or now["weight"] < 1:
        return False
    if state.breaks[series]["length"] or state.series[series]["has_been_negative"]:
        return False
    mean_day, share = offset, tuning.closed_day_share
    for weekday in range(7):
        mean_day += state.profile[series, 0, weekday, 0] / 7
    # A reading far above the mean day is the start of a season, in which every day opens.
    is_ordinary_day = share * mean_day < reading < mean_day / share
    average = reading - now["error"] + now["average_less_mean"]
    is_unexpected = max(offset + now["baseline"], average) < share * min(reading, mean_day)
    return bool(is_ordinary_day and is_unexpected and not is_small_count(tuning, state, series))


@inlined
def has_daily_profile(plan: Plan) -> bool:
    """Whether the profile has one value for each weekday."""
    return bool(plan.settings.slots == 1 and plan.settings.days_of_first_type == 1)


@inlined
def is_daily_holiday(plan: Plan, work: Workspace, series: int) -> bool:
    """Whether the step is a whole holiday, whose reading says nothing of the days around it or of its weekday."""
    return bool(has_daily_profile(plan) and work.current[series]["kind"] == plan.settings.holiday_type)


@inlined
def extend_closure(plan: Plan, state: NetworkState, work: Workspace, series: int, is_missed: bool) -> bool:
    """Add a zero to its run, and return whether the run belongs in a break. `is_missed` says if it was unexpected.

    To open one, the run must be neither a passing fault nor a new part of the season, as closing on Sundays is. Zeros
    are learned in an off season too, and once there are more of them than of the readings that a break would protect.
    """
    tuning, own, run = plan.tuning, state.zeros[series], state.series[series]["repeats"]
    is_usual = work.current[series]["is_off_season"] or run > state.channels[series, 0]["count"]
    own["missed"] = 0.0 if is_usual else own["missed"] + is_missed
    if state.breaks[series]["length"]:  # Among other readings of a break, a few zeros are part of the new level.
        return bool(_has_lasted(plan, state, series) or (own["missed"] > 0 and not state.breaks[series]["moves"]))
    is_new = own["missed"] > tuning.stopped_ratio * own["recently_missed"]
    return bool(_has_lasted(plan, state, series) and (is_new or run > _season(plan)))


@inlined
def has_reopened(plan: Plan, state: NetworkState, series: int, reading: float) -> bool:
    """Whether a reading ends a run of unexpected zeros that was long enough for a closure."""
    return bool(reading != 0 and _has_lasted(plan, state, series))


@inlined
def _has_lasted(plan: Plan, state: NetworkState, series: int) -> bool:
    """Whether a run has more unexpected zeros than a passing fault. At short steps a brief halt has many."""
    longest_fault = plan.tuning.break_steps if has_short_steps(plan) else plan.tuning.suspect_steps
    return bool(state.zeros[series]["missed"] > longest_fault)


@inlined
def has_short_steps(plan: Plan) -> bool:
    """Whether the steps are under `Tuning.short_step_seconds`. Only then does a plan have a `break_share`."""
    return bool(plan.settings.break_share > 0)


@inlined
def may_soon_reopen(plan: Plan, state: NetworkState, series: int) -> bool:
    """Whether a series' forecasts have followed a break down to zero, which is still too short to be a stop."""
    own = state.series[series]
    is_at_zero = state.channels[series, 0]["last_reading"] == 0 and own["shift"] < 0
    return bool(is_at_zero and state.breaks[series]["length"] > 0 and own["repeats"] < plan.tuning.break_steps)


@inlined
def chance_of_running(plan: Plan, state: NetworkState, series: int, horizon: int) -> float:
    """The chance that a series has not stopped, or will have started again by a horizon.

    A run of zeros is taken for a stop if it opened a break, or else has outlasted both a season and all earlier runs.
    """
    tuning, run = plan.tuning, state.series[series]["repeats"]
    if state.channels[series, 0]["last_reading"] != 0 or run < tuning.break_steps:
        return 1.0
    is_unusual = run > _longest_usual_run(plan, state, series, tuning.stopped_ratio)
    return float(horizon / (horizon + run)) if is_unusual or state.breaks[series]["length"] else 1.0


@inlined
def has_just_stopped(plan: Plan, state: NetworkState, series: int, reading: float) -> bool:
    """Whether a run of zeros that opened no break has lasted, as of this reading, too long to be a rest."""
    longest = max(_longest_usual_run(plan, state, series, plan.tuning.stopped_alert_ratio), plan.tuning.break_steps)
    is_first_step_beyond = 0 < state.series[series]["repeats"] - longest <= 1
    return bool(reading == 0 and is_first_step_beyond and not state.breaks[series]["length"])


@inlined
def _longest_usual_run(plan: Plan, state: NetworkState, series: int, ratio: float) -> float:
    """The longer of a season and a multiple of the series' longest run of zeros so far."""
    return float(max(_season(plan), ratio * state.zeros[series]["longest_run"]))


@inlined
def _season(plan: Plan) -> int:
    """The number of steps after which the profile repeats."""
    return plan.settings.slots * (7 if plan.settings.days_of_first_type else 1)
