"""Search for the skills, tools, agents and notes that fit a run's request."""

from dataclasses import replace
from pathlib import Path

from remit.context import tool_selection
from remit.context.builtin_offers import choose_shipped_skills
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.engine.tool_reranking import CONSIDERED, rerank
from remit.guard import grants
from remit.search.items import PARAGRAPHS, RECALLED, Hit, Kind

LIBRARY: tuple[Kind, ...] = ("skill", "tool")


async def search_for_request(context: RunContext) -> dict[Kind, list[Hit]]:
    """Refresh the index, and return the hits by kind. A run that has had its context already gets none."""
    await context.toolbox.servers.discover(context.listener)
    searcher, request, lens = context.searcher, context.run.contract.intent, context.settings.lens
    recalls_turns = context.settings.memory.conversations and not (context.parent or context.run.contract.upkeep)
    recalled_kinds = RECALLED if recalls_turns else PARAGRAPHS
    project = context.layout.project(context.folder)
    is_coding = project.has_code and not context.folder.is_relative_to(context.layout.root)

    def is_relevant(hit: Hit) -> bool:
        # A request about code shares words with many notes that have nothing to do with it.
        return hit.fits and (hit.is_close or not is_coding) and _may_recall(context, hit)

    def search() -> dict[Kind, list[Hit]]:
        if not context.host.is_index_fresh(context):
            searcher.refresh((*LIBRARY, *recalled_kinds), context.listener, thorough=False)
        if context.run.has_context:
            return {}
        skills = tool_selection.choose_candidates(searcher, request, "skill", lens.skills, context.may_offer)
        tools = tool_selection.choose_candidates(
            searcher, request, "tool", lens.tools, context.may_offer, is_coding=is_coding
        )
        notes = [hit for hit in searcher.search(request, recalled_kinds, 20) if is_relevant(hit)]
        if context.speaks_to_owner and lens.skills:
            skills += choose_shipped_skills(searcher, request, is_coding=is_coding)
        return {
            "skill": keep_permitted(context, skills),
            "tool": keep_permitted(context, tools),
            "agent": _search_owners_agents(context, request),
            "note": notes,
        }

    def is_from_another_project(hit: Hit) -> bool:
        # What was said about one project's tests or files would mislead in another.
        if not is_coding or hit.item.kind != "turn":
            return False
        started = context.recorder.journal.started(hit.item.name)
        return bool(started and not project.holds(Path(started.contract.folder)))

    hits_by_kind = await in_thread(search)
    return {kind: [hit for hit in hits if not is_from_another_project(hit)] for kind, hits in hits_by_kind.items()}


def _may_recall(context: RunContext, hit: Hit) -> bool:
    """Leave out a task that is an order to another run, and the last time that the same thing was asked."""
    item = hit.item
    if item.kind == "turn":
        is_request_before = hit.before and hit.before.name == item.name and hit.before.line == 1
        earlier_request = hit.before if hit.before and is_request_before else item
        if earlier_request.body.casefold().split() == context.run.contract.intent.casefold().split():
            return False  # it is being asked afresh
    else:
        path = Path(item.path)
        if path.is_relative_to(context.layout.root / "tasks") and path.parent.name != "results":
            return False
    return context.may_offer(item)


def _search_owners_agents(context: RunContext, request: str) -> list[Hit]:
    """Find up to two of the owner's own agents. The shipped ones are named in the description of `delegate`."""
    root = context.layout.root
    has_own_agents = (root / "agents").is_dir() or (root / "teams").is_dir()
    if not (has_own_agents and grants.allows_tool(context.run.grant, "delegate")):
        return []
    context.searcher.refresh(("agent",), context.listener)
    hits = [
        hit
        for hit in context.searcher.search(request, ("agent",), 6)
        if hit.fits and hit.item.name != context.agent.name and Path(hit.item.path).is_relative_to(root)
    ]
    return keep_permitted(context, hits)[:2]


def keep_permitted(context: RunContext, hits: list[Hit]) -> list[Hit]:
    """Keep the hits that the run may be shown. Content below MEDIUM never enters a view unasked."""
    kept = []
    for hit in hits:
        item = hit.item
        if not context.may_offer(item) or (item.kind != "tool" and context.trust_in(item) < Trust.MEDIUM):
            continue
        # The headings above a trusted paragraph may be among its file's untrusted lines.
        if item.kind in PARAGRAPHS and context.trust_of(Path(item.path)) < Trust.MEDIUM:
            hit = replace(hit, item=replace(item, summary=""))
        kept.append(hit)
    return kept


async def rerank_library(context: RunContext, kind: Kind, chosen: list[Hit]) -> list[Hit]:
    """Let the lens agent pick the skills or tools. If it gives no usable answer, the `chosen` ones stand."""
    request, lens = context.run.contract.intent, context.settings.lens
    limit = lens.skills if kind == "skill" else lens.tools
    if not limit or context.searcher.stock(kind).count <= tool_selection.SMALL:
        return chosen
    hits = keep_permitted(context, await in_thread(lambda: context.searcher.search(request, (kind,), CONSIDERED)))
    picked = await rerank(context, request, hits) if hits else None
    if picked is None:
        return chosen
    return [replace(hit, why="the lens agent picked it") for hit in picked[:limit]]
