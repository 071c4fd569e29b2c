"""Storing a model's coefficients for the view `tsindex.coefficients`."""

import json

import xxhash

from tsindex.forecasting.catalog import FitRecord, StoredModel
from tsindex.forecasting.state import ModelState
from tsindex.postgres.session import Session, json_text, query


def store(session: Session, model: StoredModel, fit: FitRecord, state: ModelState) -> None:
    """Store the state's coefficients. Their labels are sent only when something that decides them has changed."""
    deciding = fit.series, model.graph(fit), fit.options, fit.step, model.predictors, model.known, model.horizon
    checksum = xxhash.xxh3_128_hexdigest(json.dumps(deciding, sort_keys=True).encode())
    values = [session.floats(column) for column in state.coefficient_values()]
    if not session.fetch(query("forecasting.coefficients.update"), model.id, checksum, *values):
        labels = json_text(state.coefficient_labels(model.predictors, model.known))
        session.fetch(query("forecasting.coefficients.replace"), model.id, checksum, *values, labels)


def delete(session: Session, model: StoredModel) -> None:
    session.fetch(query("forecasting.coefficients.delete"), model.id)
