"""The ways in which people write a number, a time or nothing, each with DuckDB expressions to spot and to respell it.

A cell has the first form whose test it passes. In the expressions, `@` stands for the cell.
"""

from collections.abc import Iterable
from typing import NamedTuple

MISSING = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "-", "--", "?", ".")


class Form(NamedTuple):
    test: str
    value: str = "@"  # as PostgreSQL reads it


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _matches(pattern: str) -> str:
    return f"regexp_full_match(@, {literal(pattern)})"


def _spelled(dates: Iterable[str], *, timed: bool) -> str:
    clocks = ["%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p"]
    formats = [f"{date} {clock}" for date in dates for clock in clocks] if timed else dates
    return f"try_strptime(regexp_replace(@, ',? +', ' ', 'g'), [{', '.join(map(literal, formats))}])"


def _date_forms(name: str, pattern: str, *readings: list[str]) -> dict[str, Form]:
    """Dates, alone or with a time of day, that match `pattern` and make sense in each of the `readings`."""
    forms = {}
    for kind, clock in ("date", ""), ("timestamp", "[, ].*:.*"):
        moments = [_spelled(dates, timed=bool(clock)) for dates in readings]
        sensible = " AND ".join(f"{moment} IS NOT NULL" for moment in moments)
        test = f"CASE WHEN {_matches(pattern + clock)} THEN {sensible} END"
        forms[f"{name} {kind}"] = Form(test, f"{moments[0]}::{kind}::varchar")
    return forms


_SIGN = r"[-+\x{2212}]?"
_EXPONENT = r"([eE][-+]?\d+)?"
_LEAD = r"[1-9]\d{0,2}"
_GAP = r"[ '\x{a0}\x{202f}\x{2009}\x{2019}]"
_DIGITS = r"regexp_replace(replace(@, chr(8722), '-'), '[^-+0-9eE{}]', '', 'g')"
WITH_POINT = _DIGITS.format(".")
WITH_COMMA = f"replace({_DIGITS.format(',')}, ',', '.')"

# Plain numbers need no respelling, and one test covers them all: the fast path of nearly every file.
PLAIN_NUMBER = Form(_matches(rf"[-+]?((0|[1-9]\d{{0,17}})|(\d+\.\d*|\.\d+){_EXPONENT}|\d+[eE][-+]?\d+)"))

_NUMBERS = {
    "integer": Form(_matches(r"[-+]?(0|[1-9]\d{0,17})")),
    "long integer": Form(f"CASE WHEN {_matches(r'-?[1-9][0-9]{18}')} THEN try_cast(@ AS bigint) IS NOT NULL END"),
    "code": Form(_matches(r"\d+")),  # a leading zero, or too long for bigint
    "spelled integer": Form(_matches(rf"[-+\x{{2212}}]\d{{1,18}}|{_SIGN}{_LEAD}({_GAP}\d{{3}}){{1,5}}"), WITH_POINT),
    "one point": Form(_matches(rf"{_SIGN}{_LEAD}\.\d{{3}}")),  # 1.234 and 1,234 mean what the rest of the file says
    "one comma": Form(_matches(rf"{_SIGN}{_LEAD},\d{{3}}")),
    "grouping points": Form(_matches(rf"{_SIGN}{_LEAD}(\.\d{{3}}){{2,5}}")),
    "grouping commas": Form(_matches(rf"{_SIGN}{_LEAD}(,\d{{3}}){{2,5}}")),
    "exponent": Form(_matches(rf"{_SIGN}\d+[eE][-+]?\d+"), WITH_POINT),
    "infinity": Form(_matches(r"(?i)[-+]?inf(inity)?")),
    "decimal point": Form(_matches(rf"{_SIGN}((\d+|{_LEAD}((,|{_GAP})\d{{3}})+)\.\d*|\.\d+){_EXPONENT}"), WITH_POINT),
    "decimal comma": Form(_matches(rf"{_SIGN}(\d*|{_LEAD}((\.|{_GAP})\d{{3}})+),\d+{_EXPONENT}"), WITH_COMMA),
}

_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_TIME = _ISO_DATE + r"[ T]\d\d?:\d\d(:\d\d(\.\d+)?)?"
ISO = {
    "iso timestamp": Form(f"{_matches(_ISO_TIME)} AND try_cast(@ AS timestamp) IS NOT NULL"),
    "iso date": Form(f"{_matches(_ISO_DATE)} AND try_cast(@ AS date) IS NOT NULL"),
    "iso timestamptz": Form(
        _matches(_ISO_TIME + r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)") + " AND try_cast(@[:16] AS timestamp) IS NOT NULL"
    ),
}

_SLASHED = r"\d\d?[-/]\d\d?[-/]\d\d(\d\d)?"
_DAY_FIRST = ["%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y"]
_MONTH_FIRST = ["%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y"]
_CLEAR = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d|\d\d?[- ]\pL+[- ]\d+|\pL+ \d\d?,? \d{4})"
_CLEAR_DATES = ["%d.%m.%y", "%d-%b-%y", "%d %b %y", "%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d-%b-%Y"]
_CLEAR_DATES += ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]

_TIMES = {
    **ISO,
    **_date_forms("clear", _CLEAR, _CLEAR_DATES),
    **_date_forms("either", _SLASHED, _DAY_FIRST, _MONTH_FIRST),
    **_date_forms("dmy", _SLASHED, _DAY_FIRST),
    **_date_forms("mdy", _SLASHED, _MONTH_FIRST),
}

NUMBERS, TIMES = frozenset(_NUMBERS), frozenset(_TIMES)
FORMS = {
    **_NUMBERS,
    **_TIMES,
    "boolean": Form("lower(@) IN ('true', 'false')"),
    "name": Form(_matches(r"[\w./-]*(\pL[\w./-]*\d|\d[\w./-]*\pL)[\w./-]*")),  # such as A7 or 12b
}

# Counts from an epoch: only the user can know that a number is a time.
EPOCHS = {
    "unix": "make_timestamp(round(try_cast(@ AS double) * 1e6)::bigint)",
    "unix_ms": "make_timestamp(round(try_cast(@ AS double) * 1e3)::bigint)",
    "excel": "TIMESTAMP '1899-12-30' + to_milliseconds(round(try_cast(replace(@, ',', '.') AS double) * 864e5))",
}
