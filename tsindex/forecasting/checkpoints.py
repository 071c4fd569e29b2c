"""Storing a model's state, so that any process can recover it as of any step in the replay window.

A checkpoint is the whole state before some step. The journal holds the buckets that the model has seen since its oldest
checkpoint. The state at any step is therefore the latest checkpoint before it, fed with the journal from there. A
process also keeps the latest state in its cache, which spares a running worker both.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.errors import AccessError
from tsindex.forecasting import catalog
from tsindex.forecasting.buckets import EXTRA_CHANNELS, Block
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.state import ModelState
from tsindex.postgres.session import Host, Session, query
from tsindex.postgres.source import EARLIEST, LATEST, array_literal

# Writing a checkpoint costs about as much as feeding this many steps.
CHECKPOINT_STEPS = 32
_SPACINGS = (CHECKPOINT_STEPS, 512, 8_192, 131_072)
# A job that starts afresh each time replays from the latest checkpoint on every run, so it keeps them closer together.
_CLOSE_SPACING = 8
# Larger parts cost the client four times as much to send, because each needs fresh memory.
_PART_BYTES = 2**21
# A late reading rewrites the journal entry that holds it, so entries are small: a few values a series, or one page.
_ENTRY_VALUES_PER_SERIES = 8
_LEAST_ENTRY_BYTES = 8_000
_REPLAYED_BLOCK_VALUES = 2**18


def wanted_steps(origin: int, replay_from: int, window_steps: float, *, close: bool) -> list[int]:
    """Choose where checkpoints should stand: at the start of the replay window, and more densely towards the origin.

    The steps are round numbers, so a checkpoint that is written once stays wanted for a long time.
    """
    offered = (_CLOSE_SPACING, *_SPACINGS) if close else _SPACINGS
    spacings = [spacing for spacing in offered if spacing < window_steps / 2]
    spacings.append(int(min(max(window_steps, CHECKPOINT_STEPS), 2**40)))
    steps = {(origin // spacing - back) * spacing for spacing in spacings for back in (0, 1)}
    return [replay_from, *sorted(step for step in steps if step > replay_from)]


@dataclass(frozen=True)
class _ModelTable:
    session: Session
    model: StoredModel

    def _fetch(self, title: str, *params: Any) -> list[tuple[Any, ...]]:
        return self.session.fetch(query(f"forecasting.checkpoints.{title}"), self.model.id, *params)


class Journal(_ModelTable):
    """The buckets that a model has seen, in entries of consecutive steps."""

    def entries(self, start: int, stop: int) -> Iterator[Block]:
        """Yield each whole entry that overlaps the steps from `start` to `stop`, with the series that it had then."""
        while start < stop and (rows := self._fetch("read_journal", start, stop)):
            for first, start, series, buckets in rows:
                values = np.frombuffer(buckets, "<f8").reshape(start - first, series, -1)
                # A sum of format 1 lacks its last channel, the net ones. A blank bucket must stay blank in it.
                if self.model.aggregate == "sum" and values.shape[2] == len(self.model.predictors) + EXTRA_CHANNELS:
                    values = np.dstack([values, 0 * values[:, :, 0]])
                yield Block(first, values)

    def blocks(self, start: int, stop: int, series: int) -> Iterator[Block]:
        """Yield the buckets from `start` to `stop` in blocks that are large enough to feed efficiently."""
        parts: list[Block] = []
        for entry in self.entries(start, stop):
            is_full = parts and (entry.first - parts[0].first) * series > _REPLAYED_BLOCK_VALUES
            if parts and (entry.first != parts[-1].stop or is_full):
                yield _joined(parts)
                parts = []
            parts.append(entry.between(start, stop).widened(series))
        if parts:
            yield _joined(parts)

    def first_step(self) -> int | None:
        first: int | None = self._fetch("first_in_journal")[0][0]
        return first

    def append(self, block: Block) -> None:
        _, series, channels = block.values.shape
        entry_steps = max(1, _ENTRY_VALUES_PER_SERIES // channels, _LEAST_ENTRY_BYTES // (8 * series * channels))
        self._fetch("append_to_journal", block.first, block.stop, entry_steps, series, _packed(block.values))

    def replace(self, entry: Block) -> None:
        """Give new contents to the entry that has the same steps."""
        self._fetch("replace_in_journal", entry.stop, entry.values.shape[1], _packed(entry.values))

    def overwrite(self, start: int, block: Block) -> bool:
        """Record that `block` is all there is from `start` to its end. Return whether any reading has vanished.

        Only the entries that differ are written, so one late reading costs one entry.
        """
        entries = list(self.entries(start, block.stop))
        if entries:
            begins_alike = entries[0].first == block.first or entries[0].first < start == block.first
            if not begins_alike or any(one.stop != other.first for one, other in pairwise(entries)):
                self.delete_from(start)
                self.append(block)
                return True
        has_vanished = False
        for entry in entries:
            old = entry.widened(block.values.shape[1]).values
            new, part = old.copy(), block.between(entry.first, entry.stop)
            new[part.numbers - entry.first] = part.values
            if not np.array_equal(old, new, equal_nan=True):
                self.replace(Block(entry.first, new))
                has_vanished |= bool((np.isnan(new) & ~np.isnan(old)).any())
        if not entries or entries[-1].stop < block.stop:
            self.append(block.between(entries[-1].stop, block.stop) if entries else block)
        return has_vanished

    def delete_from(self, step: int) -> None:
        self._fetch("delete_journal_from", step)

    def delete_before(self, step: int) -> None:
        self._fetch("delete_journal_before", step)


class Checkpoints(_ModelTable):
    """A model's checkpoints. Each is known by its `stop`, the first step that it has not seen."""

    def stops(self) -> list[int]:
        return [stop for (stop,) in self._fetch("stops")]

    def load(self, fit: FitRecord, latest_stop: int) -> ModelState:
        """Return the last checkpoint up to `latest_stop`, or a state that has seen nothing if there is none.

        A series that joined after the checkpoint keeps its initial row.
        """
        state = ModelState(self.model, fit)
        arrays = state.arrays()
        if fit.stale_after is not None:
            latest_stop = min(latest_stop, fit.stale_after)
        # Large parts are fetched one by one, so that each is read into the memory that the last has just left.
        for stop, name, offset, part in self._fetch("read_small_parts", latest_stop, _PART_BYTES // 4):
            if part is None:
                ((part,),) = self._fetch("read_part", stop, name, offset)
            _bytes_of(arrays[name])[offset : offset + len(part)] = np.frombuffer(part, np.uint8)
        return state

    def restore(self, fit: FitRecord, stop: int) -> ModelState:
        """Return the state after the steps before `stop`."""
        state = self.load(fit, stop)
        self.replay(state, stop)
        return state

    def replay(self, state: ModelState, stop: int) -> None:
        """Feed `state` from the journal, up to `stop`."""
        start = EARLIEST if state.stop is None else state.stop
        for block in Journal(self.session, self.model).blocks(start, stop, len(state.network.series)):
            state.feed(block)

    def save(self, state: ModelState) -> None:
        """Store a state, in place of any checkpoint at the same step."""
        assert state.stop is not None
        self.delete_between(state.stop, state.stop)
        for name, array in state.arrays().items():
            for offset in range(0, array.nbytes, _PART_BYTES):
                self._fetch("add_part", state.stop, name, offset, _bytes_of(array)[offset:][:_PART_BYTES].tobytes())

    def start_again_from(self, state: ModelState) -> None:
        """Replace the journal and every checkpoint by one of this state."""
        Journal(self.session, self.model).delete_from(EARLIEST)
        self.delete_after(EARLIEST)
        self.save(state)

    def delete_between(self, first_stop: int, last_stop: int) -> None:
        self._fetch("delete_between", first_stop, last_stop)

    def delete_after(self, step: int) -> None:
        """Delete the checkpoints that have seen `step`."""
        self.delete_between(step + 1, LATEST)

    def prune(self, wanted: list[int]) -> None:
        """Keep only the checkpoints that restore the `wanted` steps, and the journal since the oldest of them."""
        self._fetch("prune", array_literal(np.sort(wanted)))


def _joined(parts: list[Block]) -> Block:
    return Block(parts[0].first, np.concatenate([part.values for part in parts]))


def _packed(values: Floats) -> bytes:
    return values.astype("<f8").tobytes()


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def cache_state(host: Host, model: StoredModel, version: str, state: ModelState) -> None:
    """Keep a model's latest state. It has no size in the cache's budget, because every refresh will need it."""
    host.cache.put(model.id, f"{model.id}.state", (version, state))


def take_cached_state(host: Host, model: StoredModel, fit: FitRecord, stop: int) -> ModelState | None:
    """Take the model's state out of the cache, and return it if it is that of `fit` just before `stop`.

    While it is out, no other thread can share it, and a failure cannot leave it half advanced. Versions are random, so
    a state whose transaction was rolled back matches nothing.
    """
    state: ModelState | None
    version, state = host.cache.take(f"{model.id}.state") or (None, None)
    if state is None or version != fit.version or state.stop != stop:
        return None
    if len(state.network.series) < len(fit.series):
        smaller, state = state, ModelState(model, fit)
        state.take_over(smaller, list(smaller.network.series))
    state.follow(model, fit)
    return state


@contextmanager
def latest_state(host: Host, session: Session, name: str) -> Iterator[tuple[StoredModel, ModelState | None]]:
    """Lend a model's state as of its last refresh, or None if it has no readings. Nothing is written."""
    while (found := _read_latest_state(host, session, name)) is None:
        pass
    model, state = found
    try:
        yield model, state
    finally:
        if state and model.fit:
            cache_state(host, model, model.fit.version, state)


def _read_latest_state(host: Host, session: Session, name: str) -> tuple[StoredModel, ModelState | None] | None:
    """Return None if a refresh committed between these statements, as it can in a READ COMMITTED transaction."""
    with session.transaction(snapshot=True):
        model = catalog.read_model(session, name).as_fitted
        fit = model.fit_with_readings()
        if fit is None or fit.origin is None:
            return model, None
        stop = fit.origin + 1
        try:
            state = take_cached_state(host, model, fit, stop) or Checkpoints(session, model).restore(fit, stop)
        except (ValueError, KeyError):
            if catalog.is_still_current(session, model, fit):
                raise
            return None
        if not catalog.is_still_current(session, model, fit):
            return None
        if state.stop != stop:
            hint = "alter the model to do without that column, if need be, and refresh it"
            raise AccessError(f'the state of model "{name}" holds a column that this role may not read', hint)
        return model, state
