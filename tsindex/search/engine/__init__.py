"""Dynamic time warping on arrays: distances between pairs, and the planner of exact searches."""

from tsindex.search.engine.inputs import as_query as as_query
from tsindex.search.engine.pairs import align as align
from tsindex.search.engine.pairs import dtw as dtw
from tsindex.search.engine.pairs import envelope as envelope
from tsindex.search.engine.pairs import lb_mv as lb_mv
from tsindex.search.engine.planner import merge as merge
from tsindex.search.engine.planner import search as search
from tsindex.search.engine.planner import search_many as search_many
from tsindex.search.engine.planner import search_radius as search_radius
from tsindex.search.engine.scaling import normalised as normalised
from tsindex.search.engine.segment import prepare as prepare
from tsindex.search.engine.summary import summarise as summarise
from tsindex.search.engine.types import LAYOUT_VERSION as LAYOUT_VERSION
from tsindex.search.engine.types import Found as Found
from tsindex.search.engine.types import Options as Options
from tsindex.search.engine.types import Part as Part
from tsindex.search.engine.types import Segment as Segment
from tsindex.search.engine.types import Spec as Spec
from tsindex.search.engine.types import Stage as Stage
from tsindex.search.engine.types import Summary as Summary
