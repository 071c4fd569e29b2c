"""The searches that the benchmarks time. Every query comes from outside the data that is indexed."""

import gzip
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

QUERIES = 5

Data = tuple[list[np.ndarray], list[np.ndarray]]


class Case(NamedTuple):
    """`make` gives the series and the queries. A `share` below one searches only that share of the series."""

    name: str
    make: Callable[[], Data]
    match: str
    normalize: str
    radius: int
    k: int
    share: float = 1.0


def walks(count: int, length: int, channels: int, query_length: int | None = None, spread: int = 0) -> Data:
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(length - spread, length + spread + 1, count), *[query_length or length] * QUERIES]
    drawn = [rng.normal(size=(rows, channels)).cumsum(0) for rows in lengths]
    return drawn[:count], drawn[count:]


@cache
def _recordings(path: Path) -> list[np.ndarray]:
    frame = pd.read_csv(path).dropna()
    key, channels = {
        "mitdb100.csv.gz": (None, frame.columns[-2:]),
        "v102s.csv.gz": (None, frame.columns[-4:]),
        "ETTh1.csv.gz": (None, frame.columns[-7:]),
        "watch.csv.gz": (frame.columns[0], frame.columns[-6:]),
        "flows.csv.gz": ("site", ["flow", "speed"]),
    }[path.name]
    return [part[channels].to_numpy(float) for _, part in (frame.groupby(key) if key else [(None, frame)])]


def recorded(path: Path, length: int, stride: int | None = None) -> Data:
    """The last tenth of each recording gives queries. With a `stride`, the rest is cut into series."""
    recordings, rng = _recordings(path), np.random.default_rng(0)
    kept = [values[: len(values) - max(len(values) // 10, length)] for values in recordings]
    queries = []
    for index in rng.integers(len(recordings), size=QUERIES):
        start = rng.integers(len(kept[index]), len(recordings[index]) - length + 1)
        queries.append(recordings[index][start : start + length])
    if stride:
        kept = [values[at : at + length] for values in kept for at in range(0, len(values) - length + 1, stride)]
    return kept, queries


def read_labelled(folder: Path, name: str, split: str) -> tuple[list[np.ndarray], list[str]]:
    """The series and classes of a file of the UEA or UCR archive."""
    lines = gzip.decompress((folder / f"{name}_{split}.ts.gz").read_bytes()).decode().split("@data")[1].split()
    rows = [line.split(":") for line in lines]
    return [np.array([part.split(",") for part in row[:-1]], float).T.copy() for row in rows], [row[-1] for row in rows]


def labelled(folder: Path, name: str) -> Data:
    train, tests = (read_labelled(folder, name, split)[0] for split in ("TRAIN", "TEST"))
    return train, tests[:: len(tests) // QUERIES][:QUERIES]


def cases(folder: Path | None) -> Iterator[Case]:
    """Simulated cases, and real ones if there is a folder of data."""
    yield Case("walks", lambda: walks(50_000, 32, 1), "series", "zscore", 3, 1)
    yield Case("walks", lambda: walks(30_000, 128, 1), "series", "zscore", 12, 10)
    yield Case("walks", lambda: walks(20_000, 128, 3), "series", "channel", 12, 10)
    yield Case("walks, a tenth chosen", lambda: walks(20_000, 128, 3), "series", "channel", 12, 10, 0.1)
    yield Case("walks", lambda: walks(10_000, 128, 3), "series", "zscore", 3, 100)
    yield Case("walks", lambda: walks(5_000, 128, 8), "series", "zscore", 12, 10)
    yield Case("walks", lambda: walks(4_000, 64, 24), "series", "none", 6, 10)
    yield Case("walks", lambda: walks(5_000, 256, 2), "series", "none", 128, 10)
    yield Case("walks", lambda: walks(2_000, 1024, 1), "series", "zscore", 102, 1)
    yield Case("ragged walks", lambda: walks(10_000, 128, 2, spread=32), "series", "channel", 12, 10)
    yield Case("walks", lambda: walks(10, 50_000, 1, 128), "windows", "zscore", 12, 10)
    yield Case("walks", lambda: walks(500, 1_000, 3, 32), "windows", "none", 3, 100)
    yield Case("walks", lambda: walks(20, 3_000, 1, 1024), "windows", "channel", 51, 1)
    if folder is None:
        return
    ecg, watch = folder / "recordings/mitdb100.csv.gz", folder / "recordings/watch.csv.gz"
    traffic, loads = folder / "utah_i15/flows.csv.gz", folder / "recordings/ETTh1.csv.gz"
    yield Case("ECG", lambda: recorded(ecg, 256, 64), "series", "channel", 25, 10)
    yield Case("ECG", lambda: recorded(ecg, 128), "windows", "channel", 12, 10)
    yield Case("ECG", lambda: recorded(ecg, 128), "windows", "zscore", 6, 100)
    yield Case("smartwatch", lambda: recorded(watch, 128, 32), "series", "channel", 12, 10)
    yield Case("smartwatch", lambda: recorded(watch, 100), "windows", "channel", 10, 10)
    yield Case("smartwatch", lambda: recorded(watch, 100), "windows", "zscore", 10, 1)
    yield Case("traffic", lambda: recorded(traffic, 72, 6), "series", "channel", 7, 10)
    yield Case("traffic", lambda: recorded(traffic, 36), "windows", "channel", 3, 10)
    yield Case("traffic", lambda: recorded(traffic, 288), "windows", "none", 12, 10)
    yield Case("transformer", lambda: recorded(loads, 168), "windows", "zscore", 16, 10)
    yield Case("NATOPS", lambda: labelled(folder / "labelled", "NATOPS"), "series", "none", 51, 1)
    yield Case("FiftyWords", lambda: labelled(folder / "labelled", "FiftyWords"), "series", "none", 27, 1)
    yield Case("JapaneseVowels", lambda: labelled(folder / "labelled", "JapaneseVowels"), "series", "none", 29, 1)


def hard_cases(folder: Path | None) -> Iterator[Case]:
    """Short queries, narrow bands and small sets, where a scan is at its best."""
    yield Case("walks", lambda: walks(20, 5_000, 10, 12), "windows", "channel", 1, 10)
    yield Case("walks", lambda: walks(20, 3_000, 10, 60), "windows", "channel", 6, 10)
    yield Case("walks", lambda: walks(20, 5_000, 2, 12), "windows", "zscore", 1, 10)
    yield Case("walks", lambda: walks(20, 5_000, 2, 64), "windows", "zscore", 0, 10)
    yield Case("walks", lambda: walks(20_000, 128, 3), "series", "channel", 0, 10)
    yield Case("walks", lambda: walks(20_000, 64, 2), "series", "zscore", 0, 10)
    yield Case("walks", lambda: walks(10_000, 90, 4), "series", "zscore", 5, 10)
    yield Case("walks", lambda: walks(1_000, 90, 4), "series", "zscore", 5, 10)
    if folder is None:
        return
    ecg, watch = folder / "recordings/mitdb100.csv.gz", folder / "recordings/watch.csv.gz"
    traffic, loads = folder / "utah_i15/flows.csv.gz", folder / "recordings/ETTh1.csv.gz"
    yield Case("traffic", lambda: recorded(traffic, 12), "windows", "channel", 1, 10)
    yield Case("transformer", lambda: recorded(loads, 24), "windows", "channel", 2, 10)
    yield Case("ECG", lambda: recorded(ecg, 128, 32), "series", "zscore", 0, 10)
    yield Case("smartwatch", lambda: recorded(watch, 50), "windows", "channel", 0, 10)
