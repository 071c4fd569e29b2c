"""Results: a list of typed rows that prints as a table and converts to a data frame."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

Row = TypeVar("Row", bound=tuple[Any, ...])

_PRINTED_ROWS = 60


class Rows(list[Row], Generic[Row]):
    """Named tuples of one type, which also gives an empty result its columns."""

    def __init__(self, row_type: type[Row], rows: Iterable[Row] = ()) -> None:
        super().__init__(rows)
        self.row_type = row_type

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.row_type._fields)  # type: ignore[attr-defined]

    def to_dict(self) -> dict[str, list[Any]]:
        return {name: [row[place] for row in self] for place, name in enumerate(self.columns)}

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self.to_dict())

    def to_polars(self) -> Any:
        import polars

        return polars.DataFrame(self.to_dict())

    def table(self, most: int | None = None) -> str:
        """The first `most` rows in aligned columns, with numbers to the right."""
        shown = self[:most]
        columns = []
        for place, name in enumerate(self.columns):
            values = [row[place] for row in shown]
            cells = [name, *map(_cell, values)]
            width = max(map(len, cells))
            pad = str.rjust if any(isinstance(value, int | float) for value in values) else str.ljust
            columns.append([pad(cell, width) for cell in cells])
        lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
        if len(shown) < len(self) or not self:
            lines.append(f"({len(self):,} rows)")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table(_PRINTED_ROWS)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    text = "" if value is None else str(value)
    # Stored text must not be able to steer a terminal.
    return text if text.isprintable() else repr(text)
