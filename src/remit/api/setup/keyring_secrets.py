"""Keep keys in the system's keyring, where every workspace can use them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import keyring

from remit.core.errors import RemitError, UsageError
from remit.store.config.interpolation import KEYRING_SERVICE


def store(name: str, value: str) -> str:
    """Store a key, and return the text that stands for it in the settings."""
    with _keyring_errors(name):
        keyring.set_password(KEYRING_SERVICE, name, value)
    return f"${{keyring:{name}}}"


def delete(name: str) -> None:
    with _keyring_errors(name):
        keyring.delete_password(KEYRING_SERVICE, name)


@contextmanager
def _keyring_errors(name: str) -> Iterator[None]:
    """Check the secret's name, and turn the keyring's errors into ours."""
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UsageError(f'"{name}" cannot name a secret. Use letters, digits and _.')
    try:
        yield
    except keyring.errors.NoKeyringError as error:
        raise RemitError("This machine has no keyring. Keep the key in an environment variable.") from error
    except keyring.errors.KeyringError as error:
        raise RemitError(f"The keyring refused: {error}") from error
