"""Ctrl-C at any moment of a short call of a kernel is a KeyboardInterrupt, and never a crash."""

import subprocess
import sys

import pytest

SEARCHING = """
from tsindex.search import engine

values, offsets, spec = np.random.default_rng(0).normal(size=(500, 1)), np.array([0, 500]), engine.Spec("windows")
segment = engine.prepare(values, offsets, spec)

def calls():
    part = engine.Part(lambda: segment, offsets[:1], offsets[1:], offsets[:1])
    engine.search([part], values[:64] + 1, spec, engine.Options(3))
    engine.align(values[:64], values[64:128])
    engine.lb_mv(values[:64], values[64:128])
"""

SUMMING_AND_LEARNING = """
from tsindex.forecasting import sums
from tsindex.forecasting.adaptive import Settings
from tsindex.forecasting.buckets import EXTRA_CHANNELS
from tsindex.forecasting.grid import Step, grid_of
from tsindex.forecasting.structure.families import Family
from tsindex.forecasting.structure.orders import GraphSearch

search = GraphSearch([{(): Family(0.0, ())}] * 10, [()] * 10, [()] * 10)

def calls():
    grid = grid_of("integer", Step(1))
    sums.complete(np.ones((500, 1, 1 + EXTRA_CHANNELS)), np.arange(500), grid, sums.no_history(1, grid), Settings())
    search.improve()
"""

INTERRUPTING = """
calls()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for attempt in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0005 + attempt * 5e-6)
        for _ in range(1000):
            calls()
    except KeyboardInterrupt:
        print("stopped")
"""


@pytest.mark.parametrize("calls", [SEARCHING, SUMMING_AND_LEARNING], ids=["searching", "summing and learning"])
def test_an_interrupt_never_crashes_a_kernel_that_is_returning(calls):
    program = f"import signal\nimport numpy as np\n{calls}{INTERRUPTING}"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    # Python itself drops one that arrives in a finalizer.
    assert ended.stdout.count("stopped") > 200
