"""Deliver a trigger's result to the channels and files that it names."""

import re

from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine import last_delivery
from remit.engine.changes.outbox_files import with_outbox_files
from remit.store.formats.merge import encode_like, lines_of
from remit.store.fs import safe_open
from remit.store.fs.files import expand_home
from remit.store.fs.layout import real
from remit.store.journal.outbox import OWNER, Message
from remit.triggers import fired_reminders, reminder_wording
from remit.triggers.definitions import Trigger
from remit.triggers.host import TriggerHost
from remit.triggers.schema import NOWHERE, is_file_destination


def deliver(host: TriggerHost, trigger: Trigger, run: Run, asked_in: str | None = None) -> bool:
    """Deliver a run's answer once to each destination, however often this is called. Return whether there was one.

    `asked_in` is the channel in which the owner asked for this run. It takes the place of their usual ones.
    """
    text = (run.answer or "").strip()
    is_reminder = trigger.heading.remind
    if not is_reminder and (not text or re.fullmatch(r"\W*NOTHING\W*", text, re.I)):
        return False
    message = Message(text=text, about=trigger.name, trust=run.trust, run=run.id)
    if is_reminder and OWNER in trigger.heading.deliver:
        fired_reminders.note(host.marks, run.id, trigger.name, host.clock())
        buttons = reminder_wording.build_buttons(host.wording(), run.id)
        # In Markdown, a stranger's text could hide where a link leads.
        message = message.model_copy(update={"buttons": buttons, "verbatim": run.trust < Trust.MEDIUM})
    destinations = list(trigger.heading.deliver)
    if asked_in:
        destinations = [asked_in, *(name for name in destinations if name not in (OWNER, asked_in))]
    for destination in destinations:
        if is_file_destination(destination):
            _append_to_file(host, trigger, run, destination, text)
        elif destination != NOWHERE:
            chats = host.messages.chats()
            is_chat = destination in chats or (destination == OWNER and bool(chats))
            sent = with_outbox_files(host.layout, run, message, host.recorder().secrets) if is_chat else message
            host.messages.post(destination, run.id, sent, host.clock())
    last_delivery.note_delivered(host.marks, trigger.name, run.id)
    return True


def _append_to_file(host: TriggerHost, trigger: Trigger, run: Run, destination: str, text: str) -> None:
    """Append a section as the run's own change, so that it gets a trust label and undo takes it back."""
    path = real(trigger.folder / expand_home(destination))
    section = f"## {trigger.name}, {host.settings().local(run.updated):%Y-%m-%d %H:%M}\n\n{text}\n"
    with host.leases.hold(run.id):
        old = safe_open.read(path) if path.exists() else None
        old_text = "\n".join(lines_of(old)).rstrip()
        new = encode_like(old, f"{old_text}\n\n{section}".lstrip("\n"))
        recorder = host.recorder().load(run.id)
        host.staged_commit.deliver(
            recorder, f"deliver {destination}", {path: new}, min(run.trust, host.layout.trust(path))
        )
