"""Runs kernels on threads, while the calling thread stays free to notice Ctrl-C and cancellation.

Python cannot interrupt a compiled function. So each long kernel takes an array of *signals*, and returns early once
`signals[STOP]` is set. The calling thread runs a kernel itself only if that will be brief.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tsindex.arrays import Ints
from tsindex.search.engine.simd import groups_of

T = TypeVar("T")

STOP = 0
"""The index of the signal by which Python asks a kernel to return."""

BRIEF_CELLS = 2e9
"""The DTW cells, times channels, that take about a fifth of a second in lanes. Less work counts as brief."""

NANOSECONDS_PER_THREAD = 5e5
"""The least work that repays waking another thread."""

_NANOSECONDS_PER_CELL = 0.05
_POLL_SECONDS = 0.04


@cache
def _pool() -> ThreadPoolExecutor:
    # Threads start only when all others are busy. With a high cap, no caller queues behind another.
    return ThreadPoolExecutor(1024, "tsindex")


os.register_at_fork(after_in_child=_pool.cache_clear)


class CancellationCheck:
    """Calls the caller's `poll` at intervals. Any thread may call this, but only the one that made it polls."""

    def __init__(self, poll: Callable[[], None] | None) -> None:
        self._poll, self._due, self._owner = poll, time.monotonic() + _POLL_SECONDS, threading.get_ident()

    def __call__(self) -> None:
        if self._poll and time.monotonic() >= self._due and threading.get_ident() == self._owner:
            self._poll()
            self._due = time.monotonic() + _POLL_SECONDS


def run_jobs(
    jobs: Sequence[Callable[[], None]], signals: Iterable[Ints], check_cancelled: CancellationCheck, *, brief: bool
) -> None:
    """Run the jobs side by side. If one fails or the caller is interrupted, tell all the kernels to stop.

    If their kernels are `brief`, this thread runs the first job, and then any that no other thread has begun.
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
                check_cancelled()
            future.result()
    except BaseException:
        for signal in signals:
            signal[STOP] = 1
        raise


class ThreadGroup(NamedTuple):
    """The number of threads that one piece of work may use, and the means to stop them."""

    threads: int
    signals: Ints
    check_cancelled: CancellationCheck

    def run(self, jobs: Sequence[Callable[[], None]], brief: bool) -> None:
        run_jobs(jobs, [self.signals], self.check_cancelled, brief=brief)

    def most_alone(self, cells: float) -> int:
        """The most items of this cost, in DTW cells, that the calling thread should do in one call and by itself."""
        return int((BRIEF_CELLS if self.threads == 1 else NANOSECONDS_PER_THREAD / _NANOSECONDS_PER_CELL) / cells)

    def in_ranges(self, job: Callable[[int, int], None], count: int, grain: int, cells: float) -> None:
        """Split `count` items into ranges, and call `job(first, stop)` for each on as many threads as repay it.

        A range is a multiple of `grain` items, and each `grain` items cost about as much as `cells` DTW cells.
        """
        if not count:
            return
        grains = groups_of(grain, count)
        threads = min(self.threads, grains, int(grains * cells * _NANOSECONDS_PER_CELL / NANOSECONDS_PER_THREAD) + 1)
        if threads == 1 and grains * cells < BRIEF_CELLS:
            job(0, count)
            return
        step = max(min(groups_of(2 * threads, grains), int(BRIEF_CELLS / cells)), 1) * grain
        firsts = iter(range(0, count, step))

        def work() -> None:
            for first in firsts:
                if not self.signals[STOP]:
                    job(first, min(first + step, count))
                    self.check_cancelled()

        self.run([work] * threads, cells < BRIEF_CELLS)


def interruptibly(function: Callable[..., T], *args: Any, brief: bool) -> T:
    """Call a kernel whose last argument is its signals, on another thread unless it is `brief`."""
    signals = np.zeros(1, np.int64)
    if brief:
        return function(*args, signals)
    results: list[T] = []
    run_jobs([lambda: results.append(function(*args, signals))], [signals], CancellationCheck(None), brief=False)
    return results[0]
