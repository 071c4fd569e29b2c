"""The neural network that a large set of neighbours shares."""

import numpy as np
import pytest
from numba import njit

from benchmarks.panels import MONDAY, autoregression
from tsindex.forecasting.adaptive import Forecaster, Network, Settings, calendar_of, perceptron
from tsindex.forecasting.adaptive.members import NETWORK, POOLED
from tsindex.forecasting.adaptive.tuning import Tuning

SITES = 12
NAMES = [f"site {number:02}" for number in range(SITES)]
EAGER = Tuning(pooled_after=20)


def ring(names):
    return list(zip(names, [*names[1:], names[0]], strict=True))


def jams(steps, seed=0):
    """Speeds that fall for eight steps at random, and two steps later at the next site up, as [step, site]."""
    random, is_jammed = np.random.default_rng(seed), np.zeros((steps + 20, SITES), bool)
    for step, site in np.argwhere(random.random((steps, SITES)) < 0.006):
        for moved in range(5):
            is_jammed[step + 2 * moved : step + 2 * moved + 8, (site - moved) % SITES] = True
    return 65 - 40 * is_jammed[:steps] + random.normal(size=(steps, SITES))


def run(values, names, pairs, start, **options):
    """The state after all the values, and the medians from before each row from `start` on."""
    settings = Settings(step_seconds=300, **options)
    forecaster = Forecaster(settings, Network(names, neighbours=pairs))
    state = forecaster.start()
    calendar = calendar_of(settings, MONDAY + np.arange(len(values) + 20) * np.timedelta64(300, "s"))
    forecaster.advance(state, values[:start, :, None], calendar)
    return state, forecaster.backtest(state, values[start:, :, None], calendar.rows(start)).forecasts.median


def test_a_pool_learns_how_jams_move_and_which_neighbour_leads():
    values, start = jams(3000), 2500
    state, pooled = run(values, NAMES, ring(NAMES), start)
    _, alone = run(values, NAMES, ring(NAMES), start, tuning=Tuning(min_pool=SITES + 1))
    errors = [np.abs(medians[:-1, 1] - values[start + 1 :]).mean() for medians in (pooled, alone)]
    assert errors[0] < 0.8 * errors[1]
    # A site's first neighbour is the next one down, from which its jams come.
    weights = state.pools.pooled_attention.max(axis=1)
    assert (weights[:, 0] > weights[:, 1]).all()


@pytest.mark.parametrize("start", [1200, 2000], ids=["young", "trained"])
def test_a_pool_that_has_nothing_to_add_does_no_harm(start):
    steps = np.arange(start + 300)[:, None]
    values = 100 + autoregression(np.random.default_rng(0), (len(steps), SITES), 1) + 0.05 * steps
    found = [run(values, NAMES, ring(NAMES), start, tuning=Tuning(min_pool=size))[1] for size in (SITES, SITES + 1)]
    with_pool, without = (np.abs(medians[:-11, 11] - values[start + 11 :]).mean() for medians in found)
    assert with_pool < 1.02 * without


def test_the_order_of_the_series_and_the_split_of_the_steps_change_nothing():
    values = jams(700)
    values[np.random.default_rng(1).random(values.shape) < 0.1] = np.nan
    values[300:330], values[:40, 3], values[400, 5] = np.nan, np.nan, 1e30
    state, medians = run(values, NAMES, ring(NAMES), 690, tuning=EAGER)
    turned, turned_medians = run(values[:, ::-1], NAMES[::-1], ring(NAMES), 333, tuning=EAGER)
    assert state.pools.pool_progress["updates"][0] > EAGER.pooled_after and np.isfinite(medians).all()
    assert np.array_equal(state.pools.pool_parameters, turned.pools.pool_parameters)
    assert np.array_equal(medians, turned_medians[-10:, :, ::-1])


def test_series_that_are_not_linked_learn_nothing_from_each_other():
    others = [f"other {number}" for number in range(SITES)]
    names, pairs = NAMES + others, ring(NAMES) + ring(others)
    found = [run(np.hstack([jams(600), jams(600, seed)]), names, pairs, 590, tuning=EAGER) for seed in (1, 2)]
    assert (found[0][0].members.losses[:, :, POOLED] != found[0][0].members.losses[:, :, NETWORK]).all()
    assert np.array_equal(found[0][1][..., :SITES], found[1][1][..., :SITES])


def test_a_change_of_unit_keeps_the_week_of_that_series():
    values = (
        50 + 20 * np.sin(np.arange(900) * 2 * np.pi / 288)[:, None] + np.random.default_rng(0).normal(size=(900, SITES))
    )
    changed = values.copy()
    changed[800:, 0] *= 1000
    clean, kept = (run(readings, NAMES, ring(NAMES), 899)[0].pools for readings in (values, changed))
    clean, kept = (pools.pooled_week[0, :, 0] + pools.pooled_scales["origin"][0] for pools in (clean, kept))
    assert kept == pytest.approx(1000 * clean, rel=0.1)


def test_the_first_readings_are_not_kept():
    values = jams(50)
    stored = b"".join(array.tobytes() for array in run(values, NAMES, ring(NAMES), 49)[0].named().values())
    assert not any(reading.tobytes() in stored for reading in values[0])


def test_the_perceptron_follows_the_gradient_of_its_loss():
    random, batch, parameters = np.random.default_rng(0), perceptron.new_batch(8), perceptron.initial_parameters()
    parameters[perceptron.LATEST] = random.normal(size=parameters.shape[1:]) / 7
    batch.units[0], batch.slopes[-1] = random.normal(size=(2, 8, perceptron.WIDTH))
    weights, inputs = parameters[perceptron.LATEST].astype(float), batch.units[0].astype(float)

    def loss(weights, inputs):
        for layer, own in enumerate(weights):
            units = np.maximum(inputs, 0) if layer else inputs
            inputs = np.column_stack([np.ones(8), units[:, 1:]]) @ own
        return (inputs * batch.slopes[-1]).sum()

    @njit
    def train(tuning, parameters, batch):
        perceptron.evaluate(parameters[perceptron.LATEST], batch, 8)
        perceptron.learn(tuning, parameters, batch, 1)

    train(Tuning().for_kernels(), parameters, batch)
    for _ in range(5):
        moves = random.normal(size=weights.shape) * 1e-7, random.normal(size=inputs.shape) * 1e-7
        moves[1][:, 0] = 0
        # After one update, the first moment is the gradient.
        expected = (parameters[perceptron.FIRST_MOMENT] * moves[0]).sum() + (batch.slopes[0] * moves[1]).sum()
        assert loss(weights + moves[0], inputs + moves[1]) - loss(weights, inputs) == pytest.approx(expected, rel=1e-3)
    assert loss(parameters[perceptron.LATEST], inputs) < loss(weights, inputs)
