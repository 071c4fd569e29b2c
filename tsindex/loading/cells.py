"""The forms in which people write numbers, times and missing values, and a count of them for one column.

A cell has the first form that it matches. One cell may be ambiguous, as `1,250` and `03/04/24` are, so its form
records what it could mean. `columns` decides from the whole file.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import NamedTuple

MISSING = {"na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "\\n", "-", "--", "?", "."}
SUMMARY_LABEL = re.compile(r"((grand|sub) ?)?(totals?|sum|average|mean):?", re.IGNORECASE)

_SIGN = "[-+\u2212]?"
_EXPONENT = r"([eE][-+]?\d+)?"
_FIRST_GROUP = r"[1-9]\d{0,2}"
_SPACE = "[ '\xa0\u202f\u2009\u2019]"  # Spaces and apostrophes can only separate thousands.

NUMBERS = {
    "integer": r"[-+]?(0|[1-9]\d{0,17})",
    "long_integer": r"-?[1-9]\d{18}",
    # The rest of the file must show whether 1.234 and 1,234 are fractions or thousands.
    "one_point": rf"{_SIGN}{_FIRST_GROUP}\.\d{{3}}",
    "one_comma": rf"{_SIGN}{_FIRST_GROUP},\d{{3}}",
    "decimal_point": rf"{_SIGN}((\d+|{_FIRST_GROUP}((,|{_SPACE})\d{{3}})+)\.\d*|\.\d+){_EXPONENT}",
    "decimal_comma": rf"{_SIGN}(\d*|{_FIRST_GROUP}((\.|{_SPACE})\d{{3}})+),\d+{_EXPONENT}",
    # These are IDs unless their column has fractions: 007, a number too long for bigint, 12E3 and 1E05.
    "code": r"\d+|\d\d+[eE]\d+|\d[eE]0\d+|0[eE][1-9]\d*|-\d{19,}",
    "spelled_integer": rf"[-+\u2212]\d{{1,18}}|{_SIGN}{_FIRST_GROUP}({_SPACE}\d{{3}}){{1,5}}",
    "grouping_points": rf"{_SIGN}{_FIRST_GROUP}(\.\d{{3}}){{2,5}}",
    "grouping_commas": rf"{_SIGN}{_FIRST_GROUP}(,\d{{3}}){{2,5}}",
    "exponent": rf"{_SIGN}\d+[eE][-+]?\d+",
    "infinity": r"(?i:[-+]?inf(inity)?)",
}
_DECIMAL_MARKS = {"decimal_point": ".", "decimal_comma": ","}

_DAY, _MONTH, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"\d\d(\d\d)?"
_MONTH_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = (
    "(?i:jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?)"
)
_HOURS_AND_MINUTES = r"([01]?\d|2[0-4]):[0-5]\d(:[0-5]\d(\.\d+)?)?"
TIME_OF_DAY = rf"{_HOURS_AND_MINUTES}( *(?i:[ap]m))?"
_MIDNIGHT = re.compile(r",?[ T]+(0?0:00(:00(\.0+)?)?|12:00(:00)? *(?i:am))$")
_ISO_DATE = rf"(?=\d{{4}}-\d\d-\d\d)\d{{4}}-{_MONTH}-{_DAY}"
_CLEAR_DATE = (
    rf"\d{{4}}[-/.]{_MONTH}[-/.]{_DAY}|{_DAY}[-/ ]{_MONTH_NAME}[-/ ]\d{{4}}|{_MONTH_NAME} {_DAY},? \d{{4}}"
    rf"|\d{{4}}-{_MONTH_NAME}-{_DAY}"
)
# These dates need an order, and one date may fit several. With points they must be padded, or 1.2.10 would be a date.
_ORDERED_DATES = {
    "dmy": rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}|{_DAY}\.{_MONTH}\.\d{{4}}|(?=\d\d\.\d\d){_DAY}\.{_MONTH}\.\d\d",
    "mdy": rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}",
    "named": rf"{_DAY}[-/ ]{_MONTH_NAME}[-/ ]\d\d",
    "ymd": rf"\d\d[-/]{_MONTH}[-/]{_DAY}|(?=\d\d\.\d\d\.\d\d)\d\d\.{_MONTH}\.{_DAY}|\d\d[-/ ]{_MONTH_NAME}[-/ ]{_DAY}",
}
_ORDER_PATTERNS = {style: re.compile(rf"(?:{date})(?!\d)") for style, date in _ORDERED_DATES.items()}
_DATES = {"clear": _CLEAR_DATE, "ordered": "|".join(_ORDERED_DATES.values())}
_LIKELY_YEAR = r"(1[6-9]|2[01])\d\d"  # 1001-02 is more likely to be an ID than a month.

# The form of a time is its style and its type. `form_of` replaces "ordered" by the styles that fit, as in
# "dmy+ymd_date". PostgreSQL reads all but the periods as they stand, once it is told the order.
_TIMES = {
    "iso_timestamp": f"{_ISO_DATE}[ T]{_HOURS_AND_MINUTES}",
    "iso_date": _ISO_DATE,
    "iso_timestamptz": rf"{_ISO_DATE}[ T]{_HOURS_AND_MINUTES} ?(Z|UTC|[-+]\d\d(:?\d\d)?)",
    **{f"{style}_date": date for style, date in _DATES.items()},
    **{f"{style}_timestamp": f"({date}),? +{TIME_OF_DAY}" for style, date in _DATES.items()},
    "iso_period": rf"{_LIKELY_YEAR}-(?=\d\d){_MONTH}",
    "clear_period": (
        rf"{_LIKELY_YEAR}([-/M]{_MONTH}|[- ]{_MONTH_NAME}|[- ]?Q[1-4])"
        rf"|({_MONTH}[-/]|{_MONTH_NAME}[- ]|Q[1-4][- ]){_LIKELY_YEAR}"
    ),
}

_FORMS = {
    **NUMBERS,
    **_TIMES,
    "boolean": "(?i:true|false)",
    "name": r"(?u:(?=.*\d)(?=.*[^\W\d_])[\w./-]+)",  # An ID with letters and digits, such as A7 or 12b.
}
# Only the named groups capture, which halves the time of a match.
_ANY_FORM = re.compile(
    re.sub(r"\((?!\?)", "(?:", "|".join(f"(?P<{name}>{pattern})" for name, pattern in _FORMS.items())), re.ASCII
)

# Numbers that go into float8 unchecked: small ones with a float's 17 digits, and large ones with at most 15.
ORDINARY_FRACTION = r"\d{1,8}+[.]0*+\d{0,17}+|\d[.]\d++(?=[eE])|\d{9,10}+[.]\d{0,5}+"
_ORDINARY_NUMBER = re.compile(rf"[-+]?({ORDINARY_FRACTION}|\d{{1,15}})([eE].*)?|.{{0,15}}")
_NUMBERING = re.compile(r"\d{1,2}[.][1-9]\d?")

_CURRENCY = "[$£¥\u20a0-\u20c0]"  # The range is Unicode's block of currency signs.
_WITH_UNIT = re.compile(rf"([-+\u2212(]?)({_CURRENCY})\s*(.+)|(.{{1,40}}?)\s*({_CURRENCY}|%)([-)]?)")
# Accountants write a negative amount in brackets, or with the minus sign last.
_ACCOUNTING_NEGATIVE = re.compile(r"\((.+)\)|(.+)-")


def form_of(cell: str) -> str:
    found = _ANY_FORM.fullmatch(cell)
    form = (found and found.lastgroup) or "other"
    if form.startswith("ordered"):
        return form.replace("ordered", "+".join(style for style, date in _ORDER_PATTERNS.items() if date.match(cell)))
    return "code" if form == "long_integer" and abs(int(cell)) >= 2**63 else form


def split_unit(cell: str) -> tuple[str, str]:
    """Separate an amount into a number with any sign first, and its currency sign or per cent sign, or else "".

    Any other cell is returned as it is.
    """
    number, unit = cell, ""
    if found := _WITH_UNIT.fullmatch(cell):
        before, unit, after = (part for part in found.groups() if part is not None)
        number = "0" if before + after == "-" and unit != "%" else before + after  # Accountants write zero as a dash.
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(number):
        number = f"-{negative[1] or negative[2]}"
    return (number, unit) if number != cell and form_of(number) in NUMBERS else (cell, "")


def without_midnight(time: str) -> str:
    return _MIDNIGHT.sub("", time)


def is_time(form: str) -> bool:
    return form.endswith(("_date", "_timestamp", "_timestamptz", "_period"))


def date_orders(form: str) -> set[str]:
    """The orders in which a time of this form can be read. The set is empty if it needs no order."""
    styles = set(form.partition("_")[0].split("+")) & _ORDERED_DATES.keys()
    # With a named month, "dmy" and "mdy" both say only that the year comes last.
    return styles - {"named"} | ({"dmy", "mdy"} if "named" in styles else set())


def _month_number(text: str) -> int:
    return int(text) if text.isdigit() else _MONTH_NAMES.index(text[:3].lower()) + 1


def first_day(period: str) -> str:
    """The ISO date on which a month or a quarter begins."""
    before, year, after = re.split(r"(\d{4})", period)
    part = re.sub(r"[-/ ]|M(?=\d)", "", before + after)
    month = 3 * int(part[1]) - 2 if part[0] == "Q" else _month_number(part)
    return f"{year}-{month:02}-01"


def fits_float(number: str) -> bool:
    """Whether float8 holds a number's digits, so that it cannot become equal to a different number."""
    if _ORDINARY_NUMBER.fullmatch(number):
        return True
    digits = len(re.sub(r"[eE].*|\D", "", number).strip("0")) or 1
    # A program that prints floats with many digits writes long numbers too, but those survive the round trip.
    return Decimal(f"{float(number):.{digits - 1}e}") == Decimal(number)


class FormCount(NamedTuple):
    """How many cells of a column have one form, and the first of them."""

    cells: int
    example: str
    row: int

    def __str__(self) -> str:
        return f"{self.example[:60]!r} in data row {self.row:,}"


class CellCounts:
    """What has been seen of one column. Missing values are not counted."""

    def __init__(self) -> None:
        self.forms: dict[str, FormCount] = {}
        self.units: set[str] = set()  # As `split_unit` gives them.
        self.bare_negatives = 0  # The cells such as (5) and 5-, which have no unit to show that they are amounts.
        self.fits_float = True
        # The distinct cells, for as long as they could all be IDs in a numbering such as 1.1, 1.2 and 1.10.
        self.numbering: set[str] | None = set()
        # The three numbers of each distinct date whose year may be first or last, in order of appearance.
        self.short_dates: dict[tuple[int, int, int], None] = {}

    def add(self, cells: Sequence[str], rows_above: int, missing: Collection[str]) -> None:
        counts: Counter[str] = Counter()
        for cell, count in Counter(cells).items():
            if (text := cell.strip()).lower() in missing:
                continue
            bare, unit = split_unit(text) if (form := form_of(text)) == "other" else (text, "")
            self.units.add(unit)
            self.bare_negatives += count if bare != text and not unit else 0
            counts[form := form if bare == text else form_of(bare)] += count
            if form not in self.forms:
                self.forms[form] = FormCount(0, text, rows_above + cells.index(cell) + 1)
            if self.numbering is not None and _NUMBERING.fullmatch(text):
                self.numbering.add(text)
            else:
                self.numbering = None
            if "+ymd" in form:
                first, month, last = re.findall(r"\w+", text)[:3]
                self.short_dates[int(first), _month_number(month), int(last)] = None
            elif len(text) > 15 and form in NUMBERS:
                self.fits_float &= fits_float(standard_number(bare, _DECIMAL_MARKS.get(form)))
        for form, count in counts.items():
            self.forms[form] = self.forms[form]._replace(cells=self.forms[form].cells + count)


def standard_number(number: str, decimal_mark: str | None) -> str:
    """A number with no thousands marks, and with a decimal point."""
    return re.sub(rf"[^-+0-9a-zA-Z{decimal_mark or ''}]", "", number.replace("\u2212", "-")).replace(",", ".")
