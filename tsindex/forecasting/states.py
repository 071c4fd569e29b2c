"""Getting a model's state: from memory, from the local cache, or else from a checkpoint and the journal."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from tsindex.forecasting import state_file
from tsindex.forecasting.buckets.reading import Block
from tsindex.forecasting.definition import fitted, grid_for
from tsindex.forecasting.fit import Fit
from tsindex.postgres import models
from tsindex.postgres.history import History
from tsindex.postgres.models import Progress, StoredModel
from tsindex.postgres.session import Session
from tsindex.postgres.source import EARLIEST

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
    if fit := _recall(model, progress, stop):
        return fit, False
    fit = Fit(model, progress, grid_for(model, progress))
    loaded = state_file.load(model.id, f"{progress.version}.{stop}", fit.arrays().values())
    if loaded:
        return fit, False
    if loaded is not None:  # A damaged file has spoiled the arrays.
        fit = Fit(model, progress, fit.grid)
    history = History(session, model.id)
    history.load_checkpoint(stop, fit.arrays())
    start = EARLIEST if fit.stop is None else fit.stop
    for block in _merged(history, start, stop, len(progress.series)):
        fit.feed(block.between(start, stop))
    return fit, fit.stop is not None


def _recall(model: StoredModel, progress: Progress, stop: int) -> Fit | None:
    """The state in memory if it is the wanted one, with a row for any new series. Any other is let go."""
    version, fit = _remembered.pop(model.id, (None, None))
    if fit is None or version != progress.version or fit.stop != stop:
        return None
    if len(fit.network.series) < len(progress.series):
        known = fit.arrays()
        fit = Fit(model, progress, fit.grid)
        for name, array in fit.arrays().items():
            array[: len(known[name])] = known[name]
    fit.set_events(progress.events)
    return fit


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
