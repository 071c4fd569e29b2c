"""The ways in which people write a number, a time or nothing. A cell has the first form that it matches."""

import re

MISSING = {"na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "-", "--", "?", "."}

_SIGN = "[-+\u2212]?"
_EXPONENT = r"([eE][-+]?\d+)?"
_LEAD = r"[1-9]\d{0,2}"
_GAP = "[ '\xa0\u202f\u2009\u2019]"

NUMBERS = {
    "integer": r"[-+]?(0|[1-9]\d{0,17})",
    "long_integer": r"-?[1-9]\d{18}",
    "one_point": rf"{_SIGN}{_LEAD}\.\d{{3}}",  # 1.234 and 1,234 mean what the rest of the file says
    "one_comma": rf"{_SIGN}{_LEAD},\d{{3}}",
    "decimal_point": rf"{_SIGN}((\d+|{_LEAD}((,|{_GAP})\d{{3}})+)\.\d*|\.\d+){_EXPONENT}",
    "decimal_comma": rf"{_SIGN}(\d*|{_LEAD}((\.|{_GAP})\d{{3}})+),\d+{_EXPONENT}",
    "code": r"\d+",  # a leading zero, or too long for bigint
    "spelled_integer": rf"[-+\u2212]\d{{1,18}}|{_SIGN}{_LEAD}({_GAP}\d{{3}}){{1,5}}",
    "grouping_points": rf"{_SIGN}{_LEAD}(\.\d{{3}}){{2,5}}",
    "grouping_commas": rf"{_SIGN}{_LEAD}(,\d{{3}}){{2,5}}",
    "exponent": rf"{_SIGN}\d+[eE][-+]?\d+",
    "infinity": r"(?i:[-+]?inf(inity)?)",
}

_DAY, _MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"\d\d(\d\d)?"
_NAMED = (
    "(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?)"
)
_CLOCK = r"([01]?\d|2[0-4]):[0-5]\d(:[0-5]\d(\.\d+)?)?"
_ISO = rf"(?=\d{{4}}-\d\d-\d\d)\d{{4}}-{_MONTH}-{_DAY}"
_DATES = {
    "clear": rf"\d{{4}}[-/.]{_MONTH}[-/.]{_DAY}|{_DAY}[- ]{_NAMED}[- ]{_YEAR}|{_NAMED} {_DAY},? \d{{4}}",
    # Loggers write 24-01-14 with the year first.
    "either": rf"{_MONTH}[-/]{_MONTH}[-/]{_YEAR}|(?=\d\d-\d\d-\d\d){_DAY}-{_MONTH}-{_DAY}",
    "dmy": rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}|{_DAY}\.{_MONTH}\.\d{{4}}|(?=\d\d\.\d\d){_DAY}\.{_MONTH}\.\d\d",
    "mdy": rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}",
}

# Each is named for its style and its type. PostgreSQL reads them all, once it is told the order of day and month.
TIMES = {
    "iso_timestamp": f"{_ISO}[ T]{_CLOCK}",
    "iso_date": _ISO,
    "iso_timestamptz": rf"{_ISO}[ T]{_CLOCK} ?(Z|UTC|[-+]\d\d(:?\d\d)?)",
    **{f"{style}_date": date for style, date in _DATES.items()},
    **{f"{style}_timestamp": f"({date}),? +{_CLOCK}( *(?i:[ap]m))?" for style, date in _DATES.items()},
}

_FORMS = {
    **NUMBERS,
    **TIMES,
    "boolean": "(?i:true|false)",
    "name": r"(?u:(?=.*\d)(?=.*[^\W\d_])[\w./-]+)",  # such as A7 or 12b
}
# Only the named groups capture, which halves the time of a match.
_ANY_FORM = re.compile(
    re.sub(r"\((?!\?)", "(?:", "|".join(f"(?P<{name}>{pattern})" for name, pattern in _FORMS.items())), re.ASCII
)


def form_of(cell: str) -> str:
    found = _ANY_FORM.fullmatch(cell)
    form = (found and found.lastgroup) or "other"
    return "code" if form == "long_integer" and abs(int(cell)) >= 2**63 else form
