"""Preparing the readings as the regressors that the search chooses among.

A *term* is one series at one lag. It is numbered `lag * series count + series`, so a same-time term has the series' own
number.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.forecasting.adaptive import Calendar

OWN_LAGS = 2
FEWEST_READINGS = 5
# Screening measures correlations within blocks of this many steps.
SCREEN_BLOCK = 50
# A design is *short* if no replicate has this many steps.
SHORT_RUN = 50

# A design is *smooth* if its series' partial autocorrelation at lag 2 is below the first of these, and their errors'
# autocorrelation is above the second.
_SMOOTH_PARTIAL_AUTOCORRELATION, _SMOOTH_ERROR_AUTOCORRELATION = -0.4, 0.1
# Steps that lack a reading are dropped if at least this share of the steps lack none.
_COMPLETE_SHARE = 0.75
# A reading is clipped at this many widths beyond the middle 90% of its series.
_SPIKE_WIDTHS = 8.0
_MOST_HARMONICS = 24
_READINGS_PER_HARMONIC = 12
# Series are taken in blocks of about this many values, which bounds memory and the wait for Ctrl-C.
_BLOCK_VALUES = 2**18


class Panel(NamedTuple):
    """Readings as [step, series], with NaN where one is missing, and the time and replicate of each step.

    A replicate is one run of a repeated experiment.
    """

    values: Floats
    times: Floats | None = None
    replicates: Ints | None = None


class TermDesign(NamedTuple):
    """The regressors at each step that has an earlier step in its replicate."""

    terms: Floats
    """The values as [term, step], with gaps filled. Two more rows follow, of ones and of zeros."""
    innovations: NDArray[np.float32]
    """What each term's own past does not explain, as [block, term, step], with unit length in each block."""
    observed: NDArray[np.bool_]
    """Whether there was a reading, as [series, step]."""
    gaps: Floats
    """The time since the step before."""
    replicates: Ints
    short: bool
    """Whether there are too few steps in a row to follow a drifting coefficient."""
    smooth: bool
    """Whether the series are sampled much faster than they change."""
    redundancy: float
    """The number of steps that carry the information of one independent step."""

    def own_past(self, series: int) -> list[int]:
        """Return the terms that hold a series' own last values."""
        return [lag * len(self.observed) + series for lag in range(1, (1 if self.short else OWN_LAGS) + 1)]


def without_seasons(values: Floats, calendar: Calendar, slots: int) -> Floats:
    """Subtract the seasons from values of [step, series], so that a shared rush hour does not link two series.

    A forecast may use only earlier days, but learning may use them all, so harmonics are fitted to each type of day.
    Every series gets the same harmonics, so a linear relation between series also holds between their residuals. With
    less than a cycle and a half of data, the values are returned as they are.
    """
    slot = np.minimum((calendar.phase * slots).astype(np.int64), max(slots - 1, 0))
    if not slots or len(values) < 1.5 * len(np.unique(slot)):
        return values
    blocks = np.array_split(values, min(values.size // _BLOCK_VALUES + 1, values.shape[1]), axis=1)
    angles = np.outer(np.arange(slots), np.arange(1, min(_MOST_HARMONICS, slots // 2) + 1)) * (2 * np.pi / slots)
    basis = np.c_[np.ones(slots), np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(slots, -1)]

    def residuals(block: Floats, harmonics: int) -> tuple[Floats, int]:
        observed = np.isfinite(block)
        centred = np.where(observed, block, 0.0)
        centred = (centred - centred.sum(axis=0) / np.maximum(observed.sum(axis=0), 1)) * observed
        left, parameters = centred.copy(), 0
        for kind in np.unique(calendar.kind):
            rows = np.flatnonzero(calendar.kind == kind)
            terms = basis[:, : 1 + 2 * min(harmonics, len(rows) // _READINGS_PER_HARMONIC)]
            counts, sums = np.zeros((2, slots, block.shape[1]))
            np.add.at(counts, slot[rows], observed[rows].astype(float))
            np.add.at(sums, slot[rows], centred[rows])
            normal = (terms.T * counts.T[:, None, :]) @ terms + 1e-6 * np.eye(terms.shape[1])
            profile = terms @ np.linalg.solve(normal, (sums.T @ terms)[:, :, None])[:, :, 0].T
            left[rows] -= profile[slot[rows]] * observed[rows]
            parameters += terms.shape[1]
        return left, parameters

    def bic(block: Floats, harmonics: int) -> Floats:
        (left, parameters), counts = residuals(block, harmonics), np.isfinite(block).sum(axis=0)
        return np.asarray(counts * np.log((left**2).sum(axis=0) + 1e-300) + parameters * np.log(len(values)))

    choices = np.unique(np.minimum([0, 1, 3, 6, 12, _MOST_HARMONICS], slots // 2))
    scores = np.hstack([[bic(block, harmonics) for harmonics in choices] for block in blocks])
    # It takes two series with a season to make a false edge, so use the second most harmonics that any series wants.
    wanted = int(np.sort(choices[np.argmin(scores, axis=0)])[-2:][0])
    return np.hstack([np.where(np.isfinite(block), residuals(block, wanted)[0], np.nan) for block in blocks])


def build_design(panel: Panel, lags: int, longest: int = 0) -> TermDesign:
    """Build the terms up to lag `lags`, and up to `longest` if a required edge has a longer lag."""
    steps = len(panel.values)
    replicates = np.zeros(steps, np.int64) if panel.replicates is None else panel.replicates
    times = np.arange(steps, dtype=float) if panel.times is None else panel.times
    first = np.r_[True, replicates[1:] != replicates[:-1]]
    # A step's age is its place within its replicate.
    age = np.arange(steps) - np.flatnonzero(first)[np.cumsum(first) - 1]
    values, observed = _standardised(panel.values)

    usable = int((observed.sum(axis=1) > 1)[~first].sum())
    if usable < FEWEST_READINGS:
        message = f"a graph needs {FEWEST_READINGS} steps with readings of two series that vary, got {usable}"
        raise InputError(message, "use a longer period, or a `step` in which several series report")
    size = values.size * (max(lags, longest, OWN_LAGS) + 1)
    limits.check("the number of readings times lags", size, limits.LEARNED_VALUES, "use fewer lags or a shorter period")

    correlations = np.array([_autocorrelation(values, observed, age, lag) for lag in range(1, 6)])
    persistence = correlations[0]
    partial = (correlations[1] - persistence**2) / (1 - persistence**2)
    short = bool(np.bincount(np.cumsum(first), observed.any(axis=1)).max() < SHORT_RUN)
    live = observed.any(axis=0)
    smooth = not short and bool(np.median(partial[live]) < _SMOOTH_PARTIAL_AUTOCORRELATION)
    smooth = smooth and _errors_persist(values, age)
    redundancy = float(np.median(1 + 2 * (correlations[:, live] ** 2).sum(axis=0))) if smooth else 1.0

    for step in np.flatnonzero(~first & ~observed.all(axis=1)):
        values[step] = np.where(observed[step], values[step], persistence * values[step - 1])
    innovations = values - persistence * _shifted(values, age, 1) if short else _innovations(values, age)
    if not (short or smooth):
        # The priors on coefficients are in units of the noise, which for a wandering series is far below its spread.
        values /= np.sqrt((innovations**2).sum(axis=0) / np.maximum(observed.sum(axis=0), 1) + 1e-8)

    kept = ~first & observed.any(axis=1)
    # A filled gap counts against its series as a parent, enough to sway a direction. So a few such steps are dropped.
    complete = kept & observed[:, live].all(axis=1)
    if complete.sum() >= _COMPLETE_SHARE * kept.sum():
        kept = complete
    terms = [_shifted(values, age, lag)[kept].T for lag in range(max(lags, longest, OWN_LAGS) + 1)]
    blocks = in_blocks(np.vstack([_shifted(innovations, age, lag)[kept].T for lag in range(lags + 1)]))
    blocks /= np.maximum(np.linalg.norm(blocks, axis=2, keepdims=True), 1e-9)
    return TermDesign(
        terms=np.ascontiguousarray(np.vstack([*terms, np.ones(kept.sum()), np.zeros(kept.sum())])),
        innovations=np.ascontiguousarray(blocks, np.float32),
        observed=np.ascontiguousarray(observed[kept].T),
        gaps=np.diff(times, prepend=times[0])[kept],
        replicates=np.cumsum(first)[kept] - 1,
        short=short,
        smooth=smooth,
        redundancy=redundancy,
    )


def in_blocks(rows: Floats) -> Floats:
    """Reshape [row, step] into [block, row, SCREEN_BLOCK], padded with zeros."""
    padded = np.zeros((len(rows), -(-rows.shape[1] // SCREEN_BLOCK) * SCREEN_BLOCK))
    padded[:, : rows.shape[1]] = rows
    return padded.reshape(len(rows), -1, SCREEN_BLOCK).transpose(1, 0, 2)


def _standardised(values: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Scale each series to mean 0 and deviation 1, with zeros in its gaps, and say where it was observed.

    A series that is constant or almost empty counts as never observed.
    """
    standard, observed = np.zeros(values.shape), np.isfinite(values)
    for series in range(values.shape[1]):
        seen = values[observed[:, series], series]
        if len(seen) < FEWEST_READINGS or seen.min() == seen.max():
            observed[:, series] = False
            continue
        low, high = np.quantile(seen, [0.05, 0.95])
        if high > low:
            seen = np.clip(seen, low - _SPIKE_WIDTHS * (high - low), high + _SPIKE_WIDTHS * (high - low))
        standard[observed[:, series], series] = (seen - seen.mean()) / seen.std()
    return standard, observed


def _innovations(values: Floats, age: Ints) -> Floats:
    """Return the errors of each series' regression on its own last two values."""
    innovations, usable = np.zeros(values.shape), age >= 2
    for series, column in enumerate(values.T):
        past = np.c_[np.roll(column, 1), np.roll(column, 2)][usable]
        innovations[usable, series] = column[usable] - past @ np.linalg.lstsq(past, column[usable])[0]
    return innovations


def _errors_persist(values: Floats, age: Ints) -> bool:
    """Tell whether errors stay autocorrelated once a series' own past and its nearest neighbours' are removed."""
    last, before = _shifted(values, age, 1), _shifted(values, age, 2)
    changes, autocorrelations = values - last, []
    changes /= np.maximum(changes.std(axis=0), 1e-12)
    for series in np.flatnonzero(values.any(axis=0))[:50]:
        nearest = np.argsort(-np.abs(changes[:, series] @ changes))[: min(40, len(values) // 15)]
        regressors, target = np.c_[last[:, nearest], before[:, series]][age >= 2], values[age >= 2, series]
        errors = target - regressors @ np.linalg.lstsq(regressors, target)[0]
        autocorrelations.append(errors[1:] @ errors[:-1] / (errors @ errors + 1e-12))
    return bool(np.median(autocorrelations) > _SMOOTH_ERROR_AUTOCORRELATION)


def _shifted(values: Floats, age: Ints, lag: int) -> Floats:
    return np.where((age >= lag)[:, None], np.roll(values, lag, axis=0), 0.0)


def _autocorrelation(values: Floats, observed: NDArray[np.bool_], age: Ints, lag: int) -> Floats:
    now, before = values * _shifted(observed.astype(float), age, lag), _shifted(values, age, lag) * observed
    spread = np.sqrt((now**2).sum(axis=0) * (before**2).sum(axis=0))
    return np.asarray(np.clip((now * before).sum(axis=0) / np.maximum(spread, 1e-9), -0.9999, 0.9999))
