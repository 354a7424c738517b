"""Tell the model about the repository that it works in."""

import platform
from collections.abc import Iterator

from remit.core.formatting import counted
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.store.definitions.artifacts import prompt
from remit.store.fs.layout import Layout
from remit.store.fs.project import Project
from remit.store.git import git

_SYSTEM_NAMES = {"Darwin": "macOS"}


def build_parts(layout: Layout, project: Project) -> Iterator[PromptPart]:
    """Blocks while git looks at the worktree. The advice is a piece of its own, so that it is said only once."""
    system = _SYSTEM_NAMES.get(platform.system(), platform.system())
    state = prompt(
        layout, "project", root=project.root, state=_git_state(project), platform=f"{system} {platform.machine()}"
    )
    if installed := _installed(project):
        state += f" Packages are installed in {installed}."
    yield PromptPart(
        layer="working", name="project", text=state, why="the run works in a repository", trust=Trust.MEDIUM
    )
    advice = prompt(layout, "coding")
    yield PromptPart(layer="routing", name="coding", text=advice, why="the run works in a repository", trust=Trust.HIGH)


def _installed(project: Project) -> str:
    signs = (".venv/pyvenv.cfg", "venv/pyvenv.cfg", "node_modules/.bin")
    found = [level / sign for level in project.levels for sign in signs if (level / sign).exists()]
    return " and ".join(str(sign.parent) for sign in found)


def _git_state(project: Project) -> str:
    """Say the branch and how much is uncommitted. File names are left out, since a tainted run may have chosen them."""
    status = git.read_worktree(project.root, "status", "--porcelain=v2", "--branch", "--no-renames")
    if status is None:
        return "git could not say its state"
    lines = status.splitlines()
    head = next((line.removeprefix("# branch.head ") for line in lines if line.startswith("# branch.head ")), "")
    parts = ["no branch (detached HEAD)" if head == "(detached)" else f"branch {head[:60]}"]
    kinds = {"1": "changed file", "u": "conflict", "?": "untracked path"}
    for mark, noun in kinds.items():
        if count := sum(line.startswith(f"{mark} ") for line in lines):
            parts.append(counted(count, noun))
    return ", ".join(parts if len(parts) > 1 else [*parts, "nothing uncommitted"])
