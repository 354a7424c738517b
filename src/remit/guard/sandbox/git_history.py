"""Tell the owner's own commits from those that commands made or fetched.

A command can write anything into `.git`. So the owner's refs are noted before commands run, and every object that is
read on the way from them to a file is checked against its hash.
"""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations
from pathlib import Path

from remit.core.base import digest, fingerprint
from remit.core.errors import RemitError
from remit.core.patch import edits_between
from remit.store.formats.merge import lines_of, rebase_edits
from remit.store.fs import project
from remit.store.git import git, repositories
from remit.store.git.git_objects import GitObjects, object_id
from remit.store.undo.snapshot import LINK, Snapshot

MOST_COMMITS = 3000  # that are searched for one version of a file
MOST_MERGED = 12  # the latest versions of a file, among which a merge is looked for
MOST_REMEMBERED = 2000  # of the owner's former tips


class OwnersHistory:
    """The commits and file versions of one project that are known to be the owner's."""

    def __init__(self, state: Path, root: Path) -> None:
        self._root = root
        self._record = project.record_of(state, root)
        self._owners_tips: list[str] | None = None  # as noted before this process's commands

    def note_owners_refs(self, snapshot: Snapshot) -> None:
        """Record the owner's refs, before a command.

        A ref that has moved since the last command was moved by the owner.
        """
        record = self._record.read()
        self._owners_tips = record.get("owners_tips", [])
        stamp = self._refs_stamp(snapshot)
        if record.get("refs") != stamp:
            commands_tips = set(record.get("commands_tips", ()))
            tips = [tip for tip in self._tips() if tip not in commands_tips]
            self._owners_tips = list(dict.fromkeys([*tips, *self._owners_tips]))[: len(tips) + MOST_REMEMBERED]
            self._record.set({"refs": stamp, "owners_tips": self._owners_tips})

    def note_commands_refs(self, snapshot: Snapshot) -> None:
        """Record any new tip as a command's, after the command has ended."""
        record = self._record.read()
        stamp = self._refs_stamp(snapshot)
        if record.get("refs") != stamp:
            owners = set(record.get("owners_tips", ()) if self._owners_tips is None else self._owners_tips)
            made = {*record.get("commands_tips", ()), *(tip for tip in self._tips() if tip not in owners)}
            remaining = [tip for tip in record.get("owners_tips", ()) if tip not in made]
            self._record.set({"refs": stamp, "commands_tips": sorted(made), "owners_tips": remaining})

    def note_owners_version(self, path: Path, content: bytes) -> None:
        """Remember an uncommitted version of the owner's that git has put aside, as `git stash` does."""
        self._record.set({"versions": [*self._record.read().get("versions", ())[-100:], _version_key(path, content)]})

    def has_version(self, path: Path, content: bytes) -> bool:
        """Whether the file had this content in one of the owner's commits, or before git put it aside."""
        record = self._record.read()
        if _version_key(path, content) in record.get("versions", ()):
            return True
        top = repositories.nearest_top(path.parent)
        if not top:
            return False
        content = content.removeprefix(LINK)
        spellings = {content, content.replace(b"\r\n", b"\n")}
        with suppress(OSError), _Commits(self._root) as objects:
            for tree in objects.trees_of_history(record.get("owners_tips", [])):
                blob = objects.find(tree, path.relative_to(top).parts)
                if blob and any(blob == object_id(b"blob", spelling, len(blob)) for spelling in spellings):
                    return True
        return False

    def is_merge(self, path: Path, before: bytes, after: bytes) -> bool:
        """Whether `after` is the owner's `before`, with the change between two of their own versions merged in."""
        top = repositories.nearest_top(path.parent)
        if not top:
            return False
        with suppress(OSError), _Commits(self._root) as objects:
            trees = objects.trees_of_history(self._record.read().get("owners_tips", []))
            blobs = dict.fromkeys(objects.find(tree, path.relative_to(top).parts) for tree in trees)
            versions = [objects.read(blob) for blob in filter(None, blobs)][:MOST_MERGED]
            for base, other in permutations(versions, 2):
                with suppress(RemitError):
                    if rebase_edits(edits_between(lines_of(base), lines_of(other)), base, before) == after:
                        return True
        return False

    def is_in_head(self, path: Path) -> bool:
        top = repositories.nearest_top(path.parent)
        if not top or (top != self._root and not repositories.main_git_folder(top)):
            return False
        return git.run(top, "cat-file", "-e", f"HEAD:{path.relative_to(top).as_posix()}") is not None

    def _tips(self) -> list[str]:
        head = git.run(self._root, "rev-parse", "--verify", "--quiet", "HEAD") or ""
        refs = git.run(self._root, "for-each-ref", "--format=%(objectname)") or ""
        return list(dict.fromkeys((head + refs).split()))

    def _refs_stamp(self, snapshot: Snapshot) -> str:
        """Return a fingerprint that changes whenever a ref does."""
        common = f"{repositories.common_folder(self._root)}{os.sep}"
        places = tuple(common + name for name in ("refs", "reftable", "packed-refs", "HEAD", "worktrees"))
        return fingerprint(
            sorted((name, entry[0]) for name, entry in snapshot.files.items() if name.startswith(places))
        )


def _version_key(path: Path, content: bytes) -> str:
    return digest(os.fsencode(path) + b"\0" + content)


class _Commits(GitObjects):
    """Follows commits to their trees and files."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._trees: dict[str, bytes] = {}

    def trees_of_history(self, tips: list[str]) -> Iterator[str]:
        """Yield the tree of each commit, the tips first and then their ancestors."""
        pending = deque(tips)
        seen = set(tips)
        for _ in range(len(tips) + MOST_COMMITS):
            if not pending:
                return
            headers = self.read(pending.popleft()).partition(b"\n\n")[0].decode(errors="replace")
            for line in headers.split("\n"):
                field, _, value = line.partition(" ")
                if field == "tree":
                    yield value
                elif field in ("parent", "object") and value not in seen:  # a tag names its commit as "object"
                    seen.add(value)
                    pending.append(value)

    def find(self, tree: str, parts: tuple[str, ...]) -> str | None:
        """Return the id of what a tree holds at that path."""
        current = tree
        for part in parts:
            if current not in self._trees:
                self._trees[current] = self.read(current)
            entry = _tree_entry(self._trees[current], os.fsencode(part), len(tree) // 2)
            if not entry:
                return None
            current = entry
        return current


def _tree_entry(tree: bytes, wanted: bytes, id_bytes: int) -> str | None:
    """Return the id of the named entry in a tree.

    A tree is a row of entries: a mode, a space, a name, a null byte and a raw id.
    """
    start = 0
    while (end := tree.find(b"\0", start)) >= 0:
        if tree[start:end].partition(b" ")[2] == wanted:
            return tree[end + 1 : end + 1 + id_bytes].hex()
        start = end + 1 + id_bytes
    return None
