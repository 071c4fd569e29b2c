import ctypes
import platform
import zlib

import pytest

from tsindex.search.engine import threads

_M_PERTURB = -6


@pytest.fixture(autouse=True)
def dirty_memory(request):
    """Have glibc fill new memory with junk. Otherwise a kernel that reads too early finds its last call's values."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Memory gets the byte's complement, which as floats makes NaN, large, ordinary and tiny negative values.
    mallopt(_M_PERTURB, (0x100, 0x81, 0xBE, 0x7F)[zlib.crc32(request.node.name.encode()) % 4])
    yield
    mallopt(_M_PERTURB, 0)


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr(threads, "NANOSECONDS_PER_THREAD", 1.0)
