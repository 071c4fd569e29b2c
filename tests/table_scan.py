"""The answer that a search must give, from a plain reading of `readings(site, time, a, b)` with integer times."""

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


def rows_by_series(connection, step=None):
    """{site: (times, values)}, without incomplete rows and with the readings of each time or bucket averaged."""
    grouped = {}
    for site, time, *values in connection.execute("SELECT site, time, a, b FROM readings"):
        if None not in (site, time, *values) and np.isfinite(values).all():
            grouped.setdefault(site, {}).setdefault(time // step * step if step else time, []).append(values)
    return {
        site: (np.array(sorted(rows)), np.array([np.mean(rows[time], axis=0) for time in sorted(rows)]))
        for site, rows in sorted(grouped.items())
    }


def scan(connection, query, k=10, *, match, step=None, max_gap=np.inf, among=None, since=None, until=None, **options):
    """The matches as (site, start, end, distance)."""
    stretches = []
    for site, (times, values) in rows_by_series(connection, step).items():
        inside = (times >= (-np.inf if since is None else since)) & (times <= (np.inf if until is None else until))
        if (among is not None and site not in among) or not (inside.all() if match == "series" else inside.any()):
            continue
        times, values = times[inside], values[inside]
        gaps = np.flatnonzero(np.diff(times) > max_gap) + 1 if match == "windows" else []
        stretches += [(site, *part) for part in zip(np.split(times, gaps), np.split(values, gaps), strict=True)]
    found = []
    for place, start, distance in naive.search([s[2] for s in stretches], query, k, match=match, **options):
        site, times, _ = stretches[place]
        found.append((site, times[start], times[start + len(query) - 1 if match == "windows" else -1], distance))
    return found


def assert_same(got, expected):
    assert [tuple(row[:3]) for row in got] == [row[:3] for row in expected]
    assert [row[3] for row in got] == pytest.approx([row[3] for row in expected], rel=1e-9, abs=1e-12)
