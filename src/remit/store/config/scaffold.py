"""Write the files that a new owner starts from. Nothing that exists is overwritten."""

import re
from pathlib import Path

from remit.core.errors import UsageError
from remit.store.config import settings_file
from remit.store.config.settings import known_zone
from remit.store.formats.encoding import read_text
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import DEFAULTS, Layout, real


def initialise(layout: Layout, name: str | None, timezone: str | None, model: str | None) -> list[Path]:
    """Returns the files that were created or changed."""
    try:
        if timezone:
            known_zone(timezone)
    except ValueError as error:
        raise UsageError(f"{error}.") from error
    layout.create()
    touched = []
    for template in (*sorted((DEFAULTS / "init").iterdir()), DEFAULTS / "IDENTITY.md", DEFAULTS / "SOUL.md"):
        if not (target := layout.root / template.name).exists():
            write_atomically(target, template.read_bytes())
            touched.append(target)
    for folder in ("work", "inbox", "outbox"):
        (layout.root / folder).mkdir(exist_ok=True)
    if changes := {(key,): value for key, value in (("model", model), ("timezone", timezone)) if value}:
        settings_file.update(layout.settings, dict(changes.items()))
        touched.append(layout.settings)
    if name:
        user = layout.root / "USER.md"
        line = f"The owner's name is {' '.join(name.split())}."
        text, found = re.subn(r"(?m)^The owner's name is .*$", lambda _: line, read_text(user), count=1)
        write_atomically(real(user), (text if found else f"{text.rstrip()}\n{line}\n".lstrip()).encode())
        touched.append(user)
    return list(dict.fromkeys(touched))
