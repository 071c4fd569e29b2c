"""Simulated traffic. Two motorways merge, run on and fork:

    a \\              / f
        c - d - e
    b /              \\ g - h

Demand follows the working week. Each site passes on what its capacity allows and queues the rest, so an incident
makes a jam that slows the sites before it and starves those after.
"""

import csv
import os
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SITES = "abcdefgh"
# The share of each parent's traffic that reaches its child.
_SHARES = {
    ("a", "c"): 1,
    ("b", "c"): 1,
    ("c", "d"): 0.92,
    ("d", "e"): 1,
    ("e", "f"): 0.4,
    ("e", "g"): 0.6,
    ("g", "h"): 1,
}
EDGES = list(_SHARES)

START, STEP = datetime(2024, 3, 4), timedelta(minutes=5)  # It starts on a Monday.
_STEPS_IN_DAY = 288
_PEAKS = {"a": 330, "b": 220}  # These and the capacities are vehicles in a step.
_CAPACITY = np.array([450, 310, 740, 690, 690, 300, 430, 430])
_FREE_SPEED = np.array([68, 64, 69, 70, 70, 62, 67, 68])  # Speeds are in miles an hour.


class Jam(NamedTuple):
    """A time during which a site lost capacity."""

    site: str
    start: datetime
    end: datetime


class Motorway(NamedTuple):
    """Simulated readings. `flow` and `speed` are [times, sites], and `incidents` are in order of time."""

    times: list[datetime]
    flow: NDArray[np.int64]
    speed: NDArray[np.float64]
    incidents: list[Jam]

    def write_csv(self, file: str | os.PathLike[str]) -> None:
        """Write the readings as a long table of (site, time, flow, speed).

        Args:
            file: The path to write to.
        """
        with open(file, "w", newline="") as output:
            writer = csv.writer(output)
            writer.writerow(["site", "time", "flow", "speed"])
            for site, flow, speed in zip(SITES, self.flow.T.tolist(), self.speed.T.tolist(), strict=True):
                writer.writerows(zip([site] * len(flow), self.times, flow, speed, strict=True))


def simulate(days: int = 21, seed: int = 0) -> Motorway:
    """Simulate a reading every five minutes at each of eight sites.

    Args:
        days: The number of whole days. The readings go on into the next morning's rush, up to 07:00.
        seed: The seed of the random numbers.
    """
    random = np.random.default_rng(seed)
    times = [START + step * STEP for step in range(days * _STEPS_IN_DAY + 7 * 12 + 1)]
    capacity = _CAPACITY * np.random.default_rng([seed, 1]).normal(1, 0.03, (len(times), len(SITES)))
    incidents = []
    for day in range(days):
        if day % 7 < 5:
            for hour in 8, 17:
                site = int(random.choice([2, 3, 4, 6]))
                first, steps = (
                    day * _STEPS_IN_DAY + hour * 12 + int(random.integers(-9, 6)),
                    int(random.integers(4, 10)),
                )
                if random.random() < 0.6:
                    capacity[first : first + steps, site] *= random.uniform(0.35, 0.5)
                    incidents.append(Jam(SITES[site], times[first], times[first + steps - 1]))

    flow, queue = _drive(_demand(len(times), random), capacity, random)
    felt = queue.copy()
    for parent, child in EDGES:
        felt[1:, SITES.index(parent)] += 0.15 * queue[:-1, SITES.index(child)]
    speed = _FREE_SPEED * (1 - 0.15 * (flow / _CAPACITY) ** 2) * (0.15 + 0.85 / (1 + 1.5 * felt / _CAPACITY))
    speed *= random.normal(1, 0.018, speed.shape)
    return Motorway(times, flow.round().astype(np.int64), speed.round(1), incidents)


def _demand(steps: int, random: np.random.Generator) -> NDArray[np.float64]:
    """Traffic that joins at each site. Both motorways feel the same weather and events."""
    hour, weekday = np.arange(steps) % _STEPS_IN_DAY / 12, np.arange(steps) // _STEPS_IN_DAY % 7 < 5

    def bump(centre: float, width: float) -> NDArray[np.float64]:
        return np.exp(-0.5 * ((hour - centre) / width) ** 2)

    working = 0.72 * bump(7.8, 1.2) + 0.55 * bump(13, 3.6) + 0.62 * bump(17.4, 1.6)
    profile = 0.06 + np.where(weekday, working, 0.62 * bump(13.5, 3.8))
    drift = np.convolve(random.normal(0, 0.012, steps), 0.97 ** np.arange(150))[:steps]
    demand = np.zeros((steps, len(SITES)))
    for site, peak in _PEAKS.items():
        demand[:, SITES.index(site)] = random.poisson(peak * profile * np.exp(drift))
    return demand


def _drive(
    demand: NDArray[np.float64], capacity: NDArray[np.float64], random: np.random.Generator
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The flow past each site, and the queue at it. Sites come in the order of the road."""
    flow, queue = np.zeros_like(demand), np.zeros_like(demand)
    for place, site in enumerate(SITES):
        arriving = demand[:, place].copy()
        for (parent, child), share in _SHARES.items():
            if child == site:
                sent = share * flow[:, SITES.index(parent)]
                sent = 0.6 * sent + 0.4 * np.append(sent[0], sent[:-1])  # Some vehicles arrive a step later.
                arriving += np.maximum(0, random.normal(sent, 0.45 * np.sqrt(sent)))
        # Lindley's recursion, queue = max(0, queue + arrivals - capacity), in closed form.
        surplus = np.cumsum(arriving - capacity[:, place])
        queue[:, place] = surplus - np.minimum.accumulate(np.minimum(surplus, 0))
        flow[:, place] = np.maximum(0, arriving - np.diff(queue[:, place], prepend=0))
    return flow, queue
