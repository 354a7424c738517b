"""Turn the files, text and skill that come with a request into parts of its prompt."""

import mimetypes
import re
from collections.abc import Iterable
from pathlib import Path

from remit.core.artifact import Zone
from remit.core.errors import RemitError, UsageError
from remit.core.limits import ATTACHED_CHARACTERS
from remit.core.tool import Effect, Tool
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.recorder import id_for
from remit.guard import other_files
from remit.guard.labels import Labels
from remit.guard.rules import compile_rules
from remit.store.config.settings import Settings
from remit.store.definitions.skill_discovery import discover
from remit.store.fs import lookalikes, temporary
from remit.store.fs.files import describe_error, display_path, expand_home, version, write_atomically
from remit.store.fs.layout import Layout, real
from remit.tools.attached_file import load_attached_file
from remit.tools.read import missing_file_error
from remit.tools.skills import render_instructions

ATTACHED = Path("work", "attached")  # in the workspace: where the owner's uploads are kept


def wrap_document(name: str, text: str, trust: Trust = Trust.LOW) -> PromptPart:
    """Wrap text from a pipe or a program. Nobody has vouched for it, so its trust is low by default."""
    _require_short(name, text)
    return PromptPart(layer="working", name=name, text=text, why="it came with the request", trust=trust, outside=True)


def _require_short(name: str, text: str) -> None:
    if len(text) > ATTACHED_CHARACTERS:
        raise UsageError(
            f"{name} is longer than {ATTACHED_CHARACTERS:,} characters. Name the file in your request instead."
        )


def refuse_denied(
    paths: Iterable[Path], settings: Settings, layout: Layout, folder: Path, tools: Iterable[Tool]
) -> None:
    """Raise UsageError if a deny rule covers one of the files. An ask rule is answered by the owner's attaching it."""
    rules = compile_rules(settings.rules, layout, folder, [tool.name for tool in tools])
    files = [(Effect.READ, folder / expand_home(path)) for path in paths]
    objection = other_files.find_objection(files, rules, Trust.VERIFIED, layout, folder)
    if objection and objection.verdict == "deny":
        raise UsageError(f"Cannot attach it: {objection.reason}.")


def read_attachment(given_path: Path, layout: Layout, labels: Labels, folder: Path) -> PromptPart:
    """Read a file that the owner attached. Raises UsageError if it cannot be attached."""
    path = real(lookalikes.resolve(folder / expand_home(given_path)))
    name = display_path(path, folder)
    saw = {str(path): version(path) or ""}
    try:
        if not path.exists():
            raise missing_file_error(path, folder)
        if not path.is_file():
            raise UsageError(f"{name} is not a file.")
        if layout.zone(path, folder) is Zone.PRIVATE:
            raise UsageError(f"{name} is one of the workspace's control files, which no model is shown.")
        text, images = load_attached_file(path, name, path.suffix)
        _require_short(name, text)
    except (RemitError, OSError) as error:
        raise UsageError(f"Cannot attach it: {describe_error(error)}") from error
    label = labels.of(path)
    return PromptPart(
        layer="working",
        name=name,
        text=text,
        why="the owner attached it",
        trust=label.trust,
        cites=(name,),
        images=images,
        saw=saw,
        outside=not label.by_run,
    )


def read_upload(name: str, data: bytes, media_type: str, trust: Trust) -> PromptPart:
    """Read a file that came as bytes, without keeping it."""
    suffix = Path(name).suffix.lower() or mimetypes.guess_extension(media_type) or ""
    try:
        with temporary.folder() as scratch:
            path = Path(scratch, "upload" + re.sub(r"[^\w.]", "", suffix)[:20])
            path.write_bytes(data)
            text, images = load_attached_file(path, name, suffix)
        return wrap_document(name, text, trust).model_copy(update={"images": images})
    except (RemitError, OSError) as error:
        raise UsageError(f"Cannot attach it: {describe_error(error)}") from error


def save_upload(folder: Path, name: str, key: str, data: bytes) -> Path:
    """Save an upload under a name that is safe whatever its sender called it, and the same for the same key."""
    safe_name = re.sub(r"[^\w.-]+", "-", re.split(r"[/\\]", name)[-1]).strip(".-")[-60:] or "file"
    path = folder / f"{id_for(key)[:5]}-{safe_name}"
    write_atomically(path, data)
    return path


def load_invoked_skill(text: str, layout: Layout, folder: Path) -> list[PromptPart]:
    """Load the skill that `/name arguments` names. Any other text that starts with a slash is only text."""
    slash = re.fullmatch(r"/([^\s/]+)(?:\s+(.*))?", text.strip(), re.S)
    if not slash:
        return []
    entry = next((entry for entry in discover(layout, folder) if entry.name == slash[1]), None)
    if not entry:
        return []
    try:
        skill = entry.load()
        body = render_instructions(skill, slash[2] or "", layout, folder)
    except RemitError as error:
        raise UsageError(str(error)) from error
    return [
        PromptPart(layer="skills", name=skill.name, text=body, why="the owner named it", trust=layout.trust(skill.path))
    ]


def is_invocable(name: str, layout: Layout, folder: Path) -> bool:
    """Whether a run knows `/name`. Given any other, such as /undo, a model would say "Done." and do nothing."""
    return name == "remember" or any(skill.name == name for skill in discover(layout, folder))
