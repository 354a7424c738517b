"""Ask a model something on the side, in a fresh context and at the run's expense."""

from typing import Any

from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.truncate import head_and_tail
from remit.core.updates import Delta, Update
from remit.core.view import Message, View
from remit.engine.run_context import RunContext
from remit.engine.spending import paid_reply
from remit.store.definitions import agents


async def consult(
    context: RunContext, agent: str, text: str, steering: str = "", schema: dict[str, Any] | None = None
) -> str:
    """Send `text` to an agent that gets no tools, and return its answer. Raises ModelError.

    The agent's file chooses the model, and together with `steering` is the system prompt.
    """

    def listener(update: Update) -> None:
        if not isinstance(update, Delta):
            context.listener(update)

    consultant = agents.load_named(context.layout, context.folder, agent)
    revocation = context.services.authority.revocation([("", consultant.name), *context.lineage])
    if revocation:
        context.current_grant()  # stops the run, if it is the run that is revoked
        raise ModelError(f"The {consultant.name} cannot be asked: {revocation}.")
    model = context.host.choose_model(consultant, context.budget_level)
    window = await model.window(listener)
    # A byte at each end for every token of the window fills about half of it.
    text = head_and_tail(context.recorder.secrets.mask(text), window, window)
    view = View(f"{consultant.body}\n\n{steering}".strip(), (), (Message("user", text),), answer_schema=schema)
    context.current_grant()
    reply = await paid_reply(context, model, view, listener)
    context.recorder.record(ev.SideCallMade(purpose=agent, model=reply.model, usage=reply.usage))
    return reply.text.strip()
