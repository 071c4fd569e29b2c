"""A table's readings in buckets of time, on the local clock. Models and graph learning both read them so."""
