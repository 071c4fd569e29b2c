"""Reads a CSV file, one block of lines at a time.

Most blocks hold only plain cells, which COPY reads as they stand. One pattern confirms that for a whole block, several
times faster than COPY takes it in. Any other block is split into cells, and those that are not plain are rewritten.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from tsindex import progress
from tsindex.errors import InputError
from tsindex.loading.cells import SUMMARY_LABEL, CellCounts
from tsindex.loading.columns import (
    MATCHES_NOTHING,
    PLAIN_TEXT,
    TIME_TYPES,
    InputColumn,
    cell_rewriter,
    infer,
    missing_markers,
    with_conventions,
)
from tsindex.loading.files import text_blocks
from tsindex.loading.layout import SEPARATORS, CsvLayout
from tsindex.loading.options import FileOptions, option
from tsindex.loading.source import CellBatches, CsvBlocks, RowSource, default_name

_PLAIN_MISSING = "(?:NA|NaN|nan|NULL)"  # This is how R, MATLAB, NumPy and SQL write a missing number.
_QUOTED_TEXT = rf'(?u:"(?![^"]*,{_PLAIN_MISSING},)[^"\s][^"\n]*+(?<!\s)")'
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)


class TextSource(RowSource):
    """A text file whose layout is known."""

    def __init__(self, path: Path, layout: CsvLayout, options: FileOptions) -> None:
        super().__init__(layout.names or list(map(default_name, range(layout.width))), options)
        self._path, self._layout, self.size = path, layout, path.stat().st_size

    def blocks(self, columns: dict[int, InputColumn], advance: progress.Advance) -> CsvBlocks:
        time = next((place for place, column in columns.items() if column.type in TIME_TYPES), None)
        rewriters = {place: cell_rewriter(column) for place, column in columns.items()}
        takes_whole_lines = (
            [*columns] == [*range(len(self.names))] and all(self.names) and self._layout.separator in SEPARATORS
        )
        plain = PlainLines([*columns.values()], self._layout.separator, time) if takes_whole_lines else None
        for part in self._parts(advance, plain):
            if isinstance(part, str):
                yield part.encode()
            elif rows := [row for row in part if time is None or row[time] or self._is_reading(row)]:
                cells = list(zip(*rows, strict=True))
                values = {place: rewrite(cells[place]) for place, rewrite in rewriters.items()}
                kept = [values[place] for place, column in columns.items() if column.name]
                yield ("\n".join(map(",".join, zip(*kept, strict=True))) + "\n").encode()

    def _text_cells(self, places: Sequence[int], advance: progress.Advance) -> CellBatches:
        for rows in self._parts(advance, None):
            if cells := list(zip(*rows, strict=True)):
                yield {place: cells[place] for place in places}

    def _infer(self, counts: dict[int, CellCounts]) -> dict[int, InputColumn]:
        conventions = with_conventions(self.options, counts.values(), self._layout.separator)
        # A separator at the end of each line makes a column with no name and no values, which stays nameless.
        return {
            place: infer(
                self.names[place] or (default_name(place) if count.forms else ""), count, self.options, conventions
            )
            for place, count in counts.items()
        }

    def _parts(self, advance: progress.Advance, plain: "PlainLines | None") -> Iterator[str | list[list[str]]]:
        """Yield each block, as text that is ready for COPY if it is `plain`, and otherwise as rows of cells."""
        above, self.rows_read = self._layout.lines_above, 0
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
        """Return a block's rows and its number of lines. If it ends within quotes, the next block is added to it."""
        width, rows, line = len(self.names), [], 0
        text, separator = _CODE_FENCE.sub("", block) if "```" in block else block, self._layout.separator
        if '" ' in text:  # A strict reader allows nothing after a closing quote, not even spaces.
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
        """Whether to keep a row that has no time. A line of dashes is dropped, and a row of totals is refused."""
        cells = [cell.strip() for cell in row if cell.strip()]
        if SUMMARY_LABEL.fullmatch(cells[0]):
            raise InputError(f"the row {','.join(cells)[:60]!r} is a summary, not a reading", "delete it")
        return not set(map(str.lower, cells)) <= missing_markers(self.options)


class PlainLines:
    """Recognises blocks in which every cell is plain.

    A row that lacks its first cell or its `time` may hold no reading, so it does not count as plain.
    """

    def __init__(self, columns: Sequence[InputColumn], separator: str, time: int | None) -> None:
        cells = [_cell_pattern(column, separator, required=place in (0, time)) for place, column in enumerate(columns)]
        # Neighbouring columns of one kind share a pattern, since a long one is slow to compile.
        runs = [(f"{cell}[{separator}]", len(list(run))) for cell, run in groupby(cells[:-1])]
        line = "".join(cell if count == 1 else f"(?:{cell}){{{count}}}+" for cell, count in runs)
        self._lines, self._separator = re.compile(rf"(?:{line}{cells[-1]}\n)*+", re.ASCII), separator

    def for_copy(self, block: str) -> str | None:
        """Return the block with commas, decimal points and empty cells for NULL, or None if it is not plain."""
        if not self._lines.fullmatch(block):
            block = _unpadded(block, self._separator)
            if not self._lines.fullmatch(block):
                return None
        if self._separator != ",":
            block = block.replace(",", ".").replace(self._separator, ",")
        return re.sub(rf",{_PLAIN_MISSING}(?=[,\n])", ",", block)


def _unpadded(block: str, separator: str) -> str:
    """Remove the spaces around cells, unless some of them may be within quotes."""
    if '"' not in block:
        for mark in separator, "\n":
            block = mark.join([part.strip(" ") for part in block.split(mark)])
    return block


def _cell_pattern(column: InputColumn, separator: str, *, required: bool) -> str:
    bare, in_quotes = column.plain, f'"{column.plain}"'
    # Between commas, a decimal comma is always in quotes and must be rewritten.
    if separator == "," and "[,]" in column.plain:
        return MATCHES_NOTHING
    if column.type == "text":
        bare = rf"(?!{_PLAIN_MISSING}[{separator}\n]){bare}"
        in_quotes = _QUOTED_TEXT if separator == "," and column.plain == PLAIN_TEXT else in_quotes
    elif not required:
        in_quotes += f"|{_PLAIN_MISSING}"
    return f"(?:{bare}|{in_quotes})" + ("" if required else "?+")
