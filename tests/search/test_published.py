"""Nearest-neighbour accuracies published for the UEA archive, reproduced through the database."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.search_cases import read_labelled


@pytest.mark.parametrize(
    ("name", "correct"), [("BasicMotions", 39), ("ERing", 247), ("RacketSports", 122), ("NATOPS", 159)]
)
def test_one_nearest_neighbour(db, data_dir, name, correct):
    train, train_labels = read_labelled(data_dir / "labelled", name, "TRAIN")
    test, test_labels = read_labelled(data_dir / "labelled", name, "TEST")
    length, channels = len(train[0]), [f"c{c}" for c in range(train[0].shape[1])]
    frame = pd.DataFrame(np.concatenate(train), columns=channels)
    db.load(frame.assign(id=frame.index // length, time=frame.index % length), "train")
    index = db.create_index("i", table="train", series="id", time="time", channels=channels, normalize="none")
    guesses = [train_labels[matches[0].series] for matches in index.nearest_many(test, 1, radius=length)]
    assert sum(guess == label for guess, label in zip(guesses, test_labels, strict=True)) == correct
