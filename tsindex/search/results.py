"""What a search gives back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tsindex.arrays import Floats


class Match(NamedTuple):
    """A series or window that a search found. Its key and times have the table's own types, and `end` is inclusive."""

    series: Any
    start: Any
    end: Any
    distance: float


class Discovery(NamedTuple):
    """A discord with its nearest neighbour, or the earlier member of a motif with the later one."""

    series: Any
    start: Any
    end: Any
    distance: float
    neighbour: Match

    @classmethod
    def table_columns(cls) -> tuple[str, ...]:
        """In a table, a file or a data frame, the neighbour has columns of its own."""
        return *cls._fields[:-1], "neighbour_series", "neighbour_start", "neighbour_end"

    def table_cells(self) -> tuple[Any, ...]:
        return *self[:-1], *self.neighbour[:3]


class Pattern(NamedTuple):
    """A standing pattern. `length` is that of its query, and `problem` says why it could not be searched for."""

    name: str
    length: int
    max_distance: float
    options: dict[str, Any]
    problem: str | None


class Occurrence(NamedTuple):
    """A match of a standing pattern. Its `id` stays the same if later rows move it to a window that overlaps it.

    A tenant gets no `distance` if that depends on the deviations of the whole table.
    """

    series: Any
    start: Any
    end: Any
    distance: float | None
    pattern: str
    id: int


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive rows of a stored series. Used as a query, it is left out of its own answer.

    Attributes:
        origin: Its table, time column and series columns. Under any others, its key and times would name other rows.
        series: Its key.
        start: The time of its first row.
        end: The time of its last row.
        times: The time of each row.
        values: The rows, as [length, channels].
        channels: The names of the columns of `values`.
    """

    origin: tuple[str | None, ...] = field(repr=False)
    series: Any
    start: Any
    end: Any
    times: list[Any] = field(repr=False)
    values: Floats = field(repr=False)
    channels: list[str] = field(repr=False)

    def __len__(self) -> int:
        return len(self.times)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)
