"""The interface that every kind of input has, and the steps that they share."""

import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import islice

from tsindex import progress
from tsindex.errors import NotFoundError
from tsindex.loading.cells import CellCounts
from tsindex.loading.columns import InputColumn, formatted_column, missing_markers, text_column
from tsindex.loading.options import FileOptions, brief, listed

CsvBlocks = Generator[bytes, None, None]
"""Blocks of whole rows of CSV, as COPY reads it."""

CellBatches = Generator[dict[int, Sequence[str]], None, None]
"""Batches of rows, each as the cells of some columns by the columns' positions."""


class RowSource(ABC):
    """Rows with named columns, which can be read from the start any number of times."""

    size: int | None = None  # Progress is reported towards this total.
    rows_read = 0  # This is how far the latest reading got.

    def __init__(self, names: list[str], options: FileOptions) -> None:
        self.names, self.options = names, options

    @abstractmethod
    def blocks(self, columns: dict[int, InputColumn], advance: progress.Advance) -> CsvBlocks:
        """Yield the rows of those columns that have names. A cell that does not fit raises an InputError."""

    @abstractmethod
    def _text_cells(self, places: Sequence[int], advance: progress.Advance) -> CellBatches:
        """Yield the cells of those of these columns that hold text, and so need their types inferred."""

    @abstractmethod
    def _infer(self, counts: dict[int, CellCounts]) -> dict[int, InputColumn]:
        """Give a type to each of the columns that the user said nothing about."""

    def _text_column(self, name: str) -> InputColumn:
        return text_column(name, self.options)

    def sample(self, places: Sequence[int], rows: int, *, shows_progress: bool = False) -> dict[int, CellCounts]:
        """Count the forms of the cells in at least the first `rows`. If `rows_read` is then fewer, that was all."""
        counts = {place: CellCounts() for place in places}
        markers, rows_above = missing_markers(self.options), 0
        task = progress.task("checking cells", self.size) if shows_progress else nullcontext(lambda amount: None)
        with task as advance, closing(self._text_cells(places, advance)) as batches:
            for batch in batches:
                for place, cells in batch.items():
                    counts[place].add(cells, rows_above, markers)
                if (rows_above := self.rows_read) >= rows:
                    break
        return counts

    def columns(self, counts: dict[int, CellCounts], as_text: Collection[str] = ()) -> dict[int, InputColumn]:
        """Each sampled column as the user described it, or else as its counts show."""
        text, formats = [*as_text, *listed(self.options.get("text"))], self.options.get("time_format") or {}
        self.check_has([*text, *formats])
        described = {name: self._text_column(name) for name in text}
        described |= {name: formatted_column(name, formats[name], self.options) for name in formats}
        inferred = self._infer({place: counts[place] for place in counts if self.names[place] not in described})
        return {place: inferred.get(place) or described[self.names[place]] for place in counts}

    def rows(self, places: Sequence[int], limit: int, as_text: Collection[str] = ()) -> list[list[str]]:
        """Some columns of the first rows, with "" for a missing value."""
        columns = self.columns(self.sample(places, limit), as_text)
        with closing(self.blocks(columns, lambda amount: None)) as blocks:
            return list(islice(rows_of(blocks), limit))

    def check_has(self, names: Sequence[str]) -> None:
        if unknown := set(names) - set(self.names):
            raise NotFoundError(f"there is no column {min(unknown)!r}", f"the columns are {brief(self.names)}")


def default_name(place: int) -> str:
    """The name of a column that has none."""
    return f"column{place + 1}"


def rows_of(blocks: Iterable[bytes]) -> Iterator[list[str]]:
    """Split blocks of CSV into rows of cells."""
    return (row or [""] for block in blocks for row in csv.reader(io.StringIO(block.decode())))
