"""The arguments of `Database.create_model`, as those of `tsindex.create_model` in SQL, which checks them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from numbers import Real
from typing import Any, Literal, TypedDict, Unpack

from tsindex import limits
from tsindex.arguments import names, whole_number
from tsindex.errors import InputError
from tsindex.forecasting.learning.graph import for_model
from tsindex.postgres.columns import Length, key_text, length_text
from tsindex.postgres.models import as_json


class ModelOptions(TypedDict, total=False):
    """See docs/forecasting.md."""

    series: str | Sequence[str] | None
    step: Length
    edges: Iterable[Sequence[Any]] | Literal["learn"] | None
    groups: Iterable[Sequence[Any]] | None
    predictors: str | Sequence[str] | None
    totals: Mapping[str, Mapping[Any, float]] | None
    timezone: str
    horizon: int
    aggregate: str
    lateness: Length
    replay: Length
    keep: Length
    level: float
    seasonal: bool
    period: int | None
    holidays: Iterable[date | str]
    component: str
    hops: int
    discount: float
    variance_discount: float
    tail_dof: float
    predictor_spline: int
    share_spline: int
    monitor: bool
    alert_threshold: float


def sql_arguments(
    name: str, *, table: str, time: str, target: str | Sequence[str], **settings: Unpack[ModelOptions]
) -> dict[str, Any]:
    """Every argument of the SQL function by name, in plain JSON types. This needs no database."""
    options: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
    edges, groups = _graph(options.pop("edges", ()), options.pop("groups", ()))
    totals = options.pop("totals", {})
    if not isinstance(totals, Mapping):
        raise InputError(f"totals must map names to their series and weights, got {totals!r}")
    if "holidays" in options:
        options["holidays"] = [str(day).removesuffix(" 00:00:00") for day in _listed("holidays", options["holidays"])]
    arguments = {
        "name": name,
        "table_name": table,
        "series": _columns(options.pop("series", None)),
        "time_column": time,
        "target": _columns(target),
        "edges": edges,
        "groups": groups,
        "predictors": names(options.pop("predictors", None)),
        "totals": {str(total): _weights(weights) for total, weights in totals.items()},
        "timezone": str(options.pop("timezone", "UTC")),
        "horizon": checked_horizon(options.pop("horizon", 12)),
        "aggregate": options.pop("aggregate", "mean"),
        **{length: length_text(options.pop(length, None)) for length in ("step", "lateness", "replay")},
        "keep": length_text(options.pop("keep", "7 days")),
        "level": checked_level(options.pop("level", 0.95)),
        "options": options,
    }
    plain: dict[str, Any] = json.loads(as_json(arguments))
    return plain


def checked_horizon(horizon: Any) -> int:
    steps = whole_number(horizon, "horizon", 1)
    limits.check("horizon", steps, limits.HORIZON)
    return steps


def checked_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must be between 0 and 1, got {level!r}", "write 95% as 0.95")
    return float(level)


def _graph(edges: Any, groups: Any) -> tuple[Any, list[Any]]:
    """Edges that were learned, or read from a file, bring groups of their own."""
    groups = _listed("groups", groups)
    if not (isinstance(edges, str) and edges == "learn"):
        plain, own_groups = for_model(edges if hasattr(edges, "groups") else _listed("edges", edges))
        edges = list(map(_edge, plain))
        groups += own_groups
    return edges, list(map(_group, groups))


def _listed(what: str, items: Any) -> list[Any]:
    if not _is_list(items):
        raise InputError(f"{what} must be a list, got {items!r}")
    return list(items)


def _edge(edge: Any) -> Any:
    """Here and in `_group`, what has the wrong shape is left for SQL to refuse."""
    parts = list(edge) if _is_list(edge) else []
    if len(parts) < 2:
        return edge
    parent, child, *lag = parts
    return [key_text(parent), key_text(child), *(lag or [0])]


def _group(group: Any) -> Any:
    if not _is_list(group):
        return group
    return sorted(map(key_text, group)) if isinstance(group, set | frozenset) else list(map(key_text, group))


def _is_list(items: Any) -> bool:
    return isinstance(items, Iterable) and not isinstance(items, str)


def _weights(weights: Any) -> Any:
    return {key_text(key): weight for key, weight in weights.items()} if isinstance(weights, Mapping) else weights


def _columns(columns: str | Sequence[str] | None) -> str | None:
    listed = names(columns)
    if len(listed) < 2:
        return listed[0] if listed else None
    return "{" + ",".join('"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"' for name in listed) + "}"
