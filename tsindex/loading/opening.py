"""Choosing the reader for a text file, a Parquet file or a data frame."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from tsindex.loading.layout import Layout
from tsindex.loading.options import FileOptions
from tsindex.loading.source import Source
from tsindex.loading.text import TextSource


def open_source(origin: Path | Any, layout: Layout | None, options: FileOptions) -> AbstractContextManager[Source]:
    if layout:
        return nullcontext(TextSource(origin, layout, options))
    from tsindex.loading import typed

    return typed.opened(origin, options)
