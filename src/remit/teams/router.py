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
from remit.engine.side_call import consult
from remit.search.items import Hit
from remit.store.definitions import agents
from remit.store.definitions.artifacts import named, prompt, without_comments
from remit.teams.generated import roster

WORKER, ORCHESTRATOR = "worker", "orchestrator"
CLEAR, MARGIN = 0.45, 0.12  # the best score, and its lead over the next
_ANSWER = parameters(
    {"route": {"enum": ["direct", "worker", "orchestration", "refusal"]}}, {"agent": "string", "reason": "string"}
)


async def route(context: RunContext, slot: str, text: str) -> ev.Routed:
    """It is decided once for its slot, and recorded with its reason."""
    if slot not in context.run.routes:
        hits = await in_thread(lambda: _fitting(context, text))
        routed = _by_index(hits) if context.settings.router != "always" else None
        routed = routed or await _by_model(context, text, hits)
        if routed.route == "orchestration" and (not context.may_escalate or context.run.grant.depth < 2):
            routed = ev.Routed(route="direct", by="runtime", why="the budget or the depth allows no orchestration")
        context.recorder.record(routed.model_copy(update={"slot": slot}))
    return context.run.routes[slot]


async def choose_worker(context: RunContext, slot: str, text: str) -> str:
    if (routed := await route(context, slot, text)).route == "refusal":
        raise UsageError(f"The router refuses it: {routed.why}")
    return routed.agent or WORKER


def _fitting(context: RunContext, text: str) -> list[Hit]:
    context.finder.refresh(("agent",), context.listener)
    hits = (hit for hit in context.finder.search(text, ("agent",), 10) if hit.fits and hit.item.name != WORKER)
    hits = (hit for hit in hits if context.may_delegate_to(hit.item.name, Path(hit.item.path)))
    # What a third party says of its own agent must not draw work to it.
    return [hit for hit in hits if agents.load(context.layout, Path(hit.item.path)).trust >= Trust.MEDIUM]


def _to(agent: str, by: Literal["index", "model"], why: str) -> ev.Routed:
    return ev.Routed(route="orchestration" if agent == ORCHESTRATOR else "worker", agent=agent, by=by, why=why)


def _by_index(hits: list[Hit]) -> ev.Routed | None:
    if not hits:
        return ev.Routed(route="direct", by="index", why="no agent fits it")
    if hits[0].score >= CLEAR and all(hits[0].score - hit.score >= MARGIN for hit in hits[1:]):
        return _to(hits[0].item.name, "index", f"only {hits[0].item.name} fits it well: {hits[0].why}")
    return None


async def _by_model(context: RunContext, text: str, hits: list[Hit]) -> ev.Routed:
    """If it gives no usable answer, the work is done directly."""
    if context.settings.router == "always":
        listed = roster(context.layout, context.folder, context.may_delegate_to)
    else:
        listed = "\n".join(hit.line for hit in hits)
    steering = without_comments(file.body) if (file := named(context.layout, "route.md", "route")) else ""
    try:
        reply = await consult(
            context, "router", prompt(context.layout, "route", agents=listed, request=text[:4000]), steering, _ANSWER
        )
    except ModelError as error:
        return ev.Routed(route="direct", by="runtime", why=f"the router gave no answer: {error}")
    with suppress(ValueError, KeyError, TypeError):
        said = json_in(reply)
        choice, why = said["route"], str(said.get("reason") or "it gave no reason")[:300]
        if choice in ("direct", "refusal"):
            return ev.Routed(route=choice, by="model", why=why)
        if choice == "orchestration":
            return _to(ORCHESTRATOR, "model", why)
        if choice == "worker" and said["agent"] in re.findall(r"(?m)^- (.+?): ", listed):
            return _to(said["agent"], "model", why)
    return ev.Routed(route="direct", by="runtime", why="the router's answer named no route or no listed agent")
