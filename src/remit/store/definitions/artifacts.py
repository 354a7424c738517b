"""Load Markdown artifacts. A workspace file overrides the shipped one of the same name."""

import re
from pathlib import Path

from remit.core.artifact import Artifact
from remit.core.base import digest
from remit.core.errors import RemitError, UsageError
from remit.core.limits import STEERING_BYTES
from remit.store.formats import front_matter
from remit.store.formats.encoding import decode, tidy
from remit.store.fs.files import describe, size_text
from remit.store.fs.layout import DEFAULTS, Layout

_COMMENT = re.compile(r"^<!--.*?(-->\n?|\Z)", re.S | re.M)
_PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


def load(layout: Layout, path: Path, kind: str) -> Artifact:
    try:
        if (size := path.stat().st_size) > STEERING_BYTES:
            raise UsageError(f"{path} is {size_text(size)}; the limit is {size_text(STEERING_BYTES)}.")
        data = path.read_bytes()
        is_shipped = path.is_relative_to(DEFAULTS)
        parsed = front_matter.parse(tidy(data.decode()) if is_shipped else decode(data, path, at_every_start=True))
    except OSError as error:
        raise UsageError(f"Cannot read {describe(error)}.") from error
    except front_matter.FrontMatterError as error:
        raise UsageError(f"{path}:1: {error}.") from error
    except RemitError as error:
        raise UsageError(str(error)) from error
    warnings = tuple(f"{path}:{warning}" for warning in parsed.warnings)
    return Artifact(path, kind, parsed.meta, parsed.body.strip(), digest(data), layout.trust(path), warnings)


def named(layout: Layout, name: str, kind: str) -> Artifact | None:
    found = next((base / name for base in (layout.root, DEFAULTS) if (base / name).is_file()), None)
    return load(layout, found, kind) if found else None


def without_comments(body: str) -> str:
    """A comment at the start of a line is for the owner, and costs no tokens."""
    return _COMMENT.sub(lambda comment: "" if comment[1] else comment[0], body).strip()


def fill(template: str, /, **values: object) -> str:
    """In one pass, so that a value which looks like a placeholder stays text."""
    return _PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), template)


def prompt(layout: Layout, name: str, /, **values: object) -> str:
    artifact = named(layout, f"prompts/{name}.md", "prompt")
    assert artifact, f"no shipped prompt {name}"
    return fill(without_comments(artifact.body), **values)
