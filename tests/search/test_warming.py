"""A server compiles every kernel before its first search, since nothing can cancel a statement meanwhile."""

import subprocess
import sys

PROGRAM = """
import sys
from tsindex.search.warming import compile_kernels

compile_kernels()
for name, module in list(sys.modules.items()):
    if name.startswith(("tsindex.search.", "tsindex.search.engine.")) and name != "tsindex.search.engine.pairs":
        for kernel in vars(module).values():
            if getattr(kernel, "targetoptions", {}).get("nogil"):
                print(kernel.__name__, len(kernel.signatures))
"""


def test_warming_reaches_every_kernel_of_a_search():
    lines = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True).stdout
    signatures = dict(map(str.split, lines.splitlines()))
    assert "run_cascade" in signatures
    assert {name: count for name, count in signatures.items() if count != "1"} == {}


def test_cached_kernels_load_without_scipy():
    """Numba imports it for a kernel that uses array methods such as `max`, which slows every command."""
    program = f"{PROGRAM}\nassert 'scipy.linalg' not in sys.modules"
    subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
