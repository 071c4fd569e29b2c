"""One way to run statements, whether through psycopg, an event loop or PL/Python.

Statements use PostgreSQL's own `$1` placeholders, so the same text serves all three and a percent sign in a name
needs no escaping.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from tsindex import errors, workers
from tsindex.cache import Cache
from tsindex.workers import Item, Result

if TYPE_CHECKING:
    import psycopg
    from numpy.typing import NDArray

_ERRORS: dict[str, type[errors.TsindexError]] = {
    "22": errors.InputError,
    "23": errors.InputError,
    "54": errors.LimitError,
    "0A000": errors.InputError,
    "3F000": errors.NotFoundError,
    "42501": errors.AccessError,
    "42602": errors.InputError,
    "42703": errors.NotFoundError,
    "42704": errors.NotFoundError,
    "42710": errors.AlreadyExistsError,
    "42804": errors.InputError,
    "42809": errors.InputError,
    "42P01": errors.NotFoundError,
    "42P07": errors.AlreadyExistsError,
    "55000": errors.TsindexError,
}
# Python computes between the statements of a transaction, sometimes for minutes.
_NO_TRANSACTION_TIMEOUTS = {"idle_in_transaction_session_timeout": "0", "transaction_timeout": "0"}


class Session(ABC):
    """A connection to the database, as every feature sees it."""

    @abstractmethod
    def fetch(self, statement: str, *params: Any) -> list[tuple[Any, ...]]:
        """Run one statement, whose placeholders carry casts, and return its rows, if it has any."""

    @abstractmethod
    def transaction(self, *, snapshot: bool = False) -> AbstractContextManager[object]:
        """Begin a transaction, or a savepoint inside one that is already open.

        A `snapshot` transaction is a REPEATABLE READ one for reading. Any other is upkeep, such as a refresh or a load,
        to which the server's default `statement_timeout` does not apply. A savepoint keeps the caller's settings.
        """

    def _set_up_transaction(self, snapshot: bool) -> None:
        """Give a transaction that has just begun the settings that `transaction` describes."""
        self.fetch(f"SET TRANSACTION ISOLATION LEVEL {'REPEATABLE READ' if snapshot else 'READ COMMITTED'}")
        lifted = _NO_TRANSACTION_TIMEOUTS | ({} if snapshot else {"statement_timeout": "0"})
        self.fetch(query("session.set_timeouts"), json.dumps(lifted), True)

    def timeouts(self, **settings: str) -> AbstractContextManager[object]:
        """Replace the server's default timeouts, where possible, for statements that cannot run in a transaction."""
        return nullcontext()

    def guarded(self) -> AbstractContextManager[object]:
        """Put a savepoint around a statement that may fail, if its failure would abort a transaction."""
        return nullcontext() if self.autocommit else self.transaction()

    @property
    def autocommit(self) -> bool:
        """Whether a statement run now would commit by itself."""
        return False

    @property
    def connection(self) -> "psycopg.Connection[Any]":
        """The driver's connection, for COPY."""
        raise errors.InputError("this call needs a synchronous psycopg connection", "use tsindex.connect(url)")

    def value(self, statement: str, *params: Any) -> Any:
        """Run a statement, and return the first column of its first row, or None."""
        rows = self.fetch(statement, *params)
        return rows[0][0] if rows else None

    def expect(self, statement: str, param: str, text: str) -> Callable[[], bool] | None:
        """Start a statement without waiting for it, or return None if this session cannot.

        The result waits for the statement, and says whether it succeeded with `text` as its value. Call that before
        any other use of the session.
        """
        return None

    def floats(self, values: "NDArray[Any]") -> object:
        """Convert a flat array to a parameter of type `float8[]`."""
        return values.tolist()

    def poll(self) -> None:  # noqa: B027
        """Raise an error if the work has been cancelled. Long computations call this often."""


class Host(ABC):
    """What an index or a model needs of the database handle that it came from.

    `url` is set when other connections can be opened as the same role, for work on other threads or machines.
    """

    cache: Cache
    threads: int = 1
    url: str | None = None
    cluster: workers.Cluster | None = None

    @abstractmethod
    def session(self) -> AbstractContextManager[Session]: ...

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Apply a function to items in order, on the cluster or else on threads. Both must pickle."""
        if self.cluster:
            return self.cluster.map(function, items)
        return workers.on_threads(self.threads, function, items)


def server_error(sqlstate: str | None, message: str, hint: str | None) -> errors.TsindexError:
    """Convert an error that PostgreSQL reported to the class for its SQLSTATE."""
    state = sqlstate or errors.ServerError.sqlstate
    if state in ("3F000", "42P01", "42883") and re.search(r'(schema "|relation "|function )tsindex[".]', message):
        # Only a missing schema shows for sure that tsindex is absent. An older format lacks some of its objects.
        or_is_old = "" if state == "3F000" else ", or has an older format than this package"
        message = f"tsindex is not installed in this database{or_is_old}"
        hint = "run `tsindex install`, or db.install()"
    elif state == "42501" and message.endswith("schema tsindex") and not hint:
        hint = "its owner can GRANT USAGE ON SCHEMA tsindex to this role"
    elif state == "42501" and " _" in message and not hint:
        hint = "tsindex's owner can let this role refresh, by `tsindex grant refresh ROLE`"
    error = _ERRORS.get(state, _ERRORS.get(state[:2], errors.ServerError))(" ".join(message.split()), hint)
    error.sqlstate = state
    return error


@cache
def query(name: str) -> str:
    """Return the statement `topic.title`, which follows `-- name: title` in this package's `queries/topic.sql`.

    Another package's statement has that package's name in front, as in `forecasting.catalog.read`.
    """
    *package, topic, title = name.split(".")
    file = files("tsindex").joinpath(*(package or ["postgres"]), "queries", f"{topic}.sql")
    parts = re.split(r"^-- name: (\w+)\n", file.read_text(), flags=re.M)
    return str(parts[parts.index(title) + 1]).strip().removesuffix(";")


def fetcher(topic: str) -> Callable[..., list[tuple[Any, ...]]]:
    """Return `fetch(session, title, *params)`, which runs the statement `topic.title`."""
    return lambda session, title, *params: session.fetch(query(f"{topic}.{title}"), *params)


def json_text(value: Any) -> str:
    """Write a parameter as JSON. Characters are not escaped, since a database in SQL_ASCII cannot read such escapes."""
    return json.dumps(value, ensure_ascii=False)
