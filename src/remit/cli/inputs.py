"""What comes with a request: piped text, and files named with @."""

import json
import os
import re
from pathlib import Path
from typing import Any

from remit.cli import stdin
from remit.cli.ui.terminal import here, remote, say
from remit.core.errors import RemitError, UsageError
from remit.core.limits import PIPED_BYTES
from remit.store.formats.encoding import NotTextError, decode, read_text
from remit.store.fs.files import at_home, describe, size_text

_MENTION = re.compile(r'(?<!\S)@(?:"([^"]+)"|(\S+))')


def piped() -> str:
    data = handed.piped if (handed := remote.get()) else stdin.read()
    if len(data) > PIPED_BYTES:
        raise UsageError(
            f"The piped input is over {size_text(PIPED_BYTES)}. Save it, and name the file in your request."
        )
    if not data:
        return ""
    try:
        return decode(data, "The piped input")
    except NotTextError as error:
        raise UsageError(f"{error} Save it, and use --attach.") from error


def mentioned(text: str, folder: Path) -> list[str]:
    """Only files that exist, since @ also starts handles and decorators."""
    found = []
    for quoted, bare in _MENTION.findall(text):
        spellings = [quoted] if quoted else [bare, bare.rstrip(".,;:!?)'\"")]
        existing = [name for name in spellings if os.path.isfile(folder / at_home(name))]  # noqa: PTH113 (never raises)
        if not existing and re.search(r"\w\.[a-z]{1,4}$", spellings[-1]):
            say(f"There is no file {spellings[-1]}, so it is not attached.", "yellow", stderr=True)
        found += existing[:1]
    return list(dict.fromkeys(found))


def schema(name: str) -> dict[str, Any]:
    try:
        value = json.loads(read_text(here() / at_home(name)))
    except json.JSONDecodeError as error:
        raise UsageError(f"{name}:{error.lineno}: this is not JSON ({error.msg}).") from error
    except (OSError, RemitError, RecursionError) as error:
        raise UsageError(f"Cannot read the schema: {describe(error)}") from error
    if not isinstance(value, dict):
        raise UsageError(f"{name} should hold one JSON Schema object.")
    return value
