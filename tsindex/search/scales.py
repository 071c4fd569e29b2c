"""What an index measures of its table: each channel's deviation, and the median spacing of its times."""

from typing import Any

import numpy as np

from tsindex.store.source import Readings

ENOUGH_STEPS = 100
_MOST_SPACINGS = 2**20


class Scales:
    """Accumulates over batches of rows, in which the parts of one series follow each other."""

    def __init__(self, channels: int) -> None:
        self._rows = 0
        self._mean, self._deviation = np.zeros(channels), np.zeros(channels)
        self._spacings, self._counts = np.empty(0), np.empty(0)
        self._last: tuple[str, Any] | None = None

    @property
    def enough(self) -> bool:
        return bool(self._counts.sum() >= ENOUGH_STEPS)

    @property
    def deviations(self) -> list[float]:
        return [deviation or 1.0 for deviation in self._deviation.tolist()]

    @property
    def spacing(self) -> float | None:
        if not len(self._counts):
            return None
        below = np.cumsum(self._counts)
        middle = np.searchsorted(below, [(below[-1] - 1) // 2, below[-1] // 2], "right")
        return float(self._spacings[middle].mean())

    def add(self, rows: Readings) -> None:
        if len(rows.times):
            self._add_values(rows)
            self._add_spacings(rows)

    def _add_values(self, rows: Readings) -> None:
        mean, deviation = np.empty_like(self._mean), np.empty_like(self._mean)
        for channel, column in enumerate(rows.values.T):
            # Centred on a reading, a constant channel is exactly zero; scaled, no square overflows.
            centred = column - column[0]
            size = max(centred.max(), -centred.min()) or 1.0
            centred /= size
            mean[channel], deviation[channel] = column[0] + centred.mean() * size, centred.std() * size
        self._rows += len(rows.times)
        share = len(rows.times) / self._rows
        within = np.hypot(self._deviation * np.sqrt(1 - share), deviation * np.sqrt(share))
        self._deviation = np.hypot(within, (mean - self._mean) * np.sqrt(share * (1 - share)))
        self._mean += (mean - self._mean) * share

    def _add_spacings(self, rows: Readings) -> None:
        filled = np.flatnonzero(np.diff(rows.offsets))
        keys, starts = [rows.ranges.keys[piece] for piece in filled.tolist()], rows.offsets[filled]
        last_key, last_time = self._last or (None, rows.times[0])
        self._last = keys[-1], rows.times[-1]
        opens_series = [key != before for key, before in zip(keys, [last_key, *keys], strict=False)]
        spacings, counts = np.unique(
            np.delete(np.diff(rows.times, prepend=last_time), starts[opens_series]), return_counts=True
        )
        spacings = np.concatenate([self._spacings, spacings])
        if len(self._spacings) > _MOST_SPACINGS:
            # Rounding to 16 bits bounds the memory that a huge table with irregular times takes.
            fraction, exponent = np.frexp(spacings)
            spacings = np.ldexp(np.round(fraction * 2**16), exponent - 16)
        self._spacings, which = np.unique(spacings, return_inverse=True)
        self._counts = np.bincount(which, np.concatenate([self._counts, counts])).astype(float)
