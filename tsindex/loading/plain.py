"""The short way, for a file that PostgreSQL can read as it stands: commas, plain numbers, ISO times and names.

One pattern checks each block of lines, several times faster than COPY takes them in. It passes only cells that the
long way, through DuckDB, would leave unchanged, and anything else sends the whole file that way.
"""

import re
from collections.abc import Generator
from pathlib import Path

from tsindex import progress
from tsindex.errors import InputError
from tsindex.loading.files import text_blocks
from tsindex.loading.forms import MISSING
from tsindex.loading.layout import Layout, cell_kind
from tsindex.loading.options import FileOptions, listed

_INTEGER = r"[1-9][0-9]{0,17}+|0"
_DATE = r"[0-9]{4}-[0-9][0-9]-[0-9][0-9]"
_TIME = _DATE + r"[ T][0-9][0-9]:[0-5][0-9](?::[0-5][0-9](?:\.[0-9]++)?+)?+"
_CELLS = {
    "bigint": rf"(?:-?+(?:{_INTEGER}))?+",
    "float8": rf"(?:-?+(?:[0-9]++\.[0-9]*+|{_INTEGER})(?:[eE][-+]?+[0-9]++)?+)?+",
    "timestamp": rf'(?:{_TIME}|"{_TIME}")',
    "date": rf'(?:{_DATE}|"{_DATE}")',
    "text": r'(?:[^,"\s\\`][^,"\n]*+(?<!\s)|"[^"\s][^"\n]*+(?<!\s)"|)',
}
_NOT_NAMES = {*MISSING, "true", "false", "inf", "-inf", "+inf", "infinity", "-infinity", "+infinity"}


def plain_types(layout: Layout, options: FileOptions) -> list[str] | None:
    """Each column's type, if the first rows are plain."""
    if layout.separator != "," or options.get("decimal") == "," or options.get("missing") or options.get("time_format"):
        return None
    names, text = layout.names or ["unnamed"] * layout.width, listed(options.get("text"))
    if "" in names or set(text) - set(names) or {len(row) for row in layout.rows} != {layout.width}:
        return None
    types = [
        "text" if name in text else _type([cell for cell in cells if cell])
        for name, cells in zip(names, zip(*layout.rows, strict=True), strict=True)
    ]
    return None if "" in types else types


def _type(cells: list[str]) -> str:
    for name, pattern in _CELLS.items():
        if cells and all(map(_is_name if name == "text" else re.compile(pattern).fullmatch, cells)):
            return name
    return ""


def _is_name(cell: str) -> bool:
    return cell_kind(cell) == "text" and cell.lower() not in _NOT_NAMES and any(map(str.isalpha, cell))


def plain_blocks(
    path: Path, layout: Layout, types: list[str], options: FileOptions, advance: progress.Advance
) -> Generator[bytes, None, None]:
    """The file's rows, as CSV for COPY. Raises an InputError at the first block that is not plain."""
    lines = re.compile(rf"(?:(?![,\n]){','.join(_CELLS[name] for name in types)}\n)*+")
    for block in text_blocks(path, options.get("encoding"), layout.skip, advance):
        if rows := block.strip("\n"):
            if not lines.fullmatch(rows := rows + "\n"):
                raise InputError("the file is not plain")
            yield rows.encode()
