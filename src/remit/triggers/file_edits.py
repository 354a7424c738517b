"""Change some keys of a trigger's front matter, and leave every other byte of the file as its owner wrote it."""

import re
from collections.abc import Mapping
from typing import Any

from remit.store.formats import front_matter, okf
from remit.store.formats.merge import encode_like, lines_of


def set_keys(data: bytes, keys: Mapping[str, Any]) -> bytes:
    """Return the file with these keys set; None removes one. Raises ValueError if anything else would change."""
    lines = lines_of(data)
    before = front_matter.parse("\n".join(lines))
    fences = [number for number, line in enumerate(lines) if line.strip() == "---"]
    if len(fences) < 2:
        raise ValueError("its front matter is not between two lines of ---")
    block = lines[fences[0] + 1 : fences[1]]
    for key, value in keys.items():
        if before.meta.get(key) != value:
            block = _set_key(block, key, value)
    text = "\n".join([*lines[: fences[0] + 1], *block, *lines[fences[1] :]])
    after = front_matter.parse(text)
    others_before = {key: value for key, value in before.meta.items() if key not in keys}
    others_after = {key: value for key, value in after.meta.items() if key not in keys}
    has_keys = all((after.meta.get(key) is None) == (value is None) for key, value in keys.items())
    if others_before != others_after or before.body != after.body or not has_keys:
        raise ValueError("its front matter is written in a way that only the owner can safely edit")
    return encode_like(data, text)


def _set_key(block: list[str], key: str, value: Any) -> list[str]:
    """Replace a key's lines, and keep the comments on them."""
    new = [] if value is None else okf.to_yaml({key: value}).splitlines()
    first = next((number for number, line in enumerate(block) if re.match(rf"[\"']?{key}[\"']?\s*:", line)), None)
    if first is None:
        return [*block, *new]
    end = first + 1
    while end < len(block) and block[end].startswith((" ", "\t", "- ")):
        end += 1
    comments = [match[0] for line in block[first:end] if (match := re.search(r"\s+#.*", line))]
    if new and comments:
        new[0] += comments.pop(0)
    return [*block[:first], *new, *(comment.strip() for comment in comments), *block[end:]]
