"""Fills in a series' regressors, and says how its noise depends on its level."""

from math import floor

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.jit import inlined
from tsindex.forecasting.adaptive.profile import Baseline
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.terms import DETAIL, FLAT, GAP, INTERCEPT, LAG, LAST, RISE, SWELL, Terms

# Below this share of its typical level, a series gets no quieter; nor does it get more than so much noisier.
LEAST_LEVEL, MOST_NOISE = 0.05, 100.0
LARGEST_SCORE = 20.0


@inlined
def tamed(score: float) -> float:
    """A regressor or an error, in deviations, kept small enough that one fault cannot spread through the network."""
    return min(max(score, -LARGEST_SCORE), LARGEST_SCORE)


@inlined
def gather(terms: Terms, state: State, series: int, at: Baseline, ahead: int, row: Floats, divisors: Floats) -> None:
    """Leaves the terms in the series' own units, with what to divide each by.

    Those from the baseline are the ways to other baselines, so that a model can undo a profile that is only noise or
    sharpen one that is blurred. For a declared lag, a model `ahead` steps on reads a correspondingly later value.
    """
    own, channel = state.series[series], state.channels[series, 0]
    for slot in range(np.uint64(terms.size[series])):
        row[slot], divisors[slot] = 0.0, channel["scale"] if slot <= LAST else 0.0
    row[INTERCEPT], row[FLAT], row[LAST] = channel["scale"], channel["flat"] - at.base, own["last_gap"]
    if at.seasonal:
        row[GAP], row[DETAIL] = at.gap, at.detail
        row[RISE], row[SWELL] = own["last_base"] - at.base, own["mean_base"] - at.base
    for number in range(np.uint64(terms.first[series]), np.uint64(terms.first[series + 1])):
        term = terms.terms[number]
        source, which, place = np.uint64(term["source"]), np.uint64(term["channel"]), np.uint64(term["slot"])
        signal = max(term["signal"] - ahead + 1, min(term["signal"], LAG))
        row[place] += term["weight"] * state.memory[source, which, np.uint64(signal)]
        divisors[place] += abs(term["weight"]) * state.channels[source, which]["scale"]


@inlined
def standardise(row: Floats, divisors: Floats, size: int) -> None:
    for slot in range(np.uint64(size)):
        if divisors[slot] == 0:
            divisors[slot] = np.inf
        row[slot] = tamed(row[slot] / divisors[slot])


@inlined
def add_spline(row: Floats, first: int, count: int, position: float) -> None:
    """Adds `count` uniform cubic B-splines at `position`, which is in knots and wraps around."""
    knot = floor(position)
    after = position - knot
    before = 1 - after
    row[first + knot % count] += before**3 / 6
    row[first + (knot + 1) % count] += (3 * after**3 - 6 * after**2 + 4) / 6
    row[first + (knot + 2) % count] += (3 * before**3 - 6 * before**2 + 4) / 6
    row[first + (knot + 3) % count] += after**3 / 6


@inlined
def relative_level(state: State, series: int, value: float) -> float:
    """A value as a share of the typical one; 1 for a series that can be negative, which has no natural zero."""
    own = state.series[series]
    if own["negative"] or not own["typical"] > 0:
        return 1.0
    return float(max((state.channels[series, 0]["centre"] + value) / own["typical"], LEAST_LEVEL))


@inlined
def level_factor(state: State, series: int, value: float) -> float:
    return float(min(relative_level(state, series, value) ** state.series[series]["power"], MOST_NOISE))


@inlined
def open_shift(state: State, series: int, base: float) -> float:
    """A lasting change, which follows the profile where it is a fall in a count."""
    own = state.series[series]
    if own["shift"] < 0:
        return float(own["shift"] * relative_level(state, series, base) / own["shift_base"])
    return float(own["shift"])
