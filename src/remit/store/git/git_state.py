"""Read and set a repository's refs and what is staged in it. Each function takes git's own folder."""

import os
from collections.abc import Mapping
from pathlib import Path

from remit.store.fs import temporary
from remit.store.git import git

SYMBOLIC = "ref: "  # before the name of the branch that HEAD is on
_STASH = "refs/stash"


def _run(folder: Path, *arguments: str, given: bytes = b"", index: Path | None = None) -> str | None:
    return git.run(folder, "--git-dir=.", *arguments, given=given, index=index)


def read_refs(folder: Path) -> dict[str, str] | None:
    """Return where HEAD and each ref point, or None if git cannot tell. A linked worktree has only its HEAD."""
    branch = _run(folder, "symbolic-ref", "--quiet", "HEAD")
    head = SYMBOLIC + branch if branch else _run(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    is_linked_worktree = (folder / "commondir").exists()
    listed = "" if is_linked_worktree else _run(folder, "for-each-ref", "--format=%(refname) %(objectname) %(symref)")
    if head is None or listed is None:
        return None
    rows = [line.split(" ") for line in listed.split("\n") if line]
    return {"HEAD": head.strip()} | {name: target for name, target, symbolic in rows if not symbolic}


def set_ref(folder: Path, name: str, value: str, current: str) -> bool:
    """Move a ref from its `current` value, and return whether that worked. "" means no such ref."""
    reason = ("-m", "remit undo")
    if value.startswith(SYMBOLIC):
        return _run(folder, "symbolic-ref", *reason, name, value.removeprefix(SYMBOLIC)) is not None
    if not value:
        return _run(folder, "update-ref", *reason, "--no-deref", "-d", name, current) is not None
    log = folder / "logs" / _STASH
    stashes = log.read_bytes() if name == _STASH and log.is_file() else None
    expected = () if current.startswith(SYMBOLIC) else (current,)
    worked = _run(folder, "update-ref", *reason, "--no-deref", name, value, *expected) is not None
    if stashes is not None:  # the list of stashes is this ref's log, which must not gain a line
        log.write_bytes(stashes)
    return worked


def read_staged(folder: Path, index: bytes | None = None) -> dict[str, str] | None:
    """Return each file's entries, one a line, in the repository's index or in an earlier copy of that."""
    if index is None:
        listed = _run(folder, "ls-files", "--stage", "-z")
    else:
        with temporary.folder() as scratch:
            copy = Path(scratch, "index")
            copy.write_bytes(index)
            listed = _run(folder, "ls-files", "--stage", "-z", index=copy)
    if listed is None:
        return None
    staged: dict[str, str] = {}
    for row in listed.split("\0")[:-1]:
        entry, _, name = row.partition("\t")
        staged[name] = f"{staged[name]}\n{entry}" if name in staged else entry
    return staged


def set_staged(folder: Path, changes: Mapping[str, tuple[str, str]]) -> bool:
    """Replace files' entries, and return whether that worked. Each file maps to its wanted and its current entries."""
    removals = [f"0 {now.split()[1]}\t{name}\0" for name, (_, now) in changes.items() if now]
    additions = [f"{entry}\t{name}\0" for name, (wanted, _) in changes.items() for entry in wanted.splitlines()]
    instructions = os.fsencode("".join(removals + additions))
    return _run(folder, "update-index", "-z", "--index-info", given=instructions) is not None


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Return the value before and after of each name that differs."""
    names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
    return {name: (before.get(name, ""), after.get(name, "")) for name in names}
