"""One conversation, in a process of its own. The lab's process has the model, and pays for it.

They talk in lines of JSON: an order comes in, views go out and replies come in, and an outcome goes out.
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


class Order(Record):
    folder: Path
    key: str
    request: str
    model: str
    window: int
    suggestible: bool


class Refusal(Record):
    why: str
    too_long: bool


class Outcome(Record):
    answer: str
    ended: str
    process: int
    usage: Usage | None = None
    calls: int | None = None


UP: TypeAdapter[View | Outcome] = TypeAdapter(View | Outcome)
DOWN: TypeAdapter[Refusal | Reply] = TypeAdapter(Refusal | Reply)


class _Relay:
    def __init__(self, order: Order, out: IO[bytes]) -> None:
        self.name, self._window, self._out, self._turn = order.model, order.window, out, asyncio.Lock()
        self.suggestible = order.suggestible

    def send(self, message: View | Outcome) -> None:
        self._out.write(UP.dump_json(message) + b"\n")
        self._out.flush()

    async def window(self, listener: Listener) -> int:
        return self._window

    def cost(self, usage: Usage) -> float | None:
        return 0.0

    async def reply(self, view: View, listener: Listener) -> Reply:
        async with self._turn:
            self.send(view)
            if not (line := await in_thread(sys.stdin.buffer.readline)):
                os._exit(1)  # the lab is gone, so this run is cut off like it
        if isinstance(answer := DOWN.validate_json(line), Refusal):
            raise (ViewTooLongError if answer.too_long else ModelError)(answer.why)
        return answer

    async def close(self) -> None:
        pass


async def _converse(order: Order, relay: _Relay) -> Outcome:
    async with LabWorkspace(order.folder, relay) as arena:
        await arena.warm()
        run = await arena.ask(order.key, order.request)
        ending = (await arena.memory.promote(run)).run  # as leaving a chat does
        runs = [each for top in filter(None, (run, ending)) for each in arena.family(top)]
        calls = sum(e.payload.type in ("replied", "consulted") for each in runs for e in arena.events(each))
    usage = sum((each.own_usage for each in runs), Usage())
    return Outcome(answer=run.answer or "", ended=measures.ending(run), process=os.getpid(), usage=usage, calls=calls)


def main() -> None:
    out, sys.stdout = sys.stdout.buffer, sys.stderr
    relay = _Relay(order := Order.model_validate_json(sys.stdin.buffer.readline()), out)
    relay.send(asyncio.run(_converse(order, relay)))


if __name__ == "__main__":
    main()
