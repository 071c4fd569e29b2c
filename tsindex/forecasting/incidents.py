"""Grouping the monitor's alerts into incidents, and judging how severe each one is.

An alert marks the reading at which trouble was noticed. The model then adapts, so its later errors do not show how long
the trouble lasts. `Durations` therefore follows each alert through the readings until they are back to normal, and
`group` joins the alerts of a series that overlap or nearly do. Both work on arrays alone, so that a refresh, a replay
and a backtest find the same incidents. Times are steps.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any

import numpy as np

from tsindex.arrays import Floats

# An incident closes once its series has been normal for this many steps. An alert before then joins it.
QUIET_STEPS = 6
# An alert is followed for at most this many steps, after which the new level counts as normal. Faults have no limit.
_LONGEST_DEPARTURE = 48
# A departure is major if it reaches one of these sizes, as a share of the larger of the reading and its forecast, and
# lasts for the number of steps beside it.
_MAJOR = ((0.4, 2), (0.35, 12))
# A departure with this much evidence, about fifteen standard deviations, is large however small a share it is.
_OVERWHELMING_EVIDENCE = 100.0
# If an alert's reading is this near its profile, as a share of its error, the series has only returned to normal.
_USUAL_SHARE = 0.25
# The monitor believes a zero this soon only if a neighbour has fallen to nothing too.
_CONFIRMED_ZERO_STEPS = 1


@dataclass(slots=True)
class TimedAlert:
    """The fields of an `adaptive.Signal`, and how long its trouble lasts. A reading that has been deleted is NaN."""

    series: str
    kind: str
    step: int
    since: int
    actual: float
    expected: float
    evidence: float
    profile: float
    """The series' usual value at that time of the season, or NaN if it has none."""
    until: int
    """The step after the last reading that is known to be abnormal."""
    ended: int | None = None
    """The step at which the series was back to normal, or None if it has not been yet."""

    @property
    def is_fault(self) -> bool:
        """Whether the trouble seems to be the sensor's. The monitor gives no evidence for a code such as 9999."""
        return self.kind in ("zero", "frozen", "silent") or isnan(self.evidence)

    @property
    def error(self) -> float:
        return self.actual - self.expected

    @property
    def size(self) -> float:
        if self.evidence >= _OVERWHELMING_EVIDENCE:
            return 1.0
        return abs(self.error) / (max(abs(self.actual), abs(self.expected)) or 1.0)

    def rewind(self, step: int) -> None:
        """Forget what the readings from `step` on have shown, so that they can be followed again."""
        if self.ended is None or self.ended >= step:
            self.until, self.ended = min(self.until, step), None

    def follow(self, first: int, readings: Floats, profiles: Floats) -> None:
        """Follow the series through its readings and its profile from step `first` on. A missing value is NaN."""
        start, stop = max(first, self.step + 1), first + len(readings)
        limit = stop + 1 if self.is_fault else self.step + _LONGEST_DEPARTURE
        steps = slice(start - first, max(limit - first, 0))
        later = readings[steps]
        is_read = ~np.isnan(later)
        if self.kind == "silent":
            is_normal = is_read
        elif self.is_fault:
            is_normal = is_read & (later != self.actual)
        else:
            halfway_back = self.moved(self.expected + self.error / 2, profiles[steps])
            is_usual = abs(self.actual - self.profile) < abs(self.error) * _USUAL_SHARE
            is_normal = is_read & (is_usual | ~((later - halfway_back) * np.sign(self.error) > 0))
        length = int(is_normal.argmax()) if is_normal.any() else len(later)
        if not self.is_fault and is_read[:length].any():
            self.until = start + int(np.flatnonzero(is_read[:length])[-1]) + 1
        if length < len(later) or limit <= stop:
            self.ended = min(start + length, limit)

    def moved(self, level: float, profiles: Floats | float) -> Floats:
        """Move a level as the series' profile has moved since the alert.

        A fall is taken to be in proportion to the profile, as the loss of a lane is.
        """
        is_proportional = self.actual >= 0 > self.error and self.profile > 0
        moved = level * profiles / self.profile if is_proportional else level + profiles - self.profile
        return np.where(np.isnan(moved), level, moved)


class Durations:
    """Collects alerts, and follows each one until its series is back to normal.

    Args:
        series: The series, in the order of the readings' columns.
        earlier: Alerts from before the readings that are to come.
    """

    def __init__(self, series: Sequence[str], earlier: Iterable[TimedAlert] = ()) -> None:
        self._columns = {name: column for column, name in enumerate(series)}
        self.alerts = [alert for alert in earlier if alert.series in self._columns]
        self._ongoing = [alert for alert in self.alerts if alert.ended is None]

    def observe(self, first: int, readings: Floats, profiles: Floats, signals: Iterable[Any]) -> None:
        """Take the readings and profiles from step `first` on, as [step, series], and the signals that they raised."""
        raised = []
        for signal in signals:
            profile = float(profiles[signal.step - first, self._columns[signal.series]])
            raised.append(TimedAlert(**signal._asdict(), profile=profile, until=signal.step + 1))
        self.alerts += raised
        self._ongoing += raised
        for alert in self._ongoing:
            column = self._columns[alert.series]
            alert.follow(first, readings[:, column], profiles[:, column])
        self._ongoing = [alert for alert in self._ongoing if alert.ended is None]


class AlertGroup:
    """The alerts that make up one incident. The first of them is its `lead`."""

    def __init__(self, lead: TimedAlert, has_seasons: bool) -> None:
        self.lead, self.alerts, self._has_seasons = lead, [lead], has_seasons
        self.is_fault, self.is_major = lead.is_fault, self._is_major(lead)
        self.until, self.ended = lead.until, lead.ended

    @property
    def severity(self) -> str:
        return "sensor" if self.is_fault else "major" if self.is_major else "minor"

    def is_open_at(self, step: int) -> bool:
        """Tell whether the incident is still open after the readings before `step`."""
        return self.ended is None or step < self.ended + QUIET_STEPS

    def take(self, alert: TimedAlert) -> bool:
        """Add the series' next alert if it belongs to this incident, and tell whether it does."""
        if not self.is_open_at(alert.step):
            return False
        lead, is_ongoing = self.lead, self.ended is None or alert.step < self.ended
        if alert.is_fault:
            if not self.is_fault:
                return False
            self._extend(alert)
        elif self._is_recovery(alert):
            if is_ongoing:
                self.ended = alert.step
        elif self.is_fault:
            # The model also stumbles over the first good reading after a fault.
            if lead.kind == "silent" or not (is_ongoing or alert.step == self.ended):
                return False
            if lead.kind == "zero" and is_ongoing and alert.step - lead.step <= _CONFIRMED_ZERO_STEPS:
                self.is_fault, self.is_major, self.until = False, self._knows_usual(lead), alert.until
        else:
            is_new_trouble = not is_ongoing and not self.is_major and alert.size >= _MAJOR[0][0]
            if is_new_trouble or alert.error * lead.error < 0:
                return False
            self._extend(alert)
        self.alerts.append(alert)
        return True

    def _is_recovery(self, alert: TimedAlert) -> bool:
        """Tell whether an alert is only the return to normal, which surprises a model that has adapted."""
        old_forecast = float(self.lead.moved(self.lead.expected, alert.profile))
        is_near_old_forecast = abs(alert.actual - old_forecast) < abs(alert.error) * 2 / 3
        # A queue that clears lifts the flow for a while, so the return may also come from the other side.
        return is_near_old_forecast and (alert.error * self.lead.error < 0 or not self.is_fault)

    def _extend(self, alert: TimedAlert) -> None:
        self.is_major |= self._is_major(alert)
        self.until = max(self.until, alert.until)
        self.ended = None if self.ended is None or alert.ended is None else max(self.ended, alert.ended)

    def _is_major(self, alert: TimedAlert) -> bool:
        is_large = any(alert.size >= size and alert.until - alert.since >= steps for size, steps in _MAJOR)
        return is_large and self._knows_usual(alert)

    def _knows_usual(self, alert: TimedAlert) -> bool:
        """Tell whether the model had seen the alert's time of the season. If not, the departure may be the season."""
        return not (self._has_seasons and isnan(alert.profile))


def group(alerts: Iterable[TimedAlert], has_seasons: bool = False) -> list[AlertGroup]:
    """Group alerts into incidents, in order of opening. A series may have one fault and one other incident open.

    `has_seasons` tells whether the model keeps a seasonal profile, so that an alert without one came before it.
    """
    groups: list[AlertGroup] = []
    latest: dict[tuple[str, bool], AlertGroup] = {}
    for alert in sorted(alerts, key=lambda alert: (alert.step, alert.series, alert.kind)):
        candidates = (latest.get((alert.series, is_fault)) for is_fault in (True, False))
        if not any(candidate and candidate.take(alert) for candidate in candidates):
            groups.append(AlertGroup(alert, has_seasons))
            latest[alert.series, alert.is_fault] = groups[-1]
    return groups
