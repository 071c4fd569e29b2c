"""Known events. The model describes the network without them, and their effects are worked out beside it.

An effect passes to a series from its parents' in the same step and at the lags that it is regressed on, but never
against an edge. The members of a group share what comes from their parents, and not each other's own events.
A grandparent is only a second reading of the traffic at the parent, so its share follows the parent's effect.
"""

from math import sqrt

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive.jit import inlined, part
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.terms import FAST_AVERAGE, LAG
from tsindex.forecasting.adaptive.work import Work

# From this weight on its own parent, in deviations, a parent moves one for one with it.
FIRM_LINK = 0.2
# In a row of effects, where the last inherited effect is kept: an event's own effect ends with it.
INHERITED = FAST_AVERAGE


@part
def schedule(work: Work, events: NDArray[np.void], step: int) -> None:
    """Overlapping events apply one after the other."""
    for series in range(len(work.now)):
        now = work.now[series]
        now["factor"], now["added"], now["doubt"] = 1.0, 0.0, 0.0
    for number in range(len(events)):
        event = events[number]
        if event["start"] <= step < event["stop"]:
            now = work.now[event["series"]]
            now["factor"] *= event["factor"]
            now["added"] = now["added"] * event["factor"] + event["shift"]
            now["doubt"] = sqrt((now["doubt"] * event["factor"]) ** 2 + event["sd"] ** 2)


@inlined
def _same_time_effect(plan: Plan, state: State, work: Work, memory: Floats, series: int, link: int) -> float:
    """The effect on a link's source, as the series sees it."""
    graph, node, entry = plan.graph, plan.graph.nodes[series], plan.graph.links[link]
    source, parent = entry["source"], graph.links[node["link"]]["source"]
    if entry["mate"]:
        return float(memory[source, INHERITED])
    above = graph.nodes[parent]
    chained = entry["implied"] and above["link"] < above["end_link"] and graph.links[above["link"]]["source"] == source
    only_parent_and_grandparent = node["end_link"] - node["mates"] == node["link"] + 2
    if not (chained and only_parent_and_grandparent):
        return float(work.effects[source])
    if state.channels[parent, 0]["scale"] == 0:
        return 0.0
    ratio = state.channels[source, 0]["scale"] / state.channels[parent, 0]["scale"]
    return float(work.effects[parent] * ratio * min(max(work.weights[above["link"]] * ratio / FIRM_LINK, -1.0), 1.0))


@part
def inherit_effect(plan: Plan, state: State, work: Work, memory: Floats, series: int) -> float:
    node, scale = plan.graph.nodes[series], state.channels[series, 0]["scale"]
    total = 0.0
    for link in range(node["link"], node["end_link"]):
        total += work.weights[link] * _same_time_effect(plan, state, work, memory, series, link)
    for number in range(plan.near.first[series], plan.near.first[series + 1]):
        term = plan.near.terms[number]
        if term["causal"]:
            weight = scale * state.mean[series, term["slot"]] * term["weight"] / work.divisors[series, term["slot"]]
            if term["source"] == series:
                total += min(max(weight, -0.99), 0.99) * memory[series, INHERITED]
            else:
                total += weight * memory[term["source"], term["signal"]]
    # A faded effect becomes exactly none.
    memory[series, INHERITED] = total if abs(total) > 1e-9 * scale else 0.0
    return float(memory[series, INHERITED])


@inlined
def push_lag(row: Floats, value: float) -> None:
    for lag in range(len(row) - 1, LAG, -1):
        row[lag] = row[lag - 1]
    row[LAG] = value


@part
def any_effect(memory: Floats, events: NDArray[np.void]) -> bool:
    if len(events):
        return True
    for series in range(len(memory)):
        for signal in range(memory.shape[1]):
            if memory[series, signal] != 0:
                return True
    return False


@part
def copy_effects(state: State, work: Work) -> None:
    for series in range(len(state.effects)):
        for signal in range(state.effects.shape[1]):
            work.effect_memory[series, signal] = state.effects[series, signal]
