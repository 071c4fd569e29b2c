"""Exact search of segments of which only an 8-bit copy, the *coarse tier*, is at hand.

`codes.py` defines that copy. `blocks.py` bounds the candidates by its PAA, and `margins.py` says how far a distance to
decoded values can be from the true one. `planner.py` runs the search, and asks for the few exact rows that it needs.
"""

from tsindex.search.engine.coarse.codes import CoarseSegment as CoarseSegment
from tsindex.search.engine.coarse.codes import encode as encode
from tsindex.search.engine.coarse.codes import unpack as unpack
from tsindex.search.engine.coarse.planner import CoarseParts as CoarseParts
from tsindex.search.engine.coarse.planner import merge as merge
from tsindex.search.engine.coarse.planner import search_many as search_many
