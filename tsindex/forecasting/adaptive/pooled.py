"""One small neural network for each connected set of neighbours, which forecasts the next few steps of them all.

A single series seldom has enough history to show how a jam grows or clears, but a network of similar series does. So
the series of such a set, a *pool*, share one `perceptron`. Its inputs are a series' recent readings, its mean readings
at the same times on other days, the time of day, and two weighted averages over its neighbours. Each series learns the
weights of those averages for itself, and so finds out which of its neighbours lead it.

The last week of readings is kept, and each step trains on a few examples for each series from anywhere in that week.
An example's "other days" leave out its own day but include later ones, so old examples are as informative as new ones.
"""

from math import exp
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tsindex.arrays import Floats, Ints
from tsindex.dlm.compiling import inlined, stage, subroutine
from tsindex.forecasting.adaptive import perceptron
from tsindex.forecasting.adaptive.calendar import BY_TYPE, Calendar, seasons_of
from tsindex.forecasting.adaptive.graph import component_labels, first_edges, rank_within
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.perceptron import AVERAGED, LATEST, LAYERS, WIDTH, Batch, Singles
from tsindex.forecasting.adaptive.settings import DAY_SECONDS, HOUR_SECONDS, Settings
from tsindex.forecasting.adaptive.state import NetworkArrays, record
from tsindex.forecasting.adaptive.tuning import Tuning

# An example is a window of steps: the latest reading, which is its origin, with some before it and some to forecast.
_ORIGIN, AHEADS = 11, 12
_WINDOW = _ORIGIN + 1 + AHEADS
_DAYS = 7
# A series averages this many summaries of each neighbour in this many ways.
_SUMMARIES, _HEADS = 6, 2
_MAX_LOG_WEIGHT = 10.0
# Where each sort of input starts. The first is the perceptron's bias.
_LEVEL, _HAS_PROFILE, _FIRST_LAG = 1, 2, 3
_FIRST_PROFILE = _FIRST_LAG + _ORIGIN
_PROFILE_STEPS = _ORIGIN - 6, _ORIGIN - 3, *range(_ORIGIN, _WINDOW)
_FIRST_CLOCK = _FIRST_PROFILE + len(_PROFILE_STEPS)
_FIRST_AVERAGE = WIDTH - _SUMMARIES * _HEADS
# Multiples of these two numbers, modulo one, cover the unit square evenly. They choose each example's series and time.
_SPREADING = 0.7548776662466927, 0.5698402909980532


class PoolPlan(NamedTuple):
    """Everything about the pools that no reading changes."""

    series: Ints
    """The series of all pools, in order of pool and then of name."""
    first_series: Ints
    """Where each pool starts in that list, and where the last one ends."""
    pool_of: Ints
    """Each series' pool, or -1."""
    neighbours: Ints
    """[series, neighbour], padded with -1."""
    clock_inputs: Singles
    """For each slot of a working day and of a day off: which of the two it is, and harmonics of the time."""
    steps_a_day: int
    aheads: int


def build_pool_plan(settings: Settings, network: Network, lookahead: int) -> PoolPlan:
    tuning, step, count = settings.tuning, settings.step_seconds or np.inf, len(network.series)
    suits = 60 <= step <= HOUR_SECONDS and settings.seasonal and not settings.period
    pairs = network.neighbours[: None if suits and settings.uses("pooled") else 0]
    pools = [pool for pool in _connected_sets(network, pairs) if len(pool) >= tuning.min_pool]
    pool_of = np.full(count, -1)
    for number, pool in enumerate(pools):
        pool_of[pool] = number

    pairs = first_edges(pairs[pool_of[pairs[:, 0]] >= 0], tuning.max_pooled_neighbours)
    ranks = rank_within(pairs[:, 0])
    neighbours = np.full((count, ranks.max(initial=-1) + 1), -1)
    neighbours[pairs[:, 0], ranks] = pairs[:, 1]

    slots = seasons_of(settings).slots if pools else 1
    is_day_off, phase = np.divmod((np.arange(2 * slots) + 0.5) / slots, 1)
    angles = 2 * np.pi * phase[:, None] * np.arange(1, (_FIRST_AVERAGE - _FIRST_CLOCK) // 2 + 1)
    return PoolPlan(
        series=np.array([series for pool in pools for series in pool], np.int64),
        first_series=np.cumsum([0, *map(len, pools)]),
        pool_of=pool_of,
        neighbours=neighbours,
        clock_inputs=np.column_stack([is_day_off, np.sin(angles), np.cos(angles)]).astype(np.float32),
        steps_a_day=round(DAY_SECONDS / step) if pools else 0,
        aheads=min(lookahead, AHEADS) if pools else 0,
    )


def _connected_sets(network: Network, pairs: Ints) -> list[list[int]]:
    """The sets of series that `pairs` link. They are in order of name, however the series are numbered."""
    if not len(pairs):
        return []
    count = len(network.series)
    labels = component_labels(pairs, count)
    sets: dict[int, list[int]] = {}
    for series in sorted(range(count), key=network.series.__getitem__):
        sets.setdefault(labels[series], []).append(series)
    return list(sets.values())


SCALE = record(
    "count",
    "origin",  # The mean of the first readings. It is subtracted from all, so that float32 keeps their precision.
    "mean",
    "deviation",  # The mean distance of the readings from their mean.
    "unit",  # The perceptron's inputs and outputs are in this unit.
)
PROGRESS = record(
    "steps",  # The number of steps since the pool's first reading.
    "updates",  # The number of batches that it has trained on.
    "examples_due",
    dtype="i8",
)
# The first axis of these arrays runs over the pools. That of the arrays named "pooled_" runs over the series.
POOL_ARRAYS = "pool_progress", "pool_slots", "pool_parameters"


class PoolState(NamedTuple):
    """All that the pools have learned. A week is kept as [step of the day, day], and wraps around."""

    pooled_scales: NDArray[np.void]  # [series, 1], or empty in a model without pools.
    pooled_week: Singles  # [series, step, day], with NaN for a missing reading.
    pooled_attention: Floats  # [series, head, neighbour]: the log weights of the averages over neighbours.
    pool_progress: NDArray[np.void]
    pool_slots: NDArray[np.int16]  # [pool, step, day]: each step's row in `PoolPlan.clock_inputs`.
    pool_parameters: Singles


def pool_layout(plan: PoolPlan, count: int) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
    """The shape and type of each array, for `count` of the series."""
    pools = len(plan.first_series) - 1
    return {
        "pooled_scales": ((count, min(pools, 1)), SCALE),
        "pooled_week": ((count, plan.steps_a_day, _DAYS), np.float32),
        "pooled_attention": ((count, _HEADS, plan.neighbours.shape[1]), float),
        "pool_progress": ((pools,), PROGRESS),
        "pool_slots": ((pools, plan.steps_a_day, _DAYS), np.int16),
        "pool_parameters": ((pools, perceptron.KINDS, LAYERS, WIDTH, WIDTH), np.float32),
    }


def initial_pool_state(plan: PoolPlan, count: int) -> PoolState:
    """The state of the pools and of some series before any reading."""
    state = PoolState(**{name: np.zeros(*form) for name, form in pool_layout(plan, count).items()})
    state.pooled_week[:] = np.nan
    if len(plan.series):
        state.pool_parameters[:] = perceptron.initial_parameters()
    return state


def transform_pooled(state: PoolState, series: Ints, factor: Floats, shift: Floats) -> None:
    """Change the rows of some series to what they would be had every reading y been factor * y + shift."""
    scales, factor = state.pooled_scales, factor[:, None]
    scales["origin"][series] = factor * scales["origin"][series] + shift[:, None]
    scales["mean"][series] *= factor
    scales["deviation"][series] *= abs(factor)
    scales["unit"][series] *= abs(factor)
    state.pooled_week[series] *= factor[:, None]


class PoolWorkspace(NamedTuple):
    """The pools' forecasts, and scratch arrays."""

    forecasts: Floats  # [series, ahead], with NaN where there is none.
    window: Ints  # [step of the window]: its step of the day, its day and its slot.
    is_alike: NDArray[np.bool_]  # [step of the window, day]: whether that day's reading counts in the profile.
    batch: Batch
    batch_series: Ints
    summaries: Floats  # [example, neighbour, summary]
    shares: Floats  # [example, head, neighbour]: the weights of the averages over neighbours.


def new_pool_workspace(tuning: Tuning, plan: PoolPlan) -> PoolWorkspace:
    size, (count, neighbours) = int(tuning.pooled_batch) if len(plan.series) else 0, plan.neighbours.shape
    return PoolWorkspace(
        forecasts=np.full((count, plan.aheads), np.nan),
        window=np.zeros((_WINDOW, 3), np.int64),
        is_alike=np.zeros((_WINDOW, _DAYS), bool),
        batch=perceptron.new_batch(size),
        batch_series=np.zeros(size, np.int64),
        summaries=np.zeros((size, neighbours, _SUMMARIES)),
        shares=np.zeros((size, _HEADS, neighbours)),
    )


PoolArrays = tuple[PoolPlan, PoolState, PoolWorkspace]


@subroutine
def _place_window(pools: PoolArrays, pool: int, origin: int, calendar: Calendar, row: int) -> None:
    """Find the steps of the window around `origin` in the week. The calendar's `row` is the pool's next step."""
    plan, state, work = pools
    first, now = origin - _ORIGIN + _DAYS * plan.steps_a_day, state.pool_progress[pool]["steps"]
    step, day = first % plan.steps_a_day, first // plan.steps_a_day % _DAYS
    for at in range(_WINDOW):
        ahead, slot = origin - _ORIGIN + at - now, int(state.pool_slots[pool, step, day])
        if ahead >= 0:
            slot = _slot_of(plan, calendar, row + min(ahead, plan.aheads - 1))
        work.window[at, 0], work.window[at, 1], work.window[at, 2] = step, day, slot
        for other in range(_DAYS):  # The place of a future step still holds the reading of a week before.
            work.is_alike[at, other] = (state.pool_slots[pool, step, other] == slot) & ((other != day) | (ahead >= 0))
        step += 1
        if step == plan.steps_a_day:
            step, day = 0, (day + 1) % _DAYS


@inlined
def _slot_of(plan: PoolPlan, calendar: Calendar, row: int) -> int:
    """The table of seasonal lags by type of day follows two tables of half its size."""
    return int(calendar.table_slots[row, BY_TYPE] - len(plan.clock_inputs))


@inlined
def _reading(pools: PoolArrays, series: int, at: int) -> float:
    _, state, work = pools
    return float(state.pooled_week[series, work.window[at, 0], work.window[at, 1]])


@inlined
def _profile(pools: PoolArrays, series: int, at: int) -> float:
    """The mean reading at a step of the window on other days of the same type, or NaN."""
    _, state, work = pools
    total = count = 0.0
    for day in range(_DAYS):
        value = state.pooled_week[series, work.window[at, 0], day]
        counts = work.is_alike[at, day] & (value == value)
        total, count = total + (value if counts else 0.0), count + counts
    return total / count


@inlined
def _bounded(tuning: Tuning, value: float) -> float:
    """An input that is missing is zero, and one that is wild is cut."""
    return 0.0 if np.isnan(value) else min(max(value, -tuning.max_pooled_input), tuning.max_pooled_input)


@subroutine
def _fill_inputs(tuning: Tuning, pools: PoolArrays, series: int, example: int) -> None:
    """Describe a series in the placed window. Most inputs are distances from its reading at the origin.

    Changes over a few steps are small, so they are doubled to be of a size with the other inputs.
    """
    plan, state, work = pools
    inputs, scale = work.batch.units[0, example], state.pooled_scales[series, 0]
    latest, per_unit = _reading(pools, series, _ORIGIN), 1 / scale["unit"]
    work.batch_series[example] = series
    inputs[_LEVEL] = _bounded(tuning, (latest - scale["mean"]) * per_unit)
    inputs[_HAS_PROFILE] = not np.isnan(_profile(pools, series, _ORIGIN))
    for at in range(_ORIGIN):
        inputs[_FIRST_LAG + at] = _bounded(tuning, 2 * (_reading(pools, series, at) - latest) * per_unit)
    for number, at in enumerate(_PROFILE_STEPS):
        inputs[_FIRST_PROFILE + number] = _bounded(tuning, (_profile(pools, series, at) - latest) * per_unit)
    for number in range(plan.clock_inputs.shape[1]):
        inputs[_FIRST_CLOCK + number] = plan.clock_inputs[work.window[_ORIGIN, 2], number]
    _average_neighbours(tuning, pools, series, example)


@inlined
def _average_neighbours(tuning: Tuning, pools: PoolArrays, series: int, example: int) -> None:
    """Each head is a softmax over the neighbours that were read at the origin."""
    plan, state, work = pools
    inputs, summaries, shares = work.batch.units[0, example], work.summaries[example], work.shares[example]
    for number in range(len(summaries)):
        other = plan.neighbours[series, number]
        is_read = other >= 0 and _summarise(tuning, pools, other, summaries[number])
        for head in range(_HEADS):
            shares[head, number] = exp(state.pooled_attention[series, head, number]) if is_read else 0.0
    for head in range(_HEADS):
        total = 1e-30  # No neighbour may have been read.
        for number in range(len(summaries)):
            total += shares[head, number]
        for number in range(len(summaries)):
            shares[head, number] /= total
        for summary in range(_SUMMARIES):
            average = 0.0
            for number in range(len(summaries)):
                average += shares[head, number] * summaries[number, summary]
            inputs[_FIRST_AVERAGE + head * _SUMMARIES + summary] = average


@inlined
def _summarise(tuning: Tuning, pools: PoolArrays, series: int, summaries: Floats) -> bool:
    """Write a neighbour's level, its recent changes and how it usually behaves now. Returns whether it was read."""
    scale = pools[1].pooled_scales[series, 0]
    latest, usual = _reading(pools, series, _ORIGIN), _profile(pools, series, _ORIGIN)
    summaries[0] = latest - scale["mean"]
    summaries[1] = 2 * (latest - _reading(pools, series, _ORIGIN - 1))
    summaries[2] = 2 * (latest - _reading(pools, series, _ORIGIN - 3))
    summaries[3] = latest - _reading(pools, series, _ORIGIN - 6)
    summaries[4] = latest - usual
    summaries[5] = _profile(pools, series, _ORIGIN + 6) - usual
    per_unit = 1 / scale["unit"]
    for summary in range(_SUMMARIES):
        summaries[summary] = _bounded(tuning, summaries[summary] * per_unit)
    return not np.isnan(latest)


@stage
def forecast(tuning: Tuning, pools: PoolArrays, calendar: Calendar, row: int) -> None:
    """Set `PoolWorkspace.forecasts` for the steps from the calendar's `row` on."""
    plan, state, work = pools
    size, outputs = len(work.batch_series), work.batch.units[LAYERS]
    for pool in range(len(state.pool_progress)):
        progress, stop = state.pool_progress[pool], plan.first_series[pool + 1]
        if progress["updates"] < tuning.pooled_after:
            continue
        _place_window(pools, pool, progress["steps"] - 1, calendar, row)
        for first in range(plan.first_series[pool], stop, size):
            examples = min(size, stop - first)
            for example in range(examples):
                _fill_inputs(tuning, pools, plan.series[first + example], example)
            perceptron.evaluate(state.pool_parameters[pool, AVERAGED], work.batch, examples)
            for example in range(examples):
                series = work.batch_series[example]
                scale = state.pooled_scales[series, 0]
                latest = scale["origin"] + _reading(pools, series, _ORIGIN)
                for ahead in range(plan.aheads):
                    work.forecasts[series, ahead] = latest + scale["unit"] * outputs[example, ahead]


@stage
def update(network: NetworkArrays, pools: PoolArrays, calendar: Calendar, row: int) -> None:
    """Add a step's readings to the week, and train on the batches that are due."""
    (network_plan, network_state, network_work), (plan, state, work) = network, pools
    tuning = network_plan.tuning
    for pool in range(len(state.pool_progress)):
        progress = state.pool_progress[pool]
        series_of_pool = plan.series[plan.first_series[pool] : plan.first_series[pool + 1]]
        step, day = progress["steps"] % plan.steps_a_day, progress["steps"] // plan.steps_a_day % _DAYS
        read = 0
        for series in series_of_pool:
            reading = network_state.channels[series, 0]["offset"] + network_work.current[series]["for_members"]
            if not np.isnan(reading):
                _rescale(tuning, state, series, reading)
                read += 1
            state.pooled_week[series, step, day] = reading - state.pooled_scales[series, 0]["origin"]
        if read or progress["steps"]:
            state.pool_slots[pool, step, day] = _slot_of(plan, calendar, row)
            progress["steps"] += 1
        if network_plan.settings.learning and progress["steps"] >= 2 * _WINDOW:
            progress["examples_due"] += read * tuning.pooled_examples
            while progress["examples_due"] >= len(work.batch_series):
                progress["examples_due"] -= len(work.batch_series)
                _train(tuning, pools, pool, series_of_pool, calendar, row)


@inlined
def _rescale(tuning: Tuning, state: PoolState, series: int, reading: float) -> None:
    scale = state.pooled_scales[series, 0]
    if scale["count"] == 0:
        scale["origin"] = reading
    scale["count"] += 1
    gain, distance = 1 / min(scale["count"], state.pooled_week[series].size), reading - scale["origin"] - scale["mean"]
    scale["mean"] += distance * gain
    scale["deviation"] += (abs(distance) - scale["deviation"]) * gain
    if scale["count"] == tuning.recentre_after:  # The origin has been the first reading, whose row may be deleted.
        for step in range(state.pooled_week.shape[1]):
            for day in range(_DAYS):
                state.pooled_week[series, step, day] -= scale["mean"]
        scale["origin"], scale["mean"] = scale["origin"] + scale["mean"], 0.0
    by_level = abs(scale["origin"] + scale["mean"]) * tuning.pooled_level_share
    scale["unit"] = min(max(by_level, scale["deviation"]), scale["deviation"] * tuning.max_pooled_unit)


@subroutine
def _train(tuning: Tuning, pools: PoolArrays, pool: int, series_of_pool: Ints, calendar: Calendar, row: int) -> None:
    """Take one step down the mean absolute error of a batch of examples from the week."""
    plan, state, work = pools
    progress, size = state.pool_progress[pool], len(work.batch_series)
    outputs, slopes = work.batch.units[LAYERS], work.batch.slopes[LAYERS]
    origins = min(progress["steps"], _DAYS * plan.steps_a_day) - _WINDOW + 1
    for example in range(size):
        number = (progress["updates"] * size + example) % 2**32
        series = series_of_pool[int(number * _SPREADING[0] % 1 * len(series_of_pool))]
        origin = progress["steps"] - 1 - AHEADS - int(number * _SPREADING[1] % 1 * origins)
        _place_window(pools, pool, origin, calendar, row)
        _fill_inputs(tuning, pools, series, example)
        for ahead in range(AHEADS):  # The targets wait in the place of their slopes.
            change = _reading(pools, series, _ORIGIN + 1 + ahead) - _reading(pools, series, _ORIGIN)
            slopes[example, ahead] = change / state.pooled_scales[series, 0]["unit"]
    perceptron.evaluate(state.pool_parameters[pool, LATEST], work.batch, size)
    for example in range(size):
        for ahead in range(AHEADS):
            error = outputs[example, ahead] - slopes[example, ahead]
            slopes[example, ahead] = ((error > 0) - (error < 0)) / AHEADS  # A missing target gives zero.
    progress["updates"] += 1
    perceptron.learn(tuning, state.pool_parameters[pool], work.batch, progress["updates"])
    for example in range(size):
        _attend(tuning, pools, example)


@inlined
def _attend(tuning: Tuning, pools: PoolArrays, example: int) -> None:
    """Move a series' log weights towards the neighbours that would have lessened an example's error."""
    _, state, work = pools
    inputs, slopes, summaries = work.batch.units[0, example], work.batch.slopes[0, example], work.summaries[example]
    for head in range(_HEADS):
        weights, first = state.pooled_attention[work.batch_series[example], head], _FIRST_AVERAGE + head * _SUMMARIES
        for number in range(len(weights)):
            slope = 0.0
            for summary in range(_SUMMARIES):
                slope += slopes[first + summary] * (summaries[number, summary] - inputs[first + summary])
            step = work.shares[example, head, number] * slope + tuning.attention_decay * weights[number]
            weights[number] = min(
                max(weights[number] - tuning.attention_rate * step, -_MAX_LOG_WEIGHT), _MAX_LOG_WEIGHT
            )
