import httpx2
import pytest
import servers
from support import at, put, results, use

from remit import Trust
from remit.integrations.calendar.events import parse_calendars

BERLIN = 'timezone = "Europe/Berlin"\n'
ICS = """BEGIN:VCALENDAR
VERSION:2.0
BEGIN:VEVENT
UID:call
SUMMARY:New York call
DTSTART;TZID=America/New_York:20270305T090000
DTEND;TZID=America/New_York:20270305T100000
RRULE:FREQ=WEEKLY;COUNT=6
EXDATE;TZID=America/New_York:20270312T090000
END:VEVENT
BEGIN:VEVENT
UID:call
RECURRENCE-ID;TZID=America/New_York:20270326T090000
SUMMARY:New York call\\, moved
DTSTART;TZID=America/New_York:20270325T090000
DTEND;TZID=America/New_York:20270325T100000
END:VEVENT
BEGIN:VEVENT
UID:fair
SUMMARY:Messe in Kö
 ln
DTSTART;VALUE=DATE:20270308
DTEND;VALUE=DATE:20270311
END:VEVENT
BEGIN:VEVENT
UID:outlook
SUMMARY:From Outlook
DTSTART;TZID="Pacific Standard Time":20270309T080000
END:VEVENT
BEGIN:VEVENT
UID:floating
SUMMARY:Lunch
DTSTART:20270310T120000
DURATION:PT45M
END:VEVENT
BEGIN:VEVENT
UID:off
STATUS:CANCELLED
DTSTART:20270310T120000Z
END:VEVENT
END:VCALENDAR
"""
EXPECTED = [
    "Fri 2027-03-05 15:00-16:00 · New York call",
    "Mon 2027-03-08 all day, until Wed 10 Mar · Messe in Köln",
    "Tue 2027-03-09 17:00 · From Outlook",
    "Wed 2027-03-10 12:00-12:45 · Lunch",
    "Fri 2027-03-19 14:00-15:00 · New York call",  # New York has changed its clocks, and Berlin has not
    "Thu 2027-03-25 14:00-15:00 · New York call, moved",
    "Fri 2027-04-02 15:00-16:00 · New York call",
]
MARCH = use("calendar_events", start="2027-03-01", end="2027-04-02")


def short(text):
    return [" · ".join(line.split(" · ")[:2]) for line in text.split("\n")]


@pytest.mark.parametrize(
    ("end", "encoding"), [("\r\n", "utf-8"), ("\n", "utf-8-sig"), ("\r\n", "utf-16"), ("\r\n", "cp1252")]
)
async def test_a_file_with_recurrences_and_zones(root, scripted, end, encoding):
    put(root, {"work.ics": ICS.replace("\n", end).encode(encoding)})
    run = await scripted(MARCH, "Ok.", settings=f'{BERLIN}[calendars.work]\npath = "work.ics"').run("What is on?")
    assert (short(results(run)[0]), run.trust) == (EXPECTED, Trust.MEDIUM)


async def test_a_feed_and_calendars_that_are_broken_beside_it(root, scripted):
    class Feed(servers.Recording):
        def answer(self, path, headers, body):
            return (200, ICS.encode()) if "private" in path else (404, b"")

    endless = "BEGIN:VCALENDAR\nBEGIN:VEVENT\nDTSTART:19700101T000000Z\nRRULE:FREQ=SECONDLY\nEND:VEVENT\nEND:VCALENDAR"
    put(root, {"cut.ics": ICS[:200], "endless.ics": endless})
    with Feed() as feed:
        places = (
            f'a.url = "{feed.url}/private"\nb.url = "{feed.url}/s3cret"\nc.path = "cut.ics"\nd.path = "endless.ics"'
        )
        [text] = results(await scripted(MARCH, "Ok.", settings=f"{BERLIN}[calendars]\n{places}").run("What is on?"))
    assert (short(text)[:7], [line[:14] for line in short(text)[7:]]) == (
        EXPECTED,
        [f"The calendar {n}" for n in "bcd"],
    )
    assert "s3cret" not in text


async def test_outlooks_own_zones_and_events_that_cannot_be_read(root, scripted):
    def calendar(offset, *events):
        zone = f"BEGIN:VTIMEZONE\nTZID:Customized\nBEGIN:STANDARD\nDTSTART:16010101T000000\nTZOFFSETFROM:{offset}\n"
        zone += f"TZOFFSETTO:{offset}\nEND:STANDARD\nEND:VTIMEZONE\n"
        listed = "".join(f"BEGIN:VEVENT\nUID:{n}\nSUMMARY:x\n{each}\nEND:VEVENT\n" for n, each in enumerate(events))
        return f"BEGIN:VCALENDAR\n{zone}{listed}END:VCALENDAR\n"

    noon = "DTSTART;TZID=Customized:20270305T120000"
    others = [
        f"{noon}\nRRULE:FREQ=DAILY;INTERVAL=0",
        f"{noon}\nDURATION:P9999999D",
        "DTSTART;TZID=Mars:20270306T120000",
    ]
    put(root, {"c/a.ics": calendar("-0500", noon, *others), "c/b.ics": calendar("+0900", noon)})
    [text] = results(await scripted(MARCH, "Ok.", settings=f'{BERLIN}[calendars.c]\npath = "c"').run("What is on?"))
    assert [line.split(" · ")[0][15:] for line in text.split("\n")[:3]] == [
        "04:00",
        "18:00",
        "12:00 (in an unknown zone, Mars)",
    ]
    assert "2 events that cannot be read" in text


async def test_only_events_with_no_organiser_can_be_trusted(root, scripted):
    put(root, {"own.ics": ICS.replace("UID:fair", "UID:fair\nORGANIZER:mailto:x@else.example")})
    days = [use("calendar_events", start=day) for day in ("2027-03-05", "2027-03-08")]
    workspace = scripted(days[0], "Ok.", days[1], "Ok.", settings=f'{BERLIN}[calendars.own]\npath = "own.ics"')
    assert [(await workspace.run("What is on?")).trust for _ in days] == [Trust.MEDIUM, Trust.UNTRUSTED]


@pytest.fixture(params=["file", "folder", "caldav"])
def place(request, root, tmp_path):
    if request.param == "caldav":
        with servers.radicale(tmp_path) as url:
            httpx2.request("MKCALENDAR", f"{url}/mara/work/", auth=("mara", servers.PASSWORD)).raise_for_status()
            yield f'caldav = "{url}/"\nuser = "mara"\npassword = "{servers.PASSWORD}"'
    else:
        (root / "events").mkdir()
        yield f'path = "{"events" if request.param == "folder" else "work.ics"}"'


async def test_every_write_asks_and_does_what_it_showed(scripted, place):
    async def done(change, approve=True):
        workspace = at(scripted(change, MARCH, "Ok.", settings=f"{BERLIN}[calendars.work]\n{place}"), "2027-03-01")
        assert (await workspace.run("Change it")).status == "waiting"
        [asked] = workspace.approvals()
        said, listed = results(await (workspace.approve(asked) if approve else workspace.reject(asked)))
        return asked.preview, said, short(listed)

    title = "Yoga; mat\\, towel\r\nEND:VEVENT"
    preview, said, listed = await done(use("calendar_add", title=title, start="2027-03-19 18:00", repeat="weekly"))
    name, shown = said.split()[-1].rstrip("."), " ".join(title.split())
    assert "Friday 2027-03-19 18:00 to 2027-03-19 19:00 Europe/Berlin" in preview
    assert listed == [f"Fri 2027-{day} 18:00-19:00 · {shown}" for day in ("03-19", "03-26", "04-02")]
    assert (await done(use("calendar_delete", id=name), approve=False))[2] == listed
    await done(use("calendar_change", id=name, day="2027-03-26", start="2027-03-27 10:00", title="Moved"))
    await done(use("calendar_add", title="Fair", start="2027-03-08", end="2027-03-09"))
    fair = "Mon 2027-03-08 all day, until Tue 09 Mar · Fair"
    after = (await done(use("calendar_delete", id=name, day="2027-03-19")))[2]
    assert after == [fair, "Sat 2027-03-27 10:00-11:00 · Moved", listed[2]]
    preview, _, after = await done(use("calendar_delete", id=name))
    assert ("every time of this series" in preview, after) == (True, [fair])


def test_spaces_at_the_ends_of_lines_count_only_where_a_line_is_folded():
    text = (
        "BEGIN:VCALENDAR \nBEGIN:VEVENT \nSUMMARY:Two \n words\nDTSTART:20270301T080000Z \nEND:VEVENT \nEND:VCALENDAR "
    )
    [event] = parse_calendars(text, "c")[0].walk("VEVENT")
    assert (event["SUMMARY"], event.start.hour) == ("Two words", 8)
