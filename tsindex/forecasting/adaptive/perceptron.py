"""A small multilayer perceptron, trained by AdamW on batches. `pooled` supplies its inputs and its errors.

Every layer has `WIDTH` units, and its first unit is the constant one that carries the next layer's bias. The hidden
units are rectified. Forecasts use an exponential average of the weights, which is much less noisy than the latest.

Sums run in a fixed order and BLAS is not used, so that a replay of the same readings gives the same bits.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.dlm.compiling import inlined, subroutine
from tsindex.forecasting.adaptive.tuning import Tuning

Singles = NDArray[np.float32]

WIDTH, LAYERS = 48, 3
# The parameters are [kind, layer, input unit, output unit], with these kinds.
LATEST, AVERAGED, FIRST_MOMENT, SECOND_MOMENT, KINDS = range(5)
_FIRST_GAIN, _SECOND_GAIN = 0.1, 0.001  # Adam's usual 1 - β.


class Batch(NamedTuple):
    """Scratch arrays for a batch of examples."""

    units: Singles
    """[layer, example, unit], from the inputs to the outputs."""
    slopes: Singles
    """The gradient of the loss with respect to each of those."""
    square: Singles
    """One layer's transposed weights, or their gradient."""


def new_batch(size: int) -> Batch:
    units, slopes = np.zeros((2, LAYERS + 1, size, WIDTH), np.float32)
    return Batch(units, slopes, np.zeros((WIDTH, WIDTH), np.float32))


def initial_parameters() -> Singles:
    """Random weights that are always the same. Those of the last layer are zero, and so are the first outputs."""
    parameters = np.zeros((KINDS, LAYERS, WIDTH, WIDTH), np.float32)
    # Unlike numpy's newer generators, this one's numbers never change between releases.
    weights = np.random.RandomState(0).uniform(-1, 1, (LAYERS - 1, WIDTH, WIDTH)) / sqrt(WIDTH)
    parameters[LATEST, :-1] = parameters[AVERAGED, :-1] = weights
    return parameters


@subroutine
def _multiply(left: Singles, right: Singles, product: Singles, rows: int, is_transposed: bool) -> None:
    """Set some rows of `product` to those of left @ right, or of left.T @ right. `right` has a multiple of four."""
    for row in range(rows):
        total = product[row]
        for unit in range(WIDTH):
            total[unit] = 0
        for k in range(0, len(right), 4):
            if is_transposed:
                a, b, c, d = left[k, row], left[k + 1, row], left[k + 2, row], left[k + 3, row]
            else:
                a, b, c, d = left[row, k], left[row, k + 1], left[row, k + 2], left[row, k + 3]
            for unit in range(total.shape[0]):
                total[unit] += (a * right[k, unit] + b * right[k + 1, unit]) + (
                    c * right[k + 2, unit] + d * right[k + 3, unit]
                )


@subroutine
def evaluate(weights: Singles, batch: Batch, examples: int) -> None:
    """Work out all the units of the first few examples from their inputs."""
    for layer in range(LAYERS):
        inputs = batch.units[layer]
        for example in range(examples):
            if layer:
                for unit in range(WIDTH):
                    inputs[example, unit] = max(inputs[example, unit], np.float32(0))
            inputs[example, 0] = 1
        _multiply(inputs, weights[layer], batch.units[layer + 1], examples, False)


@subroutine
def learn(tuning: Tuning, parameters: Singles, batch: Batch, updates: int) -> None:
    """Carry the outputs' slopes back to the inputs, and move the weights. `updates` includes this one."""
    examples, square = batch.units.shape[1], batch.square
    for layer in range(LAYERS - 1, -1, -1):
        inputs, slopes = batch.units[layer], batch.slopes[layer]
        for row in range(WIDTH):
            for unit in range(WIDTH):
                square[unit, row] = parameters[LATEST, layer, row, unit]
        _multiply(batch.slopes[layer + 1], square, slopes, examples, False)
        for example in range(examples if layer else 0):
            for unit in range(WIDTH):
                slopes[example, unit] *= inputs[example, unit] > 0
            slopes[example, 0] = 0
        _multiply(inputs, batch.slopes[layer + 1], square, WIDTH, True)
        _descend(tuning, parameters, layer, square, updates)


@inlined
def _descend(tuning: Tuning, parameters: Singles, layer: int, gradient: Singles, updates: int) -> None:
    # Gains of 1 / updates at first make the moments unbiased.
    first_gain, second_gain = np.float32(max(1 / updates, _FIRST_GAIN)), np.float32(max(1 / updates, _SECOND_GAIN))
    average_gain = np.float32(max(1 / (1 + updates * tuning.young_average_share), tuning.pooled_average_gain))
    rate, decay = np.float32(tuning.pooled_rate), np.float32(tuning.pooled_weight_decay)
    for row in range(WIDTH):
        latest, averaged = parameters[LATEST, layer, row], parameters[AVERAGED, layer, row]
        first, second = parameters[FIRST_MOMENT, layer, row], parameters[SECOND_MOMENT, layer, row]
        for unit in range(len(latest)):
            # The small term keeps a dead unit's moments from becoming denormal, which is very slow.
            slope = gradient[row, unit] + np.float32(1e-12)
            first[unit] += (slope - first[unit]) * first_gain
            second[unit] += (slope * slope - second[unit]) * second_gain
            latest[unit] -= rate * (first[unit] / (np.sqrt(second[unit]) + np.float32(1e-6)) + decay * latest[unit])
            averaged[unit] += (latest[unit] - averaged[unit]) * average_gain
