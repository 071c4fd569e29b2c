"""Nearest-neighbour estimators for scikit-learn, by exact DTW.

`X` is an array of [series, length, channels] or [series, length], or a list of series whose lengths may differ.
"""

from typing import Any, Self

import numpy as np

from tsindex.arguments import whole_number
from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.search import engine
from tsindex.search.in_memory import ArrayOptions, SeriesArrays

try:
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        ClassNamePrefixFeaturesOutMixin,
        RegressorMixin,
        TransformerMixin,
    )
except ImportError as error:
    raise ImportError("tsindex.sklearn needs scikit-learn; install tsindex with its `sklearn` extra") from error
from joblib import effective_n_jobs
from scipy.sparse import csr_matrix
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d


class _TrainingSet:
    """The training series, ready to search. A pickle holds only the series and their options."""

    def __init__(self, series: SeriesArrays, radius: int | None, options: ArrayOptions) -> None:
        self.series, self._arguments = series, (series, radius, options)
        self._spec, self._options = series.settings("series", radius, options)
        self._part = series.part(self._spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return _TrainingSet, self._arguments

    def candidates(self, threads: int) -> engine.CandidateSet:
        """A new set for each call, so that several threads may predict with one estimator."""
        return engine.CandidateSet([self._part], 0, self._spec, self._options._replace(threads=threads))


class _Neighbours(BaseEstimator):  # type: ignore[misc]
    """What the three estimators share. `KNeighborsClassifier` describes the parameters."""

    n_neighbors: int
    radius: int | None
    normalize: str
    band: str
    slope: float
    p: float
    channel_weights: Any
    n_jobs: int | None

    def _fit(self, X: Any, y: Any = None) -> None:
        whole_number(self.n_neighbors, "n_neighbors", 1)
        series = SeriesArrays.of(X, "X")
        count = len(series.offsets) - 1
        if y is not None and len(y) != count:
            raise InputError(f"X has {count} series, but y has {len(y)} values")
        options = ArrayOptions(
            normalize=self.normalize, band=self.band, slope=self.slope, p=self.p, weights=self.channel_weights
        )
        training = _TrainingSet(series, self.radius, options)
        training.candidates(1)  # This checks the options.
        self._training, self.n_samples_fit_ = training, count

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Find the training series that are nearest to each series. Ties go to the earlier one.

        Args:
            X: The queries. None means the training series, none of which is then its own neighbour.
            n_neighbors: How many to find, if not the estimator's own number.
            return_distance: Whether to return the distances too.

        Returns:
            The distances and the indexes, or only the indexes, as [query, neighbour] with the nearest first.
        """
        check_is_fitted(self)
        k = whole_number(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors", 1)
        if k > (most := self.n_samples_fit_ - (X is None)):
            raise InputError(f"n_neighbors is {k}, but there are only {most} training series to choose from")
        queries = self._training.series if X is None else SeriesArrays.of(X, "X", like=self._training.series)
        candidates = self._training.candidates(effective_n_jobs(self.n_jobs))
        index, distance = candidates.nearest_to(queries.values, queries.offsets, k + (X is None))
        if X is None:
            others = np.argsort(index == np.arange(len(index))[:, None], axis=1, kind="stable")[:, :k]
            index, distance = np.take_along_axis(index, others, 1), np.take_along_axis(distance, others, 1)
        if (index < 0).any():
            query = (index < 0).any(axis=1).argmax()
            hint = "pass a larger slope" if self.band == "itakura" else "scale the values down"
            raise InputError(f"fewer than {k} training series are at a finite distance from X[{query}]", hint)
        return (distance, index) if return_distance else index

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


class _Predictor(_Neighbours):
    def __init__(
        self,
        n_neighbors: int = 1,
        radius: int | None = None,
        *,
        weights: str = "uniform",
        normalize: str = "none",
        band: str = "sakoe_chiba",
        slope: float = 2.0,
        p: float = 2.0,
        channel_weights: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.radius, self.weights, self.normalize = n_neighbors, radius, weights, normalize
        self.band, self.slope, self.p, self.channel_weights, self.n_jobs = band, slope, p, channel_weights, n_jobs

    def _fit(self, X: Any, y: Any = None) -> None:
        if not (isinstance(self.weights, str) and self.weights in ("uniform", "distance")):
            hint = "channel_weights weighs the channels"
            raise InputError(f"weights must be 'uniform' or 'distance', got {self.weights!r}", hint)
        super()._fit(X, y)

    def _votes(self, X: Any) -> tuple[Ints, Floats]:
        """Each query's neighbours, and their shares of its vote. Weighted by distance, exact matches take it all."""
        distance, index = self.kneighbors(X)
        votes = np.ones(distance.shape)
        if self.weights == "distance":
            np.divide(distance[:, :1], distance, out=votes, where=distance > 0)
        return index, votes / votes.sum(axis=1, keepdims=True)


class KNeighborsClassifier(ClassifierMixin, _Predictor):  # type: ignore[misc]
    """Classifies a series by the vote of its nearest training series. A tied vote goes to the first class.

    Args:
        n_neighbors: The number of neighbours that vote.
        radius: As for `tsindex.dtw`. None allows any warping path.
        weights: "uniform", or "distance" to weigh each vote by the inverse of its distance.
        normalize: "none", "center", "zscore", or "channel" to divide by each channel's deviation in the training set.
        band: As for `tsindex.dtw`.
        slope: As for `tsindex.dtw`.
        p: As for `tsindex.dtw`.
        channel_weights: What `tsindex.dtw` calls `weights`.
        n_jobs: The number of threads. As elsewhere in scikit-learn, None is one and -1 is one for each core.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the training series and their classes.

        Args:
            X: The training series, as [series, length, channels], [series, length] or a list of arrays.
            y: The class of each.
        """
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self._fit(X, y)
        self.classes_, self._class_of = np.unique(y, return_inverse=True)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's share of the vote for each series, in the order of `classes_`.

        Args:
            X: The series, in any form that `fit` takes.
        """
        index, votes = self._votes(X)
        shares = np.zeros((len(index), len(self.classes_)))
        np.add.at(shares, (np.arange(len(index))[:, None], self._class_of[index]), votes)
        return shares

    def predict(self, X: Any) -> Any:
        """Return the class of each series.

        Args:
            X: The series, in any form that `fit` takes.
        """
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]


class KNeighborsRegressor(RegressorMixin, _Predictor):  # type: ignore[misc]
    """Predicts the mean target of a series' nearest training series. It takes what `KNeighborsClassifier` does."""

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the training series and their targets.

        Args:
            X: The training series, as [series, length, channels], [series, length] or a list of arrays.
            y: The targets, as [series] or [series, target].
        """
        y = check_array(y, ensure_2d=False, dtype=np.float64, copy=True, input_name="y")
        self._fit(X, y)
        self._targets = y
        return self

    def predict(self, X: Any) -> Any:
        """Return the predicted target of each series.

        Args:
            X: The series, in any form that `fit` takes.
        """
        index, votes = self._votes(X)
        return np.einsum("qk,qk...->q...", votes, self._targets[index])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbours):  # type: ignore[misc]
    """Turns series into a sparse graph of their nearest training series, for estimators with `metric="precomputed"`.

    It takes what `KNeighborsClassifier` does, with `mode` in place of `weights`.

    Args:
        mode: "distance" for a graph of distances, or "connectivity" for one of ones. As in scikit-learn, a graph of
            distances has one more neighbour than `n_neighbors`, since a training series is its own nearest.
    """

    def __init__(
        self,
        n_neighbors: int = 1,
        radius: int | None = None,
        *,
        mode: str = "distance",
        normalize: str = "none",
        band: str = "sakoe_chiba",
        slope: float = 2.0,
        p: float = 2.0,
        channel_weights: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.radius, self.mode, self.normalize = n_neighbors, radius, mode, normalize
        self.band, self.slope, self.p, self.channel_weights, self.n_jobs = band, slope, p, channel_weights, n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keep the training series.

        Args:
            X: The training series, as [series, length, channels], [series, length] or a list of arrays.
            y: This is ignored.
        """
        if self.mode not in ("distance", "connectivity"):
            raise InputError(f"mode must be 'distance' or 'connectivity', got {self.mode!r}")
        self._fit(X)
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> Any:
        """Return the graph, as a sparse matrix of [series, training series].

        Args:
            X: The series, in any form that `fit` takes.
        """
        k = self.n_neighbors + (self.mode == "distance")
        distance, index = self.kneighbors(X, k)
        entries = distance.ravel() if self.mode == "distance" else np.ones(index.size)
        return csr_matrix((entries, index.ravel(), np.arange(0, index.size + 1, k)), (len(index), self.n_samples_fit_))
