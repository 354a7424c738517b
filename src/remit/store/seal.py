"""The journal's key, and its signed head. Both live outside the database, so that editing it shows."""

import hmac
import secrets
from pathlib import Path

from remit.store.files import write_atomically

GENESIS = "0" * 64


class Seal:
    def __init__(self, state: Path) -> None:
        self._head = state / "head"
        key = state / "keys" / "journal"
        if not key.exists():
            write_atomically(key, secrets.token_bytes(32), mode=0o600)
        self._key = key.read_bytes()

    def sign(self, *parts: object) -> str:
        return hmac.digest(self._key, "\x1f".join(map(str, parts)).encode(), "sha256").hex()

    @property
    def identity(self) -> str:
        """Names the workspace to servers that others may share."""
        return self.sign("workspace")[:16]

    @property
    def exists(self) -> bool:
        return self._head.exists()

    def head(self) -> tuple[int, str] | None:
        """The id and hash of the last sealed event; None if the head is missing or forged."""
        try:
            number, link, signature = self._head.read_text().split()
            genuine = hmac.compare_digest(signature.encode(), self.sign("head", int(number), link).encode())
        except (FileNotFoundError, ValueError):
            return None
        return (int(number), link) if genuine else None

    def _line(self, number: int, link: str) -> bytes:
        return f"{number:020} {link} {self.sign('head', number, link)}\n".encode()

    def reset(self, number: int, link: str) -> None:
        write_atomically(self._head, self._line(number, link))

    def advance(self, number: int, link: str) -> None:
        """In place, at a fixed size within one sector: this needs no free space and cannot be half done."""
        with self._head.open("r+b", buffering=0) as file:
            file.write(self._line(number, link))
