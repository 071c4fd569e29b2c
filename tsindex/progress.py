"""Progress of long work. It is silent unless the command line, or a caller of `show_progress`, installs a display."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

# The label of the tasks that compile kernels. A worker without a terminal logs these, and no others.
COMPILING = "compiling kernels, this once"

_BAR_DELAY = 0.3  # A task gets a progress bar after this many seconds.

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(label: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Begin a piece of work. The caller reports each amount done to the function that this yields."""
    display = _display.get()
    return display(label, total) if display else nullcontext(lambda amount: None)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def show_progress() -> AbstractContextManager[None]:
    """Show bars for the long work within a `with` block, such as discords, motifs, builds and loads.

    They go to standard error if that is a terminal. A notebook shows them if it has ipywidgets.
    """
    return shown_by(_ProgressBars().task)


@cache
def _has_widgets() -> bool:
    """Whether a notebook can draw bars. If not, this warns once, where rich would at every redrawing."""
    found = find_spec("ipywidgets") is not None
    if not found:
        warnings.warn("install ipywidgets to see progress in a notebook", stacklevel=1)
    return found


class _ProgressBars:
    """Shows a bar for each task that turns out to be long. If all are quick, rich is never imported."""

    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._lock = threading.Lock()

    @contextmanager
    def task(self, label: str, total: float | None) -> Iterator[Advance]:
        done = 0.0
        bar: TaskID | None = None

        def show() -> None:
            nonlocal bar
            with self._lock:
                bar = self._shown().add_task(label, total=total, completed=int(done))

        def advance(amount: float) -> None:
            nonlocal done
            done += amount
            if bar is not None and self._bars:
                self._bars.update(bar, completed=done)

        timer = threading.Timer(_BAR_DELAY, show)
        timer.start()
        try:
            yield advance
        finally:
            timer.cancel()
            timer.join()
            with self._lock:
                if bar is not None and self._bars:
                    self._bars.remove_task(bar)
                    if not self._bars.tasks:
                        self._bars.stop()
                        self._bars = None

    def _shown(self) -> "Progress":
        if self._bars is None:
            from rich import console, progress

            output = console.Console(stderr=True)
            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                *progress.Progress.get_default_columns()[1:],
                console=output,
                disable=output.is_jupyter and not _has_widgets(),
                transient=True,
                redirect_stdout=False,
            )
            self._bars.start()
        return self._bars
