"""Keep an outside caller's calls to the files that the owner has named for it."""

from pathlib import Path

from remit.core.conversation import HANDLE_PREFIX
from remit.core.grant import Grant
from remit.core.policy import Action
from remit.core.tool import Effect
from remit.engine.run_context import RunContext
from remit.guard import grants, other_files
from remit.store.fs.layout import real

_NOT_NAMED = "the owner has not named for this caller with --reads"


def find_unnamed_file(context: RunContext, grant: Grant, action: Action) -> str | None:
    """Say how the call would reach a file that is not named, if it would."""
    if action.effect is Effect.COMMAND:
        is_named = all(grants.may_read_all(grant, folder) for folder in _readable_folders(context, action))
        return None if is_named else f"a command could read files that {_NOT_NAMED}"
    named = other_files.find_named_files(action, context.folder)
    own_path = [Path(action.path)] if action.path else []
    if any(map(context.is_kept_from_caller, [*own_path, *named.values()])):
        return f"it is a file that {_NOT_NAMED}"
    if action.tool == "graph" and not grants.may_read_all(grant, context.layout.root):
        return f"it shows links between notes that {_NOT_NAMED}"
    if action.path and not _is_named(context, grant, action):
        return f"it is a file that {_NOT_NAMED}"
    for name, path in named.items():
        # A server has a folder of its own, so a relative name means another file to it.
        means_our_file = "/" not in action.tool or Path(name).expanduser().is_absolute()
        if means_our_file and real(path).is_relative_to(context.layout.root) and not context.is_granted(path):
            return f"{name} is a file that {_NOT_NAMED}"
    return None


def _is_named(context: RunContext, grant: Grant, action: Action) -> bool:
    if grants.may_read(grant, Path(action.path or "")):
        return True
    if action.effect is not Effect.READ:
        return False
    return action.arguments["path"].startswith(HANDLE_PREFIX) or context.is_granted(Path(action.written_path or ""))


def _readable_folders(context: RunContext, command: Action) -> list[Path]:
    """Return the owner's folders that the command could read."""
    if command.reach == "unconfined":
        return [Path(context.folder.anchor)]
    return [*context.layout.project(context.folder).roots, context.layout.root]
