"""The terms of a model: which regressors each series has, and their priors.

A model is a list of named terms. There are three sorts.

- `LAGGED_TERMS` regress a series on the past of itself and of other series.
- `CALENDAR_TERMS` regress it on functions of the time.
- `BUILT_IN_TERMS` are parts of the forecaster itself, which a name switches on.

To add a kind of term, write a function here and name it in one of the first two tables.

With the term "baseline", every regressor is a residual from the baseline, divided by the running scale of such
residuals, so one set of priors suits any data. The calendar terms then belong to the structural DLMs of the average.
Without it, each series is one plain DLM on the readings themselves, with all its terms and vague priors.

A series' vector of regressors holds, in this order, those computed from its baseline, the splines of its predictors,
a plain DLM's calendar, trend and known regressors, its same-time parents, and the lagged regressors.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.dlm.tiles import padded
from tsindex.errors import InputError
from tsindex.forecasting.adaptive.graph import (
    GraphTables,
    Neighbours,
    expand_ranges,
    find_neighbours,
    members_of,
    rank_within,
)
from tsindex.forecasting.adaptive.network import Network
from tsindex.forecasting.adaptive.settings import DAY_SECONDS, YEAR_SECONDS, Settings
from tsindex.forecasting.adaptive.tuning import Tuning

# The features that a channel keeps of its residuals: two exponential averages, and then lags 1, 2, and so on.
FAST_AVERAGE, SLOW_AVERAGE, FIRST_LAG = 0, 1, 2

# The first columns of every regression. All but the intercept are contrasts: the difference between some other
# baseline and the one in use. With them a regression can undo a profile that is only noise, or sharpen a blurred one.
INTERCEPT, POOLED_PROFILE, UNSMOOTHED_PROFILE, LAST_BASELINE, MEAN_BASELINE, LONG_MEAN, LAST_POOLED = range(7)
BASELINE_COLUMNS = 7
# The direct models use the last of those columns for the one-step forecast instead.
ONE_STEP_FORECAST = LAST_POOLED

# A structural DLM multiplies this calendar column by the day's usual value. So a shop that closes on holidays is
# forecast to sell nothing, however busy that day of the week usually is.
HOLIDAY_SHARE = "share of the usual value"

# An entry adds `weight` times one feature of one channel of the series `source` to the regressor in `column`.
# The effects of events pass along `causal` entries only.
ENTRY = np.dtype(
    [("source", "i4"), ("channel", "i2"), ("feature", "i2"), ("column", "i2"), ("causal", "?"), ("weight", "f4")],
    align=True,
)
# What a lagged regressor is, for reports: its place in `LAGGED_TERMS` counted from 1, and the name that it lags. The
# source of a pooled regressor is -1.
LABEL = np.dtype([("term", "i2"), ("channel", "i2"), ("feature", "i2"), ("source", "i4")], align=True)


class RegressorTable(NamedTuple):
    """The regressors of every series, for either the one-step model or the direct models."""

    first_entry: Ints
    """Where each series' entries start."""
    entries: NDArray[np.void]
    """Several entries share a column where a regressor is a total, or is pooled over neighbours."""
    size: Ints
    """The number of each series' regressors, padded to whole tiles."""
    prior: Floats
    """The prior variance of each coefficient, as [series, column]. It is zero for padding."""
    labels: NDArray[np.void]


class Lagged(NamedTuple):
    """One regressor for each pair of `child` and `source`, or if `pooled` their average for each child."""

    child: Ints
    source: Ints
    channel: int
    feature: int | Ints
    prior: float | Floats
    causal: bool = False
    pooled: bool = False


class TermInputs(NamedTuple):
    """What a term may draw on. `direct` tells whether it is being asked for the direct models' regressors."""

    series: Ints
    edges: Ints
    neighbours: list[Neighbours]
    predictors: range
    tuning: Tuning
    direct: bool
    has_baseline: bool


def _lagged_parents(model: TermInputs) -> Iterator[Lagged]:
    parent, child, lag = model.edges[model.edges[:, 2] > 0].T
    prior = model.tuning.direct_parent_prior if model.direct else model.tuning.parent_prior
    yield Lagged(child, parent, 0, FIRST_LAG + lag - 1, prior, causal=True)


def _own_lags(model: TermInputs) -> Iterator[Lagged]:
    own, tuning = model.series, model.tuning
    if model.direct:
        yield Lagged(own, own, 0, FIRST_LAG, tuning.direct_lag_prior)
        yield Lagged(own, own, 0, FAST_AVERAGE, tuning.direct_fast_average_prior)
        yield Lagged(own, own, 0, SLOW_AVERAGE, tuning.direct_slow_average_prior)
        return
    yield Lagged(own, own, 0, FIRST_LAG, tuning.first_lag_prior, causal=True)
    for lag in range(1, tuning.own_lags):
        yield Lagged(own, own, 0, FIRST_LAG + lag, tuning.later_lag_prior)
    if model.has_baseline:
        yield Lagged(own, own, 0, FAST_AVERAGE, tuning.fast_average_prior)
        yield Lagged(own, own, 0, SLOW_AVERAGE, tuning.slow_average_prior)


def _predictors(model: TermInputs) -> Iterator[Lagged]:
    own, tuning = model.series, model.tuning
    for channel in model.predictors:
        if model.direct:
            yield Lagged(own, own, channel, FIRST_LAG, tuning.direct_predictor_prior)
            yield Lagged(own, own, channel, FAST_AVERAGE, tuning.direct_predictor_prior)
        else:
            yield Lagged(own, own, channel, FIRST_LAG, tuning.predictor_prior)


def _neighbours(model: TermInputs) -> Iterator[Lagged]:
    """A direct model pools its neighbours, because their detail reaches it through the one-step forecast."""
    tuning, distant = model.tuning, model.tuning.distant_prior
    for side, (child, source, hops) in enumerate(model.neighbours):
        if model.direct:
            yield Lagged(child, source, 0, FIRST_LAG, tuning.direct_neighbour_prior, pooled=True)
            continue
        adjacent, is_upstream = hops == 1, side == 0
        yield Lagged(child, source, 0, FIRST_LAG, np.where(adjacent, tuning.adjacent_lag_prior, distant), is_upstream)
        yield Lagged(child, source, 0, FAST_AVERAGE, np.where(adjacent, tuning.adjacent_average_prior, distant))
        yield Lagged(child, source, 0, FIRST_LAG + 1, distant, pooled=True)
        close = hops <= tuning.predictor_hops
        for channel in model.predictors:
            yield Lagged(child[close], source[close], channel, FIRST_LAG, distant)


# Their order sets the columns of a stored state, so a new kind goes last.
LAGGED_TERMS: dict[str, Callable[[TermInputs], Iterator[Lagged]]] = {
    "lagged_parents": _lagged_parents,
    "lags": _own_lags,
    "predictors": _predictors,
    "neighbours": _neighbours,
}


class ClockReadings(NamedTuple):
    """What a calendar term may draw on, for some consecutive steps. Phases run from 0 to 1."""

    number: Ints
    """The step's number, counted from a fixed point."""
    day: NDArray[Any]
    day_phase: Floats
    weekday: Ints
    """Monday is 0."""
    year_phase: Floats
    is_holiday: NDArray[np.bool_]
    is_before_holiday: NDArray[np.bool_]
    is_after_holiday: NDArray[np.bool_]


class CalendarColumn(NamedTuple):
    """One regressor. A structural DLM multiplies its `prior` and `drift` by factors of its own."""

    name: str
    values: NDArray[Any]
    prior: float
    drift: float
    term: str = ""


def _harmonics(settings: Settings, phase: Floats, steps: float, most: int, prior: float) -> Iterator[CalendarColumn]:
    """The Fourier terms of a cycle of `steps`. The cosine at two steps a wave would be zero, and is left out."""
    for k in range(1, min(most, int(steps / 2 + 0.01)) + 1):
        share = k**-settings.tuning.harmonic_decay
        yield CalendarColumn(f"sin {k}", np.sin(2 * np.pi * k * phase), prior * share, share)
        if 2 * k < steps - 0.01:
            yield CalendarColumn(f"cos {k}", np.cos(2 * np.pi * k * phase), prior * share, share)


def _clock_step(settings: Settings) -> float:
    """The length of a step, or infinity if the clock's seasons do not apply."""
    return settings.step_seconds if settings.step_seconds and settings.seasonal and not settings.period else np.inf


def _daily(settings: Settings, clock: ClockReadings) -> Iterator[CalendarColumn]:
    step, tuning = _clock_step(settings), settings.tuning
    if step < DAY_SECONDS:
        yield from _harmonics(
            settings,
            clock.day_phase + step / DAY_SECONDS / 2,
            DAY_SECONDS / step,
            tuning.daily_harmonics,
            tuning.weekday_prior,
        )


def _weekly(settings: Settings, clock: ClockReadings) -> Iterator[CalendarColumn]:
    """Days have an effect for each weekday. Shorter steps have a level and a daily shape for days off."""
    step, prior = _clock_step(settings), settings.tuning.weekday_prior
    if step < DAY_SECONDS:
        is_off = (clock.weekday > 4) | clock.is_holiday
        yield CalendarColumn("day off", is_off, prior, 1.0)
        for column in _daily(settings, clock):
            yield column._replace(name=f"day off, {column.name}", values=column.values * is_off)
    elif step < 7 * DAY_SECONDS:
        for weekday, name in enumerate(("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")):
            yield CalendarColumn(name, (clock.weekday == weekday) - 1 / 7, prior, 2.0)


def _yearly(settings: Settings, clock: ClockReadings) -> Iterator[CalendarColumn]:
    step, tuning = _clock_step(settings), settings.tuning
    most = tuning.daily_harmonics if step < DAY_SECONDS else tuning.yearly_harmonics
    yield from _harmonics(settings, clock.year_phase, round(YEAR_SECONDS / step), most, 1.0)


def _period(settings: Settings, clock: ClockReadings) -> Iterator[CalendarColumn]:
    if settings.seasonal and (period := settings.period):
        yield from _harmonics(
            settings, (clock.number % period + 0.5) / period, period, settings.tuning.yearly_harmonics, 1.0
        )


def _holidays(settings: Settings, clock: ClockReadings) -> Iterator[CalendarColumn]:
    tuning, is_working_day, is_other_day = settings.tuning, clock.weekday < 5, ~clock.is_holiday
    if settings.holidays and settings.step_seconds and settings.step_seconds <= DAY_SECONDS:
        yield CalendarColumn("on a working day", clock.is_holiday & is_working_day, tuning.holiday_prior, 0.0)
        yield CalendarColumn("on a weekend", clock.is_holiday & ~is_working_day, tuning.beside_holiday_prior, 0.0)
        yield CalendarColumn("the day before", clock.is_before_holiday & is_other_day, tuning.beside_holiday_prior, 0.0)
        yield CalendarColumn("the day after", clock.is_after_holiday & is_other_day, tuning.beside_holiday_prior, 0.0)
        if settings.step_seconds == DAY_SECONDS and settings.uses("baseline"):
            yield CalendarColumn(HOLIDAY_SHARE, clock.is_holiday, tuning.holiday_prior, 0.0)


# Each yields nothing for a model that it does not apply to.
CALENDAR_TERMS: dict[str, Callable[[Settings, ClockReadings], Iterator[CalendarColumn]]] = {
    "daily": _daily,
    "weekly": _weekly,
    "yearly": _yearly,
    "period": _period,
    "holidays": _holidays,
}
BUILT_IN_TERMS = ("level", "trend", "parents", "grandparent", "known", "baseline", "average", "pooled")
TERM_NAMES = (*BUILT_IN_TERMS, *LAGGED_TERMS, *CALENDAR_TERMS)


def check_terms(settings: Settings) -> None:
    """Refuse a list of terms that cannot be given exactly."""
    if settings.terms is None:
        return
    if unknown := [term for term in settings.terms if term not in TERM_NAMES]:
        raise InputError(f"unknown term {unknown[0]!r}", f"choose from {', '.join(TERM_NAMES)}")
    if not settings.terms:
        raise InputError("a model needs at least one term", f"choose from {', '.join(TERM_NAMES)}")
    needs = {"average": "baseline", "pooled": "average", "grandparent": "parents"}
    if settings.uses("baseline"):
        needs |= dict.fromkeys([*CALENDAR_TERMS, "known"], "average")
    for term in settings.terms:
        if term in needs and not settings.uses(needs[term]):
            raise InputError(f"in this model, the term {term!r} needs the term {needs[term]!r} too")


def has_design(settings: Settings) -> bool:
    """Whether a regression has the calendar terms. By default, steps under a day have only seasonal lags."""
    step, tuning = settings.step_seconds, settings.tuning
    if settings.terms is not None:
        return settings.uses("average") or not settings.uses("baseline")
    if _clock_step(settings) >= DAY_SECONDS or step is None:
        return True
    return settings.known > 0 or settings.horizon * step >= tuning.long_horizon_days * DAY_SECONDS


def calendar_columns(settings: Settings, clock: ClockReadings) -> list[CalendarColumn]:
    columns = []
    for name, term in CALENDAR_TERMS.items():
        if settings.uses(name) and has_design(settings):
            own = [column._replace(term=name) for column in term(settings, clock)]
            if settings.terms is not None and not own:
                hint = "check the model's step, and its settings seasonal, period and holidays"
                raise InputError(f"the term {name!r} does not apply to this model", hint)
            columns += own
    return columns


def feature_count(network: Network, settings: Settings) -> int:
    """How many features each channel must keep to serve the longest lag."""
    return FIRST_LAG + int(network.edges[:, 2].max(initial=settings.tuning.own_lags))


def first_design_column(settings: Settings) -> int:
    return BASELINE_COLUMNS + settings.predictors * settings.predictor_spline


def build_regressors(
    network: Network, settings: Settings, graph: GraphTables, design_width: int
) -> tuple[RegressorTable, RegressorTable]:
    """The regressors of the one-step model, `design_width` of which are known ahead, and of the direct models."""
    count, tuning, is_matrix = len(network.series), settings.tuning, settings.component == "matrix"
    neighbours, predictors = find_neighbours(network, graph, settings), range(1, settings.predictors + 1)

    def lagged(direct: bool) -> list[tuple[int, Lagged]]:
        inputs = TermInputs(
            np.arange(count), network.edges, neighbours, predictors, tuning, direct, settings.uses("baseline")
        )
        chosen = [(number, term) for number, (name, term) in enumerate(LAGGED_TERMS.items(), 1) if settings.uses(name)]
        nothing = Lagged(inputs.series[:0], inputs.series[:0], 0, 0, 0.0)
        return [(0, nothing), *((number, block) for number, term in chosen for block in term(inputs))]

    # A matrix-normal component relates its members through their error covariance, not as regressors.
    parents = graph.nodes["parents"] - graph.nodes["earlier_members"] if is_matrix else graph.nodes["parents"]
    start, columns_each = first_design_column(settings) + design_width, 1 + settings.share_spline
    used = start + parents.astype(np.int64) * columns_each
    one_step = _tabulate(graph, lagged(direct=False), used, network.groups if is_matrix else [])
    one_step.prior[:, :BASELINE_COLUMNS] = (
        tuning.intercept_prior,
        tuning.pooled_profile_prior,
        tuning.unsmoothed_profile_prior,
        tuning.last_baseline_prior,
        tuning.mean_baseline_prior,
        tuning.long_mean_prior,
        tuning.last_pooled_prior,
    )
    one_step.prior[:, BASELINE_COLUMNS:start] = tuning.spline_prior
    series, column = expand_ranges(np.full(count, start), used - start)
    one_step.prior[series, column] = np.where((column - start) % columns_each, tuning.spline_prior, tuning.parent_prior)
    if not settings.uses("baseline"):
        one_step.prior[:, INTERCEPT + 1 : BASELINE_COLUMNS] = 0.0
        one_step.prior[one_step.prior > 0] = tuning.vague_prior

    direct = _tabulate(graph, lagged(direct=True), np.full(count, BASELINE_COLUMNS), [])
    direct.prior[:, :BASELINE_COLUMNS] = (
        tuning.direct_intercept_prior,
        tuning.direct_pooled_profile_prior,
        tuning.direct_unsmoothed_profile_prior,
        tuning.direct_last_baseline_prior,
        tuning.direct_mean_baseline_prior,
        tuning.direct_long_mean_prior,
        tuning.direct_one_step_prior,
    )
    if not settings.uses("level"):
        one_step.prior[:, INTERCEPT] = direct.prior[:, INTERCEPT] = 0.0
    return one_step, direct


def _tabulate(
    graph: GraphTables, blocks: list[tuple[int, Lagged]], used: Ints, shared: list[list[int]]
) -> RegressorTable:
    """Give the lagged regressors the columns after those that each series has already `used`.

    Each block comes with the number of its term. Each member of a `shared` group gets the regressors of them all.
    """
    count = len(used)
    owner, source, channel, feature, prior, causal, pooled, block, term = (
        np.concatenate(column)
        for column in zip(
            *(np.broadcast_arrays(*block, at, term) for at, (term, block) in enumerate(blocks)), strict=True
        )
    )
    rows, child = _repeat_for_members(owner, shared, count)
    order = np.argsort((child * len(blocks) + block[rows]) * count + graph.nodes["rank"][owner][rows], kind="stable")
    rows, child = rows[order], child[order]

    # Keep the first of any equal regressors. A pool may include one that also stands alone, so its keys are negative.
    pool = np.where(pooled, block, -1)
    shape = count, len(graph.first_member), channel.max(initial=0) + 1, feature.max(initial=0) + 1
    key = np.ravel_multi_index((child, source[rows], channel[rows], feature[rows]), shape)
    kept = np.sort(np.unique(np.where(pool[rows] < 0, key, -1 - key), return_index=True)[1])
    rows, child = rows[kept], child[kept]
    causal = causal[rows] & (child == owner[rows])

    # Each row opens a new column, unless it continues its child's pool.
    opens = (pool[rows] < 0) | (np.diff(pool[rows], prepend=-1) != 0) | (np.diff(child, prepend=-1) != 0)
    opened = np.cumsum(opens)
    column = used[child] + opened - opened[np.arange(len(child)) - rank_within(child)]
    size = padded(used + np.bincount(child[opens], minlength=count))
    limits.check("the number of a series' regressors", int(size.max(initial=0)), limits.REGRESSORS, "use fewer hops")
    priors = np.zeros((count, size.max(initial=padded(BASELINE_COLUMNS))))
    priors[child, column] = prior[rows]
    labels = np.zeros(priors.shape, LABEL)
    for field, values in zip(LABEL.names or (), (term, channel, feature, np.where(pooled, -1, source)), strict=True):
        labels[field][child, column] = values[rows]

    # A source that is a total becomes an entry for each of its members.
    row, member = members_of(graph.first_member, source[rows])
    entries = np.zeros(len(row), ENTRY)
    entries["source"], entries["weight"], entries["column"] = graph.members[member], graph.shares[member], column[row]
    entries["channel"], entries["feature"], entries["causal"] = channel[rows[row]], feature[rows[row]], causal[row]
    return RegressorTable(np.searchsorted(child[row], np.arange(count + 1)), entries, size, priors, labels)


def _repeat_for_members(child: Ints, groups: list[list[int]], count: int) -> tuple[Ints, Ints]:
    """Repeat each row whose child is in a group once for every member. Returns the rows and their new children."""
    if not groups:
        return np.arange(len(child)), child
    members = np.array([*range(count), *(member for group in groups for member in group)], np.int64)
    first, length, at = np.arange(count), np.ones(count, np.int64), count
    for group in groups:
        first[group], length[group] = at, len(group)
        at += len(group)
    rows, member = expand_ranges(first[child], length[child])
    return rows, members[member]
