"""Put git's refs and index back as they were before a run. No commit is deleted."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from remit.core import events as ev
from remit.store.git import git_state, repositories
from remit.store.git.git_state import SYMBOLIC

Values = dict[str, tuple[str, str]]  # each name's value before the run, and after it


def take_back(changes: list[ev.RepositoryChanged], made: list[Path]) -> tuple[list[str], dict[Path, str]]:
    """Undo the changes, and return what was done, and what was left and why.

    The repositories and worktrees that the run `made` stay.
    """
    done: list[str] = []
    left: dict[Path, str] = {}
    kept_folders = [repositories.pointer_target(top / ".git") or top / ".git" for top in made]
    in_use = {(git_state.read_refs(folder) or {}).get("HEAD", "").removeprefix(SYMBOLIC) for folder in kept_folders}
    for name in dict.fromkeys(change.path for change in changes):
        folder = Path(name)
        if name == ev.ERASED or folder in kept_folders or not folder.is_dir():
            continue
        own = [change for change in changes if change.path == name]
        refs = _net_changes(change.refs for change in own)
        # A new branch stays if one of those worktrees has it checked out.
        refs = {ref: values for ref, values in refs.items() if values[0] or ref not in in_use}
        problems = _Repository(folder, done).restore(refs, _net_changes(change.staged for change in own))
        if problems:
            left[folder] = "; ".join(problems)
    return done, left


def _net_changes(steps: Iterable[Values]) -> Values:
    """Join the changes of several commands. If someone else changed a value between two, only the later counts."""
    overall: Values = {}
    for step in steps:
        for name, (before, after) in step.items():
            follows_on = name in overall and overall[name][1] == before
            first = overall[name][0] if follows_on else before
            overall[name] = (first, after)
    return {name: values for name, values in overall.items() if values[0] != values[1]}


class _Repository:
    def __init__(self, folder: Path, done: list[str]) -> None:
        self._folder = folder
        self._done = done

    def restore(self, refs: Values, staged: Values) -> list[str]:
        """Put the refs and the index back, and return the problems."""
        current = git_state.read_refs(self._folder)
        if current is None:
            return ["git cannot read this repository"]
        moved_on = [ref for ref, values in refs.items() if current.get(ref, "") not in values]
        problems = [f"{_shorten(ref)} has moved since" for ref in moved_on]
        # What is checked out stays, with its index, if the owner has gone on from there.
        is_in_use = "HEAD" in moved_on or current["HEAD"].removeprefix(SYMBOLIC) in moved_on
        checked_out = {"HEAD", current["HEAD"].removeprefix(SYMBOLIC)} if is_in_use else set()
        for ref, (before, after) in sorted(refs.items(), key=_restore_order):
            if current.get(ref, "") != after or ref in checked_out:
                continue
            if git_state.set_ref(self._folder, ref, before, after):
                self._done.append(_describe(ref, before, after))
            else:
                problems.append(f"git could not put {_shorten(ref)} back")
        return problems if is_in_use else problems + self._restore_staged(staged)

    def _restore_staged(self, staged: Values) -> list[str]:
        current: Mapping[str, str] = (git_state.read_staged(self._folder) if staged else None) or {}
        unchanged = {name: values for name, values in staged.items() if current.get(name, "") == values[1]}
        if unchanged and not git_state.set_staged(self._folder, unchanged):
            return ["git could not put back what was staged"]
        restaged = [name for name, values in staged.items() if current.get(name, "") not in values]
        return [f"{', '.join(restaged[:5])} has been staged since"] if restaged else []


def _restore_order(change: tuple[str, tuple[str, str]]) -> tuple[bool, bool]:
    """Sort deletions first, since `a` and `a/b` cannot both exist, and HEAD last."""
    ref, (before, _) = change
    return ref == "HEAD", bool(before)


def _shorten(name: str) -> str:
    """Shorten a ref's name or a commit's id, as git does."""
    name = name.removeprefix(SYMBOLIC)
    for prefix in ("refs/heads/", "refs/tags/", "refs/remotes/", "refs/"):
        if name.startswith(prefix):
            return name.removeprefix(prefix)
    return name[:9]


def _describe(ref: str, before: str, after: str) -> str:
    if before.startswith(SYMBOLIC):
        return f"Switched back to {_shorten(before)}"
    if not before:
        return f"Removed {_shorten(ref)}, which was at {_shorten(after)}"
    was = f", from {_shorten(after)}" if after else ""
    return f"Put {_shorten(ref)} back at {_shorten(before)}{was}"
