"""Runs kernels on threads, while the calling thread goes on noticing Ctrl-C and cancellation."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tsindex.search.engine.lanes import groups_of
from tsindex.search.engine.machine import STOP
from tsindex.search.engine.types import Ints

T = TypeVar("T")

BRIEF = 2e9
"""Cells times channels that take at most about a fifth of a second in lanes, so the caller may do them itself."""

NANOSECONDS_A_THREAD = 5e5
"""Less work than this is over before another thread is of use."""

_NANOSECONDS_A_CELL = 0.05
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
        for job in jobs[1:] if brief else jobs:
            pending.append((job, _pool().submit(job)))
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


class Crew(NamedTuple):
    """The most threads that one query may have, and what stops them."""

    threads: int
    signals: Ints
    watch: Watch

    def run(self, jobs: Sequence[Callable[[], None]], brief: bool) -> None:
        run(jobs, [self.signals], self.watch, brief=brief)

    def in_ranges(self, job: Callable[[int, int], None], count: int, grain: int, cells: float) -> None:
        """Call `job` on ranges of `count` items, on as many threads as repay it. Each `grain` of them costs `cells`."""
        if not count:
            return
        grains = groups_of(grain, count)
        threads = min(self.threads, grains, int(grains * cells * _NANOSECONDS_A_CELL / NANOSECONDS_A_THREAD) + 1)
        if threads == 1 and grains * cells < BRIEF:
            job(0, count)
            return
        step = max(min(groups_of(2 * threads, grains), int(BRIEF / cells)), 1) * grain
        firsts = iter(range(0, count, step))

        def work() -> None:
            for first in firsts:
                if not self.signals[STOP]:
                    job(first, min(first + step, count))
                    self.watch()

        self.run([work] * threads, cells < BRIEF)


def interruptibly(function: Callable[..., T], *args: Any, brief: bool) -> T:
    """Call a kernel whose last argument is its signals."""
    signals = np.zeros(1, np.int64)
    if brief:
        return function(*args, signals)
    results: list[T] = []
    run([lambda: results.append(function(*args, signals))], [signals], Watch(None), brief=False)
    return results[0]
