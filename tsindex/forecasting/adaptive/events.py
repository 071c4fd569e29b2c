"""Interventions that are known in advance, such as a planned closure.

The model describes the network as it would be without them, and their effects are tracked beside it. An effect
reaches a series from its parents, in the same step and at the lags that it is regressed on, but never travels against
an edge. The members of a group share the effects that come from their parents, but not each other's own events.
"""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.dlm.compiling import inlined, subroutine
from tsindex.forecasting.adaptive.baseline import clip
from tsindex.forecasting.adaptive.state import NetworkState, Plan, Workspace
from tsindex.forecasting.adaptive.terms import FAST_AVERAGE

# The fields of `Intervention`, with the series as a number.
EVENT = np.dtype([("series", "i8"), ("start", "i8"), ("stop", "i8"), ("shift", "f8"), ("factor", "f8"), ("sd", "f8")])
# A row of past effects has no use for averages, so this place holds the last inherited effect. It is kept apart from
# the lags because only an inherited effect lingers: an event's own effect ends when the event does.
_INHERITED = FAST_AVERAGE


@subroutine
def select(work: Workspace, events: NDArray[np.void], step: int) -> None:
    """Combine the events that are in force at a step into `work.current`. Overlapping ones apply one after another."""
    for series in range(len(work.current)):
        now = work.current[series]
        now["event_factor"], now["event_shift"], now["event_sd"] = 1.0, 0.0, 0.0
    for number in range(len(events)):
        event = events[number]
        if event["start"] <= step < event["stop"]:
            now = work.current[event["series"]]
            now["event_factor"] *= event["factor"]
            now["event_shift"] = now["event_shift"] * event["factor"] + event["shift"]
            now["event_sd"] = sqrt((now["event_sd"] * event["factor"]) ** 2 + event["sd"] ** 2)


@subroutine
def any_effect(past_effects: Floats, events: NDArray[np.void]) -> bool:
    """Whether there is an event, or a lingering effect of one. If not, all work on effects can be skipped."""
    if len(events):
        return True
    for series in range(len(past_effects)):
        for feature in range(past_effects.shape[1]):
            if past_effects[series, feature] != 0:
                return True
    return False


@subroutine
def start_forecast(state: NetworkState, work: Workspace) -> None:
    """Copy the past effects, so that a forecast can run them forward without changing the state."""
    for series in range(len(state.effects)):
        for feature in range(state.effects.shape[1]):
            work.future_effects[series, feature] = state.effects[series, feature]


@subroutine
def inherit_effect(plan: Plan, state: NetworkState, work: Workspace, past_effects: Floats, series: int) -> float:
    """The effect that reaches a series through its one-step coefficients. It is also noted in `past_effects`."""
    node, table, scale = plan.graph.nodes[series], plan.one_step, state.channels[series, 0]["scale"]
    total = 0.0
    for link in range(node["first_link"], node["end_link"]):
        total += work.link_weights[link] * _effect_at_source(plan, state, work, past_effects, series, link)
    for number in range(table.first_entry[series], table.first_entry[series + 1]):
        entry = table.entries[number]
        if entry["causal"]:
            column = entry["column"]
            weight = scale * state.mean[series, column] * entry["weight"] / work.units[series, column]
            if entry["source"] == series:
                total += clip(weight, plan.tuning.max_effect_persistence) * past_effects[series, _INHERITED]
            else:
                total += weight * past_effects[entry["source"], entry["feature"]]
    past_effects[series, _INHERITED] = total if abs(total) > plan.tuning.negligible_effect * scale else 0.0
    return float(past_effects[series, _INHERITED])


@inlined
def _effect_at_source(
    plan: Plan, state: NetworkState, work: Workspace, past_effects: Floats, series: int, link: int
) -> float:
    """The same-time effect that passes along one of a series' links.

    On a plain chain the grandparent is only a second reading of the traffic at the parent. Its link therefore carries
    the parent's effect, and not its own, which would otherwise bypass a closed parent.
    """
    graph, node = plan.graph, plan.graph.nodes[series]
    source, parent = graph.links[link]["source"], graph.links[node["first_link"]]["source"]
    if graph.links[link]["in_group"]:
        return float(past_effects[source, _INHERITED])
    parents_link = graph.nodes[parent]["first_link"]
    feeds_parent = parents_link < graph.nodes[parent]["end_link"] and graph.links[parents_link]["source"] == source
    has_two_parents = node["end_link"] - node["earlier_members"] == node["first_link"] + 2
    if not (graph.links[link]["implied"] and feeds_parent and has_two_parents):
        return float(work.effects[source])
    if state.channels[parent, 0]["scale"] == 0:
        return 0.0
    ratio = state.channels[source, 0]["scale"] / state.channels[parent, 0]["scale"]
    firmness = clip(work.link_weights[parents_link] * ratio / plan.tuning.firm_link, 1.0)
    return float(work.effects[parent] * ratio * firmness)
