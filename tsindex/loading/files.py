"""Opening the files that users name."""

import bz2
import csv
import gzip
import io
import lzma
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from tsindex import limits, progress
from tsindex.errors import InputError, NotFoundError
from tsindex.loading.options import option

_FIRST_BLOCK, _BLOCK = 1 << 12, 1 << 16  # a short start, for those who want only a sample
_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NOT_CSV = {".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".npy", ".npz", ".json", ".jsonl", ".feather", ".ts", ".zst"}


@contextmanager
def readable(name: str | os.PathLike[str]) -> Iterator[Path]:
    """A path that can be read more than once, so a copy of a pipe, or of standard input for `-`.

    Complaints about the content are given the file's name.
    """
    path, piped = Path(name).expanduser(), name == "-"
    try:
        if not piped and not path.exists():
            raise NotFoundError(f"there is no file {os.fspath(name)!r}")
        if path.is_dir() and not piped:
            raise InputError("this is a folder, not a file")
        if (suffix := (Path(path.stem) if path.suffix.lower() in _UNPACKERS else path).suffix.lower()) in _NOT_CSV:
            raise InputError(f"{suffix} files cannot be read", "save or unpack it as CSV or Parquet")
        if path.is_file() and not piped:
            yield path
            return
        with tempfile.NamedTemporaryFile() as copy, nullcontext(sys.stdin.buffer) if piped else path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            yield Path(copy.name)
    except InputError as error:
        error.message = f"{'standard input' if piped else path.name}: {error.message}"
        error.args = error.message, error.hint
        raise


def is_parquet(path: Path) -> bool:
    with open_text(path, None) as (_, raw):
        return path.suffix.lower() == ".parquet" or raw.read(5) == b"PAR1\x15"


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[tuple[IO[str], IO[bytes]]]:
    """The file's text, with every kind of line end as a newline, and the raw file, whose position is the progress."""
    try:
        with path.open("rb") as raw:
            unpack = _UNPACKERS.get(path.suffix.lower())
            yield io.TextIOWrapper(unpack(raw) if unpack else raw, encoding=encoding or "utf-8-sig"), raw
    except UnicodeError:
        hint = f"set {option('encoding')}, often to cp1252 or utf-16"
        raise InputError(f"the file is not {encoding or 'UTF-8'} text", hint) from None
    except (OSError, EOFError, LookupError, zlib.error, lzma.LZMAError, csv.Error) as error:
        raise InputError(f"cannot read the file: {getattr(error, 'strerror', None) or error}") from None


def refuse_nul(text: str) -> None:
    if "\0" in text:
        hint = f"if the file is UTF-16, set {option('encoding')}; otherwise remove it"
        raise InputError("the file has a NUL character, which PostgreSQL's text cannot hold", hint)


def text_blocks(path: Path, encoding: str | None, skip: int, advance: progress.Advance) -> Iterator[str]:
    """The text after `skip` lines, some whole lines at a time, each with its newline."""
    with open_text(path, encoding) as (text, raw):
        for _ in range(skip):
            text.readline()
        done, size = 0, _FIRST_BLOCK
        while block := text.read(size) + text.readline(limits.LINE_LENGTH):
            refuse_nul(block := block.removeprefix("\ufeff"))
            if not block.endswith("\n"):
                limits.check("the length of a line", len(block.rpartition("\n")[2]), limits.LINE_LENGTH - 1)
                block += "\n"
            yield block
            advance(raw.tell() - done)
            done, size = raw.tell(), min(2 * size, _BLOCK)
