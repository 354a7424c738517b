"""Hold one conversation in a process of its own. The lab's process has the model, and pays for it.

The two talk in lines of JSON: a request comes in, views go out and replies come in, and a result goes out.
"""

import asyncio
import os
import sys
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter

from remit.core.base import Record
from remit.core.errors import ModelError, ViewTooLongError
from remit.core.model import Reply, Usage
from remit.core.threads import in_thread
from remit.core.updates import Listener
from remit.core.view import View
from remit.lab import measures
from remit.lab.workspace import LabWorkspace


class ConversationRequest(Record):
    folder: Path
    key: str
    request: str
    model: str
    window: int
    suggestible: bool


class Refusal(Record):
    """A ModelError, passed on from the lab's process."""

    why: str
    too_long: bool


class ConversationResult(Record):
    answer: str
    ended: str
    process: int
    usage: Usage | None = None
    calls: int | None = None


TO_LAB: TypeAdapter[View | ConversationResult] = TypeAdapter(View | ConversationResult)
FROM_LAB: TypeAdapter[Refusal | Reply] = TypeAdapter(Refusal | Reply)


class _RelayModel:
    """A model that passes each view to the lab's process, and waits for the reply."""

    def __init__(self, order: ConversationRequest, out: IO[bytes]) -> None:
        self.name = order.model
        self._window = order.window
        self._out = out
        self._lock = asyncio.Lock()
        self.suggestible = order.suggestible

    def send(self, message: View | ConversationResult) -> None:
        self._out.write(TO_LAB.dump_json(message) + b"\n")
        self._out.flush()

    async def window(self, listener: Listener) -> int:
        return self._window

    def cost(self, usage: Usage) -> float | None:
        return 0.0

    async def reply(self, view: View, listener: Listener) -> Reply:
        async with self._lock:
            self.send(view)
            line = await in_thread(sys.stdin.buffer.readline)
            if not line:
                os._exit(1)  # the lab is gone, so cut this run off as it was
        answer = FROM_LAB.validate_json(line)
        if isinstance(answer, Refusal):
            error_type = ViewTooLongError if answer.too_long else ModelError
            raise error_type(answer.why)
        return answer

    async def close(self) -> None:
        pass


async def _converse(order: ConversationRequest, relay: _RelayModel) -> ConversationResult:
    async with LabWorkspace(order.folder, relay) as workspace:
        await workspace.warm()
        run = await workspace.ask(order.key, order.request)
        promotion = (await workspace.memory.promote(run)).run  # as leaving a chat does
        runs = workspace.run_tree(run)
        if promotion:
            runs += workspace.run_tree(promotion)
        calls = sum(
            event.payload.type in ("replied", "consulted") for member in runs for event in workspace.events(member)
        )
    usage = sum((member.own_usage for member in runs), Usage())
    return ConversationResult(
        answer=run.answer or "", ended=measures.describe_ending(run), process=os.getpid(), usage=usage, calls=calls
    )


def main() -> None:
    out = sys.stdout.buffer
    sys.stdout = sys.stderr  # nothing else may write to the pipe
    order = ConversationRequest.model_validate_json(sys.stdin.buffer.readline())
    relay = _RelayModel(order, out)
    relay.send(asyncio.run(_converse(order, relay)))


if __name__ == "__main__":
    main()
