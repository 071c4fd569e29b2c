"""`tsindex.nearest` inside a PostgreSQL backend: the same search as in the client, over PL/Python.

Any role that may search gets here, so arguments are only ever data. Nothing imported from here may import psycopg,
whose libpq has symbols of the same names as the server's.
"""

from typing import Any, NamedTuple

from tsindex import workers
from tsindex.errors import InputError, TsindexError
from tsindex.postgres.backend import Backend, catalog_first, given_keys, given_times
from tsindex.postgres.columns import key_text
from tsindex.postgres.format import FORMAT
from tsindex.postgres.session import Session
from tsindex.search.attempts import with_view
from tsindex.search.searching import Search, SearchOptions, located
from tsindex.search.view import View
from tsindex.search.warming import compile_kernels


class Request(NamedTuple):
    """The arguments of the SQL function `tsindex._plan`."""

    index_name: str
    query: list[Any] | None
    k: int | None
    max_distance: float | None
    radius: int | None
    band: str | None
    slope: float | None
    p: float | None
    weights: list[float] | None
    among: list[str | None] | None
    since: str | None
    until: str | None
    exclude: list[list[str | None]] | None
    threads: str | None


class Answer(NamedTuple):
    """Its results. Times are as the index holds them."""

    keys: list[str | None] | None = None
    firsts: list[float] | None = None
    lasts: list[float] | None = None
    distances: list[float] | None = None
    kind: str | None = None
    error: list[str] | None = None


def answer(installed_format: int, *arguments: Any) -> Answer:
    """The body of `tsindex._plan`, which was written by the release of `installed_format`.

    Only a superuser can rewrite that function, and an upgrade needs none, so every earlier release's call must work.
    """
    try:
        if installed_format > FORMAT:
            raise TsindexError(
                f"the database has tsindex format {installed_format}, and the server's package reads format {FORMAT}",
                "upgrade the package on the server, then run `tsindex install --plpython`",
            )
        request = Request(*arguments)
        if request.query is None:
            compile_kernels()
            return Answer()
        host = Backend(_threads(request.threads))
        with catalog_first(), host.session() as session:
            return with_view(session, request.index_name, lambda view: _search(request, view, host, session))
    except TsindexError as error:
        return Answer(error=[error.sqlstate, error.message, error.hint or r"\df+ tsindex.nearest lists the arguments"])


def _threads(setting: str | None) -> int:
    if not setting:
        return 1
    if not (setting.isdecimal() and len(setting) < 9 and int(setting) >= 1):
        raise InputError(f"tsindex.threads must be a whole number of at least 1, got {setting!r}", "RESET it for one")
    return min(int(setting), workers.all_cores())


def _search(request: Request, view: View, host: Backend, session: Session) -> Answer:
    index = view.index
    since, until = given_times(session, index, since=request.since, until=request.until)
    options = SearchOptions(
        max_distance=request.max_distance,
        radius=request.radius,
        band=request.band,
        slope=request.slope,
        p=request.p,
        weights=request.weights,
        among=request.among and given_keys(session, index, [key for key in request.among if key is not None]),
        since=since,
        until=until,
        exclude=[
            (*given_keys(session, index, [key]), *given_times(session, index, start=start, end=end))
            for key, start, end in request.exclude or ()
            if key is not None or not index.series
        ],
    )
    length, found = Search([request.query], request.k, options, host).found(view, session)[0]
    keys, times = located(view, length, found)
    starts, ends = times.reshape(2, -1).tolist() if keys else ([], [])
    texts = given_keys(session, index, [None if key is None else key_text(key) for key in keys])
    return Answer(texts, starts, ends, found.distance.tolist(), index.source.time_type.kind)
