"""Dynamic time warping on arrays: distances between pairs, and exact search. It knows nothing of databases.

A caller cuts its series into segments, runs `prepare` on each, describes the rows to search as `Part`s and calls
`search_many`. `interface.py` defines what goes in and comes out, and `planner.py` outlines the steps.
`discovery.py` finds discords and motifs in the same parts.
"""

from tsindex.normalisations import normalisation as normalisation
from tsindex.search.engine.discovery import FoundPairs as FoundPairs
from tsindex.search.engine.discovery import discords as discords
from tsindex.search.engine.discovery import motifs as motifs
from tsindex.search.engine.interface import LAYOUT_VERSION as LAYOUT_VERSION
from tsindex.search.engine.interface import UNBOUNDED as UNBOUNDED
from tsindex.search.engine.interface import Found as Found
from tsindex.search.engine.interface import Options as Options
from tsindex.search.engine.interface import Part as Part
from tsindex.search.engine.interface import PreparedSegment as PreparedSegment
from tsindex.search.engine.interface import Spec as Spec
from tsindex.search.engine.interface import Stage as Stage
from tsindex.search.engine.interface import Summary as Summary
from tsindex.search.engine.interface import as_query as as_query
from tsindex.search.engine.interface import as_series as as_series
from tsindex.search.engine.layout import prepare as prepare
from tsindex.search.engine.layout import summarise as summarise
from tsindex.search.engine.moments import normalised as normalised
from tsindex.search.engine.neighbours import CandidateSet as CandidateSet
from tsindex.search.engine.pairs import align as align
from tsindex.search.engine.pairs import distance_matrix as distance_matrix
from tsindex.search.engine.pairs import dtw as dtw
from tsindex.search.engine.pairs import envelope as envelope
from tsindex.search.engine.pairs import lb_mv as lb_mv
from tsindex.search.engine.planner import merge as merge
from tsindex.search.engine.planner import search as search
from tsindex.search.engine.planner import search_many as search_many
from tsindex.search.engine.query import match_spacing as match_spacing
from tsindex.search.engine.query import search_radius as search_radius
