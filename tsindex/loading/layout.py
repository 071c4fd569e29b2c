"""Finds the table in a text file: its separator, its header, and the titles and units around the header.

A general sniffer is not safe enough for this. DuckDB's, for one, splits `1,5;2,5` at the commas and takes a file with
one short row for a single column, and reports neither.
"""

import csv
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tsindex import limits
from tsindex.errors import InputError
from tsindex.loading.cells import MISSING, NUMBERS, form_of, is_time, split_unit
from tsindex.loading.files import is_parquet, open_text, refuse_nul
from tsindex.loading.options import FileOptions, listed

_HEAD_LINES = 200
_TYPICAL_ROWS = 20
SEPARATORS = "\t;|,"  # In a tie the comma loses, since it may be a decimal mark.

# What loggers write under a column's name: a unit, a format of time, or how the readings were aggregated.
_UNIT = re.compile(
    r"""[\[(].*[\])] | [^\s#]*[/%°º\xb5\u03bc²³^€$£]\S*(\ \S{1,3})? | [ymdhs]{2,4}([-/.:\ T]+[ymdhsf]{1,4})+
    | [kmcdnugh]?(m[23]?|g|s|l|v|a|w|wh|va|varh?|j|n|nm|pa|bar|hz|ohms?|t|mol)(\ ?[a-z]{1,2}-[123])*
    | deg(rees?)?[\ _]?([a-z]?|north|east|true|celsius)
    | c | f | k | h | celsius | fahrenheit | kelvin | volts? | amps? | watts? | met(er|re)s?
    | sec(onds?)? | min(utes?)? | hours? | hrs? | days? | pp[mbt] | psi | rpm | bpm | mph | kph | kmh | knots | kts?
    | db[am]? | lux | lx | ntu | ph | psu | ft | in | cfs | gpm | lbs? | mmhg | inhg | veh(icles)? | vph | counts?
    | pct | percent | usd | eur | gbp | units? | unitless | utc | gmt | ts | rn | avg | smp | max | tot | std""",
    re.IGNORECASE | re.VERBOSE,
)
_MOST_UNIT_ROWS = 3


class CsvLayout(NamedTuple):
    """Where the table is in a text file.

    Attributes:
        separator: The character between cells.
        lines_above: The number of lines above the first row of data.
        names: A name for each cell of a row, with "" where the header has none. It is None if there is no header.
        rows: The first rows of data.
        width: The number of cells in a row.
    """

    separator: str
    lines_above: int
    names: list[str] | None
    rows: list[list[str]]
    width: int


def find_layout(path: Path, options: FileOptions) -> CsvLayout | None:
    """Find the layout from a file's first lines. A Parquet file has none."""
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
    while (
        not header_line
        and len(rows) > 1
        and (_is_comment(rows, kinds) or _is_title(rows[0], kinds) or _groups_columns(rows, kinds))
    ):
        rows.pop(0)
    first, names = rows[0], listed(options.get("columns")) or None
    has_header = bool(header_line) or (not names and (_is_header(first, kinds) or _is_pandas_header(rows, kinds)))
    data_start = first.start
    if has_header:
        data_start = rows.pop(0).stop
        for _row in range(_MOST_UNIT_ROWS):
            if len(rows) > 1 and _is_units(rows[0], rows[1:], kinds):
                data_start = rows.pop(0).stop
        names = names or [first.cells[0].removeprefix("# "), *first.cells[1:]]  # NumPy writes "# flow,speed".
    if names:
        named = max((place + 1 for place, name in enumerate(names) if name), default=0)
        width = max(_usual_width(rows)[1], named)
        names = (names + [""] * width)[:width]
    return CsvLayout(separator, above + data_start, names, [row.cells for row in rows], width)


class _ParsedRow(NamedTuple):
    """A row's cells, and the range of lines that it takes up."""

    start: int
    stop: int
    cells: list[str]

    def at(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""


def _split(lines: list[str], separator: str) -> list[_ParsedRow]:
    reader, rows, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]) and not cells[0].startswith("```"):
            rows.append(_ParsedRow(start, reader.line_num, cells))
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


def _usual_width(rows: list[_ParsedRow]) -> tuple[int, int]:
    """Return how many rows have the commonest number of cells, and that number."""
    return max(((count, width) for width, count in Counter(len(row.cells) for row in rows).items()), default=(0, 0))


def _kind(cell: str) -> str:
    form = form_of(cell)
    return "date" if is_time(form) else "number" if form in NUMBERS or cell.lower() == "nan" else "text" if cell else ""


def _commonest(kinds: list[str]) -> str:
    return max(sorted(set(kinds) - {""}), key=kinds.count, default="")


def _is_comment(rows: list[_ParsedRow], kinds: list[str]) -> bool:
    """Whether the first row is a comment. A header may also begin with #, and is then followed by data or units."""
    if not rows[0].cells[0].startswith("#"):
        return False
    if len(rows[0].cells) != len(kinds):
        return True
    below = [row for row in rows[1:] if len(row.cells) == len(kinds)]
    if not below or not {"number", "date"} & set(kinds) or not _is_header(rows[0], kinds):
        return False
    is_above_words = all(_kind(cell) in ("text", "") and cell.lower() not in MISSING for cell in below[0].cells)
    return is_above_words and not _is_units(below[0], below[1:], kinds)


def _is_title(row: _ParsedRow, kinds: list[str]) -> bool:
    """Whether a row is at least half empty without being data or a header with no first name."""
    used = [place for place, kind in enumerate(kinds) if kind]
    # Excel may name its separator, and Campbell Scientific's loggers describe themselves in a TOA5 line.
    if row.cells[0].startswith(("sep=", "TOA5")):
        return True
    filled = [place for place in used if row.at(place)]
    is_data = all(_kind(row.at(place)) == kinds[place] for place in filled) and any(
        kinds[place] == "number" or (place == 0 and kinds[0] == "date") for place in filled
    )
    return 2 * len(filled) <= len(used) and not is_data and (not filled or filled != used[1:])


def _groups_columns(rows: list[_ParsedRow], kinds: list[str]) -> bool:
    """Whether the first row has headings that span columns, and the second has a name for every column."""
    used = [place for place, kind in enumerate(kinds) if kind]
    upper, lower = ([_kind(row.at(place)) for place in used] for row in rows[:2])
    is_above_names = set(upper) <= {"text", ""} and "" in upper[1:] and set(lower) == {"text"}
    return is_above_names and bool({"number", "date"} & set(kinds)) and not _is_units(rows[1], rows[2:], kinds)


def _is_header(row: _ParsedRow, kinds: list[str]) -> bool:
    """Whether a row has only words, or a word above numbers or dates. Its other names may be numbered sensors."""
    own = [_kind(cell) for cell in row.cells]
    return set(own) <= {"text", ""} or any(
        kind == "text" and below in ("number", "date") and cell.lower() not in MISSING
        for cell, kind, below in zip(row.cells, own, kinds, strict=False)
    )


def _is_pandas_header(rows: list[_ParsedRow], kinds: list[str]) -> bool:
    """Whether the first row has distinct names, but none above an index of times or of row numbers."""
    corner, *names = rows[0].cells
    index = [row.cells[0] for row in rows[1:]]
    is_index = kinds[0] == "date" or index == [str(number) for number in range(len(index))]
    # Seconds or epochs could also be a first column whose first value is missing, so the names must be whole numbers.
    is_index |= len(index) > 1 and all(map(str.isdigit, names)) and _are_rising_numbers(index)
    return not corner and bool(index) and is_index and all(names) and len(set(names)) == len(names)


def _are_rising_numbers(cells: list[str]) -> bool:
    try:
        return all(earlier < later for earlier, later in pairwise(map(float, cells)))
    except ValueError:
        return False


def _is_units(row: _ParsedRow, below: list[_ParsedRow], kinds: list[str]) -> bool:
    """Whether a row under the header describes the columns. It must hold no reading, since it will be dropped."""
    if set(row.cells) <= {"", "-", "--"}:
        return True
    cells = [(row.at(place), kind) for place, kind in enumerate(kinds)]
    words = [cell for cell, kind in cells if kind in ("number", "date") and cell and cell.lower() not in MISSING]
    if any(map(_UNIT.fullmatch, words)):  # Beside other units, 1 is the unit of a ratio or a count.
        words = [word for word in words if word != "1"]
    are_amounts = all(_kind(split_unit(word)[0]) == "number" for word in words)  # (5) looks like a unit.
    if are_amounts or any(_kind(word) != "text" for word in words):
        return False
    readings = [other for other in below if "number" in map(_kind, other.cells)]
    texts = [place for place, kind in enumerate(kinds) if kind == "text" and row.at(place)]
    if any(row.at(place) == other.at(place) for place in texts for other in readings):  # It names a series.
        return False
    has_no_time = "date" in kinds and all(cell in ("", "-") for cell, kind in cells if kind in ("date", "text"))
    return has_no_time or 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) >= len(words)
