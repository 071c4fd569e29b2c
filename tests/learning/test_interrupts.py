"""Ctrl-C while buckets are summed or a graph is searched is a KeyboardInterrupt."""

import subprocess
import sys

PROGRAM = """
import signal
import numpy as np
from tsindex.buckets import sums
from tsindex.forecast.structure.families import Family
from tsindex.forecast.structure.orders import GraphSearch

search = GraphSearch([{(): Family(0.0, ())}] * 10, [()] * 10, [()] * 10)

def calls():
    sums.complete(np.ones((500, 1, 1 + sums.EXTRAS)), np.ones(500), sums.no_habits(1), True)
    search.improve()

calls()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for attempt in range(100):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt * 1e-5)
        for _ in range(1000):
            calls()
    except KeyboardInterrupt:
        print("stopped")
"""


def test_an_interrupt_never_crashes_a_kernel_that_is_returning():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    # Python itself drops one that arrives in a finalizer.
    assert ended.stdout.count("stopped") > 60
