"""Judges each reading against its conditional forecast, by cumulative Bayes factors.

A surprising reading is doubted, and treated as missing. If the surprise lasts it is a change, which the model then
follows as a local level until it has passed or the profile has absorbed it. A series whose parent is in the same
trouble is handled alike but raises no alert, so that alerts point at where trouble begins.
"""

from math import log
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from tsindex.forecast.jit import inlined, part
from tsindex.forecast.plan import Plan
from tsindex.forecast.regressors import relative_level
from tsindex.forecast.results import AlertKind, Integers
from tsindex.forecast.state import STEPS, Arrays
from tsindex.forecast.work import Work

KINDS: tuple[AlertKind, ...] = get_args(AlertKind)
OUTLIER, CHANGE, ZERO, FROZEN, SILENT = range(5)
ALERT = np.dtype(
    [(name, "i8") for name in ("series", "kind", "step", "since")]
    + [(name, "f8") for name in ("actual", "expected", "evidence")]
)

READINGS_BEFORE_JUDGING = 20
SILENT_STEPS = 6
ZERO_DEVIATIONS = 2.5
# A run of equal readings is a frozen sensor when its chance is below exp(-14), and the truth when it lasts this long.
FROZEN_EVIDENCE, FROZEN_STEPS = 14.0, 1_000


class Alerts(NamedTuple):
    """Room for alerts, and in `count[0]` how much of it is used."""

    rows: NDArray[np.void]
    count: Integers


@part
def signal(alerts: Alerts, state: Arrays, series: int, kind: int, run: float, actual: float, expected: float, evidence: float) -> None:
    row = alerts.rows[alerts.count[0]]
    row["series"], row["kind"], row["step"], row["since"] = series, kind, state.clock[STEPS], state.clock[STEPS] + 1 - int(run)
    row["actual"], row["expected"], row["evidence"] = actual, expected, evidence
    alerts.count[0] += 1


@inlined
def _evidence(plan: Plan, score: float) -> float:
    """The log Bayes factor for a centre shifted by 3 deviations and a spread twice as wide."""
    return 0.5 * (score**2 - ((score - plan.tune[7]) / plan.tune[8]) ** 2) - log(plan.tune[8])


@part
def is_frozen(state: Arrays, alerts: Alerts, series: int, reading: float, expected: float) -> bool:
    """Zeros are left to `judge`: a closed road repeats them."""
    own, channel = state.series[series], state.channels[series, 0]
    rate = own["repeat_rate"] + 1 / min(channel["count"] + 1, 100)
    own["repeats"] = own["repeats"] + 1 if reading == channel["last"] else 0
    # Repeats come in runs on a smooth series read coarsely, so a repeat is never taken to be very rare.
    each = -log(min(max(rate, 0.05), 1.0))
    frozen = reading != 0 and own["repeats"] * each > FROZEN_EVIDENCE and own["repeats"] < FROZEN_STEPS
    if frozen and (own["repeats"] - 1) * each <= FROZEN_EVIDENCE:
        signal(alerts, state, series, FROZEN, own["repeats"], reading, expected, own["repeats"] * each)
    if not frozen and reading != 0:
        gain = max(1 / (channel["count"] + 1), 0.01)
        own["repeat_rate"] += (min(own["repeats"], 1.0) - own["repeat_rate"]) * gain
    return bool(frozen)


@inlined
def _parent_shares(plan: Plan, state: Arrays, work: Work, series: int, side: float) -> bool:
    """Whether a parent is in the same trouble, or just was."""
    node = plan.graph.nodes[series]
    for link in range(node["link"], node["end_link"] - node["mates"]):
        source = plan.graph.links[link]["source"]
        direction = side if work.weights[link] * plan.graph.links[link]["weight"] >= 0 else side
        if work.now[source]["trouble"] == direction or state.series[source]["quiet"] * direction > 0:
            return True
    return False


@part
def judge(plan: Plan, state: Arrays, work: Work, alerts: Alerts, series: int, reading: float, sd: float) -> bool:
    """Whether to believe a reading. On a lasting change it moves the series' shift, which explains the error."""
    own, now, threshold = state.series[series], work.now[series], plan.rules.threshold
    error = now["error"]
    score, side = error / sd, 1.0 if error > 0 else -1.0
    expected = reading - error
    if side != own["side"] or own["evidence"] <= 0:
        own["side"], own["evidence"], own["run"], own["run_error"], own["doubted"] = side, 0.0, 0.0, 0.0, 0.0
    zero = reading <= 0 and not own["negative"] and score < -ZERO_DEVIATIONS
    single = _evidence(plan, abs(score))
    own["evidence"] += max(single, threshold + 1e-9) if zero else single
    own["run"] += 1
    own["run_error"] += (error - own["run_error"]) * max(1 / own["run"], 0.5)
    if own["evidence"] <= threshold:
        own["doubted"] = 0
        return True
    now["trouble"] = side
    loud = own["quiet"] * side <= 0 and not _parent_shares(plan, state, work, series, side)
    evidence = own["evidence"]
    if (zero or single > threshold) and own["doubted"] < (2 if zero else plan.tune[15] + 1):
        if loud and not own["doubted"]:
            signal(alerts, state, series, ZERO if zero else OUTLIER, 1.0, reading, expected, evidence)
        own["doubted"], own["evidence"] = own["doubted"] + 1, threshold / 2
        return False
    if loud:
        signal(alerts, state, series, CHANGE, own["run"], reading, expected, evidence)
    jump = error if zero else own["run_error"] * plan.tune[16]
    if now["seasonal"]:
        now["shift"] += jump
    else:
        channel = state.channels[series, 0]
        channel["level"], channel["flat"], now["base"] = channel["level"] + jump, channel["flat"] + jump, now["base"] + jump
    now["error"], now["learn"] = error - jump, 0.0
    own["shift_age"], own["evidence"], own["quiet"] = own["run"], 0.0, side * plan.tune[9]
    return True


@inlined
def follow_shift(plan: Plan, state: Arrays, work: Work, series: int, sd: float) -> None:
    """Tracks an open change as a local level, and closes it once it is lost in the noise."""
    own, now = state.series[series], work.now[series]
    own["quiet"] -= np.sign(own["quiet"])
    if now["shift"] == 0 or np.isnan(now["accepted"]) or np.isnan(now["error"]):
        return
    own["shift"], own["shift_age"] = now["shift"] + plan.tune[4] * (now["accepted"] - now["base"] - now["shift"]), own["shift_age"] + 1
    own["shift_base"] = relative_level(state, series, now["base"])
    if abs(own["shift"]) < plan.tune[17] * sd:
        own["shift"], own["shift_age"] = 0.0, 0.0


@inlined
def count_silence(plan: Plan, state: Arrays, alerts: Alerts, series: int, expected: float) -> None:
    own = state.series[series]
    own["silence"] += 1
    if own["silence"] == SILENT_STEPS and plan.rules.monitor:
        signal(alerts, state, series, SILENT, own["silence"], np.nan, expected, np.nan)
