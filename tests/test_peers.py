"""The calls that the manual gives to people coming from other libraries, run as they are printed."""

import os
import pickle
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tsindex

MANUAL = (Path(__file__).parents[1] / "docs" / "how-to" / "classify.md").read_text()
IMPORTS = {
    "tslearn": "from tslearn.metrics import dtw",
    "dtaidistance": "from dtaidistance import dtw_ndim",
    "aeon": "from aeon.distances import dtw_distance",
}
SCRIPT = """
import pickle, sys
{imports}
pickle.dump([{call} for a, b, n, r in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


@pytest.mark.parametrize("library", IMPORTS)
def test_the_printed_call_gives_our_distance(library):
    (call,) = re.findall(rf"^\| {library} \| `(.+?)` \|", MANUAL, re.M)
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    rng = np.random.default_rng(0)
    cases = [(*rng.normal(size=(2, n, 3)).cumsum(1), n, r) for n in (7, 20, 30) for r in range(n)]
    # In a process of its own the library can run uncompiled, which saves many seconds.
    command = [sys.executable, "-c", SCRIPT.format(imports=IMPORTS[library], call=call)]
    output = subprocess.check_output(command, input=pickle.dumps(cases), env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert [tsindex.dtw(a, b, radius=r) for a, b, _, r in cases] == pytest.approx(pickle.loads(output), rel=1e-12)
