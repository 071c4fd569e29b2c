"""Where each step falls in the seasons. The caller deals with time zones, so every time here is on the local clock."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.adaptive.settings import Settings

HOUR = 3_600.0
DAY = 24 * HOUR
YEAR = 365.25 * DAY

# For each type of day, the type whose profile it uses until it has its own. Daily steps have a type for each weekday.
# Shorter steps have four: Monday to Thursday and Friday stand in for each other, and so do Saturday and Sunday.
_WEEKDAY_FALLBACKS = tuple(range(7))
_INTRADAY_FALLBACKS = 1, 0, 3, 2


class Calendar(NamedTuple):
    """The place of some consecutive steps in the seasons."""

    cycle: Ints
    """The number of the day, year or given period that the step is in."""
    phase: Floats
    """How far through that cycle the step is, from 0 to 1."""
    kind: Ints
    """The step's type of day."""

    def rows(self, start: int, stop: int | None = None) -> "Calendar":
        return Calendar._make(field[start:stop] for field in self)


class Seasons(NamedTuple):
    """The shape of a model's seasonal profile."""

    slots: int
    """The number of slots in a cycle, or zero for a model with no seasons."""
    decay: float = 0.0
    """The weight of each cycle in the profile, relative to the next."""
    trend_steps: float = 0.0
    """How many steps the estimate of the trend remembers."""
    fallbacks: tuple[int, ...] = (0,)
    """For each type of day, the type that stands in until it has been seen."""
    smoothing: float = 0.0
    """The width of the smoothing kernel, in slots."""


def seasons_of(settings: Settings) -> Seasons:
    step, tuning = settings.step_seconds, settings.tuning
    if settings.seasonal and settings.period:
        return Seasons(settings.period, tuning.period_decay, tuning.trend_cycles * settings.period)
    if not settings.seasonal or step is None or step > YEAR / 1.9:  # A year must hold two steps.
        return Seasons(0)
    if step >= 7 * DAY:
        return Seasons(round(YEAR / step), tuning.yearly_decay, tuning.trend_cycles * YEAR / step)
    if step >= DAY:
        return Seasons(1, tuning.daily_decay, fallbacks=_with_holidays(_WEEKDAY_FALLBACKS, settings))
    slots = min(round(DAY / step), tuning.max_slots)
    return Seasons(
        slots,
        decay=tuning.subhourly_decay if step < HOUR else tuning.hourly_decay,
        trend_steps=tuning.trend_days * DAY / step,
        fallbacks=_with_holidays(_INTRADAY_FALLBACKS, settings),
        smoothing=tuning.smoothing_seconds * slots / DAY,
    )


def _with_holidays(fallbacks: tuple[int, ...], settings: Settings) -> tuple[int, ...]:
    """Add a last type of day for holidays, if the model has any. Sunday stands in for it."""
    sunday = len(fallbacks) - 1
    return (*fallbacks, sunday) if settings.holidays else fallbacks


def calendar_of(settings: Settings, times: NDArray[Any]) -> Calendar:
    """Place consecutive steps in the seasons.

    Args:
        settings: The model's settings.
        times: The start of each step on the local clock, as datetime64, so an hour may be skipped or repeated.
            Where `settings.step_seconds` is None they are step numbers, counted from any fixed point.
    """
    slots, step = seasons_of(settings).slots, settings.step_seconds
    zeros = np.zeros(len(times), np.int64)
    if not slots:
        return Calendar(zeros, np.zeros(len(times)), zeros)
    if step is None or settings.period:
        seconds = times.astype("datetime64[us]").astype(np.int64) / 1e6 if step else times
        # The quarter step keeps months, whose lengths vary about the nominal one, in their own slots.
        cycle, slot = np.divmod(np.floor(seconds / (step or 1) + 0.25).astype(np.int64), slots)
        return Calendar(cycle, (slot + 0.5) / slots, zeros)
    starts = times.astype("datetime64[us]")
    if step >= 7 * DAY:
        middle = starts + np.timedelta64(round(step * 5e5), "us")
        year = middle.astype("datetime64[Y]")
        slot = np.minimum((middle - year) / np.timedelta64(1, "s") / YEAR * slots // 1, slots - 1)
        return Calendar(year.astype(np.int64), (slot + 0.5) / slots, zeros)
    day = starts.astype("datetime64[D]")
    phase = (starts - day) / np.timedelta64(1, "s") / DAY
    if DAY / step <= settings.tuning.max_slots:
        phase = (np.floor(phase * slots + 1e-6) + 0.5) / slots
    weekday = (day.astype(np.int64) + 3) % 7  # Day 0 was a Thursday, and Monday is to be 0.
    if step >= DAY:
        kind, holiday = weekday, len(_WEEKDAY_FALLBACKS)
    else:
        kind, holiday = np.maximum(weekday - 3, 0), len(_INTRADAY_FALLBACKS)
    kind = np.where(np.isin(day, np.array(settings.holidays, "datetime64[D]")), holiday, kind)
    return Calendar(day.astype(np.int64), phase, kind)
