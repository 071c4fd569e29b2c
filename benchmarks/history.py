"""The size of forecast history, and the time that an hour of forecasts beside actuals takes to read.

One refresh is real. Its rows are then copied for each step of the history, which is quicker than refreshing that often
and stores the same bytes.
"""

from functools import partial

from benchmarks.refresh import Feed
from benchmarks.support import print_table, scratch_database, side_by_side

CASES = (4, 2016), (19, 2016), (100, 2016), (1000, 288), (1000, 2016)
TABLES = "_issues", "_history", "_history_times", "_history_slots", "_latest_forecasts"
# Format 1 had a row of four arrays for each series and run, and listed the times of each run.
_AS_FORMAT_1 = """
CREATE TABLE old_issues AS SELECT id, model, issued_at, array_fill(now(), '{12}') AS times FROM tsindex._issues;
CREATE TABLE old_forecasts AS SELECT id, series, mean, sd, lower, upper FROM old_issues, tsindex._latest_forecasts
WHERE id <= 100;
ALTER TABLE old_issues ADD PRIMARY KEY (id); CREATE INDEX ON old_issues (model, issued_at);
ALTER TABLE old_forecasts ADD PRIMARY KEY (id, series)
"""
_COPY_BACKWARDS = """
INSERT INTO tsindex._issues (model, issued_at, first_step, grid, horizon)
SELECT model, issued_at - back * interval '5 min', first_step - back, grid, horizon
FROM generate_series({runs}, 2, -1) back, tsindex._issues WHERE id = 2 ORDER BY back DESC;
INSERT INTO tsindex._history SELECT id, block, part, horizons, bases, codes FROM tsindex._issues, tsindex._history
WHERE issue = 2 AND id > 2 ORDER BY id, block;
INSERT INTO tsindex._history_times
SELECT model, step - back, time - back * interval '5 min', grid, slot_group, reach, NULL, actuals
FROM generate_series({runs} - 1, 1, -1) back, tsindex._history_times WHERE actuals IS NOT NULL ORDER BY back DESC
"""
_HOUR = "time >= timestamptz '{start}' AND time < timestamptz '{start}' + interval '1 hour'"


def size(sql, *tables):
    return sum(sql.execute("SELECT pg_total_relation_size(%s)", [table]).fetchone()[0] for table in tables)


def fetch(sql, statement):
    return sql.execute(statement, prepare=False).fetchall()


def measure(series, runs):
    with scratch_database() as db:
        feed = Feed(db, "readings", series, runs)
        feed.refresh()
        sql = feed.sql
        sql.execute(_COPY_BACKWARDS.format(runs=runs - 1))
        sql.execute(_AS_FORMAT_1)
        sql.execute("VACUUM ANALYZE")
        new = size(sql, *(f"tsindex.{table}" for table in TABLES))
        old = size(sql, "old_issues") + size(sql, "old_forecasts") * runs / 100
        hour = _HOUR.format(start=fetch(sql, "SELECT max(time) - interval '3 hours' FROM readings")[0][0])
        readings = f"SELECT site, time, flow FROM readings WHERE {hour}"
        beside = f"""SELECT series, time, actual, mean FROM tsindex.forecasts_and_actuals
                     WHERE model = 'readings' AND horizon = 1 AND {hour}"""
        assert len(fetch(sql, readings)) == len(fetch(sql, beside)) == 12 * series
        seconds = side_by_side(partial(fetch, sql, beside), partial(fetch, sql, readings))
        sql.execute("CREATE INDEX ON readings (time)")
        indexed = side_by_side(partial(fetch, sql, beside), partial(fetch, sql, readings))
        sql.close()
    ratios = seconds[0] / seconds[1], indexed[0] / indexed[1]
    return series, runs, new / series / runs, new / old, seconds[0] * 1000, *ratios


def main():
    print_table(
        "Forecast history",
        [
            "Series",
            "Runs",
            "Bytes a series and run",
            "Of format 1",
            "An hour, ms",
            "Of the readings' time",
            "If indexed",
        ],
        (measure(*case) for case in CASES),
    )


if __name__ == "__main__":
    main()
