"""The journal's key, and its signed head. Both live outside the database, so that editing it shows."""

import hmac
import secrets
from contextlib import suppress
from pathlib import Path

from remit.store.fs.files import sync_folder, write_atomically

GENESIS = "0" * 64
KEY_BYTES = 32
KEY, HEAD, SPARE_HEAD = "keys/journal", "head", "spare/head"
Head = tuple[int, str]  # the id and hash of the last sealed event


def was_used(state: Path) -> bool:
    """Whether the workspace has had a journal."""
    return any((state / name).exists() for name in (HEAD, SPARE_HEAD, "history"))


def has_key(state: Path) -> bool:
    return (state / KEY).is_file() and (state / KEY).stat().st_size == KEY_BYTES


class JournalSigner:
    """The head is kept twice, so that the spare one shows a database and a head that were put back together."""

    def __init__(self, state: Path) -> None:
        """Make a key if there is none."""
        self._head, self._spare_head = state / HEAD, state / SPARE_HEAD
        if not (state / KEY).exists():
            write_atomically(state / KEY, secrets.token_bytes(KEY_BYTES), mode=0o600)
            sync_folder((state / KEY).parent)
        self._key = (state / KEY).read_bytes()

    def sign(self, *parts: object) -> str:
        return hmac.digest(self._key, "\x1f".join(map(str, parts)).encode(), "sha256").hex()

    @property
    def identity(self) -> str:
        """Names the workspace to servers that others may share."""
        return self.sign("workspace")[:16]

    def head(self) -> Head | None:
        """Return None if the head is missing or forged."""
        return self._read(self._head)

    def spare_head(self) -> Head | None:
        return self._read(self._spare_head)

    def claimed_heads(self) -> list[Head]:
        """Return what the heads say, whoever signed them. With the key lost, that still shows a cut-off tail."""
        found = []
        for path in (self._head, self._spare_head):
            with suppress(FileNotFoundError, ValueError):
                number, link, _ = path.read_text().split()
                found.append((int(number), link))
        return found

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
        for path in (self._head, self._spare_head):
            write_atomically(path, self._line(number, link))
        sync_folder(self._head.parent)

    def advance(self, number: int, link: str) -> None:
        """In place, at a fixed size within one sector: this needs no free space and cannot be half done.

        Call it after the event has reached the disk. A crash then leaves a head that is behind, which is no damage.
        """
        line = self._line(number, link)
        with self._head.open("r+b", buffering=0) as file:
            file.write(line)
        with suppress(FileNotFoundError), self._spare_head.open("r+b", buffering=0) as file:
            file.write(line)
