"""Start a routine or scheduled task now, because the owner asks for it in a conversation."""

from remit.core import service_address
from remit.core.errors import ToolError
from remit.core.tool import Output
from remit.core.trust import Trust
from remit.store.definitions.artifacts import prompt
from remit.store.journal.firings import Firings
from remit.store.journal.outbox import TERMINAL, Outbox
from remit.triggers.agenda import Agenda
from remit.triggers.definitions import Trigger
from remit.triggers.runner import ASKED_IN

_BRIEFS = ("morning-brief", "end-of-day", "weekly-review")


def queue_firing(agenda: Agenda, trigger: Trigger) -> Output:
    """Queue one firing for the service. Only the owner's own turn can, so no trigger sets off another."""
    context = agenda.context
    name = trigger.name
    _require_allowed(agenda, trigger)
    journal = context.recorder.journal
    firings = Firings(journal)
    channel = context.run.contract.channel
    given = {ASKED_IN: channel if channel in Outbox(journal).chats() else TERMINAL}
    with firings.transaction():
        if firings.open(name):
            raise ToolError(f"{name} is running already, or waits for the owner's approval.")
        if not firings.add(name, f"asked by run {context.run.id}", agenda.now, given=given):
            raise ToolError(f"{name} has run once for this request already.")
    return Output(prompt(agenda.layout, "run-started", name=name), trust=Trust.HIGH)


def _require_allowed(agenda: Agenda, trigger: Trigger) -> None:
    context = agenda.context
    name = trigger.name
    spec = trigger.heading
    if not agenda.acts_for_owner or context.run.contract.kind:
        raise ToolError("Only the owner starts scheduled work early, in a conversation.")
    if context.run.trust < Trust.MEDIUM:
        raise ToolError(
            f"{name} was not started, since this conversation has read other people's text. "
            "Tell the owner to send /new and ask again."
        )
    if spec.script:
        raise ToolError(
            f"{name} is a script, which runs outside the sandbox, so only the owner starts it early: "
            f"`remit triggers run {name}`."
        )
    was_never_on = spec.paused and not spec.switched and agenda.is_paused(trigger)
    if was_never_on and not (trigger.shipped and spec.routine in _BRIEFS):
        raise ToolError(f"{name} has never been on. Use resume, and the owner is asked.")
    if not context.services.leases.held(service_address.LEASE):
        raise ToolError(
            f"{name} was not started, since no service is running. "
            f"The owner gets it now with `remit triggers run {name}`, and starts one with `remit setup service`."
        )
