"""Word a reminder and its buttons in the owner's language. Signs stand in for a phrase that is not translated yet."""

from contextlib import suppress
from datetime import datetime, timedelta

from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.contract import Contract
from remit.core.errors import RemitError
from remit.engine.language.linguist import is_language_known, load_wording
from remit.engine.language.phrases import Phrase
from remit.engine.language.wording import Wording, read_wording
from remit.engine.recorder import new_id
from remit.engine.run_context import RunContext
from remit.engine.standing_instructions import format_instructions
from remit.models.endpoints import EMBEDDED
from remit.store.config.settings import find_locale
from remit.triggers.host import TriggerHost

SNOOZE_MINUTES = (10, 60)
_SIGNS = {
    Phrase.REMINDER: "⏰ {text}",
    Phrase.REMINDER_IS_LATE: "{time}",
    Phrase.REMINDER_BUTTON_DONE: "✓",
    Phrase.REMINDER_BUTTON_SNOOZE: "💤 {length}",
    Phrase.REMINDER_IS_SNOOZED: "💤 → {time}",
}
_TRIED_MARK = "reminder wording tried"


def format_text(wording: Wording, text: str, missed: datetime | None) -> str:
    """Return what a reminder says. `missed` is its time, if it comes late."""
    reminder = _say(wording, Phrase.REMINDER, text=text)
    if not missed:
        return reminder
    time = f"{missed:%A %d %B %Y at %H:%M}" if wording.is_english else _format_time(wording, missed)
    return f"{reminder} ({_say(wording, Phrase.REMINDER_IS_LATE, time=time)})"


def format_done(wording: Wording) -> str:
    return _say(wording, Phrase.REMINDER_BUTTON_DONE)


def format_snoozed(wording: Wording, until: datetime) -> str:
    time = f"{until:%A %H:%M}" if wording.is_english else _format_time(wording, until)
    return _say(wording, Phrase.REMINDER_IS_SNOOZED, time=time)


def build_buttons(wording: Wording, run: str) -> dict[str, str]:
    """Return, by label, what each of a reminder's buttons says when it is pressed."""
    from babel.dates import format_timedelta

    buttons = {format_done(wording): f"done {run}"}
    for minutes in SNOOZE_MINUTES:
        length = format_timedelta(timedelta(minutes=minutes), format="short", locale=find_locale(wording.language))
        buttons[_say(wording, Phrase.REMINDER_BUTTON_SNOOZE, length=length)] = f"snooze {run} {minutes}"
    return buttons


def _say(wording: Wording, phrase: Phrase, **values: str) -> str:
    if wording.untranslated([phrase]):
        return _SIGNS[phrase].format(**values)
    return wording.say(phrase, **values)


def _format_time(wording: Wording, local: datetime) -> str:
    from babel.dates import format_time

    return f"{wording.day(local.date(), 'full')}, {format_time(local, 'short', locale=find_locale(wording.language))}"


async def translate_ahead(host: TriggerHost) -> None:
    """Translate the reminders' phrases in a run of their own, if the language is new. A failure is retried daily."""
    with suppress(RemitError, OSError):  # such as no model; reminders then keep their signs
        settings = host.settings()
        today = settings.local(host.clock()).date()
        instructions = format_instructions(host.stores, host.journal, today)
        wording = read_wording(host.layout, settings, host.marks)
        if is_language_known(host.marks, instructions) and not wording.untranslated(_SIGNS):
            return
        attempt = fingerprint(instructions, settings.language, str(today))
        if host.marks.get(_TRIED_MARK) == attempt:
            return
        contract = Contract(
            intent="Put reminders into the owner's language",
            folder=str(host.layout.root),
            chore="remit serve",
            upkeep=True,
        )
        with suppress(RemitError):
            await host.start_or_resume(new_id(), lambda: contract, _translate, with_model=True)
        host.marks.set(_TRIED_MARK, attempt)


async def _translate(context: RunContext) -> None:
    if context.model.name.startswith(EMBEDDED):  # it may not be here yet, and a few words are not worth its download
        context.recorder.record(ev.Concluded(text="Nothing was translated, since only the embedded model is set up."))
        return
    wording = await load_wording(context, _SIGNS)
    context.recorder.record(ev.Concluded(text=f"Reminders come in {wording.language_name}."))
