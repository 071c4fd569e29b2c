"""The matrix-normal chain component (Anacleto and Queen): shared regressors and a full error covariance S.

Every member keeps its own copy of the shared R and one row of S. For everything downstream the component is
rewritten as links from earlier members, by S = L D L'.
"""

from tsindex.forecasting.adaptive import dlm
from tsindex.forecasting.adaptive.jit import part
from tsindex.forecasting.adaptive.near import LEAST_NOISE, learn_power, teach
from tsindex.forecasting.adaptive.plan import Plan
from tsindex.forecasting.adaptive.state import State
from tsindex.forecasting.adaptive.work import Work

# Keeps S of full rank when a group has more members than the variance discount has memory.
RIDGE = 1.001


@part
def link_members(plan: Plan, state: State, work: Work, rank: int) -> None:
    """For the component that starts at `rank`: regresses each member on the earlier ones, by sweeping S."""
    graph, swept = plan.graph, work.swept
    size = graph.nodes[graph.order[rank]]["group_size"]
    for row in range(size):
        for column in range(row):
            swept[row, column] = swept[column, row] = state.scatter[graph.order[rank + row], column]
        swept[row, row] = state.series[graph.order[rank + row]]["variance"] * RIDGE
    for pivot in range(size):
        member = graph.order[rank + pivot]
        first_mate = graph.nodes[member]["end_link"] - pivot
        for mate in range(pivot):
            work.weights[first_mate + mate] = swept[mate, pivot]
        left = max(swept[pivot, pivot], (RIDGE - 1) * state.series[member]["variance"])
        work.now[member]["variance"] = left
        for later in range(pivot + 1, size):
            swept[pivot, later] = swept[pivot, later] / left if left > 0 else 0.0
            for row in range(size):
                if row != pivot:
                    swept[row, later] -= swept[row, pivot] * swept[pivot, later]
    # A mate's reading holds its share of the common parents, which must not count twice. Later members go first,
    # while the earlier ones' weights are still their own.
    for row in range(size - 1, 0, -1):
        node = graph.nodes[graph.order[rank + row]]
        for mate in range(row):
            theirs = graph.nodes[graph.order[rank + mate]]["link"]
            weight = work.weights[node["end_link"] - row + mate]
            for link in range(node["end_link"] - row - node["link"]):
                work.weights[node["link"] + link] -= weight * work.weights[theirs + link]


@part
def learn_component(plan: Plan, state: State, work: Work, rank: int) -> None:
    """A missing member counts at its nowcast, and adds that nowcast's variance to S."""
    graph, errors, dof = plan.graph, work.row, plan.rules.tail_dof
    size = graph.nodes[graph.order[rank]]["group_size"]
    seen, surprise, trust, count = 0, 0.0, 1.0, 0.0
    for row in range(size):
        member = graph.order[rank + row]
        now, scale = work.now[member], state.channels[member, 0]["scale"]
        fitted = scale * dlm.dot(work.regressors[member], state.mean[member], plan.near.size[member])
        errors[row] = now["expected"] + work.deviations[member] - fitted if scale > 0 else 0.0
        if now["learn"]:
            seen += 1
            trust = min(trust, now["trust"])
            count = max(count, state.series[member]["dof"])
            surprise += now["error"] ** 2 / (now["variance"] * now["q"] + now["unseen"])
    if seen == 0:
        return
    weight = (dof + seen) / (dof + surprise)
    q = work.now[graph.order[rank]]["q"]
    # S has size * (size + 1) / 2 entries to learn, so it needs a longer memory than one variance.
    discount = 1 - (1 - plan.rules.variance_discount) * 2 / (size + 1)
    for row in range(size):
        member = graph.order[rank + row]
        now, own = work.now[member], state.series[member]
        if state.channels[member, 0]["scale"] == 0:
            continue
        teach(plan, state, work, member, errors[row], now["level_factor"] * (1 / weight / trust - 1))
        for mate in range(row):
            product = weight * errors[row] * errors[mate] / q
            state.scatter[member, mate] = (count * state.scatter[member, mate] + product) / (count + 1)
        square = weight * errors[row] ** 2 / q + (0.0 if now["learn"] else now["variance"])
        if now["learn"]:
            learn_power(state, work, member, square / own["variance"])
        own["variance"], own["dof"] = dlm.next_variance(own["variance"], count, square / own["variance"], discount)
        own["variance"] = max(own["variance"], (LEAST_NOISE * state.channels[member, 0]["scale"]) ** 2)
        own["learned"] += now["learn"]
