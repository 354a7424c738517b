"""Try the servers that the settings name, and read the triggers."""

from collections.abc import AsyncIterator, Callable
from datetime import timedelta
from functools import partial

from remit.core.errors import RemitError, ToolError
from remit.core.formatting import counted
from remit.core.service_address import LEASE
from remit.core.threads import in_thread
from remit.runtime.runner import Runner
from remit.store.config.settings import Mail
from remit.triggers.definitions import TriggerCache


def _imap(mail: Mail) -> str:
    from remit.integrations.mail import imap

    return f"the inbox has {imap.search(mail, imap.INBOX, 1)[1]:,} mails"


def _smtp(mail: Mail) -> str:
    from remit.integrations.mail import smtp

    with smtp.opened(mail):
        return "the server for sending answers; nothing was sent"


async def tried(runtime: Runner) -> AsyncIterator[tuple[str, bool, str]]:
    """Each with its subject, whether it is in order, and what there is to say."""
    settings, now = runtime.settings, runtime.settings.local(runtime.clock())

    def calendar(name: str) -> str:
        from remit.integrations.calendar.sources import agenda

        found, problems = agenda({name: settings.calendars[name]}, runtime.layout.root, now, now + timedelta(30))
        if problems:
            raise ToolError(problems[0])
        return f"{name} has {len(found):,} events in the next 30 days"

    trials: list[tuple[str, Callable[[], str]]] = [("calendar", partial(calendar, each)) for each in settings.calendars]
    if mail := settings.mail:
        trials += [("mail", partial(each, mail)) for each, url in ((_imap, mail.imap), (_smtp, mail.smtp)) if url]
    for subject, trial in trials:
        try:
            yield subject, True, await in_thread(trial)
        except RemitError as error:
            yield subject, False, str(error)
    if runtime.handover and settings.cluster.temporal:
        try:
            await runtime.handover.client()
            workers = len(runtime.handover.workers())
            yield "cluster", bool(workers), f"both servers answer, with {counted(workers, 'worker')}"
        except RemitError as error:
            yield "cluster", False, str(error)
    own = [each for each in TriggerCache(runtime.layout).all(settings).values() if not each.shipped]
    for trigger in (each for each in own if each.problem):
        yield "triggers", False, str(trigger.problem)
    if own or settings.telegram:
        yield "service", True, "it is running" if runtime.leases.held(LEASE) else "not running, so nothing fires"
