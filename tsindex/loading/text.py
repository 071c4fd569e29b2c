"""A CSV file, one block of lines at a time. One that is not `plain` is split, and its odd cells are respelled."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from tsindex import progress
from tsindex.errors import InputError
from tsindex.loading.columns import Census, Column, decide, missing_markers, with_conventions
from tsindex.loading.files import text_blocks
from tsindex.loading.layout import SEPARATORS, Layout
from tsindex.loading.options import FileOptions, option
from tsindex.loading.plain import PlainLines
from tsindex.loading.source import Batches, Blocks, Source, quoted
from tsindex.postgres.tables import TIME_TYPES

_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)


class TextSource(Source):
    def __init__(self, path: Path, layout: Layout, options: FileOptions) -> None:
        super().__init__(layout.names or list(map(_unnamed, range(layout.width))), options)
        self._path, self._layout, self.size = path, layout, path.stat().st_size

    def blocks(self, columns: dict[int, Column], advance: progress.Advance) -> Blocks:
        time = next((place for place, column in columns.items() if column.type in TIME_TYPES), None)
        respellers = {place: _respeller(column) for place, column in columns.items()}
        whole = [*columns] == [*range(len(self.names))] and all(self.names) and self._layout.separator in SEPARATORS
        plain = PlainLines([*columns.values()], self._layout.separator, time) if whole else None
        for part in self._parts(advance, plain):
            if isinstance(part, str):
                yield part.encode()
            elif rows := [row for row in part if time is None or row[time] or self._is_reading(row)]:
                cells = list(zip(*rows, strict=True))
                values = {place: respell(cells[place]) for place, respell in respellers.items()}
                kept = [values[place] for place, column in columns.items() if column.name]
                yield ("\n".join(map(",".join, zip(*kept, strict=True))) + "\n").encode()

    def _text_cells(self, places: Sequence[int], advance: progress.Advance) -> Batches:
        for rows in self._parts(advance, None):
            if cells := list(zip(*rows, strict=True)):
                yield {place: cells[place] for place in places}

    def _decide(self, censuses: dict[int, Census]) -> dict[int, Column]:
        conventions = with_conventions(self.options, censuses.values(), self._layout.separator)
        # A separator at the end of each line makes a column with no name and no values, which stays nameless.
        return {
            place: decide(self.names[place] or (_unnamed(place) if census else ""), census, self.options, conventions)
            for place, census in censuses.items()
        }

    def _parts(self, advance: progress.Advance, plain: PlainLines | None) -> Iterator[str | list[list[str]]]:
        """Each block: ready for COPY if it is `plain`, and otherwise as rows of cells."""
        above, self.rows_read = self._layout.skip, 0
        blocks = text_blocks(self._path, self.options.get("encoding"), above, advance)
        for block in blocks:
            if plain and (ready := plain.for_copy(block)):
                self.rows_read += (lines := block.count("\n"))
                yield ready
            else:
                rows, lines = self._split(block, blocks, above)
                self.rows_read += len(rows)
                yield rows
            above += lines

    def _split(self, block: str, later: Iterator[str], above: int) -> tuple[list[list[str]], int]:
        """The rows of a block, and the number of its lines. If it ends within quotes, the next is added to it."""
        width, rows, line = len(self.names), [], 0
        text, separator = _FENCE.sub("", block) if "```" in block else block, self._layout.separator
        if '" ' in text:  # a strict reader allows nothing after a closing quote
            text = re.sub(rf'("[^"]*")(?: +(?=[{re.escape(separator)}\n]))?', r"\1", text)
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                if (len(row) == width and row[0].strip()) or self._holds_data(row, above + line + 1):
                    rows.append(row)
                line = reader.line_num
        except csv.Error as error:
            if "end of data" in str(error) and (more := next(later, None)):
                return self._split(block + more, later, above)
            cause = "a very long cell, or a quote" if "limit" in str(error) else "a quote"
            raise InputError(f"line {above + line + 1} has {cause} that is not closed at the end of its cell") from None
        return rows, line

    def _holds_data(self, row: list[str], line: int) -> bool:
        width = len(self.names)
        if not "".join(row).strip():
            return False
        if len(row) < width or any(row[width:]):
            hint = f"correct the line, or set {option('separator')}"
            raise InputError(f"expected {width} cells in line {line}, got {len(row)}", hint)
        del row[width:]
        return True

    def _is_reading(self, row: list[str]) -> bool:
        """A row with no time may be a line of dashes, which is dropped, or a row of totals, which is refused."""
        cells = [cell.strip() for cell in row if cell.strip()]
        if _SUMMARY.fullmatch(cells[0]):
            raise InputError(f"the row {','.join(cells)[:60]!r} is a summary, not a reading", "delete it")
        return not set(map(str.lower, cells)) <= missing_markers(self.options)


def _respeller(column: Column) -> Callable[[Sequence[str]], list[str]]:
    """Joined by NUL, which no cell holds, a column's cells are checked by one pattern."""
    odd, read = re.compile(rf"\0(?!(?:{column.plain})?\0)([^\0]+)", re.ASCII), column.read or str

    @lru_cache(4096)
    def respelled(cell: str) -> str:
        return "\0" + quoted(read(cell.strip()))

    def respell(cells: Sequence[str]) -> list[str]:
        text = odd.sub(lambda found: respelled(found[1]), "\0".join(["", *cells, ""]))
        return (text.replace(",", ".") if column.type == "float8" else text).split("\0")[1:-1]

    return respell


def _unnamed(place: int) -> str:
    return f"column{place + 1}"
