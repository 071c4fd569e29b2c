"""The decorators that compile the filter and the forecaster.

These kernels allocate nothing, so they need no reference counting, which would cost more than their arithmetic. They
use no fast-math either, so that a replay of the same readings gives the same bits.
"""

from tsindex import jit
from tsindex.jit import F


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache it on disk until its own folder or the filter changes."""
    return jit.kernel(function, allocates=False)


def subroutine(function: F) -> F:
    """Compile a function into the kernels that call it. Called from Python, it runs as plain Python."""
    return jit.jitable(function)


def stage(function: F) -> F:
    """Like `subroutine`, for a large part of a kernel that runs once a step. Another process can compile it."""
    return jit.separate_jitable(function)


def inlined(function: F) -> F:
    """Like `subroutine`, for a function so short that a call would cost more than its work."""
    return jit.jitable(function, inline=True)
