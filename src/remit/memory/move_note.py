"""`move_note`: rename, move or discard notes in a linked folder, and keep the links to them working."""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from remit.core.artifact import Zone
from remit.core.errors import RemitError, ToolError
from remit.core.formatting import counted
from remit.core.tool import Effect, Output, Tool, parameters
from remit.engine.calls.tool_context import CallContext, engine_tool
from remit.guard import actions, gate, grants
from remit.memory.vault_links import LinkMover
from remit.search import walk
from remit.search.sources import MARKDOWN
from remit.store.formats.encoding import detect
from remit.store.fs.files import HASHED_BYTES, expand_home
from remit.store.fs.layout import real
from remit.store.fs.linked_folders import TRASH
from remit.store.secrets import secret_files
from remit.tools.read import missing_file_error

MOST_FILES = 500  # in a folder that one call moves


async def _move_note(arguments: dict[str, Any], call: CallContext) -> Output:
    source = call.path
    linked = call.context.layout.linked_folder_of(source.parent)
    if not linked:
        raise ToolError(f"{source} is not inside a linked folder. Move other files with the shell.")
    if not call.context.stage.exists(source):
        raise missing_file_error(source, call.folder)
    vault = linked.path
    is_discarded = not arguments.get("to")
    target = _choose_place_in_trash(call, vault) if is_discarded else _resolve_target(call, arguments["to"], vault)
    moves = _list_moves(source, target)
    calls = {old: _check_move(call, old, new) for old, new in moves.items()}

    mover = LinkMover(vault, [Path(entry.path) for entry in walk.files(vault, gitignore=False)], moves)
    for old, new in moves.items():
        calls[old].move_file(new)
    for folder, _, _ in os.walk(source, topdown=False):
        if not call.context.run.contract.staged:
            with suppress(OSError):  # it is not empty
                Path(folder).rmdir()
    if is_discarded:
        return Output(f"Moved {source} to {target}.")
    return Output(f"Moved {source} to {target}.{_update_links(call, mover)}")


def _resolve_target(call: CallContext, name: str, vault: Path) -> Path:
    """Return the new path. A relative one starts at the note's own folder, and a folder takes the note in."""
    source = call.path
    target = real(source.parent / expand_home(name))
    if name.endswith(("/", os.sep)) or (target.is_dir() and not _is_same_file(source, target)):
        target /= source.name
    elif source.suffix.lower() in MARKDOWN and target.suffix.lower() not in (*MARKDOWN, ".txt"):
        target = target.with_name(target.name + source.suffix)
    if vault not in target.parents:
        raise ToolError(f"{target} is outside {vault}. To take a note elsewhere, read it and write it there.")
    if target.is_relative_to(source):
        raise ToolError(f"{source} cannot be moved onto or into itself.")
    return target


def _choose_place_in_trash(call: CallContext, vault: Path) -> Path:
    source = call.path
    place = vault / TRASH / source.name
    numbers = count(2)
    while call.context.stage.exists(place):
        place = place.with_name(f"{source.stem} {next(numbers)}{source.suffix}")
    return place


def _list_moves(source: Path, target: Path) -> dict[Path, Path]:
    """Return the new path of the file, or of each file in the folder."""
    if not source.is_dir():
        return {source: target}
    files = [Path(parent, name) for parent, _, names in os.walk(source) for name in sorted(names)]
    if not 0 < len(files) <= MOST_FILES:
        raise ToolError(f"{source} has {counted(len(files), 'file')}. One call moves from 1 to {MOST_FILES}.")
    return {path: target / path.relative_to(source) for path in files}


def _is_same_file(one: Path, other: Path) -> bool:
    """Return whether the names differ only in a case that the file system ignores."""
    return str(one).casefold() == str(other).casefold() and one.exists() and other.exists() and one.samefile(other)


def _check_move(call: CallContext, old: Path, new: Path) -> CallContext:
    """Return the context in which a file is moved. Raises ToolError if it cannot or may not be."""
    stage = call.context.stage
    if (stage.exists(new) or new.is_symlink()) and not _is_same_file(old, new):
        raise ToolError(f"{new} exists already. Nothing was moved.")
    if any(parent.is_file() for parent in new.parents):
        raise ToolError(f"{new} would be inside a file. Nothing was moved.")
    content = stage.content(old)
    if old.is_symlink() or not content.is_file() or content.stat().st_size > HASHED_BYTES:
        raise ToolError(f"{old} is not an ordinary file of at most 32 MB. Nothing was moved.")
    _open_for_writing(call, new, is_approved=call.is_approved)
    opened = _open_for_writing(call, old, is_approved=call.is_approved)
    if secret_files.kind_of(old) and _would_show_secrets(call, old, new):
        raise ToolError(f"{old} holds secrets, which only its name keeps hidden. Nothing was moved.")
    return opened


def _would_show_secrets(call: CallContext, old: Path, new: Path) -> bool:
    content = call.context.stage.read(old) or b""
    return not set(secret_files.values_in(old, content)) <= set(secret_files.values_in(new, content))


def _open_for_writing(call: CallContext, path: Path, *, is_approved: bool = False) -> CallContext:
    """Return this call's context for another file. Raises ToolError unless the run may read and write it unasked."""
    context = call.context
    action = actions.describe_call("write", Effect.WRITE, {"path": str(path)}, context.layout, context.folder)
    if action.zone is not Zone.WORKING or real(path) != path:
        raise ToolError(f"{path} is protected: it holds settings or instructions, or is behind a link.")
    decision = gate.decide(action, context.run.rules, context.run.trust)
    if decision.verdict == "deny" or (decision.verdict == "ask" and not is_approved):
        raise ToolError(f"{path} cannot be changed: {decision.reason}.")
    if not (grants.may_write(context.run.grant, path) and context.may_read(path)):
        raise ToolError(f"This run may not read and write {path}.")
    return replace(call, action=action, is_approved=False)


def _update_links(call: CallContext, mover: LinkMover) -> str:
    """Rewrite the links that the move broke, and return a sentence about that."""
    updated = left = 0
    for old_path, path in mover.new_paths.items():
        if path.suffix.lower() not in MARKDOWN:
            continue
        try:
            before = call.context.stage.read(path) or b""
            encoding = detect(before) if b"]" in before else None
            if not encoding:
                continue
            text = encoding.decode(before)
            relinked = mover.rewrite(text, old_path)
            if relinked != text:
                # A changed line keeps the note's trust at most, so that a new link cannot launder its words.
                _open_for_writing(call, path).replace_file(before, encoding.encode(relinked), call.trust_of(path))
                updated += 1
        except (RemitError, OSError, UnicodeError):
            left += 1
    report = f" Updated the links in {counted(updated, 'note')}." if updated else ""
    if left:
        report += f" {counted(left, 'note')} could not be updated, and may still link to the old name."
    return report


MOVE_NOTE = Tool(
    "move_note",
    "Rename, move or delete a note or folder in a linked folder, and update the links to it. "
    "to is the new name or path; without it, the note goes to the trash.\n\n"
    "Rename these notes. Give this note a better title. Move the meeting notes into the archive folder. "
    "Tidy up my Obsidian vault. Delete that note.",
    parameters({"path": "string"}, {"to": "string"}),
    Effect.WRITE,
    engine_tool(_move_note),
)
