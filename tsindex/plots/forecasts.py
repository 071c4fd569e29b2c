"""Draws forecasts and backtests as fan charts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tsindex.errors import InputError
from tsindex.plots.style import BLUE, INK, File, drawing, first_of, label, label_times, naming_omitted

_MOST_SERIES = 12
_MOST_STEPS = 150  # A third of the width shows this many steps of a backtest. More would hide the errors.


def plot_forecasts(
    rows: Iterable[Any],
    history: Mapping[Any, tuple[Sequence[Any], Sequence[Any]]] | None = None,
    *,
    title: str = "",
    file: File = None,
) -> Figure:
    """Draw a panel for each of the first twelve series, with its forecasts and their intervals.

    Args:
        rows: The result of `Model.forecast` or `Model.backtest`. A backtest's last rows are drawn at their shortest
            horizon, with what was then observed.
        history: For each series, the times and values to draw before its forecasts, as `Model.recent` returns them.
        title: The figure's title. The names of any series that are left out are added to it.
        file: Where to save the figure, if anywhere.

    Raises:
        InputError: If there are no rows.
    """
    by_series: dict[Any, list[Any]] = {}
    for row in rows:
        by_series.setdefault(row.series, []).append(row)
    # A backtest also has rows for a series that had not begun, which would get a panel with no values or times.
    by_series = {key: own for key, own in by_series.items() if any(map(_has_forecast, own))}
    if not by_series:
        raise InputError("there are no forecasts to draw")
    shown = list(by_series)[:_MOST_SERIES]
    across = 1 if len(shown) < 3 else 2 if len(shown) < 7 else 3
    down = math.ceil(len(shown) / across)
    title = naming_omitted(first_of(title, len(shown), len(by_series), "series"), shown, list(by_series), "series")
    with drawing(11, 1 + 2.1 * down, title, file) as figure:
        for place, series in enumerate(shown, 1):
            panel = figure.add_subplot(down, across, place, title="" if series is None else label(series))
            _draw_fan(panel, by_series[series], (history or {}).get(series), _MOST_STEPS * 3 // across)
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _has_forecast(row: Any) -> bool:
    return row.mean is not None and not math.isnan(row.mean)


def _draw_fan(panel: Axes, rows: list[Any], past: tuple[Sequence[Any], Sequence[Any]] | None, most: int) -> None:
    name = "forecast"
    if hasattr(rows[0], "actual"):
        horizon = min(row.horizon for row in rows)
        rows = [row for row in rows if row.horizon == horizon]
        name = f"forecast at horizon {horizon}" + (f", last {most} steps" if len(rows) > most else "")
        rows = rows[-most:]
        past = [row.time for row in rows], [row.actual for row in rows]
    times = [row.time for row in rows]
    mean, lower, upper = np.array([(row.mean, row.lower, row.upper) for row in rows], dtype=float).T
    label_times(panel, times[0])
    if past is not None:
        observed = np.array(past[1], dtype=float)
        (line,) = panel.plot(past[0], observed, color=INK, linewidth=0.8, label="observed", zorder=3)
        # A line does not show a reading that has a gap on both sides.
        is_gap = np.isnan(np.pad(observed, 1, constant_values=np.nan))
        if (is_lone := is_gap[:-2] & ~is_gap[1:-1] & is_gap[2:]).any():
            line.set(marker=".", markersize=3, markevery=is_lone)
    panel.plot(times, mean, color=BLUE, linewidth=1.3, marker="o" if len(rows) == 1 else "", label=name)
    # The edge keeps an interval of one step visible.
    edge = 4 if len(rows) == 1 else 0
    panel.fill_between(times, lower, upper, color=BLUE, alpha=0.2, linewidth=edge, label="interval")
