"""The set-up step `calendar`: add, change or remove calendars. Each is read before it is saved."""

from datetime import datetime, timedelta
from itertools import count

from remit.core.errors import ToolError, UsageError
from remit.core.formatting import counted
from remit.core.setup_step import (
    Answers,
    Changes,
    Choice,
    Question,
    Secret,
    Setup,
    SetupStep,
    StepState,
    describe_key_field,
)
from remit.core.threads import in_thread
from remit.integrations.calendar.settings import Calendar
from remit.integrations.calendar.sources import CalDav, open_source, read_agenda
from remit.store.fs.files import expand_home

_KINDS = (
    Choice("url", "Google Calendar, Outlook or another private ICS link (read only)"),
    Choice("https://caldav.icloud.com", "iCloud"),
    Choice("https://caldav.fastmail.com/dav/", "Fastmail"),
    Choice("caldav", "Nextcloud or another CalDAV server"),
    Choice("path", "An ICS file or folder on this machine"),
)


def _calendars(setup: Setup) -> dict[str, Calendar]:
    calendars: dict[str, Calendar] = setup.settings.table("calendars")
    return calendars


def _describe_source(calendar: Calendar) -> str:
    if calendar.caldav:
        return "a CalDAV account"
    if calendar.path:
        return str(calendar.path)
    return "a private link, for reading only"


def _read_state(setup: Setup) -> StepState:
    described = [f'"{name}" ({_describe_source(calendar)})' for name, calendar in _calendars(setup).items()]
    if not described:
        return StepState(False, "Not set.")
    return StepState(True, f"Connected as {', '.join(described)}.")


def _changes_for(name: str, **values: object) -> Changes:
    return {("calendars", name, key): values.get(key) for key in Calendar.model_fields}


async def _test_and_save(setup: Setup, name: str, changes: Changes) -> None:
    settings = setup.preview(changes)
    calendar, root = settings.table("calendars")[name], setup.layout.root
    start = datetime.now(settings.zone)
    end = start + timedelta(days=30)

    def read() -> str:
        open_source(name, calendar, root).read_period(start, end)  # raises the server's reason
        events, problems = read_agenda({name: calendar}, root, start, end)
        return " ".join([f"It has {counted(len(events), 'event')} in the next 30 days.", *problems])

    setup.say(await setup.wait_for("Reading the calendar", in_thread(read)))
    setup.save(changes)


async def _add_feed(setup: Setup, name: str) -> None:
    hint = "In Google Calendar: Settings, your calendar, Secret address in iCal format."
    questions = [
        Question("url", "Link", "secret", hint=hint),
        Question("whose", "Whose is it?", "one", [Choice("mine", "Mine"), Choice("other", "Someone else's")], "mine"),
    ]

    async def test(answers: Answers) -> None:
        trust = "MEDIUM" if answers["whose"] == "mine" else None
        await _test_and_save(setup, name, _changes_for(name, url=Secret(answers["url"], ()), trust=trust))

    await setup.ask_and_test(questions, test)


async def _add_file(setup: Setup, name: str) -> None:
    async def test(answers: Answers) -> None:
        path = setup.layout.root / expand_home(answers["path"])
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
        await _test_and_save(setup, name, _changes_for(name, path=answers["path"]))

    await setup.ask_and_test([Question("path", "File or folder")], test)


async def _add_caldav(setup: Setup, name: str, server: str) -> None:
    old = _calendars(setup).get(name)
    if old and not old.caldav:
        old = None
    address_key = ("calendars", name, "caldav")

    async def sign_in(answers: Answers) -> tuple[Changes, dict[str, str]]:
        password = Secret(answers["password"], [address_key])
        changes = _changes_for(name, caldav=answers["server"], user=answers["user"], password=password)
        calendar = setup.preview(changes).table("calendars")[name]
        found = await setup.wait_for("Signing in", in_thread(CalDav(name, calendar).list_collections))
        if not found:
            raise ToolError("That account has no calendar.")
        # The server itself names the chosen calendar's address, so the password that it has just taken goes with it.
        return {**changes, ("calendars", name, "password"): Secret(calendar.password, ())}, found

    hint = describe_key_field(bool(old and old.password), "iCloud and Fastmail want an app password.")
    questions = [
        Question("server", "Server", default=server or (old and old.caldav) or ""),
        Question("user", "User name", default=(old and old.user) or ""),
        Question("password", "Password", "secret", hint=hint, optional=bool(old and old.password)),
    ]
    changes, found = await setup.ask_and_test(questions, sign_in)
    url = next(iter(found))
    if len(found) > 1:
        url = await setup.choose("Calendar", [Choice(*pair) for pair in found.items()])
    await _test_and_save(setup, name, {**changes, address_key: url})


async def _run(setup: Setup) -> None:
    existing = _calendars(setup)
    name = next(name for number in count(1) if (name := f"calendar{number}" if number > 1 else "main") not in existing)
    if existing:
        choices = [Choice(f"add {name}", "Add another calendar")]
        for other in existing:
            choices += [Choice(f"change {other}", f"Change {other}"), Choice(f"remove {other}", f"Remove {other}")]
        action, _, name = (await setup.choose("Calendars", choices)).partition(" ")
        if action == "remove":
            setup.save({("calendars", name): None})
            return
    kind = await setup.choose("Where is the calendar?", _KINDS)
    if kind == "url":
        await _add_feed(setup, name)
    elif kind == "path":
        await _add_file(setup, name)
    else:
        await _add_caldav(setup, name, "" if kind == "caldav" else kind)


STEP = SetupStep(
    "calendar",
    "Calendar",
    "See your appointments, and add some when you approve.",
    50,
    _read_state,
    _run,
    lambda setup: setup.save({("calendars",): None}),
)
