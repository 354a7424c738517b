"""Read the YAML block at the top of a Markdown file, leniently: a flaw is a warning, never a lost file."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from remit.core.errors import RemitError
from remit.core.limits import FRONT_MATTER_CHARACTERS
from remit.core.sanitize import LimitError, storable

_BLOCK = re.compile(r"\A(\s*)---[ \t]*\n(.*?)(?<=\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)
_UNOPENED = re.compile(r"\A(\s*)((?:name|description):[^\n]*\n(?:[\w \t-][^\n]*\n)*?)---[ \t]*(?:\n|\Z)")
_UNCLOSED = re.compile(r"\A(\s*)---[ \t]*\n((?:[\w-]+:[^\n]*\n(?:[ \t][^\n]+\n)*)+)")
_KEY = re.compile(r"""^(?P<quote>["']?)(?P<name>[^\W\d][\w-]*)(?P=quote)[ \t]*:""", re.M)


class FrontMatterError(RemitError):
    """The block is too large to read safely."""


@dataclass(frozen=True)
class ParsedMarkdown:
    """A Markdown file, split into its front matter and its body."""

    meta: dict[str, Any] = field(default_factory=dict)
    body: str = ""
    body_line: int = 1
    warnings: tuple[str, ...] = ()  # each starts with its line number


def parse(text: str) -> ParsedMarkdown:
    """Split a Markdown file. Raises FrontMatterError only if the front matter is too large."""
    flaws = {_BLOCK: "", _UNOPENED: "has no opening ---", _UNCLOSED: "has no closing ---"}
    for pattern, flaw in flaws.items():
        match = pattern.match(text)
        if not match:
            continue
        first_line = text.count("\n", 0, match.start(2)) + 1
        meta, warnings = _parse_block(match[2], first_line)
        if meta is None:  # a rule above a paragraph, not front matter
            break
        if flaw:
            warnings = [*warnings, f"{first_line}: the front matter {flaw}"]
        return ParsedMarkdown(dict(meta), text[match.end() :], text.count("\n", 0, match.end()) + 1, tuple(warnings))
    return ParsedMarkdown(body=text)


@lru_cache(maxsize=64)  # an agent's file is read at every step, and YAML is slow
def _parse_block(block: str, first_line: int) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the block's keys and values, or None if it is no mapping; and any warnings."""
    from remit.store.formats import safe_yaml

    try:
        if len(block) > FRONT_MATTER_CHARACTERS:
            raise LimitError(f"is longer than {FRONT_MATTER_CHARACTERS:,} characters")
        try:
            value = safe_yaml.load(block)
        except safe_yaml.YamlError as error:
            return _parse_key_by_key(block) or None, [
                f"{first_line + error.line}: invalid YAML ({error}); read key by key"
            ]
    except LimitError as error:
        raise FrontMatterError(f"the front matter {error}") from None
    if value is None:
        return {}, []
    if isinstance(value, dict):
        return value, []
    return None, []


def _parse_key_by_key(block: str) -> dict[str, Any]:
    """Read each top-level key alone. One that is still not YAML (mostly an unquoted colon) is plain text."""
    from remit.store.formats import safe_yaml

    keys = list(_KEY.finditer(block))
    meta: dict[str, Any] = {}
    for index, key in enumerate(keys):
        end = keys[index + 1].start() if index + 1 < len(keys) else len(block)
        value = None
        with suppress(safe_yaml.YamlError):
            value = safe_yaml.load(block[key.start() : end])
        if not isinstance(value, dict) or key["name"] not in value:
            plain = " ".join(block[key.end() : end].split())
            is_quoted = len(plain) > 1 and plain[0] == plain[-1] and plain[0] in "'\""
            value = {key["name"]: storable(plain[1:-1] if is_quoted else plain)}
        meta |= value
    return meta
