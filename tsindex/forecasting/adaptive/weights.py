"""The weights of a series' members, and the weighted average of their forecasts.

A member's weight is its prior times a tempered likelihood of its discounted losses. The loss is the absolute error, so
that the average is a median. Small counts are mostly zero or one, and their median says little, so their loss is the
squared error and only the members that forecast a mean take part.
"""

from math import exp, sqrt

import numpy as np

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined
from tsindex.forecasting.adaptive.members import (
    ADDITIVE,
    FIRST_STRUCTURAL,
    NETWORK,
    POOLED,
    RUNNING_MEAN,
    SHORT_MEDIAN,
    MemberArrays,
    MemberWorkspace,
    transform_of,
)
from tsindex.forecasting.adaptive.tuning import Tuning

# A member whose log weight is this far below the best is given none, which saves computing it.
_NEGLIGIBLE = 12.0


@inlined
def average(tuning: Tuning, work: MemberWorkspace, bound: float) -> float:
    """The mean of those `work.forecasts` that are within a bound, once some weight is trimmed from each end."""
    values, weights, order = work.forecasts, work.weights, work.order
    count, total = 0, 0.0
    for member in range(len(values)):  # This is an insertion sort of the members that take part.
        if weights[member] > 0 and abs(values[member]) <= bound:
            at = count
            while at and values[order[at - 1]] > values[member]:
                order[at] = order[at - 1]
                at -= 1
            order[at] = member
            count += 1
            total += weights[member]
    if count <= 1:
        return float(values[order[0] if count else NETWORK])
    low, high = tuning.trimmed_share * total, (1 - tuning.trimmed_share) * total
    centre = values[order[count // 2]]  # Summing the distances from it keeps equal values exact.
    reached = excess = 0.0
    for at in range(count):
        kept = min(reached + weights[order[at]], high) - max(reached, low)
        if kept > 0:
            excess += kept * (values[order[at]] - centre)
        reached += weights[order[at]]
    return float(centre + excess / (high - low))


@inlined
def interpolate(arrays: MemberArrays, series: int, lower: int, upper: int, fraction: float) -> None:
    """Set `work.weights` for a horizon that is `fraction` of the way from one scored horizon to another."""
    _, state, work = arrays
    for member in range(len(work.weights)):
        near, far = state.weights[series, lower, member], state.weights[series, upper, member]
        work.weights[member] = near + (far - near) * fraction


@inlined
def favour_structural(tuning: Tuning, arrays: MemberArrays) -> None:
    """For a holiday or a rare known value, take nearly all the weight from the members that have no term for it."""
    members, _, work = arrays
    if len(members.structural_prior):
        for member in range(FIRST_STRUCTURAL):
            work.weights[member] *= tuning.blind_share


@inlined
def loss_of(error: float, is_count: bool) -> float:
    return error * error if is_count else abs(error)


@inlined
def add_losses(
    tuning: Tuning,
    arrays: MemberArrays,
    series: int,
    losses: Floats,
    reading: float,
    loss_unit: float,
    gain: float,
    is_count: bool,
) -> None:
    """Move each member's mean loss towards that of its entry in `work.forecasts`. NaN has the largest loss."""
    _, state, work = arrays
    unit = abs(state.transforms[series, ADDITIVE]["unit"])
    for member in range(len(losses)):
        relative = loss_of((reading - work.forecasts[member]) / unit, is_count) / loss_unit
        losses[member] += ((relative if relative < tuning.max_loss else tuning.max_loss) - losses[member]) * gain


@inlined
def reweigh(tuning: Tuning, arrays: MemberArrays, series: int, scored: int, is_count: bool) -> None:
    """Work out the weights at a scored horizon from the losses."""
    members, state, work = arrays
    blended = work.weights
    # The spot checks count as one more horizon, once there have been enough of them.
    checks = state.members[series]["spot_checks"]
    horizons = checks / (checks + tuning.spot_check_caution)
    for member in range(len(blended)):
        blended[member] = state.spot_check_losses[series, member] * horizons
    for other in range(len(members.horizons)):
        horizons += state.calibration[series, other]["count"] > 0
        for member in range(len(blended)):
            blended[member] += state.losses[series, other, member]
    best = np.inf
    for member in range(len(blended)):
        own = state.losses[series, scored, member]
        blended[member] = own + (blended[member] / horizons - own) * tuning.all_horizons_share
        gives_mean = not SHORT_MEDIAN <= member <= POOLED and transform_of(member) == ADDITIVE
        if members.priors[member] == 0 or (is_count and not gives_mean):
            blended[member] = np.inf
        best = min(best, blended[member])

    steps = min(state.calibration[series, 0]["count"], tuning.loss_steps)
    sharpness = tuning.sharpness * sqrt(steps) / max(best, 1 / tuning.max_loss) / (2 if is_count else 1)
    total = 0.0
    for member in range(len(blended)):
        excess = sharpness * (blended[member] - best)
        prior = tuning.count_mean_prior if is_count and member == RUNNING_MEAN else members.priors[member]
        blended[member] = prior * exp(-excess) if excess < _NEGLIGIBLE else 0.0
        total += blended[member]
    for member in range(len(blended)):
        state.weights[series, scored, member] = blended[member] / total
