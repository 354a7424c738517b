"""Fill in `${NAME}`, `${NAME:-default}` and `${keyring:NAME}` in settings. The values are never written to disk."""

import re
from typing import Any

from remit.core.errors import ToolError
from remit.store.config.environment import environ
from remit.store.secrets import key_store

_REFERENCE = re.compile(r"\$\{((?:keyring:)?[A-Za-z_]\w*)(?::-([^}]*))?\}")


def _look_up(name: str) -> str | None:
    if not name.startswith("keyring:"):
        return environ().get(name)
    return key_store.look_up(name.removeprefix("keyring:"))


def _fill_reference(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    value = _look_up(name)
    if value:
        return value
    return reference[0] if default is None else default


def expand(value: Any) -> Any:
    """Fill in the references at any depth. One to an unset name stays, and is an error only where it is needed."""
    match value:
        case str():
            return _REFERENCE.sub(_fill_reference, value)
        case dict():
            # A hook's command is a shell's to fill, and a rule's text must not hold a key.
            return {key: item if key in ("hooks", "rules") else expand(item) for key, item in value.items()}
        case list():
            return [expand(item) for item in value]
    return value


def require_set(value: str | None, what: str) -> str:
    """Return the value for a tool that cannot work without it. Raises ToolError if it names an unset variable."""
    name = first_unset_name(value or "")
    if name:
        raise ToolError(f"{what} needs ${{{name}}}, which is not set.")
    return value or ""


def first_unset_name(value: str) -> str | None:
    """Return the first name in an expanded value that could not be filled in."""
    match = _REFERENCE.search(value)
    return match[1] if match else None
