"""The DLM of one series, and the matrix-normal DLM of several that share their regressors.

Both are one recursion. The d series share R and q, each has its own column of coefficients, and S is d x d.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import lgamma, log, pi, sqrt
from typing import NamedTuple

import numpy as np
from numpy.ma import MaskedArray
from numpy.typing import ArrayLike

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats, Ints
from tsindex.dlm import filter as dlm
from tsindex.dlm.compiling import inlined, kernel
from tsindex.dlm.tiles import cell_of, get_entry, padded, set_entry
from tsindex.errors import InputError

# One call of the kernel touches about this many numbers, so that Python soon sees a Ctrl-C.
CHUNK_CELLS = 200_000_000


class Prediction(NamedTuple):
    """Student-t forecasts, one for each step. For a `MatrixDLM`, each is multivariate."""

    mean: Floats
    squared_scale: Floats
    dof: Floats

    @property
    def variance(self) -> Floats:
        """The squared scale times dof / (dof - 2). It is infinite at 2 degrees of freedom or fewer."""
        return np.asarray((self.squared_scale.T * variance_factor(self.dof)).T)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of each series' central interval.

        Args:
            level: The probability of the interval.
        """
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, got {level!r}")
        squares = self.squared_scale if self.mean.ndim == 1 else np.diagonal(self.squared_scale, axis1=1, axis2=2)
        reach = (np.sqrt(squares).T * stdtrit(self.dof, (1 + level) / 2)).T
        return self.mean - reach, self.mean + reach


def variance_factor(dof: ArrayLike) -> Floats:
    """The variance of a Student-t whose scale is 1."""
    dof = np.asarray(dof, float)
    return np.asarray(np.divide(dof, dof - 2, out=np.full(dof.shape, np.inf), where=dof > 2))


class DLM:
    """A dynamic linear model of one series, with an unknown observation variance V.

    The observation is y = F'θ + v, and the coefficients evolve as θ ← Gθ + w. Every covariance of θ is scale-free,
    so it is to be multiplied by V. It may be given as a matrix, as its diagonal, or as one number for the diagonal.

    Args:
        size: The number of coefficients.
        evolution: The matrix G. By default it is the identity.
        prior_mean: The mean of θ before the first step.
        prior_covariance: Its scale-free covariance.
        discount: One discount factor for all of θ, or a mapping from blocks of coefficients, as tuples of their
            positions, to the factor of each. Coefficients in no block are not discounted.
        evolution_covariance: The scale-free covariance of w, which is added after discounting.
        prior_variance: The first estimate of V.
        prior_dof: Its degrees of freedom. Make this very large for a known variance.
        variance_discount: The factor on the degrees of freedom after each observation, which lets V drift.

    Raises:
        InputError: If an argument has the wrong shape or an impossible value.
    """

    def __init__(
        self,
        size: int,
        *,
        evolution: ArrayLike | None = None,
        prior_mean: ArrayLike = 0.0,
        prior_covariance: ArrayLike = 1e6,
        discount: float | Mapping[Sequence[int], float] = 1.0,
        evolution_covariance: ArrayLike = 0.0,
        prior_variance: ArrayLike = 1.0,
        prior_dof: float = 1e-3,
        variance_discount: float = 1.0,
    ) -> None:
        size = whole_number(size, "size", 1)
        limits.check("the number of coefficients", size, limits.REGRESSORS)
        self.size, count = size, self._series_count()
        self.evolution = np.eye(size) if evolution is None else as_array("evolution", evolution, (size, size))
        self.prior_mean = as_array("prior_mean", prior_mean, (size, *self._series_shape()), fill=True).reshape(
            size, count
        )
        self.prior_covariance = _covariance("prior_covariance", prior_covariance, size)
        self.evolution_covariance = _covariance("evolution_covariance", evolution_covariance, size)
        self.prior_variance = _covariance("prior_variance", prior_variance, count)
        if np.linalg.eigvalsh(self.prior_variance)[0] <= 0:
            raise InputError("prior_variance must be positive")
        self.prior_dof = float(as_array("prior_dof", prior_dof, ()))
        self.variance_discount = _factor("variance_discount", variance_discount)
        if self.prior_dof <= 0:
            raise InputError(f"prior_dof must be positive, got {prior_dof!r}")
        self._blocks, self._discounts = _blocks_of(discount, size)

    def _series_shape(self) -> tuple[int, ...]:
        return ()

    def _series_count(self) -> int:
        return int(np.prod(self._series_shape()))

    def filter(self, observations: ArrayLike, design: ArrayLike, variance_law: ArrayLike = 1.0) -> "DLMFit":
        """Run the model through some observations, from its prior.

        Args:
            observations: One for each step, or for a `MatrixDLM` one row. A step with NaN here or in its design is
                missing: the coefficients evolve, and nothing is learned.
            design: F, as [step, coefficient], or one row for all steps.
            variance_law: The known factor k on V, for each step or for all.
        """
        covariance = self._evolved(self.prior_covariance)
        start = _Moments(self.evolution @ self.prior_mean, covariance, self.prior_variance, self.prior_dof)
        return self._run(start, observations, design, variance_law)

    def _evolved(self, covariance: Floats) -> Floats:
        """R from C."""
        moved = self.evolution @ covariance @ self.evolution.T
        return np.asarray(moved / self._discount_matrix() + self.evolution_covariance)

    def _discount_matrix(self) -> Floats:
        return np.where(self._blocks[:, None] == self._blocks, self._discounts[:, None], 1.0)

    def _form(self) -> "_Form":
        """Only the leading coefficients that G moves need evolving, and one discount for all is part of the update."""
        size = self.size
        moved = np.flatnonzero(
            (self.evolution != np.eye(size)).any(axis=0) | (self.evolution != np.eye(size)).any(axis=1)
        )
        moving, is_one_block = int(moved.max(initial=-1)) + 1, bool((self._blocks == self._blocks[0]).all())
        growth = np.pad(np.sqrt(1 / self._discounts - 1) * is_one_block, (0, padded(size) - size))
        factors = np.ones((size, size)) if is_one_block else 1 / self._discount_matrix()
        adjusted = size if self.evolution_covariance.any() or not is_one_block else 0
        return _Form(
            np.array(self.evolution[:moving, :moving]),
            growth,
            np.array(factors[:adjusted, :adjusted]),
            np.array(self.evolution_covariance[:adjusted, :adjusted]),
            self.variance_discount,
        )

    def _run(self, start: "_Moments", observations: ArrayLike, design: ArrayLike, variance_law: ArrayLike) -> "DLMFit":
        shape, size, width = self._series_shape(), self.size, padded(self.size)
        values = as_array("observations", observations, (None, *shape), missing=True)
        steps, count = len(values), self._series_count()
        rows = np.zeros((steps, width))
        rows[:, :size] = as_design(design, steps, size, missing=True)
        law = as_variance_law(variance_law, steps)

        form, cells = self._form(), _cells(size)
        moving = len(form.evolution)
        state = _Arrays(
            np.pad(start.mean.T, ((0, 0), (0, width - size))).copy(),
            np.zeros(cell_of(width, 0)),
            start.variance.copy(),
            np.array([start.dof]),
        )
        state.covariance[cells] = start.covariance
        state.covariance[_mirrored_cells(size)] = start.covariance
        out = _Outputs(
            np.empty((steps, count)),
            np.empty((steps, count, count)),
            np.empty(steps),
            np.empty(steps),
            np.empty((steps, count, width)),
        )
        scratch = _Scratch(np.empty(width), np.empty(count), np.empty((moving, moving)), np.empty((count, count)))
        inputs = np.array(values.reshape(steps, count)), rows, law
        chunk = CHUNK_CELLS // (width**2 * (moving + 1) + count**3) + 1
        for first in range(0, steps, chunk):
            _filter_steps(form, state, scratch, inputs, out, first, min(first + chunk, steps))

        after = _Moments(state.mean[:, :size].T, state.covariance[cells], state.variance, float(state.dof[0]))
        one_step = Prediction(
            out.mean.reshape(steps, *shape), out.squared_scale.reshape(steps, *shape, *shape), out.dof
        )
        coefficients = out.coefficients[:, :, :size].swapaxes(1, 2).reshape(steps, size, *shape)
        return DLMFit(self, one_step, out.scores, coefficients, after)


class MatrixDLM(DLM):
    """The matrix-normal DLM of several series that share F, G and the discounts, and have correlated errors.

    Args:
        size: The number of coefficients of each series.
        series: The number of series.
        **arguments: Those of `DLM`. `prior_mean` is [coefficient, series], and `prior_variance` is the covariance of
            the series' errors.
    """

    def __init__(self, size: int, series: int, **arguments: ArrayLike | Mapping[Sequence[int], float]) -> None:
        series = whole_number(series, "series", 1)
        limits.check("the number of series in a matrix-normal DLM", series, limits.REGRESSORS)
        self.series = series
        super().__init__(size, **arguments)  # type: ignore[arg-type]

    def _series_shape(self) -> tuple[int, ...]:
        return (self.series,)


class _Moments(NamedTuple):
    """The prior for the next step: a as [coefficient, series], R, S and n."""

    mean: Floats
    covariance: Floats
    variance: Floats
    dof: float


@dataclass(frozen=True)
class DLMFit:
    """A model after some observations."""

    model: DLM
    one_step: Prediction
    """The forecast of each observation from those before it."""
    scores: Floats
    """The log density of each observation under that forecast, or NaN where it is missing."""
    coefficients: Floats
    """The posterior mean m after each step, as [step, coefficient], and for a `MatrixDLM` then series."""
    _next: _Moments

    @property
    def log_likelihood(self) -> float:
        """The sum of the scores, which is the log marginal likelihood."""
        return float(np.nansum(self.scores))

    @property
    def mean(self) -> Floats:
        """The mean a of the coefficients in the next step."""
        return self._next.mean.reshape(self.model.size, *self.model._series_shape())

    @property
    def covariance(self) -> Floats:
        """Their scale-free covariance R."""
        return self._next.covariance

    @property
    def variance(self) -> Floats:
        """The estimate S of the observation variance."""
        return self._next.variance.reshape(2 * self.model._series_shape())

    @property
    def dof(self) -> float:
        """Its degrees of freedom in the next step."""
        return self._next.dof

    def update(self, observations: ArrayLike, design: ArrayLike, variance_law: ArrayLike = 1.0) -> "DLMFit":
        """Carry on through more observations. The result describes only the new steps.

        Args:
            observations: As for `DLM.filter`.
            design: As for `DLM.filter`.
            variance_law: As for `DLM.filter`.
        """
        return self.model._run(self._next, observations, design, variance_law)

    def future_states(self, steps: int) -> list[tuple[Floats, Floats]]:
        """The mean, as [coefficient, series], and the scale-free covariance of θ in each of the next steps.

        W is held at its value for the next step, as West and Harrison advise.

        Args:
            steps: The number of steps.
        """
        steps = whole_number(steps, "steps", 1)
        model, (mean, covariance, *_) = self.model, self._next
        limits.check("the number of future covariances", steps * model.size**2, limits.FORECAST_VALUES)
        added = model.evolution_covariance + (covariance - model.evolution_covariance) * (1 - model._discount_matrix())
        states = [(mean, covariance)]
        for _ in range(steps - 1):
            mean, covariance = model.evolution @ mean, model.evolution @ covariance @ model.evolution.T + added
            states.append((mean, covariance))
        return states

    def forecast(self, steps: int, design: ArrayLike, variance_law: ArrayLike = 1.0) -> Prediction:
        """Forecast the next steps.

        Args:
            steps: How many.
            design: F, as [step, coefficient], or one row for all steps.
            variance_law: The known factor k on V, for each step or for all.
        """
        states, shape = self.future_states(steps), self.model._series_shape()
        rows, law = as_design(design, steps, self.model.size), as_variance_law(variance_law, steps)
        means = np.array([row @ mean for row, (mean, _) in zip(rows, states, strict=True)])
        q = law + [row @ covariance @ row for row, (_, covariance) in zip(rows, states, strict=True)]
        return Prediction(means.reshape(steps, *shape), np.multiply.outer(q, self.variance), np.full(steps, self.dof))


def as_array(
    name: str, given: ArrayLike, shape: tuple[int | None, ...], *, fill: bool = False, missing: bool = False
) -> Floats:
    """An argument as an array of this shape, where None is any length.

    With `fill`, one number stands for them all. With `missing`, NaN is allowed. A masked value is NaN.
    """
    try:
        array = np.array(given, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, got {given!r:.60}") from None
    if isinstance(given, MaskedArray):
        array[given.mask] = np.nan
    if fill and array.ndim == 0:
        array = np.full([length or 0 for length in shape], array)
    if array.ndim != len(shape) or any(
        wanted not in (None, got) for wanted, got in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("steps" if length is None else str(length) for length in shape)
        raise InputError(f"{name} must have the shape [{wanted}], got {list(array.shape)}")
    if np.isinf(array).any() or (not missing and np.isnan(array).any()):
        raise InputError(f"{name} must be finite", "use NaN for a missing value" if missing else None)
    return array


def as_design(design: ArrayLike, steps: int, size: int, name: str = "design", *, missing: bool = False) -> Floats:
    """A design as [step, column]. A single row serves every step."""
    is_one_row = np.asarray(design, object).ndim == 1 if not isinstance(design, np.ndarray) else design.ndim == 1
    rows = as_array(name, design, (size,) if is_one_row else (steps, size), missing=missing)
    return np.broadcast_to(rows, (steps, size))


def as_variance_law(given: ArrayLike, steps: int) -> Floats:
    law = as_array("variance_law", given, (steps,), fill=True)
    if (law <= 0).any():
        raise InputError("variance_law must be positive")
    return law


def _covariance(name: str, given: ArrayLike, size: int) -> Floats:
    is_matrix = np.asarray(given, object).ndim == 2
    matrix = as_array(name, given, (size, size)) if is_matrix else np.diag(as_array(name, given, (size,), fill=True))
    tolerance = 1e-10 * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > tolerance or np.linalg.eigvalsh(matrix)[0] < -tolerance:
        raise InputError(f"{name} must be a covariance: symmetric, with no negative variance")
    return np.asarray((matrix + matrix.T) / 2)


def _factor(name: str, given: float) -> float:
    factor = float(as_array(name, given, ()))
    if not 0 < factor <= 1:
        raise InputError(f"{name} must be above 0 and at most 1, got {given!r}")
    return factor


def _blocks_of(discount: float | Mapping[Sequence[int], float], size: int) -> tuple[Ints, Floats]:
    """The number of each coefficient's block, and its discount factor."""
    by_block = discount if isinstance(discount, Mapping) else {range(size): discount}
    blocks, factors = np.full(size, -1), np.ones(size)
    for number, (block, factor) in enumerate(by_block.items()):
        positions = np.atleast_1d(block)
        if positions.dtype.kind != "i" or not np.isin(positions, np.flatnonzero(blocks < 0)).all():
            raise InputError(f"the block {block!r} must be positions below {size} that are in no other block")
        blocks[positions], factors[positions] = number, _factor("discount", factor)
    return blocks, factors


def _cells(size: int) -> Ints:
    """Where each entry of a dense matrix is kept in tiles."""
    row, column = np.indices((size, size))
    return np.asarray(cell_of(np.maximum(row, column), np.minimum(row, column)))


def _mirrored_cells(size: int) -> Ints:
    """The same, but with the second copy of each entry that is in a tile on the diagonal."""
    row, column = np.indices((size, size))
    return np.asarray(np.where(padded(row + 1) == padded(column + 1), cell_of(row, column), _cells(size)))


class _Form(NamedTuple):
    evolution: Floats
    growth: Floats
    factors: Floats  # After the update, R is multiplied by these, and `added` is added. Both may be empty.
    added: Floats
    variance_discount: float


class _Arrays(NamedTuple):
    mean: Floats  # [series, coefficient]
    covariance: Floats
    variance: Floats
    dof: Floats


class _Outputs(NamedTuple):
    mean: Floats
    squared_scale: Floats
    dof: Floats
    scores: Floats
    coefficients: Floats


class _Scratch(NamedTuple):
    gain: Floats
    errors: Floats
    evolving: Floats
    root: Floats


@kernel
def _filter_steps(
    form: _Form,
    state: _Arrays,
    scratch: _Scratch,
    inputs: tuple[Floats, Floats, Floats],
    out: _Outputs,
    first: int,
    stop: int,
) -> None:
    (values, design, law), (count, size) = inputs, state.mean.shape
    gain, errors, variance = scratch.gain, scratch.errors, state.variance
    for step in range(first, stop):
        q = law[step] + dlm.state_variance(state.covariance, design[step], gain, size)
        dof, is_read = state.dof[0], True
        for series in range(count):
            out.mean[step, series] = dlm.dot(design[step], state.mean[series], size)
            errors[series] = values[step, series] - out.mean[step, series]
            is_read &= not np.isnan(errors[series])
            for other in range(count):
                out.squared_scale[step, series, other] = variance[series, other] * (
                    np.nan if np.isnan(out.mean[step, 0]) else q
                )
        out.dof[step], out.scores[step] = dof, np.nan

        if not is_read:  # A gain of zero leaves only the discount.
            q, errors[0] = 1.0, 0.0
            for column in range(size):
                gain[column] = 0.0
        elif count == 1:
            z2 = errors[0] ** 2 / (variance[0, 0] * q)
            out.scores[step] = dlm.log_density(z2, variance[0, 0] * q, dof)
            variance[0, 0], state.dof[0] = dlm.update_variance(variance[0, 0], dof, z2, form.variance_discount)
        else:
            for series in range(count):
                for other in range(count):
                    variance[series, other] = (dof * variance[series, other] + errors[series] * errors[other] / q) / (
                        dof + 1
                    )
                for column in range(size if series else 0):  # The first series is left to `dlm.update`.
                    state.mean[series, column] += gain[column] * errors[series] / q
            state.dof[0] = form.variance_discount * (dof + 1)
        dlm.update(state.mean[0], state.covariance, gain, form.growth, errors[0], q, size)
        if is_read and count > 1:
            out.scores[step] = _multivariate_log_density(out.squared_scale[step], errors, dof, scratch.root)

        for series in range(count):
            for column in range(size):
                out.coefficients[step, series, column] = state.mean[series, column]
        _evolve(form, state, scratch)


@inlined
def _evolve(form: _Form, state: _Arrays, scratch: _Scratch) -> None:
    moving, (count, size) = len(form.evolution), state.mean.shape
    dlm.evolve(state.mean[0], state.covariance, form.evolution, moving, scratch.evolving, size)
    for series in range(1, count):
        dlm.evolve_mean(state.mean[series], form.evolution, moving, scratch.evolving)
    for row in range(len(form.factors)):
        for column in range(row + 1):
            entry = get_entry(state.covariance, row, column) * form.factors[row, column] + form.added[row, column]
            set_entry(state.covariance, row, column, entry)


@inlined
def _multivariate_log_density(squared_scale: Floats, errors: Floats, dof: float, root: Floats) -> float:
    """The log density of a multivariate Student-t, by a Cholesky factor. `errors` is overwritten."""
    count, z2, log_root = len(errors), 0.0, 0.0
    for row in range(count):
        for column in range(row + 1):
            rest = squared_scale[row, column]
            for inner in range(column):
                rest -= root[row, inner] * root[column, inner]
            root[row, column] = sqrt(rest) if row == column else rest / root[column, column]
        for column in range(row):
            errors[row] -= root[row, column] * errors[column]
        errors[row] /= root[row, row]
        z2, log_root = z2 + errors[row] ** 2, log_root + log(root[row, row])
    constant = lgamma((dof + count) / 2) - lgamma(dof / 2) - count / 2 * log(dof * pi)
    return float(constant - log_root - (dof + count) / 2 * np.log1p(z2 / dof))
