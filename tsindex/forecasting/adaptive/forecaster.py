"""The interface of this package: a model of a network of series that filters readings and forecasts."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints, as_path
from tsindex.errors import InputError
from tsindex.forecasting.adaptive import breaks, coefficients, perceptron, pooled
from tsindex.forecasting.adaptive.adoption import ModelArrays, adopt
from tsindex.forecasting.adaptive.calendar import DATES, HOLIDAY_NUMBERS, Calendar
from tsindex.forecasting.adaptive.events import EVENT
from tsindex.forecasting.adaptive.joint import JointForecast
from tsindex.forecasting.adaptive.members import (
    DYNAMIC_COLUMNS,
    MemberState,
    build_member_plan,
    initial_member_state,
    member_layout,
    new_member_workspace,
    transform_members,
)
from tsindex.forecasting.adaptive.monitor import KINDS, SIGNAL, SignalBuffer
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.pooled import PoolState
from tsindex.forecasting.adaptive.projection import LinearNetworks
from tsindex.forecasting.adaptive.results import (
    Filtered,
    Intervention,
    Marginals,
    RollingForecasts,
    Signal,
)
from tsindex.forecasting.adaptive.settings import Settings
from tsindex.forecasting.adaptive.state import (
    STORED_NAMES,
    NetworkState,
    Plan,
    build_plan,
    initial_network_state,
    network_layout,
    new_workspace,
)
from tsindex.forecasting.adaptive.step import StepInputs, StepOutputs, run_steps
from tsindex.forecasting.adaptive.terms import check_terms

# One call of the kernel touches about this many numbers. That takes a tenth of a second, so Python soon sees a Ctrl-C.
CHUNK_CELLS = 50_000_000


class State(NamedTuple):
    """All that a model has learned. `Forecaster.rows_of` says which rows of an array belong to a series."""

    network: NetworkState
    members: MemberState
    pools: PoolState

    @property
    def steps(self) -> int:
        return int(self.network.clock[0])

    def named(self) -> dict[str, NDArray[Any]]:
        """The arrays themselves, under the names by which they are stored."""
        return {STORED_NAMES.get(name, name): array for part in self for name, array in part._asdict().items()}

    def copy(self) -> "State":
        return deepcopy(self)


class Forecaster:
    """A model's fixed part. What it learns is kept in a separate `State`, which the caller stores.

    Steps are numbered from 0, which is the first that a state was fed. Every calendar must start at the state's next
    step. It must run `lookahead` steps past the last row of readings, or to the end of the forecast if that is later.
    """

    def __init__(self, settings: Settings, network: Network) -> None:
        self.settings, self.network = settings, network
        check_terms(settings)
        self._plan = build_plan(settings, network)
        self.lookahead = max(int(self._plan.direct_models["horizon"][-1]), settings.horizon)
        self._pools = pooled.build_pool_plan(settings, network, self.lookahead)
        self._members = build_member_plan(settings, self._plan, has_pools=len(self._pools.series) > 0)
        self.has_seasons = self._plan.settings.has_baseline and self._plan.settings.slots > 0

    def start(self) -> State:
        """The state before any reading."""
        return self._initial_state(np.arange(len(self.network.series)))

    def _initial_state(self, series: Ints) -> State:
        return State(
            initial_network_state(self._plan, series),
            initial_member_state(self.settings, self._members, series),
            pooled.initial_pool_state(self._pools, len(series)),
        )

    def rows_of(self, name: str, series: NDArray[Any]) -> NDArray[Any]:
        """The rows of a state's array that hold what some series have learned, alone or together with their pools.

        `series` is a mask or an array of positions. The clock belongs to no series.
        """
        if name not in pooled.POOL_ARRAYS:
            return series
        pools = np.unique(self._pools.pool_of[series])
        return pools[pools >= 0]

    def advance(
        self,
        state: State,
        readings: Floats,
        calendar: Calendar,
        events: Sequence[Intervention] = (),
        known: Floats | None = None,
    ) -> Filtered:
        """Filter some readings. However the steps are split between calls, the state ends the same to the bit.

        Args:
            state: The state, which is updated in place.
            readings: [step, series, channel], with NaN for a missing one. The target comes before the predictors.
            calendar: The calendar from the state's next step.
            events: The known events. Those outside these steps are ignored.
            known: The regressors that are known ahead, from the state's next step, as [step, series, regressor]. One
                column serves all series. NaN and steps past the end are unknown.
        """
        signals, outputs = self._run(self._plan, state, readings, calendar, events, known, origins=0, horizon=0)
        return Filtered(signals, outputs.scores, outputs.profiles)

    def backtest(
        self,
        state: State,
        readings: Floats,
        calendar: Calendar,
        horizon: int | None = None,
        events: Sequence[Intervention] = (),
        known: Floats | None = None,
    ) -> RollingForecasts:
        """Like `advance`, but also forecast `horizon` steps from before each row."""
        horizon = horizon or self.settings.horizon
        signals, outputs = self._run(self._plan, state, readings, calendar, events, known, len(readings), horizon)
        return RollingForecasts(outputs.forecasts, signals, outputs.scores)

    def forecast(
        self,
        state: State,
        calendar: Calendar,
        horizon: int | None = None,
        given: Mapping[str, float] | None = None,
        forced: Mapping[str, ArrayLike] | None = None,
        events: Sequence[Intervention] = (),
        known: Floats | None = None,
        lengths: Floats | None = None,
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
            known: The regressors that are known ahead, as for `advance`.
            lengths: For sums, how long each step lasts as a multiple of those that the model has learned from.

        Raises:
            InputError: If a given or forced value names no series, or is not a finite number.
        """
        horizon = horizon or self.settings.horizon
        lengths = np.ones(horizon) if lengths is None else lengths
        events = [*events, *self._forcing_events(forced or {}, state.steps, lengths)]
        forecast = self._project(state, calendar, horizon, events, known).scaled(lengths[:, None])
        if given:
            for name, value in given.items():
                if not isinstance(value, Real) or not np.isfinite(float(value)):
                    raise InputError(f"the given value of {name!r} must be a finite number, got {value!r}")
            unconditional = forecast.marginals.mean[0].copy()
            forecast.condition(given)
            if horizon > 1:
                self._carry_forward(forecast.marginals, unconditional, state, calendar, events, known, lengths)
        return forecast

    def coefficient_labels(
        self, predictors: Sequence[str] = (), known: Sequence[str] = ()
    ) -> tuple[list[str], list[str], list[str | None]]:
        """Three lists: the series, the term and the source of each coefficient. No state changes them.

        Args:
            predictors: The names of the predictors, if their numbers are not enough.
            known: The same for the regressors that are known ahead.
        """
        predictors = predictors or [f"predictor {number + 1}" for number in range(self.settings.predictors)]
        known = known or [f"known {number + 1}" for number in range(self.settings.known)]
        return coefficients.labels(self.settings, self.network, self._plan, self._members, predictors, known)

    def coefficient_values(self, state: State) -> tuple[Floats, Floats]:
        """The posterior means and standard deviations of those coefficients, in the data's own units.

        A coefficient that has no value yet has a mean of NaN. The weights of the average have no standard deviation.
        """
        return coefficients.values(self._with_state(state))

    def adopt(
        self, state: State, other: "Forecaster", theirs: State, *, same_predictors: bool = True, same_known: bool = True
    ) -> None:
        """Copy what another model has learned about the same series, wherever it still has a meaning here.

        A series keeps its baseline if the two models have the same seasons, each regression if its regressors are the
        same, and the members of its average if those are the same and have started. A horizon takes over from the
        nearest of the other model's, unless that is far off. Pools of neighbours take over nothing.

        Args:
            state: This model's state, which is changed in place.
            other: The other model, which must have the same step.
            theirs: Its state, which must stand before the same step. The two clocks may differ.
            same_predictors: Whether the two models' predictors are the same quantities, in the same order.
            same_known: The same for the regressors that are known ahead.
        """
        adopt(
            self._with_state(state), other._with_state(theirs), same_predictors=same_predictors, same_known=same_known
        )

    def _with_state(self, state: State) -> ModelArrays:
        return ModelArrays(self.settings, self.network, self._plan, self._members, state.network, state.members)

    def _project(
        self, state: State, calendar: Calendar, horizon: int, events: Sequence[Intervention], known: Floats | None
    ) -> JointForecast:
        no_readings = np.empty((0, len(self.network.series), 1 + self.settings.predictors))
        _, outputs = self._run(self._plan, state, no_readings, calendar, events, known, origins=1, horizon=horizon)
        marginals = Marginals(*(field[0] for field in outputs.forecasts))
        return JointForecast(marginals, self.network, self._plan.graph, outputs.networks)

    def _carry_forward(
        self,
        marginals: Marginals,
        unconditional: Floats,
        state: State,
        calendar: Calendar,
        events: Sequence[Intervention],
        known: Floats | None,
        lengths: Floats,
    ) -> None:
        """Pass the effect of conditioning the first step on to the later means.

        Two copies of the state each read one version of the first step's means, with the monitor and learning off.
        The later means move by the difference between the two copies' forecasts.
        """
        count, horizon = len(self.network.series), len(marginals.mean)
        passive = self._plan._replace(settings=self._plan.settings._replace(monitor=False, learning=False))
        longer = Calendar._make(
            field[np.minimum(np.arange(horizon + self.lookahead), horizon - 1)] for field in calendar
        )
        later = []
        for first_step in (marginals.mean[0], unconditional):
            readings = np.full((1, count, 1 + self.settings.predictors), np.nan)
            readings[0, :, 0] = np.where(np.isnan(unconditional), np.nan, first_step / lengths[0])[:count]
            trial = state.copy()
            self._run(passive, trial, readings, longer, events, known, origins=0, horizon=0)
            rest = self._project(trial, longer.rows(1), horizon - 1, events, None if known is None else known[1:])
            later.append(rest.marginals.scaled(lengths[1:, None]))
        for name in "mean", "median":
            centres, change = getattr(marginals, name)[1:], getattr(later[0], name) - getattr(later[1], name)
            centres[:] = np.clip(centres + change, marginals.floor[1:], marginals.ceiling[1:])
        marginals.mean[1:] = self.network.with_totals(marginals.mean[1:, :count])
        marginals.median[1:, count:] = marginals.mean[1:, count:]

    def _forcing_events(self, forced: Mapping[str, ArrayLike], step: int, lengths: Floats) -> list[Intervention]:
        """Write each forced value as an event of one step that replaces the series."""
        events = []
        for name, values in forced.items():
            if self.network.find(name, "forced") in self.network.totals:
                raise InputError(f"total {name!r} is fixed by its members, so it cannot be forced")
            for ahead, value in enumerate(as_path(values, f"the forced value of {name!r}", len(lengths))):
                if not np.isnan(value):
                    shift = value / lengths[ahead]
                    events.append(Intervention(name, step + ahead, step + ahead + 1, shift, factor=0.0))
        return events

    def _run(
        self,
        plan: Plan,
        state: State,
        readings: Floats,
        calendar: Calendar,
        events: Sequence[Intervention],
        known: Floats | None,
        origins: int,
        horizon: int,
    ) -> tuple[list[Signal], StepOutputs]:
        """Take in `readings`, and forecast `horizon` steps from before each of the first `origins` rows."""
        rows = max(len(readings), origins)
        read_until = rows + self.lookahead if len(readings) else self._pools.aheads
        known = np.empty((0, 1, self.settings.known)) if known is None else known
        self._check_shapes(state, readings, known, calendar, max(read_until, origins + horizon - 1))
        inputs = StepInputs(
            _for_kernel(readings, float),
            _for_kernel(known, float),
            Calendar(*map(_for_kernel, calendar, (np.int64, float, np.int64, float, *[np.int64] * 4))),
            self._event_table(events, state.steps, state.steps + rows + horizon),
        )
        outputs = self._empty_outputs(len(readings), origins, horizon)
        rows_at_once, aheads_at_once = self._chunk_sizes(state, horizon)
        network = plan, state.network, new_workspace(plan)
        pools = self._pools, state.pools, pooled.new_pool_workspace(self.settings.tuning, self._pools)
        members = (
            self._members,
            state.members,
            new_member_workspace(self.settings.tuning, self._members, pools[2].forecasts),
        )
        signals: list[Signal] = []
        row = 0
        while row < rows:
            span = row, min(row + rows_at_once, rows)
            for ahead in range(0, horizon or 1, aheads_at_once):
                aheads = ahead, min(ahead + aheads_at_once, horizon)
                row = run_steps(network, members, pools, inputs, outputs, span, aheads)
            signals += self._take_signals(outputs.signals)
            self._serve_requests(state)
        return signals, outputs

    def _serve_requests(self, state: State) -> None:
        """Make the changes to a state that `breaks` has asked for."""
        requests = state.network.breaks["request"]
        if not requests.any():
            return
        kinds = breaks.RECENTRE, breaks.TRANSFORM, breaks.RESTART
        recentred, transformed, restarted = (np.flatnonzero(requests == kind) for kind in kinds)
        requests[:] = breaks.NO_REQUEST
        if len(recentred):
            breaks.recentre(state.network, recentred)
        if len(transformed):
            with np.errstate(all="ignore"):
                changes = [breaks.likeliest_change(self._plan.tuning, state.network, int(each)) for each in transformed]
            factor, shift = np.transpose(changes)
            breaks.transform(self._plan, state.network, transformed, factor, shift)
            transform_members(state.members, transformed, factor, shift)
            pooled.transform_pooled(state.pools, transformed, factor, shift)
        if len(restarted):
            arrays, network = state.named(), state.network
            latest = network.channels["last_reading"][restarted, 0], network.series["level_time"][restarted]
            for name, initial in self._initial_state(restarted).named().items():
                if name not in ("clock", *pooled.POOL_ARRAYS):
                    arrays[name][restarted] = initial
            breaks.resume_from(network, restarted, *latest)

    def _check_shapes(self, state: State, readings: Floats, known: Floats, calendar: Calendar, steps: int) -> None:
        """The kernels check no bounds, so everything that they index is checked here."""
        count, channels = len(self.network.series), 1 + self.settings.predictors
        if readings.shape[1:] != (count, channels):
            raise InputError(f"readings must be [steps, {count}, {channels}], got {list(readings.shape)}")
        if known.shape[1:] not in ((count, self.settings.known), (1, self.settings.known)):
            raise InputError(f"known must be [steps, {count}, {self.settings.known}], got {list(known.shape)}")
        if min(map(len, calendar)) < steps:
            raise InputError(f"the calendar must cover {steps} steps, got {min(map(len, calendar))}")
        used, table_slots = calendar.rows(0, steps), state.members.lag_tables.shape[2]
        indices = [(used.kind, len(self._plan.fallbacks) - 1), (used.phase, 1), (used.holiday, HOLIDAY_NUMBERS - 1)]
        indices += [(used.date, DATES - 1)]
        indices += [(used.table_slots, table_slots - 1)] if table_slots else []
        is_in_range = all(((field >= 0) & (field <= most)).all() for field, most in indices)
        has_tables = used.table_slots.shape[1] >= len(self._members.tables)
        has_design = DYNAMIC_COLUMNS + used.design.shape[1] == self._members.first_known_column
        if not (is_in_range and has_tables and has_design):
            raise InputError("the calendar was made for other settings")
        layout = network_layout(self._plan, count) | member_layout(self.settings, self._members, count)
        layout |= pooled.pool_layout(self._pools, count)
        for array, (name, (shape, _)) in zip(state.named().values(), layout.items(), strict=True):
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
            np.empty((steps, count)),
            SignalBuffer(np.empty(2 * count + 256, SIGNAL), np.zeros(1, np.int64)),
            Marginals(*np.empty((len(Marginals._fields), origins, horizon, names))),
            LinearNetworks(
                np.empty((horizon or 1, len(self._plan.graph.links))),
                *np.empty((len(LinearNetworks._fields) - 1, horizon or 1, count)),
            ),
        )

    def _chunk_sizes(self, state: State, horizon: int) -> tuple[int, int]:
        """How many rows, and how many steps ahead of one row, a single call of the kernel may take."""
        count = len(self.network.series)
        links = len(self._plan.graph.lookups) + len(self.network.totals) * count
        step_cells = sum(array.size for name, array in state.named().items() if "covariance" in name) + links
        step_cells += self.settings.tuning.pooled_examples * len(self._pools.series) * perceptron.WIDTH**2
        ahead_cells = 1000 * (count + 1) + links
        # A plain DLM is iterated, so its horizon cannot be split.
        aheads = CHUNK_CELLS // ahead_cells + 1 if self._plan.settings.has_baseline else horizon or 1
        return CHUNK_CELLS // (step_cells + (1 + horizon) * ahead_cells) + 1, aheads

    def _take_signals(self, buffer: SignalBuffer) -> list[Signal]:
        found = buffer.rows[: buffer.used[0]].tolist()
        buffer.used[0] = 0
        return [Signal(self.network.names[series], KINDS[kind], *rest) for series, kind, *rest in found]


def _for_kernel(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """Make an array contiguous and writable, since numba would compile the kernel again for any other kind."""
    return np.require(array, dtype, ["C", "W"])
