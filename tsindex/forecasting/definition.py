"""What follows from a stored model without its state: its buckets, its readings, and whether its fit can be used."""

from tsindex.errors import TsindexError
from tsindex.forecasting.buckets.grid import Grid, Step, grid_of
from tsindex.forecasting.buckets.reading import Reader
from tsindex.forecasting.buckets.zones import DAY
from tsindex.postgres.models import Progress, StoredModel
from tsindex.postgres.session import Session

STATE_VERSION = 1
# The default replay window, with a clock and without.
_REPLAY_DAYS = 30
_REPLAY_STEPS = 10_000


def grid_for(model: StoredModel, progress: Progress) -> Grid:
    return grid_of(model.source.time_type.kind, Step(progress.step_ticks, progress.step_months), model.timezone)


def reader_for(session: Session, model: StoredModel, grid: Grid, series: list[str]) -> Reader:
    return Reader(session, model.source, grid, series if model.series else [""], len(model.target), model.aggregate)


def window_ticks(model: StoredModel, grid: Grid) -> float:
    return model.replay or (_REPLAY_DAYS * DAY if grid.time_type.is_clock else _REPLAY_STEPS * grid.step.ticks)


def layout_of(model: StoredModel) -> str:
    return " ".join([str(STATE_VERSION), model.source.time_type.kind, *model.source.key_type.kinds])


def can_resume(model: StoredModel, progress: Progress) -> bool:
    """False once the key or time column holds another kind of value, so that the stored names and steps mean nothing.

    A state of another version is refused: fitting afresh would lose what was learned from rows since purged.
    """
    stored = progress.layout.partition(" ")[0]
    if stored != str(STATE_VERSION):
        raise TsindexError(
            f'model "{model.name}" has a state of version {stored}, and this package reads version {STATE_VERSION}',
            "use the release that fitted it, or rebuild the model",
        )
    return progress.layout == layout_of(model)


def fitted(model: StoredModel) -> Progress | None:
    """The model's progress, or None if it has no readings to forecast from."""
    progress = model.progress
    if model.refreshed_at is None or (progress and not can_resume(model, progress)):
        raise TsindexError(f'model "{model.name}" has not been fitted yet', "run `tsindex refresh`, or model.refresh()")
    return progress if progress and progress.origin is not None else None
