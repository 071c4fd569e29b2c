"""Dynamic time warping on arrays: distances between pairs, and the planner of exact searches."""

from tsindex.warping.inputs import as_query as as_query
from tsindex.warping.pairs import align as align
from tsindex.warping.pairs import dtw as dtw
from tsindex.warping.pairs import envelope as envelope
from tsindex.warping.pairs import lb_mv as lb_mv
from tsindex.warping.planner import merge as merge
from tsindex.warping.planner import search as search
from tsindex.warping.planner import search_many as search_many
from tsindex.warping.planner import search_radius as search_radius
from tsindex.warping.scaling import normalised as normalised
from tsindex.warping.segment import prepare as prepare
from tsindex.warping.summary import summarise as summarise
from tsindex.warping.types import LAYOUT_VERSION as LAYOUT_VERSION
from tsindex.warping.types import Found as Found
from tsindex.warping.types import Options as Options
from tsindex.warping.types import Part as Part
from tsindex.warping.types import Segment as Segment
from tsindex.warping.types import Spec as Spec
from tsindex.warping.types import Stage as Stage
from tsindex.warping.types import Summary as Summary
