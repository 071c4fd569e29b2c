"""Exact search of segments of which only an 8-bit copy, the *coarse tier*, is at hand.

`codes.py` defines that copy. `planner.py` outlines the search, which asks its caller for the few exact rows it needs.
"""

from tsindex.search.engine.coarse.codes import SCALED_ROWS as SCALED_ROWS
from tsindex.search.engine.coarse.codes import CoarseSegment as CoarseSegment
from tsindex.search.engine.coarse.codes import bytes_of_rows as bytes_of_rows
from tsindex.search.engine.coarse.codes import encode as encode
from tsindex.search.engine.coarse.codes import unpack as unpack
from tsindex.search.engine.coarse.planner import CoarseParts as CoarseParts
from tsindex.search.engine.coarse.planner import search_many as search_many
