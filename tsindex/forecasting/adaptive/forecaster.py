"""The interface of this package: a model of a network of series that filters readings and forecasts."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsindex import limits
from tsindex.arrays import Floats
from tsindex.errors import InputError
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.events import EVENT
from tsindex.forecasting.adaptive.joint import JointForecast
from tsindex.forecasting.adaptive.monitor import KINDS, SIGNAL, SignalBuffer
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.projection import LinearNetworks
from tsindex.forecasting.adaptive.results import Filtered, Intervention, Marginals, RollingForecasts, Signal
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.state import Plan, State, build_plan, initial_state, new_workspace, state_layout
from tsindex.forecasting.adaptive.step import StepInputs, StepOutputs, run_steps

# One call of the kernel touches about this many numbers. That takes a tenth of a second, so Python soon sees a Ctrl-C.
CHUNK_CELLS = 50_000_000


class Forecaster:
    """A model's fixed part. What it learns is kept in a separate `State`, which the caller stores.

    Steps are numbered from 0, which is the first that a state was fed. Every calendar must start at the state's next
    step. It must run `lookahead` steps past the last row of readings, or to the end of the forecast if that is later.
    """

    def __init__(self, settings: Settings, network: Network) -> None:
        self.settings, self.network = settings, network
        self._plan = build_plan(settings, network)
        self.lookahead = max(int(self._plan.direct_models["horizon"][-1]), settings.horizon)

    def start(self) -> State:
        """The state before any reading."""
        return initial_state(self._plan)

    def advance(
        self, state: State, readings: Floats, calendar: Calendar, events: Sequence[Intervention] = ()
    ) -> Filtered:
        """Filter some readings. However the steps are split between calls, the state ends the same to the bit.

        Args:
            state: The state, which is updated in place.
            readings: [step, series, channel], with NaN for a missing one. The target comes before the predictors.
            calendar: The calendar from the state's next step.
            events: The known events. Those outside these steps are ignored.
        """
        signals, outputs = self._run(self._plan, state, readings, calendar, events, origins=0, horizon=0)
        return Filtered(signals, outputs.scores)

    def backtest(
        self,
        state: State,
        readings: Floats,
        calendar: Calendar,
        horizon: int | None = None,
        events: Sequence[Intervention] = (),
    ) -> RollingForecasts:
        """Like `advance`, but also forecast `horizon` steps from before each row."""
        horizon = horizon or self.settings.horizon
        signals, outputs = self._run(self._plan, state, readings, calendar, events, len(readings), horizon)
        return RollingForecasts(outputs.forecasts, signals, outputs.scores)

    def forecast(
        self,
        state: State,
        calendar: Calendar,
        horizon: int | None = None,
        given: Mapping[str, float] | None = None,
        forced: Mapping[str, ArrayLike] | None = None,
        events: Sequence[Intervention] = (),
    ) -> JointForecast:
        """Forecast the steps after the state's last.

        Args:
            state: The state, which is not changed.
            calendar: The calendar from the state's next step.
            horizon: The number of steps, by default the model's own.
            given: Values that have been observed in the first step. They inform every related series.
            forced: Values that are imposed, and so move only descendants. Each is one number for all steps, or one for
                each step with NaN where nothing is imposed.
            events: The known events.

        Raises:
            InputError: If a given or forced value names no series, or is not a finite number.
        """
        horizon = horizon or self.settings.horizon
        events = [*events, *self._forcing_events(forced or {}, state.steps, horizon)]
        forecast = self._project(state, calendar, horizon, events)
        if given:
            for name, value in given.items():
                if not isinstance(value, Real) or not np.isfinite(float(value)):
                    raise InputError(f"the given value of {name!r} must be a finite number, got {value!r}")
            unconditional = forecast.marginals.mean[0].copy()
            forecast.condition(given)
            if horizon > 1:
                self._carry_forward(forecast.marginals, unconditional, state, calendar, events)
        return forecast

    def _project(self, state: State, calendar: Calendar, horizon: int, events: Sequence[Intervention]) -> JointForecast:
        no_readings = np.empty((0, len(self.network.series), 1 + self.settings.predictors))
        _, outputs = self._run(self._plan, state, no_readings, calendar, events, origins=1, horizon=horizon)
        marginals = Marginals(*(field[0] for field in outputs.forecasts))
        return JointForecast(marginals, self.network, self._plan.graph, outputs.networks)

    def _carry_forward(
        self,
        marginals: Marginals,
        unconditional: Floats,
        state: State,
        calendar: Calendar,
        events: Sequence[Intervention],
    ) -> None:
        """Pass the effect of conditioning the first step on to the later means.

        Two copies of the state each read one version of the first step's means, with the monitor and learning off.
        The later means move by the difference between the two copies' forecasts.
        """
        count, horizon = len(self.network.series), len(marginals.mean)
        passive = self._plan._replace(settings=self._plan.settings._replace(monitor=False, learning=False))
        longer = Calendar._make(np.pad(field, (0, self.lookahead), mode="edge") for field in calendar)
        later = []
        for first_step in (marginals.mean[0], unconditional):
            readings = np.full((1, count, 1 + self.settings.predictors), np.nan)
            readings[0, :, 0] = np.where(np.isnan(unconditional), np.nan, first_step)[:count]
            trial = state.copy()
            self._run(passive, trial, readings, longer, events, origins=0, horizon=0)
            later.append(self._project(trial, longer.rows(1), horizon - 1, events).marginals.mean[:, :count])
        moved = np.maximum(marginals.mean[1:, :count] + (later[0] - later[1]), marginals.floor[1:, :count])
        marginals.mean[1:] = self.network.with_totals(moved)

    def _forcing_events(self, forced: Mapping[str, ArrayLike], step: int, horizon: int) -> list[Intervention]:
        """Write each forced value as an event of one step that replaces the series."""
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
                    events.append(Intervention(name, step + ahead, step + ahead + 1, shift=value, factor=0.0))
        return events

    def _run(
        self,
        plan: Plan,
        state: State,
        readings: Floats,
        calendar: Calendar,
        events: Sequence[Intervention],
        origins: int,
        horizon: int,
    ) -> tuple[list[Signal], StepOutputs]:
        """Take in `readings`, and forecast `horizon` steps from before each of the first `origins` rows."""
        rows = max(len(readings), origins)
        read_until = rows + self.lookahead if len(readings) else 0
        self._check_shapes(state, readings, calendar, max(read_until, origins + horizon - 1))
        inputs = StepInputs(
            _for_kernel(readings, float),
            Calendar(*map(_for_kernel, calendar, (np.int64, float, np.int64))),
            self._event_table(events, state.steps, state.steps + rows + horizon),
        )
        outputs = self._empty_outputs(len(readings), origins, horizon)
        rows_at_once, aheads_at_once = self._chunk_sizes(state, horizon)
        work = new_workspace(plan)
        signals: list[Signal] = []
        row = 0
        while row < rows:
            span = row, min(row + rows_at_once, rows)
            for ahead in range(0, horizon or 1, aheads_at_once):
                row = run_steps(plan, state, work, inputs, outputs, span, (ahead, min(ahead + aheads_at_once, horizon)))
            signals += self._take_signals(outputs.signals)
        return signals, outputs

    def _check_shapes(self, state: State, readings: Floats, calendar: Calendar, steps: int) -> None:
        """The kernels check no bounds, so everything that they index is checked here."""
        count, channels = len(self.network.series), 1 + self.settings.predictors
        if readings.shape[1:] != (count, channels):
            raise InputError(f"readings must be [steps, {count}, {channels}], got {list(readings.shape)}")
        if min(map(len, calendar)) < steps:
            raise InputError(f"the calendar must cover {steps} steps, got {min(map(len, calendar))}")
        kinds, phases = calendar.kind[:steps], calendar.phase[:steps]
        if not ((kinds >= 0) & (kinds < len(self._plan.fallbacks)) & (phases >= 0) & (phases <= 1)).all():
            raise InputError("the calendar was made for other settings")
        for array, (name, (shape, _)) in zip(state, state_layout(self._plan).items(), strict=True):
            if array.shape != shape:
                raise InputError(f"the state is of another model: its {name} is {array.shape}, expected {shape}")

    def _event_table(self, events: Sequence[Intervention], start: int, stop: int) -> NDArray[np.void]:
        current = (event for event in events if event.start < stop and event.stop > start)
        return np.array([(self.network.number[event.series], *event[1:]) for event in current], EVENT)

    def _empty_outputs(self, steps: int, origins: int, horizon: int) -> StepOutputs:
        count, names = len(self.network.series), len(self.network.names)
        limits.check("the number of forecasts", origins * horizon * names, limits.FORECAST_VALUES, "ask for fewer")
        return StepOutputs(
            np.empty((steps, count)),
            SignalBuffer(np.empty(2 * count + 256, SIGNAL), np.zeros(1, np.int64)),
            Marginals(*np.empty((4, origins, horizon, names))),
            LinearNetworks(np.empty((horizon, len(self._plan.graph.links))), *np.empty((5, horizon, count))),
        )

    def _chunk_sizes(self, state: State, horizon: int) -> tuple[int, int]:
        """How many rows, and how many steps ahead of one row, a single call of the kernel may take."""
        count = len(self.network.series)
        links = len(self._plan.graph.lookups) + len(self.network.totals) * count
        step_cells = state.covariance.size + state.direct_covariance.size + links
        ahead_cells = 500 * (count + 1) + links
        return CHUNK_CELLS // (step_cells + (1 + horizon) * ahead_cells) + 1, CHUNK_CELLS // ahead_cells + 1

    def _take_signals(self, buffer: SignalBuffer) -> list[Signal]:
        found = buffer.rows[: buffer.used[0]].tolist()
        buffer.used[0] = 0
        return [Signal(self.network.names[series], KINDS[kind], *rest) for series, kind, *rest in found]


def _for_kernel(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """Make an array contiguous and writable, since numba would compile the kernel again for any other kind."""
    return np.require(array, dtype, ["C", "W"])
