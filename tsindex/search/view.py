"""An index as the caller's transaction sees it: its stored segments, overridden by stretches read from the table.

One statement gives a stamp of the segment list and the pending changes. While the stamp stays the same, the view
made for it is used again, and that statement is the search's only round trip.
"""

from collections import OrderedDict
from functools import cached_property
from itertools import compress, pairwise
from math import inf

import numpy as np

from tsindex import limits
from tsindex.arrays import Ints
from tsindex.postgres import indexes
from tsindex.postgres.indexes import IndexState
from tsindex.postgres.segments import MovedOnError
from tsindex.postgres.session import Session
from tsindex.postgres.source import spans_of
from tsindex.search.candidates import Candidates, stretch_edges
from tsindex.search.layout import Layout
from tsindex.search.scales import Scales
from tsindex.search.segment import StoredSegment, spec_of, split
from tsindex.search.tidy import tidy

_GAP_IN_SPACINGS = 5
_MOST_LAYERS = 8
_MOST_LENGTHS = 8
_MOST_INDEXES = 64

_latest: OrderedDict[str, "View"] = OrderedDict()


class View:
    """`earlier` are the views beneath this one, each with fewer of the pending changes' `tokens`."""

    def __init__(
        self, layout: Layout, stamp: str | None, tokens: Ints, earlier: tuple["View", ...], scales: Scales | IndexState
    ) -> None:
        self.layout, self.stamp, self.tokens, self.earlier = layout, stamp, tokens, earlier
        self.index, self.spec = layout.index, spec_of(layout.index)
        self.scale = np.array(scales.deviations, float) if self.index.normalize == "channel" else None
        self.max_gap = self.index.max_gap or _GAP_IN_SPACINGS * (scales.spacing or inf)
        self.is_quiet = False
        self._candidates: OrderedDict[int, Candidates] = OrderedDict()

    def candidates(self, length: int) -> Candidates:
        """`length` is that of a window, or 0 for whole series."""
        found = self._candidates.get(length)
        if found is None:
            beneath = next(filter(None, (view._candidates.get(length) for view in reversed(self.earlier))), None)
            if self.index.match == "series":
                found = Candidates.of_series(self.layout, beneath)
            else:
                found = Candidates.of_windows(self.layout, self.stretches, length, beneath)
            self._candidates[length] = found
            if len(self._candidates) > _MOST_LENGTHS:
                self._candidates.popitem(last=False)
        return found

    @cached_property
    def stretches(self) -> Ints:
        return stretch_edges(self.layout, self.max_gap)


def remembered(stamp: str | None) -> View | None:
    """The latest view that this process has of the same segments."""
    return _latest.get(indexes.stored_part(stamp))


def current(session: Session, name: str) -> View:
    stamp = indexes.stamp(session, name)
    view = remembered(stamp)
    if view is not None and view.stamp == stamp:
        view.is_quiet = True
        return view
    index = view.index if view else indexes.state(session, name)
    view = view or _stored(index)
    if view is None or view.stamp is None or view.stamp != stamp:
        view = _with_changes(session, index, view)
    if view.stamp and indexes.is_reusable(view.stamp):
        for key, other in list(_latest.items()):
            if other.index.id == index.id or len(_latest) >= _MOST_INDEXES:
                _latest.pop(key, None)
        _latest[indexes.stored_part(view.stamp)] = view
    return view


def _stored(index: IndexState) -> View | None:
    """The view of the segments alone, if they can be trusted."""
    if not (index.stamp and index.deviations) or spans_of(index.unseen) is None:
        return None
    known = {
        segment.id: segment
        for view in list(_latest.values())
        if view.index.id == index.id
        for segment in view.layout.segments
        if isinstance(segment, StoredSegment)
    }
    stamp = None if index.unseen else indexes.with_nothing_pending(index.stamp)
    return View(Layout.stored(index, index.segments, known), stamp, np.empty(0, np.int64), (), index)


def _with_changes(session: Session, index: IndexState, view: View | None) -> View:
    """Read only what is new since `view`. Failing that, as after a rollback, since the first view; else everything."""
    bases: list[View] = []
    spans = index.scanned_spans
    if view is not None and index.deviations and spans is not None:
        chain = [*view.earlier, view]
        bases = list(dict.fromkeys([view if len(chain) < _MOST_LAYERS else _worth_keeping(chain), chain[0]]))
    for base in bases:
        pending = _read(session, index, base.tokens)
        if not pending.everything_changed and np.isin(base.tokens, pending.tokens).all():
            rows = tidy(pending.readings, index, whole=False)[0]
            layout = base.layout.cleared(spans or []).under(split(index, rows))
            return View(layout, pending.stamp, pending.tokens, (*base.earlier, base), index)
    if index.sees_all_rows:
        hint = "it has to be read whole until `tsindex refresh` has built the index"
        limits.check("the table's size in bytes", index.table_bytes, limits.UNBUILT_TABLE_BYTES, hint)
    pending = _read(session, index, None)
    rows = tidy(pending.readings, index, whole=True)[0]
    layout = Layout.empty(index).under(split(index, rows))
    return View(layout, pending.stamp, pending.tokens, (), index if index.deviations else Scales.of(rows))


def _worth_keeping(chain: list[View]) -> View:
    """The last view before a layer that the later ones outweigh, so that a row is read again log(n) times."""
    held = [sum(len(s.outline.keys) + s.outline.rows.sum() for s in view.layout.segments) for view in chain]
    outweighed = (own - below <= held[-1] - own for below, own in pairwise(held))
    return next(compress(chain, outweighed), chain[-3])


def _read(session: Session, index: IndexState, known: Ints | None) -> indexes.Pending:
    pending = indexes.read_pending(session, index, known)
    if indexes.stored_part(pending.stamp) != indexes.stored_part(index.stamp):
        raise MovedOnError
    return pending
