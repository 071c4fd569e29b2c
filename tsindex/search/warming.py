"""Filling numba's cache ahead of time, for a server, where nothing can cancel a statement while numba compiles."""

from functools import cache, partial

import numpy as np

from tsindex import warping
from tsindex.search.intervals import copy_rows
from tsindex.search.segment import prepared
from tsindex.warping.types import frozen


def compile_kernels() -> None:
    values = np.random.default_rng(0).normal(size=(4096, 2)).cumsum(axis=0)
    offsets = np.arange(0, len(values) + 1, 64)
    no_rows = offsets[:0]
    copy_rows(frozen(values), no_rows, no_rows, values, no_rows)
    for match in ("series", "windows"):
        for normalize in ("none", "zscore"):
            spec = warping.Spec(match, normalize)
            part = warping.Part(
                cache(partial(prepared, values, offsets, spec)), offsets[:-1], offsets[1:], offsets[:-1]
            )
            warping.search([part], values[:32] + 1, spec, warping.Options())
