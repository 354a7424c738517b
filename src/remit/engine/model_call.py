"""Call the model once, and record its reply."""

import asyncio
import json
import re
from dataclasses import replace

from remit.core import events as ev
from remit.core.errors import DeclinedError
from remit.core.model import Reply, Usage
from remit.core.updates import Delta, Notice, Update
from remit.core.view import Call, View, estimate_tokens
from remit.engine.recorder import new_id
from remit.engine.run_context import Drive
from remit.engine.spending import paid_reply
from remit.store.definitions.artifacts import prompt


async def step(drive: Drive, view: View) -> None:
    streamed: list[str] = []
    if (schema := drive.run.contract.output_schema) is not None:
        view = replace(view, answer_schema=schema)

    def listener(update: Update) -> None:
        if isinstance(update, Delta):
            streamed.append(update.text)
        elif isinstance(update, Notice) and update.restart:
            streamed.clear()
        drive.listener(update)

    try:
        reply = await paid_reply(drive, drive.model, view, listener)
    except DeclinedError:
        drive.recorder.record(ev.Declined(note=prompt(drive.layout, "declined")))
        raise
    except asyncio.CancelledError:
        if (text := "".join(streamed)).strip():  # the owner has seen it, and may steer by it
            usage = Usage(input_tokens=view.tokens, output_tokens=estimate_tokens(text))
            usage = usage.model_copy(update={"cost_usd": drive.model.cost(usage)})
            partial = ev.Replied(model=drive.run.model, view=view.hash, usage=usage, text=text, interrupted=True)
            drive.recorder.record(partial)
        raise
    drive.recorder.record(_replied(drive, reply, view))


def _replied(drive: Drive, reply: Reply, view: View) -> ev.Replied:
    """Some servers give calls no id, or the same one each time."""
    drive.recorder.secrets.note_typed([reply.text, *(call.arguments for call in reply.calls)])
    calls: dict[str, Call] = {}
    for call in reply.calls:
        usable = re.fullmatch(r"[\w-]{1,200}", call.id, re.A) and call.id not in drive.recorder.conversation.call_ids
        call = call if usable and call.id not in calls else call.model_copy(update={"id": new_id()[:9]})
        written = json.dumps(call.arguments)
        if drive.recorder.secrets.known_spans(written) or drive.recorder.secrets.mask_all(written) != written:
            masked = drive.recorder.secrets.mask(written)
            call = Call(id=call.id, name=call.name, unparsed=masked)  # once masked it would be another call
        calls[call.id] = call
    return ev.Replied(
        model=reply.model,
        view=view.hash,
        estimate=view.tokens,
        usage=reply.usage,
        truncated=reply.truncated,
        text=reply.text,
        calls=tuple(calls.values()),
        native=reply.native,
    )
