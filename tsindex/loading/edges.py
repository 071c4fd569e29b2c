"""A graph's edges, from a file."""

import os
import re
import sys
from typing import Unpack

from tsindex.errors import InputError
from tsindex.loading.files import readable
from tsindex.loading.layout import Layout, find_layout
from tsindex.loading.opening import open_source
from tsindex.loading.options import FileOptions, brief, check_options, option

_ENDS = [("parent", "child"), ("from", "to"), ("source", "target"), ("upstream", "downstream")]


class Edges(list[tuple[str, str, int]]):
    """The edges of a file, and in `groups` the series of those that share a value of its `group` column."""

    groups: list[list[str]]


def read_edges(file: str | os.PathLike[str], **options: Unpack[FileOptions]) -> Edges:
    """Edges as (parent, child, lag), from columns of those names. With no lag, an edge is same-time: lag 0."""
    check_options(options)
    with readable(file) as path:
        layout = find_layout(path, options)
        with open_source(path, layout and _edges_layout(layout), options) as source:
            lowered = [name.lower() for name in source.names]
            ends = next((pair for pair in _ENDS if set(pair) <= set(lowered)), None)
            if not ends:
                hint = f"name them in a header, or say where it is with {option('header_line')}"
                raise InputError(f"expected the columns 'parent' and 'child', got {brief(source.names)}", hint)
            places = [lowered.index(name) for name in (*ends, "lag") if name in lowered]
            grouping = [lowered.index("group")] if "group" in lowered else []
            rows = source.rows(places + grouping, sys.maxsize, as_text=source.names)
    edges = Edges(_edge(number, *row[: len(places)]) for number, row in enumerate(rows, 1))
    members: dict[str, dict[str, None]] = {}
    for edge, row in zip(edges, rows, strict=True):
        if grouping and (label := row[-1]):
            members.setdefault(label, {}).update(dict.fromkeys(edge[:2]))
    edges.groups = [list(group) for group in members.values()]
    return edges


def _edge(number: int, parent: str, child: str, lag: str = "") -> tuple[str, str, int]:
    if not parent or not child:
        raise InputError(f"data row {number:,} has no {'child' if parent else 'parent'}")
    if not (steps := re.fullmatch(r"\+?([0-9]{1,9})([.,]0*)?", lag or "0")):
        raise InputError(f"expected a lag of 0 or more whole steps in data row {number:,}, got {lag!r}")
    return _unguarded(parent), _unguarded(child), int(steps[1])


def _unguarded(name: str) -> str:
    """Without the apostrophe that our own CSV output puts before what could pass for a formula."""
    return name[1:] if name[:2] in ("'=", "'+", "'-", "'@") else name


def _edges_layout(layout: Layout) -> Layout:
    """Among names, a header is hard to tell from an edge. It is an edge if one of its ends occurs again."""
    ends = {cell for row in layout.rows for cell in row[:2]}
    if layout.width not in (2, 3) or (layout.names and not ends & set(layout.names[:2])):
        return layout
    if layout.names and tuple(name.lower() for name in layout.names[:2]) in _ENDS:
        return layout
    if layout.names:
        layout = layout._replace(rows=[layout.names, *layout.rows], skip=layout.skip - 1)
    return layout._replace(names=["parent", "child", "lag"][: layout.width])
