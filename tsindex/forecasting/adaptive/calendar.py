"""Where each step falls in the seasons. The caller knows time zones; here there is only the local clock."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.adaptive.settings import Settings

DAY = 86_400.0
YEAR = 365.25 * DAY
MOST_SLOTS = 288
SMOOTHING_SECONDS = 450.0

# The stand-in for each type of day. Daily steps have a type for each weekday. Shorter ones have Monday to Thursday
# and Friday, which stand in for each other, as do Saturday and Sunday.
_EACH_WEEKDAY = tuple(range(7))
_FOUR_KINDS = 1, 0, 3, 2


class Calendar(NamedTuple):
    """For each step: the number of its cycle (day or year), how far through it the step is, and its type of day."""

    cycle: Ints
    phase: Floats
    kind: Ints

    def rows(self, start: int, stop: int | None = None) -> "Calendar":
        return Calendar(self.cycle[start:stop], self.phase[start:stop], self.kind[start:stop])


class Seasons(NamedTuple):
    """The shape of a profile: no slots means no seasons.

    Each cycle weighs `decay` times the next; the finer the steps, the noisier they are and the more are averaged.
    `stand_in[kind]` serves until that type of day has been seen. `smoothing` is in slots.
    """

    slots: int
    decay: float = 0.9
    trend_steps: float = 0.0
    stand_in: tuple[int, ...] = (0,)
    smoothing: float = 0.0


def seasons_of(settings: Settings) -> Seasons:
    step = settings.step_seconds
    if settings.seasonal and settings.period:
        return Seasons(settings.period, 0.9, 5 * settings.period)
    if not settings.seasonal or step is None or step > YEAR / 1.9:
        return Seasons(0)
    if step >= 7 * DAY:
        return Seasons(round(YEAR / step), 0.7, 5 * YEAR / step)
    if step >= DAY:
        return Seasons(1, 0.85, stand_in=_stand_ins(_EACH_WEEKDAY, settings))
    slots, stand_in = min(round(DAY / step), MOST_SLOTS), _stand_ins(_FOUR_KINDS, settings)
    return Seasons(slots, 0.94 if step < 3600 else 0.9, 14 * DAY / step, stand_in, SMOOTHING_SECONDS * slots / DAY)


def _stand_ins(weekdays: tuple[int, ...], settings: Settings) -> tuple[int, ...]:
    """Holidays come after Sunday, which stands in for them."""
    sunday = len(weekdays) - 1
    return (*weekdays, sunday) if settings.holidays else weekdays


def calendar_of(settings: Settings, times: NDArray[Any]) -> Calendar:
    """The calendar of consecutive steps.

    `times` holds each step's start on the local clock, as datetime64, so an hour may be skipped or repeated.
    Where `settings.step_seconds` is None it holds step numbers, counted from any fixed origin.
    """
    slots, step = seasons_of(settings).slots, settings.step_seconds
    plain = np.zeros(len(times), np.int64)
    if not slots:
        return Calendar(plain, np.zeros(len(times)), plain)
    if step is None or settings.period:
        seconds = times.astype("datetime64[us]").astype(np.int64) / 1e6 if step else times
        cycle, slot = np.divmod(np.floor(seconds / (step or 1) + 0.25).astype(np.int64), slots)
        return Calendar(cycle, (slot + 0.5) / slots, plain)
    starts = times.astype("datetime64[us]")
    if step >= 7 * DAY:
        middle = starts + np.timedelta64(round(step * 5e5), "us")
        year = middle.astype("datetime64[Y]")
        slot = np.minimum((middle - year) / np.timedelta64(1, "s") / YEAR * slots // 1, slots - 1)
        return Calendar(year.astype(np.int64), (slot + 0.5) / slots, plain)
    day = starts.astype("datetime64[D]")
    phase = (starts - day) / np.timedelta64(1, "s") / DAY
    if DAY / step <= MOST_SLOTS:
        phase = (np.floor(phase * slots + 1e-6) + 0.5) / slots
    weekday = (day.astype(np.int64) + 3) % 7
    kind, holiday = (weekday, len(_EACH_WEEKDAY)) if step >= DAY else (np.maximum(weekday - 3, 0), len(_FOUR_KINDS))
    kind = np.where(np.isin(day, np.array(settings.holidays, "datetime64[D]")), holiday, kind)
    return Calendar(day.astype(np.int64), phase, kind)
