"""List a workspace's skills, agents and tools in one form, without starting any server."""

from dataclasses import dataclass
from pathlib import Path

from remit.api.agents import Listed
from remit.api.attachments import is_invocable
from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.contract import MAIN
from remit.core.threads import in_thread
from remit.core.updates import ignore
from remit.store.definitions import agents
from remit.store.definitions.skill_discovery import discover
from remit.store.fs.layout import DEFAULTS


@dataclass(frozen=True)
class LibraryEntry:
    """A skill, an agent or a tool."""

    name: str
    description: str = ""
    warnings: tuple[str, ...] = ()
    path: Path | None = None
    tags: tuple[str, ...] = ()


def agent_entry(listed: Listed) -> LibraryEntry:
    """Return the entry for one of `Workspace.agents.all()`."""
    warnings: tuple[str, ...] = ()
    if listed.problem:
        warnings = (listed.problem,)
    elif listed.agent:
        warnings = listed.agent.warnings
    tags = []
    if listed.agent and listed.agent.team:
        tags.append("team")
    if listed.path.is_relative_to(DEFAULTS):
        tags.append("shipped")
    if listed.revoked:
        tags.append("revoked")
    return LibraryEntry(listed.name, listed.description, warnings, listed.path, tuple(tags))


class SkillListing:
    """The skills that a workspace has right now. There may be thousands, so a file is read only by `load`."""

    def __init__(self, workspace: Workspace) -> None:
        discovery = discover(workspace._runtime.layout, workspace.folder)
        self._files = {file.name: file for file in discovery}
        self.names = [name for name, file in self._files.items() if not file.is_shipped]
        self.problems = list(discovery.skipped.values())

    def load(self, name: str) -> LibraryEntry:
        skill = self._files[name].load()
        tags = ["shipped"] if self._files[name].is_shipped else []
        if not skill.loaded:
            tags.append("not loaded")
        elif not skill.offered:
            tags.append("by name only")
        return LibraryEntry(skill.name, skill.description, skill.warnings, skill.path, tuple(tags))


async def list_tools(workspace: Workspace) -> tuple[list[LibraryEntry], list[str]]:
    """Return the on-demand tools as their servers last listed them, and the servers' problems."""
    runtime = workspace._runtime
    searcher = runtime.searcher(workspace.folder)
    servers = runtime.servers
    await in_thread(lambda: searcher.refresh(("tool",), ignore))
    problems = list(servers.config.problems.values())
    for server in servers.config.servers:
        cache = servers.catalogue(server)
        flaws = [cache.error, *cache.warnings] if cache else ["it has not been listed yet: `remit index`"]
        flaws += [f"{tool} has changed, and is held: `remit mcp accept {server}`" for tool in servers.held(server)]
        problems += [f"{server}: {flaw}" for flaw in flaws if flaw]
    hits = await in_thread(lambda: searcher.everything("tool"))
    entries = [LibraryEntry(hit.item.name, hit.item.summary, tags=("MCP",) if hit.item.path else ()) for hit in hits]
    return entries, problems


def list_own_agents(workspace: Workspace) -> list[str]:
    """Return the names of the agents that the owner or the project wrote, except the main agent."""
    files = agents.files(workspace._runtime.layout, workspace.folder)
    return sorted(name for name, path in files.items() if name != MAIN and not path.is_relative_to(DEFAULTS))


def list_evolutions(workspace: Workspace, kind: str, name: str, limit: int) -> list[ev.Event]:
    """Return the latest attempts to evolve a skill or an agent."""
    events = workspace._runtime.journal.latest("evolved", "subject", f"{kind}:{name}", limit)
    return [event for event in events if isinstance(event.payload, ev.Evolved)]


def is_run_command(workspace: Workspace, name: str) -> bool:
    """Whether a run understands `/name`, as it does /remember and the name of a skill."""
    return is_invocable(name, workspace._runtime.layout, workspace.folder)
