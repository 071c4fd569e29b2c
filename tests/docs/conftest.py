import os

import pytest


@pytest.fixture
def is_rewriting():
    """Whether to write what the product prints into the manual, as `make docs-rewrite` asks, and not compare them."""
    return os.environ.get("TSINDEX_REWRITE_DOCS") == "1"
