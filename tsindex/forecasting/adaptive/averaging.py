"""Forecasts each series by the average of its members, in place of the network model alone.

The members are scored at a few horizons (`scoring`), and both their `weights` and the `calibration` of the average are
interpolated between those. The weighted average is the median of the forecast.
"""

from math import sqrt

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined, stage
from tsindex.forecasting.adaptive import (
    anniversaries,
    breaks,
    calibration,
    known,
    lattice,
    member_steps,
    off_season,
    weights,
    zeros,
)
from tsindex.forecasting.adaptive.baseline import variance_law
from tsindex.forecasting.adaptive.calendar import FIRST_HOLIDAY, Calendar
from tsindex.forecasting.adaptive.calibration import Shape
from tsindex.forecasting.adaptive.member_steps import NOT_KEPT, Target
from tsindex.forecasting.adaptive.members import ADDITIVE, LATTICE, NETWORK, POOLED, MemberArrays
from tsindex.forecasting.adaptive.projection import LinearNetworks, Span
from tsindex.forecasting.adaptive.state import NetworkArrays
from tsindex.forecasting.adaptive.support import is_negative_binomial

# An index of `LinearNetworks`: the horizon less one, and the series.
Cell = tuple[int, int]


@stage
def forecast(
    network: NetworkArrays,
    arrays: MemberArrays,
    calendar: Calendar,
    known_values: Floats,
    row: int,
    aheads: Span,
    networks: LinearNetworks,
) -> None:
    """Replace the network model's means in `networks` by the average's, and set the factors on its spreads."""
    plan, network_state, _ = network
    state = arrays[1]
    for series in range(len(state.members)):
        own, own_break = state.members[series], network_state.breaks[series]
        is_break_unclear = own_break["length"] > 0 and own_break["moves"] < plan.tuning.provisional_steps
        for ahead in range(aheads[0], aheads[1]):
            _replace_if_wild(network, networks, (ahead, series), _bound(network, series, ahead + 1, 0.0))
        if own["count"] > 0 and not own["probation"] and not is_break_unclear:
            _forecast_series(network, arrays, calendar, known_values, series, row, aheads, networks)
        if zeros.may_soon_reopen(plan, network_state, series):
            for ahead in range(aheads[0], aheads[1]):
                _admit_reopening(network, calendar, networks, (ahead, series), row + ahead)
        for ahead in range(aheads[0], aheads[1]):
            chance = zeros.chance_of_running(plan, network_state, series, ahead + 1)
            if chance < 1:
                networks.mean[ahead, series] *= chance
                networks.mean_less_median[ahead, series] *= chance
                networks.spread_factor[ahead, series] *= sqrt(chance)


@inlined
def plausible_bound(network: NetworkArrays, arrays: MemberArrays, series: int, horizon: int) -> float:
    """The bound on the forecasts of a step whose calendar and known effects are in the workspace."""
    _, state, work = arrays
    effect = work.calendar_effects[ADDITIVE] + work.known_effects[ADDITIVE]
    return _bound(network, series, horizon, effect * state.transforms[series, ADDITIVE]["unit"])


@inlined
def _bound(network: NetworkArrays, series: int, horizon: int, effect: float) -> float:
    """A bound on the size of a forecast. Regressions that have met a wild change can overshoot it many times over.

    `effect` is what the calendar and the known regressors add then, which may dwarf the series' usual readings.
    """
    tuning, channel = network[0].tuning, network[1].channels[series, 0]
    large = abs(channel["offset"] + channel["long_mean"]) + tuning.range_score * sqrt(channel["long_variance"])
    return float((tuning.plausible_ratio + horizon) * max(large + abs(effect), abs(channel["last_reading"])))


@inlined
def _replace_if_wild(network: NetworkArrays, networks: LinearNetworks, cell: Cell, bound: float) -> None:
    if abs(networks.mean[cell]) > bound:
        networks.mean[cell], networks.mean_less_median[cell] = network[1].channels[cell[1], 0]["last_reading"], 0.0


@inlined
def _forecast_series(
    network: NetworkArrays,
    arrays: MemberArrays,
    calendar: Calendar,
    known_values: Floats,
    series: int,
    row: int,
    aheads: Span,
    networks: LinearNetworks,
) -> None:
    plan, network_state, _ = network
    members, state, work = arrays
    tuning, last = plan.tuning, len(members.horizons) - 1
    furthest = last  # The horizons beyond this one have not been scored yet.
    while furthest and state.calibration[series, furthest]["count"] == 0:
        furthest -= 1
    scored, ar_share = 0, 1 / tuning.autoregression
    near = far = calibration.shape_at(tuning, network_state, arrays, series, 0)
    lattice.start_forecast(tuning, state, work, series)

    # Each step follows from the one before, so this starts at the first even if `aheads` does not.
    for ahead in range(aheads[1]):
        is_complete = member_steps.load_known(network, arrays, calendar, known_values, series, row, ahead)
        work.forecasts[LATTICE] = lattice.forecast_step(state, work, series)
        ar_share *= tuning.autoregression
        if scored < last and members.horizons[scored + 1]["horizon"] <= ahead + 1:
            scored += 1
        if members.horizons[scored]["horizon"] == ahead + 1:
            near, far = far, calibration.shape_at(tuning, network_state, arrays, series, min(scored + 1, furthest))
        cell = ahead, series
        # At a time of day that has never been read, only the network model knows how little it knows.
        if ahead < aheads[0] or networks.common[cell] > 0 or (members.needs_known and not is_complete):
            continue

        target = Target(row + ahead, ahead, scored, members.fractions[ahead] if scored < last else 0.0, ar_share)
        weights.interpolate(arrays, series, min(scored, furthest), min(scored + 1, furthest), target.fraction)
        network_forecast = networks.mean[cell]
        member_steps.forecast(network, arrays, calendar, series, target, network_forecast, NOT_KEPT)
        centre, bound = average_members(network, arrays, calendar, known_values, series, target, network_forecast)
        if network_state.breaks[series]["length"]:
            _write_during_break(network, networks, cell, centre)
            _replace_if_wild(network, networks, cell, bound)
            continue

        lift = yearly_lifts(network, arrays, calendar, series, target.row, min(scored, furthest), centre)[1]
        centre, bound = centre + lift, bound + abs(lift)
        shape = calibration.interpolate(near, far, target.fraction)
        if not is_complete:  # The factors were learned from forecasts that were better informed.
            shape = Shape(max(shape.below, 1.0), max(shape.above, 1.0), shape.bias, shape.dispersion)
        _write_distribution(network, networks, cell, centre, shape)
        _replace_if_wild(network, networks, cell, bound)
        if networks.is_count[cell]:
            continue
        is_holiday = calendar.holiday[target.row] >= FIRST_HOLIDAY
        if is_holiday or lift or known.has_raised_flag(plan, network_state, known_values, series, target.row):
            factor = state.members[series]["holiday_spread"] if is_holiday else 1.0
            networks.spread_factor[cell] *= factor * _variance_law_ratio(network, series, centre, network_forecast)
        reach = (ahead + 1) / members.horizons[last]["horizon"]
        if reach > 1:
            doubt = calibration.disagreement(tuning, arrays, series, furthest, centre)
            _widen_beyond_scored(networks, cell, doubt, reach)


@inlined
def average_members(
    network: NetworkArrays,
    arrays: MemberArrays,
    calendar: Calendar,
    known_values: Floats,
    series: int,
    target: Target,
    network_forecast: float,
) -> tuple[float, float]:
    """Finish the members' forecasts of a step, and average them under `work.weights`, as far as these hold then.

    Returns the average and its `plausible_bound`.
    """
    plan, network_state, _ = network
    members, _, work = arrays
    if known.is_special(plan, network_state, calendar, known_values, series, target.row):
        weights.favour_structural(plan.tuning, arrays)

    needs_all = target.ahead >= members.horizons[-1]["horizon"]  # The spread there depends on all of them.
    for member in range(len(work.weights)):
        if work.weights[member] > 0 or needs_all or member == len(work.weights) - 1:
            work.forecasts[member] = member_steps.finish_forecast(arrays, series, member, work.forecasts[member])
    work.forecasts[NETWORK] = network_forecast  # Undoing the transform has rounded it.
    if network_state.breaks[series]["length"]:  # These two have seen the break, and the rest forecast the old series.
        unbroken = breaks.unbroken_baseline(network, calendar, series, target.row, target.ahead)
        work.forecasts[NETWORK] = work.forecasts[POOLED] = unbroken
    bound = plausible_bound(network, arrays, series, target.ahead + 1)
    return weights.average(plan.tuning, work, bound), bound


@inlined
def yearly_lifts(
    network: NetworkArrays, arrays: MemberArrays, calendar: Calendar, series: int, row: int, scored: int, centre: float
) -> tuple[float, float]:
    """What earlier years add to a step's average: by `anniversaries` alone, and then with `off_season` too."""
    lift = anniversaries.lift(network, arrays, calendar, series, row, centre)
    return lift, lift + off_season.lift(network, arrays, calendar, series, row, scored, centre + lift)


@inlined
def _network_variance(network: NetworkArrays, networks: LinearNetworks, cell: Cell) -> float:
    ahead, series = cell
    return float(networks.noise[cell] if ahead else network[2].current[series]["marginal_variance"])


@inlined
def _write_during_break(network: NetworkArrays, networks: LinearNetworks, cell: Cell, centre: float) -> None:
    """Change a forecast of the old series in the likeliest way. Its spread is at least that of the new series."""
    plan, network_state, _ = network
    series, variance = cell[1], _network_variance(network, networks, cell)
    factor, shift = breaks.likeliest_change(plan.tuning, network_state, series)
    sd = abs(factor) * network_state.channels[series, 0]["scale"]
    networks.mean[cell] = factor * centre + shift
    networks.spread_factor[cell] = sd / sqrt(variance) if sd**2 > variance > 0 else 1.0


@inlined
def _admit_reopening(
    network: NetworkArrays, calendar: Calendar, networks: LinearNetworks, cell: Cell, row: int
) -> None:
    """Widen a forecast near zero, so that two of its deviations reach what the old series might read."""
    ahead, series = cell
    gap = breaks.unbroken_baseline(network, calendar, series, row, ahead) - networks.mean[cell]
    scale, variance = network[1].channels[series, 0]["scale"], _network_variance(network, networks, cell)
    needed = (gap / 2 + scale) ** 2 - networks.private[cell]
    if gap > scale and needed > variance * networks.spread_factor[cell] ** 2 > 0:
        networks.spread_factor[cell] = sqrt(needed / variance)


@inlined
def _write_distribution(
    network: NetworkArrays, networks: LinearNetworks, cell: Cell, centre: float, shape: Shape
) -> None:
    plan, network_state, _ = network
    series, variance = cell[1], _network_variance(network, networks, cell)
    factor = sqrt((shape.below * shape.below + shape.above * shape.above) / 2)
    networks.mean_less_median[cell] = shape.bias * sqrt(variance)
    networks.mean[cell] = centre + networks.mean_less_median[cell]
    networks.skew[cell] = (shape.above - shape.below) / (shape.above + shape.below) if factor > 0 else 0.0
    if variance > 0 and is_negative_binomial(plan.tuning, network_state, series):
        least = network_state.support[series]["mean"] * plan.tuning.min_relative_level
        networks.mean[cell], networks.is_count[cell] = max(networks.mean[cell], least), 1.0
        factor = sqrt(networks.mean[cell] * shape.dispersion / variance)
    networks.spread_factor[cell] = factor


@inlined
def _variance_law_ratio(network: NetworkArrays, series: int, centre: float, network_forecast: float) -> float:
    """How much wider the spread is at the average's level. The network model may take a holiday for a closed Sunday."""
    plan, state, _ = network
    offset = state.channels[series, 0]["offset"]
    theirs = variance_law(plan.tuning, state, series, network_forecast - offset)
    return sqrt(max(variance_law(plan.tuning, state, series, centre - offset) / theirs, 1.0))


@inlined
def _widen_beyond_scored(networks: LinearNetworks, cell: Cell, doubt: float, reach: float) -> None:
    """Add some of the deviation `doubt`, at `reach` times the last scored horizon. It sets in gradually."""
    factor, variance = networks.spread_factor[cell], networks.noise[cell]
    if variance > 0:
        added = min(doubt / sqrt(variance) * (1 - 1 / reach), factor * (reach - 1))
        networks.spread_factor[cell] = sqrt(factor**2 + added**2)
