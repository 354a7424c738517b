"""Ask a model something on the side, in a fresh context and at the run's expense."""

from typing import Any

from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.truncate import ends
from remit.core.updates import Delta, Update
from remit.core.view import Message, View
from remit.engine.run_context import RunContext
from remit.engine.spending import paid_reply
from remit.store.definitions import agents


async def consult(
    context: RunContext, agent: str, text: str, steering: str = "", schema: dict[str, Any] | None = None
) -> str:
    """The agent's file names the tier, and with `steering` is the system text. It has no tools.

    Raises ModelError.
    """

    def listener(update: Update) -> None:
        if not isinstance(update, Delta):
            context.listener(update)

    file = agents.named(context.layout, context.folder, agent)
    if revocation := context.services.authority.revocation([("", file.name), *context.lineage]):
        context.granted()
        raise ModelError(f"The {file.name} cannot be asked: {revocation}.")
    model = context.host.choose_model(file, context.rung)
    room = 2 * await model.window(listener)  # bytes: about half of it
    text = ends(context.recorder.secrets.mask(text), room // 2, room // 2)
    view = View(f"{file.body}\n\n{steering}".strip(), (), (Message("user", text),), answer_schema=schema)
    context.granted()
    reply = await paid_reply(context, model, view, listener)
    context.recorder.record(ev.SideCallMade(purpose=agent, model=reply.model, usage=reply.usage))
    return reply.text.strip()
