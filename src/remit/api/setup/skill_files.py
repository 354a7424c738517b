"""Create, install, remove and export a workspace's skills."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from remit.core.errors import UsageError
from remit.search import walk
from remit.store.definitions import skill_install, skills
from remit.store.definitions.skill_discovery import SHIPPED
from remit.store.definitions.skill_install import SkillPackage, create, install, set_aside
from remit.store.definitions.skills import Skill
from remit.store.formats import okf
from remit.store.fs.files import expand_home
from remit.store.fs.layout import Layout, real

__all__ = ["SkillPackage", "create", "export", "find_removable", "install", "load_from", "open_source", "set_aside"]


def load_from(name: str) -> Skill:
    """Load a skill from its folder or its file."""
    path = expand_home(name).resolve()
    file = path if path.is_file() else next(path.glob("[Ss][Kk][Ii][Ll][Ll].md"), None)
    if not file:
        raise _no_such_skill(name)
    return skills.load(file, file.parent.name)


@contextmanager
def open_source(layout: Layout, source: str, only: Collection[str], *, replace: bool) -> Iterator[list[SkillPackage]]:
    """Yield the skills to install from a folder or a git URL. Raises UsageError if one cannot be installed."""
    with skill_install.open_packages(source) as offered:
        names = [package.skill.name for package in offered]
        unknown = set(only) - set(names)
        if unknown:
            raise UsageError(f"{source} has no skill {min(unknown)}. It has: {', '.join(names)}.")
        packages = [package for package in offered if not only or package.skill.name in only]
        for package in packages:
            if not package.skill.loaded:
                raise UsageError(f"{package.skill.warnings[0]}. Name the other skills to install just those.")
            if (layout.root / "skills" / package.skill.name).exists() and not replace:
                raise UsageError(f"{package.skill.name} is already installed. --replace sets it aside.")
        yield packages


def find_removable(root: Path, known: list[Skill], name: str) -> Path:
    """Return a skill's folder or file. Raises UsageError unless it is the workspace's own, and holds no other skill."""
    skill = next((skill for skill in known if skill.name == name), None)
    if not skill:
        raise _no_such_skill(name)
    if skill.path.is_relative_to(SHIPPED):
        raise UsageError(f"{name} comes with Remit. To replace it, make a skill of your own with that name.")
    path = skill.path.parent if _has_folder(skill) else skill.path
    if not real(path.parent).is_relative_to(real(root / "skills")):
        raise UsageError(f"{path} is not a skill of the workspace's own, so it is left for you to remove.")
    nested = [other.name for other in known if path in other.path.parent.parents]
    if nested:
        raise UsageError(f"Its folder also holds {', '.join(nested)}. Remove or move those first.")
    return path


def export(chosen: list[Skill], target: Path) -> None:
    """Write skills as a bundle in the Open Knowledge Format."""
    okf.export(chosen, target, _other_files)


def _other_files(skill: Skill) -> Iterator[Path]:
    if _has_folder(skill):
        for entry in walk.files(skill.path.parent, without=[skill.path], gitignore=False):
            yield Path(entry.path)


def _has_folder(skill: Skill) -> bool:
    return skill.path.name.lower() == "skill.md"


def _no_such_skill(name: str) -> UsageError:
    return UsageError(f'There is no skill "{name}". `remit skills` lists them.')
