"""Getting a model's state: from memory, from the local cache, or else from a checkpoint and the journal."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from tsindex.buckets.reading import Block
from tsindex.models import state_file
from tsindex.models.definition import fitted, grid_for
from tsindex.models.fit import Fit
from tsindex.store import models
from tsindex.store.history import History
from tsindex.store.models import Progress, StoredModel
from tsindex.store.session import Session
from tsindex.store.source import EARLIEST

_MOST_REMEMBERED = 16
_MERGED_VALUES = 2**18

# By model. A state is taken out while in use, so threads never share one and a failure leaves none half advanced.
# Versions are random, so a state that was rolled back matches nothing.
_remembered: OrderedDict[str, tuple[str, Fit]] = OrderedDict()


def remember(model: str, version: str, fit: Fit) -> None:
    _remembered[model] = version, fit
    with suppress(KeyError):
        while len(_remembered) > _MOST_REMEMBERED:
            _remembered.popitem(last=False)


def is_remembered(model: str) -> bool:
    return model in _remembered


def leave_for_next_process(model: str, version: str, fit: Fit) -> None:
    """A job that cron starts afresh each time is spared a checkpoint and its replay."""
    state_file.save(model, f"{version}.{fit.stop}", fit.arrays().values())


def restore(session: Session, model: StoredModel, progress: Progress, stop: int) -> tuple[Fit, bool]:
    """The state after the steps before `stop`, for the series and events of `progress`, and whether it was replayed."""
    version, fit = _remembered.pop(model.id, (None, None))
    if fit and version == progress.version and fit.stop == stop:
        if len(fit.network.series) < len(progress.series):
            fewer, fit = fit.arrays(), Fit(model, progress, fit.grid)
            for name, array in fit.arrays().items():
                array[: len(fewer[name])] = fewer[name]
        fit.know(progress.events)
        return fit, False
    del fit
    restored, history = Fit(model, progress, grid_for(model, progress)), History(session, model.id)
    loaded = state_file.load(model.id, f"{progress.version}.{stop}", restored.arrays().values())
    if loaded:
        return restored, False
    if loaded is not None:
        restored = Fit(model, progress, restored.grid)
    history.load_checkpoint(stop, restored.arrays())
    start = EARLIEST if restored.stop is None else restored.stop
    for block in _merged(history, start, stop, len(progress.series)):
        restored.feed(block.between(start, stop))
    return restored, restored.stop is not None


def _merged(history: History, start: int, stop: int, series: int) -> Iterator[Block]:
    """The journal in blocks worth feeding, with no readings for series that came later."""
    held: list[Block] = []
    for first, buckets in history.journal(start, stop):
        if held and (first != held[-1].stop or (first - held[0].first) * series > _MERGED_VALUES):
            yield Block(held[0].first, np.concatenate([block.values for block in held]))
            held = []
        if buckets.shape[1] < series:
            buckets = np.pad(buckets, ((0, 0), (0, series - buckets.shape[1]), (0, 0)), constant_values=np.nan)
        held.append(Block(first, buckets))
    if held:
        yield Block(held[0].first, np.concatenate([block.values for block in held]))


@contextmanager
def latest(session: Session, name: str) -> Iterator[tuple[StoredModel, Fit | None]]:
    """A model and its state as of its last refresh. This only reads."""
    while (found := _latest_if_undisturbed(session, name)) is None:
        pass
    model, fit = found
    try:
        yield model, fit
    finally:
        if fit and model.progress:
            remember(model.id, model.progress.version, fit)


def _latest_if_undisturbed(session: Session, name: str) -> tuple[StoredModel, Fit | None] | None:
    """In a caller's READ COMMITTED transaction, a refresh may come between these statements."""
    with session.transaction(snapshot=True):
        model = models.read(session, name)
        progress = fitted(model)
        if progress is None or progress.origin is None:
            return model, None
        try:
            fit, _ = restore(session, model, progress, progress.origin + 1)
        except (ValueError, KeyError):
            if models.version(session, model.id) == progress.version:
                raise
            return None
        return (model, fit) if models.version(session, model.id) == progress.version else None
