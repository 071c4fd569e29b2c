"""Filling numba's cache ahead of time, for a server, where nothing can cancel a statement while numba compiles."""

from functools import partial

import numpy as np

from tsindex.arrays import frozen
from tsindex.normalisations import NORMALISATIONS
from tsindex.search import engine
from tsindex.search.intervals import copy_rows
from tsindex.search.segments import prepare


def compile_kernels() -> None:
    """Run small searches of each kind, which between them call every kernel."""
    values = np.random.default_rng(0).normal(size=(8192, 2)).cumsum(axis=0)
    offsets = np.arange(0, len(values) + 1, 64)
    no_rows, start = offsets[:0], offsets[:-1:16]
    copy_rows(frozen(values), no_rows, no_rows, values, no_rows)
    # The normalisation that does the most reaches every kernel that the others do.
    normalize = max(NORMALISATIONS, key=NORMALISATIONS.__getitem__)
    for match in ("series", "windows"):
        spec = engine.Spec(match, normalize)
        part = engine.Part(partial(prepare, values, offsets, spec), start, start + 64, start)
        for k in (1, 10):
            engine.search([part], values[:32], spec, engine.Options(k))
        engine.discords([part], 32 if match == "windows" else None, spec, engine.Options(1))
