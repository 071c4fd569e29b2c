"""What an index measures of its table: each channel's deviation, and the median spacing of its times."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.postgres.source import Readings

_ENOUGH_STEPS = 100
_MOST_SPACINGS = 2**20


class Scales(NamedTuple):
    """Of a batch of rows, in which the parts of one series follow each other. Batches join in the same order."""

    rows: int
    mean: Floats
    deviation: Floats
    spacings: NDArray[Any]
    counts: NDArray[Any]
    first: tuple[str, Any] = ("", 0)
    last: tuple[str, Any] = ("", 0)

    @classmethod
    def none(cls, channels: int) -> Self:
        return cls(0, np.zeros(channels), np.zeros(channels), np.empty(0), np.empty(0))

    @classmethod
    def of(cls, rows: Readings) -> Self:
        scales, times = cls.none(rows.values.shape[1]), rows.times
        if not len(times):
            return scales
        for channel, column in enumerate(rows.values.T):
            # Centred on a reading, a constant channel is exactly zero; scaled, no square overflows.
            centred = column - column[0]
            size = max(centred.max(), -centred.min()) or 1.0
            centred /= size
            scales.mean[channel], scales.deviation[channel] = column[0] + centred.mean() * size, centred.std() * size
        filled = np.flatnonzero(np.diff(rows.offsets))
        keys = rows.ranges.take(filled).keys
        opens_series = [key != before for key, before in zip(keys[1:], keys, strict=False)]
        steps = np.delete(np.diff(times), rows.offsets[filled[1:][opens_series]] - 1)
        spacings, counts = np.unique(steps, return_counts=True)
        return scales._replace(
            rows=len(times), spacings=spacings, counts=counts, first=(keys[0], times[0]), last=(keys[-1], times[-1])
        )

    def joined(self, later: "Scales") -> "Scales":
        if not (self.rows and later.rows):
            return self if self.rows else later
        rows = self.rows + later.rows
        share, shift = later.rows / rows, later.mean - self.mean
        within = np.hypot(self.deviation * np.sqrt(1 - share), later.deviation * np.sqrt(share))
        deviation = np.hypot(within, shift * np.sqrt(share * (1 - share)))
        between = [later.first[1] - self.last[1]] if later.first[0] == self.last[0] else []
        spacings = np.concatenate([self.spacings, later.spacings, between])
        if len(self.spacings) > _MOST_SPACINGS:
            # Rounding to 16 bits bounds the memory that a huge table with irregular times takes.
            fraction, exponent = np.frexp(spacings)
            spacings = np.ldexp(np.round(fraction * 2**16), exponent - 16)
        spacings, which = np.unique(spacings, return_inverse=True)
        counts = np.bincount(which, np.concatenate([self.counts, later.counts, np.ones(len(between))]))
        return Scales(rows, self.mean + shift * share, deviation, spacings, counts, self.first, later.last)

    @property
    def enough(self) -> bool:
        return bool(self.counts.sum() >= _ENOUGH_STEPS)

    @property
    def deviations(self) -> list[float]:
        return [deviation or 1.0 for deviation in self.deviation.tolist()]

    @property
    def spacing(self) -> float | None:
        if not len(self.counts):
            return None
        below = np.cumsum(self.counts)
        middle = np.searchsorted(below, [(below[-1] - 1) // 2, below[-1] // 2], "right")
        return float(self.spacings[middle].mean())
