"""One run of the refresh job, over every index and model. It skips what another run is working on."""

from contextlib import suppress

from tsindex.errors import TsindexError
from tsindex.postgres.catalog import INDEXES, MODELS, Catalog
from tsindex.postgres.changes import Outcome, Refreshed
from tsindex.postgres.session import Host
from tsindex.rows import Rows


def refresh_all(host: Host) -> Rows[Refreshed]:
    return Rows(Refreshed, [attempt(host, catalog, name) for catalog, name in list_jobs(host)])


def list_jobs(host: Host) -> list[tuple[Catalog, str]]:
    """Return the name of every index and model, each with its catalog."""
    with host.session() as session:
        return [(catalog, name) for catalog in (INDEXES, MODELS) for name in catalog.names(session)]


def cause_of(error: Exception) -> str:
    """Describe an error in one line. The class of an unexpected one is part of the description."""
    return str(error) if isinstance(error, TsindexError) else f"{type(error).__name__}: {error}"


def attempt(host: Host, catalog: Catalog, name: str) -> Refreshed:
    """Refresh one index or model. A failure is recorded for `status` and returned, not raised."""
    try:
        return Refreshed(catalog.kind, name, _refresh(host, catalog, name))
    except Exception as error:
        cause = cause_of(error)
    with suppress(TsindexError), host.session() as session, session.transaction():
        catalog.record(session, name, cause)
    return Refreshed(catalog.kind, name, "failed", cause)


def _refresh(host: Host, catalog: Catalog, name: str) -> Outcome:
    # Each kind's kernels are imported only once there is one to refresh.
    if catalog is INDEXES:
        from tsindex.search.maintenance import refresh as refresh_index

        with host.session() as session:
            return refresh_index(host, session, name, wait=False)
    from tsindex.forecasting.refresh import refresh as refresh_model

    with host.session() as session:
        return refresh_model(host, session, name, wait=False)
