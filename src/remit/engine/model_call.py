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
from remit.engine.run_context import RunContext
from remit.engine.spending import paid_reply
from remit.store.definitions.artifacts import prompt


async def call_model(context: RunContext, view: View) -> None:
    streamed: list[str] = []
    if (schema := context.run.contract.output_schema) is not None:
        view = replace(view, answer_schema=schema)

    def listener(update: Update) -> None:
        if isinstance(update, Delta):
            streamed.append(update.text)
        elif isinstance(update, Notice) and update.restart:
            streamed.clear()
        context.listener(update)

    try:
        reply = await paid_reply(context, context.model, view, listener)
    except DeclinedError:
        context.recorder.record(ev.Declined(note=prompt(context.layout, "declined")))
        raise
    except asyncio.CancelledError:
        if (text := "".join(streamed)).strip():  # the owner has seen it, and may steer by it
            usage = Usage(input_tokens=view.tokens, output_tokens=estimate_tokens(text))
            usage = usage.model_copy(update={"cost_usd": context.model.cost(usage)})
            partial = ev.Replied(model=context.run.model, view=view.hash, usage=usage, text=text, interrupted=True)
            context.recorder.record(partial)
        raise
    context.recorder.record(_replied(context, reply, view))


def _replied(context: RunContext, reply: Reply, view: View) -> ev.Replied:
    """Some servers give calls no id, or the same one each time."""
    context.recorder.secrets.note_typed([reply.text, *(call.arguments for call in reply.calls)])
    calls: dict[str, Call] = {}
    for call in reply.calls:
        usable = re.fullmatch(r"[\w-]{1,200}", call.id, re.A) and call.id not in context.recorder.conversation.call_ids
        call = call if usable and call.id not in calls else call.model_copy(update={"id": new_id()[:9]})
        written = json.dumps(call.arguments)
        if context.recorder.secrets.known_spans(written) or context.recorder.secrets.mask_all(written) != written:
            masked = context.recorder.secrets.mask(written)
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
