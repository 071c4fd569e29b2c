"""Opens the files that users name: plain, compressed, piped, or a sheet of a workbook."""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import IO, Any

from tsindex import limits, progress
from tsindex.errors import InputError, NotFoundError
from tsindex.loading.cells import NUMBERS, form_of
from tsindex.loading.options import FileOptions, brief, option

_FIRST_BLOCK, _BLOCK = 1 << 12, 1 << 16  # The first block is short, since it may be read only as a sample.
_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_UNREADABLE = {".zip", ".npy", ".npz", ".json", ".jsonl", ".feather", ".ts", ".zst"}


@contextmanager
def readable(name: str | os.PathLike[str], options: FileOptions) -> Iterator[tuple[Path, FileOptions]]:
    """Give a CSV or Parquet file that can be read more than once, and the options to read it with.

    A pipe, standard input for `-`, or a workbook's sheet is copied to a temporary file. An InputError that is raised
    meanwhile gets the file's name in front of its message.
    """
    path, piped = Path(name).expanduser(), name == "-"
    try:
        if not piped and not path.exists():
            raise NotFoundError(f"there is no file {os.fspath(name)!r}")
        if path.is_dir() and not piped:
            raise InputError("this is a folder, not a file")
        if path.suffix.lower() in _WORKBOOKS:
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="") as text:
                options = _write_sheet(path, text, options)
                text.flush()
                yield Path(text.name), options
            return
        suffix = (Path(path.stem) if path.suffix.lower() in _UNPACKERS else path).suffix.lower()
        if suffix in _UNREADABLE | _WORKBOOKS:
            raise InputError(f"{suffix} files cannot be read", "save or unpack it as CSV or Parquet")
        if options.get("sheet") is not None:
            raise InputError(f"{option('sheet')} is for workbooks, such as .xlsx files")
        if path.is_file() and not piped:
            yield path, options
            return
        with tempfile.NamedTemporaryFile() as copy, nullcontext(sys.stdin.buffer) if piped else path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            yield Path(copy.name), options
    except InputError as error:
        error.message = f"{'standard input' if piped else path.name}: {error.message}"
        error.args = error.message, error.hint
        raise


def _write_sheet(path: Path, output: Any, options: FileOptions) -> FileOptions:
    """Write a workbook's sheet as CSV, so that its titles, units and totals are treated as they are in any file."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            rows = _chosen_sheet(workbook, options.get("sheet")).to_python(skip_empty_area=False)
    except (CalamineError, OSError) as error:
        raise InputError(f"cannot read the workbook: {error}", "save it again, as .xlsx or CSV") from None
    mark = options.get("decimal") or "."
    csv.writer(output, lineterminator="\n").writerows([_cell_text(cell, mark) for cell in row] for row in rows)
    options = options | {"encoding": "utf-8", "separator": ","}
    # A number that was stored as 1.234 is a fraction, whatever mark the numbers that were typed as text have.
    # Setting the mark also lets IDs such as 1.1 and 1.10 merge, so it is left alone unless such text casts doubt on it.
    has_commas = any(
        isinstance(cell, str) and "," in cell and form_of(cell.strip()) in NUMBERS for row in rows for cell in row
    )
    if has_commas and any(
        isinstance(cell, float) and re.fullmatch(r"-?\d{1,3}\.\d{3}", repr(cell)) for row in rows for cell in row
    ):
        options["decimal"] = mark
    return options


def _chosen_sheet(workbook: Any, name: str | None) -> Any:
    """The sheet of that name, or else the only visible one with data. A sheet of words beside it is taken for notes."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    read_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if name is not None:
        if name not in workbook.sheet_names:
            raise NotFoundError(f"there is no sheet {name!r}", f"the sheets are {brief(workbook.sheet_names)}")
        return read_sheet(name)
    wanted = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
    names = [sheet.name for sheet in workbook.sheets_metadata if (sheet.typ, sheet.visible) == wanted]
    filled = [sheet for sheet in map(read_sheet, names) if sheet.height]
    filled = [sheet for sheet in filled if _has_numbers(sheet)] or filled
    if len(filled) > 1:
        message = f"the workbook has several sheets: {brief([sheet.name for sheet in filled])}"
        raise InputError(message, f"choose one with {option('sheet')}")
    if not filled:
        raise InputError("the workbook is empty")
    return filled[0]


def _has_numbers(sheet: Any) -> bool:
    return any(not isinstance(cell, str) or form_of(cell) in NUMBERS for row in sheet.iter_rows() for cell in row)


def _cell_text(cell: object, decimal_mark: str) -> str:
    if isinstance(cell, float):  # A workbook stores whole numbers as floats too.
        return repr(cell).removesuffix(".0").replace(".", decimal_mark)
    if isinstance(cell, timedelta):  # This is a duration, or a time of day such as 24:00.
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' if cell.days < 0 else ''}{hours}{str(rest)[1:]}"
    return str(cell)


def is_parquet(path: Path) -> bool:
    with open_text(path, None) as (_, raw):
        return path.suffix.lower() == ".parquet" or raw.read(5) == b"PAR1\x15"


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[tuple[IO[str], IO[bytes]]]:
    """Open the text, with every kind of line end as a newline, and the raw file, whose position shows progress."""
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
    """Yield the text after the first `skip` lines, in blocks of whole lines that each end in a newline."""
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
