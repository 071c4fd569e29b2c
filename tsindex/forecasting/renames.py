"""Recognising a target that has only been renamed, so that the model keeps all that it has learned and stored.

Columns are known by name, so to `alter_model` a renamed column is a new target. It is the old one if the old column is
gone, and the table gives the same buckets under the new name as the journal has.
"""

from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np

from tsindex.forecasting import catalog, history
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.checkpoints import Journal
from tsindex.postgres.session import Session, fetcher, json_text
from tsindex.postgres.source import EARLIEST, LATEST

# Some of the buckets may have been corrected since the last refresh.
_LEAST_AGREEMENT = 0.9
_GRAPH_SETTINGS = "edges", "groups", "totals", "neighbours"

_fetch = fetcher("forecasting.renames")


def follow(session: Session, model: StoredModel) -> StoredModel:
    """Return the model as if it had been fitted under its targets' new names, if they have been renamed."""
    old, fit = model.before_alteration, model.fit
    if old is None or fit is None or fit.layout != model.layout or not (names := _candidates(old, model)):
        return model
    if not _fetch(session, "has_lost_a_column", model.id)[0][0]:
        return model
    renamed = _with_targets_of(old, model, names)
    if not _agrees_with_journal(session, renamed, fit, [old.target.index(name) for name in names]):
        return model

    history.carry_over(session, old, renamed, fit)
    _fetch(session, "forget_former_columns", model.id)
    if model.series:
        return replace(model, before_alteration=renamed)
    # With no series column, each series has the name of its column.
    _fetch(session, "rename_series", model.id, json_text(names))
    with_names = {field: _renamed(getattr(fit, field), names) for field in ("series", "learned", "events")}
    fit = fit._replace(**with_names, purged_until=_renamed(fit.purged_until, names), version=str(uuid4()))
    catalog.save_fit(session, model, fit)
    graph = {setting: _renamed(getattr(old, setting), names) for setting in _GRAPH_SETTINGS}
    renamed = replace(renamed, fit=fit, **graph)
    return replace(model, fit=fit, events=_renamed(model.events, names), before_alteration=renamed)


def _candidates(old: StoredModel, new: StoredModel) -> dict[str, str]:
    """Pair, in order, the targets that an alteration has taken away or redefined with those that it has added."""
    before, after = (dict(zip(model.target, model.definitions(model.target), strict=True)) for model in (old, new))
    gone, added = (
        [name for name in one if one[name] != other.get(name)] for one, other in ((before, after), (after, before))
    )
    return dict(zip(gone, added, strict=True)) if len(gone) == len(added) else {}


def _with_targets_of(old: StoredModel, new: StoredModel, names: dict[str, str]) -> StoredModel:
    """Return the old settings, with each of these targets read as the new settings read it."""
    target = _renamed(old.target, names)
    channels = [new.source.sql["channels"][new.target.index(name)] for name in target]
    source = replace(
        old.source, sql=new.source.sql | {"channels": channels + old.source.sql["channels"][len(target) :]}
    )
    expressions = {name: sql for name, sql in old.derivation["expressions"].items() if name not in names}
    expressions |= {name: sql for name, sql in new.derivation["expressions"].items() if name in target}
    narrow = {setting: new.derivation.get(setting) for setting in ("metric", "value")}
    return replace(old, target=target, source=source, derivation=old.derivation | narrow | {"expressions": expressions})


def _agrees_with_journal(session: Session, model: StoredModel, fit: FitRecord, columns: list[int]) -> bool:
    """Tell whether these targets' readings, other than zeros, are those that the model has seen."""
    groups = [slice(None)] if model.series else columns
    compared, equal = np.zeros((2, len(groups)))
    for block in Journal(session, model).blocks(EARLIEST, LATEST, len(fit.series)):
        seen, found = block.values[:, :, 0], model.reader(session, fit).read(block.first, block.stop).values[:, :, 0]
        is_compared = (np.abs(seen) > 0) & ~np.isnan(found)
        compared += [is_compared[:, group].sum() for group in groups]
        equal += [(is_compared & (seen == found))[:, group].sum() for group in groups]
    return bool((equal > _LEAST_AGREEMENT * compared).all())


def _renamed(value: Any, names: dict[str, str]) -> Any:
    """Replace the names in nested lists and mappings."""
    if isinstance(value, dict):
        return {names.get(key, key): _renamed(own, names) for key, own in value.items()}
    if isinstance(value, list):
        return [_renamed(own, names) for own in value]
    return names.get(value, value) if isinstance(value, str) else value
