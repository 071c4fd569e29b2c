"""Search by shape over a table.

A search starts in `index.py`. `snapshot.py` finds what the caller's transaction sees: the stored `segments.py` under
the rows that have changed since, arranged by `layout.py`. `query.py` then applies the `filters.py` to the
`candidates.py`, hands them to `engine`, and turns its answer back into keys and times. A refresh is `maintenance.py`.
"""
