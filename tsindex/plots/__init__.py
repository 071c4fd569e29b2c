"""Pictures of matches, forecasts and graphs. Each gives a matplotlib Figure, and saves it if given a `file`."""

from tsindex.plots.forecasts import plot_forecasts
from tsindex.plots.graphs import plot_graph
from tsindex.plots.matches import plot_matches

__all__ = ["plot_forecasts", "plot_graph", "plot_matches"]
