"""A model's state in memory: the array model, fed with blocks of buckets and placed on its grid."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive import (
    Alert,
    Backtest,
    Calendar,
    Event,
    Forecast,
    Forecaster,
    Network,
    Settings,
    calendar_of,
)
from tsindex.forecasting.buckets import sums
from tsindex.forecasting.buckets.grid import Grid
from tsindex.forecasting.buckets.reading import Block
from tsindex.forecasting.names import Names
from tsindex.postgres.models import Progress, StoredModel
from tsindex.postgres.source import EARLIEST

# The places in `Fit._position`, which is an array so that it is stored with the others.
_STOP, _LAST_FILLED, _READINGS = range(3)


class Fit:
    """The state after the steps before `stop`, which is None until the first is fed. It pickles, for other workers."""

    def __init__(self, model: StoredModel, progress: Progress, grid: Grid) -> None:
        graph = progress.learned or {"edges": model.edges, "groups": model.groups}
        fixed = {"step_seconds": grid.step_seconds, "horizon": model.horizon, "predictors": len(model.predictors)}
        self.settings = Settings.from_json(progress.options | fixed)
        self.network = Network(progress.series, graph["edges"], graph["groups"], model.totals)
        self.forecaster = Forecaster(self.settings, self.network)
        self.state = self.forecaster.start()
        self.grid, self._key_type = grid, model.source.key_type
        self._position = np.array([EARLIEST, EARLIEST, 0], np.int64)
        self._habits = sums.no_habits(len(progress.series)) if model.aggregate == "sum" else None
        self.set_events(progress.events)

    @cached_property
    def names(self) -> Names:
        return Names(self._key_type, self.network.series, self.network.names[len(self.network.series) :])

    def set_events(self, events: Sequence[Sequence[Any]]) -> None:
        """Each is as `Progress.events` holds it."""
        self._events = [Event(key, *self.grid.span(start, end), *size) for key, start, end, *size in events]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The whole state, not a copy. A series that is appended later adds a row to those that have one for each."""
        habits = {} if self._habits is None else {"habits": self._habits}
        return {"position": self._position, **habits, **self.state.named()}

    @property
    def stop(self) -> int | None:
        return int(self._position[_STOP]) if self.state.steps else None

    @property
    def last_filled(self) -> int | None:
        return int(self._position[_LAST_FILLED]) if self.state.steps else None

    @property
    def readings(self) -> int:
        return int(self._position[_READINGS])

    def copy(self) -> Self:
        twin = copy(self)
        twin.state, twin._position, twin._habits = self.state.copy(), self._position.copy(), copy(self._habits)
        return twin

    def feed(self, block: Block) -> tuple[list[Alert], Floats]:
        """Advance through a block. Gives its alerts, by bucket number, and its actual values."""
        shift = block.first - self.state.steps
        readings, actual = self._take(block)
        found = self.forecaster.advance(self.state, readings, *self._context(block.first, len(readings), 0)).alerts
        return [alert._replace(step=alert.step + shift, since=alert.since + shift) for alert in found], actual

    def backtest(self, block: Block, horizon: int) -> Backtest:
        readings = self._take(block)[0]
        calendar, events = self._context(block.first, len(readings), horizon)
        return self.forecaster.backtest(self.state, readings, calendar, horizon, events)

    def forecast(
        self, horizon: int, given: Mapping[str, float] | None = None, forced: Mapping[str, ArrayLike] | None = None
    ) -> Forecast:
        calendar, events = self._context(self.stop or 0, 0, horizon)
        return self.forecaster.forecast(self.state, calendar, horizon, given, forced, events)

    def _take(self, block: Block) -> tuple[Floats, Floats]:
        """Move past a block. Gives its readings as the forecaster should see them, and its actual values."""
        readings = block.values
        actual = readings[:, :, 0]
        if self._habits is not None:
            lengths = self.grid.lengths(block.numbers)
            seen, actual = sums.complete(
                np.require(readings, float, ("C", "W")), lengths, self._habits, not self.grid.step.months
            )
            readings = np.concatenate([seen[:, :, None], readings[:, :, 1 : -sums.EXTRAS]], axis=2)
        self._position[_STOP] = block.stop
        self._position[_LAST_FILLED] = block.filled.max(initial=self._position[_LAST_FILLED])
        self._position[_READINGS] += np.count_nonzero(~np.isnan(block.values[:, :, 0]))
        return readings, actual

    def _context(self, first: int, steps: int, horizon: int) -> tuple[Calendar, list[Event]]:
        """The calendar and the events from bucket `first`, which is the state's next step."""
        stop = first + steps + max(horizon, self.forecaster.lookahead)
        shift = self.state.steps - first
        events = [
            event._replace(start=event.start + shift, stop=event.stop + shift)
            for event in self._events
            if event.start < stop and event.stop > first
        ]
        return calendar_of(self.settings, self.grid.local(np.arange(first, stop))), events
