"""The work of an agent that runs elsewhere. Sending to it is a call like any other, and its answer is checked here."""

from typing import Any

from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.errors import ToolError
from remit.core.events import Failure
from remit.core.json_output import as_text
from remit.core.tool import REMOTE, Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.engine.calls.dispatch import inner_call
from remit.engine.calls.tool_context import CallContext
from remit.engine.recorder import id_for
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, failed, time_limit
from remit.guard import addresses, grants
from remit.integrations import a2a_client
from remit.store.config import interpolation
from remit.store.definitions.artifacts import prompt
from remit.store.journal.key_value import KeyValueStore


def remote_tool(agent: Agent, level: Trust) -> Tool:
    """`level` is what the agent has earned. It is that of its words, and not of the request that goes to it."""
    url = agent.profile.url or ""

    async def run(given: dict[str, Any], scope: ToolContext) -> Output:
        assert isinstance(scope, CallContext)
        context, told = scope.context, set[str]()
        if not grants.has_host(context.run.grant, addresses.host_of(url)):
            raise ToolError("This run was not granted that host.")
        marks, key = KeyValueStore(context.recorder.journal), f"remote:{context.thread}:{agent.name}"

        def meanwhile(state: a2a_client.Ended) -> None:
            context.granted()
            if state.state == "AUTH_REQUIRED" and state.task not in told:
                told.add(state.task)
                context.listener(Notice(f"{agent.name} waits for its own owner."))

        parts = [{"text": given["text"]}, *({"text": v, "filename": k} for k, v in given.get("documents", {}).items())]
        # What goes to an agent that has asked something answers it. A result that is sent back stays in its context.
        ids = marks.get(key, {}) | (marks.get(f"{key}:{context.run.id}", {}) if context.run.nudges else {})
        message = {"messageId": id_for(context.run.id, scope.call), "role": "ROLE_USER", "parts": parts, **ids}
        token = interpolation.needed(interpolation.expand(agent.profile.token), f"The agent {agent.name}")
        try:
            marks.set(key, None)
            ended = await a2a_client.ask(url, token, message, meanwhile)
        except ToolError as error:
            return Output(str(error), False, level)
        if ended.state == "COMPLETED":
            marks.set(f"{key}:{context.run.id}", {"contextId": ended.context} if context.run.contract.repairs else None)
            return Output(ended.text, trust=level, sources=(url,), outside=True)
        if ended.state == "INPUT_REQUIRED":
            marks.set(key, {"taskId": ended.task, "contextId": ended.context})
            return Output(prompt(context.layout, "asks-back", agent=agent.name, text=ended.text), False, level, (url,))
        return Output(f"{agent.name} ended as {ended.state.lower()}. {ended.text}".strip(), False, level, (url,))

    schema = parameters(
        {"text": "string"}, {"documents": {"type": "object", "additionalProperties": {"type": "string"}}}
    )
    return Tool(f"{REMOTE}{agent.name}", f"Send a task to {url}.", schema, Effect.OUTWARD, run)


async def run_remote_agent(context: RunContext) -> ev.Stopped:
    run, contract = context.run, context.run.contract
    if run.conclusion is not None:
        return DONE
    if any(piece.images for piece in contract.inputs):
        return failed(Failure.INVALID, "A remote agent can be handed text, and no pictures.")
    typed = (
        []
        if contract.output_schema is None
        else [prompt(context.layout, "typed", schema=as_text(contract.output_schema))]
    )
    text = run.nudges[-1].text if run.nudges else "\n\n".join([contract.intent, *typed])
    documents = {piece.name: piece.text for piece in contract.inputs if piece.name != "earlier writes"}
    arguments = {"text": text} | ({"documents": documents} if documents and not run.nudges else {})
    async with time_limit(run):
        call = f"send{run.revivals}-{len(run.nudges)}"
        attempt = await inner_call(context, call, "runtime", f"{REMOTE}{context.agent.name}", arguments)
    result = attempt.result
    assert result
    if result.outcome != "ok":
        failure = Failure.REFUSED if result.outcome == "refused" else Failure.REPORTED
        return failed(failure, result.text.removeprefix("Error: "))
    context.recorder.record(ev.Concluded(text=result.whole or result.text), sources=attempt.sources)
    return DONE
