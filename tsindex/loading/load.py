"""A source into a table, in one transaction.

Types are guessed from the first rows, and every later cell is checked on its way to COPY. When one does not fit, the
attempt is rolled back and a more careful one follows: after the plain way, DuckDB with a larger sample, and then with
types decided from all rows. So a sample never causes a misreading, and a regular file is read once.
"""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tsindex import limits, progress
from tsindex.errors import InputError
from tsindex.loading.files import readable
from tsindex.loading.layout import Layout, find_layout
from tsindex.loading.options import FileOptions, check_choice, check_options, listed, option
from tsindex.loading.plain import plain_blocks, plain_types
from tsindex.store import tables
from tsindex.store.session import Session

_SAMPLED_CELLS = 20_000


class Settings(NamedTuple):
    if_exists: str
    duplicates: str
    unpivot: Sequence[str] | None
    into: Sequence[str] | None


def load(session: Session, source: Any, table: str, settings: Settings, options: FileOptions) -> int:
    check_choice("if_exists", settings.if_exists, ("fail", "append", "replace"))
    check_choice("duplicates", settings.duplicates, ("fail", "skip", "keep"))
    check_options(options)
    with session.transaction(), readable(source) if isinstance(source, str | os.PathLike) else nullcontext() as path:
        job = _Job(session, tables.find(session, table, settings.if_exists), settings, options)
        layout = find_layout(path, options) if path else None
        if path and layout:
            job.read_header(_header(layout))
            with suppress(InputError):
                if settings.unpivot is None and (types := plain_types(layout, job.options)):
                    blocks = partial(plain_blocks, path, layout, types, job.options)
                    return job.write(dict(zip(_header(layout), types, strict=True)), blocks, path.stat().st_size)
        return job.convert(path or source, layout)


def _header(layout: Layout) -> list[str]:
    if layout.names is None:
        raise InputError(
            f"line {layout.skip + 1} looks like data, not a header",
            f"name the {option('columns')}, or say where the header is with {option('header_line')}",
        )
    return layout.names


class _Job:
    def __init__(self, session: Session, target: tables.Table, settings: Settings, options: FileOptions) -> None:
        self.session, self.target, self.settings, self.options = session, target, settings, options
        self.appending = target.exists and settings.if_exists == "append"

    def read_header(self, names: list[str]) -> None:
        seen = set()
        for name in filter(None, names):
            if name in seen:
                raise InputError(f"two columns are named {name!r}", f"rename one, or set {option('header_line')}")
            seen.add(name)
        if self.settings.unpivot is None:
            hint = f"make a long table with {option('unpivot')}"
            limits.check("the number of columns", len(seen), limits.TABLE_COLUMNS, hint)
        if self.appending:
            as_text = [name for name in names if self.target.type_of(name) == "text"]
            self.options = {**self.options, "text": listed(self.options.get("text")) + as_text}

    def convert(self, origin: Path | Any, layout: Layout | None) -> int:
        """The long way, through DuckDB."""
        from tsindex.loading import engine, shapes, sources

        def attempt(sample: int | None) -> int:
            shape = shapes.shape(source, sample, self.settings.unpivot, self.settings.into)
            if self.appending:
                shape = shapes.for_integers(shape, lambda name: self.target.type_of(name) == "bigint")
            types = {column.name: None if column.empty else column.type for column in shape.columns}
            return self.write(types, partial(shapes.csv_blocks, source, shape), source.size)

        with engine.connect() as connection:
            source = sources.open_source(connection, origin, layout, self.options)
            self.read_header(source.names)
            source.options = self.options
            with suppress(InputError):
                return attempt(max(50, _SAMPLED_CELLS // len(source.names)))
            return attempt(None)

    def write(
        self, types: tables.Types, blocks: Callable[[progress.Advance], Generator[bytes, None, None]], size: int | None
    ) -> int:
        if_exists, duplicates, *_ = self.settings
        with self.session.transaction(), progress.task(f"loading {self.target.name}", size) as advance:
            with closing(blocks(advance)) as csv:
                rows = tables.write(self.session, self.target, types, csv, if_exists=if_exists, duplicates=duplicates)
            if not rows and not self.appending:
                raise InputError("there are no rows to load")
            return rows
