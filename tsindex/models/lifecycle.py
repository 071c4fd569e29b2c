"""Creating, refreshing and dropping a model. The kernels are imported only once there is one to refresh."""

import json
from typing import Any

from tsindex import cache
from tsindex.store.declaring import declared
from tsindex.store.session import Host, query


def create(host: Host, arguments: dict[str, Any]) -> None:
    from tsindex.models.refresh import refresh

    name = arguments["name"]
    with host.session() as session, declared(session, "models", name, json.dumps(arguments)):
        refresh(host, session, name, wait=True)


def refresh_if_free(host: Host, name: str) -> str:
    from tsindex.models.refresh import refresh

    with host.session() as session:
        return refresh(host, session, name, wait=False)


def drop(host: Host, name: str, *, if_exists: bool) -> None:
    with host.session() as session, session.transaction():
        model_id = session.value(query("models.drop"), name, if_exists)
    if model_id:
        cache.forget(model_id)
