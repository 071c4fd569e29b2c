"""Ctrl-C at any moment of a short call is a KeyboardInterrupt, and never a crash."""

import subprocess
import sys

PROGRAM = """
import signal
import numpy as np
from tsindex import warping

values, offsets, spec = np.random.default_rng(0).normal(size=(500, 1)), np.array([0, 500]), warping.Spec("windows")
segment = warping.prepare(values, offsets, warping.summarise(values, offsets, spec), spec)

def calls():
    part = warping.Part(lambda: segment, offsets[:1], offsets[1:], offsets[:1])
    warping.search([part], values[:64] + 1, spec, warping.Options(3))
    warping.align(values[:64], values[64:128])
    warping.lb_mv(values[:64], values[64:128])

calls()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for attempt in range(300):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0005 + attempt * 3e-6)
        for _ in range(1000):
            calls()
    except KeyboardInterrupt:
        print("stopped")
"""


def test_an_interrupt_never_crashes_a_kernel_that_is_returning():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    # Python itself drops one that arrives in a finalizer.
    assert ended.stdout.count("stopped") > 200
