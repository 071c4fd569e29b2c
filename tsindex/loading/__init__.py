"""Files and data frames to tables, queries and edges.

`layout` finds the table in a text file, DuckDB splits it into cells, `forms` and `columns` decide what each column
holds, and `load` streams the result into COPY. `arguments` reads query and edge files in the same way.
"""
