"""`${NAME}`, `${NAME:-default}` and `${keyring:NAME}` in settings. They are filled in memory only."""

import re
from typing import Any

from remit.core.errors import ToolError
from remit.store.config.environment import environ

KEYRING_SERVICE = "remit"
_REFERENCE = re.compile(r"\$\{((?:keyring:)?[A-Za-z_]\w*)(?::-([^}]*))?\}")
from_keyring: dict[str, str] = {}  # asked once a process, since the keyring may prompt; also what must be masked


def _value(name: str) -> str | None:
    if not name.startswith("keyring:"):
        return environ().get(name)
    if name not in from_keyring:
        import keyring

        try:
            from_keyring[name] = keyring.get_password(KEYRING_SERVICE, name.removeprefix("keyring:")) or ""
        except keyring.errors.KeyringError:  # locked or absent, which shows where the value is needed
            from_keyring[name] = ""
    return from_keyring[name]


def expand(value: Any) -> Any:
    """A reference to an unset name stays as it is: that is an error only where the value is needed."""
    match value:
        case str():
            return _REFERENCE.sub(lambda m: _value(m[1]) or (m[0] if m[2] is None else m[2]), value)
        case dict():
            # A hook's command is a shell's to fill, and a rule's text must not hold a key.
            return {key: item if key in ("hooks", "rules") else expand(item) for key, item in value.items()}
        case list():
            return [expand(item) for item in value]
    return value


def needed(value: str | None, what: str) -> str:
    """The value, for a tool that cannot work without it."""
    if name := unset(value or ""):
        raise ToolError(f"{what} needs ${{{name}}}, which is not set.")
    return value or ""


def unset(value: str) -> str | None:
    """The name that an expanded value still lacks."""
    match = _REFERENCE.search(value)
    return match[1] if match else None
