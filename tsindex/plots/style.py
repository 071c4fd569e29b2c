"""What the pictures share. They avoid pyplot, so they need no display and leave the caller's settings alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

File = str | os.PathLike[str] | None

INK, BLUE, ORANGE, GREY = "#222222", "#0072b2", "#d55e00", "#999999"


@contextmanager
def drawing(width: float, height: float, title: str, file: File) -> Iterator[Figure]:
    style: Any = {
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,  # a $ in a name is a $
    }
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(width, height), layout="constrained", dpi=110)
        if title:
            figure.suptitle(title, fontweight="bold")
        yield figure
        if file:
            figure.savefig(file)


def label(name: object, most: int = 40) -> str:
    text = ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    return text if len(text) <= most else text[: most - 1] + "…"


def first_of(title: str, shown: int, total: int, things: str) -> str:
    """A title that owns up to what was left out."""
    return title if shown >= total else f"{title} (first {shown} of {total:,} {things})".strip()
