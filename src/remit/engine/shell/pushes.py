"""Find out where a push goes, and show the owner what it would send. Approving it confirms what they were shown."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from remit.core.policy import Reviewed
from remit.guard import commands
from remit.guard.labels import line_hash
from remit.store import git, repositories
from remit.store.files import version
from remit.store.layout import real
from remit.store.project import Project

LONGEST_SHOWN = 60_000  # characters
_UNPUSHED = ("HEAD", "--not", "--remotes")
_PLAIN = ("-c", "core.quotePath=false", "log", "--no-color", "--no-ext-diff", "--no-textconv", "--format=%n%h %B")


def only_pushes_elsewhere(command: str, project: Project, folder: Path) -> bool:
    """Whether the command is one `git push`, to a remote that the sandbox cannot reach. Blocks."""
    parsed = commands.parse(command)
    pushes = [words for words in parsed.commands if words[:2] == ("git", "push")]
    others = [words for words in parsed.commands if words not in pushes and words[:1] not in (("head",), ("tail",))]
    if parsed.unclear or len(pushes) != 1 or others or not project.holds(folder):
        return False
    remote = next((word for word in pushes[0][2:] if not word.startswith("-")), "origin")
    address = (git.run(folder, "remote", "get-url", "--push", "--", remote) or remote).strip().removeprefix("file://")
    if ":" in address.partition("/")[0]:  # a URL, or host:path
        return True
    return (folder / address).exists() and not project.holds(real(folder / address))


def review(command: str, project: Project, folder: Path, labelled: Collection[Path]) -> dict[str, Any]:
    """Return an action's `shown` and `confirms`. Blocks."""
    root = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    if root not in project.roots or not root:
        return {}
    heading = "The commits of the current branch that no remote has yet:"
    repository = repositories.common_folder(root)
    is_tainted = any(path.is_relative_to(root) or path == repository for path in labelled)
    options = ("--patch", "--text", "--no-renames", "--no-prefix", "--diff-merges=first-parent")
    patch = git.run(root, *_PLAIN, *options, *_UNPUSHED) if is_tainted else None
    if patch and len(patch) <= LONGEST_SHOWN:
        reviewed = _shown_lines(root, patch, labelled)
        everything = git.run(root, "rev-list", "--all", "--not", "--remotes")
        only_pushes = all(part.startswith(("git push", "cd ")) for part in commands.parse(command).parts)
        if repository in labelled and only_pushes and everything == git.run(root, "rev-list", *_UNPUSHED):
            reviewed.append(Reviewed(path=str(repository)))
        return {"shown": f"{heading}\n{patch.rstrip()}", "confirms": tuple(reviewed)}
    summary = git.run(root, *_PLAIN, "--stat", "--max-count=20", *_UNPUSHED)
    return {"shown": f"{heading}\n{summary.rstrip()[:LONGEST_SHOWN]}"} if summary else {}


def _shown_lines(root: Path, patch: str, labelled: Collection[Path]) -> list[Reviewed]:
    added: dict[Path, set[str]] = {}
    for section in re.split(r"(?m)^diff --git .*\n", patch)[1:]:
        head, _, hunks = section.partition("\n@@")
        if named := re.search(r"(?m)^\+\+\+ (.*?)\t?$", head):
            lines = (line[1:] for line in hunks.split("\n") if line.startswith("+"))
            added.setdefault(root / named[1], set()).update(map(line_hash, lines))
    uncommitted = (git.read_worktree(root, "diff", "HEAD", "--name-only", "-z", "--no-ext-diff") or "").split("\0")
    return [
        Reviewed(
            path=str(path),
            lines=tuple(sorted(lines)),
            content=None if path.relative_to(root).as_posix() in uncommitted else version(path),
        )
        for path, lines in added.items()
        if path in labelled
    ]
