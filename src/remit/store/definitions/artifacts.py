"""Load Markdown definitions: agents, teams, contracts, tasks, triggers and prompts all go through `load`.

A workspace file overrides the shipped one of the same name.
"""

import re
from pathlib import Path

from remit.core.artifact import Artifact
from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.limits import STEERING_BYTES
from remit.store.formats import front_matter
from remit.store.formats.encoding import decode, require_size, tidy
from remit.store.fs.files import describe_error
from remit.store.fs.layout import DEFAULTS, Layout

_COMMENT = re.compile(r"^<!--.*?(-->\n?|\Z)", re.S | re.M)
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


def load(layout: Layout, path: Path, kind: str) -> Artifact:
    """Read and parse a Markdown definition. Raises UsageError if it cannot be read."""
    try:
        require_size(path, STEERING_BYTES)
        data = path.read_bytes()
        is_shipped = path.is_relative_to(DEFAULTS)
        text = tidy(data.decode()) if is_shipped else decode(data, path, at_every_start=True)
        parsed = front_matter.parse(text)
    except OSError as error:
        raise UsageError(f"Cannot read {describe_error(error)}.") from error
    except front_matter.FrontMatterError as error:
        raise UsageError(f"{path}:1: {error}.") from error
    except RemitError as error:
        raise UsageError(str(error)) from error
    warnings = tuple(f"{path}:{warning}" for warning in parsed.warnings)
    return Artifact(path, kind, parsed.meta, parsed.body.strip(), digest(data), layout.trust(path), warnings)


def load_named(layout: Layout, name: str, kind: str) -> Artifact | None:
    """Load the workspace's file at this relative path, or else the shipped one. Return None if there is neither."""
    for base in (layout.root, DEFAULTS):
        if (base / name).is_file():
            return load(layout, base / name, kind)
    return None


def without_comments(body: str) -> str:
    """Remove the HTML comments that start a line. They are for the owner, and should cost no tokens."""
    return _COMMENT.sub(lambda comment: "" if comment[1] else comment[0], body).strip()


def fill(template: str, /, **values: object) -> str:
    """Replace each `{{name}}` with its value. It takes one pass, so a value that looks like a placeholder is kept."""
    return _PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), template)


def prompt(layout: Layout, name: str, /, **values: object) -> str:
    """Return the text of `prompts/NAME.md`, with the values filled in."""
    artifact = load_named(layout, f"prompts/{name}.md", "prompt")
    assert artifact, f"no shipped prompt {name}"
    return fill(without_comments(artifact.body), **values)
