"""Find the skills that a run can use, without reading them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from remit.core.limits import SKILL_FOLDER_DEPTH
from remit.store.definitions import skills
from remit.store.fs import conflicted_copies
from remit.store.fs.files import describe_error, stamp
from remit.store.fs.layout import DEFAULTS, SHARED_SKILLS, Layout, real

SHIPPED = DEFAULTS / "skills"
_NEVER_SKILLS = frozenset({"node_modules", "__pycache__", "site-packages"})
_CURATED = (".curated", ".experimental", ".system")  # the hidden folders that skill collections use
_NOT_LOOSE_SKILLS = ("readme", "license", "index", "log", "changelog", "contributing", "agents", "claude")


@dataclass(frozen=True, slots=True)
class SkillFile:
    """A skill's file, not yet read."""

    name: str
    path: str
    stamp: str
    warning: str | None = None

    @property
    def is_shipped(self) -> bool:
        """Whether it comes with Remit."""
        return self.path.startswith(f"{SHIPPED}{os.sep}")

    def load(self) -> skills.Skill:
        skill = skills.load(Path(self.path), self.name)
        return replace(skill, warnings=(*skill.warnings, self.warning)) if self.warning else skill


@dataclass
class Discovery:
    """The skills that were found, and the paths that were skipped."""

    by_root: dict[Path, list[SkillFile]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # path to warning

    def __iter__(self) -> Iterator[SkillFile]:
        return (skill for listed in self.by_root.values() for skill in listed)


def roots(layout: Layout, folder: Path) -> dict[Path, str]:
    """Return the folders that can hold skills, in order of precedence, each with its origin."""
    folders = {layout.root / "skills": "workspace"}
    bases = [(layout.root, "workspace")]
    if not layout.alone:
        bases.append((Path.home(), "home"))
    bases += [(level, "project") for level in reversed(layout.project(folder).levels)]
    for base, origin in bases:
        folders |= {base / shared: origin for shared in SHARED_SKILLS if base / shared not in folders}
    return folders | {SHIPPED: "shipped"}


def discover(layout: Layout, folder: Path) -> Discovery:
    """Find all skills. One whose name is taken gets a longer name, unless it is shipped: then it is overridden."""
    result = Discovery()
    paths_by_name: dict[str, str] = {}
    seen: set[tuple[int, int]] = set()
    for root, origin in roots(layout, folder).items():
        if not os.path.lexists(root):
            continue
        listed = result.by_root[root] = []
        for path, file_stamp in _walk(str(root), seen, result.skipped):
            name = _name_of(path)
            if origin == "project" and not layout.holds(real(Path(path)), folder):
                result.skipped[path] = f"{path}:1: skipped: it is a link that leads out of the working folder"
            elif name not in paths_by_name:
                paths_by_name[name] = path
                listed.append(SkillFile(name, path, file_stamp))
            elif origin != "shipped":
                longer = ":".join([origin, *Path(path).parent.relative_to(root).parts[:-1], name])
                if longer in paths_by_name:
                    longer += f":{len(paths_by_name)}"
                paths_by_name[longer] = path
                warning = f'{path}:1: {paths_by_name[name]} has this name, so it is "{longer}"'
                listed.append(SkillFile(longer, path, file_stamp, warning))
    return result


def list_shipped() -> list[SkillFile]:
    """Return the skills that come with Remit, overridden or not."""
    return [SkillFile(_name_of(path), path, file_stamp) for path, file_stamp in _walk(str(SHIPPED), set(), {})]


def find_shipped(layout: Layout, folder: Path, name: str) -> Path | None:
    """Return the file of the shipped skill of this name, unless there is none or another skill overrides it."""
    if all(skill.name != name for skill in list_shipped()):
        return None
    return next(
        (Path(skill.path) for skill in discover(layout, folder) if skill.name == name and skill.is_shipped), None
    )


def _name_of(path: str) -> str:
    """Return a skill's name: its folder's, or its file's if it has no folder of its own."""
    parent, file = os.path.split(path)
    name = os.path.basename(parent) if file.lower() == "skill.md" else file[:-3]  # noqa: PTH119 (for speed)
    return "-".join(name.split()) or "-"  # without spaces, so that it can follow a slash


def _walk(root: str, seen: set[tuple[int, int]], skipped: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each skill's file and its stamp. Links are followed, and no folder is entered twice."""
    pending = [(root, 0)]
    while pending:
        folder, depth = pending.pop()
        entries = _enter(folder, seen, skipped)
        skill_file = _skill_file_among(entries)
        if skill_file:
            names = [skill_file]
        else:
            for name in conflicted_copies.among(list(entries)):
                path = entries.pop(name).path
                skipped[path] = conflicted_copies.explain(path)
            names = sorted(filter(_is_loose_skill, entries)) if depth == 0 else []
        for name in names:
            try:
                yield entries[name].path, stamp(entries[name].stat())
            except OSError:
                yield entries[name].path, "unreadable"
        subfolders = _subfolders(entries)
        if depth < SKILL_FOLDER_DEPTH:
            # Inside a skill, only two more levels are searched.
            next_depth = max(depth + 1, SKILL_FOLDER_DEPTH - 2) if skill_file else depth + 1
            pending += [(path, next_depth) for path in subfolders]
        else:
            for path in subfolders:
                if os.path.lexists(Path(path, skills.FILE)):
                    skipped[path] = f"{path}: skipped: it is nested too deeply"


def _enter(folder: str, seen: set[tuple[int, int]], skipped: dict[str, str]) -> dict[str, os.DirEntry[str]]:
    """Return a folder's visible entries by name, or none if it was seen before or cannot be read."""
    try:
        status = os.stat(folder)  # noqa: PTH116 (for speed)
        if (status.st_dev, status.st_ino) in seen:
            if real(Path(folder).parent).is_relative_to(real(Path(folder))):
                skipped[folder] = f"{folder}: skipped: it is a link that leads round in a loop"
            return {}
        seen.add((status.st_dev, status.st_ino))
        entries = {entry.name: entry for entry in os.scandir(folder) if entry.name in _CURATED or entry.name[0] != "."}
        folder.encode()  # raises for a name that is not valid Unicode
    except (OSError, UnicodeError) as error:
        escaped = ascii(folder)[1:-1]
        skipped[escaped] = f"{escaped}: skipped: {describe_error(error).rpartition(': ')[2]}"
        return {}
    return entries


def _skill_file_among(entries: dict[str, os.DirEntry[str]]) -> str | None:
    if skills.FILE in entries:
        return skills.FILE
    return next((name for name in entries if name.lower() == "skill.md"), None)


def _is_loose_skill(name: str) -> bool:
    """Whether a file at the top of a skills folder is a skill without a folder of its own."""
    return name.endswith(".md") and name[:-3].lower() not in _NOT_LOOSE_SKILLS and name.isprintable()


def _subfolders(entries: dict[str, os.DirEntry[str]]) -> list[str]:
    """Return the folders to search next, in reverse order. A Python virtual environment has none."""
    if "pyvenv.cfg" in entries:
        return []
    ordered = sorted(entries.items(), reverse=True)
    return [entry.path for name, entry in ordered if _may_be_folder(entry) and name not in _NEVER_SKILLS]


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """Whether the entry is a folder, or a link that is not to a file. A broken link counts, so it is reported."""
    if entry.is_symlink():
        return entry.name.lower() != "skill.md" and not os.path.isfile(entry.path)  # noqa: PTH113 (never raises)
    return entry.is_dir()
