"""The quick mode, which must stay well under ten minutes on two slow cores, and the long one."""

import os

import pytest

LONG = os.environ.get("TSINDEX_LONG") == "1"
long_only = pytest.mark.skipif(not LONG, reason="it is slow, so it runs only with TSINDEX_LONG=1")
