"""Learning the graph of a table's series."""
