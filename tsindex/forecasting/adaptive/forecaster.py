"""A network model on arrays: the front of this package."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsindex import limits
from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.joint import Forecast
from tsindex.forecasting.adaptive.monitor import ALERT, KINDS, Alerts
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.plan import Plan, build_plan
from tsindex.forecasting.adaptive.project import Networks
from tsindex.forecasting.adaptive.results import Alert, Backtest, Event, Filtered, Marginals
from tsindex.forecasting.adaptive.run import Inputs, Outputs, run
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.state import State, empty_state, layout
from tsindex.forecasting.adaptive.work import EVENT, new_work

# About a tenth of a second's work, after which Python can see a Ctrl-C.
CHUNK_CELLS = 50_000_000


class Forecaster:
    """Steps are numbered from 0, the first that a state was fed.

    Every calendar starts at the state's next step, and runs `lookahead` steps past the last row of readings, or to
    the end of the forecast if that is later.
    """

    def __init__(self, settings: Settings, network: Network) -> None:
        self.settings, self.network = settings, network
        self._plan = build_plan(settings, network)
        self.lookahead = max(int(self._plan.layers["horizon"][-1]), settings.horizon)

    def start(self) -> State:
        return empty_state(self._plan)

    def advance(self, state: State, readings: Floats, calendar: Calendar, events: Sequence[Event] = ()) -> Filtered:
        """Feeds `state`, in place, readings of [step, series, target and predictors] with NaN for missing ones.

        However the steps are split between calls, the state ends the same to the bit.
        """
        alerts, outputs = self._run(self._plan, state, readings, calendar, events, 0, 0)
        return Filtered(alerts, outputs.scores)

    def backtest(
        self,
        state: State,
        readings: Floats,
        calendar: Calendar,
        horizon: int | None = None,
        events: Sequence[Event] = (),
    ) -> Backtest:
        """Advances, and forecasts from before each row."""
        horizon = horizon or self.settings.horizon
        alerts, outputs = self._run(self._plan, state, readings, calendar, events, len(readings), horizon)
        return Backtest(outputs.forecasts, alerts, outputs.scores)

    def forecast(
        self,
        state: State,
        calendar: Calendar,
        horizon: int | None = None,
        given: Mapping[str, float] | None = None,
        forced: Mapping[str, ArrayLike] | None = None,
        events: Sequence[Event] = (),
    ) -> Forecast:
        """The steps after the state's last; the state is left alone.

        `given` values are seen in the first step, and inform every series. `forced` values, one for all steps or
        one a step with NaN for none, are imposed, and move only descendants.
        """
        horizon = horizon or self.settings.horizon
        events = [*events, *self._forcing(forced or {}, state.steps, horizon)]
        forecast = self._project(state, calendar, horizon, events)
        if given:
            for name, value in given.items():
                if not isinstance(value, Real) or not np.isfinite(float(value)):
                    raise InputError(f"the given value of {name!r} must be a finite number, got {value!r}")
            before = forecast.marginals.mean[0].copy()
            forecast.condition(given)
            if horizon > 1:
                self._carry_forward(forecast.marginals, before, state, calendar, events)
        return forecast

    def _project(self, state: State, calendar: Calendar, horizon: int, events: Sequence[Event]) -> Forecast:
        nothing = np.empty((0, len(self.network.series), 1 + self.settings.predictors))
        outputs = self._run(self._plan, state, nothing, calendar, events, 1, horizon)[1]
        marginals = Marginals(*(field[0] for field in outputs.forecasts))
        return Forecast(marginals, self.network, self._plan.graph, outputs.networks)

    def _carry_forward(
        self, marginals: Marginals, before: Floats, state: State, calendar: Calendar, events: Sequence[Event]
    ) -> None:
        """Moves later means by the difference that reading the conditioned first step, rather than `before`, makes."""
        count, horizon = len(self.network.series), len(marginals.mean)
        credulous = self._plan._replace(rules=self._plan.rules._replace(monitor=False, learning=False))
        longer = Calendar._make(np.pad(field, (0, self.lookahead), mode="edge") for field in calendar)
        later = []
        for first in (marginals.mean[0], before):
            readings = np.full((1, count, 1 + self.settings.predictors), np.nan)
            readings[0, :, 0] = np.where(np.isnan(before), np.nan, first)[:count]
            trial = state.copy()
            self._run(credulous, trial, readings, longer, events, 0, 0)
            later.append(self._project(trial, longer.rows(1), horizon - 1, events).marginals.mean[:, :count])
        moved = np.maximum(marginals.mean[1:, :count] + (later[0] - later[1]), marginals.floor[1:, :count])
        marginals.mean[1:] = self.network.with_totals(moved)

    def _forcing(self, forced: Mapping[str, ArrayLike], step: int, horizon: int) -> list[Event]:
        events = []
        for name, values in forced.items():
            if self.network.find(name, "forced") in self.network.totals:
                raise InputError(f"total {name!r} is fixed by its members, so it cannot be forced")
            try:
                path = np.asarray(values, float)
            except (TypeError, ValueError):
                raise InputError(f"the forced value of {name!r} must be a number or numbers, got {values!r}") from None
            if np.isinf(path).any():
                raise InputError(f"the forced value of {name!r} must be finite, got {values!r}")
            if path.ndim > 1 or path.size > horizon:
                raise InputError(f"{name!r} is forced for {path.size} steps, but the horizon is {horizon}")
            for ahead, value in enumerate(path if path.ndim else np.full(horizon, path)):
                if not np.isnan(value):
                    events.append(Event(name, step + ahead, step + ahead + 1, shift=value, factor=0.0))
        return events

    def _event_table(self, events: Sequence[Event], start: int, stop: int) -> NDArray[np.void]:
        current = (event for event in events if event.start < stop and event.stop > start)
        return np.array([(self.network.number[event.series], *event[1:]) for event in current], EVENT)

    def _check(self, state: State, readings: Floats, calendar: Calendar, steps: int) -> None:
        """Kernels check no bounds, so everything that they index is checked here."""
        count, channels = len(self.network.series), 1 + self.settings.predictors
        if readings.shape[1:] != (count, channels):
            raise InputError(f"readings must be [steps, {count}, {channels}], got {list(readings.shape)}")
        if min(map(len, calendar)) < steps:
            raise InputError(f"the calendar must cover {steps} steps, got {min(map(len, calendar))}")
        kinds, phases = calendar.kind[:steps], calendar.phase[:steps]
        if not ((kinds >= 0) & (kinds < len(self._plan.stand_in)) & (phases >= 0) & (phases <= 1)).all():
            raise InputError("the calendar was made for other settings")
        for array, (name, (shape, _)) in zip(state.named().values(), layout(self._plan).items(), strict=True):
            if array.shape != shape:
                raise InputError(f"the state is of another model: its {name} is {array.shape}, expected {shape}")

    def _run(
        self,
        plan: Plan,
        state: State,
        readings: Floats,
        calendar: Calendar,
        events: Sequence[Event],
        origins: int,
        horizon: int,
    ) -> tuple[list[Alert], Outputs]:
        """Takes in `readings`, and forecasts `horizon` steps from before each of the first `origins` rows."""
        rows = max(len(readings), origins)
        read_until = rows + self.lookahead if len(readings) else 0
        self._check(state, readings, calendar, max(read_until, origins + horizon - 1))
        inputs = Inputs(
            _for_kernel(readings, float),
            Calendar(*map(_for_kernel, calendar, (np.int64, float, np.int64))),
            self._event_table(events, state.steps, state.steps + rows + horizon),
        )
        outputs = self._empty_outputs(len(readings), origins, horizon)
        rows_at_once, aheads_at_once = self._chunk(state, horizon)
        work = new_work(plan)
        alerts: list[Alert] = []
        row = 0
        while row < rows:
            span = row, min(row + rows_at_once, rows)
            for ahead in range(0, horizon or 1, aheads_at_once):
                row = run(plan, state, work, inputs, outputs, span, (ahead, min(ahead + aheads_at_once, horizon)))
            alerts += self._take_alerts(outputs.alerts)
        return alerts, outputs

    def _empty_outputs(self, steps: int, origins: int, horizon: int) -> Outputs:
        count, names = len(self.network.series), len(self.network.names)
        limits.check("the number of forecasts", origins * horizon * names, limits.FORECAST_VALUES, "ask for fewer")
        return Outputs(
            np.empty((steps, count)),
            Alerts(np.empty(2 * count + 256, ALERT), np.zeros(1, np.int64)),
            Marginals(*np.empty((4, origins, horizon, names))),
            Networks(np.empty((horizon, len(self._plan.graph.links))), *np.empty((5, horizon, count))),
        )

    def _chunk(self, state: State, horizon: int) -> tuple[int, int]:
        """How many rows, and how many steps ahead of one row, a call of the kernel may take."""
        count = len(self.network.series)
        links = len(self._plan.graph.lookups) + len(self.network.totals) * count
        step_cells = state.covariance.size + state.layer_covariance.size + links
        ahead_cells = 500 * (count + 1) + links
        return CHUNK_CELLS // (step_cells + (1 + horizon) * ahead_cells) + 1, CHUNK_CELLS // ahead_cells + 1

    def _take_alerts(self, room: Alerts) -> list[Alert]:
        found = room.rows[: room.used[0]].tolist()
        room.used[0] = 0
        return [Alert(self.network.names[series], KINDS[kind], *rest) for series, kind, *rest in found]


def _for_kernel(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """Contiguous and writable, since numba would compile the kernel again for any other kind of array."""
    return np.require(array, dtype, ["C", "W"])
