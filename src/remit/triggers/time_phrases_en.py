"""Turn "Friday at four" or "every weekday at 7:30" into a trigger's keys. A word that is not known is never guessed."""

import calendar
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from remit.triggers import schedule

_NUMBERS = {
    word: number
    for number, word in enumerate("one two three four five six seven eight nine ten eleven twelve".split(), 1)  # noqa: SIM905
} | {"fifteen": 15, "twenty": 20, "thirty": 30, "forty-five": 45, "forty": 40, "fifty": 50}
_PARTS = {"morning": 9, "noon": 12, "midday": 12, "afternoon": 15, "evening": 19, "tonight": 19, "night": 21}
_DAY = r"\b(mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:days?)?\b"
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH, _NTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th)"
_FILLER = re.compile(r"\b(on|at|the|in|of|this|and|o'?clock|around|by)\b|[,.]")
ADVICE = 'Give it as "2027-03-05 16:00", "Friday at 4pm", "in 20 minutes", "every weekday at 7:30" or a cron line.'


class _Words:
    """What is left of the phrase."""

    def __init__(self, text: str) -> None:
        text = text.lower().replace("half an hour", "30 minutes").replace("an hour and a half", "90 minutes")
        text = re.sub(r"\b(an?) (?=hour|minute|day|week|month|year)", "1 ", text)
        text = re.sub(rf"\b({'|'.join(_NUMBERS)})\b", lambda word: str(_NUMBERS[word[0]]), text)
        self.text = re.sub(r"\b([2-5])0[ -](\d)(?= min| past| to)", r"\1\2", text)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.search(pattern, self.text):
            self.text = f"{self.text[: found.start()]} {self.text[found.end() :]}"
        return found

    def weekdays(self) -> list[int]:
        return [_DAYS.index(found[1][:3]) for found in iter(lambda: self.take(_DAY), None)]

    def finish(self) -> None:
        if rest := _FILLER.sub(" ", self.text).split():
            raise ValueError(f'"{" ".join(rest)}" is not understood')


def keys_for(phrase: str, now: datetime) -> dict[str, str]:
    """`now` is in the owner's zone. Raises ValueError."""
    phrase = schedule.short(phrase)
    with suppress(ValueError):
        return {"schedule": schedule.cron_line(phrase)}
    words = _Words(phrase)
    if words.take(
        r"\b(every|each|daily|weekly|monthly|hourly|yearly)\b|(?=\b(week|mon|tues|wednes|thurs|fri|satur|sun)days\b)"
    ):
        return _recurring(words, phrase.lower())
    due = _moment(phrase, words, now)
    if due.astimezone(UTC) <= now.astimezone(UTC):
        raise ValueError(f"{due:%A %Y-%m-%d %H:%M} has passed")
    return {"at": due.isoformat(" ", "seconds" if due.second else "minutes")[: None if due.fold else -6]}


def _moment(phrase: str, words: _Words, now: datetime) -> datetime:
    with suppress(ValueError):
        exact = schedule.moment(phrase)
        return exact.astimezone(now.tzinfo) if exact.tzinfo else exact.replace(tzinfo=now.tzinfo)
    if ahead := re.fullmatch(r"\s*in (.*(?:h|m|s|hour|minute|min|second))\.?\s*", words.text):
        with suppress(ValueError):
            if not re.search(r"day|week", ahead[1]):
                return (now.astimezone(UTC) + schedule.duration(ahead[1])).astimezone(now.tzinfo).replace(microsecond=0)
    day, today = _date(words, now.date()), now.date()
    if words.take(r"\bnext week\b"):
        day = today + timedelta(7 - today.weekday() + next(iter(words.weekdays()), 0))
    later, weekdays = words.take(r"\bnext\b"), words.weekdays() + [5] * bool(words.take(r"\bweekend\b"))
    bare = not (day or weekdays) and re.fullmatch(r"\s*(at )?([7-9]|1[01])([:.]\d\d)?( o'?clock)?\s*", words.text)
    at_night, clock = "night" in words.text, _time(words)
    if clock and at_night and clock.hour < 6:  # the night goes on past midnight
        day, weekdays = day and day + timedelta(1), [(each + 1) % 7 for each in weekdays]
    if clock and bare and clock <= now.time() < clock.replace(hour=clock.hour + 12):
        clock = clock.replace(hour=clock.hour + 12)
    words.finish()
    if len(weekdays) > 1 or not (day or weekdays or clock) or (later and not weekdays):
        raise ValueError("it does not name one moment")
    if day and weekdays and day.weekday() != weekdays[0]:
        raise ValueError(f"{day} is a {calendar.day_name[day.weekday()]}")
    if day:
        return datetime.combine(day, clock or time(9), now.tzinfo)
    days = (today + timedelta(ahead) for ahead in range(bool(later), 9))
    times = (
        datetime.combine(each, clock or time(9), now.tzinfo)
        for each in days
        if each.weekday() in (weekdays or range(7))
    )
    return next(each for each in times if each > now)


def _date(words: _Words, today: date) -> date | None:
    if found := words.take(r"\d{4}-\d\d-\d\d"):
        return date.fromisoformat(found[0])
    if found := words.take(r"\b(today|(day after )?tomorrow)\b|(?=\btonight\b)"):
        return today + timedelta(2 if found[2] else found[1] == "tomorrow")
    if found := words.take(r"\bin (\d{1,4}) (day|week)s?\b"):
        return today + timedelta(int(found[1]) * (7 if found[2] == "week" else 1))
    if found := words.take(r"\bin (\d{1,3}) (month|year)s?\b|\bend of (the |this )?month\b"):
        year_, month = divmod(
            today.year * 12 + today.month - 1 + int(found[1] or 0) * (12 if found[2] == "year" else 1), 12
        )
        return date(year_, month + 1, min(today.day if found[1] else 31, calendar.monthrange(year_, month + 1)[1]))
    year = r"(?:,? (?P<year>20\d\d))?\b(?!:)"
    if (
        found := words.take(rf"(?<![:.\d])(?<!at ){_NTH}? (?:of )?{_MONTH}{year}")
        or words.take(rf"\b{_MONTH} {_NTH}?{year}")
        or words.take(r"(?<!at )\b(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>20\d\d)?")
    ):
        month = int(found["month"]) if found["month"].isdigit() else _MONTHS.index(found["month"]) + 1
        day = int(found["day"])
        return date(int(found["year"] or today.year + ((month, day) < (today.month, today.day))), month, day)
    if found := words.take(rf"\b{_NTH}\b"):
        days = (today + timedelta(ahead) for ahead in range(93))
        return next((each for each in days if each.day == int(found["day"])), None) or date(1, 1, 32)
    return None


def _time(words: _Words) -> time | None:
    """One to six with nothing beside it is the afternoon."""
    part = words.take(rf"\b({'|'.join(_PARTS)})s?\b")
    if words.take(r"\bmidnight\b"):
        return time(23, 59)
    off = words.take(r"\b(half|(?:a )?quarter|\d\d?) (past|to)\b")
    if not (found := words.take(r"(?<!\d)(\d\d?)(?:[:. ](\d\d))?(?::00)?\s*(?:([ap])\.?m\b|h\b)?(?!\d)")):
        if off:
            raise ValueError("it names no hour")
        return time(_PARTS[part[1]]) if part else None
    hour, late = int(found[1]), part and _PARTS[part[1]] >= 12
    if found[3]:
        hour = hour % 12 + 12 * (found[3] == "p") if hour <= 12 else hour
    elif part and "night" in part[1] and (hour == 12 or hour < 6):
        hour %= 12
    elif 1 <= hour <= 11 and (late or (not part and hour <= 6 and found[1][0] != "0")):
        hour += 12
    minutes = off and (int(off[1]) if off[1].isdigit() else 30 if off[1] == "half" else 15) * (1 - 2 * (off[2] == "to"))
    return (datetime.combine(date(2000, 1, 2), time(hour, int(found[2] or 0))) + timedelta(minutes=minutes or 0)).time()


def _recurring(words: _Words, phrase: str) -> dict[str, str]:
    with suppress(ValueError):
        length = schedule.duration(words.text.strip() or "hour" * ("hourly" in phrase))
        if length < timedelta(1) or re.search(r"\d", words.text):
            return {"every": schedule.in_words(length)}
    if words.take(r"\byear\b") or "yearly" in phrase:
        if not (yearly := _date(words, date(2000, 1, 1))):
            raise ValueError("it names no day of the year")
        clock = _time(words) or time(9)
        words.finish()
        return {"schedule": schedule.cron_line(f"{clock.minute} {clock.hour} {yearly.day} {yearly.month} *")}
    nth = words.take(r"\b(first|second|third|fourth|last) (?=\w+day\b)")
    words.text = re.sub(r"\bmon(day)?( to |-| through )fri(day)?\b", "weekday", words.text)
    of_month = words.take(rf"\b{_NTH}\b|\blast day\b")
    monthly = words.take(r"\bmonth\b") or "monthly" in phrase
    weekly = words.take(r"\bweek\b") or "weekly" in phrase
    span = words.take(r"\b(weekday|workday|working day|weekend)s?\b")
    weekdays = ",".join(str((day + 1) % 7) for day in words.weekdays())
    weekdays = weekdays or (("6,0" if span[1] == "weekend" else "1-5") if span else "1" if weekly else "*")
    words.take(r"\bday\b")
    clock = _time(words) or time(9)
    words.finish()
    if nth:
        monthly, place = False, ["last", "first", "second", "third", "fourth"].index(nth[1])
        weekdays += f"#{place}" if place else "L"
    day = (of_month["day"] or "L") if of_month else "1" if monthly else "*"
    if day != "*" and weekdays != "*":
        raise ValueError("it names both a day of the month and a weekday")
    return {"schedule": schedule.cron_line(f"{clock.minute} {clock.hour} {day} * {weekdays}")}
