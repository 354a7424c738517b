"""The pages for skills, agents, tools and triggers, and for trying a request on the lens."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress

from remit.api.for_console.library_listing import LibraryEntry, SkillListing, agent_entry, list_evolutions, list_tools
from remit.api.for_console.workspace_files import split_front_matter
from remit.api.types import UseCount
from remit.core.errors import NotFoundError, RemitError
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route

USAGE_DAYS = 30
ROWS_PER_PAGE = 40


@route("GET /library")
async def show_skills(request: ConsoleRequest) -> Page:
    skills = SkillListing(request.workspace)
    return await _list_page(request, "skill", skills.names, lambda row: skills.load(skills.names[row]), skills.problems)


@route("GET /library/agents")
async def show_agents(request: ConsoleRequest) -> Page:
    agents = [agent_entry(listed) for listed in request.workspace.agents.all()]
    shipped = {agent.name for agent in agents if "shipped" in agent.tags}
    return await _list_page(request, "agent", [agent.name for agent in agents], lambda row: agents[row], [], shipped)


@route("GET /library/tools")
async def show_tools(request: ConsoleRequest) -> Page:
    tools, problems = await list_tools(request.workspace)
    return await _list_page(request, "tool", [tool.name for tool in tools], lambda row: tools[row], problems)


async def _list_page(
    request: ConsoleRequest,
    kind: str,
    names: Sequence[str],
    load_entry: Callable[[int], LibraryEntry],
    problems: list[str],
    shipped: Container[str] = (),
) -> Page:
    """List entries, the most used first. `load_entry` takes a position in `names`, and is called only for this page."""
    query = request.text("q").strip()
    start = request.number("from") or 0
    end = start + ROWS_PER_PAGE
    uses = await _count_uses(request, kind)

    def rank(row: int) -> tuple[int, bool, str]:
        name = names[row]
        return -uses.get(name, UseCount()).runs, name in shipped, name

    matching = sorted((row for row, name in enumerate(names) if query.casefold() in name.casefold()), key=rank)
    values = {
        "kind": kind,
        "rows": [load_entry(row) for row in matching[start:end]],
        "uses": uses,
        "problems": problems,
        "count": len(names),
        "days": USAGE_DAYS,
        "query": query,
        "later": end if len(matching) > end else None,
    }
    return Page("library", values)


async def _count_uses(request: ConsoleRequest, kind: str) -> dict[str, UseCount]:
    start = request.period_start(USAGE_DAYS)
    return await request.live_updates.query_index(lambda index: index.uses(kind, start))


@route("GET /library/lens")
async def show_lens(request: ConsoleRequest) -> Page:
    query = request.text("q").strip()
    hits_by_kind = await request.workspace.library.lens(query) if query else None
    return Page("lens", {"query": query, "hits_by_kind": hits_by_kind})


@route("GET /library/skills/{name}")
async def show_skill(request: ConsoleRequest, name: str) -> Page:
    skills = SkillListing(request.workspace)
    if name not in skills.names:
        raise NotFoundError("There is no such skill.")
    return await _entry_page(request, "skill", skills.load(name))


@route("GET /library/agents/{name}")
async def show_agent(request: ConsoleRequest, name: str) -> Page:
    for listed in request.workspace.agents.all():
        if listed.name == name:
            return await _entry_page(request, "agent", agent_entry(listed), listed.standing)
    raise NotFoundError("There is no such agent.")


async def _entry_page(request: ConsoleRequest, kind: str, entry: LibraryEntry, agent_trust: object = None) -> Page:
    assert entry.path  # only a tool has no file
    uses = await _count_uses(request, kind)
    file = parsed = history = None
    with suppress(RemitError):  # the entry's warnings say why
        file = request.files.open(entry.path)
        _, history = request.workspace.tending.history(entry.path)
        parsed = split_front_matter(file)
    values = {
        "kind": kind,
        "entry": entry,
        "use": uses.get(entry.name),
        "days": USAGE_DAYS,
        "opened": file,
        "parsed": parsed,
        "history": history,
        "evolutions": list_evolutions(request.workspace, kind, entry.name, 5),
        "agent_trust": agent_trust,
    }
    return Page("item", values)


@route("GET /library/triggers")
async def show_triggers(request: ConsoleRequest) -> Page:
    paused_last = sorted(request.workspace.triggers.all(), key=lambda status: status.paused)
    return Page("triggers", {"statuses": paused_last})


@route("GET /library/triggers/{name}")
async def show_trigger(request: ConsoleRequest, name: str) -> Page:
    triggers = request.workspace.triggers
    return Page("trigger", {"status": triggers.standing(name), "firings": triggers.history(name, 30)})


@route("POST /library/triggers/{name}/switch")
async def switch_trigger(request: ConsoleRequest, name: str) -> ActionResult:
    triggers = request.workspace.triggers
    turn_on = bool(request.text("on"))
    if turn_on:
        triggers.resume(name)
    else:
        triggers.pause(name)
    if triggers.standing(name).paused:
        return ActionResult(f"{name} is paused.", ok=not turn_on)
    return ActionResult(f"{name} is on.", ok=turn_on)


@route("POST /library/triggers/{name}/run")
async def fire_trigger(request: ConsoleRequest, name: str) -> ActionResult:
    firing = await request.service.finished(lambda options: request.workspace.triggers.run(name, **options))
    if firing.outcome == "done":
        return ActionResult(f"{name}: done.")
    return ActionResult(f"{name}: {firing.outcome}. {firing.detail[:200]}".strip(), ok=firing.outcome != "failed")
