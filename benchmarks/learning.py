"""How well `learn_graph` recovers known graphs with its default settings, and how long it takes."""

import itertools
import time
from pathlib import Path

import numpy as np
import pandas

from benchmarks.networks import auroc, pairs, recovery, simulate
from benchmarks.support import data_folder, print_table, scratch_database

_TABLES = itertools.count()


def loaded(db, frame):
    table = f"learning_{next(_TABLES)}"
    db.load(frame, table)
    return table


def learned(db, values):
    """The graph of an array, whose series are numbered, as a long table."""
    step, series = np.indices(values.shape).reshape(2, -1)
    frame = pandas.DataFrame({"series": series, "step": step, "value": values.ravel()})
    return db.learn_graph(table=loaded(db, frame), series="series", time="step")


def netsim(db, folder: Path):
    """(found, true) for each subject."""
    true = set(pandas.read_csv(folder / "netsim/edges.csv").itertuples(index=False, name=None))
    subjects = pandas.read_csv(folder / "netsim/dgm_sim_50subjects.csv.gz").groupby("subject")
    tables = [loaded(db, rows.drop(columns="subject")) for _, rows in subjects]
    return [(pairs(db.learn_graph(table=table, time="t")), true) for table in tables]


def dream4(db, folder: Path, size):
    """The AUROC of each network."""
    edges, areas = pandas.read_csv(folder / f"dream4/size{size}_edges.csv"), []
    for network, rows in pandas.read_csv(folder / f"dream4/size{size}_series.csv.gz").groupby("network"):
        graph = db.learn_graph(table=loaded(db, rows.drop(columns="network")), time="time", replicate="replicate")
        true = set(edges[edges.network == network][["parent", "child"]].itertuples(index=False, name=None))
        areas.append(auroc({edge[:2]: edge.score for edge in graph.ranking}, true))
    return areas


def arth800(db, folder: Path, count=800):
    genes = pandas.read_csv(folder / "arth800/expr.csv.gz", usecols=range(count + 1))
    labels = genes.pop("dim_0").str.split("-", expand=True).astype(int).set_axis(["hour", "replicate"], axis=1)
    return db.learn_graph(table=loaded(db, pandas.concat([labels, genes], axis=1)), time="hour", replicate="replicate")


def road_errors(db, folder: Path, road, horizon=1):
    """MAE over the last third with the road's own graph, with one learned from the rest, and with none."""
    flows = pandas.read_csv(folder / road / "flows.csv.gz", parse_dates=["time"])
    if "observed" in flows:
        flows = flows[flows.observed >= 50]
    times = np.sort(flows.time.unique())
    until, start = pandas.to_datetime(times[len(times) * 2 // 3 - 1 :][:2]).to_pydatetime()
    source = {"table": loaded(db, flows), "series": "site", "time": "time", "target": "flow"}
    own = [edge for edge in pandas.read_csv(folder / road / "edges.csv").values.tolist() if {*edge} <= {*flows.site}]
    errors = []
    for number, edges in enumerate([own, db.learn_graph(**source, until=until), []]):
        model = db.create_model(f"{road}_{number}", **source, step="5 min", edges=edges, predictors=["speed"])
        rows = model.backtest(start=start, horizon=horizon).to_pandas().query("horizon == @horizon")
        errors.append(float((rows["mean"] - rows["actual"]).abs().mean()))
    return errors


def _stable_networks(count, **options):
    """A lagged edge can close a loop whose gain drifts past one. Such a network explodes, and is left out."""
    networks = (simulate(count, seed, **options) for seed in itertools.count(1_000))
    return (network for network in networks if np.abs(network.values).max() < 1e4)


def _simulated_rows(db):
    for count, seeds in (8, 20), (30, 5), (100, 2), (1_000, 1):
        for memory, lagged in [(0.4, 0.3)] if count == 1_000 else [(0.0, 0.0), (0.4, 0.3)]:
            networks = list(itertools.islice(_stable_networks(count, memory=memory, lagged=lagged), seeds))
            start = time.perf_counter()
            graphs = [learned(db, network.values) for network in networks]
            seconds = (time.perf_counter() - start) / seeds
            found = recovery((pairs(graph), true.edges) for graph, true in zip(graphs, networks, strict=True))
            late = recovery((pairs(graph, 1), true.lagged) for graph, true in zip(graphs, networks, strict=True))
            yield count, seeds, memory, found.f1, found.directions, late.f1 if lagged else "", seconds


def _other_rows(db, folder):
    noise = [learned(db, np.random.default_rng(1_000 + seed).normal(size=(600, 20))) for seed in range(20)]
    yield "20 series of noise", "most same-time edges in 20 runs", max(len(pairs(graph)) for graph in noise)
    for memory in 0.0, 0.5:
        star = {"drift": 0.01, "memory": memory, "edges": {(0, 1), (0, 2), (0, 3)}}
        groups = [learned(db, simulate(8, 1_000 + seed, **star).values[:, 1:]).groups for seed in range(20)]
        yield (
            f"hidden regulator, memory {memory}",
            "runs of 20 that group its 3 children",
            groups.count([[0, 1, 2]]),
        )
    if folder is None:
        return
    subjects = netsim(db, folder)
    for name, cases in ("netsim", subjects), ("netsim, subjects 26 to 50", subjects[25:]):
        yield name, "recall, precision, directions", ", ".join(f"{share:.2f}" for share in recovery(cases))
    for size in 10, 100:
        areas = dream4(db, folder, size)
        yield f"DREAM4, {size} genes", "mean AUROC; networks 4 and 5", f"{np.mean(areas):.3f}; {np.mean(areas[3:]):.3f}"
    yield "arth800", "edges ranked", len(arth800(db, folder).ranking)
    for road in "utah_i15", "pems_i405":
        own, *others = road_errors(db, folder, road)
        yield road, "MAE over that of the road's graph: learned, none", ", ".join(f"{e / own:.3f}" for e in others)


def main():
    with scratch_database(threads=None) as db:
        learned(db, simulate(3, 0).values)
        columns = ["Series", "Networks", "Memory", "Skeleton F1", "Directions", "Lagged F1", "Seconds, with loading"]
        print_table("Structure learning: simulated networks of 600 steps", columns, _simulated_rows(db))
        print_table("Structure learning: other data", ["Data", "Measure", "Result"], _other_rows(db, data_folder()))


if __name__ == "__main__":
    main()
