"""When a time zone changes its clock. Python gives only the offset at a given moment, so the changes are sought."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def offset_at(zone: tzinfo, second: int) -> int:
    """The ticks by which the zone's clock is ahead of UTC, this many seconds after 1970 began."""
    return ((_EPOCH + timedelta(seconds=second)).astimezone(zone).utcoffset() or timedelta()) // _MICROSECOND


def clock_changes(zone: tzinfo, samples: range) -> list[tuple[int, int]]:
    """The tick of each change, and the offset from then on. At most one is found between two of these seconds."""

    def first_tick_with(offset: int, seconds: range) -> int:
        return 1_000_000 * seconds[bisect_left(seconds, True, key=lambda second: offset_at(zone, second) == offset)]

    sampled = pairwise((second, offset_at(zone, second)) for second in samples)
    return [(first_tick_with(new, range(low, high + 1)), new) for (low, old), (high, new) in sampled if new != old]
