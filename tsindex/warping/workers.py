"""Runs kernels on threads, while the calling thread goes on noticing Ctrl-C and cancellation."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tsindex.warping.recurrence import STOP
from tsindex.warping.types import Ints

T = TypeVar("T")

BRIEF = 2e9
"""Cells times channels that take at most about a fifth of a second in lanes, so the caller may do them itself."""

_POLL_SECONDS = 0.04


@cache
def _pool() -> ThreadPoolExecutor:
    # Threads start only when all others are busy. With a high cap, no caller queues behind another.
    return ThreadPoolExecutor(1024, "tsindex")


os.register_at_fork(after_in_child=_pool.cache_clear)


class Watch:
    """Calls `poll` when asked by the thread that made it, but not more often than is useful."""

    def __init__(self, poll: Callable[[], None] | None) -> None:
        self._poll, self._due, self._owner = poll, time.monotonic() + _POLL_SECONDS, threading.get_ident()

    def __call__(self) -> None:
        if self._poll and time.monotonic() >= self._due and threading.get_ident() == self._owner:
            self._poll()
            self._due = time.monotonic() + _POLL_SECONDS


def run(jobs: Sequence[Callable[[], None]], signals: Iterable[Ints], watch: Watch, *, brief: bool) -> None:
    """Run the jobs side by side. On any error, signal all to stop.

    If their kernels are `brief`, this thread takes the first job, and then any that no other has begun.
    """
    if brief and len(jobs) == 1:
        return jobs[0]()
    pending: list[tuple[Callable[[], None], Future[None]]] = []
    try:
        pending += ((job, _pool().submit(job)) for job in jobs[brief:])
        if brief:
            jobs[0]()
        for job, future in pending:
            if brief and future.cancel():
                job()
                continue
            while not future.done() and not wait([future], _POLL_SECONDS).done:
                watch()
            future.result()
    except BaseException:
        for signal in signals:
            signal[STOP] = 1
        raise


def interruptibly(function: Callable[..., T], *args: Any, brief: bool, poll: Callable[[], None] | None = None) -> T:
    """Call a kernel whose last argument is its signals."""
    signals = np.zeros(1, np.int64)
    if brief:
        return function(*args, signals)
    results: list[T] = []
    run([lambda: results.append(function(*args, signals))], [signals], Watch(poll), brief=False)
    return results[0]
