"""Files and data frames to tables, queries and edges.

A `source` is `text`, whose table `layout` finds, or `typed`: Parquet or a frame. A census of the `forms` of its cells
decides its `columns`, and it then gives its rows as plain CSV: to COPY for `load`, or else for a `query` or `edges`.
"""
