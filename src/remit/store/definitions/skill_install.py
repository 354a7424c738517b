"""Create, install and remove the workspace's skills. Only the owner's own commands come here."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from remit.core.errors import UsageError
from remit.core.limits import SKILL_BYTES
from remit.store.definitions import skills
from remit.store.formats.encoding import read_text
from remit.store.fs import source_folders, temporary
from remit.store.fs.files import size_text, write_atomically
from remit.store.fs.layout import DEFAULTS, Layout

_SCRIPTS = frozenset(
    {".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".ps1", ".bat", ".cmd", ".exe"}
)


@dataclass(frozen=True)
class Package:
    """A skill that is about to be installed."""

    skill: skills.Skill
    files: dict[str, Path]
    links: list[str]  # left out: one could lead anywhere

    @property
    def scripts(self) -> list[str]:
        def runs(path: Path) -> bool:
            with path.open("rb") as file:
                return path.suffix.lower() in _SCRIPTS or file.read(4).startswith((b"#!", b"\x7fELF"))

        return [name for name, path in self.files.items() if runs(path)]


def create(layout: Layout, name: str, description: str | None) -> Path:
    if not skills.valid_name(name):
        raise UsageError(f'"{name}" cannot name a skill. Use up to 64 lower-case letters, digits and single hyphens.')
    description = skills.plain(description) or "Say what this does and when to use it, in the words of a request."
    if len(description) > skills.MAX_DESCRIPTION:
        raise UsageError(f"A description may have up to {skills.MAX_DESCRIPTION:,} characters.")
    if os.path.lexists(folder := layout.root / "skills" / name):
        raise UsageError(f"{folder} already exists.")
    # JSON's strings are YAML's too. Some readers end the front matter at any three hyphens.
    quoted = json.dumps(description, ensure_ascii=False).replace("---", "--\\u002d")
    text = f'---\nname: "{name}"\ndescription: {quoted}\n---\n\n{read_text(DEFAULTS / "new-skill.md")}'
    write_atomically(folder / skills.FILE, text.encode())
    return folder / skills.FILE


@contextmanager
def opened(source: str) -> Iterator[list[Package]]:
    """The skills in a folder or a git repository."""
    with source_folders.opened(source) as folder:
        yield _packages(folder.parent if folder.name.lower() == "skill.md" else folder, source)


def _packages(folder: Path, source: str) -> list[Package]:
    packages: dict[str, Package] = {}
    homes: list[Path] = []
    for path in source_folders.entries(folder):
        if path.name.lower() != "skill.md" or path.is_symlink() or any(map(path.is_relative_to, homes)):
            continue
        homes.append(home := path.parent)
        name = home.resolve().name
        if skills.valid_name(own := skills.plain(skills.load(path, name).meta.get("name"))):
            name = own
        entries = {each.relative_to(home).as_posix(): each for each in source_folders.entries(home)}
        links = [name for name, each in entries.items() if each.is_symlink() or not each.is_file()]
        files = {skills.FILE if each == path else key: each for key, each in entries.items() if key not in links}
        if (size := sum(each.stat().st_size for each in files.values())) > SKILL_BYTES:
            raise UsageError(f"The skill {name} is {size_text(size)}; the limit is {size_text(SKILL_BYTES)}.")
        name = next(
            n for n in (name.lstrip("."), *(f"{name}-{k}" for k in range(2, len(homes) + 2))) if n not in packages
        )
        packages[name] = Package(skills.load(path, name), files, links)
    if not packages:
        raise UsageError(f"There is no {skills.FILE} in {source}.")
    return list(packages.values())


def install(layout: Layout, package: Package) -> Path:
    """Whole or not at all. A skill that it replaces is set aside."""
    target = layout.root / "skills" / package.skill.name
    target.parent.mkdir(exist_ok=True)
    with temporary.folder(target.parent) as scratch:
        for name, path in package.files.items():
            (copy := Path(scratch, "skill", name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        if os.path.lexists(target):
            set_aside(layout, target)
        Path(scratch, "skill").rename(target)
    return target


def set_aside(layout: Layout, path: Path) -> Path:
    """Removing never deletes: the folder may hold the owner's own work."""
    (layout.state / "removed").mkdir(exist_ok=True)
    place = tempfile.mkdtemp(dir=layout.state / "removed", prefix=time.strftime("%Y-%m-%d-"))
    return Path(shutil.move(path, place))
