from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
import year
from support import put, trigger

from remit.triggers.time_phrases_en import parse_when

WEDNESDAY = datetime(2027, 3, 3, 10, 15, tzinfo=ZoneInfo("Europe/Berlin"))


def times(cli, root, front, start, count):
    put(root, trigger("job", f"{front}\ntimezone: Europe/Berlin"))
    return cli("triggers", "next", "job", "--from", start, "--count", count, "--json").json


def test_seven_in_berlin_is_seven_on_every_day_of_a_year(cli, root):
    found = times(cli, root, 'schedule: "0 7 * * *"', "2027-01-01T00:00:00+00:00", 365)
    assert {each[10:19] for each in found} == {"T07:00:00"}
    assert (len({each[:10] for each in found}), found[-1][:10]) == (365, "2027-12-31")
    assert {each[19:] for each in found} == {"+01:00", "+02:00"}


@pytest.mark.parametrize(
    ("front", "start", "expected"),
    [
        ("schedule: 30 2 * * *", "2027-03-27T12:00", ["03-28T03:00:00+02:00", "03-29T02:30:00+02:00"]),
        ("schedule: 30 2 * * *", "2027-10-30T12:00", ["10-31T02:30:00+02:00", "11-01T02:30:00+01:00"]),
        ("schedule: 30 2 * * *", "2027-10-31T02:10+01:00", ["11-01T02:30:00+01:00"]),
        ("schedule: 30 * * * *", "2027-10-31T02:00+02:00", ["10-31T02:30:00+02:00", "10-31T02:30:00+01:00"]),
        ("schedule: */20 * * * *", "2027-03-28T01:30Z", ["03-28T03:40:00+02:00"]),
        ("schedule: @daily", "2027-03-27T12:00", ["03-28T00:00:00+01:00", "03-29T00:00:00+02:00"]),
        ("every: 24 hours", "2027-03-27T12:00", ["03-28T13:00:00+02:00"]),
        ("at: 2027-03-05 16:00:00", "2027-01-01", ["03-05T16:00:00+01:00"]),
        ("at: 2027-03-05T16:00:00-05:00", "2027-01-01", ["03-05T22:00:00+01:00"]),
    ],
)
def test_skipped_and_repeated_hours(cli, root, front, start, expected):
    assert [each[5:] for each in times(cli, root, front, start, len(expected))] == expected


@pytest.mark.parametrize(
    ("front", "line", "says"),
    [
        ("description: x\nschedule: 61 7 * * *", 3, "bad minute"),
        ("schedule: 0 7 * *", 2, "five fields"),
        ("schedule: 0 7 31 2 *", 2, "day-of-month"),
        ("schedule: 0 7 * * *\ntimezone: Europe/Berlim", 3, "not a time zone"),
        ("every: 5m\nguard: ./check.sh", 3, "no script"),
        ("every: 5m\nguard: python3 check.py", 3, "no script"),
        ("every: 5m\nguard: new-mial", 3, 'Did you mean "new-mail"'),
        ("every: 5m\nguard: new-mail", 3, "remit setup mail"),
        ("every: 5m\nguard: changed", 3, "which files"),
        ("every: 5", 2, "length of time"),
        ("at: 2027-03-05", 2, "a day and a time"),
        ("shedule: 0 7 * * *", 2, 'did you mean "schedule"'),
        ("every: 5m\nwatch: inbox", 3, "exactly one"),
        ("every: 5m\nagent: nobody", 3, "no agent"),
        ("every: 5m\ndeliver: slack", 3, "nor one of"),
        ('every: 5m\nfolder: "a\\0b"', 3, "a\ufffdb is not a folder"),
        ("every: 5m\ntools: [reed]", 3, '"read"'),
        ("webhook: true\nsecret: ${HOOK}", 3, "_SECRET"),
        ("every: 5m\ndeliver: SOUL.md", 3, "not a working file"),
        ("every: 5m\nbudget: {dya_usd: 1}", 3, 'did you mean "day_usd"'),
        ("every: 5m\nscript: echo hi\nread_only: true", 4, "no grant"),
        ("webhook: true\nsecret: hunter2", 3, "${NAME}"),
    ],
)
def test_a_bad_trigger_names_its_file_and_line(cli, root, front, line, says):
    put(root, trigger("bad", front) | trigger("good", "every: 1h"))
    listed = {each["name"]: each for each in cli("triggers", "--json").json}
    assert listed["bad"]["error"].startswith(f"{root / 'triggers' / 'bad.md'}:{line}: ")
    assert says in listed["bad"]["error"]
    assert (listed["good"]["error"], bool(listed["good"]["next"])) == (None, True)
    assert cli("triggers", "next", "bad").status == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_trigger_saved_on_windows_loads(cli, root, encoding):
    put(root, {"triggers/job.MD": "---\r\nschedule: 0 7 * * *\r\ntimezone: UTC\r\n---\r\nCafé\r\n".encode(encoding)})
    assert cli("triggers", "next", "job", "--from", "2027-01-01", "-n", 1, "--json").json == [
        "2027-01-01T07:00:00+00:00"
    ]


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [
        ("on Friday at four", "2027-03-05 16:00"),
        ("Friday 4pm", "2027-03-05 16:00"),
        ("wednesday at 9", "2027-03-10 09:00"),
        ("next Wednesday at noon", "2027-03-10 12:00"),
        ("tomorrow morning", "2027-03-04 09:00"),
        ("tomorrow at 04:30", "2027-03-04 04:30"),
        ("tonight at eight", "2027-03-03 20:00"),
        ("at half past six in the morning", "2027-03-04 06:30"),
        ("quarter to five", "2027-03-03 16:45"),
        ("in twenty minutes", "2027-03-03 10:35"),
        ("in an hour", "2027-03-03 11:15"),
        ("in 2 weeks at 16.30", "2027-03-17 16:30"),
        ("1 March", "2028-03-01 09:00"),
        ("April 2nd at 12am", "2027-04-02 00:00"),
        ("at 4 on 5 March", "2027-03-05 16:00"),
        ("the 15th", "2027-03-15 09:00"),
        ("2027-03-05T15:00:00Z", "2027-03-05 16:00"),
        ("Friday 2027-03-05 16:00", "2027-03-05 16:00"),
        ("every weekday at 7:30", "30 7 * * 1-5"),
        ("every Monday and Thursday evening", "0 19 * * 1,4"),
        ("Sundays at ten", "0 10 * * 0"),
        ("daily at 6pm", "0 18 * * *"),
        ("every day", "0 9 * * *"),
        ("every month on the last day", "0 9 L * *"),
        ("every two hours", "2h"),
        ("hourly", "1h"),
        ("Saturday night at 2", "2027-03-07 02:00"),
        ("tonight at 12", "2027-03-04 00:00"),
        ("at 8", "2027-03-03 20:00"),
        ("Friday next week", "2027-03-12 09:00"),
        ("in a month", "2027-04-03 09:00"),
        ("end of the month", "2027-03-31 09:00"),
        ("in twenty five minutes", "2027-03-03 10:40"),
        ("24.12.", "2027-12-24 09:00"),
        ("every Monday to Friday at 8", "0 8 * * 1-5"),
        ("every first Monday of the month", "0 9 * * 1#1"),
        ("every year on 3 March", "0 9 3 3 *"),
        ("0 7 * * 1", "0 7 * * 1"),
    ],
)
def test_times_as_people_say_them(phrase, expected):
    assert list(parse_when(phrase, WEDNESDAY).values()) == [expected]


@pytest.mark.parametrize(
    "phrase",
    ["", "soon", "yesterday at 4", "Friday after lunch", "today at 9", "at 25:00", "30 February", "Monday 5 March",
     "every other Friday", "Friday at 4 New York time", "every year", "the 45th"],
)  # fmt: skip
def test_a_time_that_is_not_clear_is_not_guessed(phrase):
    with pytest.raises(ValueError):
        parse_when(phrase, WEDNESDAY)


@pytest.mark.alters_record  # it has too many runs to replay
@pytest.mark.parametrize("start", ["2027-03-26", "2027-10-29"])
async def test_days_around_a_clock_change_with_restarts_and_downtime(root, start):
    figures = await year.simulate(root, datetime.fromisoformat(start).replace(tzinfo=UTC), 11, 16, seed=3)
    wrong = ("unrecorded", "duplicates", "at_a_wrong_time", "model_calls_after_a_no", "not_run_while_up")
    assert {name: figures[name] for name in wrong} == dict.fromkeys(wrong, 0)
    assert min(figures[name] for name in ("done", "declined", "missed", "restarts")) > 3
