"""Read the YAML block at the top of a Markdown file, leniently: a flaw is a warning, never a lost file."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from remit.core.errors import RemitError
from remit.core.limits import FRONT_MATTER_CHARACTERS, YAML_VALUES

_BLOCK = re.compile(r"\A(\s*)---[ \t]*\n(.*?)(?<=\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.S)
_UNOPENED = re.compile(r"\A(\s*)((?:name|description):[^\n]*\n(?:[\w \t-][^\n]*\n)*?)---[ \t]*(?:\n|\Z)")
_UNCLOSED = re.compile(r"\A(\s*)---[ \t]*\n((?:[\w-]+:[^\n]*\n(?:[ \t]+[^\n]+\n)*)+)")
_KEY = re.compile(r"^([A-Za-z_][\w-]*)[ \t]*:", re.M)


class FrontMatterError(RemitError):
    """The block is too large to read safely."""


@dataclass(frozen=True)
class Parsed:
    meta: dict[str, Any] = field(default_factory=dict)
    body: str = ""
    body_line: int = 1
    warnings: tuple[str, ...] = ()  # each starts with its line number


def parse(text: str) -> Parsed:
    flaws = {_BLOCK: "", _UNOPENED: "has no opening ---", _UNCLOSED: "has no closing ---"}
    for pattern, flaw in flaws.items():
        if match := pattern.match(text):
            first = text.count("\n", 0, match.start(2)) + 1
            meta, warnings = _mapping(match[2], first)
            if meta is None:  # a rule above a paragraph, not front matter
                break
            warnings = [*warnings, f"{first}: the front matter {flaw}"] if flaw else warnings
            return Parsed(dict(meta), text[match.end() :], text.count("\n", 0, match.end()) + 1, tuple(warnings))
    return Parsed(body=text)


@lru_cache(maxsize=64)  # an agent's file is read at every step, and YAML is slow
def _mapping(block: str, first: int) -> tuple[dict[str, Any] | None, list[str]]:
    from ruamel.yaml.error import YAMLError

    if len(block) > FRONT_MATTER_CHARACTERS:
        raise FrontMatterError(f"the front matter is longer than {FRONT_MATTER_CHARACTERS:,} characters")
    try:
        value = _load(block)
    except (YAMLError, ValueError, TypeError) as error:
        line = first + getattr(getattr(error, "problem_mark", None), "line", 0)
        problem = getattr(error, "problem", None) or error
        return _by_key(block) or None, [f"{line}: invalid YAML ({problem}); read key by key"]
    if value is None:
        return {}, []
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else None, []


def _load(block: str) -> Any:
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe", pure=True)
    try:
        node = yaml.compose(block)
        # Aliases are counted as often as they are used, before anything expands them.
        pending, seen = [node], 0
        while pending:
            item, seen = pending.pop(), seen + 1
            if seen > YAML_VALUES:
                raise FrontMatterError(f"the front matter expands to more than {YAML_VALUES:,} values")
            children = item if isinstance(item, tuple) else getattr(item, "value", None)
            pending += children if isinstance(children, list | tuple) else []
        return node and yaml.constructor.construct_document(node)
    except RecursionError:
        raise FrontMatterError("the front matter is nested too deeply") from None


def _by_key(block: str) -> dict[str, Any]:
    """Read each top-level key alone. One that is still not YAML (mostly an unquoted colon) is plain text."""
    from ruamel.yaml.error import YAMLError

    keys = list(_KEY.finditer(block))
    meta: dict[str, Any] = {}
    for index, key in enumerate(keys):
        end = keys[index + 1].start() if index + 1 < len(keys) else len(block)
        try:
            meta[key[1]] = _load(block[key.start() : end])[key[1]]
        except (YAMLError, ValueError, TypeError, KeyError):
            plain = " ".join(block[key.end() : end].split())
            meta[key[1]] = plain[1:-1] if len(plain) > 1 and plain[0] == plain[-1] and plain[0] in "'\"" else plain
    return meta
