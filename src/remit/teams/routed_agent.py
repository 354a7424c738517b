"""Run an agent whose work can go to another: by the router before it starts, or by a switch when it stalls."""

import re

from remit.core import events as ev
from remit.core.agent import Signal
from remit.core.contract import ContractSpec, Inheritance
from remit.core.events import Failure, Status
from remit.core.run import STUCK_BREAKERS
from remit.core.view import PromptPart
from remit.engine.children.child_contract import build_contract
from remit.engine.children.spawn import run_child
from remit.engine.loop import agent_loop
from remit.engine.run_context import RunContext
from remit.engine.stop import DONE, failed, time_limit
from remit.teams import flows
from remit.teams.router import route
from remit.teams.run_team import earlier_turns, record_result
from remit.teams.team_run import require_success


def may_be_rerouted(context: RunContext) -> bool:
    """Return whether the run needs `run_routed_agent`, and not only the agent loop."""
    return bool(context.run.contract.routed or context.agent.profile.switch or "switch" in context.run.routes)


async def run_routed_agent(context: RunContext) -> ev.Stopped:
    """Ask the router who should do the work, run the agent loop, and switch to another agent on a signal."""
    run = context.run
    if run.conclusion is not None:
        return DONE
    has_begun = run.has_context or run.conclusions
    if run.contract.routed and run.grant.depth and not has_begun:
        routed = await route(context, "", run.contract.intent)
        if routed.route == "refusal":
            return failed(Failure.REFUSED, f"The router refuses it: {routed.why}")
        if routed.agent:
            return await _hand_over(context, routed, "routed", earlier_turns(context), inherit=None)
    if "switch" not in run.routes:
        stop = await agent_loop(context)
        signal = _read_signal(stop, run.final_text)
        agent = context.switches.get(signal) if signal else None
        if not agent:
            return stop
        why = f"it is {signal}: {stop.reason or run.final_text[:300]}"
        context.recorder.record(ev.Routed(slot="switch", route="switch", agent=agent, by="runtime", why=why))
    if run.switched:  # a check has sent the result back
        return await agent_loop(context)
    return await _hand_over(context, run.routes["switch"], "switch", [], inherit=(Inheritance(),))


def _read_signal(stop: ev.Stopped, last_words: str) -> Signal | None:
    """Return the sign in how the loop stopped that another agent might do better."""
    if stop.status is Status.DONE:
        return "unsure" if re.match(r"\W*UNSURE\W*:", last_words) else None
    if stop.breaker in STUCK_BREAKERS:
        return "stuck"
    if stop.breaker == "full":
        return "full"
    return None


async def _hand_over(
    context: RunContext,
    routed: ev.Routed,
    slot: str,
    inputs: list[PromptPart],
    inherit: tuple[Inheritance, ...] | None,
) -> ev.Stopped:
    """Give the whole request to a child, and make its answer this run's."""
    contract, agent = context.run.contract, routed.agent or ""
    spec = ContractSpec(output_schema=contract.output_schema, inherit=inherit)
    async with time_limit(context.run):
        returned = await run_child(
            context,
            slot,
            lambda: build_contract(context, agent, contract.intent, spec, inputs=[*inputs, *contract.inputs]),
            why=routed.why,
        )
    return record_result(context, flows.answer_as_input(require_success(returned, agent)))
