"""Read a repository's objects. A command can write anything there, so each is checked against its id."""

import hashlib
import subprocess
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from remit.store.git import git


def object_id(kind: bytes, content: bytes, length: int) -> str:
    """Hash an object as git does. The `length` of the repository's ids says which algorithm it uses."""
    algorithm = "sha1" if length == 40 else "sha256"
    return hashlib.new(algorithm, b"%s %d\0%s" % (kind, len(content), content), usedforsecurity=False).hexdigest()


class GitObjects:
    """Reads a repository's objects through one git process, which is started at the first read."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._git: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._git:
            self._git.kill()
            self._git.communicate()

    def read(self, name: str) -> bytes:
        """Return an object's content, or empty bytes if it is missing or does not match its id."""
        with suppress(OSError):
            self._git = self._git or self._start_git()
            assert self._git.stdin and self._git.stdout
            self._git.stdin.write(f"{name}\n".encode())
            self._git.stdin.flush()
            heading = self._git.stdout.readline().split()
            if len(heading) == 3:
                content = self._git.stdout.read(int(heading[2]) + 1)[:-1]
                return content if object_id(heading[1], content, len(name)) == name else b""
        return b""

    def _start_git(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [git.program() or "git", "cat-file", "--batch"],
            cwd=self._root,
            env=git.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def find_blob(self, content: bytes) -> str | None:
        """Return the id under which git holds this content, if it does."""
        blob = object_id(b"blob", content, self._id_length)
        return blob if content and self.read(blob) else None

    @cached_property
    def _id_length(self) -> int:
        return 64 if git.Setting("extensions.objectformat", "sha256") in git.settings(self._root) else 40
