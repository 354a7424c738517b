"""Write Open Knowledge Format 0.2 files, and export skills as a bundle of them.

The keys of the two formats conflict, so a skill cannot be both, and the export is a copy.
"""

import io
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from remit.core.errors import RemitError, UsageError
from remit.store.definitions.skills import Skill, as_one_line
from remit.store.formats import front_matter
from remit.store.formats.encoding import read_text
from remit.store.fs.files import write_atomically

RESERVED = ("index.md", "log.md")


def to_yaml(meta: Mapping[str, Any]) -> str:
    """Return front matter as YAML, without its `---` lines."""
    from ruamel.yaml import YAML

    yaml = YAML()
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(dict(meta), text)
    return text.getvalue()


def document(meta: Mapping[str, Any], body: str) -> bytes:
    """Return a Markdown file with this front matter and body."""
    return f"---\n{to_yaml(meta)}---\n\n{body.strip()}\n".encode(errors="replace")


def index_line(title: str, link: str, about: str = "") -> str:
    """Return one line of an `index.md`."""
    escaped = re.sub(r"([\[\]\\])", r"\\\1", " ".join(title.split()))
    line = f"* [{escaped}]({quote(link)})"
    if about.strip():
        line += f" - {' '.join(about.split())}"
    return line


def export(skills: Sequence[Skill], target: Path, files_of: Callable[[Skill], Iterable[Path]]) -> None:
    """Copy skills into an empty folder as a bundle. Each keeps its own folder, so that its links still work."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} is not an empty folder.")
    lines = []
    taken = set()
    for skill in skills:
        name = re.sub(r"[^\w.-]+", "-", skill.name)
        while name.casefold() in taken:
            name += "-"
        taken.add(name.casefold())
        meta: dict[str, Any] = {"type": "Skill", "title": skill.name, "description": skill.description}
        # Under a key of their own, so that a skill cannot claim to be `verified`.
        extra = {key: as_one_line(value) for key, value in skill.meta.items() if key not in ("name", "description")}
        if extra:
            meta["skill"] = extra
        write_atomically(target / name / "SKILL.md", document(meta, skill.body))
        for path in files_of(skill):
            _copy(path, target / name / path.relative_to(skill.path.parent))
        lines.append(index_line(skill.name, f"{name}/SKILL.md", skill.description))
    write_atomically(target / "index.md", document({"okf_version": "0.2"}, "\n".join(["# Skills", "", *lines])))


def _copy(path: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix != ".md":
        shutil.copy(path, copy)
        return
    try:
        body = front_matter.parse(read_text(path)).body
    except RemitError:  # not Markdown after all, and in a bundle it must not be named so
        shutil.copy(path, copy.with_name(f"{copy.name}.data"))
        return
    if copy.name in RESERVED:
        copy = copy.with_name(f"_{copy.name}")
    write_atomically(copy, document({"type": "Reference", "title": path.stem}, body))
