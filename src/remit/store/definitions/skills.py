"""Load skills in the Agent Skills format, leniently: a deviation is a warning, and the skill still loads."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remit.core.errors import RemitError
from remit.core.limits import FRONT_MATTER_CHARACTERS, STEERING_BYTES
from remit.store.formats import front_matter
from remit.store.formats.encoding import read_text
from remit.store.fs.files import describe_error, format_size

FILE = "SKILL.md"
MAX_DESCRIPTION = 1024
_KEYS = frozenset({"name", "description", "license", "compatibility", "metadata", "allowed-tools"})


@dataclass(frozen=True)
class Skill:
    """A skill, as loaded from its file."""

    name: str  # its folder's, which unlike the one in the file is sure to be there and to be unique
    path: Path
    description: str = ""
    body: str = ""
    meta: Mapping[str, Any] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    loaded: bool = True

    @property
    def offered(self) -> bool:
        """Whether a model may choose it. The owner can always run it by name."""
        return self.loaded and str(self.meta.get("disable-model-invocation")).lower() != "true"


def is_cases_file(path: Path) -> bool:
    """Whether a file among the skills or agents holds test cases, or their settings."""
    is_in_cases_folder = path.parent.name.lower().split(".")[-1] == "cases"
    is_named_cases = path.name.lower().split(".")[-2:-1] == ["cases"]
    return (is_in_cases_folder or is_named_cases) and path.suffix.lower() != ".md"


def is_valid_name(name: str) -> bool:
    """Whether the name has up to 64 lower-case letters, digits and single hyphens."""
    return len(name) <= 64 and bool(re.fullmatch(r"[^\W_]+(-[^\W_]+)*", name)) and name == name.lower()


def as_one_line(value: object) -> str:
    """Return any YAML value as one line of text."""
    if value is None:
        return ""
    if isinstance(value, dict):
        value = [f"{key}: {as_one_line(item)}" for key, item in value.items()]
    text = ", ".join(map(as_one_line, value)) if isinstance(value, list) else str(value)
    return " ".join(text.encode(errors="replace").decode().split())


def load(path: Path, name: str) -> Skill:
    """Load a skill. Unlike other definitions, one that cannot be read raises nothing, and has `loaded=False`."""
    try:
        if not path.is_file():
            raise RemitError("it is not a file, or is a link that leads nowhere")
        size = path.stat().st_size
        if size > STEERING_BYTES:
            raise RemitError(f"it is {format_size(size)}, and the limit is {format_size(STEERING_BYTES)}")
        text = read_text(path)
        parsed = front_matter.parse(text)
    except (OSError, RemitError) as error:
        why = describe_error(error).removeprefix(str(path)).strip(" :.")
        return Skill(name, path, warnings=(f"{path}:1: skipped: {why}",), loaded=False)
    meta = parsed.meta
    body = parsed.body.strip()
    description = as_one_line(meta.get("description")) or _first_paragraph(body)
    warnings = [*parsed.warnings, *(f"{_line_of(text, key)}: {flaw}" for key, flaw in _deviations(path, meta))]
    return Skill(
        name, path, description[:MAX_DESCRIPTION], body, meta, tuple(f"{path}:{warning}" for warning in warnings)
    )


def _first_paragraph(body: str) -> str:
    blocks = [as_one_line(re.sub(r"(?m)^#.*", "", block)) for block in body[:5000].split("\n\n")]
    return next((block for block in blocks if re.search(r"\w", block)), as_one_line(body[:200]).strip("# "))[:300]


def _line_of(text: str, key: str) -> int:
    match = re.search(rf"(?m)^{re.escape(key)}\s*:", text[:FRONT_MATTER_CHARACTERS])
    return text.count("\n", 0, match.start()) + 1 if match and key else 1


def _deviations(path: Path, meta: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each way in which the skill departs from the format, with the key that it concerns."""
    if path.name != FILE:
        yield "", f"the file should be named {FILE}, in a folder of its own"
    if not meta:
        yield "", "it has no front matter, so its first paragraph describes it"
        return
    name = as_one_line(meta.get("name"))
    description = meta.get("description")
    if not name:
        yield "", "it has no name"
    elif not is_valid_name(name):
        yield "name", f'the name "{name[:80]}" should be up to 64 lower-case letters, digits and single hyphens'
    elif name != path.parent.name and path.name == FILE:
        yield "name", f'the name "{name}" differs from the folder\'s'
    if not as_one_line(description):
        yield "description", "it has no description, so its first paragraph describes it"
    elif not isinstance(description, str) or len(description) > MAX_DESCRIPTION:
        yield "description", f"the description should be text of up to {MAX_DESCRIPTION:,} characters"
    unknown = sorted(set(meta) - _KEYS)
    if unknown:
        yield unknown[0], f"keys outside the format: {as_one_line(unknown)[:200]}"
    extra = meta.get("metadata") or {}
    if not isinstance(extra, dict) or not all(isinstance(value, str) for value in extra.values()):
        yield "metadata", "metadata should hold only strings"
    tools = meta.get("allowed-tools") or ""
    if not isinstance(tools, str) or "," in re.sub(r"\([^()]*\)", "", tools):
        yield "allowed-tools", "allowed-tools should be one string, with spaces between the tools"
