"""Dynamic time warping on arrays: distances between pairs, and the planner of exact searches."""

from tsindex.warping.inputs import as_query
from tsindex.warping.planner import merge, normalised, prepare, search, search_many, summarise
from tsindex.warping.types import LAYOUT_VERSION, Found, Options, Part, Segment, Spec, Stage, Summary

__all__ = [
    "LAYOUT_VERSION",
    "Found",
    "Options",
    "Part",
    "Segment",
    "Spec",
    "Stage",
    "Summary",
    "as_query",
    "merge",
    "normalised",
    "prepare",
    "search",
    "search_many",
    "summarise",
]
