"""Run an agent that lives elsewhere. Sending to it is a tool call like any other, and its answer is checked here."""

from typing import Any

from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.errors import ToolError
from remit.core.events import Failure
from remit.core.json_output import as_text
from remit.core.run import Run
from remit.core.tool import REMOTE_TOOL_PREFIX, Effect, Output, Tool, parameters
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.engine.calls.dispatch import make_inner_call
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.engine.recorder import id_for
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, failed, time_limit
from remit.guard import addresses, grants
from remit.integrations import a2a_client
from remit.store.config import interpolation
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout
from remit.store.journal.key_value import KeyValueStore


def remote_tool(agent: Agent, level: Trust) -> Tool:
    """Make the tool that sends a task to the agent. `level` is the trust of its answers, not of the request."""

    @engine_tool
    async def send(arguments: dict[str, Any], call: CallContext) -> Output:
        return await _send(call.context, call.call, agent, level, arguments)

    schema = parameters(
        {"text": "string"}, {"documents": {"type": "object", "additionalProperties": {"type": "string"}}}
    )
    return Tool(
        f"{REMOTE_TOOL_PREFIX}{agent.name}", f"Send a task to {agent.profile.url or ''}.", schema, Effect.OUTWARD, send
    )


async def _send(context: RunContext, call_id: str, agent: Agent, level: Trust, arguments: dict[str, Any]) -> Output:
    run, url = context.run, agent.profile.url or ""
    if not grants.has_host(run.grant, addresses.host_of(url)):
        raise ToolError("This run was not granted that host.")
    announced_tasks: set[str] = set()

    def on_progress(state: a2a_client.RemoteTask) -> None:
        context.current_grant()
        if state.state == "AUTH_REQUIRED" and state.task not in announced_tasks:
            announced_tasks.add(state.task)
            context.listener(Notice(f"{agent.name} waits for its own owner."))

    store = KeyValueStore(context.recorder.journal)
    question_key = f"remote:{context.thread}:{agent.name}"
    repair_key = f"{question_key}:{run.id}"
    ids = store.get(question_key, {})  # what goes to an agent that has asked something answers it
    if run.nudges:  # a result that is sent back stays in its context
        ids = ids | store.get(repair_key, {})
    parts = [{"text": arguments["text"]}]
    parts += [{"text": text, "filename": name} for name, text in arguments.get("documents", {}).items()]
    message = {"messageId": id_for(run.id, call_id), "role": "ROLE_USER", "parts": parts, **ids}
    token = interpolation.require_set(interpolation.expand(agent.profile.token), f"The agent {agent.name}")
    try:
        store.set(question_key, None)
        reply = await a2a_client.ask(url, token, message, on_progress)
    except ToolError as error:
        return Output(str(error), ok=False, trust=level)

    if reply.state == "COMPLETED":
        store.set(repair_key, {"contextId": reply.context} if run.contract.repairs else None)
        return Output(reply.text, trust=level, sources=(url,), outside=True)
    if reply.state == "INPUT_REQUIRED":
        store.set(question_key, {"taskId": reply.task, "contextId": reply.context})
        text = prompt(context.layout, "asks-back", agent=agent.name, text=reply.text)
    else:
        text = f"{agent.name} ended as {reply.state.lower()}. {reply.text}".strip()
    return Output(text, ok=False, trust=level, sources=(url,))


async def run_remote_agent(context: RunContext) -> ev.Stopped:
    """Send the run's request to its remote agent, and record the reply as the run's answer."""
    run = context.run
    if run.conclusion is not None:
        return DONE
    if any(part.images for part in run.contract.inputs):
        return failed(Failure.INVALID, "A remote agent can be handed text, and no pictures.")
    arguments = _build_arguments(context.layout, run)
    async with time_limit(run):
        call_id = f"send{run.revivals}-{len(run.nudges)}"
        state = await make_inner_call(
            context, call_id, "runtime", f"{REMOTE_TOOL_PREFIX}{context.agent.name}", arguments
        )
    result = state.result
    assert result
    if result.outcome != "ok":
        failure = Failure.REFUSED if result.outcome == "refused" else Failure.REPORTED
        return failed(failure, result.text.removeprefix("Error: "))
    context.recorder.record(ev.Concluded(text=result.whole or result.text), sources=state.sources)
    return DONE


def _build_arguments(layout: Layout, run: Run) -> dict[str, Any]:
    """Return the request with its documents, or what a check said if the result has been sent back."""
    if run.nudges:
        return {"text": run.nudges[-1].text}
    contract = run.contract
    text = contract.intent
    if contract.output_schema is not None:
        text += "\n\n" + prompt(layout, "typed", schema=as_text(contract.output_schema))
    documents = {part.name: part.text for part in contract.inputs if part.name != "earlier writes"}
    return {"text": text, "documents": documents} if documents else {"text": text}
