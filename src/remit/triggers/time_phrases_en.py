"""Turn "Friday at four" or "every weekday at 7:30" into a trigger's keys. An unknown word is never guessed.

Each `_take_` function removes the words that it understands from the phrase, so their order matters.
"""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from remit.triggers import schedule

ADVICE = 'Give it as "2027-03-05 16:00", "Friday at 4pm", "in 20 minutes", "every weekday at 7:30" or a cron line.'
_ONE_TO_TWELVE = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_NUMBERS = {word: number for number, word in enumerate(_ONE_TO_TWELVE, 1)}
_NUMBERS |= {"fifteen": 15, "twenty": 20, "thirty": 30, "forty-five": 45, "forty": 40, "fifty": 50}
_DAY_PART_HOURS = {"morning": 9, "noon": 12, "midday": 12, "afternoon": 15, "evening": 19, "tonight": 19, "night": 21}
_DEFAULT_TIME = time(9)
_NIGHT_ENDS = 6  # o'clock
_WEEKDAY = r"\b(mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:days?)?\b"
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_NTH = r"(?P<day>\d\d?)(?:st|nd|rd|th)"
_YEAR = r"(?:,? (?P<year>20\d\d))?\b(?!:)"
_CLOCK = r"(?<!\d)(?P<hour>\d\d?)(?:[:. ](?P<minute>\d\d))?(?::00)?\s*(?:(?P<half>[ap])\.?m\b|h\b)?(?!\d)"
_BARE_SEVEN_TO_ELEVEN = r"\s*(at )?([7-9]|1[01])([:.]\d\d)?( o'?clock)?\s*"
_RECURS = r"\b(every|each|daily|weekly|monthly|hourly|yearly)\b|(?=\b(week|mon|tues|wednes|thurs|fri|satur|sun)days\b)"
_CRON_ORDINALS = {"first": "#1", "second": "#2", "third": "#3", "fourth": "#4", "last": "L"}
_FILLER = re.compile(r"\b(on|at|the|in|of|this|and|o'?clock|around|by)\b|[,.]")


class _Phrase:
    """The words that have not been understood yet, in lower case and with numbers as digits."""

    def __init__(self, text: str) -> None:
        text = text.lower().replace("half an hour", "30 minutes").replace("an hour and a half", "90 minutes")
        text = re.sub(r"\b(an?) (?=hour|minute|day|week|month|year)", "1 ", text)
        text = re.sub(rf"\b({'|'.join(_NUMBERS)})\b", lambda word: str(_NUMBERS[word[0]]), text)
        self.text = re.sub(r"\b([2-5])0[ -](\d)(?= min| past| to)", r"\1\2", text)  # "20 5 past" is "25 past"

    def take(self, pattern: str) -> re.Match[str] | None:
        """Find the pattern, and remove what it matches."""
        match = re.search(pattern, self.text)
        if match:
            self.text = f"{self.text[: match.start()]} {self.text[match.end() :]}"
        return match

    def require_understood(self) -> None:
        leftover = _FILLER.sub(" ", self.text).split()
        if leftover:
            raise ValueError(f'"{" ".join(leftover)}" is not understood')


def parse_when(phrase: str, now: datetime) -> dict[str, str]:
    """Return the `at`, `every` or `schedule` key for a phrase, or raise ValueError. `now` is in the owner's zone."""
    phrase = schedule.parse_phrase(phrase)
    with suppress(ValueError):
        return {"schedule": schedule.parse_cron(phrase)}
    words = _Phrase(phrase)
    if words.take(_RECURS):
        return _parse_recurring(words, phrase.lower())
    due = _parse_exact_time(phrase, now) or _parse_delay(words, now) or _parse_day_and_time(words, now)
    if due.astimezone(UTC) <= now.astimezone(UTC):
        raise ValueError(f"{due:%A %Y-%m-%d %H:%M} has passed")
    if not due.fold:  # only the second passing of a repeated hour needs its offset
        due = due.replace(tzinfo=None)
    return {"at": due.isoformat(" ", "seconds" if due.second else "minutes")}


def _parse_exact_time(phrase: str, now: datetime) -> datetime | None:
    with suppress(ValueError):
        exact = schedule.parse_moment(phrase)
        return exact.astimezone(now.tzinfo) if exact.tzinfo else exact.replace(tzinfo=now.tzinfo)
    return None


def _parse_delay(words: _Phrase, now: datetime) -> datetime | None:
    """Parse "in 20 minutes". Days and weeks are left to the calendar."""
    delay = re.fullmatch(r"\s*in (.*(?:h|m|s|hour|minute|min|second))\.?\s*", words.text)
    if delay and not re.search(r"day|week", delay[1]):
        with suppress(ValueError):
            due = now.astimezone(UTC) + schedule.parse_duration(delay[1])
            return due.astimezone(now.tzinfo).replace(microsecond=0)
    return None


def _parse_day_and_time(words: _Phrase, now: datetime) -> datetime:
    today = now.date()
    day = _take_date(words, today)
    if words.take(r"\bnext week\b"):
        next_monday = today + timedelta(7 - today.weekday())
        day = next_monday + timedelta(next(iter(_take_weekdays(words)), 0))
    says_next = bool(words.take(r"\bnext\b"))
    weekdays = _take_weekdays(words)
    if words.take(r"\bweekend\b"):
        weekdays.append(calendar.SATURDAY)

    may_be_evening = not day and not weekdays and re.fullmatch(_BARE_SEVEN_TO_ELEVEN, words.text)
    at_night = "night" in words.text
    clock = _take_time(words)
    if clock and at_night and clock.hour < _NIGHT_ENDS:  # the night goes on past midnight
        if day:
            day += timedelta(1)
        weekdays = [(weekday + 1) % 7 for weekday in weekdays]
    if clock and may_be_evening:  # "at 8", said at noon, is this evening
        evening = clock.replace(hour=clock.hour + 12) if clock <= now.time() else None
        if evening and now.time() < evening:
            clock = evening
    words.require_understood()

    if len(weekdays) > 1 or not (day or weekdays or clock) or (says_next and not weekdays):
        raise ValueError("it does not name one moment")
    if day and weekdays and day.weekday() != weekdays[0]:
        raise ValueError(f"{day} is a {calendar.day_name[day.weekday()]}")
    if day:
        return datetime.combine(day, clock or _DEFAULT_TIME, now.tzinfo)
    return _next_occurrence(now, clock or _DEFAULT_TIME, weekdays, skip_today=says_next)


def _next_occurrence(now: datetime, clock: time, weekdays: list[int], *, skip_today: bool) -> datetime:
    """Return the next time that the clock shows `clock`, on one of the weekdays if any are given."""
    day = now.date() + timedelta(1) if skip_today else now.date()
    while True:
        candidate = datetime.combine(day, clock, now.tzinfo)
        if candidate > now and (not weekdays or day.weekday() in weekdays):
            return candidate
        day += timedelta(1)


def _take_weekdays(words: _Phrase) -> list[int]:
    """Return the weekdays that are named, with Monday as 0."""
    weekdays = []
    while match := words.take(_WEEKDAY):
        weekdays.append(_WEEKDAYS.index(match[1][:3]))
    return weekdays


def _take_date(words: _Phrase, today: date) -> date | None:
    iso_date = words.take(r"\d{4}-\d\d-\d\d")
    if iso_date:
        return date.fromisoformat(iso_date[0])
    return (
        _take_days_ahead(words, today)
        or _take_months_ahead(words, today)
        or _take_day_and_month(words, today)
        or _take_day_of_month(words, today)
    )


def _take_days_ahead(words: _Phrase, today: date) -> date | None:
    """Parse "today", "tomorrow", "in 3 days" or "in 2 weeks"."""
    named = words.take(r"\b(today|(day after )?tomorrow)\b|(?=\btonight\b)")
    if named:
        return today + timedelta({"tomorrow": 1, "day after tomorrow": 2}.get(named[0], 0))
    counted = words.take(r"\bin (\d{1,4}) (day|week)s?\b")
    if counted:
        return today + timedelta(int(counted[1]) * (7 if counted[2] == "week" else 1))
    return None


def _take_months_ahead(words: _Phrase, today: date) -> date | None:
    """Parse "in 2 months", "in 1 year" or "end of the month"."""
    match = words.take(r"\bin (\d{1,3}) (month|year)s?\b|\bend of (the |this )?month\b")
    if not match:
        return None
    months_ahead = int(match[1] or 0) * (12 if match[2] == "year" else 1)
    year, month_index = divmod(today.year * 12 + today.month - 1 + months_ahead, 12)
    last_day = calendar.monthrange(year, month_index + 1)[1]
    return date(year, month_index + 1, min(today.day, last_day) if match[1] else last_day)


def _take_day_and_month(words: _Phrase, today: date) -> date | None:
    """Parse "5th of March", "March 5" or "5.3.". With no year, it is the next such day."""
    match = (
        words.take(rf"(?<![:.\d])(?<!at ){_NTH}? (?:of )?{_MONTH}{_YEAR}")
        or words.take(rf"\b{_MONTH} {_NTH}?{_YEAR}")
        or words.take(r"(?<!at )\b(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>20\d\d)?")
    )
    if not match:
        return None
    month = int(match["month"]) if match["month"].isdigit() else _MONTHS.index(match["month"]) + 1
    day = int(match["day"])
    if match["year"]:
        return date(int(match["year"]), month, day)
    has_passed = (month, day) < (today.month, today.day)
    return date(today.year + 1 if has_passed else today.year, month, day)


def _take_day_of_month(words: _Phrase, today: date) -> date | None:
    """Parse "the 31st", in the next month that has such a day."""
    match = words.take(rf"\b{_NTH}\b")
    if not match:
        return None
    for days_ahead in range(93):  # three months
        day = today + timedelta(days_ahead)
        if day.day == int(match["day"]):
            return day
    raise ValueError("day is out of range for month")


def _take_time(words: _Phrase) -> time | None:
    part_match = words.take(rf"\b({'|'.join(_DAY_PART_HOURS)})s?\b")
    day_part = part_match[1] if part_match else None
    if words.take(r"\bmidnight\b"):
        return time(23, 59)
    offset = _take_minute_offset(words)
    clock = words.take(_CLOCK)
    if not clock:
        if offset is not None:
            raise ValueError("it names no hour")
        return time(_DAY_PART_HOURS[day_part]) if day_part else None
    named = time(_to_24_hours(clock["hour"], clock["half"], day_part), int(clock["minute"] or 0))
    any_day = date(2000, 1, 2)
    return (datetime.combine(any_day, named) + timedelta(minutes=offset or 0)).time()


def _take_minute_offset(words: _Phrase) -> int | None:
    """Parse "half past" as 30, and "10 to" as -10."""
    match = words.take(r"\b(half|(?:a )?quarter|\d\d?) (past|to)\b")
    if not match:
        return None
    if match[1].isdigit():
        minutes = int(match[1])
    elif match[1] == "half":
        minutes = 30
    else:
        minutes = 15
    return -minutes if match[2] == "to" else minutes


def _to_24_hours(digits: str, am_or_pm: str | None, day_part: str | None) -> int:
    """Return the hour that is meant. One to six, with nothing to say otherwise, is in the afternoon."""
    hour = int(digits)
    if hour > 12:
        return hour
    if am_or_pm:
        return hour % 12 + 12 if am_or_pm == "p" else hour % 12
    if day_part and "night" in day_part and (hour == 12 or hour < _NIGHT_ENDS):
        return hour % 12
    is_afternoon = _DAY_PART_HOURS[day_part] >= 12 if day_part else (hour <= 6 and not digits.startswith("0"))
    return hour + 12 if is_afternoon and 1 <= hour <= 11 else hour


def _parse_recurring(words: _Phrase, phrase: str) -> dict[str, str]:
    """Parse what follows "every". `phrase` is the whole of it, which still has a word such as "monthly"."""
    interval = _parse_interval(words, phrase)
    if interval:
        return {"every": schedule.format_duration(interval)}
    if words.take(r"\byear\b") or "yearly" in phrase:
        return {"schedule": _parse_yearly(words)}
    return {"schedule": _parse_days(words, phrase)}


def _parse_interval(words: _Phrase, phrase: str) -> timedelta | None:
    """Parse "every hour" or "every 2 days". A plain "every day" or "every week" is left to cron."""
    text = words.text.strip()
    if not text and "hourly" in phrase:
        text = "hour"
    with suppress(ValueError):
        interval = schedule.parse_duration(text)
        if interval < timedelta(days=1) or re.search(r"\d", text):
            return interval
    return None


def _parse_yearly(words: _Phrase) -> str:
    day = _take_date(words, date(2000, 1, 1))
    if not day:
        raise ValueError("it names no day of the year")
    clock = _take_time(words) or _DEFAULT_TIME
    words.require_understood()
    return schedule.parse_cron(f"{clock.minute} {clock.hour} {day.day} {day.month} *")


def _parse_days(words: _Phrase, phrase: str) -> str:
    """Return the cron line for something daily, weekly or monthly."""
    ordinal = words.take(r"\b(first|second|third|fourth|last) (?=\w+day\b)")  # as in "first Monday"
    words.text = re.sub(r"\bmon(day)?( to |-| through )fri(day)?\b", "weekday", words.text)
    day_of_month = words.take(rf"\b{_NTH}\b|\blast day\b")
    is_monthly = words.take(r"\bmonth\b") or "monthly" in phrase
    weekday_field = _take_weekday_field(words, phrase)
    words.take(r"\bday\b")
    clock = _take_time(words) or _DEFAULT_TIME
    words.require_understood()

    if ordinal:
        weekday_field += _CRON_ORDINALS[ordinal[1]]
    if day_of_month:
        day_field = day_of_month["day"] or "L"
    elif is_monthly and not ordinal:
        day_field = "1"
    else:
        day_field = "*"
    if day_field != "*" and weekday_field != "*":
        raise ValueError("it names both a day of the month and a weekday")
    return schedule.parse_cron(f"{clock.minute} {clock.hour} {day_field} * {weekday_field}")


def _take_weekday_field(words: _Phrase, phrase: str) -> str:
    """Return the last field of a cron line, in which Sunday is 0."""
    is_weekly = words.take(r"\bweek\b") or "weekly" in phrase
    span = words.take(r"\b(weekday|workday|working day|weekend)s?\b")
    weekdays = _take_weekdays(words)
    if weekdays:
        return ",".join(str((weekday + 1) % 7) for weekday in weekdays)
    if span:
        return "6,0" if span[1] == "weekend" else "1-5"
    return "1" if is_weekly else "*"
