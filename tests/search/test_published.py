"""Nearest-neighbour accuracies published for the UEA archive, reproduced through the database."""

import gzip

import numpy as np
import pandas as pd
import pytest


def labelled(path):
    lines = gzip.decompress(path.read_bytes()).decode().split("@data")[1].split()
    fields = [line.split(":") for line in lines]
    return [np.array([c.split(",") for c in row[:-1]], float).T for row in fields], [row[-1] for row in fields]


@pytest.mark.parametrize(
    ("name", "correct"), [("BasicMotions", 39), ("ERing", 247), ("RacketSports", 122), ("NATOPS", 159)]
)
def test_one_nearest_neighbour(db, data_dir, name, correct):
    train, train_labels = labelled(data_dir / "labelled" / f"{name}_TRAIN.ts.gz")
    test, test_labels = labelled(data_dir / "labelled" / f"{name}_TEST.ts.gz")
    length, channels = len(train[0]), [f"c{c}" for c in range(train[0].shape[1])]
    frame = pd.DataFrame(np.concatenate(train), columns=channels)
    db.load(frame.assign(id=frame.index // length, time=frame.index % length), "train")
    index = db.create_index("i", table="train", series="id", time="time", channels=channels, normalize="none")
    guesses = [train_labels[matches[0].series] for matches in index.nearest_many(test, 1, radius=length)]
    assert sum(guess == label for guess, label in zip(guesses, test_labels, strict=True)) == correct
