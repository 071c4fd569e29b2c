"""What text files, Parquet files and data frames have in common."""

import csv
import io
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import islice

from tsindex import progress
from tsindex.errors import NotFoundError
from tsindex.loading.columns import Census, Column, Seen, formatted_column, missing_markers, text_column
from tsindex.loading.forms import form_of
from tsindex.loading.options import FileOptions, brief, listed

Blocks = Generator[bytes, None, None]  # whole rows of CSV, as COPY reads it
Batches = Generator[dict[int, Sequence[str]], None, None]  # the cells of some rows, by their columns' places


class Source(ABC):
    size: int | None = None  # the total that progress is reported towards
    rows_read = 0  # how far the latest reading got

    def __init__(self, names: list[str], options: FileOptions) -> None:
        self.names, self.options = names, options

    @abstractmethod
    def blocks(self, columns: dict[int, Column], advance: progress.Advance) -> Blocks:
        """The rows of those columns that have names. A cell that does not fit its column raises an InputError."""

    @abstractmethod
    def _text_cells(self, places: Sequence[int], advance: progress.Advance) -> Batches: ...

    @abstractmethod
    def _decide(self, censuses: dict[int, Census]) -> dict[int, Column]: ...

    def survey(self, places: Sequence[int], rows: int, *, shown: bool = False) -> dict[int, Census]:
        """The forms of the cells in at least so many first rows. If `rows_read` is then fewer, that was all of them."""
        censuses: dict[int, Census] = {place: {} for place in places}
        markers, above = missing_markers(self.options), 0
        task = progress.task("checking cells", self.size) if shown else nullcontext(lambda amount: None)
        with task as advance, closing(self._text_cells(places, advance)) as batches:
            for batch in batches:
                for place, cells in batch.items():
                    _count(censuses[place], cells, above, markers)
                if (above := self.rows_read) >= rows:
                    break
        return censuses

    def columns(self, censuses: dict[int, Census], as_text: Collection[str] = ()) -> dict[int, Column]:
        """Each column as the user described it, or else as its census shows."""
        text, formats = [*as_text, *listed(self.options.get("text"))], self.options.get("time_format") or {}
        self.check_has([*text, *formats])
        told = {name: text_column(name, self.options) for name in text}
        told |= {name: formatted_column(name, formats[name], self.options) for name in formats}
        found = self._decide({place: census for place, census in censuses.items() if self.names[place] not in told})
        return {place: found.get(place) or told[self.names[place]] for place in censuses}

    def rows(self, places: Sequence[int], most: int, as_text: Collection[str] = ()) -> list[list[str]]:
        """Some columns of the first rows, with "" for a missing value."""
        columns = self.columns(self.survey(places, most), as_text)
        with closing(self.blocks(columns, lambda amount: None)) as blocks:
            return list(islice(rows_of(blocks), most))

    def check_has(self, names: Sequence[str]) -> None:
        if unknown := set(names) - set(self.names):
            raise NotFoundError(f"there is no column {min(unknown)!r}", f"the columns are {brief(self.names)}")


def _count(census: Census, cells: Sequence[str], above: int, markers: set[str]) -> None:
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        if (text := cell.strip()).lower() not in markers:
            counts[form := form_of(text)] += count
            if form not in census:
                census[form] = Seen(0, text, above + cells.index(cell) + 1)
    for form, count in counts.items():
        census[form] = census[form]._replace(cells=census[form].cells + count)


def rows_of(blocks: Iterable[bytes]) -> Iterator[list[str]]:
    return (row or [""] for block in blocks for row in csv.reader(io.StringIO(block.decode())))


def quoted(text: str) -> str:
    """As a cell for COPY, which takes an empty one for NULL."""
    return text and '"' + text.replace('"', '""') + '"'
