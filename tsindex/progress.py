"""Progress of long work. It is silent unless a front end, such as the CLI, installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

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
