"""Spreading independent jobs over threads or a Dask cluster."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import xxhash

from tsindex.errors import InputError, ServerError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_threads(threads: int, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from _in_order(lambda item: pool.submit(function, item), items, threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _in_order(submit: Callable[[Item], Any], items: Iterable[Item], workers: int) -> Iterator[Any]:
    """Yield the results in order, running only a little ahead so that they never pile up in memory."""
    running: deque[Any] = deque()
    for item in items:
        running.append(submit(item))
        if len(running) > workers:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


class Cluster:
    """A Dask cluster. It runs a job again elsewhere if its worker dies."""

    def __init__(self, address_or_client: Any) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("a cluster needs Dask", "install tsindex with its `cluster` extra") from None
        self._owned = not isinstance(address_or_client, Client)
        try:
            self.client: Any = (
                Client(address_or_client, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
                if self._owned
                else address_or_client
            )
        except (OSError, ValueError) as error:
            raise ServerError(f"cannot reach the Dask scheduler: {error}") from None

    def workers(self) -> dict[str, int]:
        """The number of threads of each worker that is alive."""
        return dict(self.client.nthreads())

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        threads = sum(self.workers().values())
        if not threads:
            return map(function, items)
        return _in_order(lambda item: self.client.submit(_Job(function, item), pure=False), items, threads)

    def submit(self, worker: str, function: Callable[[Item], Result], item: Item) -> Any:
        return self.client.submit(_Job(function, item), workers=[worker], allow_other_workers=True, pure=False)

    def close(self) -> None:
        if self._owned:
            self.client.close()


def owner(name: str, workers: Iterable[str]) -> str:
    """Choose the worker for a name by rendezvous hashing, so that when one comes or goes only its share moves."""
    return max(workers, key=lambda worker: xxhash.xxh3_64_intdigest(f"{worker} {name}".encode()))


class _Job:
    """A call that hides its item from Dask, which would search it for tasks and log it with any password."""

    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        self._function, self._item = function, item
        self.__name__ = "tsindex"

    def __call__(self) -> Any:
        return self._function(self._item)
