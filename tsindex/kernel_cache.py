"""The files in which compiled kernels are kept between processes.

There are two folders. `tsindex compile` fills the one inside the package, which every user can read. A kernel that is
compiled on demand goes to the user's own, under `TSINDEX_CACHE`. A file holds machine code, so it is loaded only if
nobody could have written it but this user, root or the owner of the package. A file that is missing, damaged or not
trusted only means that the kernel is compiled again.
"""

import os
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import xxhash

from tsindex.cache import cache_folder

PACKAGE_FOLDER = Path(__file__).with_name("__pycache__") / "kernels"

_CHECKSUM_BYTES = 16
_EXPIRY_SECONDS = 30 * 86400


def own_folder() -> Path:
    """The folder to which this process writes kernels."""
    return Path(os.environ.get("TSINDEX_KERNELS") or cache_folder() / "kernels")


def _is_trusted(status: os.stat_result) -> bool:
    owners = os.geteuid(), 0, Path(__file__).stat().st_uid
    return status.st_uid in owners and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(name.encode() + content)


def read(name: str) -> bytes | None:
    """What `write` saved under this name, from either folder."""
    for folder in (PACKAGE_FOLDER, own_folder()):
        with suppress(OSError):
            if not _is_trusted(folder.stat()):
                continue
            with (folder / name).open("rb") as file:
                if _is_trusted(os.fstat(file.fileno())):
                    checksum, content = file.read(_CHECKSUM_BYTES), file.read()
                    if checksum == _checksum(name, content):
                        return content
    return None


def make_folder(folder: Path) -> bool:
    """Create a folder for kernels, which is private unless it is the package's. Says whether it can be used."""
    try:
        for each in (folder.parent, folder):
            if not each.is_dir():
                each.mkdir(0o700, parents=True, exist_ok=True)
                if folder == PACKAGE_FOLDER:
                    each.chmod(0o755)
        return _is_trusted(folder.stat()) and os.access(folder, os.W_OK)
    except OSError:
        return False


def write(name: str, content: bytes) -> None:
    """Save a kernel if that is possible. Its name is `kernel-version-variant`, and old versions of it are removed."""
    folder, (kernel, version, _) = own_folder(), name.split("-")
    if not make_folder(folder):
        return
    with suppress(OSError):
        descriptor, draft = tempfile.mkstemp(prefix=f"{kernel}-draft", dir=folder)
        try:
            with open(descriptor, "wb") as file:
                os.fchmod(descriptor, 0o644 if folder == PACKAGE_FOLDER else 0o600)
                file.write(_checksum(name, content) + content)
            os.replace(draft, folder / name)
        finally:
            Path(draft).unlink(missing_ok=True)
        # Another installation may share this folder, so a version is not removed as soon as there is a new one.
        for path in folder.glob(f"{kernel}-*"):
            if f"-{version}-" not in path.name and time.time() - path.stat().st_mtime > _EXPIRY_SECONDS:
                path.unlink()
