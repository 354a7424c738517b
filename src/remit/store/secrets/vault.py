"""Encrypt the copies of files that hold secrets, with a key that no backup has."""

import hmac
import os
import secrets
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from remit.store.fs.files import write_atomically
from remit.store.fs.layout import ON_POSTGRES_MARKER

SEALED = b"remit-sealed-1\0"  # no zlib stream starts like this
KEY_NAME = "secrets.key"
_NONCE_BYTES = 12


def owners_key_file() -> Path | None:
    """Return where the key belongs in the owner's data folder. A container may have no such folder."""
    from platformdirs import user_data_path

    try:
        folder = user_data_path("remit", appauthor=False)
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder / KEY_NAME


class Vault:
    """Encrypts and decrypts copies.

    The key is made on first use, in the owner's data folder. A cluster's machines share one, in the workspace.
    """

    def __init__(self, state: Path, key_file: Path | None = None) -> None:
        self._state = state
        self._given_key_file = key_file

    @cached_property
    def key_file(self) -> Path:
        if self._given_key_file:
            return self._given_key_file
        shared = self._state / "keys" / KEY_NAME
        if (self._state / ON_POSTGRES_MARKER).exists() or shared.exists():
            return shared
        return owners_key_file() or shared

    @cached_property
    def _key(self) -> bytes:
        if not self.key_file.exists():
            from filelock import FileLock

            self.key_file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(self.key_file.with_suffix(".lock")):
                if not self.key_file.exists():
                    write_atomically(self.key_file, secrets.token_hex(32).encode(), mode=0o600)
        return self.key_file.read_bytes().strip()

    def derive(self, purpose: str) -> bytes:
        """Return 32 bytes that only the key's holder can compute."""
        return hmac.digest(self._key, purpose.encode(errors="backslashreplace"), "sha256")

    def seal(self, content: bytes) -> bytes:
        """Encrypt the content."""
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        nonce = os.urandom(_NONCE_BYTES)
        return SEALED + nonce + AESGCM(self.derive("copies")).encrypt(nonce, content, None)

    def unseal(self, sealed: bytes) -> bytes | None:
        """Decrypt the content. Return None if it is damaged, or was sealed with another key."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        body = sealed.removeprefix(SEALED)
        with suppress(InvalidTag, ValueError):
            return AESGCM(self.derive("copies")).decrypt(body[:_NONCE_BYTES], body[_NONCE_BYTES:], None)
        return None
