"""DLMs joined along a graph: the multiregression dynamic model, and the dynamic chain graph model.

A node's regressors are its own design followed by its parents' values in the same step. The nodes' coefficients are
independent, so each node is filtered by itself and the joint likelihood is the product of theirs. Only forecasts need
the graph, because they are made before the parents are seen.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tsindex import limits
from tsindex.arguments import whole_number
from tsindex.arrays import Floats
from tsindex.dlm.models import DLM, DLMFit, MatrixDLM, as_array, as_design, variance_factor
from tsindex.errors import InputError
from tsindex.frames import by_name


class DCGM:
    """A dynamic chain graph model (Anacleto and Queen): a directed acyclic graph of components.

    Args:
        components: The model of each component. A key is the name of a series, with a `DLM`, or a tuple of names, with
            a `MatrixDLM`. A model's last coefficients are those of the component's parents, in the order of `edges`.
        edges: Pairs of (parent, child). An edge to one member of a component is an edge to them all.

    Attributes:
        series: The names of the series, in the order of `components`. Arrays have their columns in this order.

    Raises:
        InputError: If a name is unknown or repeated, the edges form a cycle or join two members of a component, or a
            model has too few coefficients for its parents.
    """

    def __init__(self, components: Mapping[Any, DLM], edges: Iterable[Sequence[Hashable]] = ()) -> None:
        self.components = dict(components)
        members = {key: key if isinstance(key, tuple) else (key,) for key in self.components}
        self.series = [name for names in members.values() for name in names]
        component_of = {name: key for key, names in members.items() for name in names}
        if not self.series or len(component_of) < len(self.series):
            raise InputError("there must be at least one series, and each must be in only one component")
        position = {name: at for at, name in enumerate(self.series)}
        parents: dict[Any, dict[Hashable, None]] = {key: {} for key in members}
        for edge in edges:
            if len(edge) != 2 or not all(name in position for name in edge):
                raise InputError(f"the edge {edge!r} must be a pair of the series {self.series!r:.200}")
            parents[component_of[edge[1]]][edge[0]] = None
        try:
            graph = {key: [component_of[name] for name in names] for key, names in parents.items()}
            self._order = list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise InputError(f"edges form a cycle: {cycle}", "a lagged value can go in the design instead") from None
        for key, model in self.components.items():
            is_right_kind = isinstance(model, DLM) and isinstance(model, MatrixDLM) == isinstance(key, tuple)
            if not is_right_kind or getattr(model, "series", 1) != len(members[key]):
                raise InputError(f"{key!r} needs a DLM if it is one series, or a MatrixDLM of as many series as it has")
            if model.size < len(parents[key]):
                raise InputError(f"{key!r} has {len(parents[key])} parents, but its model's size is {model.size}")
        self._members = {key: [position[name] for name in names] for key, names in members.items()}
        self._parents = {key: [position[name] for name in names] for key, names in parents.items()}

    def filter(self, observations: ArrayLike, designs: Mapping[Any, ArrayLike] | None = None) -> "GraphFit":
        """Run every component through some observations, from its prior.

        Args:
            observations: [step, series], or a data frame with the series' names. A component learns nothing in a step
                where a member or a parent is NaN.
            designs: For each component, its regressors other than its parents, as [step, column] or as one row for
                all steps. It may be left out if there are none, or if there is one, which is then a constant.
        """
        return self._run({key: model.filter for key, model in self.components.items()}, observations, designs)

    def _run(
        self, filters: Mapping[Any, Any], observations: ArrayLike, designs: Mapping[Any, ArrayLike] | None
    ) -> "GraphFit":
        observations = by_name(observations, self.series, "the observations")
        values = as_array("observations", observations, (None, len(self.series)), missing=True)
        own, fits = self._designs(designs, len(values), missing=True), {}
        for key, members in self._members.items():
            targets = values[:, members if isinstance(key, tuple) else members[0]]
            fits[key] = filters[key](targets, np.hstack([own[key], values[:, self._parents[key]]]))
        return GraphFit(self, fits)

    def _designs(self, designs: Mapping[Any, ArrayLike] | None, steps: int, *, missing: bool) -> dict[Any, Floats]:
        designs, found = designs or {}, {}
        if unknown := [key for key in designs if key not in self.components]:
            raise InputError(f"designs has the key {unknown[0]!r}, which is no component")
        for key, model in self.components.items():
            size = model.size - len(self._parents[key])
            if size > 1 and key not in designs:
                raise InputError(f"{key!r} needs a design of {size} columns")
            found[key] = as_design(
                designs.get(key, np.ones(size)), steps, size, f"the design of {key!r}", missing=missing
            )
        return found


class MDM(DCGM):
    """A multiregression dynamic model (Queen and Smith): a `DCGM` in which every component is one series.

    Args:
        nodes: The `DLM` of each series. Its last coefficients are those of its parents, in the order of `edges`.
        edges: Pairs of (parent, child).
    """

    def __init__(self, nodes: Mapping[Any, DLM], edges: Iterable[Sequence[Hashable]] = ()) -> None:
        if any(isinstance(key, tuple) for key in nodes):
            raise InputError("each node of an MDM is one series", "use DCGM for components of several")
        super().__init__(nodes, edges)


@dataclass(frozen=True)
class JointMoments:
    """The exact means and covariances of the series in each future step. The distribution itself has no closed form."""

    series: list[Any]
    mean: Floats
    """[step, series]"""
    covariance: Floats
    """[step, series, series]"""

    @property
    def sd(self) -> Floats:
        """The marginal standard deviations, as [step, series]."""
        return np.asarray(np.sqrt(np.maximum(np.diagonal(self.covariance, axis1=1, axis2=2), 0)))

    def given(self, values: Mapping[Any, float]) -> "JointMoments":
        """Return the best linear prediction of the first step, once some of its values are known.

        Args:
            values: The values that are known, by series.
        """
        if unknown := [name for name in values if name not in self.series]:
            raise InputError(f"unknown series {unknown[0]!r} in given")
        seen, mean, covariance = [self.series.index(name) for name in values], self.mean[0], self.covariance[0]
        errors = as_array("the given values", list(values.values()), (len(seen),)) - mean[seen]
        regression = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen])
        return JointMoments(
            self.series, (mean + errors @ regression)[None], (covariance - covariance[:, seen] @ regression)[None]
        )


@dataclass(frozen=True)
class GraphFit:
    """An `MDM` or a `DCGM` after some observations."""

    model: DCGM
    components: dict[Any, DLMFit]
    """The fit of each component. Its forecasts and scores are conditional on its parents."""

    @property
    def scores(self) -> Floats:
        """The joint log density of each step's observations. Components that are missing add nothing."""
        return np.asarray(np.nansum([fit.scores for fit in self.components.values()], axis=0))

    @property
    def log_likelihood(self) -> float:
        """The sum of the scores, by which two graphs can be compared."""
        return float(self.scores.sum())

    def update(self, observations: ArrayLike, designs: Mapping[Any, ArrayLike] | None = None) -> "GraphFit":
        """Carry on through more observations. The result describes only the new steps.

        Args:
            observations: As for `DCGM.filter`.
            designs: As for `DCGM.filter`.
        """
        return self.model._run({key: fit.update for key, fit in self.components.items()}, observations, designs)

    def forecast(self, steps: int = 1, designs: Mapping[Any, ArrayLike] | None = None) -> JointMoments:
        """The joint moments of the next steps, which include the uncertainty about each series' parents.

        Args:
            steps: How many.
            designs: The designs of those steps, as for `DCGM.filter`.

        Raises:
            InputError: If a component has 2 degrees of freedom or fewer, so that its variance is infinite.
        """
        model, count = self.model, len(self.model.series)
        states = {key: fit.future_states(steps) for key, fit in self.components.items()}
        limits.check("the number of covariances", steps * count**2, limits.FORECAST_VALUES)
        designs, means, covariances = (
            model._designs(designs, steps, missing=False),
            np.zeros((steps, count)),
            np.zeros((steps, count, count)),
        )
        for key in model._order:
            fit, members, parents = self.components[key], model._members[key], model._parents[key]
            if fit.dof <= 2:
                raise InputError(
                    f"{key!r} has {fit.dof:.3g} degrees of freedom, so its variance is infinite",
                    "filter more observations",
                )
            noise, first_parent = variance_factor(fit.dof) * np.atleast_2d(fit.variance), fit.model.size - len(parents)
            for design, (state, uncertainty), mean, covariance in zip(
                designs[key], states[key], means, covariances, strict=True
            ):
                row, weights, among_parents = (
                    np.r_[design, mean[parents]],
                    state[first_parent:],
                    covariance[np.ix_(parents, parents)],
                )
                q = 1 + row @ uncertainty @ row + np.sum(uncertainty[first_parent:, first_parent:] * among_parents)
                mean[members] = row @ state
                covariance[members] = weights.T @ covariance[parents]
                covariance[:, members] = covariance[members].T
                covariance[np.ix_(members, members)] = q * noise + weights.T @ among_parents @ weights
        return JointMoments(model.series, means, covariances)

    def sample(
        self, paths: int, steps: int = 1, designs: Mapping[Any, ArrayLike] | None = None, seed: int | None = None
    ) -> Floats:
        """Draw paths from the joint distribution of the next steps, as [path, step, series].

        Each path draws the observation variances, and then coefficients that evolve along it.

        Args:
            paths: How many paths.
            steps: How many steps each has.
            designs: The designs of those steps, as for `DCGM.filter`.
            seed: The seed of the random numbers.
        """
        model, random = self.model, np.random.default_rng(seed)
        paths = whole_number(paths, "paths", 1)
        states = {key: fit.future_states(steps) for key, fit in self.components.items()}
        limits.check("the number of sampled values", paths * steps * len(model.series), limits.FORECAST_VALUES)
        designs, values = model._designs(designs, steps, missing=False), np.empty((paths, steps, len(model.series)))
        for key in model._order:
            fit, members, evolution = self.components[key], model._members[key], model.components[key].evolution
            scales = _draw_scales(random, np.atleast_2d(fit.variance), fit.dof, paths)
            coefficients, before = np.zeros((paths, fit.model.size, len(members))), np.zeros_like(evolution)
            for step, (mean, covariance) in enumerate(states[key]):
                shocks = _root(covariance - evolution @ before @ evolution.T) @ random.standard_normal(
                    coefficients.shape
                )
                coefficients, before = evolution @ coefficients + shocks, covariance
                rows = np.hstack([np.tile(designs[key][step], (paths, 1)), values[:, step, model._parents[key]]])
                errors = np.einsum("pc,pcs->ps", rows, coefficients) + random.standard_normal((paths, len(members)))
                values[:, step, members] = rows @ mean + np.einsum("pst,pt->ps", scales, errors)
        return values


def _root(covariance: Floats) -> Floats:
    """A square root that, unlike Cholesky's, exists for a singular matrix."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))


def _draw_scales(random: np.random.Generator, variance: Floats, dof: float, paths: int) -> Floats:
    """Square roots of draws from the inverse Wishart distribution whose margins have `dof` degrees of freedom."""
    from scipy.stats import invwishart

    count = len(variance)
    draws = invwishart.rvs(dof + count - 1, dof * variance, size=paths, random_state=random)
    return np.asarray(np.linalg.cholesky(np.reshape(draws, (paths, count, count))))
