"""A model's state in memory: the array model, fed with blocks of buckets and placed on its grid."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsindex.forecast import (
    STATE_VERSION,
    Alert,
    Backtest,
    Calendar,
    Event,
    Forecast,
    Forecaster,
    Network,
    Settings,
    State,
    calendar_of,
)
from tsindex.models import sums
from tsindex.models.buckets import Block, Floats
from tsindex.models.grid import Grid
from tsindex.models.names import Names
from tsindex.store.models import Progress, StoredModel
from tsindex.store.source import EARLIEST


def layout_of(model: StoredModel) -> str:
    return " ".join([str(STATE_VERSION), model.source.time_type.kind, *model.source.key_type.kinds])


class Fit:
    """The state after the steps before `stop`, which is None until the first is fed. It pickles, for other workers."""

    def __init__(self, model: StoredModel, progress: Progress, grid: Grid) -> None:
        graph = progress.learned or {"edges": model.edges, "groups": model.groups}
        fixed = {"step_seconds": grid.step_seconds, "horizon": model.horizon, "predictors": len(model.predictors)}
        self.settings = Settings.from_json(model.options | fixed)
        self.network = Network(progress.series, graph["edges"], graph["groups"], model.totals)
        self.forecaster = Forecaster(self.settings, self.network)
        self.grid, self.state, self._key_type = grid, self.forecaster.start(), model.source.key_type
        self.stop: int | None = None
        self.last_filled: int | None = None
        self.readings = 0
        self._habits = sums.no_habits(len(progress.series)) if model.aggregate == "sum" else None
        self.know(progress.events)

    @cached_property
    def names(self) -> Names:
        return Names(self._key_type, self.network.series, self.network.names[len(self.network.series) :])

    def know(self, events: Sequence[Sequence[Any]]) -> None:
        """Use these stored events from now on."""
        self._events = [Event(key, *self.grid.span(start, end), *size) for key, start, end, *size in events]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """All that `load` needs."""
        place = np.array([len(self.network.series), self.stop, self.last_filled, self.readings], np.int64)
        habits = {} if self._habits is None else {"habits": self._habits}
        return {"place": place, **habits, **self.state.fast, **self.state.slow}

    def load(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Take over the `arrays` of a fit that had the same series, or only the first of them."""
        count, self.stop, self.last_filled, self.readings = arrays["place"].tolist()
        self.state = State(*({name: arrays[name] for name in half} for half in (self.state.fast, self.state.slow)))
        if count < len(self.network.series):
            self.state = self.forecaster.adopt(self.state, self.network.series[:count])
        if self._habits is not None:
            self._habits[:count] = arrays["habits"]

    def copy(self) -> Self:
        twin = copy(self)
        twin.state, twin._habits = self.state.copy(), copy(self._habits)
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
        readings = block.values
        actual = readings[:, :, 0]
        if self._habits is not None:
            lengths = self.grid.lengths(block.numbers)
            seen, actual = sums.complete(
                np.require(readings, float, ("C", "W")), lengths, self._habits, not self.grid.step.months
            )
            readings = np.concatenate([seen[:, :, None], readings[:, :, 1 : -sums.EXTRAS]], axis=2)
        self.stop = block.stop
        self.last_filled = int(block.filled.max(initial=EARLIEST if self.last_filled is None else self.last_filled))
        self.readings += int(np.count_nonzero(~np.isnan(block.values[:, :, 0])))
        return readings, actual

    def _context(self, first: int, steps: int, horizon: int) -> tuple[Calendar, list[Event]]:
        """The calendar and the events from bucket `first`, which is the state's next step."""
        stop, shift = first + steps + max(horizon, self.forecaster.lookahead), self.state.steps - first
        events = [
            event._replace(start=event.start + shift, stop=event.stop + shift)
            for event in self._events
            if event.start < stop and event.stop > first
        ]
        return calendar_of(self.settings, self.grid.local(np.arange(first, stop))), events
