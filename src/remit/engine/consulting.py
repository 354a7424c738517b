"""Ask a model something on the side, in a fresh context and at the run's expense."""

from remit.context.frame import agent_file
from remit.core import events as ev
from remit.core.clip import head
from remit.core.live import Delta, Update
from remit.core.view import Message, View
from remit.engine.drive import Drive
from remit.engine.spending import paid_reply
from remit.store.artifacts import without_comments


async def consult(drive: Drive, agent: str, text: str) -> str:
    """The agent's file is the system text, and names the tier. It has no tools. Raises ModelError."""

    def listener(update: Update) -> None:
        if not isinstance(update, Delta):
            drive.listener(update)

    file = agent_file(drive.layout, agent)
    model = drive.model_for(file, drive.rung)
    room = 2 * await model.window(listener)  # bytes: about half of it
    if len(text.encode(errors="replace")) > room:
        text = f"{head(text, room // 2)}\n[...]\n{head(text[::-1], room // 2)[::-1]}"
    view = View(without_comments(file.body), (), (Message("user", drive.recorder.secrets.mask(text)),))
    reply = await paid_reply(drive, model, view, listener)
    drive.recorder.record(ev.Consulted(purpose=agent, model=reply.model, usage=reply.usage))
    return reply.text.strip()
