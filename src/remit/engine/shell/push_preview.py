"""Find out where a push goes, and show the owner what it would send. Approving it confirms what they were shown."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remit.core.formatting import counted
from remit.core.policy import Reviewed
from remit.guard import shell_parser
from remit.guard.labels import line_hash
from remit.store.fs.files import version
from remit.store.fs.layout import real
from remit.store.fs.project import Project
from remit.store.git import git, repositories

LONGEST_SHOWN = 60_000  # characters
MOST_LISTED = 15  # commits
_LOG = ("-c", "core.quotePath=false", "log", "--no-color", "--no-ext-diff", "--no-textconv")
_PATCHES = ("--format=%n%h %B", "--patch", "--text", "--no-renames", "--no-prefix", "--diff-merges=first-parent")


@dataclass(frozen=True)
class Push:
    """The first `git push` in a command."""

    remote: str = "origin"  # a name, or an address
    sources: tuple[str, ...] = ("HEAD",)
    is_alone: bool = False  # the command does nothing else

    @classmethod
    def of(cls, command: str) -> "Push | None":
        parsed = shell_parser.parse(command)
        words = next((words for words in parsed.commands if words[:2] == ("git", "push")), None)
        if not words:
            return None
        others = [other for other in parsed.commands if other is not words and other[:1] not in (("head",), ("tail",))]
        remote, *refspecs = [word for word in words[2:] if not word.startswith("-")] or ["origin"]
        sources = []
        for refspec in refspecs:
            source = refspec.lstrip("+").partition(":")[0].lstrip("-")
            if source:
                sources.append(source)
        if {"--all", "--branches", "--mirror"} & set(words):
            sources.append("--branches")
        if {"--tags", "--mirror"} & set(words):
            sources.append("--tags")
        return cls(remote, tuple(sources) or ("HEAD",), is_alone=not (others or parsed.unclear))

    @property
    def is_to_owners_remote(self) -> bool:
        """Whether all that the command can print is what one of the repository's own remotes answers."""
        return self.is_alone and bool(re.fullmatch(r"[\w-]+", self.remote))

    def address(self, folder: Path) -> str:
        return (git.run(folder, "remote", "get-url", "--push", "--", self.remote) or self.remote).strip()


def only_pushes_elsewhere(command: str, project: Project, folder: Path) -> bool:
    """Whether the command is one `git push`, to a remote that the sandbox cannot reach. Blocks."""
    push = Push.of(command)
    if not (push and push.is_alone and project.holds(folder)):
        return False
    address = push.address(folder).removeprefix("file://")
    if ":" in address.partition("/")[0]:  # a URL, or host:path
        return True
    return (folder / address).exists() and not project.holds(real(folder / address))


def review(command: str, project: Project, folder: Path, labelled: Collection[Path]) -> dict[str, Any]:
    """Return what to show the owner of a push, and what approving it confirms: an action's `shown` and `confirms`.

    Blocks.
    """
    root = repositories.nearest_top(folder)
    push = Push.of(command)
    if not (root and push) or root not in project.roots:
        return {}
    not_on_remote = ("--not", f"--remotes={push.remote}", "--")
    commits = (git.run(root, "rev-list", *push.sources, *not_on_remote) or "").split()
    address = re.sub(r"//[^/]*@", "//", push.address(folder))  # without a login
    heading = f"To {address}, it would send up to {counted(len(commits), 'commit')} of {' '.join(push.sources)}:"
    if not commits:
        return {"shown": f"To {address}."}
    repository = repositories.common_folder(root)
    is_tainted = any(path.is_relative_to(root) or path == repository for path in labelled)
    is_checked_out = commits[0] == (git.run(root, "rev-parse", "HEAD") or "").strip()
    patch = git.run(root, *_LOG, *_PATCHES, *push.sources, *not_on_remote) if is_tainted and is_checked_out else None
    if patch and len(patch) <= LONGEST_SHOWN:
        reviewed = _shown_lines(root, patch, labelled)
        unpushed = (git.run(root, "rev-list", "--all", "--not", "--remotes") or "").split()
        if repository in labelled and push.is_alone and set(unpushed) <= set(commits):
            reviewed.append(Reviewed(path=str(repository)))
        return {"shown": f"{heading}\n{patch.rstrip()}", "confirms": tuple(reviewed)}
    summary = git.run(root, *_LOG, "--format=%h %s", f"--max-count={MOST_LISTED}", *push.sources, *not_on_remote) or ""
    more = f"and {len(commits) - MOST_LISTED:,} more" if len(commits) > MOST_LISTED else ""
    return {"shown": f"{heading}\n{summary[:LONGEST_SHOWN]}{more}".rstrip()}


def _shown_lines(root: Path, patch: str, labelled: Collection[Path]) -> list[Reviewed]:
    """Return, for each tainted file, the added lines that the patch shows."""
    added: dict[Path, set[str]] = {}
    for section in re.split(r"(?m)^diff --git .*\n", patch)[1:]:
        head, _, hunks = section.partition("\n@@")
        named = re.search(r"(?m)^\+\+\+ (.*?)\t?$", head)
        if named:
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
