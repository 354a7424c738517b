"""The work of a run that is one shell command which the owner typed. The model sees its result in the next turn."""

from remit.context.escaping import quoted
from remit.core import events as ev
from remit.core.view import PromptPart
from remit.engine.calls.dispatch import inner_call
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE

CALL = "command"


async def run_owners_command(context: RunContext) -> ev.Stopped:
    command = context.run.contract.command
    assert command
    attempt = await inner_call(context, CALL, "owner", command.name, command.arguments)
    assert attempt.result
    if not context.run.briefed:
        text = quoted(context.layout, "owner-ran", command.arguments["command"][:200], attempt.result.text)
        piece = PromptPart(
            layer="working", name=f"output {context.run.id}", text=text, why="the owner ran it", trust=attempt.trust
        )
        context.recorder.record(ev.ContextAdded(pieces=(piece,)), trust=attempt.trust)
    return DONE
