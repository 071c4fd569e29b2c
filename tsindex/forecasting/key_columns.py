"""Noticing that `series` lacks a column of the key, so that a model would average watts with volts.

The rows of one series are really several if some other columns split them into *subseries*, each of which reports at
a steady interval, and these report at nearly the same moments. Subseries that take turns evenly are left alone, because
a column such as the hour of the day splits any series in that way.
"""

import json
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats, Ints
from tsindex.errors import InputError
from tsindex.forecasting.catalog import StoredModel
from tsindex.postgres.session import Session, query

# A first fit looks at this many rows. Each refresh looks at a few, since a table may gain a metric at any time.
MANY_ROWS, FEW_ROWS = 20_000, 200
_FEWEST_CLASHES = 4
# Two columns are tried together if both are among the first few.
_PAIRED_COLUMNS = 6


def check(session: Session, model: StoredModel, key: str, rows: int) -> None:
    """Refuse to average the last `rows` of series `key` if they are really several, unless a mean was asked for."""
    if model.aggregate and (model.step or model.series):
        return

    def latest_rows(**pieces: str) -> tuple[NDArray[Any], Floats, Ints]:
        target = model.source.sql["channels"][0]
        statement = model.source.statement("forecasting.key_columns.latest_rows", target=target, **pieces)
        sent, values, hashes = session.fetch(statement, key, rows)[0]
        times = model.source.time_type.decode(sent or b"")
        return times, np.array(json.loads(values or "[]"), float), np.array(json.loads(hashes or "[]"), np.int64)

    gaps = np.diff(latest_rows(hashes="0")[0])
    if len(gaps) < _FEWEST_CLASHES or np.sum(gaps <= gaps.mean() / 4) < _FEWEST_CLASHES:
        return
    table = model.source.sql["table"]
    for names, hashes_sql, rows_sql in session.fetch(query("forecasting.key_columns.candidates"), model.name):
        times, values, hashes = latest_rows(hashes=hashes_sql, rows=rows_sql)
        if columns := _splitting_columns(times, values, hashes):
            listed = " and ".join(f'"{json.loads(names)[column]}"' for column in columns)
            raise InputError(
                f"times occur more than once in table {table}, once for each value of {listed}",
                f"add {listed} to series, choose the rows with `where`, or give an aggregate to combine them",
            )
    if not (model.step or model.series) and rows == MANY_ROWS and np.mean(gaps == 0) > 1 / 3:
        hint = "give as series the columns that tell the series apart, or a step to combine repeats"
        raise InputError(f"most times occur more than once in table {table}", hint)


def _splitting_columns(times: NDArray[Any], values: Floats, hashes: Ints) -> tuple[int, ...]:
    """Return one or two columns of `hashes` that split the rows into simultaneous subseries, or none."""
    varying = [column for column, own in enumerate(hashes.T) if 1 < len(np.unique(own)) <= len(own) / 2]
    for columns in (*combinations(varying, 1), *combinations(varying[:_PAIRED_COLUMNS], 2)):
        subseries = np.unique(hashes[:, columns], axis=0, return_inverse=True)[1].ravel()
        if _are_simultaneous_subseries(times, values, subseries):
            return columns
    return ()


def _are_simultaneous_subseries(times: NDArray[Any], values: Floats, subseries: Ints) -> bool:
    order, count = np.argsort(subseries, kind="stable"), subseries.max() + 1
    is_same_subseries = np.diff(subseries[order]) == 0
    own_gaps, own_changes = (np.abs(np.diff(column[order]))[is_same_subseries] for column in (times, values))
    if len(own_gaps) < count or not (interval := np.median(own_gaps)):
        return False
    # A gap is steady if it is like the one before it, so the subseries need not share an interval.
    is_steady = (own_gaps[1:] > 0) & (np.abs(np.diff(own_gaps)) <= own_gaps[1:] / 5)
    clashes = (np.diff(times) <= interval / (4 * count)) & (np.diff(subseries) != 0)
    if clashes.sum() < _FEWEST_CLASHES or is_steady.mean() <= 0.6:
        return False
    # A few rows that were delivered twice do no harm, but a few of another quantity do.
    return bool(clashes.mean() > 0.3 or np.median(np.abs(np.diff(values))[clashes]) > 5 * np.median(own_changes))
