"""Choose who does a piece of work. The index decides when it can, and a small model when it cannot."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core.errors import ModelError, UsageError
from remit.core.json_output import json_in
from remit.core.threads import in_thread
from remit.core.tool import parameters
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.search.items import Hit
from remit.store.definitions import agents
from remit.store.definitions.artifacts import load_named, prompt, without_comments
from remit.teams.generated import list_agents

WORKER = "worker"
ORCHESTRATOR = "orchestrator"
CLEAR_SCORE = 0.45  # that the best hit needs for the index to decide
CLEAR_LEAD = 0.12  # and its lead over the next
_ANSWER = parameters(
    {"route": {"enum": ["direct", "worker", "orchestration", "refusal"]}}, {"agent": "string", "reason": "string"}
)


async def route(context: RunContext, slot: str, text: str) -> ev.Routed:
    """Decide who does the work, and record the choice with its reason. This happens once for each slot."""
    if slot in context.run.routes:
        return context.run.routes[slot]
    hits = await in_thread(lambda: _search_agents(context, text))
    routed = None if context.settings.router == "always" else _route_by_index(hits)
    if not routed:
        routed = await _route_by_model(context, text, hits)
    if routed.route == "orchestration" and (not context.may_escalate or context.run.grant.depth < 2):
        routed = ev.Routed(route="direct", by="runtime", why="the budget or the depth allows no orchestration")
    context.recorder.record(routed.model_copy(update={"slot": slot}))
    return context.run.routes[slot]


async def choose_worker(context: RunContext, slot: str, text: str) -> str:
    """Return the name of the agent for a task. Raises UsageError if the router refuses it."""
    routed = await route(context, slot, text)
    if routed.route == "refusal":
        raise UsageError(f"The router refuses it: {routed.why}")
    return routed.agent or WORKER


def _search_agents(context: RunContext, text: str) -> list[Hit]:
    context.searcher.refresh(("agent",), context.listener)
    hits = []
    for hit in context.searcher.search(text, ("agent",), 10):
        name, path = hit.item.name, Path(hit.item.path)
        if not hit.fits or name == WORKER or not context.may_delegate_to(name, path):
            continue
        # What a third party says of its own agent must not draw work to it.
        if agents.load(context.layout, path).trust >= Trust.MEDIUM:
            hits.append(hit)
    return hits


def _route_to(agent: str, by: Literal["index", "model"], why: str) -> ev.Routed:
    return ev.Routed(route="orchestration" if agent == ORCHESTRATOR else "worker", agent=agent, by=by, why=why)


def _route_by_index(hits: list[Hit]) -> ev.Routed | None:
    """Return the route if the search results leave no doubt."""
    if not hits:
        return ev.Routed(route="direct", by="index", why="no agent fits it")
    best, *others = hits
    if best.score >= CLEAR_SCORE and all(best.score - other.score >= CLEAR_LEAD for other in others):
        return _route_to(best.item.name, "index", f"only {best.item.name} fits it well: {best.why}")
    return None


async def _route_by_model(context: RunContext, text: str, hits: list[Hit]) -> ev.Routed:
    """Ask the router agent. If it gives no usable answer, the work is done directly."""
    if context.settings.router == "always":
        listing = list_agents(context.layout, context.folder, context.may_delegate_to)
    else:
        listing = "\n".join(hit.line for hit in hits)
    route_file = load_named(context.layout, "route.md", "route")
    steering = without_comments(route_file.body) if route_file else ""
    question = prompt(context.layout, "route", agents=listing, request=text[:4000])
    try:
        reply = await consult(context, "router", question, steering, _ANSWER)
    except ModelError as error:
        return ev.Routed(route="direct", by="runtime", why=f"the router gave no answer: {error}")
    with suppress(ValueError, KeyError, TypeError):
        answer = json_in(reply)
        choice = answer["route"]
        why = str(answer.get("reason") or "it gave no reason")[:300]
        if choice in ("direct", "refusal"):
            return ev.Routed(route=choice, by="model", why=why)
        if choice == "orchestration":
            return _route_to(ORCHESTRATOR, "model", why)
        if choice == "worker" and answer["agent"] in re.findall(r"(?m)^- (.+?): ", listing):
            return _route_to(answer["agent"], "model", why)
    return ev.Routed(route="direct", by="runtime", why="the router's answer named no route or no listed agent")
