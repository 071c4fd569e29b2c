"""The options of `create_model` and `learn_graph`, and their translation into the arguments of the SQL functions.

SQL checks the options, so that every interface refuses the same things in the same words. Nothing here needs a
database or compiled code.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from math import inf
from numbers import Real
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from tsindex import limits
from tsindex.arguments import Columns, expressions, given_and_reset, key_text, names, whole_number
from tsindex.errors import InputError
from tsindex.forecasting.structure.graph import edges_and_groups
from tsindex.postgres.columns import Length, length_text


class ModelOptions(TypedDict, total=False):
    """The keywords of `Database.create_model`, which describes them."""

    series: str | Sequence[str] | None
    step: Length
    edges: Iterable[Sequence[Any]] | Literal["learn"] | None
    groups: Iterable[Sequence[Any]] | None
    predictors: Columns | None
    totals: Mapping[str, Mapping[Any, float]] | None
    neighbours: Iterable[Sequence[Any]] | Mapping[Any, Iterable[Any]] | None
    known: Columns | None
    known_table: str | None
    where: str | None
    metric: str | None
    value: str | None
    time_unit: str | None
    row_security: str | None
    timezone: str
    horizon: int
    aggregate: str
    empty: Literal["zero", "missing"] | None
    lateness: Length
    replay: Length
    keep: Length
    level: float
    seasonal: bool
    period: int | None
    holidays: Iterable[date | str] | str | None
    terms: Sequence[str] | None
    bounds: tuple[float | None, float | None] | None
    component: str
    hops: int
    discount: float
    variance_discount: float
    tail_dof: float
    predictor_spline: int
    share_spline: int
    monitor: bool
    alert_threshold: float


class LearnOptions(TypedDict, total=False):
    """The keywords of `Database.learn_graph`, which describes them."""

    series: str | Sequence[str] | None
    target: str | Sequence[str] | None
    replicate: str | Sequence[str] | None
    where: str | None
    time_unit: str | None
    since: Any
    until: Any
    step: Length
    aggregate: str
    empty: Literal["zero", "missing"] | None
    timezone: str
    seasonal: bool
    period: int | None
    holidays: Iterable[date | str] | str | None
    lags: int
    max_parents: int
    penalty: float
    require: Iterable[Sequence[Any]]
    forbid: Iterable[Sequence[Any]]
    rank: bool | None


def sql_arguments(
    name: str, *, table: str, time: str, target: Columns, **settings: Unpack[ModelOptions]
) -> dict[str, Any]:
    """Return every argument of `tsindex.create_model` by name, in plain JSON types."""
    options: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
    edges, groups = _plain_graph(options.pop("edges", ()), options.pop("groups", ()))
    totals = options.pop("totals", {})
    if not isinstance(totals, Mapping):
        raise InputError(f"totals must map names to their series and weights, got {totals!r}")
    if "holidays" in options:
        options["holidays"] = plain_holidays(options["holidays"])
    if "terms" in options:
        options["terms"] = names(options["terms"]) if _is_list(options["terms"]) else [options["terms"]]
    if _is_list(options.get("bounds")):
        options["bounds"] = [None if bound in (-inf, inf) else bound for bound in options["bounds"]]
    arguments = {
        "name": name,
        "expressions": expressions(target, options.get("predictors"), options.get("known")) or None,
        **{
            setting: options.pop(setting, None) for setting in ("where", "metric", "value", "time_unit", "row_security")
        },
        "table_name": table,
        "series": _column_list(options.pop("series", None)),
        "time_column": time,
        "target": _column_list(target),
        "edges": edges,
        "groups": groups,
        "predictors": names(options.pop("predictors", None)),
        "totals": {str(total): _plain_weights(weights) for total, weights in totals.items()},
        "timezone": str(options.pop("timezone", "UTC")),
        "horizon": checked_horizon(options.pop("horizon", 12)),
        "aggregate": options.pop("aggregate", None),
        **{length: length_text(options.pop(length, None)) for length in ("step", "lateness", "replay", "keep")},
        "level": checked_level(options.pop("level", 0.95)),
        "known": names(options.pop("known", None)),
        "known_table": options.pop("known_table", None),
        "neighbours": _plain_neighbours(options.pop("neighbours", ())),
        "options": options,
    }
    plain: dict[str, Any] = json.loads(as_json(arguments))
    return plain


def alter_arguments(**settings: Any) -> dict[str, Any]:
    """Return the arguments of `tsindex.alter_model` for these settings. None returns a setting to its default."""
    given, reset = given_and_reset("model", settings)
    every = sql_arguments("", table="", **{"time": "", "target": "", **given})
    # A learned graph brings its own groups.
    has_groups = "edges" in given and (every["edges"] == "learn" or hasattr(given["edges"], "groups"))
    wanted = given.keys() | {setting for setting in ("options", "expressions") if every[setting]}
    wanted |= {"groups"} if has_groups else set()
    wanted |= {"time_column"} if "time" in given else set()
    return {name: value for name, value in every.items() if name in wanted} | {"reset": reset}


def plain_holidays(holidays: Any) -> list[str]:
    """Write dates and the codes of countries as a list of text."""
    if getattr(holidays, "expand", False) is True:
        # A calendar of the package `holidays` lists only the years that it has been asked about.
        holidays = holidays[date(1970, 1, 1) : date(2070, 1, 1)]
    days = [holidays] if isinstance(holidays, str) else _listed("holidays", holidays)
    return [str(day).removesuffix(" 00:00:00") for day in days]


def as_json(value: Any) -> str:
    """Write a user's settings as JSON. NaN and infinity become text, which SQL refuses with the setting's name."""
    return json.dumps(json.loads(json.dumps(value, default=_json_value), parse_constant=str), ensure_ascii=False)


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def checked_horizon(horizon: Any) -> int:
    steps = whole_number(horizon, "horizon", 1)
    limits.check("horizon", steps, limits.HORIZON)
    return steps


def checked_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must be between 0 and 1, got {level!r}", "write 95% as 0.95")
    return float(level)


def _plain_graph(edges: Any, groups: Any) -> tuple[Any, list[Any]]:
    """Return the edges and the groups as lists. Edges that were learned or read from a file bring their own groups."""
    groups = _listed("groups", groups)
    if not (isinstance(edges, str) and edges == "learn"):
        plain, own_groups = edges_and_groups(edges if hasattr(edges, "groups") else _listed("edges", edges))
        edges = list(map(_plain_edge, plain))
        groups += own_groups
    return edges, list(map(_plain_group, groups))


def _listed(what: str, items: Any) -> list[Any]:
    if not _is_list(items):
        raise InputError(f"{what} must be a list, got {items!r}")
    return list(items)


def _plain_edge(edge: Any) -> Any:
    """Write an edge as [parent, child, lag]. Here and below, a wrong shape is left for SQL to refuse."""
    parts = list(edge) if _is_list(edge) else []
    if len(parts) < 2:
        return edge
    parent, child, *lag = parts
    return [key_text(parent), key_text(child), *(lag or [0])]


def _plain_neighbours(neighbours: Any) -> list[Any]:
    """Write an adjacency as pairs. It may map each series to its neighbours, and a pair may carry a weight or a lag."""
    if hasattr(neighbours, "to_numpy") or isinstance(neighbours, np.ndarray):
        neighbours = _pairs_of_table(neighbours)
    elif isinstance(neighbours, Mapping):
        neighbours = [(one, other) for one, others in neighbours.items() for other in _listed("neighbours", others)]
    pairs = [list(pair) if _is_list(pair) else pair for pair in _listed("neighbours", neighbours)]
    return [list(map(key_text, pair[:2])) if _is_list(pair) and len(pair) <= 3 else pair for pair in pairs]


def _pairs_of_table(table: Any) -> list[Any]:
    """Return the pairs in a data frame or an array. It has a row for each, or is a square matrix of weights."""
    values = np.asarray(table.to_numpy() if hasattr(table, "to_numpy") else table)
    if values.ndim != 2:
        return list(values)
    labels = list(getattr(table, "columns", range(values.shape[1])))
    # Two or three columns are those of pairs, unless the rows have the same labels.
    if len(values) == len(labels) and (len(labels) > 3 or list(getattr(table, "index", ())) == labels):
        if values.dtype.kind not in "biuf":
            raise InputError("a matrix of neighbours must hold numbers", "give 0 where two series are not neighbours")
        linked = np.argwhere(np.isfinite(values) & (values != 0)).tolist()
        return [(labels[one], labels[other]) for one, other in linked if one != other]
    # A column of weights makes floats of whole numbers.
    rows = values.tolist()
    return [[int(key) if isinstance(key, float) and key.is_integer() else key for key in row] for row in rows]


def _plain_group(group: Any) -> Any:
    if not _is_list(group):
        return group
    return sorted(map(key_text, group)) if isinstance(group, set | frozenset) else list(map(key_text, group))


def _is_list(items: Any) -> bool:
    return isinstance(items, Iterable) and not isinstance(items, str)


def _plain_weights(weights: Any) -> Any:
    return {key_text(key): weight for key, weight in weights.items()} if isinstance(weights, Mapping) else weights


def _column_list(columns: Columns | None) -> str | None:
    """Write column names as SQL takes them, which is one name or an array literal."""
    listed = names(columns)
    if len(listed) < 2:
        return listed[0] if listed else None
    return "{" + ",".join('"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"' for name in listed) + "}"
