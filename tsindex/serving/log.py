"""What the worker reports. Every entry has the same fields, so that it can be text, a JSON object or a row of CSV."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple


class LogEntry(NamedTuple):
    """One thing that the worker did. A field that does not apply to the event is None.

    Attributes:
        time: When it ended.
        event: "started", "compiling", "refresh", "listening", "searches", "delivered", "error" or "stopped".
        message: The entry in words.
        kind: "index" or "model".
        name: The name of that index or model.
        outcome: How its refresh ended.
        seconds: How long the refresh took, or the searches together.
        lag_seconds: How long the oldest change had waited when the refresh ended.
        changes: The number of statements that waited for the refresh.
        rows: The rows of the index, or the readings that the model has seen, after the refresh.
        searches: The number of searches from SQL since the last such entry.
        error: What went wrong.
    """

    time: datetime
    event: str
    message: str
    kind: str | None = None
    name: str | None = None
    outcome: str | None = None
    seconds: float | None = None
    lag_seconds: float | None = None
    changes: int | None = None
    rows: int | None = None
    searches: int | None = None
    error: str | None = None


class Log:
    """Dates each entry and passes it to `write`, which several threads may call at once."""

    def __init__(self, write: Callable[[LogEntry], None]) -> None:
        self._write = write

    def __call__(self, event: str, message: str, **fields: Any) -> None:
        fields |= {name: round(value, 4) for name, value in fields.items() if isinstance(value, float)}
        self._write(LogEntry(datetime.now().astimezone(), event, message, **fields))

    def error(self, cause: str) -> None:
        self("error", f"error: {cause}", error=cause)
