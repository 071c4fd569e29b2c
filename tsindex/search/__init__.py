"""Search by shape: from the segments and pending changes of an index to the planner, and back to rows."""
