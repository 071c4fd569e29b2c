"""Forecast models over tables.

`model` is the handle that users call, and `refresh` is the place to start reading. The subpackage `adaptive` holds the
forecaster, which works on arrays, and `structure` learns a graph of series.
"""
