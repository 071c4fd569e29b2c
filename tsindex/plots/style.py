"""What the pictures share. They avoid pyplot, so they need no display and leave the caller's settings alone."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

File = str | os.PathLike[str] | None

INK, BLUE, ORANGE, GREY = "#222222", "#0072b2", "#d55e00", "#999999"


class _NotebookFigure(Figure):
    """A notebook shows a plain `Figure` only once pyplot has been set up there."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


@contextmanager
def drawing(width: float, height: float, title: str, file: File) -> Iterator[Figure]:
    """Give a figure to draw on, with its size in inches, and then save it if there is a `file`."""
    style: Any = {
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,  # A dollar sign in a name must not start a formula.
    }
    with matplotlib.rc_context(style):
        figure = _NotebookFigure(figsize=(width, height), layout="constrained", dpi=110)
        if title:
            figure.suptitle(title, fontweight="bold", wrap=True)
        yield figure
        if file:
            figure.savefig(file)


def label(name: object, most: int = 40) -> str:
    """A key or a name as text of at most `most` characters."""
    text = ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    return text if len(text) <= most else text[: most - 1] + "…"


def first_of(title: str, shown: int, total: int, things: str) -> str:
    """Add to a title how many things are shown, if that is not all of them."""
    return title if shown >= total else f"{title} (first {shown} of {total:,} {things})".strip()


def naming_omitted(title: str, shown: Sequence[Any], every: Sequence[Any], things: str) -> str:
    """Add to a title the names of the things that are not shown."""
    omitted = [label(name, 20) for name in every if name not in shown]
    separator = "; " if any("," in name for name in omitted) else ", "
    names = separator.join(omitted[:12]) + (f" and {len(omitted) - 12:,} more" if len(omitted) > 12 else "")
    return f"{title}\n{things.capitalize()} not shown: {names}".strip() if omitted else title


def label_times(panel: Axes, time: Any) -> None:
    """If `time` is a date or a timestamp, give the x axis few enough labels for a narrow panel."""
    if isinstance(time, date):
        zone = getattr(time, "tzinfo", None)
        ticks = AutoDateLocator(zone, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        panel.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks, zone))  # type: ignore[no-untyped-call]
