"""Recognising a column that has only been renamed, so that the model keeps all that it has learned and stored.

Columns are known by name, so to `alter_model` a renamed column is a new one. A fit therefore records the columns'
numbers too. An expression may have been changed in other ways as well, so the table must also give the same buckets
under the new name as the journal has.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np

from tsindex.arrays import Floats
from tsindex.forecasting import catalog, history
from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.checkpoints import Journal
from tsindex.postgres.session import Session, fetcher, json_text
from tsindex.postgres.source import EARLIEST, LATEST, Source

# Some of the buckets may have been corrected since the last refresh.
_LEAST_AGREEMENT = 0.9
_GRAPH_SETTINGS = "edges", "groups", "totals", "neighbours"

_fetch = fetcher("forecasting.renames")


def column_numbers(session: Session, model: StoredModel) -> dict[str, int]:
    """Return the number of each column that a model reads from its table."""
    return dict(_fetch(session, "column_numbers", model.id))


def follow(session: Session, model: StoredModel) -> StoredModel:
    """Return the model as if it had been fitted under its columns' new names, if they have been renamed."""
    old, fit = model.before_alteration, model.fit
    if old is None or fit is None or fit.layout != model.layout:
        return model
    if not (names := _renamed_columns(old, model, fit.column_numbers, column_numbers(session, model))):
        return model
    renamed = _with_columns_of(old, model, names)
    places = [place for place, name in enumerate(old.target) if name in names]
    compared, equal = _compare_with_journal(session, renamed, fit, places)
    # After TRUNCATE there is nothing to compare, and only a plain column can be known by its number alone.
    has_expression = any(name == to for name, to in names.items())
    if (equal < _LEAST_AGREEMENT * compared).any() or (has_expression and not compared.all()):
        return model

    history.carry_over(session, old, renamed, fit)
    is_every_target_kept = set(renamed.target) <= set(model.target)
    if is_every_target_kept and renamed.definitions(renamed.target) == model.definitions(renamed.target):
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


def _renamed_columns(
    old: StoredModel, new: StoredModel, old_numbers: Mapping[str, int], new_numbers: Mapping[str, int]
) -> dict[str, str]:
    """Return the new name of each renamed target or regressor. A target that is an expression keeps its name."""
    name_of = {number: name for name, number in new_numbers.items()}
    columns = {name: name_of.get(number) for name, number in old_numbers.items() if name not in new_numbers}
    roles = [(old.target, new.target), (old.predictors, new.predictors)]
    roles += [(old.known, new.known)] if old.known_watch is None and new.known_watch is None else []
    names = {name: to for before, after in roles for name in before if (to := columns.get(name)) and to in after}
    # Whoever may read the model must be able to read all that its records were made from.
    if columns and all(columns.values()):
        kept = (name for name in old.target if name in new.target)
        names |= {name: name for name in kept if old.definitions([name]) != new.definitions([name])}
    return names


def _with_columns_of(old: StoredModel, new: StoredModel, names: dict[str, str]) -> StoredModel:
    """Return the old settings, with each of these columns read as the new settings read it."""
    target, predictors, known = (_renamed(role, names) for role in (old.target, old.predictors, old.known))

    def reading(before: Source, columns: list[str], after: Source, new_columns: list[str]) -> Source:
        present = dict(zip(new_columns, after.sql["channels"], strict=True))
        channels = zip(columns, before.sql["channels"], strict=True)
        chosen = [present.get(name, sql) if name in names.values() else sql for name, sql in channels]
        return replace(before, sql=before.sql | {"channels": chosen})

    source = reading(old.source, target + predictors, new.source, new.target + new.predictors)
    known_source = reading(old.known_source, known, new.known_source, new.known)
    expressions = {name: sql for name, sql in old.derivation["expressions"].items() if name not in names}
    expressions |= {name: sql for name, sql in new.derivation["expressions"].items() if name in names.values()}
    narrow = {setting: new.derivation.get(setting) for setting in ("metric", "value")}
    old = replace(old, target=target, predictors=predictors, known=known, source=source, known_source=known_source)
    return replace(old, derivation=old.derivation | narrow | {"expressions": expressions})


def _compare_with_journal(
    session: Session, model: StoredModel, fit: FitRecord, columns: list[int]
) -> tuple[Floats, Floats]:
    """Count each of these targets' buckets, other than zeros, that the table and the journal have, and agree on."""
    groups = [slice(None)] if model.series else columns
    compared, equal = np.zeros((2, len(groups)))
    for block in Journal(session, model).blocks(EARLIEST, LATEST, len(fit.series)):
        seen, found = block.values[:, :, 0], model.reader(session, fit).read(block.first, block.stop).values[:, :, 0]
        is_compared = (np.abs(seen) > 0) & ~np.isnan(found)
        compared += [is_compared[:, group].sum() for group in groups]
        equal += [(is_compared & (seen == found))[:, group].sum() for group in groups]
    return compared, equal


def _renamed(value: Any, names: dict[str, str]) -> Any:
    """Replace the names in nested lists and mappings."""
    if isinstance(value, dict):
        return {names.get(key, key): _renamed(own, names) for key, own in value.items()}
    if isinstance(value, list):
        return [_renamed(own, names) for own in value]
    return names.get(value, value) if isinstance(value, str) else value
