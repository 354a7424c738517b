"""Validate front matter against a pydantic model, and write front matter and a body as a Markdown file."""

import difflib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from remit.core.artifact import Artifact
from remit.core.errors import RemitError, UsageError
from remit.store.formats import okf
from remit.store.formats.encoding import read_text

T = TypeVar("T", bound=BaseModel)
NAME = re.compile(r"\w[\w .-]{0,99}")
_PLAIN_WORDS = {
    "Input should": "should",
    "Tuple": "it",
    "tuple": "list",
    "Field required": "it is missing",
    " after validation": "",
}


def locate_key(path: Path, key: str) -> str:
    """Return "path:line" for a key in the file's front matter, or line 1 if it is not there."""
    with suppress(OSError, RemitError):
        text = read_text(path)
        match = re.search(rf"(?m)^{re.escape(key)}\s*:", text)
        if match:
            line = text.count("\n", 0, match.start()) + 1
            return f"{path}:{line}"
    return f"{path}:1"


def validate(form: type[T], values: Mapping[str, Any], path: Path | None = None) -> T:
    """Validate the values, treating None as absent. Raises UsageError, with the line if there is a `path`."""
    try:
        return form.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        keys = [str(part + 1) if isinstance(part, int) else part for part in first["loc"] if "[" not in str(part)]
        problem = _explain(form, keys, first["type"], first["msg"])
        location = ""
        if path:
            location = locate_key(path, keys[0] if keys else "") + ": "
        ending = "?" if "did you" in problem else "."
        raise UsageError(f"{location}{'.'.join(keys)}: {problem}{ending}") from error


def _explain(form: type[BaseModel], keys: list[str], kind: str, message: str) -> str:
    """Put one of pydantic's errors in the owner's words."""
    if kind == "extra_forbidden":
        similar = difflib.get_close_matches(keys[-1], form.model_fields, n=1)
        return f'there is no such key; did you mean "{similar[0]}"' if similar else "there is no such key"
    if kind in ("model_type", "dict_type"):
        return "should be keys with values"
    message = message.removeprefix("Value error, ")
    for technical, plain in _PLAIN_WORDS.items():
        message = message.replace(technical, plain)
    return message


def require_front_matter(file: Artifact) -> Mapping[str, Any]:
    """Return the front matter of a file that sets limits. If it is unreadable, raise: it must not pass for none."""
    if not file.meta and file.body.startswith("---") and ":" in file.body.partition("\n\n")[0]:
        raise UsageError(f"{file.path}:1: the front matter cannot be read. It should be keys with values.")
    return file.meta


def to_markdown(meta: Mapping[str, Any], body: str) -> bytes:
    """Return a Markdown file with this front matter and body. Empty values are left out."""
    kept = {key: value for key, value in meta.items() if value not in (None, "", [], {})}
    return okf.document(kept, body)


def slug(text: str, words: int = 6) -> str:
    """Return the text's first words as a file name."""
    return "-".join(re.findall(r"[^\W_]+", text.lower())[:words])[:60].strip("-") or "untitled"
