"""The answer that a search must give, from a plain reading of `readings(site, time, a, b)` with integer times."""

import math

import naive
import numpy as np
import pytest

CREATE = "CREATE TABLE readings (site text, time bigint, a float8, b float8)"
COLUMNS = {"table": "readings", "series": "site", "time": "time", "channels": ["a", "b"]}


def fill(connection, rng, sites="abc", times=range(60)):
    with connection.cursor().copy("COPY readings FROM STDIN") as copy:
        for site in sites:
            for time, (a, b) in zip(times, rng.normal(size=(len(times), 2)).cumsum(0) * [1, 10], strict=True):
                copy.write_row((site, time, a, b))


def rows_by_series(connection, step=None, channels="ab"):
    """{site: (times, values)}, with each channel averaged over a time or bucket, and without incomplete rows."""
    grouped = {}
    for site, time, *values in connection.execute("SELECT site, time, a, b FROM readings"):
        if None not in (site, time):
            row = grouped.setdefault((site, time // step * step if step else time), {"a": [], "b": []})
            for channel, value in zip("ab", values, strict=True):
                row[channel] += [value] if value is not None and math.isfinite(value) else []
    series = {}
    for (site, time), row in sorted(grouped.items()):
        if all(row[channel] for channel in channels):
            series.setdefault(site, {})[time] = [sum(row[channel]) / len(row[channel]) for channel in channels]
    return {site: (np.array(list(rows)), np.array(list(rows.values()))) for site, rows in series.items()}


def are_gaps(steps, max_gap):
    longest = max_gap or 5 * np.median(steps or [0])
    for place, step in enumerate(steps):
        shorter = min(steps[max(place - 1, 0) : place] + steps[place + 1 : place + 2], default=0)
        is_slower_rate = max_gap is None and shorter > longest and step <= 5 * shorter
        yield step > longest and not is_slower_rate


def scan(
    connection,
    query,
    k=10,
    *,
    match,
    step=None,
    max_gap=np.inf,
    among=None,
    since=None,
    until=None,
    channels="ab",
    **options,
):
    """The matches as (site, start, end, distance). A `max_gap` of None is the index's default."""
    stretches = []
    for site, (times, values) in rows_by_series(connection, step, channels).items():
        inside = (times >= (-np.inf if since is None else since)) & (times <= (np.inf if until is None else until))
        if (among is not None and site not in among) or not (inside.all() if match == "series" else inside.any()):
            continue
        follows_gap = np.array([False, *are_gaps(np.diff(times).tolist(), max_gap)])[inside]
        times, values = times[inside], values[inside]
        gaps = np.flatnonzero(follows_gap[1:]) + 1 if match == "windows" else []
        stretches += [(site, *part) for part in zip(np.split(times, gaps), np.split(values, gaps), strict=True)]
    found = []
    for place, start, distance in naive.search([s[2] for s in stretches], query, k, match=match, **options):
        site, times, _ = stretches[place]
        found.append((site, times[start], times[start + len(query) - 1 if match == "windows" else -1], distance))
    return found


def assert_same(got, expected):
    assert [tuple(row[:3]) for row in got] == [row[:3] for row in expected]
    assert [row[3] for row in got] == pytest.approx([row[3] for row in expected], rel=1e-9, abs=1e-12)
