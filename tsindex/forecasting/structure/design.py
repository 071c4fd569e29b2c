"""Series laid out as the regressors that a search chooses among.

A *term* is one series at one lag, numbered `lag * series count + series`. A same-time term is the series' own number.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex import limits
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError

OWN_LAGS = 2
FEWEST_READINGS = 5
SCREEN_BLOCK = 50

SHORT_RUN = 50
_SMOOTH_PARTIAL_AUTOCORRELATION = -0.4
_FILTERED_AUTOCORRELATION = 0.1
_COMPLETE_SHARE = 0.75
_SPIKE_WIDTHS = 8.0


class Panel(NamedTuple):
    """Readings as [steps, series], NaN where missing, with each step's time and replicate. A replicate is one run."""

    values: Floats
    times: Floats | None = None
    replicates: Ints | None = None


class Design(NamedTuple):
    """Each step that has a step before it in its replicate."""

    terms: Floats  # [terms + 2, steps], gaps filled; the last two rows are ones and zeros
    surprises: NDArray[np.float32]  # [blocks, terms, steps]: what a term's own past leaves open, at unit length
    observed: NDArray[np.bool_]  # [series, steps]
    gaps: Floats  # the time since the step before
    replicates: Ints
    short: bool  # too few steps in a row to follow a drifting coefficient
    smooth: bool  # sampled much faster than it changes
    redundancy: float  # steps that carry the information of one independent step

    def own_past(self, series: int) -> list[int]:
        return [lag * len(self.observed) + series for lag in range(1, (1 if self.short else OWN_LAGS) + 1)]


def lay_out(panel: Panel, lags: int, longest: int = 0) -> Design:
    """Terms are screened up to `lags`, and exist up to the `longest` that a rule requires."""
    steps = len(panel.values)
    replicates = np.zeros(steps, np.int64) if panel.replicates is None else panel.replicates
    times = np.arange(steps, dtype=float) if panel.times is None else panel.times
    first = np.r_[True, replicates[1:] != replicates[:-1]]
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
    smooth = bool(not short and np.median(partial[live]) < _SMOOTH_PARTIAL_AUTOCORRELATION and _filtered(values, age))
    redundancy = float(np.median(1 + 2 * (correlations[:, live] ** 2).sum(axis=0))) if smooth else 1.0

    for step in np.flatnonzero(~first & ~observed.all(axis=1)):
        values[step] = np.where(observed[step], values[step], persistence * values[step - 1])
    surprises = values - persistence * _shifted(values, age, 1) if short else _surprises(values, age)
    if not (short or smooth):
        # The priors on coefficients are in units of the noise, which for a wandering series is far below its spread.
        values /= np.sqrt((surprises**2).sum(axis=0) / np.maximum(observed.sum(axis=0), 1) + 1e-8)

    kept = ~first & observed.any(axis=1)
    # A filled gap counts against its series as a parent, enough to sway a direction. So a few such steps are dropped.
    complete = kept & observed[:, live].all(axis=1)
    if complete.sum() >= _COMPLETE_SHARE * kept.sum():
        kept = complete
    terms = [_shifted(values, age, lag)[kept].T for lag in range(max(lags, longest, OWN_LAGS) + 1)]
    blocks = in_blocks(np.vstack([_shifted(surprises, age, lag)[kept].T for lag in range(lags + 1)]))
    blocks /= np.maximum(np.linalg.norm(blocks, axis=2, keepdims=True), 1e-9)
    return Design(
        terms=np.ascontiguousarray(np.vstack([*terms, np.ones(kept.sum()), np.zeros(kept.sum())])),
        surprises=np.ascontiguousarray(blocks, np.float32),
        observed=np.ascontiguousarray(observed[kept].T),
        gaps=np.diff(times, prepend=times[0])[kept],
        replicates=np.cumsum(first)[kept] - 1,
        short=short,
        smooth=smooth,
        redundancy=redundancy,
    )


def in_blocks(rows: Floats) -> Floats:
    """[rows, steps] as [blocks, rows, SCREEN_BLOCK], padded with zeros."""
    padded = np.zeros((len(rows), -(-rows.shape[1] // SCREEN_BLOCK) * SCREEN_BLOCK))
    padded[:, : rows.shape[1]] = rows
    return padded.reshape(len(rows), -1, SCREEN_BLOCK).transpose(1, 0, 2)


def _standardised(values: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Mean 0, deviation 1 and zeros in the gaps. A constant or almost empty series counts as never observed."""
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


def _surprises(values: Floats, age: Ints) -> Floats:
    """The errors of each series' regression on its own last two values."""
    surprises, usable = np.zeros(values.shape), age >= 2
    for series, column in enumerate(values.T):
        past = np.c_[np.roll(column, 1), np.roll(column, 2)][usable]
        surprises[usable, series] = column[usable] - past @ np.linalg.lstsq(past, column[usable])[0]
    return surprises


def _filtered(values: Floats, age: Ints) -> bool:
    """Whether errors still run in streaks once a series' own past and its nearest neighbours' are taken out."""
    last, before = _shifted(values, age, 1), _shifted(values, age, 2)
    changes, streaks = values - last, []
    changes /= np.maximum(changes.std(axis=0), 1e-12)
    for series in np.flatnonzero(values.any(axis=0))[:50]:
        nearest = np.argsort(-np.abs(changes[:, series] @ changes))[: min(40, len(values) // 15)]
        regressors, target = np.c_[last[:, nearest], before[:, series]][age >= 2], values[age >= 2, series]
        errors = target - regressors @ np.linalg.lstsq(regressors, target)[0]
        streaks.append(errors[1:] @ errors[:-1] / (errors @ errors + 1e-12))
    return bool(np.median(streaks) > _FILTERED_AUTOCORRELATION)


def _shifted(values: Floats, age: Ints, lag: int) -> Floats:
    return np.where((age >= lag)[:, None], np.roll(values, lag, axis=0), 0.0)


def _autocorrelation(values: Floats, observed: NDArray[np.bool_], age: Ints, lag: int) -> Floats:
    now, before = values * _shifted(observed.astype(float), age, lag), _shifted(values, age, lag) * observed
    spread = np.sqrt((now**2).sum(axis=0) * (before**2).sum(axis=0))
    return np.asarray(np.clip((now * before).sum(axis=0) / np.maximum(spread, 1e-9), -0.9999, 0.9999))
