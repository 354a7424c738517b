"""What goes with every request whatever it says: the time, the place, and what the owner attached."""

from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from remit.context.escaping import quoted
from remit.core.agent import Agent
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.json_output import as_text
from remit.core.truncate import clip, head
from remit.core.trust import Trust
from remit.core.updates import Listener, Notice
from remit.core.view import PromptPart
from remit.store.definitions.artifacts import load, prompt, without_comments
from remit.store.fs.files import shown
from remit.store.fs.layout import CONVENTION_FILES, Layout
from remit.store.fs.project import Project


def time_part(layout: Layout, now: datetime, timezone: str | None) -> PromptPart:
    local = now.astimezone(ZoneInfo(timezone) if timezone else None)
    text = prompt(layout, "time", time=f"{local:%A %Y-%m-%d %H:%M} {timezone or local.tzname()}")
    return PromptPart(layer="working", name="time", text=text, why="every request has it", trust=Trust.HIGH)


def folder_part(layout: Layout, folder: Path) -> PromptPart:
    lines = [prompt(layout, "folder", folder=folder)]
    lines += [prompt(layout, "workspace", workspace=layout.root)] if folder != layout.root else []
    return PromptPart(layer="working", name="folder", text="\n".join(lines), why="paths start here", trust=Trust.HIGH)


def convention_parts(
    layout: Layout, project: Project, readable: Callable[[Path], bool], allowance: int, listener: Listener
) -> Iterator[PromptPart]:
    """The project's own instructions, from its root down to the working folder. They inform, and grant nothing."""
    seen = set()
    for path in (level / name for level in project.levels for name in CONVENTION_FILES):
        if path == layout.root / "AGENTS.md" or not path.is_file() or not readable(path):
            continue
        try:
            body = without_comments(load(layout, path, "conventions").body)
        except UsageError as error:
            listener(Notice(f"Left out: {error}"))
            continue
        if body and body not in seen and body != "@AGENTS.md":  # which is how a CLAUDE.md includes the other
            seen.add(body)
            name, start = shown(path, project.root), head(body, allowance)
            text = quoted(layout, "conventions", name, start if start == body else f"{start}\n[It goes on.]")
            yield PromptPart(layer="routing", name=name, text=text, why="the folder's conventions", trust=Trust.MEDIUM)


def note_part(layout: Layout, name: str, why: str, trust: Trust = Trust.HIGH, **values: object) -> PromptPart:
    """A line on how things stand, from the prompt of that name."""
    return PromptPart(layer="working", name=name, text=prompt(layout, name, **values), why=why, trust=trust)


def input_parts(layout: Layout, contract: Contract, allowance: int) -> Iterator[PromptPart]:
    for piece in contract.inputs:
        text = clip(piece.text, max(allowance // len(contract.inputs), 500))
        yield piece.model_copy(
            update={"text": text if piece.layer == "skills" else quoted(layout, "document", piece.name, text)}
        )


def contract_parts(layout: Layout, contract: Contract, agent: Agent, *, suggestible: bool) -> Iterator[PromptPart]:
    """Of the checks it is told only the first, so that a later one cannot distract it from an earlier."""
    lines = [prompt(layout, "staged")] if contract.staged and not suggestible else []
    lines += [prompt(layout, "triggered", name=contract.trigger)] if contract.trigger else []
    lines += [prompt(layout, "may-ask")] if contract.task else []
    lines += [prompt(layout, "unsure")] if "unsure" in agent.profile.switch else []
    if first := next((each for each in contract.post if each.kind not in ("claims", "form", "schema")), None):
        lines.append(prompt(layout, "first-check", check=first))
    if contract.output_schema is not None:
        lines.append(prompt(layout, "typed", schema=as_text(contract.output_schema)))
    if lines:
        why, trust = "the contract's terms", min(contract.trust, Trust.HIGH)
        yield PromptPart(layer="routing", name="contract", text="\n".join(lines), why=why, trust=trust)
