"""The work of a run that is one shell command which the owner typed."""

from remit.context.escaping import quote_in_prompt
from remit.core import events as ev
from remit.core.view import PromptPart
from remit.engine.calls.dispatch import make_inner_call
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE

CALL = "command"  # the id of that call


async def run_owners_command(context: RunContext) -> ev.Stopped:
    """Run the contract's command, and add its output to what the model sees in the next turn."""
    command = context.run.contract.command
    assert command
    state = await make_inner_call(context, CALL, "owner", command.name, command.arguments)
    assert state.result
    if not context.run.has_context:
        text = quote_in_prompt(context.layout, "owner-ran", command.arguments["command"][:200], state.result.text)
        part = PromptPart(
            layer="working", name=f"output {context.run.id}", text=text, why="the owner ran it", trust=state.trust
        )
        context.recorder.record(ev.ContextAdded(pieces=(part,)), trust=state.trust)
    return DONE
