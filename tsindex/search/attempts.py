"""Running work on the current view, which may take more than one attempt.

After quick work on a quiet index, the next starts on the same view while the server is still giving the stamp. Its
result counts only if the stamp is the expected one.
"""

from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from weakref import WeakKeyDictionary

from tsindex.errors import TsindexError
from tsindex.postgres import indexes
from tsindex.postgres.segments import MovedOnError
from tsindex.postgres.session import Session
from tsindex.search.segment import fetching_through
from tsindex.search.view import View, current, remembered
from tsindex.workers import Result

_ATTEMPTS = 20
# Beside longer work the round trip hardly counts, and doing it twice would.
_QUICK_SECONDS = 0.005

# The stamp that each session expects for an index, by name.
_expected: WeakKeyDictionary[Session, dict[str, str | None]] = WeakKeyDictionary()


def with_view(session: Session, name: str, work: Callable[[View], Result]) -> Result:
    """Run `work` on the current view, again if a refresh removes a segment that it had yet to fetch."""
    expected = _expected.setdefault(session, {})

    def timed(view: View) -> Result:
        began = perf_counter()
        result = work(view)
        if view.is_quiet and perf_counter() - began < _QUICK_SECONDS:
            expected[name] = view.stamp
        return result

    with fetching_through(session):
        guess = remembered(expected.pop(name, None))
        if guess and guess.stamp and (is_confirmed := indexes.expect_stamp(session, name, guess.stamp)):
            # An error may come of the guess being out of date. If not, it is raised again below.
            with suppress(TsindexError):
                result = timed(guess)
                if is_confirmed():
                    return result
            is_confirmed()
            expected.pop(name, None)
        for _ in range(1 if session.autocommit else _ATTEMPTS):
            try:
                return timed(current(session, name))
            except MovedOnError:
                continue
        with session.transaction(snapshot=True):
            return work(current(session, name))
