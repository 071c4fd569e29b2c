"""`tsindex.nearest` inside a PostgreSQL backend: the same search as in the client, over PL/Python.

Any role that may search gets here, so arguments are only ever data. Nothing imported from here may import psycopg,
whose libpq has symbols of the same names as the server's.
"""

import json
from typing import Any

from tsindex import workers
from tsindex.errors import InputError, TsindexError
from tsindex.postgres.backend import Backend, catalog_first
from tsindex.postgres.catalog import FORMAT
from tsindex.search import requests
from tsindex.search.requests import SqlAnswer
from tsindex.search.warming import compile_kernels

# The arguments of `tsindex._plan` between its query and its last one.
_OPTIONS = ("k", "max_distance", "radius", "band", "slope", "p", "weights", "among", "since", "until", "exclude")


def answer(installed_format: int, index_name: str | None, query: list[Any] | None, *arguments: Any) -> SqlAnswer:
    """The body of `tsindex._plan`, which was written by the release of `installed_format`.

    Only a superuser can rewrite that function, and an upgrade needs none, so its arguments never change. The last one
    is a JSON object with any options at all, or else only the number of threads. With neither an index nor a query, it
    compiles the kernels.
    """
    try:
        if installed_format > FORMAT:
            raise TsindexError(
                f"the database has tsindex format {installed_format}, and the server's package reads format {FORMAT}",
                "upgrade the package on the server, then run `tsindex install --plpython`",
            )
        if index_name is None and query is None:
            compile_kernels()
            return SqlAnswer()
        *positional, last = arguments
        options = dict(zip(_OPTIONS, positional, strict=True))
        options |= json.loads(last) if last and last.startswith("{") else {"threads": last}
        host = Backend(_threads(options.pop("threads", None)))
        with catalog_first():
            return requests.answer(host, index_name or "", query, options)
    except TsindexError as error:
        return SqlAnswer.of_error(error)


def _threads(setting: str | None) -> int:
    if not setting:
        return 1
    if not (setting.isdecimal() and len(setting) < 9 and int(setting) >= 1):
        raise InputError(f"tsindex.threads must be a whole number of at least 1, got {setting!r}", "RESET it for one")
    return min(int(setting), workers.all_cores())
