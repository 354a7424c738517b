"""Keep the owner's keys: in the system's keyring, or in a private file where there is none."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.store.fs.files import describe_error, stamp, write_atomically
from remit.store.fs.layout import key_folder

KEYRING_SERVICE = "remit"
# The keyring may prompt, so each of its keys is read once. Every change rewrites the file, whose stamp ends that.
_from_keyring: dict[tuple[str, str], str] = {}


def key_file() -> Path:
    return key_folder() / "secrets.json"


def look_up(name: str) -> str:
    """Return the key, or "" if there is none or the keyring is locked. That shows where the key is needed."""
    in_file = _read_file().get(name)
    if in_file:
        return in_file
    path = key_file()
    entry = (name, stamp(path.stat()) if path.exists() else "")
    if entry not in _from_keyring:
        import keyring

        try:
            _from_keyring[entry] = keyring.get_password(KEYRING_SERVICE, name) or ""
        except keyring.errors.KeyringError:
            _from_keyring[entry] = ""
    return _from_keyring[entry]


def known_values() -> list[str]:
    """Return the keys to mask: all in the file, and those that this process has read from the keyring."""
    return [*_read_file().values(), *_from_keyring.values()]


def store(name: str, value: str) -> str:
    """Store a key, and return in words where it is."""
    import keyring

    _check_name(name)
    is_in_keyring = False
    with suppress(keyring.errors.KeyringError):
        keyring.set_password(KEYRING_SERVICE, name, value)
        is_in_keyring = keyring.get_password(KEYRING_SERVICE, name) == value  # one that is turned off keeps nothing
    with _editing_file() as keys:
        if is_in_keyring:
            keys.pop(name, None)
        else:
            keys[name] = value
    return "the system's keyring" if is_in_keyring else f"{key_file()}, which only you can read"


def delete(name: str) -> None:
    """Delete a key. Raises NotFoundError if there is none."""
    import keyring

    _check_name(name)
    with _editing_file() as keys:
        was_in_file = keys.pop(name, None) is not None
        try:
            keyring.delete_password(KEYRING_SERVICE, name)
        except keyring.errors.KeyringError as error:
            if was_in_file:
                return
            if isinstance(error, keyring.errors.NoKeyringError | keyring.errors.PasswordDeleteError):
                raise NotFoundError(f'There is no key "{name}".') from error
            raise RemitError(f"The keyring refused: {error}") from error


def reference_to(name: str) -> str:
    """Return the text that stands for the key in the settings."""
    return f"${{keyring:{name}}}"


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise UsageError(f'"{name}" cannot name a secret. Use letters, digits and _.')


def _read_file() -> dict[str, str]:
    path = key_file()
    try:
        keys = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
    except ValueError:
        keys = None
    if not (isinstance(keys, dict) and all(isinstance(value, str) for value in keys.values())):
        raise UsageError(f"{path} is damaged. Delete it, and enter your keys again with `remit setup`.")
    return keys


@contextmanager
def _editing_file() -> Iterator[dict[str, str]]:
    from filelock import FileLock

    path = key_file()
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            keys = _read_file()
            yield keys
            write_atomically(path, json.dumps(keys, indent=1).encode(), mode=0o600)
    except OSError as error:
        raise RemitError(f"The key cannot be stored: {describe_error(error)}.") from error
