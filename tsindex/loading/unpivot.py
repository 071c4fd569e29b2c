"""A wide source, with a column for each series, as a long table."""

from collections.abc import Iterable

from tsindex.errors import InputError
from tsindex.loading.columns import Column
from tsindex.loading.options import brief, option
from tsindex.loading.source import Blocks, quoted, rows_of


class Unpivot:
    def __init__(self, wide: list[Column], keys: list[str], into: list[str]) -> None:
        if len(into) != 2 or len({*into, *keys}) != len(set(keys)) + 2:
            raise InputError(f"{option('into')} needs two new names, for the series and the value, got {brief(into)}")
        self._kept = [place for place, column in enumerate(wide) if column.name in keys]
        series = {place: column for place, column in enumerate(wide) if column.name not in keys}
        if not series:
            raise InputError("no column is left to unpivot", f"list under {option('unpivot')} only those to keep")
        for column in series.values():
            if column.type not in ("bigint", "float8", "numeric"):
                raise InputError(
                    f"column {column.name!r} holds {column.type}, so it is not a series",
                    f"list it under {option('unpivot')} with the other columns to keep",
                )
        whole = all(column.type == "bigint" or column.empty for column in series.values())
        kept = [wide[place] for place in self._kept]
        self.columns = [Column(into[0], "text"), *kept, Column(into[1], "bigint" if whole else "float8")]
        self._labels = [(place, quoted(column.name)) for place, column in series.items()]

    def blocks(self, wide: Iterable[bytes]) -> Blocks:
        for block in wide:
            lines: list[str] = []
            for row in rows_of([block]):
                keys = "".join(f"{quoted(row[place])}," for place in self._kept)
                lines += [f"{label},{keys}{row[place]}\n" for place, label in self._labels if row[place]]
            yield "".join(lines).encode()
