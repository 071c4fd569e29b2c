"""A copy of tsindex for PL/Python, since the server's user may be unable to read the checkout."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy

import tsindex
from tsindex.postgres.embedded import Account


@contextmanager
def readable_package() -> Iterator[list[str]]:
    """The `python_path` for a local server. The copy includes the compiled kernels, so the server need not compile."""
    from tsindex import jit, precompile

    precompile.compile_all([jit.this_processor()])
    with tempfile.TemporaryDirectory(prefix="tsindex-package-") as name:
        folder = Path(name)
        account = Account.for_folder(folder / "tsindex")
        shutil.copytree(Path(tsindex.__file__).parent, folder / "tsindex")
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, account.uid, account.gid)
        yield [name, str(Path(numpy.__file__).parents[1])]
