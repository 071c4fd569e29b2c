"""Where each step falls in the seasons. The caller deals with time zones, so every time here is on the local clock."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.forecasting.adaptive.settings import DAY_SECONDS, HOUR_SECONDS, YEAR_SECONDS, Settings
from tsindex.forecasting.adaptive.terms import CalendarColumn, ClockReadings, calendar_columns

__all__ = ["DAY_SECONDS", "YEAR_SECONDS", "Calendar", "calendar_of", "seasons_of"]

# Holidays are told apart by their half of a month, in which even "the last Monday of May" always falls. Each also has
# a day before and a day after. Number 0 is for ordinary days. The last is for every holiday on a weekend, since each of
# those comes too seldom to be learned alone. A holiday that comes up to three days after another has numbers of its
# own, since Christmas Day, Boxing Day and their substitute days may all differ, as may Good Friday and Easter Monday.
HOLIDAY_NUMBERS = 2 + 5 * 24
WEEKEND_HOLIDAY = HOLIDAY_NUMBERS - 1
# The numbers from here on are of holidays themselves.
FIRST_HOLIDAY = 1 + 2 * 24
# A holiday keeps its date if it falls on it this many years running. A substitute day can do so twice.
FIXED_YEARS = 3
DATES = 366
_DAYS_BEFORE_MONTH = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])

# For each type of day, the type whose profile it uses until it has its own. Daily steps have a type for each weekday.
# Shorter steps have four: Monday to Thursday and Friday stand in for each other, and so do Saturday and Sunday.
_WEEKDAY_FALLBACKS = tuple(range(7))
_INTRADAY_FALLBACKS = 1, 0, 3, 2
# Scheduled jobs start on a minute, so the table of the hour needs no finer slots.
_MINUTES = 60
# The first three tables of seasonal lags.
LAST_CYCLE, AVERAGE, BY_TYPE = range(3)


class Calendar(NamedTuple):
    """The place of some consecutive steps in the seasons."""

    cycle: Ints
    """The number of the day, year or given period that the step is in."""
    phase: Floats
    """How far through that cycle the step is, from 0 to 1."""
    kind: Ints
    """The step's type of day."""
    design: Floats
    """[step, column]: the regressors of the calendar terms."""
    table_slots: Ints
    """[step, table]: the step's place in each table of seasonal lags, counted through all the tables."""
    holiday: Ints
    """Which holiday, or day beside one, a daily step is."""
    date: Ints
    """The date of the step's middle, as its place in a leap year."""
    holiday_years: Ints
    """For a daily step on a holiday that keeps its date, for how many years it has done so, up to `FIXED_YEARS`."""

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
    days_of_first_type: int = 0
    """How many days of the week share the first type of day, or zero if the cycles are not days."""
    smoothing: float = 0.0
    """The width of the smoothing kernel, in slots."""


def seasons_of(settings: Settings) -> Seasons:
    step, tuning = settings.step_seconds, settings.tuning
    if settings.seasonal and settings.period:
        return Seasons(settings.period, tuning.period_decay, tuning.trend_cycles * settings.period)
    if not settings.seasonal or step is None or step > YEAR_SECONDS / 1.9:  # A year must hold two steps.
        return Seasons(0)
    if step >= 7 * DAY_SECONDS:
        return Seasons(round(YEAR_SECONDS / step), tuning.yearly_decay, tuning.trend_cycles * YEAR_SECONDS / step)
    if step >= DAY_SECONDS:
        return Seasons(
            1, tuning.daily_decay, fallbacks=_with_holidays(_WEEKDAY_FALLBACKS, settings), days_of_first_type=1
        )
    slots = min(round(DAY_SECONDS / step), tuning.max_slots)
    return Seasons(
        slots,
        decay=tuning.subhourly_decay if step < HOUR_SECONDS else tuning.hourly_decay,
        trend_steps=tuning.trend_days * DAY_SECONDS / step,
        fallbacks=_with_holidays(_INTRADAY_FALLBACKS, settings),
        days_of_first_type=4,
        smoothing=tuning.smoothing_seconds * slots / DAY_SECONDS,
    )


def _with_holidays(fallbacks: tuple[int, ...], settings: Settings) -> tuple[int, ...]:
    """Add a last type of day for holidays, if the model has any. Sunday stands in for it."""
    sunday = len(fallbacks) - 1
    return (*fallbacks, sunday) if settings.holidays else fallbacks


class LagTable(NamedTuple):
    """A table of running averages, one for each slot of some cycle."""

    slots: int
    gain: float
    """The weight of a new reading in its slot."""
    steps_between: float
    """The mean number of steps for each reading that a slot gets."""


def lag_tables(settings: Settings) -> list[LagTable]:
    """The four tables of seasonal lags, or none for a model whose seasons are short or absent."""
    slots, step, tuning = seasons_of(settings).slots, settings.step_seconds, settings.tuning
    last, average, by_type, by_weekday = tuning.table_gains
    if slots and settings.period:
        gains = (last, average, by_type / 2, by_weekday) if slots >= tuning.min_lag_period else ()
        return [LagTable(slots, gain, slots) for gain in gains]
    if not slots or step is None or step >= DAY_SECONDS:
        return []
    share = min(step * slots / DAY_SECONDS, 1.0)  # Where several steps fall in a slot, they share its gain.
    tables = [LagTable(slots, last * share, slots), LagTable(slots, average * share, slots)]
    tables.append(LagTable(2 * slots, by_type * share, 3.5 * slots))
    if slots <= tuning.max_weekly_slots:
        return [*tables, LagTable(7 * slots, by_weekday, 7 * slots)]
    in_hour = min(round(HOUR_SECONDS / step), _MINUTES)
    return [*tables, LagTable(in_hour, tuning.hour_table_gain * min(step * in_hour / HOUR_SECONDS, 1.0), in_hour)]


def days_in_step(settings: Settings) -> int:
    """The length of a step of a day to a week, in a model with a yearly season. Others keep no dates, and get 0."""
    days = (settings.step_seconds or 0) / DAY_SECONDS
    has_year = settings.seasonal and not settings.period and settings.uses("yearly") and settings.uses("average")
    return round(days) if has_year and 1 <= days <= 7 else 0


def design_columns(settings: Settings) -> list[CalendarColumn]:
    """The columns of `Calendar.design`, with their names and priors but no values."""
    return calendar_columns(
        settings, _read_clock(settings, np.zeros(0, "datetime64[us]" if settings.step_seconds else int))
    )


def calendar_of(settings: Settings, times: NDArray[Any]) -> Calendar:
    """Place consecutive steps in the seasons.

    Args:
        settings: The model's settings.
        times: The start of each step on the local clock, as datetime64, so an hour may be skipped or repeated.
            Where `settings.step_seconds` is None they are step numbers, counted from any fixed point.

    Raises:
        InputError: If `settings.holidays` names an unknown country or region.
    """
    clock = _read_clock(settings, times)
    cycle, phase, kind = _place_in_profile(settings, times, clock)
    columns = calendar_columns(settings, clock)
    design = np.column_stack([np.empty((len(times), 0)), *(column.values for column in columns)])
    table_slots, years = _table_slots(settings, phase, clock), _holiday_years(settings, clock)
    holiday = _holiday_numbers(settings, clock, keeps_date=years > 0)
    return Calendar(cycle, phase, kind, design, table_slots, holiday, _dates(settings, clock), years)


def _read_clock(settings: Settings, times: NDArray[Any]) -> ClockReadings:
    step = settings.step_seconds
    starts = times.astype("datetime64[us]") if step else np.zeros(len(times), "datetime64[us]")
    # The quarter step keeps months, whose lengths vary about the nominal one, in their own places.
    number = np.floor(starts.astype(np.int64) / 1e6 / step + 0.25) if step else np.floor(times + 0.25)
    if step == DAY_SECONDS and settings.days_per_week < 7:
        # Days are counted from a Monday, without the last of each week.
        weeks, weekday = np.divmod(number + 3, 7)
        number = weeks * settings.days_per_week + np.minimum(weekday, settings.days_per_week - 1)
    day = starts.astype("datetime64[D]")
    middle = starts + np.timedelta64(round((step or 0) * 5e5), "us")
    year_phase = (middle - middle.astype("datetime64[Y]")) / np.timedelta64(1, "s") / YEAR_SECONDS
    if step and step > 27 * DAY_SECONDS and (slots := round(YEAR_SECONDS / step)):
        # Months and quarters keep exact places.
        year_phase = (np.minimum(year_phase * slots // 1, slots - 1) + 0.5) / slots
    holidays = holiday_dates(settings.holidays, day)
    return ClockReadings(
        number=number.astype(np.int64),
        day=day,
        day_phase=(starts - day) / np.timedelta64(1, "s") / DAY_SECONDS,
        weekday=(day.astype(np.int64) + 3) % 7,  # Day 0 was a Thursday.
        year_phase=year_phase,
        is_holiday=np.isin(day, holidays),
        is_before_holiday=np.isin(day + 1, holidays),
        is_after_holiday=np.isin(day - 1, holidays),
    )


def holiday_dates(holidays: Sequence[str], days: NDArray[Any]) -> NDArray[Any]:
    """The dates in `holidays`, and those of its countries in the years around `days`."""
    dates = [entry for entry in holidays if not entry[:1].isalpha()]
    if countries := [entry for entry in holidays if entry[:1].isalpha()]:
        years = np.unique(np.concatenate([days - 1, days + 1]).astype("datetime64[Y]").astype(int) + 1970).tolist()
        dates += [date for code in countries for year in years or [2000] for date in _public_holidays(code, year)]
    return np.array(dates, "datetime64[D]")


@lru_cache(maxsize=1024)
def _public_holidays(code: str, year: int) -> list[str]:
    import holidays  # It takes a tenth of a second to import.

    country, _, region = code.partition("-")
    try:
        return [date.isoformat() for date in holidays.country_holidays(country, region or None, year)]
    except NotImplementedError:
        hint = 'give an ISO 3166 code such as "US" or "GB-ENG", or dates as YYYY-MM-DD'
        raise InputError(f"no holidays are known for {code!r}", hint) from None


def _place_in_profile(settings: Settings, times: NDArray[Any], clock: ClockReadings) -> tuple[Ints, Floats, Ints]:
    """The cycle, the phase and the type of day."""
    slots, step = seasons_of(settings).slots, settings.step_seconds
    zeros = np.zeros(len(times), np.int64)
    if not slots:
        return zeros, np.zeros(len(times)), zeros
    if step is None or settings.period:
        cycle, slot = np.divmod(clock.number, slots)
        return cycle, (slot + 0.5) / slots, zeros
    if step >= 7 * DAY_SECONDS:
        middle = times.astype("datetime64[us]") + np.timedelta64(round(step * 5e5), "us")
        slot = np.minimum(clock.year_phase * slots // 1, slots - 1)
        return middle.astype("datetime64[Y]").astype(np.int64), (slot + 0.5) / slots, zeros
    phase = clock.day_phase
    if DAY_SECONDS / step <= settings.tuning.max_slots:
        phase = (np.floor(phase * slots + 1e-6) + 0.5) / slots
    if step >= DAY_SECONDS:
        kind, holiday = clock.weekday, len(_WEEKDAY_FALLBACKS)
    else:
        kind, holiday = np.maximum(clock.weekday - 3, 0), len(_INTRADAY_FALLBACKS)
    return clock.day.astype(np.int64), phase, np.where(clock.is_holiday, holiday, kind)


def _table_slots(settings: Settings, phase: Floats, clock: ClockReadings) -> Ints:
    """A holiday counts as a Sunday."""
    tables = lag_tables(settings)
    if not tables:
        return np.zeros((len(phase), 0), np.int64)
    slots, sizes = tables[0].slots, np.array([table.slots for table in tables])
    slot, weekday = np.minimum(phase * slots, slots - 1).astype(np.int64), np.where(clock.is_holiday, 6, clock.weekday)
    # A table that is no longer than the cycle ignores the day, and one that is shorter is the table of the hour.
    days = np.column_stack([0 * slot, 0 * slot, weekday > 4, weekday]) * (sizes > slots)
    in_hours = np.floor(clock.day_phase[:, None] * 24 * sizes + 1e-6).astype(np.int64)
    places = np.where(sizes < slots, in_hours, days * slots + slot[:, None])
    return np.asarray(places % sizes + np.cumsum(sizes) - sizes)


def _dates(settings: Settings, clock: ClockReadings) -> Ints:
    middle = clock.day + days_in_step(settings) // 2
    month = middle.astype("datetime64[M]")
    return np.asarray(_DAYS_BEFORE_MONTH[month.astype(np.int64) % 12] + (middle - month).astype(np.int64))


def _holiday_years(settings: Settings, clock: ClockReadings) -> Ints:
    years = np.zeros(len(clock.day), np.int64)
    if settings.step_seconds == DAY_SECONDS and clock.is_holiday.any():
        days = clock.day[clock.is_holiday, None]
        month, reach = days.astype("datetime64[M]"), FIXED_YEARS - 1
        same_dates = (month + 12 * np.arange(-reach, reach + 1)).astype("datetime64[D]") + (days - month)
        is_holiday = np.isin(same_dates, holiday_dates(settings.holidays, same_dates.ravel()))
        so_far, to_come = (
            side.cumprod(axis=1).sum(axis=1) for side in (is_holiday[:, reach::-1], is_holiday[:, -reach:])
        )
        years[clock.is_holiday] = so_far * (so_far + to_come >= FIXED_YEARS)
    return years


def _holiday_numbers(settings: Settings, clock: ClockReadings, *, keeps_date: NDArray[np.bool_]) -> Ints:
    numbers = np.zeros(len(clock.day), np.int64)
    if settings.step_seconds == DAY_SECONDS and settings.holidays:
        # A Friday that stands in for Saturday's holiday is like a Monday that stands in for Sunday's.
        is_early_substitute = clock.is_before_holiday & (clock.weekday == 4) & ~keeps_date
        is_second = clock.is_holiday & (clock.is_after_holiday | is_early_substitute)
        earlier = clock.day[:, None] - np.array([2, 3])
        is_third = clock.is_holiday & np.isin(earlier, holiday_dates(settings.holidays, earlier.ravel())).any(axis=1)
        # Each entry marks some days, and says how far on their holiday is. A later entry overrides an earlier one.
        beside = [(clock.is_before_holiday, 1), (clock.is_after_holiday, -1)]
        for side, (applies, to_holiday) in enumerate([*beside, (clock.is_holiday, 0), (is_second, 0), (is_third, 0)]):
            date = clock.day + to_holiday
            month = date.astype("datetime64[M]")
            half_month = month.astype(np.int64) % 12 * 2 + ((date - month).astype(np.int64) >= 14)
            numbers = np.where(applies & (clock.weekday < 5), 1 + 24 * side + half_month, numbers)
        numbers[clock.is_holiday & (clock.weekday > 4)] = WEEKEND_HOLIDAY
    return numbers
