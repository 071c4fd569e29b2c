"""Building an index, and folding changes into it. Each refresh is one transaction, so a killed one leaves no trace."""

from collections.abc import Iterable

from tsindex.search import building, merging
from tsindex.search.scales import Scales
from tsindex.search.segment import fetching_through
from tsindex.store import changes, indexes, segments, source
from tsindex.store.indexes import IndexState, Listed
from tsindex.store.session import Host, Session, query


def refresh(
    host: Host, session: Session, name: str, *, wait: bool, rebuild: bool = False, refuse_repeats: bool = False
) -> str:
    """Bring an index up to date, and give the outcome. `rebuild` also measures its deviations and spacing anew."""
    watch = indexes.state(session, name).watch
    changes.maintain(session, watch)
    helpers = host if session.autocommit else None
    with session.transaction(), fetching_through(session):
        if session.value(query("indexes.lock" if wait else "indexes.try_lock"), name) != watch:
            return "busy"
        changed, unseen = changes.claim_with_spans(session, watch)
        session.fetch(query("indexes.record"), name, None)
        if not (rebuild or changed.keys or unseen != []):
            return "current"
        if unseen != []:
            session.fetch(query("indexes.retype"), name)
        index = indexes.state(session, name)
        measure = rebuild or not index.deviations
        if measure or unseen is None:
            rows, (scales, repeats) = (
                0,
                _replace(session, index, index.segments, building.everything(session, index, helpers)),
            )
        else:
            present = {span: source.keys_between(session, index.source, span) for span in unseen}
            dropped, ranges, kept = merging.plan(index, changed, present)
            rows = kept.size - int(merging.overridden(kept, ranges).sum())
            scales, repeats = _replace(session, index, dropped, building.changed(session, index, ranges, kept))
        if repeats and refuse_repeats:
            session.fetch(query("indexes.refuse_repeats"), name)
        measured = (scales.deviations, scales.spacing) if scales.enough else (None, None)
        kept_scales = measured if measure else (index.deviations, index.spacing)
        session.fetch(query("indexes.finish"), name, rows + scales.rows, *kept_scales, index.source.time_type.kind)
    return "refreshed"


def _replace(
    session: Session, index: IndexState, dropped: list[Listed], batches: Iterable[building.Built]
) -> tuple[Scales, int]:
    """Store a new generation in place of `dropped`. Gives its scales and its number of repeated times."""
    generation = 1 + max((entry.generation for entry in index.segments), default=0)
    scales, repeats = Scales.none(index.source.channels), 0
    for batch in batches:
        scales = scales.joined(batch.scales)
        for segment in batch.segments:
            segments.insert(session, index.id, generation, segment)
            repeats += segment.repeats
    segments.delete(session, [entry.id for entry in dropped])
    return scales, repeats
