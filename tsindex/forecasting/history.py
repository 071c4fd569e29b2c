"""The history of a model's forecasts, and the actual values beside them. sql/71_history.sql describes the tables.

History is most of what a model stores, so it is packed. Each series has a numbered *slot*, a row holds the forecasts of
several slots, and each value is a 16-bit code on a scale that fits that series in that run.
"""

import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import TYPE_CHECKING

import numpy as np

from tsindex.arrays import Floats, Ints
from tsindex.forecasting.buckets import Block
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.postgres.session import Session, fetcher, json_text
from tsindex.postgres.source import LATEST, array_literal

if TYPE_CHECKING:
    from tsindex.forecasting.planning import ChangedRanges

# These are part of the stored format, and the views repeat them. They make rows that fill a page four at a time and
# are just too short for TOAST, which would have to unpack a whole row for each value.
_SLOTS_PER_BLOCK = 14
_HORIZONS_PER_PART = 12
_SLOTS_PER_GROUP = 16 * _SLOTS_PER_BLOCK
_HIGHEST_CODE = 32_767
_NO_VALUE = -32_768

_BATCH_BLOCKS = 2_048
_REREAD_VALUES = 2**20

_fetch = fetcher("forecasting.history")


def _grid_id(model: StoredModel, fit: FitRecord) -> int:
    """Return a checksum of the model's buckets. If it changes, a step means another time or holds another quantity."""
    grid = model.grid(fit)
    times = grid.instants(grid.labels(grid.number(0) + np.array([0, 1, 2, 3, 5, 7, 200, 500]))).tolist()
    quantity = model.aggregate or "mean", model.target if model.series else None
    return zlib.crc32(json.dumps([grid.time_type.is_clock, times, *quantity]).encode()) >> 1


def pack(columns: Floats) -> tuple[Floats, Floats]:
    """Encode forecasts, given as [series, horizon, (mean, sd, lower, upper, median)].

    Returns:
        The base of each series, and its codes: two exponents, followed by the five values of each horizon. A value is
        `base + (code + 32767) * 2 ** exponent`. An sd has no base and the second exponent. Whole numbers stay exact
        unless they are more than 65,000 apart.
    """
    is_sd, values = np.arange(5) == 1, np.where(np.isfinite(columns), columns, np.nan)
    others = values[:, :, ~is_sd]
    low, high = (np.nan_to_num(extreme.reduce(others, axis=(1, 2))) for extreme in (np.fmin, np.fmax))
    largest_sd = np.nan_to_num(np.fmax.reduce(values[:, :, 1], axis=1))
    # The base is rounded down to a whole unit, which can take one code. No unit is finer than the values themselves.
    spans = np.stack([high / 2 - low / 2, largest_sd / 2], axis=1) / (_HIGHEST_CODE - 1)
    spans[:, 0] = np.maximum(spans[:, 0], np.spacing(np.abs(low)))
    exponents = np.frexp(np.maximum(spans, 1e-300))[1]
    units = np.ldexp(1.0, exponents)
    bases = np.floor(low / units[:, 0]) * units[:, 0]
    scaled = (values - np.where(is_sd, 0, bases[:, None, None])) / units[:, None, is_sd.astype(int)]
    codes = np.nan_to_num(np.round(scaled) - _HIGHEST_CODE, nan=_NO_VALUE)
    return bases, np.hstack([exponents, codes.reshape(len(codes), -1)])


def add_run(
    session: Session, model: StoredModel, fit: FitRecord, first_step: int, series: list[str], columns: Sequence[Floats]
) -> int:
    """Store a forecast run, delete those that have expired, and return the run's id.

    `columns` holds the mean, sd, lower, upper and median of `series` from `first_step` on, each as [series, horizon].
    """
    grid, grid_id, horizon = model.grid(fit), _grid_id(model, fit), model.horizon
    ((run,),) = _fetch(session, "start_run", model.id, grid_id, first_step, horizon)
    _fetch(session, "expire_runs", model.id, run, first_step)
    slots = _slots_of(session, model, series)
    used = int(slots.max(initial=0)) + 1
    instants = array_literal(grid.instants(grid.labels(first_step + np.arange(horizon))))
    groups = -(-used // _SLOTS_PER_GROUP)
    _fetch(session, "add_times", model.id, grid_id, first_step, instants, grid.time_type.is_clock, groups)

    for part, first in enumerate(range(0, horizon if series else 0, _HORIZONS_PER_PART)):
        own = np.stack([column[:, first : first + _HORIZONS_PER_PART] for column in columns], axis=2)
        packed_bases, packed_codes = pack(own)
        bases, codes = np.full(used, np.nan), np.zeros((used, packed_codes.shape[1]))
        bases[slots], codes[slots] = packed_bases, packed_codes
        for low in range(0, used, _BATCH_BLOCKS * _SLOTS_PER_BLOCK):
            batch = slice(low, low + _BATCH_BLOCKS * _SLOTS_PER_BLOCK)
            arrays = session.floats(bases[batch]), session.floats(codes[batch].ravel())
            _fetch(session, "add_blocks", run, part, own.shape[1], low // _SLOTS_PER_BLOCK, *arrays)
    return int(run)


def carry_over(session: Session, old: StoredModel, renamed: StoredModel, fit: FitRecord) -> None:
    """Let the runs of a target stay beside their actual values once it has been renamed."""
    if (before := _grid_id(old, fit)) != (after := _grid_id(renamed, fit)):
        _fetch(session, "carry_over", old.id, before, after)


def _read_slots(session: Session, model: StoredModel) -> dict[str, int]:
    return dict(json.loads(_fetch(session, "read_slots", model.id)[0][0] or "{}"))


def _slots_of(session: Session, model: StoredModel, series: list[str]) -> Ints:
    """Return the slot of each series. A new one gets the lowest that is free."""
    slots = _read_slots(session, model)
    if new := [name for name in series if name not in slots]:
        taken = set(slots.values())
        added = dict(zip(new, islice((slot for slot in count() if slot not in taken), len(new)), strict=True))
        _fetch(session, "add_slots", model.id, json_text(added))
        slots |= added
    return np.array([slots[name] for name in series], np.int64)


class Actuals:
    """Keeps the actual values equal to the table's buckets, at each step for which a forecast is stored."""

    def __init__(self, session: Session, model: StoredModel, fit: FitRecord) -> None:
        self._session, self._model, self._fit, self._grid_id = session, model, fit, _grid_id(model, fit)

    def recorded(self, blocks: Iterator[Block], start: int, targets_of: Callable[[Block], Floats]) -> Iterator[Block]:
        """Pass on blocks that are all that the table has from step `start` on, and store their values."""
        stored = self._stored_steps(start, LATEST)
        for block in blocks:
            if block.first > start:
                self._clear(start, block.first)
            if len(steps := stored[(block.first <= stored) & (stored < block.stop)]):
                self._store(steps, targets_of(block)[steps - block.first])
            start = block.stop
            yield block
        self._clear(start, LATEST)

    def _clear(self, start: int, stop: int) -> None:
        _fetch(self._session, "clear_actuals", self._model.id, self._grid_id, start, stop)

    def reread(self, changes: "ChangedRanges", stop: int) -> None:
        """Follow the changes to the steps before `stop`, which the model does not read again, as after a purge."""
        from tsindex.forecasting import adaptive, sums

        first, last = changes.steps(self._model.grid(self._fit))
        if not (first < stop).any():
            return
        stored = self._stored_steps(int(first.min()), stop)
        # A step lies in some range if more ranges have begun than have ended by then.
        steps = stored[np.searchsorted(np.sort(first), stored, "right") > np.searchsorted(np.sort(last), stored)]
        reader, settings = self._model.reader(self._session, self._fit), adaptive.Settings.from_json(self._fit.options)
        while len(steps):
            near = steps[steps < steps[0] + max(1, _REREAD_VALUES // max(1, len(self._fit.series)))]
            values = sums.read_targets(reader, int(near[0]), int(near[-1]) + 1, settings)
            self._store(near, values[near - near[0]])
            steps = steps[len(near) :]

    def _stored_steps(self, start: int, stop: int) -> Ints:
        rows = _fetch(self._session, "stored_steps", self._model.id, self._grid_id, start, stop)
        return np.array([step for (step,) in rows], np.int64)

    def _store(self, steps: Ints, values: Floats) -> None:
        if not (slots := _read_slots(self._session, self._model)):
            return
        names = list(self._fit.series)
        if self._model.totals:
            from tsindex.forecasting.adaptive import Network

            network = Network(names, totals=self._model.totals)
            names, values = list(network.names), network.with_totals(values)
        own = np.array([slots.get(name, -1) for name in names], np.int64)
        by_slot = np.full((len(steps), max(slots.values()) + 1), np.nan)
        by_slot[:, own[own >= 0]] = values[:, own >= 0]
        arguments = array_literal(steps), by_slot.shape[1], self._session.floats(by_slot.ravel())
        _fetch(self._session, "store_actuals", self._model.id, self._grid_id, *arguments)


def delete_series(session: Session, model: StoredModel, series: list[str]) -> None:
    """Overwrite the forecasts and actual values of some series, and free their slots."""
    if slots := [slot for (slot,) in _fetch(session, "free_slots", model.id, json_text(series))]:
        _fetch(session, "erase_slots", model.id, array_literal(np.array(slots)))
