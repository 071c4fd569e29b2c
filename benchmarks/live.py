"""What searches and refreshes cost on a table that is being written: appends, a backlog and scattered corrections."""

import sys
from statistics import median

from benchmarks import tables
from benchmarks.support import print_table, scratch_database, side_by_side, timed
from benchmarks.tables import COLUMNS, execute

SITES, CORRECTED_ROWS = 1000, 400
_QUERY = tables.query(64)

_SINGLE_INSERTS = """
DO $$ BEGIN FOR n IN {first} .. {last} LOOP
    INSERT INTO readings VALUES (n % {sites}, timestamp '2024-01-01' + n / {sites} * interval '5 min', 300, 60);
    COMMIT;
END LOOP; END $$
"""
# Each chosen series is corrected near both its ends.
_CORRECTION = """
UPDATE readings SET flow = flow + 1
FROM generate_series(0, $1::integer - 1) n
WHERE site = n / 2 * 5 + $3::integer
  AND time = timestamp '2024-01-01' + (10 + n % 70 + n % 2 * ($2::integer - 100)) * interval '5 min'
"""


def _quiet(index):
    return side_by_side(lambda: index.nearest(_QUERY), hot=True)[0]


def appends(db, index, steps):
    """Each write is followed by one search, and every tenth by a refresh too."""
    rounds, refreshes = [], []
    for step in range(steps, steps + 30):
        tables.append(db, SITES, step, 1)
        rounds.append((timed(lambda: index.nearest(_QUERY)), _quiet(index)))
        if step % 10 == 9:
            refreshes.append(timed(index.refresh))
    following, quiet = map(median, zip(*rounds, strict=True))
    return SITES * steps, quiet * 1e3, following * 1e3, following / quiet, median(refreshes) * 1e3


def _with_wal(db, call):
    """The milliseconds that a call takes, and the megabytes of WAL that it writes."""
    [(before,)] = execute(db, "SELECT pg_current_wal_insert_lsn()::text")
    seconds = timed(call)
    [(written,)] = execute(db, "SELECT (pg_current_wal_insert_lsn() - $1::text::pg_lsn)::float8", before)
    return seconds * 1e3, written / 1e6


def corrections(db, index, steps):
    rebuild, rounds = _with_wal(db, index.rebuild), []
    for first_site in range(3):
        _quiet(index)
        execute(db, _CORRECTION, CORRECTED_ROWS, steps, first_site)
        following = timed(lambda: index.nearest(_QUERY)) * 1e3
        refresh = _with_wal(db, index.refresh)
        rounds.append((following, *refresh, timed(lambda: index.nearest(_QUERY)) * 1e3))
    return SITES * steps, *map(median, zip(*rounds, strict=True)), *rebuild


def backlogs(steps=500):
    with scratch_database() as db:
        tables.create(db, SITES, steps)
        index = db.create_index("live", **COLUMNS, match="windows")
        execute(db, "SET synchronous_commit = off")
        written = SITES * steps
        for backlog in (1000, 10_000, 100_000):
            last = SITES * steps + backlog - 1
            execute(db, _SINGLE_INSERTS.format(first=written, last=last, sites=SITES))
            first, rounds = timed(lambda: index.nearest(_QUERY)), []
            written = last + 22
            for row in range(last + 1, written):
                execute(db, _SINGLE_INSERTS.format(first=row, last=row, sites=SITES))
                rounds.append((timed(lambda: index.nearest(_QUERY)), _quiet(index)))
            yield backlog, first * 1e3, *(median(own) * 1e3 for own in zip(*rounds, strict=True))


def main(lengths):
    appended, corrected = [], []
    for steps in lengths:
        with scratch_database() as db:
            tables.create(db, SITES, steps)
            index = db.create_index("live", **COLUMNS, match="windows")
            appended.append(appends(db, index, steps))
            corrected.append(corrections(db, index, steps))
    columns = ["Rows", "Quiet search, ms", "Next search, ms", "Ratio", "Refresh of ten writes, ms"]
    print_table("A row added to each series", columns, appended)
    columns = ["Next search, ms", "Refresh, ms", "Its WAL, MB", "Search after that, ms", "Rebuild, ms", "Its WAL, MB"]
    print_table(f"{CORRECTED_ROWS} scattered rows updated", ["Rows", *columns], corrected)
    columns = ["Unrefreshed statements", "First search, ms", "After one more insert, ms", "Quiet search, ms"]
    print_table("A backlog", columns, backlogs())


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [500, 5000])
