"""The estimators, against scikit-learn's own on a matrix of distances."""

import pickle

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import tsindex
from tsindex.sklearn import KNeighborsClassifier, KNeighborsRegressor, KNeighborsTransformer

rng = np.random.default_rng(0)
SERIES = [rng.normal(size=(rows, 2)).cumsum(0) for rows in rng.integers(15, 30, 160)]
TRAIN, TEST = SERIES[:130], [*SERIES[130:], SERIES[0]]
LABELS = np.array([["down", "up"][int(values[-1, 0] > 0)] for values in TRAIN])


@pytest.mark.parametrize("options", [{}, {"radius": 2, "normalize": "zscore"}, {"p": 1}])
@pytest.mark.parametrize("k, weights", [(1, "uniform"), (4, "uniform"), (5, "distance")])
def test_predictions_equal_scikit_learns(k, weights, options):
    train, test, targets = tsindex.pairwise(TRAIN, **options), tsindex.pairwise(TEST, TRAIN, **options), train_ends()
    ours = KNeighborsClassifier(k, weights=weights, n_jobs=2, **options).fit(TRAIN, LABELS)
    theirs = neighbors.KNeighborsClassifier(k, weights=weights, metric="precomputed").fit(train, LABELS)
    np.testing.assert_array_equal(ours.kneighbors(TEST), theirs.kneighbors(test))
    np.testing.assert_array_equal(ours.kneighbors(), theirs.kneighbors())
    np.testing.assert_allclose(ours.predict_proba(TEST), theirs.predict_proba(test))
    assert ours.predict(TEST).tolist() == theirs.predict(test).tolist()
    for y in (targets, targets[:, 0]):
        ours = KNeighborsRegressor(k, weights=weights, **options).fit(TRAIN, y)
        theirs = neighbors.KNeighborsRegressor(k, weights=weights, metric="precomputed").fit(train, y)
        np.testing.assert_allclose(ours.predict(TEST), theirs.predict(test))


def train_ends():
    return np.array([values[-1] for values in TRAIN])


def test_ties_go_to_the_earlier_training_series():
    fitted = KNeighborsClassifier(3).fit([[5, 5], *[[0] * (9 - at % 7) for at in range(99)]], np.arange(100) % 2)
    assert fitted.kneighbors([[0, 0]], return_distance=False).tolist() == [[1, 2, 3]]
    assert fitted.kneighbors(return_distance=False)[[2, 50]].tolist() == [[1, 3, 4], [1, 2, 3]]


def test_a_pipeline_is_tuned_and_pickled():
    pipeline = make_pipeline(FunctionTransformer(list), KNeighborsClassifier())
    grid = {"kneighborsclassifier__radius": [0, 5], "kneighborsclassifier__normalize": ["center", "channel"]}
    tuned = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(TRAIN, LABELS)
    assert tuned.best_params_["kneighborsclassifier__normalize"] == "channel" and tuned.best_score_ > 0.8
    assert pickle.loads(pickle.dumps(tuned)).predict(TEST).tolist() == tuned.predict(TEST).tolist()


def test_the_graph_feeds_estimators_that_take_distances():
    pipeline = make_pipeline(KNeighborsTransformer(3, 2), neighbors.KNeighborsClassifier(3, metric="precomputed"))
    expected = KNeighborsClassifier(3, 2).fit(TRAIN, LABELS).predict(TEST)
    assert pipeline.fit(TRAIN, LABELS).predict(TEST).tolist() == expected.tolist()
    assert (KNeighborsTransformer(3, mode="connectivity").fit_transform(TRAIN).sum(axis=1) == 3).all()


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: KNeighborsClassifier().predict(TEST), NotFittedError, "not fitted"),
        (lambda: KNeighborsClassifier().fit(TRAIN, LABELS[1:]), ValueError, "130 series, but y has 129"),
        (lambda: KNeighborsClassifier(radius=-1).fit(TRAIN, LABELS), ValueError, "radius must be"),
        (lambda: KNeighborsClassifier(weights=[1, 2]).fit(TRAIN, LABELS), ValueError, "channel_weights"),
        (lambda: KNeighborsClassifier(131).fit(TRAIN, LABELS).predict(TEST), ValueError, "only 130 training series"),
        (lambda: KNeighborsClassifier().fit(TRAIN, LABELS).predict(np.zeros((2, 9))), ValueError, "2 channels"),
        (lambda: KNeighborsTransformer(band="itakura").fit(TRAIN).transform([TEST[0][:2]]), ValueError, "slope"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
