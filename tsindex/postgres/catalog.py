"""What indexes and models have in common: each is declared, locked for a refresh and dropped in the same way."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from tsindex import cache
from tsindex.errors import TsindexError
from tsindex.postgres.session import Session, query


class Catalog(NamedTuple):
    """The things of one `kind`. `topic` is the file that holds their queries."""

    kind: str
    topic: str

    def names(self, session: Session) -> list[str]:
        with session.guarded():
            return [name for (name,) in session.fetch(query(f"{self.topic}.names"))]

    @contextmanager
    def declared(self, session: Session, name: str, *definition: Any) -> Iterator[None]:
        """Declare one around its build, so that a failure leaves nothing new. An identical one is used as it is."""
        # Left to ourselves, we commit the declaration first, so that writers wait for it and not for the build.
        separately = session.autocommit
        with nullcontext() if separately else session.transaction():
            with session.transaction():
                is_new = session.fetch(query(f"{self.topic}.declare"), name, *definition)
            try:
                yield
            except BaseException:
                if separately and is_new:
                    with suppress(TsindexError):
                        self.drop(session, name, if_exists=True)
                raise

    def lock(self, session: Session, name: str, watch: int, *, wait: bool) -> bool:
        """Keep other refreshes out until the transaction ends. False if one is at work, or the name was reused."""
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
