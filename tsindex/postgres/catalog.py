"""What indexes and models have in common: how each is declared, read, locked for a refresh and dropped."""

import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Generic, NamedTuple, Self, TypeVar

from tsindex import cache
from tsindex.errors import TsindexError
from tsindex.postgres.session import Host, Session, query, server_error

# The version of all that tsindex keeps in a database. `tsindex.format_version()` returns it, and it is also the number
# of the newest revision and the extension's version.
FORMAT = 2

Definition = TypeVar("Definition")


def check_format(installed: int) -> None:
    """Refuse a database of another format, whose bytes would be misread and written over."""
    if installed != FORMAT:
        raise TsindexError(
            f"the database has tsindex format {installed}, and this package reads format {FORMAT}",
            "upgrade the package" if installed > FORMAT else "run `tsindex install`, which upgrades it",
        )


def read_definition(session: Session, topic: str, name: str) -> dict[str, Any]:
    """Read all that is known of an index or a model. Every use of one starts here, so this checks the format."""
    installed, text = session.fetch(query(f"{topic}.read"), name)[0]
    check_format(installed)
    found: dict[str, Any] = json.loads(text)
    if "error" in found:
        raise server_error(*found["error"])
    return found


class Catalog(NamedTuple):
    """The indexes or the models of a database. `topic` names the file that holds their queries."""

    kind: str
    topic: str

    def names(self, session: Session) -> list[str]:
        with session.guarded():
            return [name for (name,) in session.fetch(query(f"{self.topic}.names"))]

    @contextmanager
    def declared(self, session: Session, name: str, *definition: Any) -> Iterator[None]:
        """Declare one for the block to build, and drop it if that fails. An identical one is used as it is."""
        # Outside the caller's transaction the declaration commits first, so that writers do not wait for the build.
        separately = session.autocommit
        with nullcontext() if separately else session.transaction():
            with session.transaction():
                # A statement that waited for this lock itself could take another session's declaration for its own.
                session.fetch(query("catalog.lock_name"), self.kind, name)
                is_new = session.value(query(f"{self.topic}.declare"), name, *definition)
            try:
                yield
            except BaseException:
                if separately and is_new:
                    with suppress(TsindexError):
                        self.drop(session, name, if_exists=True)
                raise

    def warn_of_failing_expressions(self, session: Session, name: str) -> None:
        """Repeat as a Python warning what the server says in a notice, which drivers do not show."""
        for (warning,) in session.fetch(query(f"{self.topic}.expression_warnings"), name):
            warnings.warn(f"in {self.kind} {name!r}, {warning}", stacklevel=4)

    def lock(self, session: Session, name: str, watch: int, *, wait: bool) -> bool:
        """Keep other refreshes out until the transaction ends.

        Returns:
            False if another refresh is at work, or if the name now belongs to something with another watch.
        """
        return bool(session.value(query(f"{self.topic}.{'lock' if wait else 'try_lock'}"), name) == watch)

    def record(self, session: Session, name: str, error: str | None = None) -> None:
        """Note how a refresh ended, for `status`."""
        session.fetch(query(f"{self.topic}.record"), name, error)

    def drop(self, session: Session, name: str, *, if_exists: bool) -> None:
        with session.transaction():
            dropped = session.value(query(f"{self.topic}.drop"), name, if_exists)
        if dropped:
            cache.forget(dropped)


INDEXES = Catalog("index", "search.catalog")
MODELS = Catalog("model", "forecasting.catalog")


class Handle(ABC, Generic[Definition]):
    """The base of `Index` and `Model`, which knows its name and reads its definition when first asked."""

    def __init__(self, host: Host, name: str) -> None:
        self._host, self.name = host, name
        self._definition: Definition | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    def _read_definition(self, session: Session) -> Definition: ...

    @property
    def definition(self) -> Definition:
        # Python 3.11's cached_property would hold one lock, for all handles, while this waits for the table's.
        if self._definition is None:
            with self._host.session() as session:
                self._definition = self._read_definition(session)
        return self._definition

    def checked(self) -> Self:
        """Return the handle, or raise an error now if it does not exist or may not be read."""
        _ = self.definition
        return self
