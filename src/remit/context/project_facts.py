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
_PACKAGE_MARKERS = (".venv/pyvenv.cfg", "venv/pyvenv.cfg", "node_modules/.bin")
_STATUS_NOUNS = {"1": "changed file", "u": "conflict", "?": "untracked path"}  # by the first field of git's line


def build_parts(layout: Layout, project: Project) -> Iterator[PromptPart]:
    """Yield the project's state, and advice on coding. This blocks while git looks at the worktree.

    The advice is a part of its own, so that it is not repeated when the state changes.
    """
    system = _SYSTEM_NAMES.get(platform.system(), platform.system())
    state = prompt(
        layout, "project", root=project.root, state=_git_state(project), platform=f"{system} {platform.machine()}"
    )
    package_folders = _package_folders(project)
    if package_folders:
        state += f" Packages are installed in {' and '.join(package_folders)}."
    why = "the run works in a repository"
    yield PromptPart(layer="working", name="project", text=state, why=why, trust=Trust.MEDIUM)
    yield PromptPart(layer="routing", name="coding", text=prompt(layout, "coding"), why=why, trust=Trust.HIGH)


def _package_folders(project: Project) -> list[str]:
    markers = [folder / marker for folder in project.levels for marker in _PACKAGE_MARKERS]
    return [str(marker.parent) for marker in markers if marker.exists()]


def _git_state(project: Project) -> str:
    """Say the branch and how much is uncommitted. File names are left out, since a tainted run may have chosen them."""
    status = git.read_worktree(project.root, "status", "--porcelain=v2", "--branch", "--no-renames")
    if status is None:
        return "git could not say its state"
    lines = status.splitlines()
    head = next((line.removeprefix("# branch.head ") for line in lines if line.startswith("# branch.head ")), "")
    branch = "no branch (detached HEAD)" if head == "(detached)" else f"branch {head[:60]}"
    uncommitted = []
    for mark, noun in _STATUS_NOUNS.items():
        count = sum(line.startswith(f"{mark} ") for line in lines)
        if count:
            uncommitted.append(counted(count, noun))
    return f"{branch}, {', '.join(uncommitted) or 'nothing uncommitted'}"
