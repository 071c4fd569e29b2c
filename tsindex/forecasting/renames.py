"""Recognising a target that has only been renamed, so that the model keeps all that it has learned and stored.

Columns are known by name, so to `alter_model` a renamed column is a new target. A fit therefore records the columns'
numbers too. An expression may have been changed in other ways as well, so the table must also give the same buckets
under the new name as the journal has.
"""

from collections.abc import Mapping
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


def column_numbers(session: Session, model: StoredModel) -> dict[str, int]:
    """Return the number of each column that a model reads from its table."""
    return dict(_fetch(session, "column_numbers", model.id))


def follow(session: Session, model: StoredModel) -> StoredModel:
    """Return the model as if it had been fitted under its targets' new names, if they have been renamed."""
    old, fit = model.before_alteration, model.fit
    if old is None or fit is None or fit.layout != model.layout:
        return model
    if not (names := _renamed_targets(old, model, fit.column_numbers, column_numbers(session, model))):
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


def _renamed_targets(
    old: StoredModel, new: StoredModel, old_numbers: Mapping[str, int], new_numbers: Mapping[str, int]
) -> dict[str, str]:
    """Return the new name of each target that reads a renamed column. One that is an expression keeps its name."""
    name_of = {number: name for name, number in new_numbers.items()}
    columns = {name: name_of.get(number) for name, number in old_numbers.items() if name not in new_numbers}
    names = {name: renamed for name in old.target if (renamed := columns.get(name)) and renamed in new.target}
    # Whoever may read the model must be able to read all that its records were made from.
    if columns and all(columns.values()):
        kept = (name for name in old.target if name in new.target)
        names |= {name: name for name in kept if old.definitions([name]) != new.definitions([name])}
    return names


def _with_targets_of(old: StoredModel, new: StoredModel, names: dict[str, str]) -> StoredModel:
    """Return the old settings, with each of these targets read as the new settings read it."""
    target, channels = _renamed(old.target, names), list(old.source.sql["channels"])
    for name in names.values():
        channels[target.index(name)] = new.source.sql["channels"][new.target.index(name)]
    source = replace(old.source, sql=new.source.sql | {"channels": channels})
    expressions = {name: sql for name, sql in old.derivation["expressions"].items() if name not in names}
    expressions |= {name: sql for name, sql in new.derivation["expressions"].items() if name in names.values()}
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
