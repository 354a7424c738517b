"""Dates as people write them, in English or as ISO 8601."""

import calendar
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_COUNTS = "a one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)}|(?:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\b\.?)"
_NTH, _UNIT = r"(?:st|nd|rd|th)?", r"(?P<unit>day|week|month|year)s?"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})"
_NAMED = [
    re.compile(rf"(?<![\w-]){each}(?![^\W_T]|:\d)" if at else rf"(?<!\d){each}(?!\d)", re.I)
    for at, each in enumerate(
        (
            r"(?P<year>(?:19|20)\d\d)[-/_.](?P<number>\d\d)[-/_.](?P<day>\d\d)",
            rf"(?P<day>\d\d?){_NTH} (?:of )?{_MONTH}(?:,? (?P<year>(?:19|20)\d\d))?",
            rf"{_MONTH} (?P<day>\d\d?){_NTH}(?:,? (?P<year>(?:19|20)\d\d))?",
            rf"{_MONTH},? (?:of )?(?P<year>(?:19|20)\d\d)",
            # Alone, a month or a year is one only after a word of time: "may" and "2000" are often something else.
            rf"(?:(?<=\bin )|(?<=\bof )|(?<=since )|(?<=during )|(?<=before )|(?<=last )|(?<=until ))"
            rf"(?:{_MONTH}|(?P<year>(?:19|20)\d\d))",
        )
    )
]
_RELATIVE = re.compile(
    rf"\b(?:(?P<word>the day before yesterday|the day after tomorrow|yesterday|today|tonight|tomorrow|last night"
    rf"|this (?:morning|afternoon|evening))"
    rf"|(?<!the )(?<!my )(?<!our )(?<!its )(?<!his )(?<!her )(?P<which>last|this|next) "
    rf"(?P<what>weekend|week|month|year|{'|'.join(_DAYS)})(?! of\b)"
    rf"|(?:(?P<ahead>in )|(?P<past>(?:the )?(?:last|past) ))?{_COUNT} {_UNIT}(?P<ago> ago)?)\b(?![.]\w)",
    re.I,
)
_OFFSETS = {
    "the day before yesterday": -2,
    "yesterday": -1,
    "last night": -1,
    "tomorrow": 1,
    "the day after tomorrow": 2,
}


@dataclass(frozen=True)
class Period:
    first: date
    last: date
    words: tuple[int, int]  # where the text names it
    relative: bool = False
    as_of: bool = False  # it asks how things stood at its end

    def __contains__(self, day: date) -> bool:
        return self.first <= day <= self.last


def _month(year: int, number: int) -> tuple[date, date]:
    year, number = year + (number - 1) // 12, (number - 1) % 12 + 1
    return date(year, number, 1), date(year, number, calendar.monthrange(year, number)[1])


def _shifted(today: date, unit: str, count: int) -> tuple[date, date]:
    """The day, week, month or year that lies that many from today's."""
    if unit in ("week", "weekend"):
        monday = today + timedelta(7 * count - today.weekday())
        return monday + timedelta(5 * (unit == "weekend")), monday + timedelta(6)
    if unit == "month":
        return _month(today.year, today.month + count)
    if unit == "year":
        return date(today.year + count, 1, 1), date(today.year + count, 12, 31)
    return today + timedelta(count), today + timedelta(count)


def _relative(match: re.Match[str], today: date) -> tuple[date, date] | None:
    if word := match["word"]:
        return _shifted(today, "day", _OFFSETS.get(word.lower(), 0))
    if what := (match["what"] or "").lower():
        step = {"last": -1, "this": 0, "next": 1}[match["which"].lower()]
        if what not in _DAYS:
            return _shifted(today, what, step)
        ahead = (_DAYS.index(what) - today.weekday()) % 7
        return _shifted(today, "day", ahead - 7 if step < 0 else ahead or 7 * step)
    said, unit = match["count"].lower(), match["unit"].lower()
    count = int(said) if said.isdigit() else max(1, _COUNTS.index(said))
    if match["past"]:
        return today - timedelta(count * {"day": 1, "week": 7, "month": 31, "year": 366}[unit]), today
    return _shifted(today, unit, -count if match["ago"] else count) if match["ago"] or match["ahead"] else None


def _named(match: re.Match[str], today: date) -> tuple[date, date]:
    """With no year, it is the latest that has begun."""
    parts = match.groupdict()
    month = (
        [name[:3] for name in _MONTHS].index(parts["month"][:3].lower()) + 1
        if parts.get("month")
        else int(parts.get("number") or 0)
    )
    if not month:
        return date(int(parts["year"]), 1, 1), date(int(parts["year"]), 12, 31)
    year = int(parts["year"] or today.year - ((month, int(parts.get("day") or 1)) > (today.month, today.day)))
    return (day := date(year, month, int(parts["day"])), day) if parts.get("day") else _month(year, month)


def _periods(text: str, today: date) -> Iterator[Period]:
    for pattern in (*_NAMED, _RELATIVE):
        for match in pattern.finditer(text):
            with suppress(ValueError, OverflowError):  # there is no such day
                if found := _relative(match, today) if pattern is _RELATIVE else _named(match, today):
                    yield Period(*found, match.span(), pattern is _RELATIVE)


def period_in(query: str, today: date) -> Period | None:
    """The time that a question is about."""
    if not (found := next(_periods(query[:2000], today), None)):
        return None
    before = re.search(
        r"\b(as (?:of|at)|back in|since|before|until) (?:the end of |last )?$", query[: found.words[0]], re.I
    )
    word, words = before[1].lower() if before else "", (before.start() if before else found.words[0], found.words[1])
    if word == "since":
        return Period(found.first, today, words, found.relative)
    last = found.first - timedelta(1) if word == "before" else found.last
    return Period(min(found.first, last), last, words, found.relative, as_of=bool(word))


def start_in(claim: str, today: date) -> date | None:
    """The day from which it says that it has held, as in "since March"."""
    period = period_in(claim, today)
    return period.first if period and claim[period.words[0] :].lower().startswith("since") else None


def date_in(text: str) -> date | None:
    """A whole date, with its year."""
    for match in (match for pattern in _NAMED[:3] for match in pattern.finditer(text) if match["year"]):
        with suppress(ValueError):
            return _named(match, date.min)[0]
    return None


def absolute(text: str, today: date) -> str:
    """With each relative date put so that it will still be true next year."""
    # "In two days" may as well be how long a thing takes.
    foretells = re.search(r"\b(will|due|going to|leaves?|starts?|ends?|expires?)\b|'ll\b", text, re.I)

    def put(match: re.Match[str]) -> str:
        timed, before = not match["ahead"] or foretells, text[max(0, match.start() - 20) : match.start()]
        in_a_name = match[0][0].isupper() and re.search(r"(\w |[\"'\u201c*_])$", before)  # USA Today
        if match["past"] or in_a_name or not timed or not (found := _relative(match, today)):
            return match[0]
        first, last = found
        span = (last - first).days
        name = (
            f"{first:%Y}"
            if span > 31
            else f"{first:%B %Y}"
            if span > 6
            else f"the {'week' if span == 6 else 'weekend'} of {first}"
            if span
            else f"{first:%A} {first}"
        )
        name += {"tonight": " (evening)", "last night": " (evening)"}.get(
            word := (match["word"] or "").lower(), f" ({word[5:]})" * word.startswith("this ")
        )
        bound = re.search(r"(?i)\b(by|from|since|until|till|before|after|for|of|than|is|was|starting) $", before)
        said = (
            name
            if bound or text.startswith(("'s", "\u2019s", " is ", " was "), match.end())
            else f"{'on' if span < 2 else 'in'} {name}"
        )
        return said[0].upper() + said[1:] if match[0][0].isupper() else said

    return _RELATIVE.sub(put, text)


def age(day: date, today: date) -> str:
    days = (today - day).days
    if days < 2:
        return {0: "today", 1: "yesterday"}.get(days, "a date that has not come yet")
    count, unit = (days, "days") if days < 60 else (days // 30, "months") if days < 730 else (days // 365, "years")
    return f"{count} {unit} ago"
