"""Bring a trigger's result to the places that it names."""

import re

from remit.core.run import Run
from remit.store.formats.merge import lines_of, rewritten
from remit.store.fs import safe_open
from remit.store.fs.files import at_home
from remit.store.fs.layout import real
from remit.store.journal.outbox import Message
from remit.triggers.definitions import NOWHERE, Trigger, is_file
from remit.triggers.host import Host


def deliver(host: Host, trigger: Trigger, run: Run) -> None:
    """Once for each place, however often it is asked."""
    if not (text := (run.answer or "").strip()) or re.fullmatch(r"\W*NOTHING\W*", text, re.I):
        return
    for place in trigger.heading.deliver:
        if is_file(place):
            _append(host, trigger, run, place, text)
        elif place != NOWHERE:
            host.messages.post(place, run.id, Message(text=text, about=trigger.name), host.clock())


def _append(host: Host, trigger: Trigger, run: Run, place: str, text: str) -> None:
    """As the run's own change, so it is labelled, and undo takes it back."""
    path, time = real(trigger.folder / at_home(place)), host.settings().local(run.updated)
    with host.leases.hold(run.id):
        old = safe_open.read(path) if path.exists() else None
        section = f"## {trigger.name}, {time:%Y-%m-%d %H:%M}\n\n{text}\n"
        new = rewritten(old, ("\n".join(lines_of(old)).rstrip() + f"\n\n{section}").lstrip("\n"))
        recorder = host.recorder().load(run.id)
        host.landing.deliver(recorder, f"deliver {place}", {path: new}, min(run.trust, host.layout.trust(path)))
