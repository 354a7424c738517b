"""The work of any run: a team's flow, or one agent's loop with the router before it and a switch of pattern after."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.agent import Signal
from remit.core.contract import ContractSpec, Inheritance, Team
from remit.core.events import Failure, Status
from remit.core.run import GOING_NOWHERE
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.children.child_contract import drawn
from remit.engine.children.spawn import child
from remit.engine.loop import agent_loop
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, Stop, failed, in_time
from remit.teams import filters, flows
from remit.teams.mediation import mediate
from remit.teams.review import review
from remit.teams.router import route
from remit.teams.team_run import TeamRun, needed

FLOWS: dict[str, Callable[[TeamRun], Awaitable[PromptPart]]] = {
    "sequence": flows.sequence,
    "parallel": flows.parallel,
    "branch": flows.branch,
    "loop": flows.loop,
    "review": review,
    "mediate": mediate,
}


async def conduct(context: RunContext) -> ev.Stopped:
    run = context.run
    if run.conclusion is not None:
        return DONE
    if team := context.agent.team:
        async with in_time(run):
            return await _as_team(context, team)
    if run.contract.routed and run.grant.depth and not (run.briefed or run.conclusions):
        if (routed := await route(context, "", run.contract.intent)).route == "refusal":
            return failed(Failure.REFUSED, f"The router refuses it: {routed.why}")
        if routed.agent:
            return await _hand_over(context, routed, "routed", _earlier_turns(context), ())
    if "switch" not in run.routes:
        stop = await agent_loop(context)
        if not (signal := _signal(context, stop)) or not (agent := context.switches.get(signal)):
            return stop
        why = f"it is {signal}: {stop.reason or run.last_words[:300]}"
        context.recorder.record(ev.Routed(slot="switch", route="switch", agent=agent, by="runtime", why=why))
    if run.switched:  # a check has sent the result back
        return await agent_loop(context)
    return await _hand_over(context, run.routes["switch"], "switch", [], (Inheritance(),))


def _signal(context: RunContext, stop: ev.Stopped) -> Signal | None:
    if stop.status is Status.DONE:
        return "unsure" if re.match(r"\W*UNSURE\W*:", context.run.last_words) else None
    return "stuck" if stop.breaker in GOING_NOWHERE else "full" if stop.breaker == "full" else None


def _earlier_turns(context: RunContext) -> list[PromptPart]:
    """What was said, without the calls: it costs no model call, and a request often leans on it."""
    said = [
        entry
        for entry in context.recorder.view_builder.entries
        if entry.run != context.run.id and not (entry.message.answers or entry.message.calls)
    ][-8:]
    text = transcript([replace(entry, pieces=()) for entry in said], 1500)
    trust = min([Trust.HIGH, *(entry.trust for entry in said)])
    return [
        PromptPart(layer="working", name="conversation so far", text=text, why="it is inherited", trust=trust)
    ] * bool(text)


def _conclude(context: RunContext, result: PromptPart) -> ev.Stopped:
    context.recorder.record(
        ev.Concluded(text=result.text), trust=min(result.trust, context.run.trust), sources=result.cites
    )
    return DONE


async def _hand_over(
    context: RunContext, routed: ev.Routed, slot: str, given: list[PromptPart], inherit: tuple[Inheritance, ...]
) -> ev.Stopped:
    contract, agent = context.run.contract, routed.agent or ""
    terms = ContractSpec(output_schema=contract.output_schema, inherit=inherit or None)
    async with in_time(context.run):
        returned = await child(
            context,
            slot,
            lambda: drawn(context, agent, contract.intent, terms, inputs=[*given, *contract.inputs]),
            why=routed.why,
        )
    return _conclude(context, flows.answer_of(needed(returned, agent)))


async def _as_team(context: RunContext, team: Team) -> ev.Stopped:
    run, front = context.run, team.facade
    request = PromptPart(layer="working", name="request", text=run.contract.intent, why="", trust=run.contract.trust)
    inputs = (*_earlier_turns(context), *run.contract.inputs)
    if front:
        request = await filters.filtered(context, front, "inbound", request)
        inputs = tuple(
            each.model_copy(update={"text": filters.redacted(front, "inbound", each.text)}) for each in inputs
        )
    crew = TeamRun(context, team, request.text, inputs, floor=request.trust)
    try:
        result = await FLOWS[team.flow](crew)
        author = team.roles[-2 if team.flow == "review" else -1]
        for number, nudge in enumerate(run.nudges, 1):  # each is a check or a hook that sent the team's result back
            note = filters.redacted(front, "inbound", nudge.text) if front else nudge.text
            result = flows.answer_of(
                await crew.member(f"repair {number}", author, result, note=note, more=[crew.typed])
            )
    except Stop as stop:
        if front and stop.stopped.status is not Status.WAITING:
            stop.stopped = stop.stopped.model_copy(update={"reason": filters.reason_for(front, stop.stopped.reason)})
        raise
    return _conclude(
        context, await filters.filtered(context, front, "outbound", result, len(run.nudges)) if front else result
    )
