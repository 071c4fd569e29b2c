"""Real and simulated series as arrays, and rolling forecasts of them. The accuracy benchmark and the tests share it."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from tsindex.forecasting.adaptive import Forecaster, Marginals, Network, Settings, calendar_of
from tsindex.forecasting.incidents import Durations, group

MONDAY = np.datetime64("2024-01-01T00:00:00")


class Panel(NamedTuple):
    """`values` is [step, series, channel], at steps of `seconds` from `first`, or with no clock."""

    names: list[str]
    values: np.ndarray
    seconds: float | None = None
    first: np.datetime64 = MONDAY

    def times(self, extra=0):
        steps = np.arange(len(self.values) + extra)
        return self.first + steps * np.timedelta64(int(self.seconds), "s") if self.seconds else steps

    def chain(self):
        return list(pairwise(self.names))

    def model(self, edges=(), groups=(), totals=None, **options):
        """A forecaster, its empty state, and a calendar that runs well past the values."""
        settings = Settings(step_seconds=self.seconds, predictors=self.values.shape[2] - 1, **options)
        forecaster = Forecaster(settings, Network(self.names, edges, groups, totals))
        return forecaster, forecaster.start(), calendar_of(settings, self.times(forecaster.lookahead + 100))

    def fit(self, *graph, events=(), **options):
        """A forecaster, its state after all the values, the calendar from there, and what filtering found."""
        forecaster, state, calendar = self.model(*graph, **options)
        filtered = forecaster.advance(state, self.values, calendar, events)
        return forecaster, state, calendar.rows(state.steps), filtered

    def rolling(self, start, *graph, **options):
        """The forecasts of rows `start` on, by how many steps ahead they were made."""
        forecaster, state, calendar = self.model(*graph, **options)
        horizon = forecaster.settings.horizon
        first = start - horizon + 1
        forecaster.advance(state, self.values[:first], calendar)
        forecasts = forecaster.backtest(state, self.values[first:], calendar.rows(first)).forecasts
        rows = len(self.values) - start
        return {
            ahead: Marginals._make(field[horizon - ahead :, ahead - 1][:rows] for field in forecasts)
            for ahead in range(1, horizon + 1)
        }


def panel_of(values, seconds=None):
    """Series a, b, c, ... from [step, series]."""
    return Panel([chr(ord("a") + column) for column in range(values.shape[1])], values[:, :, None].copy(), seconds)


def coverage(forecasts, actual):
    """The share of readings inside the 95% intervals."""
    lower, upper = forecasts.interval(0.95)
    return ((lower <= actual) & (actual <= upper)).sum() / np.isfinite(actual).sum()


def columns(forecasts, which):
    return Marginals._make(field[..., which] for field in forecasts)


def autoregression(random, shape, memory):
    return lfilter([1], [1, -memory], random.normal(size=shape), axis=0)


@cache
def road(folder, *channels):
    """A road's well-observed sites from upstream to downstream, in whole days."""
    rows = pd.read_csv(folder / "flows.csv.gz", parse_dates=["time"], dtype={"site": str})
    if "observed" in rows:
        good = rows.observed >= 50
        rows = rows[good & (good.groupby(rows.site).transform("mean") > 0.9)]
    edges = pd.read_csv(folder / "edges.csv", dtype=str)
    sites = [site for site in [edges.parent[0], *edges.child] if site in set(rows.site)]
    grid = pd.date_range(rows.time.min().floor("D"), rows.time.max().ceil("D"), freq="5min", inclusive="left")
    wide = [rows.pivot(index="time", columns="site", values=channel).reindex(grid)[sites] for channel in channels]
    return Panel(sites, np.stack(wide, axis=-1).astype(float), 300, grid[0].to_datetime64())


def transformer(folder):
    table = pd.read_csv(folder / "recordings" / "ETTh1.csv.gz", parse_dates=["date"], index_col="date")
    return Panel(list(table), table.to_numpy()[:, :, None], 3600, table.index[0].to_datetime64())


def shared_cause(seed, steps=1500):
    """Four roots that one unrecorded series drives, then a child of each."""
    random = np.random.default_rng(seed)
    roots = 100 + 4 * autoregression(random, (steps, 1), 0.5) + 2 * random.normal(size=(steps, 4))
    return panel_of(np.hstack([roots, roots * [0.9, 0.7, 0.5, 0.3] + random.normal(size=(steps, 4))]))


def joint_scores(panel, start):
    """The mean joint log predictive likelihood a step of the MDM, and of the DCGM in both forms.

    The panel holds four roots and then their children.
    """
    edges, roots = list(zip(panel.names[:4], panel.names[4:], strict=True)), [panel.names[:4]]
    fits = panel.fit(edges), panel.fit(edges, roots), panel.fit(edges, roots, component="matrix")
    return [float(np.nanmean(filtered.scores[start:].sum(axis=1))) for *_, filtered in fits]


def four_pairs(panel):
    """Eight sites in a row, as four roots and the next site after each."""
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return panel._replace(names=[panel.names[site] for site in order], values=panel.values[:, order])


def incidents(panel, start, kept, reach, seed=0):
    """Cuts flow to a share in the range `kept`, from each daytime step in turn, at a random site and `reach` below it.

    Returns the share flagged at that site in its first two readings, and the alerts elsewhere for each incident.
    """
    random, (forecaster, state, calendar) = np.random.default_rng(seed), panel.model(panel.chain())
    flagged, elsewhere = [], []
    for step in range(start, len(panel.values) - 1):
        forecaster.advance(state, panel.values[state.steps : step], calendar.rows(state.steps))
        site, readings = random.integers(len(panel.names)), panel.values[step : step + 2].copy()
        if 7 <= calendar.phase[step] * 24 < 19 and (readings[:, site] > 0).all():
            readings[:, site : site + reach + 1] = np.round(
                readings[:, site : site + reach + 1] * random.uniform(*kept)
            )
            alerts = forecaster.advance(state.copy(), readings, calendar.rows(step)).alerts
            flagged.append(any(alert.series == panel.names[site] for alert in alerts))
            elsewhere.append(sum(alert.series != panel.names[site] for alert in alerts))
    return float(np.mean(flagged)), float(np.mean(elsewhere))


def alerts_a_day(panel):
    """For each site, and for each 24 hours of readings."""
    return len(panel.fit(panel.chain())[3].alerts) / np.isfinite(panel.values[..., 0]).sum() * 86_400 / panel.seconds


def major_incidents(panel, readings, profiles, signals, first=0):
    """The major incidents that `signals` open in `readings`, which begin at step `first`."""
    durations = Durations(panel.names)
    durations.observe(first, readings[:, :, 0], profiles, signals)
    return [
        found for found in group(durations.alerts, has_seasons=panel.seconds is not None) if found.severity == "major"
    ]


def major_incidents_a_day(panel):
    """For each site, and for each 24 hours of readings."""
    filtered = panel.fit(panel.chain())[3]
    majors = major_incidents(panel, panel.values, filtered.profiles, filtered.alerts)
    return len(majors) / np.isfinite(panel.values[..., 0]).sum() * 86_400 / panel.seconds


def halvings(panel, start, reach, seed=0):
    """Halves flow from each daytime step in turn, at a random site and `reach` below it.

    Returns the share that have opened a major incident at that site after three readings, and the major incidents that
    have opened elsewhere for each. One that only adds to an incident that was open already counts as missed.
    """
    random, (forecaster, state, calendar) = np.random.default_rng(seed), panel.model(panel.chain())
    history, earlier, opened, elsewhere = 100, [], [], []
    profiles = np.empty((0, len(panel.names)))
    for step in range(start, len(panel.values) - 2):
        past = forecaster.advance(state, panel.values[state.steps : step], calendar.rows(state.steps))
        earlier = [signal for signal in earlier + past.alerts if signal.step >= step - history]
        profiles = np.vstack([profiles, past.profiles])[-history:]
        site, readings = random.integers(len(panel.names)), panel.values[step - history : step + 3].copy()
        if 7 <= calendar.phase[step] * 24 < 19 and (readings[history:, site] > 0).all():
            cut = readings[history:, site : site + reach + 1]
            cut[:] = np.round(cut / 2)
            new = forecaster.advance(state.copy(), readings[history:], calendar.rows(step))
            found = np.vstack([profiles, new.profiles]), earlier + new.alerts
            majors = major_incidents(panel, readings, *found, step - history)
            sites = [found.lead.series for found in majors if found.lead.step >= step]
            opened.append(panel.names[site] in sites)
            elsewhere.append(len(sites) - sites.count(panel.names[site]))
    return float(np.mean(opened)), float(np.mean(elsewhere))
