"""Where the table is in a text file: its separator, its header and the lines above it.

DuckDB's sniffer is not asked, because it splits `1,5;2,5` at the commas and takes a file with one short row for a
single column, both without a word.
"""

import csv
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tsindex import limits
from tsindex.errors import InputError
from tsindex.loading.files import is_parquet, open_text, refuse_nul
from tsindex.loading.forms import MISSING, NUMBERS, TIMES, form_of
from tsindex.loading.options import FileOptions, listed

_HEAD_LINES = 200
_TYPICAL_ROWS = 20
SEPARATORS = "\t;|,"  # in a tie the comma loses, since it may be a decimal mark


class Layout(NamedTuple):
    separator: str
    skip: int  # lines above the first row of data
    names: list[str] | None  # one for each cell of a row, "" where the header has none; None with no header
    rows: list[list[str]]  # the first rows of data
    width: int


def find_layout(path: Path, options: FileOptions) -> Layout | None:
    """None for Parquet, which needs no looking."""
    if is_parquet(path):
        return None
    header_line = options.get("header_line")
    above = (header_line or 1) - 1
    with open_text(path, options.get("encoding")) as (text, _):
        for _line in range(above):
            text.readline()
        lines = [line.lstrip("\ufeff") for _line in range(_HEAD_LINES) if (line := text.readline(limits.LINE_LENGTH))]
        refuse_nul("".join(lines))
        limits.check("the length of a line", max(map(len, lines), default=0), limits.LINE_LENGTH - 1)
        separator = _separator(lines, options.get("separator"))
        rows = _split(lines, separator)
    if not rows:
        raise InputError("the file is empty" + (f" from line {header_line} on" if above else ""))

    width = _usual_width(rows)[1]
    typical = rows[len(rows) // 2 :][-_TYPICAL_ROWS:]
    kinds = [_commonest([_kind(row.at(place)) for row in typical]) for place in range(width)]
    while not header_line and len(rows) > 1 and _is_title(rows[0], kinds):
        rows.pop(0)
    first, names = rows[0], listed(options.get("columns")) or None
    has_header = bool(header_line) or (not names and _is_header(first, kinds))
    if has_header:
        rows.pop(0)
        names = names or [first.cells[0].removeprefix("# "), *first.cells[1:]]  # numpy writes "# flow,speed"
    if names:
        named = max((place + 1 for place, name in enumerate(names) if name), default=0)
        width = max(_usual_width(rows)[1], named)
        names = (names + [""] * width)[:width]
    skip = above + (first.stop if has_header else first.start)
    return Layout(separator, skip, names, [row.cells for row in rows], width)


class _Row(NamedTuple):
    start: int
    stop: int
    cells: list[str]

    def at(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""


def _split(lines: list[str], separator: str) -> list[_Row]:
    reader, rows, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]) and not cells[0].startswith("```"):
            rows.append(_Row(start, reader.line_num, cells))
        start = reader.line_num
    return rows


def _separator(lines: list[str], given: str | None) -> str:
    if given is not None:
        given = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)
        if len(given) != 1 or given in '"\r\n':
            raise InputError(f"separator must be one character, 'tab' or 'space', got {given!r}")
        return given

    def agreement(separator: str) -> int:
        rows, width = _usual_width(_split(lines, separator))
        return rows if width > 1 else 0

    best = max(SEPARATORS, key=agreement)
    return best if agreement(best) else ","


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    return max(((count, width) for width, count in Counter(len(row.cells) for row in rows).items()), default=(0, 0))


def _kind(cell: str) -> str:
    form = form_of(cell)
    return "date" if form in TIMES else "number" if form in NUMBERS or cell.lower() == "nan" else "text" if cell else ""


def _commonest(kinds: list[str]) -> str:
    return max(sorted(set(kinds) - {""}), key=kinds.count, default="")


def _is_title(row: _Row, kinds: list[str]) -> bool:
    """A comment, or a row that is at least half empty and is neither data nor a header with no first name."""
    used = [place for place, kind in enumerate(kinds) if kind]
    if row.cells[0].startswith("sep=") or (row.cells[0].startswith("#") and len(row.cells) != len(kinds)):
        return True
    filled = [place for place in used if row.at(place)]
    is_data = all(_kind(row.at(place)) == kinds[place] for place in filled) and any(
        kinds[place] == "number" or (place == 0 and kinds[0] == "date") for place in filled
    )
    return 2 * len(filled) <= len(used) and not is_data and (not filled or filled != used[1:])


def _is_header(row: _Row, kinds: list[str]) -> bool:
    """Only words, or a word above numbers or dates. A header may hold numbers: the sites of a wide file."""
    own = [_kind(cell) for cell in row.cells]
    return set(own) <= {"text", ""} or any(
        kind == "text" and below in ("number", "date") and cell.lower() not in MISSING
        for cell, kind, below in zip(row.cells, own, kinds, strict=False)
    )
