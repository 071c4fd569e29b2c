"""Creating, refreshing and dropping a model. The kernels are imported only once there is one to refresh."""

import json
from contextlib import nullcontext, suppress
from typing import Any

from tsindex.errors import TsindexError
from tsindex.store.session import Host, query


def create(host: Host, arguments: dict[str, Any]) -> None:
    from tsindex.models.refresh import refresh

    with host.session() as session:
        # Left to ourselves, we commit the declaration first, so that writers wait for it and not for the fit.
        separately = session.autocommit
        with nullcontext() if separately else session.transaction():
            with session.transaction():
                session.fetch(query("models.create"), json.dumps(arguments))
            try:
                refresh(host, session, arguments["name"], wait=True)
            except BaseException:
                if separately:
                    with suppress(TsindexError):
                        session.fetch(query("models.drop"), arguments["name"], True)
                raise


def refresh_if_free(host: Host, name: str) -> str:
    from tsindex.models.refresh import refresh

    with host.session() as session:
        return refresh(host, session, name, wait=False)


def drop(host: Host, name: str, *, if_exists: bool) -> None:
    with host.session() as session, session.transaction():
        session.fetch(query("models.drop"), name, if_exists)
