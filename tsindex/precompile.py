"""Compiling kernels before they are needed: a family at its first use, or all of them for `tsindex compile`.

Numba compiles a kernel when it is first called. So each *family* of kernels has a function that calls all of them on a
little data. Those functions live beside their kernels, and are imported by name only when they are wanted.
"""

import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from pkgutil import resolve_name
from subprocess import DEVNULL, Popen
from typing import NamedTuple

from tsindex import kernel_cache, progress
from tsindex.errors import AccessError
from tsindex.workers import all_cores


class KernelFamily(NamedTuple):
    """Kernels that are compiled together.

    Attributes:
        warm: The name of a function that calls them all.
        modules: The first kernel to be compiled in any of these modules brings the whole family with it.
        aside: The name of a function that another process runs meanwhile. It compiles the kernels that are wanted last,
            or the same kernels if they call separate functions, which the two processes then share.
    """

    warm: str
    modules: tuple[str, ...] = ()
    aside: str | None = None


class Processor(NamedTuple):
    """A processor's name and features, as LLVM spells them."""

    name: str
    features: str


def _in_engine(*modules: str) -> tuple[str, ...]:
    return tuple(f"tsindex.search.engine.{module}" for module in modules)


_SEARCHES = KernelFamily(
    "tsindex.search.warming:warm_searches",
    _in_engine("cascade", "coarse", "exact", "paa", "query", "topk", "whole_search"),
    "tsindex.search.warming:compile_other_stages",
)
_DISCOVERY = KernelFamily("tsindex.search.warming:warm_discovery", _in_engine("neighbours"))
_PAIRS = KernelFamily("tsindex.search.warming:warm_pairs")
_MODELS = KernelFamily(
    "tsindex.forecasting.warming:warm_models",
    ("tsindex.forecasting.adaptive",),
    "tsindex.forecasting.warming:warm_models",
)
_LEARNING = KernelFamily("tsindex.forecasting.warming:warm_learning", ("tsindex.forecasting.structure",))
_REGRESSION = KernelFamily("tsindex.forecasting.warming:warm_regression")

# Each job is one process, and the longest come first. Discovery's kernels call those of a search.
_JOBS = (_SEARCHES, _DISCOVERY), (_MODELS,), (_LEARNING, _REGRESSION), (_PAIRS,)
FAMILIES = [family for job in _JOBS for family in job]

# The processors that stand for all others of this architecture, fastest first.
_PORTABLE = (
    [Processor("x86-64", "+avx2,+fma,+bmi,+bmi2,+popcnt,+lzcnt"), Processor("x86-64", "")]
    if platform.machine().lower() in ("x86_64", "amd64")
    else [Processor("generic", "")]
)

_begun: set[KernelFamily] = set()
_is_helper = False


def stand_ins(processor: Processor) -> list[Processor]:
    """The portable processors whose kernels can be used on this one, fastest first."""
    features = {"", *processor.features.split(",")}
    return [other for other in _PORTABLE if features.issuperset(other.features.split(","))]


@contextmanager
def _run_aside(function: str | None) -> Iterator[None]:
    """Run a function in another process while the block lasts, if it can help. What it leaves undone costs only time.

    A program that embeds Python, as PostgreSQL does, may have no interpreter to start, or want no child processes.
    """
    is_python = Path(sys.executable or "").name.startswith("python") and "plpy" not in sys.modules
    with ExitStack() as stack:
        if function and is_python and all_cores() > 1 and kernel_cache.make_folder(kernel_cache.own_folder()):
            command = [sys.executable, "-P", "-c", f"from tsindex.precompile import work; work({function!r})"]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
            with suppress(OSError):
                helper = Popen(command, env=environment, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield


@contextmanager
def with_family_of(module: str) -> Iterator[None]:
    """Surround the compiling of a kernel, and then compile the rest of its family, so that no later call waits."""
    family = next((family for family in FAMILIES if module.startswith(family.modules)), None)
    if family is None or family in _begun:
        yield
        return
    _begun.add(family)
    with _run_aside(family.aside):
        yield
        resolve_name(family.warm)()


def is_helper() -> bool:
    """Whether this process is there only to compile."""
    return _is_helper


def work(*functions: str) -> None:
    """Call these functions in a process that is there only to compile, and so compiles only what they ask for."""
    global _is_helper
    _is_helper = True
    _begun.update(FAMILIES)
    for function in functions:
        resolve_name(function)()


def _run_job(job: tuple[KernelFamily, ...], processor: Processor, folder: Path) -> None:
    """Compile for this processor, accepting no stand-in. The process must not have imported numba yet."""
    _PORTABLE.clear()
    os.environ.update(NUMBA_CPU_NAME=processor.name, NUMBA_CPU_FEATURES=processor.features, TSINDEX_KERNELS=str(folder))
    work(*(family.warm for family in job))


def compile_all(processors: Sequence[Processor]) -> Path:
    """Compile every kernel that is not compiled yet for each of these processors, with a process on each core.

    The kernels are also run, so this machine must have all the features of those processors.

    Returns:
        The folder that was written: the package's own, or else this user's.

    Raises:
        AccessError: If neither can be written.
    """
    from concurrent.futures import ProcessPoolExecutor, as_completed
    from multiprocessing import get_context

    folders = kernel_cache.PACKAGE_FOLDER, kernel_cache.own_folder()
    folder = next(filter(kernel_cache.make_folder, folders), None)
    if folder is None:
        raise AccessError(
            f"cannot keep kernels in {folders[0]} or in {folders[1]}",
            "run this as the package's owner, or set TSINDEX_CACHE to a folder that only you can write to",
        )
    pool = ProcessPoolExecutor(all_cores(), get_context("spawn"), max_tasks_per_child=1)
    try:
        running = [pool.submit(_run_job, job, processor, folder) for job in _JOBS for processor in processors]
        with progress.task(progress.COMPILING, len(running)) as advance:
            for finished in as_completed(running):
                finished.result()
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return folder
