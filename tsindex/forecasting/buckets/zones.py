"""A time zone as a table of its clock changes, so that whole arrays convert at once.

Times are microseconds since 1970: an instant counts them in UTC, and a wall time on the local clock.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from tsindex.arrays import Ints
from tsindex.errors import InputError
from tsindex.postgres.source import EARLIEST

SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEK = 7 * 86_400
_WEEKS_1900_TO_2100 = range(-3_653 * _WEEK, 6_783 * _WEEK, _WEEK)


class Zone:
    """From the instant `changes[i]` on, the clock is `after[i]` ahead of UTC, having been `before[i]` ahead."""

    def __init__(self, name: str) -> None:
        try:
            self.info = ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise InputError(f'unknown timezone "{name}"', "use a name such as Europe/London") from None
        changes, offsets = [EARLIEST], [self._offset(_WEEKS_1900_TO_2100[0])]
        for week in _WEEKS_1900_TO_2100 if name != "UTC" else ():
            if (offset := self._offset(week)) != offsets[-1]:
                seconds = range(week - _WEEK, week + 1)
                changes.append(SECOND * seconds[bisect_left(seconds, True, key=lambda s: self._offset(s) == offset)])
                offsets.append(offset)
        self.changes: Ints = np.array(changes)
        self.after: Ints = np.array(offsets)
        self.before: Ints = np.array(offsets[:1] + offsets[:-1])

    def _offset(self, second: int) -> int:
        offset = (_EPOCH + timedelta(seconds=second)).astimezone(self.info).utcoffset() or timedelta()
        return offset // timedelta(microseconds=1)

    def wall(self, instants: Ints) -> Ints:
        return instants + self.after[_last_at(self.changes, instants)]

    def highest_wall(self, instants: Ints) -> Ints:
        """The furthest that the clock has been by each instant. It stands still through a repeated hour."""
        change = _last_at(self.changes, instants)
        return np.asarray(np.maximum(instants + self.after[change], self.changes[change] + self.before[change] - 1))

    def instant(self, walls: Ints) -> Ints:
        """The first instant at which the clock reaches each wall time."""
        change = _last_at(self.changes + self.before, walls)
        return np.asarray(np.maximum(walls - self.after[change], self.changes[change]))

    def elapsed(self, walls: Ints) -> Ints:
        """Differences of these are the time that the clock spends between wall times, repeats included."""
        change = _last_at(self.changes + self.after, walls)
        repeated = walls < (self.changes + self.before)[change]
        return self.instant(walls) + np.where(repeated, walls - (self.changes + self.after)[change], 0)


def _last_at(ascending: Ints, times: Ints) -> Ints:
    return np.searchsorted(ascending[1:], times, "right")


zone_named = cache(Zone)
