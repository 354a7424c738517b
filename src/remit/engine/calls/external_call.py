"""The work of a run that is one call of another program's."""

from remit.core import events as ev
from remit.core.events import Failure
from remit.core.threads import in_thread
from remit.engine.calls.dispatch import inner_call
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, failed, time_limit

CALL = "call"
WINDOW = 200_000  # the caller's is not known, and its own model is what reads the result


async def run_external_call(context: RunContext) -> ev.Stopped:
    call, context.window = context.run.contract.call, WINDOW
    assert call
    async with time_limit(context.run):
        if call.name in ("find", "use") and call.arguments.get("among") != "memory":
            await context.toolbox.servers.discover(context.listener)
        if call.name == "use":
            await in_thread(lambda: context.finder.refresh(("skill",), context.listener))
        attempt = await inner_call(context, CALL, "caller", call.name, call.arguments)
    result = attempt.result
    assert result
    if result.outcome != "ok":
        return failed(Failure.REFUSED if result.outcome == "refused" else Failure.REPORTED, result.text)
    context.recorder.record(ev.Concluded(text=result.text), sources=attempt.sources)
    return DONE
