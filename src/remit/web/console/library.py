"""Skills, agents, tools and triggers: how each has done, and what the lens makes of a request."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from remit.api.agents import Listed
from remit.api.file_editor import FileEditor
from remit.core import events as ev
from remit.core.errors import NotFoundError, RemitError
from remit.core.threads import in_thread
from remit.core.updates import ignore
from remit.search.run_index import Use
from remit.store.definitions.skill_discovery import Found, discover
from remit.store.formats import front_matter
from remit.store.fs.layout import DEFAULTS
from remit.web.console.request import ConsoleRequest, Done, Page, route

DAYS, ROWS = 30, 40


@dataclass(frozen=True)
class Entry:
    name: str
    description: str = ""
    warnings: tuple[str, ...] = ()
    path: Path | None = None
    tags: tuple[str, ...] = ()


def _skill(found: Found) -> Entry:
    skill = found.load()
    tags = ("not loaded",) if not skill.loaded else ("by name only",) * (not skill.offered)
    return Entry(skill.name, skill.description, skill.warnings, skill.path, tags)


def _agent(listed: Listed) -> Entry:
    agent = listed.agent
    warnings = (listed.problem,) if listed.problem else agent.warnings if agent else ()
    tags = {"team": agent and agent.team, "shipped": listed.path.is_relative_to(DEFAULTS), "revoked": listed.revoked}
    return Entry(listed.name, listed.description, warnings, listed.path, tuple(tag for tag in tags if tags[tag]))


async def _tools(visit: ConsoleRequest) -> tuple[list[Entry], list[str]]:
    """As the servers last listed them. Looking at a page starts none."""
    finder, servers, problems = visit.runtime.finder(visit.workspace.folder), visit.runtime.servers, []
    await in_thread(lambda: finder.refresh(("tool",), ignore))
    for name in servers.config.servers:
        catalogue = servers.catalogue(name)
        flaws = [catalogue.error, *catalogue.warnings] if catalogue else ["it has not been listed yet: `remit index`"]
        flaws += [f"{tool} has changed, and is held: `remit mcp accept {name}`" for tool in servers.held(name)]
        problems += [f"{name}: {flaw}" for flaw in flaws if flaw]
    items = [hit.item for hit in await in_thread(lambda: finder.everything("tool"))]
    entries = [Entry(each.name, each.summary, tags=("MCP",) * bool(each.path)) for each in items]
    return entries, [*servers.config.problems.values(), *problems]


async def _listing(visit: ConsoleRequest, kind: str, entries: list[Entry] | list[Found], problems: list[str]) -> Page:
    """The most used first. A skill's file is read only if it is on the page."""
    query, start = visit.text("q").strip(), visit.number("from") or 0
    uses = await visit.upkeep.registered(lambda register: register.uses(kind, visit.since(DAYS)))
    chosen: list[Entry | Found] = [each for each in entries if query.casefold() in each.name.casefold()]
    chosen.sort(key=lambda e: (-uses.get(e.name, Use()).runs, "shipped" in getattr(e, "tags", ()), e.name))
    rows = [_skill(each) if isinstance(each, Found) else each for each in chosen[start : start + ROWS]]
    later = start + ROWS if len(chosen) > start + ROWS else None
    values = {"kind": kind, "rows": rows, "uses": uses, "problems": problems, "count": len(entries), "days": DAYS}
    return Page("library", values | {"query": query, "later": later})


@route("GET /library")
async def skills(visit: ConsoleRequest) -> Page:
    found = discover(visit.runtime.layout, visit.workspace.folder)
    return await _listing(visit, "skill", list(found), list(found.skipped.values()))


@route("GET /library/agents")
async def agents(visit: ConsoleRequest) -> Page:
    return await _listing(visit, "agent", list(map(_agent, visit.workspace.agents.all())), [])


@route("GET /library/tools")
async def tools(visit: ConsoleRequest) -> Page:
    return await _listing(visit, "tool", *await _tools(visit))


@route("GET /library/lens")
async def lens(visit: ConsoleRequest) -> Page:
    query = visit.text("q").strip()
    return Page("lens", {"query": query, "found": await visit.workspace.library.lens(query) if query else None})


async def _item(visit: ConsoleRequest, kind: str, entry: Entry | None, **more: object) -> Page:
    if not (entry and entry.path):
        raise NotFoundError(f"There is no such {kind}.")
    uses = await visit.upkeep.registered(lambda register: register.uses(kind, visit.since(DAYS)))
    evolved = visit.runtime.journal.latest("evolved", "subject", f"{kind}:{entry.name}", 5)
    opened = history = parsed = None
    with suppress(RemitError):  # the entry's warnings say why
        opened = FileEditor(visit.runtime).open(entry.path)
        parsed, history = front_matter.parse(opened.text), visit.workspace.tending.history(entry.path)[1]
    values = {"kind": kind, "entry": entry, "use": uses.get(entry.name), "days": DAYS, "opened": opened}
    evolutions = [each for each in evolved if isinstance(each.payload, ev.Evolved)]
    return Page("item", values | {"parsed": parsed, "history": history, "evolutions": evolutions} | more)


@route("GET /library/skills/{name}")
async def skill(visit: ConsoleRequest, name: str) -> Page:
    found = (each for each in discover(visit.runtime.layout, visit.workspace.folder) if each.name == name)
    return await _item(visit, "skill", next(map(_skill, found), None), standing=None)


@route("GET /library/agents/{name}")
async def agent(visit: ConsoleRequest, name: str) -> Page:
    listed = next((each for each in visit.workspace.agents.all() if each.name == name), None)
    return await _item(visit, "agent", _agent(listed) if listed else None, standing=listed and listed.standing)


@route("GET /library/triggers")
async def triggers(visit: ConsoleRequest) -> Page:
    found = sorted(visit.workspace.triggers.all(), key=lambda each: each.paused)
    return Page("triggers", {"standings": found})


@route("GET /library/triggers/{name}")
async def trigger(visit: ConsoleRequest, name: str) -> Page:
    shelf = visit.workspace.triggers
    return Page("trigger", {"standing": shelf.standing(name), "firings": shelf.history(name, 30)})


@route("POST /library/triggers/{name}/switch")
async def switch(visit: ConsoleRequest, name: str) -> Done:
    (visit.workspace.triggers.resume if (on := visit.text("on")) else visit.workspace.triggers.pause)(name)
    is_paused = visit.workspace.triggers.standing(name).paused
    return Done(f"{name} is {'paused' if is_paused else 'on'}.", ok=is_paused != bool(on))


@route("POST /library/triggers/{name}/run")
async def fire(visit: ConsoleRequest, name: str) -> Done:
    firing = await visit.service.finished(lambda options: visit.workspace.triggers.run(name, **options))
    if firing.outcome == "done":
        return Done(f"{name}: done.")
    return Done(f"{name}: {firing.outcome}. {firing.detail[:200]}".strip(), ok=firing.outcome != "failed")
