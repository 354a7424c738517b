"""Read the amounts and dates in a statement's cells."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from remit.store.formats.dates import date_in

_SWAPPED = str.maketrans(",.", ".,")
_AMOUNT = re.compile(
    r"(?P<before>[^\d#]*?)"
    r"(?P<number>(([1-9]\d{0,2}([, '\u2019]\d{2,3})*[, '\u2019]\d{3}|\d+)(\.\d+)?|(?<![^\W\d])\.\d+)([eE][-+]?\d\d?)?)"
    r"(?P<after>\D*)"
)
_MINUS = re.compile(r"[-(\u2010-\u2015\u2212]|\b(DR|S)$", re.I)
_PLUS = re.compile(r"\+|\b(CR|H)$", re.I)
_LONGEST_UNIT = 5  # letters; more around a number make it a remark
_NUMERIC_DAY = re.compile(r"(\d{1,4})[-./](\d\d?)[-./](\d{1,4})|(20\d\d)(\d\d)(\d\d)")


@dataclass(frozen=True)
class Amount:
    value: Decimal
    has_plus: bool  # it is marked as money in
    unit: str  # such as "€", if the cell has one


def read_amount(cell: str, decimal_mark: str) -> Amount | None:
    """Parse an amount such as "1.234,50 €", "(12.00)" or "5 DR". Return None if the cell is not one."""
    match = _AMOUNT.fullmatch(cell.translate(_SWAPPED) if decimal_mark == "," else cell)
    if not match:
        return None
    around = f"{match['before']} {match['after']}".strip()
    if sum(map(str.isalpha, around)) > _LONGEST_UNIT:
        return None
    value = Decimal(re.sub(r"[, '\u2019]", "", match["number"]))
    unit = _PLUS.sub("", _MINUS.sub("", around)).strip(" ).,")
    return Amount(-value if _MINUS.search(around) else value, bool(_PLUS.search(around)), unit)


def find_decimal_mark(cells: Iterable[str]) -> tuple[str, str | None]:
    """Return the mark that most cells need. If none needs one, also return a cell that could be read either way."""
    votes = {".": 0, ",": 0}
    ambiguous = None
    for cell in cells:
        readings = {mark: amount.value for mark in votes if (amount := read_amount(cell, mark))}
        if len(readings) == 1:
            votes[next(iter(readings))] += 1
        elif len(set(readings.values())) == 2:
            ambiguous = ambiguous or cell
    if ambiguous and votes["."] == votes[","]:
        return ("," if "." in ambiguous else "."), ambiguous  # few currencies have three decimals
    return max(votes, key=lambda mark: votes[mark]), None


def read_day(cell: str, *, month_first: bool) -> date | None:
    """Parse a date in digits, or with the month's name. Return None if the cell is not one."""
    match = _NUMERIC_DAY.search(cell)
    if not match:
        return date_in(re.sub(r"[- ](\d\d)$", r" 20\1", cell.strip()).replace("-", " "))
    first, second, third = (int(part) for part in match.groups() if part)
    year = third + 2000 if third < 100 else third
    try:
        if first > 31:
            return date(first, second, third)
        return date(year, first, second) if month_first else date(year, second, first)
    except ValueError:
        return None


def find_month_first(cells: Sequence[str]) -> bool | None:
    """Return whether dates such as 01/02/2027 have the month first. None means either way."""
    matches = (_NUMERIC_DAY.search(cell) for cell in cells)
    pairs = [(int(match[1]), int(match[2])) for match in matches if match and match[1] and len(match[1]) < 3]
    has_dots = any("." in cell for cell in cells)  # such dates have the day first
    if pairs and max(map(max, pairs)) <= 12 and not has_dots:
        return None
    return any(second > 12 for _, second in pairs)
