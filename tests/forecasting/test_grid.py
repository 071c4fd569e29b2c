"""Buckets, beside what Python's own clock arithmetic gives."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tsindex.forecasting import sums
from tsindex.forecasting.adaptive import Settings
from tsindex.forecasting.grid import DAY, HOUR, MONTH, Step, grid_of, zone_named
from tsindex.forecasting.spacing import step_between
from tsindex.postgres.columns import TimeType

MINUTE = HOUR // 60
ZONES = ["UTC", "Europe/London", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Santiago"]
STEPS = [Step(ticks) for ticks in (5 * MINUTE, 7 * MINUTE, HOUR, 90 * MINUTE, 6 * HOUR, DAY, 7 * DAY)]
YEAR = np.arange(np.datetime64("2023-01-01", "us"), np.datetime64("2024-01-01"), np.timedelta64(5, "m")).astype(int)


def ticks(text):
    return int(np.datetime64(text, "us").astype(np.int64))


@pytest.mark.parametrize("name", ZONES)
def test_a_zone_agrees_with_zoneinfo(name):
    zone, instants = zone_named(name), YEAR[::7]
    moments = [datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=tick) for tick in instants.tolist()]
    local = [moment.astimezone(ZoneInfo(name)) for moment in moments]
    walls = np.array([moment.replace(tzinfo=None) for moment in local], "datetime64[us]").astype(np.int64)
    assert (zone.wall(instants) == walls).all()
    first = np.array([moment.fold == 0 for moment in local])
    assert (zone.instant(walls)[first] == instants[first]).all()


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz"])
@pytest.mark.parametrize("zone", ZONES)
def test_buckets_tile_a_year_and_last_as_long_as_they_say(kind, zone):
    times = YEAR if kind == "timestamptz" else zone_named(zone).wall(YEAR)
    for step in [*STEPS, Step(MONTH, 1), Step(3 * MONTH, 3)]:
        grid = grid_of(kind, step, zone)
        numbers = grid.numbers(times)
        assert grid.exist(times).all()
        assert ((grid.edges(numbers) <= times) & (times < grid.edges(numbers + 1))).all()
        if step.ticks % (5 * MINUTE) == 0 or step.months:
            counts = np.bincount(numbers - numbers.min())[1:-1]
            lengths = grid.lengths(np.arange(numbers.min() + 1, numbers.max()))
            np.testing.assert_allclose(counts * 5 * MINUTE, lengths * step.ticks)
            assert counts.all()


def test_long_steps_keep_to_the_local_clock_all_year():
    for step, hours in ((6 * HOUR, {0, 6, 12, 18}), (DAY, {0}), (7 * DAY, {0})):
        grid = grid_of("timestamptz", Step(step), "Europe/Paris")
        starts = grid.values(np.unique(grid.numbers(YEAR)))
        assert {start.hour for start in starts} == hours
    assert {start.weekday() for start in starts} == {0}


def test_a_skipped_hour_has_no_buckets():
    grid = grid_of("timestamp", Step(30 * MINUTE), "Europe/London")
    before = grid.number(ticks("2024-03-31T00:30"))
    assert grid.values([before + 1]) == [datetime(2024, 3, 31, 2)]
    assert not grid.exist(np.array([ticks("2024-03-31T01:30")]))[0]


def test_fractional_times_fall_in_the_bucket_that_they_name():
    grid, numbers = grid_of("float", Step(0.1)), np.arange(-500, 500)
    for times in (numbers / 10, numbers * 0.1, (numbers / 10).astype(np.float32).astype(float)):
        assert (grid.numbers(times) == numbers).all()
    assert grid.values([3]) == [0.3]


@pytest.mark.parametrize(
    ("gaps", "step"),
    [
        ([299e6, 301e6, 298e6, 900e6], Step(5 * MINUTE)),
        ([90e6] * 3, Step(90e6)),
        ([23 * HOUR, DAY, DAY], Step(DAY)),
        ([31 * DAY, 28 * DAY, 31 * DAY, 30 * DAY], Step(MONTH, 1)),
        ([28 * DAY] * 3, Step(28 * DAY)),
        ([365 * DAY, 366 * DAY], Step(12 * MONTH, 12)),
        ([0], None),
    ],
)
def test_the_step_is_told_from_the_gaps(gaps, step):
    assert step_between(np.array(gaps), TimeType("timestamp")) == step


def summed(times, length=1.0):
    """Readings of 1 at these times, in buckets of length 1."""
    buckets = np.full((int(max(times)) + 1, 1, 5), np.nan)
    for step in np.unique(times.astype(int)):
        own = np.sort(times[times.astype(int) == step])
        buckets[step, 0] = len(own), len(own), np.diff(own).min(initial=1), own[0] - step, len(own)
    grid = grid_of("integer", Step(1))
    grid.lengths = lambda numbers: np.full(len(numbers), length)
    return [
        column[:, 0]
        for column in sums.complete(buckets, np.arange(len(buckets)), grid, sums.no_history(1, grid), Settings())
    ]


def test_a_partly_reported_bucket_is_scaled_up_or_missing():
    times = np.delete(np.arange(200), [0, 1, 2, 101, 150, 151, 152, 153]) / 10
    seen, actual = summed(times)
    assert np.flatnonzero(np.isnan(actual)).tolist() == [0, 10, 15]
    assert np.flatnonzero(np.isnan(seen)).tolist() == [0, 15]
    assert set(seen[~np.isnan(seen)]) == {10}


@pytest.mark.parametrize("rate", [2, 20])
def test_counts_of_events_stand_as_they_are(rate):
    times = np.random.default_rng(rate).uniform(0, 1000, 1000 * rate)
    counts = np.bincount(times.astype(int))
    assert (summed(times)[0] == counts)[counts > 0].mean() > 0.97
