"""Recurrence rules, against a calculation that goes day by day and shares no code with dateutil."""

import calendar
import random
from datetime import UTC, date, datetime, time, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from remit.triggers import time_arguments
from remit.triggers.recurrence import Recurrence, parse_rule
from remit.triggers.schedule import Timing
from remit.triggers.time_wording import describe_timing

ZONES = ["UTC", "Europe/Berlin", "America/Vancouver", "Australia/Lord_Howe", "America/Santiago", "Asia/Kolkata"]
DAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2027, 3, 6, 10, 0, tzinfo=BERLIN)  # a Saturday


def invent(rng, start):
    """Return a rule, and a test of whether a day is in it."""
    every = rng.choice([1, 1, 2, 2, 3, 5])
    weekdays = rng.sample(range(7), rng.randint(1, 3))
    number = rng.choice([1, 15, 29, 30, 31, -1, -2])
    nth = rng.choice([1, 2, 4, 5, -1])

    def length(day):
        return calendar.monthrange(day.year, day.month)[1]

    def in_month(day):
        return ((day.year - start.year) * 12 + day.month - start.month) % every == 0

    def in_week(day):
        return ((day - timedelta(day.weekday())) - (start - timedelta(start.weekday()))).days // 7 % every == 0

    def is_nth(day):
        return day.day + 7 > length(day) if nth == -1 else (day.day + 6) // 7 == nth

    def is_last_workday(day):
        rest = (day.replace(day=later) for later in range(day.day + 1, length(day) + 1))
        return day.weekday() < 5 and all(later.weekday() >= 5 for later in rest)

    rules = {
        "DAILY": lambda day: (day - start).days % every == 0,
        f"WEEKLY;BYDAY={','.join(DAYS[n] for n in weekdays)}": lambda day: in_week(day) and day.weekday() in weekdays,
        "WEEKLY": lambda day: (day - start).days % (7 * every) == 0,
        f"MONTHLY;BYMONTHDAY={number}": lambda day: in_month(day) and number in (day.day, day.day - length(day) - 1),
        f"MONTHLY;BYDAY={nth}{DAYS[weekdays[0]]}": lambda day: (
            in_month(day) and day.weekday() == weekdays[0] and is_nth(day)
        ),
        "MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1": lambda day: in_month(day) and is_last_workday(day),
        "YEARLY": lambda day: (day.year - start.year) % every == 0 and (day.month, day.day) == (start.month, start.day),
    }
    rule = rng.choice(list(rules))
    return f"FREQ={rule};INTERVAL={every}", rules[rule]


def first_moment_showing(wall, zone):
    """Walk through real time until the clocks show that time or a later one."""
    moment = wall.replace(tzinfo=UTC) - max(zone.utcoffset(wall + timedelta(days)) for days in (-2, 2))
    while moment.astimezone(zone).replace(tzinfo=None) < wall:
        moment += timedelta(minutes=15)
    return moment


@pytest.mark.parametrize("seed", range(150))
def test_a_rule_gives_the_times_that_counting_days_gives(seed):
    rng = random.Random(seed)
    zone = ZoneInfo(rng.choice(ZONES))
    start = datetime.combine(date(2026, 1, 1), time(rng.choice([0, 1, 2, 2, 9, 23]), rng.choice([0, 15, 30])))
    start += timedelta(rng.randrange(800))
    rule, holds = invent(rng, start.date())
    walls = [wall for days in range(6 * 365) if holds((wall := start + timedelta(days)).date())]
    ending = rng.choice(["", "", "COUNT", "UNTIL"])
    if ending == "COUNT":
        count = rng.randint(1, 60)
        rule, walls = f"{rule};COUNT={count}", walls[:count]
    elif ending:
        until = start.date() + timedelta(rng.randrange(1500))
        rule, walls = f"{rule};UNTIL={until:%Y%m%d}", [wall for wall in walls if wall.date() <= until]
    since = start.replace(tzinfo=UTC) + timedelta(hours=rng.randrange(-100, 20_000))
    end = start.replace(tzinfo=UTC) + timedelta(5 * 365)

    times = Timing(zone, Recurrence(parse_rule(rule), start)).after(since, since)
    expected = [moment for wall in walls if since < (moment := first_moment_showing(wall, zone)) <= end]
    assert list(takewhile(lambda due: due <= end, times)) == expected, (rule, start, zone)


def test_every_other_friday_begins_on_the_next_one_and_holds_for_years():
    keys = time_arguments.build_keys({"when": "16:00", "rrule": "RRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=FR"}, NOW)
    timing = Timing(BERLIN, Recurrence(keys["rrule"], datetime.fromisoformat(keys["start"])))
    local = [due.astimezone(BERLIN) for due in islice(timing.after(NOW, NOW), 300)]
    assert [due.date() for due in local] == [date(2027, 3, 12) + timedelta(14 * n) for n in range(300)]
    assert {f"{due:%H:%M}" for due in local} == {"16:00"}


@pytest.mark.parametrize(
    ("arguments", "at"),
    [
        ({"after": "PT10M"}, "2027-03-06 10:10"),
        ({"after": "1h30m"}, "2027-03-06 11:30"),
        ({"after": "P4W"}, "2027-04-03 10:00"),
        ({"after": "PT672H"}, "2027-04-03 11:00"),
        ({"when": "09:30"}, "2027-03-07 09:30"),
        ({"when": "2027-03-08"}, "2027-03-08 09:00"),
        ({"when": "2027-07-01T12:00:00Z"}, "2027-07-01 14:00"),
        ({"when": "2027-10-31T02:30"}, "2027-10-31 02:30"),
        ({"when": "2027-10-31T02:30+01:00"}, "2027-10-31 02:30+01:00"),
    ],
)
def test_typed_times(arguments, at):
    assert time_arguments.build_keys(arguments, NOW) == {"at": at}


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "no time"),
        ({"when": "2027-03-06T09:59"}, "has passed"),
        ({"when": "2027-03-28T02:30"}, "does not exist"),
        ({"when": "2027-02-30T09:00"}, "day"),
        ({"when": "2027-07-01T09:00+01:00", "timezone": "Europe/Berlin"}, "offset"),
        ({"when": "11:00", "after": "PT1H"}, "not both"),
        ({"after": "P1M"}, "months"),
        ({"after": "-PT5M"}, "length of time"),
        ({"rrule": "FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30"}, "never comes"),
        ({"rrule": "FREQ=MONTHLY;BYDAY=MO;BYSETPOS=9"}, "never comes"),
        ({"rrule": "FREQ=DAILY;INTERVAL=7;BYDAY=MO", "when": "2027-03-09T09:00"}, "never comes"),
        ({"rrule": "FREQ=HOURLY;INTERVAL=24;BYHOUR=10", "when": "09:00"}, "never comes"),
        ({"rrule": "FREQ=DAILY;UNTIL=20270101"}, "have passed"),
        ({"rrule": "FREQ=SECONDLY"}, "FREQ must be"),
        ({"rrule": "FREQ=MINUTELY"}, "times in a day"),
        ({"rrule": "FREQ=DAILY;INTERVAL=0"}, "INTERVAL"),
        ({"rrule": "FREQ=WEEKLY;BYDAY=2FR"}, "BYDAY"),
        ({"rrule": "every other Friday"}, "not a rule"),
    ],
)
def test_a_wrong_time_is_refused_with_its_cause(arguments, problem):
    with pytest.raises(ValueError, match=problem):
        time_arguments.build_keys(arguments, NOW)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("FREQ=WEEKLY;INTERVAL=2", "every 2 weeks on Friday at 16:00"),
        ("FREQ=MONTHLY;BYDAY=-1FR;COUNT=3", "every month on the last Friday at 16:00, 3 times"),
        ("FREQ=YEARLY;UNTIL=20300101", "every year on the 5th in March at 16:00, until 01 January 2030"),
        ("FREQ=DAILY;BYHOUR=8,20;BYMINUTE=30", "every day at 08:30 and 20:30"),
    ],
)
def test_a_rule_in_words(rule, words):
    assert describe_timing(Timing(BERLIN, Recurrence(rule, datetime.fromisoformat("2027-03-05 16:00")))) == words
