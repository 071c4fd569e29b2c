"""Pictures of matches, forecasts and graphs. Each call returns a matplotlib Figure, and can save it to a `file`."""

from tsindex.plots.forecasts import plot_forecasts
from tsindex.plots.graphs import plot_graph
from tsindex.plots.matches import plot_discoveries, plot_matches, plot_record

__all__ = ["plot_discoveries", "plot_forecasts", "plot_graph", "plot_matches", "plot_record"]
