"""Judges each reading against its conditional forecast, by cumulative Bayes factors.

Most surprises are real, so they raise an alert and are believed. Only a sudden zero, a frozen value or a wild one
outside the series' range is treated as missing. Errors that stay on one side are a change, which the model follows as
a local level until it has passed or the profile has absorbed it.
"""

from math import ceil, log, sqrt
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.adaptive.jit import inlined, part
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.regressors import relative_level
from tsindex.forecasting.adaptive.results import AlertKind
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.work import Work

KINDS: tuple[AlertKind, ...] = get_args(AlertKind)
OUTLIER, CHANGE, ZERO, FROZEN, SILENT = range(5)
ALERT = np.dtype(
    [(name, "i8") for name in ("series", "kind", "step", "since")]
    + [(name, "f8") for name in ("actual", "expected", "evidence")]
)

READINGS_BEFORE_JUDGING, READINGS_BEFORE_ABSURD, ABSURD_SCORE = 20, 5, 100.0
# In deviations of the forecast: a zero this far down, or any reading this far off, is doubted for so many steps.
ZERO_SCORE, WILD_SCORE, DOUBTED_STEPS = 2.5, 7.0, 2
# A series' range is this many of its overall deviations either side of its mean. A jump inside it may well be real.
RANGE = 4.0
# The alternative for a sharp surprise is the loss of this share of a count, kept within these deviations.
FALL, LEAST_SHARP, MOST_SHARP = 0.34, 2.5, 12.0
# A calm series has had no error beyond this score lately, and its alternative can be as near as this.
CALM_SCORE, CALM_SHARP = 4.0, 8.0
# That for a change is a smaller shift. It needs more evidence, and no one reading gives more than this score's.
LASTING_SHIFT, LASTING_SCORE, LASTING_THRESHOLDS = 2.0, 3.0, 4.5
# For how many steps an alert stands for further trouble at the series and its children, unless far worse.
TROUBLE_STEPS, CHANGE_STEPS, WORSE = 3.0, 12.0, 1.5
SILENT_STEPS = 6
# A run of equal readings is a frozen sensor when its chance is below exp(-14), and the truth when it lasts this long.
FROZEN_EVIDENCE, FROZEN_STEPS = 14.0, 1_000


class Alerts(NamedTuple):
    """Room for alerts, and in `used[0]` how much of it is used."""

    rows: NDArray[np.void]
    used: Ints


@inlined
def _signal(alerts: Alerts, state: State, series: int, kind: int, run: float, seen: tuple[float, float, float]) -> None:
    row, step = alerts.rows[alerts.used[0]], state.clock[0]
    row["series"], row["kind"], row["step"], row["since"] = series, kind, step, step + 1 - int(run)
    row["actual"], row["expected"], row["evidence"] = seen
    alerts.used[0] += 1


@part
def compare_neighbours(plan: Plan, state: State, work: Work, readings: Floats) -> None:
    """Marks the series that have all but stopped, and confirms those where a parent or child has too."""
    graph = plan.graph
    for series in graph.order:
        now, own, node = work.now[series], state.series[series], graph.nodes[series]
        own["troubled"], own["changed"] = max(own["troubled"] - 1, 0.0), max(own["changed"] - 1, 0.0)
        expected = state.channels[series, 0]["centre"] + now["base"] + now["expected"]
        clear = expected > ZERO_SCORE * sqrt(own["variance"] * now["level_factor"]) > 0
        now["fallen"] = clear and readings[series, 0] < expected / 4 and not own["negative"]
        now["confirmed"] = 0.0
        if not now["fallen"]:
            continue
        for link in range(node["link"], node["end_link"]):
            other = work.now[graph.links[link]["source"]]
            if other["fallen"] and not graph.links[link]["implied"]:
                now["confirmed"], other["confirmed"] = 1.0, 1.0


@part
def is_frozen(state: State, alerts: Alerts, series: int, reading: float, expected: float) -> bool:
    """A series may rest at zero, as a closed road does, and at a value where it has come to rest before."""
    own, channel = state.series[series], state.channels[series, 0]
    if reading != channel["last"] and own["frozen"]:
        own["resting"] = channel["last"]
    own["repeats"] = own["repeats"] + 1 if reading == channel["last"] else 0
    chance = min(own["repeat_rate"] + max(1 / channel["count"], 0.02), 1.0)
    evidence = -own["repeats"] * log(chance)
    moving = reading != 0 and reading != own["resting"]
    frozen = moving and evidence > FROZEN_EVIDENCE and own["repeats"] < FROZEN_STEPS
    if frozen and not own["frozen"]:
        _signal(alerts, state, series, FROZEN, own["repeats"], (reading, expected, evidence))
    if moving and not frozen and own["repeats"] < 2:
        own["repeat_rate"] += (own["repeats"] - own["repeat_rate"]) * max(1 / channel["count"], 0.01)
    own["frozen"] = frozen
    return bool(frozen)


@inlined
def _evidence(score: float, shift: float) -> float:
    """The log Bayes factor for a centre that has moved by `shift` deviations."""
    return shift * (score - shift / 2)


@inlined
def _fresh_trouble(plan: Plan, state: State, series: int) -> tuple[float, float, float]:
    """Among the parents: the steps left of their trouble, its score, and the steps left of their changes."""
    node = plan.graph.nodes[series]
    troubled = score = changed = 0.0
    for link in range(node["link"], node["end_link"] - node["mates"]):
        parent = state.series[plan.graph.links[link]["source"]]
        troubled, changed = max(troubled, parent["troubled"]), max(changed, parent["changed"])
        score = max(score, parent["trouble_score"] if parent["troubled"] > 1 else 0.0)
    return troubled, score, changed


@inlined
def can_judge(state: State, series: int, score: float) -> bool:
    """A young model is trusted only about the absurd, which would spoil its scale and its profile for long."""
    absurd = score > ABSURD_SCORE and state.channels[series, 0]["count"] >= READINGS_BEFORE_ABSURD
    return bool(absurd or state.series[series]["learned"] >= READINGS_BEFORE_JUDGING)


@inlined
def _sharp_size(state: State, series: int) -> float:
    """A series is held to less, the milder its worst errors have been and the longer it has been watched."""
    own = state.series[series]
    return float(min(max(2 * own["worst"], CALM_SHARP + 400 / (own["learned"] + 1)), MOST_SHARP))


@inlined
def _weigh(state: State, series: int, error: float, expected: float, sd: float) -> None:
    """Adds an error to the evidence for a sharp surprise and for a lasting change, on its side of the forecast."""
    own = state.series[series]
    score, side = abs(error) / sd, 1.0 if error > 0 else -1.0
    if side != own["side"]:
        own["side"], own["sharp"], own["lasting"], own["doubted"] = side, 0.0, 0.0, 0.0
    if own["lasting"] <= 0:
        own["lasting"], own["run"] = 0.0, 0.0
        own["run_sd"] = sd if own["worst"] < CALM_SCORE else np.inf
    own["run"] += 1
    own["run_error"] += (error - own["run_error"]) * max(1 / own["run"], 0.5)
    # A change swells the variance as it goes on, so on a calm series it is measured by the deviation before it.
    own["lasting"] += _evidence(min(abs(error) / min(sd, own["run_sd"]), LASTING_SCORE), LASTING_SHIFT)
    size = _sharp_size(state, series)
    if side < 0 and not own["negative"]:
        size = min(max(FALL * max(expected, own["typical"]) / sd, LEAST_SHARP), size)
    own["sharp"] = max(own["sharp"], 0.0) + _evidence(score, size)
    own["worst"] = max(own["worst"] * 0.9995, min(score, MOST_SHARP))


@part
def judge(plan: Plan, state: State, work: Work, alerts: Alerts, series: int, reading: float, sd: float) -> bool:
    """Whether to believe a reading."""
    own, now, threshold = state.series[series], work.now[series], plan.rules.threshold
    error = now["error"]
    score, expected = abs(error) / sd, reading - error
    falls = error < 0 and not own["negative"]
    _weigh(state, series, error, expected, sd)
    zero = falls and reading <= 0 and score > ZERO_SCORE
    shift_is_over = score > LASTING_SCORE and abs(error + now["shift"]) < abs(error) / 3
    persists = own["doubted"] == DOUBTED_STEPS and (zero or score > LASTING_SCORE)
    sudden = shift_is_over or persists or (now["confirmed"] and (zero or score > WILD_SCORE))
    # Trouble is no news while a parent's is fresh, for following the parent and failing to are both its doing.
    troubled, known, changed = _fresh_trouble(plan, state, series)
    known = max(known, own["trouble_score"] if own["troubled"] else 0.0)
    if sudden or own["lasting"] > LASTING_THRESHOLDS * threshold:
        if not changed and not own["changed"]:
            _signal(alerts, state, series, CHANGE, own["run"], (reading, expected, max(own["lasting"], own["sharp"])))
        jump = error if sudden else own["run_error"]
        _adapt(state, work, series, -now["shift"] if shift_is_over else jump)
        own["troubled"], own["trouble_score"], own["changed"] = TROUBLE_STEPS, max(known, score), CHANGE_STEPS
        return True
    own["doubted"] = own["doubted"] + 1 if zero or score > WILD_SCORE else 0.0
    moved = abs(now["accepted"] - now["base"] - now["shift"] - now["expected"]) / sd
    if zero or own["sharp"] > threshold:
        if not known or (falls and score > WORSE * known):
            _signal(alerts, state, series, ZERO if zero else OUTLIER, 1.0, (reading, expected, own["sharp"]))
        own["troubled"], own["trouble_score"], own["sharp"] = TROUBLE_STEPS, max(known, score), 0.0
    elif troubled and moved > LASTING_SCORE:  # It follows its parent, which is no surprise, but may be to its children.
        own["troubled"], own["trouble_score"] = max(own["troubled"], troubled), max(known, moved)
    return not own["doubted"] or (not zero and _in_range(state, series, reading))


@inlined
def _in_range(state: State, series: int, reading: float) -> bool:
    channel = state.channels[series, 0]
    return bool((reading - channel["centre"] - channel["flat"]) ** 2 < RANGE**2 * channel["spread"])


@inlined
def _adapt(state: State, work: Work, series: int, jump: float) -> None:
    """Moves the baseline, unless the series is still among its usual residuals, where its lags know what to do."""
    own, now, channel = state.series[series], work.now[series], state.channels[series, 0]
    residual = now["accepted"] - now["base"] - now["shift"]
    if jump != -now["shift"]:  # It moves towards the reading, and no further.
        jump = min(max(jump, min(residual, 0.0)), max(residual, 0.0))
    if not now["seasonal"] and not now["shift"]:
        channel["level"] += jump
        channel["flat"] += jump
        now["base"] += jump
    elif now["shift"] or abs(residual) > 2 * channel["scale"] * sqrt(now["level_factor"]):
        now["shift"] += jump
        if now["shift"] * own["shift"] <= 0:
            own["shift_age"] = own["run"]
        own["shift"] = now["shift"]
    now["error"], now["learn"] = now["error"] - jump, 0.0
    own["sharp"], own["lasting"], own["doubted"] = 0.0, 0.0, 0.0


@inlined
def follow_shift(state: State, work: Work, series: int) -> None:
    """Tracks an open change as a local level, and closes it once it is lost among the usual residuals."""
    own, now = state.series[series], work.now[series]
    if now["shift"] == 0 or np.isnan(now["accepted"]):
        return
    own["shift_age"] += 1
    own["shift"] = now["shift"] + (now["accepted"] - now["base"] - now["shift"]) * max(1 / own["shift_age"], 0.1)
    own["shift_base"] = relative_level(state, series, now["base"])
    if abs(own["shift"]) < 0.5 * state.channels[series, 0]["scale"] * sqrt(now["level_factor"]):
        own["shift"], own["shift_age"] = 0.0, 0.0


@inlined
def count_silence(state: State, alerts: Alerts, series: int, reading: float, expected: float) -> None:
    """A series that is always slow to report is given longer."""
    own = state.series[series]
    patience = SILENT_STEPS + ceil(3 * own["usual_silence"] - 0.5)
    if np.isnan(reading):
        own["silence"] += 1
        if own["silence"] == patience:
            _signal(alerts, state, series, SILENT, own["silence"], (np.nan, expected, np.nan))
    else:
        gain = max(1 / state.channels[series, 0]["count"], 0.02)
        own["usual_silence"] += (min(own["silence"], patience) - own["usual_silence"]) * gain
        own["silence"] = 0
