"""Reads files, data frames and arrays, for loading into a table or as a query or a list of edges.

1. `files` opens a file, and turns a workbook's sheet into CSV. `layout` finds the separator and header of a CSV file.
2. A `source` gives the cells: `text` for CSV, and `arrow` for Parquet, frames and arrays.
3. `cells` counts the forms that a column's cells take, and `columns` infers the column's type from those counts.
4. The source then writes its rows as blocks of standard CSV, which `transforms` may reshape and check.
5. `load` sends the blocks to a table through `tables`, and `readers` parses them as a query or as edges.
"""
