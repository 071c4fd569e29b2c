"""Taking the seasons out, so that two series are not linked merely for sharing a rush hour.

A forecast may use earlier days only. Learning may use them all, so it fits harmonics to each type of day, and every
series gets the same ones: a linear relation between series then also holds between their residuals.
"""

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.calendar import Calendar

_MOST_HARMONICS = 24
_READINGS_PER_HARMONIC = 12
# Series are taken in blocks of about this many values, which bounds memory and the wait for Ctrl-C.
_BLOCK_VALUES = 2**18


def without_seasons(values: Floats, calendar: Calendar, slots: int) -> Floats:
    """Residuals of [steps, series]. With less than a cycle and a half of data, the values as they are."""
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
        left, spent = centred.copy(), 0
        for kind in np.unique(calendar.kind):
            rows = np.flatnonzero(calendar.kind == kind)
            terms = basis[:, : 1 + 2 * min(harmonics, len(rows) // _READINGS_PER_HARMONIC)]
            counts, sums = np.zeros((2, slots, block.shape[1]))
            np.add.at(counts, slot[rows], observed[rows].astype(float))
            np.add.at(sums, slot[rows], centred[rows])
            normal = (terms.T * counts.T[:, None, :]) @ terms + 1e-6 * np.eye(terms.shape[1])
            profile = terms @ np.linalg.solve(normal, (sums.T @ terms)[:, :, None])[:, :, 0].T
            left[rows] -= profile[slot[rows]] * observed[rows]
            spent += terms.shape[1]
        return left, spent

    def criterion(block: Floats, harmonics: int) -> Floats:
        (left, spent), counts = residuals(block, harmonics), np.isfinite(block).sum(axis=0)
        return np.asarray(counts * np.log((left**2).sum(axis=0) + 1e-300) + spent * np.log(len(values)))

    choices = np.unique(np.minimum([0, 1, 3, 6, 12, _MOST_HARMONICS], slots // 2))
    scores = np.hstack([[criterion(block, harmonics) for harmonics in choices] for block in blocks])
    # It takes two series with a season to make a false edge.
    wanted = int(np.sort(choices[np.argmin(scores, axis=0)])[-2:][0])
    return np.hstack([np.where(np.isfinite(block), residuals(block, wanted)[0], np.nan) for block in blocks])
