"""Write the files that a new owner starts from. Nothing that exists is overwritten."""

import re
from pathlib import Path

from remit.core.errors import UsageError
from remit.store.config import settings_file
from remit.store.config.settings import validate_zone
from remit.store.formats.encoding import read_text
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import DEFAULTS, Layout, real

_NAME_LINE = re.compile(r"(?m)^The owner's name is (.*)\n?")


def initialise(layout: Layout, name: str | None, timezone: str | None, model: str | None) -> list[Path]:
    """Create the workspace, and record the owner's name, zone and model. Return the files created or changed."""
    try:
        if timezone:
            validate_zone(timezone)
    except ValueError as error:
        raise UsageError(f"{error}.") from error
    layout.create()
    changed = _copy_templates(layout)
    for folder in ("work", "inbox", "outbox"):
        (layout.root / folder).mkdir(exist_ok=True)
    changes: dict[tuple[str, ...], object] = {}
    if model:
        changes[("model",)] = model
    if timezone:
        changes[("timezone",)] = timezone
    if changes:
        settings_file.update(layout.settings, changes)
        changed.append(layout.settings)
    if name:
        set_owner_name(layout, name)
        changed.append(layout.root / "USER.md")
    return list(dict.fromkeys(changed))


def _copy_templates(layout: Layout) -> list[Path]:
    created = []
    for template in (*sorted((DEFAULTS / "init").iterdir()), DEFAULTS / "IDENTITY.md", DEFAULTS / "SOUL.md"):
        target = layout.root / template.name
        if not target.exists():
            write_atomically(target, template.read_bytes())
            created.append(target)
    return created


def read_owner_name(layout: Layout) -> str:
    user_file = layout.root / "USER.md"
    line = _NAME_LINE.search(read_text(user_file)) if user_file.exists() else None
    return line[1].removesuffix(".") if line else ""


def set_owner_name(layout: Layout, name: str) -> None:
    """Replace the line that names the owner, or add one. An empty name takes the line out."""
    user_file = layout.root / "USER.md"
    line = f"The owner's name is {' '.join(name.split())}.\n" if name else ""
    text, replaced = _NAME_LINE.subn(lambda _: line, read_text(user_file), count=1)
    if not replaced:
        text = f"{text.rstrip()}\n{line}".lstrip()
    write_atomically(real(user_file), text.encode())
