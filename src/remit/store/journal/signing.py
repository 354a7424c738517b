"""The journal's key and its signed head. Both live outside the database, so that any edit to it shows."""

import hmac
import secrets
from contextlib import suppress
from pathlib import Path

from remit.store.fs.files import sync_folder, write_atomically

GENESIS = "0" * 64
KEY_BYTES = 32
# Files in the state folder.
KEY = "keys/journal"
HEAD = "head"
SPARE_HEAD = "spare/head"
Head = tuple[int, str]  # the id and hash of the last sealed event


def was_used(state: Path) -> bool:
    """Whether the workspace has had a journal."""
    return any((state / name).exists() for name in (HEAD, SPARE_HEAD, "history"))


def has_key(state: Path) -> bool:
    return (state / KEY).is_file() and (state / KEY).stat().st_size == KEY_BYTES


class JournalSigner:
    """Signs events and heads.

    The head is kept twice, so that the spare one shows when an old database and its old head were put back together.
    """

    def __init__(self, state: Path) -> None:
        """Make a key if there is none."""
        self._head = state / HEAD
        self._spare_head = state / SPARE_HEAD
        if not (state / KEY).exists():
            write_atomically(state / KEY, secrets.token_bytes(KEY_BYTES), mode=0o600)
            sync_folder((state / KEY).parent)
        self._key = (state / KEY).read_bytes()

    def sign(self, *parts: object) -> str:
        return hmac.digest(self._key, "\x1f".join(map(str, parts)).encode(), "sha256").hex()

    @property
    def identity(self) -> str:
        """An id for the workspace, on servers that other workspaces may share."""
        return self.sign("workspace")[:16]

    def head(self) -> Head | None:
        """Return the signed head, or None if it is missing or forged."""
        return self._read(self._head)

    def spare_head(self) -> Head | None:
        return self._read(self._spare_head)

    def claimed_heads(self) -> list[Head]:
        """Return what the heads say, whoever signed them. With the key lost, that still shows a cut-off tail."""
        heads = []
        for path in (self._head, self._spare_head):
            with suppress(FileNotFoundError, ValueError):
                number, link, _ = path.read_text().split()
                heads.append((int(number), link))
        return heads

    def _read(self, path: Path) -> Head | None:
        try:
            number, link, signature = path.read_text().split()
            genuine = hmac.compare_digest(signature.encode(), self.sign("head", int(number), link).encode())
        except (FileNotFoundError, ValueError):
            return None
        return (int(number), link) if genuine else None

    def _line(self, number: int, link: str) -> bytes:
        return f"{number:020} {link} {self.sign('head', number, link)}\n".encode()

    def reset(self, number: int, link: str) -> None:
        """Write both heads anew."""
        for path in (self._head, self._spare_head):
            write_atomically(path, self._line(number, link))
        sync_folder(self._head.parent)

    def advance(self, number: int, link: str) -> None:
        """Move both heads to a later event. Call it after the event has reached the disk.

        A crash then leaves a head that is behind, which is no damage. The head is overwritten in place, at a fixed
        size within one sector, so this needs no free space and cannot be half done.
        """
        line = self._line(number, link)
        with self._head.open("r+b", buffering=0) as file:
            file.write(line)
        with suppress(FileNotFoundError), self._spare_head.open("r+b", buffering=0) as file:
            file.write(line)
