"""Ask a model something on the side, in a fresh context and at the run's expense."""

from typing import Any

from remit.core import events as ev
from remit.core.errors import ModelError
from remit.core.truncate import ends
from remit.core.updates import Delta, Update
from remit.core.view import Message, View
from remit.engine.run_context import Drive
from remit.engine.spending import paid_reply
from remit.store.definitions import agents


async def consult(drive: Drive, agent: str, text: str, steering: str = "", schema: dict[str, Any] | None = None) -> str:
    """The agent's file names the tier, and with `steering` is the system text. It has no tools.

    Raises ModelError.
    """

    def listener(update: Update) -> None:
        if not isinstance(update, Delta):
            drive.listener(update)

    file = agents.named(drive.layout, drive.folder, agent)
    if revocation := drive.authority.revocation([("", file.name), *drive.lineage]):
        drive.granted()
        raise ModelError(f"The {file.name} cannot be asked: {revocation}.")
    model = drive.model_for(file, drive.rung)
    room = 2 * await model.window(listener)  # bytes: about half of it
    text = ends(drive.recorder.secrets.mask(text), room // 2, room // 2)
    view = View(f"{file.body}\n\n{steering}".strip(), (), (Message("user", text),), answer_schema=schema)
    drive.granted()
    reply = await paid_reply(drive, model, view, listener)
    drive.recorder.record(ev.Consulted(purpose=agent, model=reply.model, usage=reply.usage))
    return reply.text.strip()
