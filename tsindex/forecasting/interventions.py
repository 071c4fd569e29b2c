"""Turns a model's events, which lie between two instants, into the forecaster's interventions on whole buckets."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive import Intervention
from tsindex.forecasting.grid import Grid


def in_buckets(events: list[list[Any]], grid: Grid, aggregate: str | None) -> list[Intervention]:
    """Return the interventions of events, each of which is a series, a start, an end, a shift, a factor and an sd."""
    # A bucket's only reading, or its highest, is either affected by an event or not. Nor do the hours of an event tell
    # its share of a day, which may be all of its opening hours.
    has_several_days = grid.spans_days and 0 < 2 * grid.timetable.usual_gap <= grid.step.ticks
    if has_several_days and aggregate not in ("min", "max", "last"):
        return _prorated(events, grid)
    return [Intervention(key, *grid.span(start, end), *size) for key, start, end, *size in events]


def _prorated(events: list[list[Any]], grid: Grid) -> list[Intervention]:
    """Give each event a share of its effect in a bucket that it covers only partly. Such shares add up."""
    whole, parts = [], defaultdict[tuple[str, int], Floats](lambda: np.zeros(3))
    for key, start, end, shift, factor, sd in events:
        first, stop = grid.span(start, end)
        for low, high in pairwise(sorted({first, first + 1, stop - 1, stop})):
            opens, closes = float(grid.edge_instant(low)), float(grid.edge_instant(high))
            share = (min(end, closes) - max(start, opens)) / (closes - opens)
            if share == 1:
                whole.append(Intervention(key, low, high, shift, factor, sd))
            else:
                parts[key, low] += share * np.array([shift, factor - 1, sd])
    return whole + [
        Intervention(key, step, step + 1, shift, max(round(1 + change, 12), 0.0), sd)
        for (key, step), (shift, change, sd) in parts.items()
    ]
