"""Filling numba's cache ahead of time, for a server, where nothing can cancel a statement while numba compiles."""

from functools import partial

import numpy as np

from tsindex.arrays import frozen
from tsindex.search import engine
from tsindex.search.intervals import copy_rows
from tsindex.search.segment import prepared


def compile_kernels() -> None:
    values = np.random.default_rng(0).normal(size=(8192, 2)).cumsum(axis=0)
    offsets = np.arange(0, len(values) + 1, 64)
    no_rows, start = offsets[:0], offsets[:-1:16]
    copy_rows(frozen(values), no_rows, no_rows, values, no_rows)
    for match in ("series", "windows"):
        spec = engine.Spec(match, "zscore")
        part = engine.Part(partial(prepared, values, offsets, spec), start, start + 64, start)
        for k in (1, 10):
            engine.search([part], values[:32], spec, engine.Options(k))
        engine.discords([part], 32 if match == "windows" else None, spec, engine.Options(1))
