"""Sending a NumPy array as a `float8[]`, without making a Python object of each number."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from psycopg import postgres
from psycopg.adapt import Dumper
from psycopg.pq import Format

_FLOAT8 = postgres.types["float8"]


@dataclass(frozen=True)
class FloatArray:
    values: NDArray[Any]


class FloatArrayDumper(Dumper):
    format, oid = Format.BINARY, _FLOAT8.array_oid

    def dump(self, obj: FloatArray) -> bytes:
        elements = np.empty(len(obj.values), [("size", ">i4"), ("value", ">f8")])
        elements["size"], elements["value"] = 8, obj.values
        # One dimension, no NULLs, the element type, the length and the first subscript.
        return struct.pack(">5i", 1, 0, _FLOAT8.oid, len(elements), 1) + elements.tobytes()
