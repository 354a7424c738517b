"""Read dates as people write them, in English or as ISO 8601."""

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
_NTH = r"(?:st|nd|rd|th)?"
_UNIT = r"(?P<unit>day|week|month|year)s?"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_IN_WORDS = (
    rf"(?P<day>\d\d?){_NTH} (?:of )?{_MONTH}(?:,? {_YEAR})?",
    rf"{_MONTH} (?P<day>\d\d?){_NTH}(?:,? {_YEAR})?",
    rf"{_MONTH},? (?:of )?{_YEAR}",
    # Alone, a month or a year is one only after a word of time: "may" and "2000" are often something else.
    rf"(?:(?<=\bin )|(?<=\bof )|(?<=since )|(?<=during )|(?<=before )|(?<=last )|(?<=until ))(?:{_MONTH}|{_YEAR})",
)
# The first three name a day.
_NAMED = [
    re.compile(rf"(?<!\d){_YEAR}[-/_.](?P<number>\d\d)[-/_.](?P<day>\d\d)(?!\d)", re.I),
    *(re.compile(rf"(?<![\w-]){pattern}(?![^\W_T]|:\d)", re.I) for pattern in _IN_WORDS),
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
    """A range of days that a text names. Both ends are included."""

    first: date
    last: date
    words: tuple[int, int]  # where the text names it
    relative: bool = False
    as_of: bool = False  # it asks how things stood at its end

    def __contains__(self, day: date) -> bool:
        return self.first <= day <= self.last


def _month_range(year: int, month: int) -> tuple[date, date]:
    """Return a month's first and last days. A month outside 1 to 12 counts on into other years."""
    year += (month - 1) // 12
    month = (month - 1) % 12 + 1
    return date(year, month, 1), date(year, month, calendar.monthrange(year, month)[1])


def _shifted_range(today: date, unit: str, count: int) -> tuple[date, date]:
    """Return the day, week, weekend, month or year that lies `count` from today's."""
    if unit in ("week", "weekend"):
        monday = today + timedelta(7 * count - today.weekday())
        first = monday + timedelta(5) if unit == "weekend" else monday
        return first, monday + timedelta(6)
    if unit == "month":
        return _month_range(today.year, today.month + count)
    if unit == "year":
        return date(today.year + count, 1, 1), date(today.year + count, 12, 31)
    return today + timedelta(count), today + timedelta(count)


def _relative_range(match: re.Match[str], today: date) -> tuple[date, date] | None:
    """Return the days that a match of `_RELATIVE` means, or None if it is only a duration."""
    if match["word"]:
        return _shifted_range(today, "day", _OFFSETS.get(match["word"].lower(), 0))
    if match["what"]:
        what = match["what"].lower()
        step = {"last": -1, "this": 0, "next": 1}[match["which"].lower()]
        if what not in _DAYS:
            return _shifted_range(today, what, step)
        days_ahead = (_DAYS.index(what) - today.weekday()) % 7
        if step < 0:
            days_ahead -= 7
        elif days_ahead == 0:
            days_ahead = 7 * step
        return _shifted_range(today, "day", days_ahead)
    number = match["count"].lower()
    unit = match["unit"].lower()
    count = int(number) if number.isdigit() else max(1, _COUNTS.index(number))
    if match["past"]:
        return today - timedelta(count * {"day": 1, "week": 7, "month": 31, "year": 366}[unit]), today
    if match["ago"]:
        return _shifted_range(today, unit, -count)
    if match["ahead"]:
        return _shifted_range(today, unit, count)
    return None


def _named_range(match: re.Match[str], today: date) -> tuple[date, date]:
    """Return the days that a match of `_NAMED` means. With no year, it is the latest such date that has begun."""
    parts = match.groupdict()
    if parts.get("month"):
        month = [name[:3] for name in _MONTHS].index(parts["month"][:3].lower()) + 1
    else:
        month = int(parts.get("number") or 0)
    if not month:
        return date(int(parts["year"]), 1, 1), date(int(parts["year"]), 12, 31)
    if parts["year"]:
        year = int(parts["year"])
    elif (month, int(parts.get("day") or 1)) > (today.month, today.day):
        year = today.year - 1
    else:
        year = today.year
    if not parts.get("day"):
        return _month_range(year, month)
    day = date(year, month, int(parts["day"]))
    return day, day


def _find_periods(text: str, today: date) -> Iterator[Period]:
    for pattern in (*_NAMED, _RELATIVE):
        is_relative = pattern is _RELATIVE
        for match in pattern.finditer(text):
            with suppress(ValueError, OverflowError):  # there is no such day
                days = _relative_range(match, today) if is_relative else _named_range(match, today)
                if days:
                    yield Period(*days, match.span(), is_relative)


def period_in(query: str, today: date) -> Period | None:
    """Return the time that a question is about, if it names one."""
    period = next(_find_periods(query[:2000], today), None)
    if not period:
        return None
    start, end = period.words
    preposition = re.search(r"\b(as (?:of|at)|back in|since|before|until) (?:the end of |last )?$", query[:start], re.I)
    if not preposition:
        return Period(min(period.first, period.last), period.last, period.words, period.relative)
    word = preposition[1].lower()
    span = preposition.start(), end
    if word == "since":
        return Period(period.first, today, span, period.relative)
    last = period.first - timedelta(1) if word == "before" else period.last
    return Period(min(period.first, last), last, span, period.relative, as_of=True)


def start_in(claim: str, today: date) -> date | None:
    """Return the day from which a claim says that it has held, as in "since March", if it says so."""
    period = period_in(claim, today)
    return period.first if period and claim[period.words[0] :].lower().startswith("since") else None


def date_in(text: str) -> date | None:
    """Return a whole date, with its year, that the text holds."""
    for pattern in _NAMED[:3]:
        for match in pattern.finditer(text):
            if match["year"]:
                with suppress(ValueError):
                    return _named_range(match, date.min)[0]
    return None


def with_absolute_dates(text: str, today: date) -> str:
    """Rewrite each relative date, such as "tomorrow", so that the text will still be true next year."""
    # Without such a word, "in two days" may as well be how long a thing takes.
    is_about_future = bool(re.search(r"\b(will|due|going to|leaves?|starts?|ends?|expires?)\b|'ll\b", text, re.I))
    return _RELATIVE.sub(lambda match: _rewrite_relative(match, today, is_about_future=is_about_future), text)


def _rewrite_relative(match: re.Match[str], today: date, *, is_about_future: bool) -> str:
    text = match.string
    before = text[max(0, match.start() - 20) : match.start()]
    is_capitalised = match[0][0].isupper()
    is_in_a_name = is_capitalised and re.search(r"(\w |[\"'\u201c*_])$", before)  # USA Today
    is_duration = match["past"] or (match["ahead"] and not is_about_future)
    if is_duration or is_in_a_name:
        return match[0]
    days = _relative_range(match, today)
    if not days:
        return match[0]
    first, last = days
    phrase = _name_range(first, last) + _time_of_day((match["word"] or "").lower())
    has_preposition = re.search(r"(?i)\b(by|from|since|until|till|before|after|for|of|than|is|was|starting) $", before)
    is_subject = text.startswith(("'s", "\u2019s", " is ", " was "), match.end())
    if not (has_preposition or is_subject):
        preposition = "on" if (last - first).days < 2 else "in"
        phrase = f"{preposition} {phrase}"
    return phrase[0].upper() + phrase[1:] if is_capitalised else phrase


def _name_range(first: date, last: date) -> str:
    days = (last - first).days
    if days > 31:
        return f"{first:%Y}"
    if days > 6:
        return f"{first:%B %Y}"
    if days == 6:
        return f"the week of {first}"
    if days:
        return f"the weekend of {first}"
    return f"{first:%A} {first}"


def _time_of_day(word: str) -> str:
    if word in ("tonight", "last night"):
        return " (evening)"
    if word.startswith("this "):
        return f" ({word.removeprefix('this ')})"
    return ""


def describe_age(day: date, today: date) -> str:
    """Say how long ago the day was, as in "3 months ago"."""
    days = (today - day).days
    if days < 2:
        return {0: "today", 1: "yesterday"}.get(days, "a date that has not come yet")
    if days < 60:
        return f"{days} days ago"
    if days < 730:
        return f"{days // 30} months ago"
    return f"{days // 365} years ago"
