"""Build what goes with every request whatever it says: the time, the folder, the inputs and the contract's terms."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from remit.context.escaping import quote_in_prompt
from remit.core.agent import Agent
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.json_output import as_text
from remit.core.truncate import clip, head
from remit.core.trust import Trust
from remit.core.updates import Listener, Notice
from remit.core.view import PromptPart
from remit.store.definitions.artifacts import load, prompt, without_comments
from remit.store.fs.files import display_path
from remit.store.fs.layout import CONVENTION_FILES, Layout
from remit.store.fs.project import Project


def time_part(layout: Layout, now: datetime, timezone: str | None) -> PromptPart:
    local = now.astimezone(ZoneInfo(timezone) if timezone else None)
    text = prompt(layout, "time", time=f"{local:%A %Y-%m-%d %H:%M} {timezone or local.tzname()}")
    return PromptPart(layer="working", name="time", text=text, why="every request has it", trust=Trust.HIGH)


def folder_part(layout: Layout, folder: Path) -> PromptPart:
    text = prompt(layout, "folder", folder=folder)
    if folder != layout.root:
        text += "\n" + prompt(layout, "workspace", workspace=layout.root)
    return PromptPart(layer="working", name="folder", text=text, why="paths start here", trust=Trust.HIGH)


def linked_folders_parts(layout: Layout) -> Iterator[PromptPart]:
    """Yield a note that names the linked folders, if there are any."""
    names = [f"{folder.path}{'' if folder.is_available else ' (not available now)'}" for folder in layout.linked]
    if names:
        yield note_part(layout, "linked-folders", "the owner linked them", folders="; ".join(names))


def convention_parts(
    layout: Layout, project: Project, may_use: Callable[[Path], bool], allowance: int, listener: Listener
) -> Iterator[PromptPart]:
    """Yield the project's own instructions, from its root down to the working folder. They grant nothing."""
    seen = set()
    for path in (folder / name for folder in project.levels for name in CONVENTION_FILES):
        if path == layout.root / "AGENTS.md" or not path.is_file() or not may_use(path):
            continue
        try:
            body = without_comments(load(layout, path, "conventions").body)
        except UsageError as error:
            listener(Notice(f"Left out: {error}"))
            continue
        if not body or body in seen or body == "@AGENTS.md":  # which is how a CLAUDE.md includes the other
            continue
        seen.add(body)
        name = display_path(path, project.root)
        text = head(body, allowance)
        if text != body:
            text += "\n[It goes on.]"
        text = quote_in_prompt(layout, "conventions", name, text)
        yield PromptPart(layer="routing", name=name, text=text, why="the folder's conventions", trust=Trust.MEDIUM)


def note_part(layout: Layout, name: str, why: str, trust: Trust = Trust.HIGH, **values: object) -> PromptPart:
    """Build a note on how things stand, from the prompt of that name."""
    return PromptPart(layer="working", name=name, text=prompt(layout, name, **values), why=why, trust=trust)


def input_parts(layout: Layout, contract: Contract, allowance: int) -> Iterator[PromptPart]:
    """Yield the contract's inputs, each cut to its share of the allowance. All but skills are quoted as documents."""
    for part in contract.inputs:
        text = clip(part.text, max(allowance // len(contract.inputs), 500))
        if part.layer != "skills":
            text = quote_in_prompt(layout, "document", part.name, text)
        yield part.model_copy(update={"text": text})


def contract_parts(layout: Layout, contract: Contract, agent: Agent, *, suggestible: bool) -> Iterator[PromptPart]:
    """Yield what the model is told of its contract, if anything."""
    lines = []
    if contract.staged and not suggestible:
        lines.append(prompt(layout, "staged"))
    if contract.trigger:
        lines.append(prompt(layout, "triggered", name=contract.trigger))
    if contract.task:
        lines.append(prompt(layout, "may-ask"))
    if "unsure" in agent.profile.switch:
        lines.append(prompt(layout, "unsure"))
    checks = [check for check in contract.post if check.kind not in ("claims", "form", "schema")]
    if checks:  # only the first, so that a later one cannot distract it from an earlier
        lines.append(prompt(layout, "first-check", check=checks[0]))
    if contract.output_schema is not None:
        lines.append(prompt(layout, "typed", schema=as_text(contract.output_schema)))
    if lines:
        trust = min(contract.trust, Trust.HIGH)
        yield PromptPart(
            layer="routing", name="contract", text="\n".join(lines), why="the contract's terms", trust=trust
        )
