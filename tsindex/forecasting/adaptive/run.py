"""The one kernel behind advancing, forecasting and backtesting, so that the three cannot disagree."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsindex.arrays import Floats
from tsindex.forecasting.adaptive import far, near
from tsindex.forecasting.adaptive.calendar import Calendar
from tsindex.forecasting.adaptive.components import learn_component, link_members
from tsindex.forecasting.adaptive.effects import any_effect, copy_effects, schedule
from tsindex.forecasting.adaptive.jit import kernel
from tsindex.forecasting.adaptive.monitor import Alerts
from tsindex.forecasting.adaptive.observe import observe
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.profile import close_cycle, locate
from tsindex.forecasting.adaptive.project import Networks, Span, forecast_alone, project, report
from tsindex.forecasting.adaptive.remember import remember
from tsindex.forecasting.adaptive.results import Marginals
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.work import Work


class Inputs(NamedTuple):
    readings: Floats
    calendar: Calendar
    events: NDArray[np.void]


class Outputs(NamedTuple):
    scores: Floats
    alerts: Alerts
    forecasts: Marginals
    networks: Networks


@kernel
def run(plan: Plan, state: State, work: Work, inputs: Inputs, outputs: Outputs, rows: Span, aheads: Span) -> int:
    """For each row: forecasts `aheads` from before it, then, if those were its last, takes in any readings.

    Returns the row that it got to, which is short of the end when there is no room for more alerts.
    """
    calendar, graph = inputs.calendar, plan.graph
    for row in range(rows[0], rows[1]):
        if outputs.alerts.used[0] + len(work.now) > len(outputs.alerts.rows):
            return row
        step, eventful = state.clock[0], any_effect(state.effects, inputs.events)
        at = locate(plan, calendar, row, step, work.taps)
        near.expect(plan, state, work, at)
        for rank in range(len(graph.order)):
            series = graph.order[rank]
            if not near.in_matrix(plan, series):
                work.now[series]["variance"] = state.series[series]["variance"]
            elif graph.nodes[series]["mates"] == 0:
                link_members(plan, state, work, rank)
        if eventful and aheads[0] == 0:
            copy_effects(state, work)
        forecast_alone(plan, state, work, calendar, row, aheads, outputs.networks)
        for ahead in range(aheads[0], aheads[1]):
            schedule(work, inputs.events, step + ahead)
            project(plan, state, work, at, ahead, eventful, outputs.networks)
            report(plan, state, work, row, ahead, outputs.networks, outputs.forecasts)
        if row >= len(inputs.readings) or aheads[1] < len(outputs.networks.noise):
            continue
        for layer in range(len(plan.layers)):
            ahead = plan.layers[layer]["horizon"] - 1
            far.issue(plan, state, work, layer, locate(plan, calendar, row + ahead, step + ahead, work.taps))
        schedule(work, inputs.events, step)
        observe(plan, state, work, outputs.alerts, inputs.readings[row], outputs.scores[row], eventful)
        if plan.rules.learning:
            for rank in range(len(graph.order)):
                if near.in_matrix(plan, graph.order[rank]) and graph.nodes[graph.order[rank]]["mates"] == 0:
                    learn_component(plan, state, work, rank)
            for layer in range(len(plan.layers)):
                far.settle(plan, state, work, layer)
        at = locate(plan, calendar, row, step, work.taps)
        remember(plan, state, work, inputs.readings[row], at)
        if calendar.cycle[row + 1] != calendar.cycle[row]:
            close_cycle(plan, state, at)
        state.clock[0] += 1
    return rows[1]
