"""Read what comes with a request: piped text, files named with @, and a schema."""

import json
import os
import re
from pathlib import Path
from typing import Any

from remit.api import owner_named_files
from remit.cli import stdin
from remit.cli.ui.terminal import current_folder, remote, say
from remit.core.errors import RemitError, UsageError
from remit.core.limits import PIPED_BYTES
from remit.present.text import describe_error, format_size

_MENTION = re.compile(r'(?<!\S)@(?:"([^"]+)"|(\S+))')


def read_piped() -> str:
    terminal = remote.get()
    data = terminal.piped if terminal else stdin.read()
    if len(data) > PIPED_BYTES:
        raise UsageError(
            f"The piped input is over {format_size(PIPED_BYTES)}. Save it, and name the file in your request."
        )
    return owner_named_files.decode_piped(data) if data else ""


def find_mentioned_files(text: str, folder: Path) -> list[str]:
    """List the files that the text names with @. Only existing ones count, since @ also starts handles."""
    files = []
    for quoted, bare in _MENTION.findall(text):
        spellings = [quoted] if quoted else [bare, bare.rstrip(".,;:!?)'\"")]
        existing = [name for name in spellings if os.path.isfile(owner_named_files.locate(name, folder))]  # noqa: PTH113 (never raises)
        if not existing and re.search(r"\w\.[a-z]{1,4}$", spellings[-1]):
            say(f"There is no file {spellings[-1]}, so it is not attached.", "yellow", stderr=True)
        files += existing[:1]
    return list(dict.fromkeys(files))


def read_schema(name: str) -> dict[str, Any]:
    try:
        value = json.loads(owner_named_files.read_text(owner_named_files.locate(name, current_folder())))
    except json.JSONDecodeError as error:
        raise UsageError(f"{name}:{error.lineno}: this is not JSON ({error.msg}).") from error
    except (OSError, RemitError, RecursionError) as error:
        raise UsageError(f"Cannot read the schema: {describe_error(error)}") from error
    if not isinstance(value, dict):
        raise UsageError(f"{name} should hold one JSON Schema object.")
    return value
