"""The short way through a CSV file: one pattern for a whole block of lines, several times faster than COPY.

It passes only cells that need no `Column.read`, so such a block is never split.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from tsindex.loading.columns import PLAIN_TEXT, Column

_GAP = "(?:NA|NaN|nan|NULL)"  # as R, MATLAB, NumPy and SQL write a missing number
_QUOTED_TEXT = rf'(?u:"(?![^"]*,{_GAP},)[^"\s][^"\n]*+(?<!\s)")'


class PlainLines:
    """A row that lacks its first cell or its `time` may hold no reading, so it is not plain."""

    def __init__(self, columns: Sequence[Column], separator: str, time: int | None) -> None:
        cells = [_cell(column, separator, required=place in (0, time)) for place, column in enumerate(columns)]
        # Like columns share one pattern, since a long one is slow to compile.
        runs = [(f"{cell}[{separator}]", len(list(run))) for cell, run in groupby(cells[:-1])]
        line = "".join(cell if count == 1 else f"(?:{cell}){{{count}}}+" for cell, count in runs)
        self._lines, self._separator = re.compile(rf"(?:{line}{cells[-1]}\n)*+", re.ASCII), separator

    def for_copy(self, block: str) -> str | None:
        """With commas, decimal points and empty cells for NULL; or None if the block is not plain."""
        if not self._lines.fullmatch(block):
            block = _unpadded(block, self._separator)
            if not self._lines.fullmatch(block):
                return None
        if self._separator != ",":
            block = block.replace(",", ".").replace(self._separator, ",")
        return re.sub(rf",{_GAP}(?=[,\n])", ",", block)


def _unpadded(block: str, separator: str) -> str:
    """Without the spaces around its cells, unless some of them may be within quotes."""
    if '"' not in block:
        for mark in separator, "\n":
            block = mark.join([part.strip(" ") for part in block.split(mark)])
    return block


def _cell(column: Column, separator: str, *, required: bool) -> str:
    bare, in_quotes = column.plain, f'"{column.plain}"'
    if separator == "," and "[,]" in column.plain:  # a decimal comma
        return "(?!)"
    if column.type == "text":
        bare = rf"(?!{_GAP}[{separator}\n]){bare}"
        in_quotes = _QUOTED_TEXT if separator == "," and column.plain == PLAIN_TEXT else in_quotes
    elif not required:
        in_quotes += f"|{_GAP}"
    return f"(?:{bare}|{in_quotes})" + ("" if required else "?+")
