"""The work of a run that is one tool call from another program, such as an MCP client."""

from remit.core import events as ev
from remit.core.events import Failure
from remit.core.threads import in_thread
from remit.engine.calls.dispatch import make_inner_call
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, failed, time_limit

EXTERNAL_CALL_ID = "call"  # the id of that call
WINDOW = 200_000  # the caller's is not known, and its own model is what reads the result


async def run_external_call(context: RunContext) -> ev.Stopped:
    """Make the contract's call, and record its result as the run's answer."""
    call = context.run.contract.call
    assert call
    context.window = WINDOW
    async with time_limit(context.run):
        if call.name in ("find", "use") and call.arguments.get("among") != "memory":
            await context.toolbox.servers.discover(context.listener)
        if call.name == "use":
            await in_thread(lambda: context.searcher.refresh(("skill",), context.listener))
        state = await make_inner_call(context, EXTERNAL_CALL_ID, "caller", call.name, call.arguments)
    result = state.result
    assert result
    if result.outcome != "ok":
        return failed(Failure.REFUSED if result.outcome == "refused" else Failure.REPORTED, result.text)
    context.recorder.record(ev.Concluded(text=result.text), sources=state.sources)
    return DONE
