"""A model's state in memory. It joins the forecaster, which counts its own steps, to the buckets of a table."""

from collections.abc import Mapping
from copy import copy, deepcopy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from tsindex.arrays import Floats
from tsindex.forecasting import adaptive, interventions, sums
from tsindex.forecasting.buckets import Block
from tsindex.forecasting.catalog import FitRecord, SeriesNames, StoredModel
from tsindex.postgres.source import EARLIEST

Arrays = dict[str, NDArray[Any]]

# These are the entries of `ModelState._position`, which is an array so that checkpoints store it with the others.
_STOP, _LAST_FILLED, _READINGS = range(3)
_SHARED_BY_ALL_SERIES = ("position", "clock")


class ModelState:
    """All that a model has learned from the steps before `stop`. It can be pickled for other workers."""

    def __init__(self, model: StoredModel, fit: FitRecord) -> None:
        self.grid, self._key_type = model.grid(fit), model.source.key_type
        fixed = {
            "step_seconds": self.grid.step_seconds,
            "days_per_week": 7 if fit.step_months else self.grid.timetable.weekmask.count("1"),
            "horizon": model.horizon,
            "predictors": len(model.predictors),
            "known": len(model.known),
        }
        self.settings = adaptive.Settings.from_json(fit.options | fixed)
        edges, groups, totals, neighbours = model.graph(fit)
        # In order, so that the way in which an adjacency was written does not even change the rounding.
        pairs = sorted({(min(pair), max(pair)) for pair in neighbours})
        self.network = adaptive.Network(fit.series, edges, groups, totals, pairs)
        self._forecaster = adaptive.Forecaster(self.settings, self.network)
        self._learned, self.has_seasons = self._forecaster.start(), self._forecaster.has_seasons
        self._position = np.array([EARLIEST, EARLIEST, 0], np.int64)
        self._for_sums = sums.no_history(len(fit.series), self.grid) if model.aggregate == "sum" else {}
        self._is_counter = model.aggregate == "increase"
        self.follow(model, fit)

    def follow(self, model: StoredModel, fit: FitRecord) -> None:
        """Take the events and purges from `fit`. They decide how later steps are fed, and are not in the arrays."""
        self._events = interventions.in_buckets(model, fit)
        self.purged_until = np.array([fit.purged_until.get(key, EARLIEST) for key in fit.series], np.int64)

    @cached_property
    def names(self) -> SeriesNames:
        return SeriesNames(self._key_type, self.network.series, self.network.names[len(self.network.series) :])

    @property
    def stop(self) -> int | None:
        """The next step to be fed, or None before the first."""
        return int(self._position[_STOP]) if self._position[_STOP] > EARLIEST else None

    @property
    def last_filled(self) -> int | None:
        """The last step in which some series had a reading."""
        return int(self._position[_LAST_FILLED]) if self._position[_STOP] > EARLIEST else None

    @property
    def readings(self) -> int:
        return int(self._position[_READINGS])

    def begun_series(self) -> list[str]:
        """Return the series that have learned from some reading."""
        return [key for key, count in zip(self.network.series, self._counts, strict=True) if count]

    @property
    def _counts(self) -> NDArray[Any]:
        """How many readings each series has learned from, which leaves out those that were rejected."""
        return self._learned.network.channels["count"][:, 0]

    def series_with_events_ahead(self) -> set[str]:
        return {event.series for event in self._events if event.stop > self._position[_STOP]}

    def has_varied(self, known: int) -> bool:
        """Tell whether one of the known columns has had more than one value in some series."""
        return bool(self._learned.network.known["variance"][:, known].any())

    def arrays(self) -> Arrays:
        """Return the arrays themselves, by the names under which a checkpoint stores them."""
        return {"position": self._position, **self._for_sums, **self._learned.named()}

    def rows(self, series: NDArray[Any]) -> Arrays:
        """Return a copy of what some series have learned. `series` is a mask or an array of positions."""
        own = (item for item in self.arrays().items() if item[0] not in _SHARED_BY_ALL_SERIES)
        return {name: array[self._forecaster.rows_of(name, series)] for name, array in own}

    def set_rows(self, series: NDArray[Any], rows: Arrays) -> None:
        arrays = self.arrays()
        for name, values in rows.items():
            arrays[name][self._forecaster.rows_of(name, series)] = values

    def take_over(self, other: "ModelState", series: list[str]) -> None:
        """Move to the step of another state of the same graph, and copy what `series` have learned from it."""
        for name in _SHARED_BY_ALL_SERIES:
            self.arrays()[name][:] = other.arrays()[name]
        ours, theirs = (np.array([state.network.number[key] for key in series], np.int64) for state in (self, other))
        self.set_rows(ours, other.rows(theirs))
        self._position[_READINGS] = max(0, other.readings - np.delete(other._counts, theirs).sum())

    def count_steps_like(self, other: "ModelState", first: int) -> None:
        """Before step `first` is fed, set the forecaster's clock so that it will agree with `other`'s on reaching it.

        The forecasts that are still waiting for their readings are filed by that clock, and can then be adopted too.
        """
        steps_to_go = max(0, int(other._position[_STOP]) - first)
        self.arrays()["clock"][:] = max(0, other._learned.steps - steps_to_go)

    def adopt(self, other: "ModelState", *, same_predictors: bool, same_known: bool) -> None:
        """Move to the step of a state that has other settings, and take over all its learning that still applies."""
        self._forecaster.adopt(
            self._learned, other._forecaster, other._learned, same_predictors=same_predictors, same_known=same_known
        )
        self._position[:] = other._position
        for position, key in enumerate(self.network.series):
            if (theirs := other.network.number.get(key, len(other.network.series))) < len(other.network.series):
                for name, array in self._for_sums.items():
                    array[position] = other._for_sums[name][theirs]

    def adopt_only(self, other: "ModelState", series: set[str]) -> None:
        """Take over what some series have learned in a state of the same step, whose graph may be another."""
        is_kept = np.array([key not in series for key in self.network.series])
        kept, position = self.rows(is_kept), self._position.copy()
        self.adopt(other, same_predictors=True, same_known=True)
        self.set_rows(is_kept, kept)
        self._position[:] = position
        self._position[_READINGS] += int(self._counts[~is_kept].sum())

    def coefficient_labels(self, predictors: list[str], known: list[str]) -> tuple[Any, ...]:
        """Return the series, the term and the source of each coefficient, as three lists."""
        return self._forecaster.coefficient_labels(predictors=predictors, known=known)

    def coefficient_values(self) -> tuple[Floats, Floats]:
        """Return the mean and the standard deviation of each coefficient."""
        return self._forecaster.coefficient_values(self._learned)

    def copy(self) -> Self:
        twin = copy(self)
        twin._learned, twin._position = self._learned.copy(), self._position.copy()
        twin._for_sums = deepcopy(self._for_sums)
        return twin

    def without_purged(self, block: Block) -> Block:
        """Blank the buckets in which a series is not fed, because its readings or its neighbours' have been purged."""
        if self.purged_until.max(initial=EARLIEST) <= block.first:
            return block
        is_purged = block.numbers[:, None] < self.purged_until
        return Block(block.first, np.where(is_purged[:, :, None], np.nan, block.values))

    def targets_of(self, block: Block) -> Floats:
        """Return the next buckets as [step, series], with a zero for each empty sum that will be fed as one."""
        values = block.values[:, :, 0]
        if not self._for_sums or not np.isnan(values).any():
            return values
        history, buckets = deepcopy(self._for_sums), self.without_purged(block).values
        _, actual = sums.complete(buckets, block.numbers, self.grid, history, self.settings)
        return np.where(np.isnan(values), actual, values)

    def feed(self, block: Block) -> tuple[list[adaptive.Signal], Floats, Floats]:
        """Learn from the next buckets. Return their alerts, with bucket numbers as steps, actual values and profiles.

        A series whose rows were purged already holds its state as of `purged_until`, so it stands still until then.
        """
        alerts, (actual, profiles) = [], np.empty((2, *block.values.shape[:2]))
        for part in block.split_at(self.purged_until):
            is_still = self.purged_until > part.first
            kept = self.rows(is_still)
            filtered, values = self.advance(part)
            self.set_rows(is_still, kept)
            alerts += [alert for alert in filtered.alerts if not is_still[self.network.number[alert.series]]]
            steps = slice(part.first - block.first, part.stop - block.first)
            actual[steps], profiles[steps] = np.where(is_still, np.nan, values), filtered.profiles
        return alerts, actual, profiles

    def advance(self, block: Block) -> tuple[adaptive.Filtered, Floats]:
        """Feed the next buckets to every series. Return what that found, and the actual values as [step, series]."""
        shift = block.first - self._learned.steps
        readings, known, actual = self._move_past(block)
        context = self._calendar_and_events(block.first, len(readings), 0)
        filtered = self._forecaster.advance(self._learned, readings, *context, known=known)
        alerts = [alert._replace(step=alert.step + shift, since=alert.since + shift) for alert in filtered.alerts]
        return filtered._replace(alerts=alerts), actual

    def backtest(self, block: Block, horizon: int, known_after: Floats) -> adaptive.RollingForecasts:
        """Feed the next buckets, and forecast from before each. `known_after` has the known values that follow."""
        readings, known, _ = self._move_past(block)
        calendar, events = self._calendar_and_events(block.first, len(readings), horizon)
        rolling = self._forecaster.backtest(
            self._learned, readings, calendar, horizon, events, known=np.concatenate([known, known_after])
        )
        lengths = sliding_window_view(self._lengths(block.first, len(readings) + horizon - 1), horizon)
        return rolling._replace(forecasts=rolling.forecasts.scaled(lengths[:, :, None]))

    def forecast(
        self,
        horizon: int,
        known: Floats,
        given: Mapping[str, float] | None = None,
        forced: Mapping[str, ArrayLike] | None = None,
    ) -> adaptive.JointForecast:
        calendar, events = self._calendar_and_events(self.stop or 0, 0, horizon)
        # A closure would give even a series that has no readings a forecast.
        events = [event for event in events if self._counts[self.network.number[event.series]]]
        lengths = self._lengths(self.stop or 0, horizon)
        return self._forecaster.forecast(self._learned, calendar, horizon, given, forced, events, known, lengths)

    def _lengths(self, first: int, steps: int) -> Floats:
        """Return the factor by which a clock change alters each of these buckets. Clocks change at night."""
        if not (self._is_counter or self._for_sums):
            return np.ones(steps)
        lengths = self.grid.lengths_of_totals(first + np.arange(steps))
        if self._is_counter or (lengths == 1).all() or sums.are_round_the_clock(self._for_sums, self.grid):
            return lengths
        return np.ones(steps)

    def _move_past(self, block: Block) -> tuple[Floats, Floats, Floats]:
        """Count a block as seen. Return its readings for the forecaster, its known values and its actual values."""
        own = 1 + self.settings.predictors
        readings, known = block.values[:, :, :own], block.values[:, :, own : own + self.settings.known]
        adjusted = actual = readings[:, :, 0]
        if self._for_sums:
            adjusted, actual = sums.complete(block.values, block.numbers, self.grid, self._for_sums, self.settings)
        elif self._is_counter:
            adjusted = actual / self._lengths(block.first, len(actual))[:, None]
        if adjusted is not actual:
            readings = np.concatenate([adjusted[:, :, None], readings[:, :, 1:]], axis=2)
        self._position[_STOP] = block.stop
        self._position[_LAST_FILLED] = block.filled.max(initial=self._position[_LAST_FILLED])
        self._position[_READINGS] += np.count_nonzero(~np.isnan(block.values[:, :, 0]))
        return readings, known, actual

    def _calendar_and_events(
        self, first: int, steps: int, horizon: int
    ) -> tuple[adaptive.Calendar, list[adaptive.Intervention]]:
        """Describe the buckets from `first`, which is the next one, in the forecaster's own count of steps."""
        stop = first + steps + max(horizon, self._forecaster.lookahead)
        shift = self._learned.steps - first
        events = [
            event._replace(start=event.start + shift, stop=event.stop + shift)
            for event in self._events
            if event.start < stop and event.stop > first
        ]
        return adaptive.calendar_of(self.settings, self.grid.local_times(np.arange(first, stop))), events
