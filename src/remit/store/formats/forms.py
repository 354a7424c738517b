"""Read front matter into a record, and write one out as a Markdown file."""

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


def place(path: Path, key: str) -> str:
    """The file, and the line of that key."""
    with suppress(OSError, RemitError):
        if found := re.search(rf"(?m)^{re.escape(key)}\s*:", text := read_text(path)):
            return f"{path}:{text.count(chr(10), 0, found.start()) + 1}"
    return f"{path}:1"


def filled(form: type[T], values: Mapping[str, Any], path: Path | None = None) -> T:
    """Raises UsageError, with the file and line if there is one. A key with no value is as good as absent."""
    try:
        return form.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        keys = [str(part + 1) if isinstance(part, int) else part for part in first["loc"] if "[" not in str(part)]
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "should").replace("Tuple", "it")
        problem = (
            problem.replace("tuple", "list").replace("Field required", "it is missing").replace(" after validation", "")
        )
        if first["type"] == "extra_forbidden":
            near = difflib.get_close_matches(keys[-1], form.model_fields, n=1)
            problem = "there is no such key" + (f'; did you mean "{near[0]}"' if near else "")
        elif first["type"] in ("model_type", "dict_type"):
            problem = "should be keys with values"
        where = f"{place(path, keys[0] if keys else '')}: " if path else ""
        raise UsageError(f"{where}{'.'.join(keys)}: {problem}{'?' if 'did you' in problem else '.'}") from error


def sound(file: Artifact) -> Mapping[str, Any]:
    """The front matter of a file that sets bounds. One that could not be read at all must not pass for none."""
    if not file.meta and file.body.startswith("---") and ":" in file.body.partition("\n\n")[0]:
        raise UsageError(f"{file.path}:1: the front matter cannot be read. It should be keys with values.")
    return file.meta


def markdown(meta: Mapping[str, Any], body: str) -> bytes:
    kept = {key: value for key, value in meta.items() if value not in (None, "", [], {})}
    return okf.document(kept, body)


def slug(text: str, words: int = 6) -> str:
    return "-".join(re.findall(r"[^\W_]+", text.lower())[:words])[:60].strip("-") or "untitled"
