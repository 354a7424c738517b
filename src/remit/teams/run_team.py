"""Run a team: filter the request, run the team's flow, repair what a check sends back, and filter the result."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from remit.context.transcript import transcript
from remit.core import events as ev
from remit.core.contract import Team
from remit.core.events import Status
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, Stop, time_limit
from remit.teams import filters, flows
from remit.teams.mediation import mediate
from remit.teams.review import review
from remit.teams.team_run import TeamRun

FLOWS: dict[str, Callable[[TeamRun], Awaitable[PromptPart]]] = {
    "sequence": flows.sequence,
    "parallel": flows.parallel,
    "branch": flows.branch,
    "loop": flows.loop,
    "review": review,
    "mediate": mediate,
}


async def run_team(context: RunContext, team: Team) -> ev.Stopped:
    """Do the work of a run whose agent is a team."""
    run, facade = context.run, team.facade
    if run.conclusion is not None:
        return DONE
    async with time_limit(run):
        team_run = await _start(context, team)
        try:
            result = await FLOWS[team.flow](team_run)
            result = await _repair(team_run, result)
        except Stop as stop:
            if facade and stop.stopped.status is not Status.WAITING:
                reason = filters.filter_reason(facade, stop.stopped.reason)
                stop.stopped = stop.stopped.model_copy(update={"reason": reason})
            raise
        if facade:
            result = await filters.apply_filter(context, facade, "outbound", result, len(run.nudges))
        return record_result(context, result)


async def _start(context: RunContext, team: Team) -> TeamRun:
    """Gather the request and its inputs, and pass them through the team's facade if it has one."""
    contract, facade = context.run.contract, team.facade
    request = PromptPart(layer="working", name="request", text=contract.intent, why="", trust=contract.trust)
    inputs = (*earlier_turns(context), *contract.inputs)
    if facade:
        request = await filters.apply_filter(context, facade, "inbound", request)
        inputs = tuple(
            part.model_copy(update={"text": filters.redact(facade, "inbound", part.text)}) for part in inputs
        )
    return TeamRun(context, team, request.text, inputs, request.trust)


async def _repair(team_run: TeamRun, result: PromptPart) -> PromptPart:
    """Have the result's author revise it, once for each time that a check or a hook has sent it back."""
    team = team_run.team
    author = team.roles[-2] if team.flow == "review" else team.roles[-1]
    for number, reminder in enumerate(team_run.context.run.nudges, 1):
        note = filters.redact(team.facade, "inbound", reminder.text) if team.facade else reminder.text
        returned = await team_run.run_member(
            f"repair {number}", author, result, note=note, specs=[team_run.result_spec]
        )
        result = flows.answer_as_input(returned)
    return result


def earlier_turns(context: RunContext) -> list[PromptPart]:
    """Return what was last said in the conversation, without the tool calls.

    A request often leans on it, and passing it on costs no model call.
    """
    messages = [
        entry
        for entry in context.recorder.view_builder.entries
        if entry.run != context.run.id and not (entry.message.answers or entry.message.calls)
    ]
    recent = messages[-8:]
    text = transcript([replace(entry, pieces=()) for entry in recent], 1500)
    if not text:
        return []
    trust = min([Trust.HIGH, *(entry.trust for entry in recent)])
    return [PromptPart(layer="working", name="conversation so far", text=text, why="it is inherited", trust=trust)]


def record_result(context: RunContext, result: PromptPart) -> ev.Stopped:
    """Record a child's result as this run's answer."""
    trust = min(result.trust, context.run.trust)
    context.recorder.record(ev.Concluded(text=result.text), trust=trust, sources=result.cites)
    return DONE
