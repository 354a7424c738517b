"""`${NAME}` and `${NAME:-default}` in settings. They are filled in memory only."""

import os
import re
from typing import Any

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def expand(value: Any) -> Any:
    """A reference to an unset variable stays as it is: that is an error only where the value is needed."""
    match value:
        case str():
            return _REFERENCE.sub(lambda m: os.environ.get(m[1]) or (m[0] if m[2] is None else m[2]), value)
        case dict():
            return {key: expand(item) for key, item in value.items()}
        case list():
            return [expand(item) for item in value]
    return value


def unset(value: str) -> str | None:
    """The name of a variable that an expanded value still lacks."""
    match = _REFERENCE.search(value)
    return match[1] if match else None
