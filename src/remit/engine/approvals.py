"""An approval is data: bound to one exact call, used once, and only ever given by the owner."""

import difflib
import json
import os
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from remit.core import events as ev
from remit.core.errors import RemitError
from remit.core.events import Status
from remit.core.policy import Action
from remit.core.record import fingerprint
from remit.core.run import Attempt, Run
from remit.core.tool import Effect, Tool
from remit.engine.drive import Drive
from remit.engine.recorder import new_id
from remit.engine.scope import Rehearsal
from remit.guard import commands
from remit.store.files import describe, shown, version
from remit.store.text import decode


@dataclass(frozen=True)
class Approval:
    """A call that waits for the owner."""

    id: str
    run: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    preview: str  # the command, or the diff
    expires: datetime


def pending(run: Run) -> list[Approval]:
    """Expired ones too."""
    return [
        Approval(asked.id, run.id, asked.tool, asked.arguments, asked.reason, asked.preview, asked.expires)
        for each in (run.open_attempts if run.status is Status.WAITING else ())
        if (asked := each.asked) and not each.answered
    ]


def binding(action: Action, arguments: dict[str, Any], folder: Path) -> str:
    """Changes when the call does, or any file that it names."""
    words = commands.parse(action.command).words if action.command else []
    words += [word.partition("=")[2] for word in words if "=" in word]
    named = [Path(action.path)] if action.path else [folder / os.path.expanduser(word) for word in words[:200]]
    return fingerprint(action.tool, arguments, action.path, [version(path) for path in named])


def standing(attempt: Attempt, bound: str, now: datetime) -> bool:
    """Whether the question already put to the owner is still the one to answer."""
    return bool(attempt.asked and attempt.asked.binding == bound and now < attempt.asked.expires)


async def question(
    drive: Drive, call: str, tool: Tool, arguments: dict[str, Any], action: Action, why: str
) -> ev.Asked:
    return ev.Asked(
        call=call,
        tool=tool.name,
        arguments=arguments,
        id=f"{drive.run.id[:4]}-{new_id()[:4]}",
        binding=binding(action, arguments, drive.folder),
        expires=drive.recorder.clock() + timedelta(hours=drive.settings.limits.approval_hours),
        reason=why,
        preview=await _preview(Rehearsal(drive, call, action), tool, arguments),
    )


async def _preview(rehearsal: Rehearsal, tool: Tool, arguments: dict[str, Any]) -> str:
    if tool.effect is not Effect.WRITE:
        return rehearsal.action.command or rehearsal.action.path or json.dumps(arguments, indent=2, ensure_ascii=False)
    name = shown(rehearsal.path, rehearsal.folder)
    try:
        await tool.run(arguments, rehearsal)
    except (RemitError, OSError) as error:
        return f"As things stand it would fail: {describe(error)}"
    return diff(name, *rehearsal.change) if rehearsal.change else f"{name} would stay as it is."


def diff(name: str, before: bytes | None, after: bytes) -> str:
    old, new = (decode(data or b"", name).splitlines() for data in (before, after))
    lines = difflib.unified_diff(old, new, "/dev/null" if before is None else name, name, lineterm="")
    return "\n".join(lines) or f"{name}: only line ends differ, or the file is empty."
