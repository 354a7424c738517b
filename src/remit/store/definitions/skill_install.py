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
from remit.store.fs.files import format_size, write_atomically
from remit.store.fs.layout import DEFAULTS, Layout

_SCRIPTS = frozenset(
    {".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".ps1", ".bat", ".cmd", ".exe"}
)


@dataclass(frozen=True)
class SkillPackage:
    """A skill that is about to be installed."""

    skill: skills.Skill
    files: dict[str, Path]
    links: list[str]  # left out: one could lead anywhere

    @property
    def scripts(self) -> list[str]:
        """The names of the files that can be run."""
        return [name for name, path in self.files.items() if _is_program(path)]


def _is_program(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() in _SCRIPTS or file.read(4).startswith((b"#!", b"\x7fELF"))


def create(layout: Layout, name: str, description: str | None) -> Path:
    """Write a new skill from the template, and return its file."""
    if not skills.is_valid_name(name):
        raise UsageError(f'"{name}" cannot name a skill. Use up to 64 lower-case letters, digits and single hyphens.')
    description = skills.as_one_line(description) or "Say what this does and when to use it, in the words of a request."
    if len(description) > skills.MAX_DESCRIPTION:
        raise UsageError(f"A description may have up to {skills.MAX_DESCRIPTION:,} characters.")
    folder = layout.root / "skills" / name
    if os.path.lexists(folder):
        raise UsageError(f"{folder} already exists.")
    # JSON's strings are YAML's too. Some readers end the front matter at any three hyphens.
    quoted = json.dumps(description, ensure_ascii=False).replace("---", "--\\u002d")
    text = f'---\nname: "{name}"\ndescription: {quoted}\n---\n\n{read_text(DEFAULTS / "new-skill.md")}'
    write_atomically(folder / skills.FILE, text.encode())
    return folder / skills.FILE


@contextmanager
def open_packages(source: str) -> Iterator[list[SkillPackage]]:
    """Yield the skills in a folder or a git repository."""
    with source_folders.open_source(source) as folder:
        yield _find_packages(folder.parent if folder.name.lower() == "skill.md" else folder, source)


def _find_packages(folder: Path, source: str) -> list[SkillPackage]:
    packages: dict[str, SkillPackage] = {}
    skill_folders: list[Path] = []
    for path in source_folders.entries(folder):
        if path.name.lower() != "skill.md" or path.is_symlink() or any(map(path.is_relative_to, skill_folders)):
            continue
        skill_folders.append(path.parent)
        name = _preferred_name(path)
        files, links = _files_and_links(path)
        size = sum(file.stat().st_size for file in files.values())
        if size > SKILL_BYTES:
            raise UsageError(f"The skill {name} is {format_size(size)}; the limit is {format_size(SKILL_BYTES)}.")
        numbered = [f"{name}-{number}" for number in range(2, len(skill_folders) + 2)]
        name = next(candidate for candidate in (name.lstrip("."), *numbered) if candidate not in packages)
        packages[name] = SkillPackage(skills.load(path, name), files, links)
    if not packages:
        raise UsageError(f"There is no {skills.FILE} in {source}.")
    return list(packages.values())


def _preferred_name(skill_file: Path) -> str:
    """Return the name in the skill's front matter if it is valid, or else its folder's."""
    folder_name = skill_file.parent.resolve().name
    own_name = skills.as_one_line(skills.load(skill_file, folder_name).meta.get("name"))
    return own_name if skills.is_valid_name(own_name) else folder_name


def _files_and_links(skill_file: Path) -> tuple[dict[str, Path], list[str]]:
    """Return the skill's regular files by the names that they are installed under, and the names of all else."""
    files = {}
    links = []
    for path in source_folders.entries(skill_file.parent):
        name = path.relative_to(skill_file.parent).as_posix()
        if path.is_symlink() or not path.is_file():
            links.append(name)
        else:
            files[skills.FILE if path == skill_file else name] = path
    return files, links


def install(layout: Layout, package: SkillPackage) -> Path:
    """Install a skill whole or not at all, and return its folder. A skill that it replaces is set aside."""
    target = layout.root / "skills" / package.skill.name
    target.parent.mkdir(exist_ok=True)
    with temporary.folder(target.parent) as scratch:
        for name, path in package.files.items():
            copy = Path(scratch, "skill", name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        if os.path.lexists(target):
            set_aside(layout, target)
        Path(scratch, "skill").rename(target)
    return target


def set_aside(layout: Layout, path: Path) -> Path:
    """Move a skill to `.remit/removed`, and return where. It is never deleted: it may hold the owner's own work."""
    (layout.state / "removed").mkdir(exist_ok=True)
    destination = tempfile.mkdtemp(dir=layout.state / "removed", prefix=time.strftime("%Y-%m-%d-"))
    return Path(shutil.move(path, destination))
