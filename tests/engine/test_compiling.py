"""Kernels are compiled once, kept safely, and found again by other users and on other processors."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tsindex
from tsindex import jit, kernel_cache, precompile

only_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a file away")

# A family of two small kernels takes the place of the real ones, which would take minutes to compile this often.
SMALL_FAMILY = """
_JOBS = ((KernelFamily("tsindex.small.kernels:warm", ("tsindex.small",), "tsindex.small.kernels:aside"),),)
FAMILIES = list(_JOBS[0])
"""
SMALL_KERNELS = """
import os, time
from tsindex.jit import inner, kernel

@inner
def plus(a, b):
    return a + b

@kernel
def double(a):
    return plus(a, a)

@kernel
def square(a):
    return a * a

def warm():
    while (flag := os.environ.get("FLAG")) and not os.path.exists(flag):
        time.sleep(0.05)
    double(1), square(1)

def aside():
    if flag := os.environ.get("FLAG"):
        square(1)
        open(flag, "w").close()
"""
USE_SMALL_KERNELS = """
import json
from tsindex.small.kernels import double, square

assert double(21) == 42
first = sum(square.stats.cache_misses.values())
assert square(5) == 25
print(json.dumps([sum(double.stats.cache_misses.values()), first, sum(square.stats.cache_misses.values()) - first]))
"""


class Installation:
    """A copy of the package with the small family, and a cache of its own."""

    def __init__(self, folder):
        self.folder, self.own, self.shared = folder, folder / "cache/kernels", folder / "tsindex/__pycache__/kernels"
        shutil.copytree(Path(tsindex.__file__).parent, folder / "tsindex", ignore=shutil.ignore_patterns("*.nb?"))
        shutil.rmtree(self.shared, ignore_errors=True)
        (folder / "tsindex/small").mkdir()
        (folder / "tsindex/small/kernels.py").write_text(SMALL_KERNELS)
        with (folder / "tsindex/precompile.py").open("a") as file:
            file.write(SMALL_FAMILY)

    def python(self, *arguments, **settings):
        environment = os.environ | {"PYTHONPATH": str(self.folder), "TSINDEX_CACHE": str(self.folder / "cache")}
        environment |= {"TSINDEX_KERNELS": ""} | settings
        command = [sys.executable, "-P", *arguments]
        return subprocess.check_output(command, env=environment, text=True, umask=0o077, timeout=300)

    def compilations(self, **settings):
        """How often a new process compiles its first kernel, the second along with that, and the second later."""
        return json.loads(self.python("-c", USE_SMALL_KERNELS, **settings))


def test_a_first_call_compiles_its_family_privately_and_damage_costs_only_time(tmp_path):
    installation = Installation(tmp_path)
    assert installation.compilations() == [1, 1, 0]
    assert not installation.shared.exists()
    files = sorted(installation.own.iterdir())
    assert [path.stat().st_mode & 0o777 for path in (installation.own, *files)] == [0o700, 0o600, 0o600]
    files[0].write_bytes(b"")
    files[1].write_bytes(files[1].read_bytes()[:-9])
    assert installation.compilations() == [1, 1, 0]
    assert installation.compilations() == [0, 0, 0]


def test_a_kernel_is_compiled_again_when_a_function_from_another_folder_changes(tmp_path):
    installation, called = Installation(tmp_path), tmp_path / "tsindex/small/kernels.py"
    (called.parent / "below").mkdir()
    source = "from tsindex.jit import kernel\nfrom tsindex.small.kernels import plus\n"
    (called.parent / "below/caller.py").write_text(source + "@kernel\ndef call(a):\n    return plus(a, 2)\n")
    script = "from tsindex.small.below.caller import call; print(call(5))"
    assert installation.python("-c", script) == "7\n"
    called.write_text(SMALL_KERNELS.replace("a + b", "a + b + 1"))
    assert installation.python("-c", script) == "8\n"


KERNEL_IN_PARTS = """
from tsindex.jit import kernel, separate_jitable

@separate_jitable
def halve(a: int) -> float:
    if a < 0:
        raise ValueError("negative")
    return a / 2

@separate_jitable
def quarter(a: int) -> float:
    return halve(a) / 2

@kernel
def call(a):
    return halve(a) + quarter(8)
"""
USE_KERNEL_IN_PARTS = """
from tsindex.parts import call, halve, quarter

try:
    call(-1)
except ValueError as error:
    print(call(5), error, *(sum(own.stats.cache_misses.values()) for own in (call, halve.compiled, quarter.compiled)))
"""


def test_the_separate_parts_of_a_kernel_are_cached_and_mended_one_by_one(tmp_path):
    installation = Installation(tmp_path)
    (tmp_path / "tsindex/parts.py").write_text(KERNEL_IN_PARTS)
    assert installation.python("-c", USE_KERNEL_IN_PARTS) == "4.5 negative 1 1 1\n"
    next(installation.own.glob("*.halve-*")).write_bytes(b"")
    assert installation.python("-c", USE_KERNEL_IN_PARTS) == "4.5 negative 0 1 0\n"


@pytest.mark.skipif(precompile.all_cores() == 1, reason="needs a second core")
def test_another_process_compiles_a_part_of_the_family(tmp_path):
    assert Installation(tmp_path).compilations(FLAG=str(tmp_path / "flag")) == [1, 0, 0]


def test_compile_serves_every_user_and_processor(tmp_path):
    installation = Installation(tmp_path)
    installation.python("-m", "tsindex", "compile")
    assert {path.stat().st_mode & 0o777 for path in installation.shared.iterdir()} == {0o644}
    assert installation.shared.stat().st_mode & 0o777 == 0o755
    assert installation.compilations(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == [0, 0, 0]
    assert not installation.own.exists()


def test_a_processor_is_given_no_kernels_that_need_what_it_lacks():
    everything = ",".join(other.features for other in precompile.stand_ins(jit.this_processor()))
    older = precompile.Processor("older", everything.replace("+avx2", "-avx2"))
    assert [other.features for other in precompile.stand_ins(older)] == [""]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The path of a file in a new folder of kernels."""
    monkeypatch.setenv("TSINDEX_KERNELS", str(tmp_path / "kernels"))
    kernel_cache.write("a-1-x.nbc", b"code")
    assert kernel_cache.read("a-1-x.nbc") == b"code"
    return tmp_path / "kernels/a-1-x.nbc"


@pytest.mark.parametrize("mode", [0o770, 0o707])
@pytest.mark.parametrize("what", ["file", "folder"])
def test_what_others_can_write_is_not_loaded(saved, what, mode):
    (saved if what == "file" else saved.parent).chmod(mode)
    assert kernel_cache.read(saved.name) is None


@only_root
@pytest.mark.parametrize("what", ["file", "folder"])
def test_what_another_user_owns_is_not_loaded(saved, what):
    os.chown(saved if what == "file" else saved.parent, 54321, -1)
    assert kernel_cache.read(saved.name) is None


def test_a_file_under_another_name_is_not_loaded(saved):
    assert kernel_cache.read(saved.rename(saved.with_name("b-1-x.nbc")).name) is None


def test_a_folder_that_cannot_be_made_is_no_error(saved, monkeypatch):
    monkeypatch.setenv("TSINDEX_KERNELS", str(saved / "kernels"))
    kernel_cache.write("b-1-x.nbc", b"code")
    assert kernel_cache.read("b-1-x.nbc") is None


def test_old_versions_are_removed_after_a_while(saved):
    kernel_cache.write("a-1-y.nbc", b"code")
    os.utime(saved, (0, 0))
    kernel_cache.write("a-2-x.nbc", b"code")
    assert sorted(path.name for path in saved.parent.iterdir()) == ["a-1-y.nbc", "a-2-x.nbc"]


WARM_EVERYTHING = """
import importlib, json, pkgutil, sys, tsindex
from tsindex import precompile

precompile.work("tsindex.search.warming:compile_other_stages", "tsindex.search.warming:compile_kernels")
has_scipy = "scipy.linalg" in sys.modules
precompile.work(*(family.warm for family in precompile.FAMILIES))
signatures = {}
for package in ("search", "forecasting", "dlm"):
    for module in pkgutil.walk_packages([f"{tsindex.__path__[0]}/{package}"], f"tsindex.{package}."):
        for kernel in vars(importlib.import_module(module.name)).values():
            if getattr(kernel, "targetoptions", {}).get("nogil"):
                signatures[kernel.__name__] = len(kernel.signatures)
print(json.dumps([signatures, has_scipy]))
"""


def test_the_families_reach_every_kernel_and_searches_load_without_scipy():
    """Numba imports scipy for a kernel that uses array methods such as `max`, which would slow every command."""
    precompile.compile_all([jit.this_processor()])
    signatures, has_scipy = json.loads(subprocess.check_output([sys.executable, "-c", WARM_EVERYTHING]))
    assert {"run_cascade", "run_steps"} < signatures.keys()
    assert {name: count for name, count in signatures.items() if count != 1} == {}
    assert not has_scipy
