"""A model's checkpoints, and its journal of the buckets that it has seen since the oldest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.postgres.session import Session, query
from tsindex.postgres.source import array_literal

# Larger parts cost the client four times as much to send, in fresh memory for each.
_PART_BYTES = 2**21


@dataclass(frozen=True)
class History:
    session: Session
    model: str

    def _fetch(self, name: str, *params: Any) -> list[tuple[Any, ...]]:
        return self.session.fetch(query(f"history.{name}"), self.model, *params)

    def load_checkpoint(self, latest: int, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Fill `arrays` from the last checkpoint that has seen no step from `latest` on, if there is one.

        Rows past those that were stored are left as they are.
        """
        # Large parts come one by one, so that each is read into memory that the last has just left.
        for stop, name, place, part in self._fetch("checkpoint_parts", latest, _PART_BYTES // 4):
            if part is None:
                ((part,),) = self._fetch("checkpoint_part", stop, name, place)
            bytes_of(arrays[name])[place : place + len(part)] = np.frombuffer(part, np.uint8)

    def add_checkpoint(self, stop: int, arrays: Mapping[str, NDArray[Any]]) -> None:
        if self._fetch("has_checkpoint", stop)[0][0]:
            return
        for name, array in arrays.items():
            for place in range(0, array.nbytes, _PART_BYTES):
                self._fetch("add_checkpoint", stop, name, place, bytes_of(array)[place:][:_PART_BYTES].tobytes())

    def journal(self, start: int, stop: int) -> Iterator[tuple[int, Floats]]:
        """The first step and the buckets of each entry that reaches between `start` and `stop`."""
        while start < stop and (entries := self._fetch("journal", start, stop)):
            for first, end, series, buckets in entries:
                yield first, np.frombuffer(buckets, "<f8").reshape(end - first, series, -1)
                start = end

    def add_to_journal(self, first: int, buckets: Floats) -> None:
        steps, series, _ = buckets.shape
        self._fetch("add_to_journal", first, first + steps, series, buckets.astype("<f8").tobytes())

    def rewind(self, stop: int) -> None:
        """Forget the steps from `stop` on."""
        self._fetch("rewind", stop)

    def prune(self, wanted: list[int]) -> None:
        """Keep only what restores the `wanted` steps, and any after the earliest."""
        self._fetch("prune", array_literal(np.sort(wanted)))


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)
