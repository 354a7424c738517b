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
from remit.engine.recorder import Recorder, new_id
from remit.engine.run_context import RunContext
from remit.engine.spending import paid_reply
from remit.store.definitions.artifacts import prompt


async def call_model(context: RunContext, view: View) -> None:
    """Send the view to the model, and record the reply. If it is cancelled, record what has been streamed."""
    schema = context.run.contract.output_schema
    if schema is not None:
        view = replace(view, answer_schema=schema)
    streamed: list[str] = []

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
        _record_partial_reply(context, view, "".join(streamed))
        raise
    _record_reply(context.recorder, view, reply)


def _record_partial_reply(context: RunContext, view: View, text: str) -> None:
    """Keep the text of an interrupted reply, since the owner has seen it and may steer by it."""
    if not text.strip():
        return
    usage = Usage(input_tokens=view.tokens, output_tokens=estimate_tokens(text))
    usage = usage.model_copy(update={"cost_usd": context.model.cost(usage)})
    context.recorder.record(
        ev.Replied(model=context.run.model, view=view.hash, usage=usage, text=text, interrupted=True)
    )


def _record_reply(recorder: Recorder, view: View, reply: Reply) -> None:
    recorder.secrets.note_typed([reply.text, *(call.arguments for call in reply.calls)])
    replied = ev.Replied(
        model=reply.model,
        view=view.hash,
        estimate=view.tokens,
        usage=reply.usage,
        truncated=reply.truncated,
        text=reply.text,
        calls=_sanitise_calls(recorder, reply),
        native=reply.native,
    )
    recorder.record(replied)


def _sanitise_calls(recorder: Recorder, reply: Reply) -> tuple[Call, ...]:
    """Give every call an id of its own, and disarm those whose arguments hold a secret."""
    secrets = recorder.secrets
    calls: dict[str, Call] = {}
    for call in reply.calls:
        # Some servers give calls no id, or the same one each time.
        is_taken = call.id in recorder.conversation.call_ids or call.id in calls
        if is_taken or not re.fullmatch(r"[\w-]{1,200}", call.id, re.A):
            call = call.model_copy(update={"id": new_id()[:9]})
        arguments = json.dumps(call.arguments)
        if secrets.known_spans(arguments) or secrets.mask_all(arguments) != arguments:
            # Once masked it would be another call, so it is left unparsed and never runs.
            call = Call(id=call.id, name=call.name, unparsed=secrets.mask(arguments))
        calls[call.id] = call
    return tuple(calls.values())
