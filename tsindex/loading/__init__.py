"""Files and data frames to tables, queries and edges.

`layout` finds the table in a text file. A `plain` one goes straight to COPY. Otherwise DuckDB splits one of the
`sources` into cells, `forms` and `columns` decide what each column holds, and `shapes` writes the rows out. `load`
tries these ways in turn, and `arguments` reads query and edge files by the same ones.
"""
