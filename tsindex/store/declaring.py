"""Declaring an index or a model and building it, so that a failure leaves nothing behind."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from tsindex.errors import TsindexError
from tsindex.store.session import Session, query


@contextmanager
def declared(session: Session, topic: str, name: str, *definition: Any) -> Iterator[None]:
    """Run the topic's `declare` query, which gives no row if it finds the same thing unbuilt, around its build."""
    # Left to ourselves, we commit the declaration first, so that writers wait for it and not for the build.
    separately = session.autocommit
    with nullcontext() if separately else session.transaction():
        with session.transaction():
            is_new = session.fetch(query(f"{topic}.declare"), name, *definition)
        try:
            yield
        except BaseException:
            if separately and is_new:
                with suppress(TsindexError):
                    session.fetch(query(f"{topic}.drop"), name, True)
            raise
