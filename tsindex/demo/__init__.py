"""A simulated motorway network, for `tsindex demo` and for trying things out."""

from tsindex.demo.motorway import EDGES, Motorway, simulate
from tsindex.demo.table import load_readings, remove_readings

__all__ = ["EDGES", "Motorway", "load_readings", "remove_readings", "simulate"]
