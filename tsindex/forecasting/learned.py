"""The graph of a model declared with `edges="learn"`. Its first fit learns it, and so does each rebuild."""

from typing import Any

from tsindex.forecasting.learning.graph import for_model
from tsindex.forecasting.names import Names
from tsindex.postgres.models import Progress, StoredModel
from tsindex.postgres.session import Host, Session


def learn(host: Host, session: Session, model: StoredModel, progress: Progress) -> dict[str, Any]:
    """The edges and groups, with series as text."""
    from tsindex.forecasting.learning.learn import learn_graph

    graph = learn_graph(
        host,
        session,
        table=model.source.sql["table"],
        time=model.time,
        series=model.series or None,
        target=model.target,
        step=_step(model, progress),
        timezone=model.timezone,
        aggregate=model.aggregate,
        **{name: progress.options[name] for name in ("seasonal", "period", "holidays")},
    )
    edges, groups = for_model(graph)
    names = Names(model.source.key_type, progress.series, [])

    def texts(keys: Any) -> list[str]:
        return [names.texts[place] for place in names.places(keys, "the learned graph")]

    return {"edges": [[*texts(edge[:2]), edge[2]] for edge in edges], "groups": list(map(texts, groups))}


def _step(model: StoredModel, progress: Progress) -> str | float:
    """The model's step as a user would give it."""
    if progress.step_months:
        return f"{progress.step_months} months"
    return f"{progress.step_ticks:.0f} microseconds" if model.source.time_type.is_clock else progress.step_ticks
