"""Find the skills that a run can use, without reading them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from remit.core.limits import SKILL_FOLDER_DEPTH
from remit.store.definitions import skills
from remit.store.fs import conflicted_copies
from remit.store.fs.files import describe, stamp
from remit.store.fs.layout import DEFAULTS, SHARED_SKILLS, Layout, real

_NEVER_SKILLS = frozenset({"node_modules", "__pycache__", "site-packages"})
_CURATED = (".curated", ".experimental", ".system")  # the hidden folders that skill collections use
_NOT_LOOSE_SKILLS = ("readme", "license", "index", "log", "changelog", "contributing", "agents", "claude")


@dataclass(frozen=True, slots=True)
class Found:
    name: str
    path: str
    stamp: str
    warning: str | None = None

    def load(self) -> skills.Skill:
        skill = skills.load(Path(self.path), self.name)
        return replace(skill, warnings=(*skill.warnings, self.warning)) if self.warning else skill


@dataclass
class Discovery:
    by_root: dict[Path, list[Found]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)  # path to warning

    def __iter__(self) -> Iterator[Found]:
        return (found for each in self.by_root.values() for found in each)


def roots(layout: Layout, folder: Path) -> dict[Path, str]:
    """In order of precedence, each with a word for it. The owner's come before a project's."""
    places = {layout.root / "skills": "workspace"}
    bases = [(layout.root, "workspace")]
    if not layout.alone:
        bases.append((Path.home(), "home"))
    bases += [(level, "project") for level in reversed(layout.project(folder).levels)]
    for base, word in bases:
        places |= {base / shared: word for shared in SHARED_SKILLS if base / shared not in places}
    return places | {DEFAULTS / "skills": "shipped"}


def discover(layout: Layout, folder: Path) -> Discovery:
    result, names = Discovery(), dict[str, str]()
    seen: set[tuple[int, int]] = set()
    for root, word in roots(layout, folder).items():
        if not os.path.lexists(root):
            continue
        listed = result.by_root[root] = []
        for path, status in _walk(str(root), seen, result.skipped):
            place, file = os.path.split(path)
            name = os.path.basename(place) if file.lower() == "skill.md" else file[:-3]  # noqa: PTH119 (for speed)
            name = "-".join(name.split()) or "-"  # so that it can follow a slash
            if word == "project" and not layout.holds(real(Path(path)), folder):
                result.skipped[path] = f"{path}:1: skipped: it is a link that leads out of the working folder"
            elif name not in names:
                names[name] = path
                listed.append(Found(name, path, status))
            elif word != "shipped":
                longer = ":".join([word, *Path(place).relative_to(root).parts[:-1], name])
                longer += "" if longer not in names else f":{len(names)}"
                names[longer] = path
                listed.append(
                    Found(longer, path, status, f'{path}:1: {names[name]} has this name, so it is "{longer}"')
                )
    return result


def _walk(root: str, seen: set[tuple[int, int]], skipped: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each skill's file and its stamp. Links are followed, and no folder is entered twice."""
    pending = [(root, 0)]
    while pending:
        place, depth = pending.pop()
        try:
            status = os.stat(place)  # noqa: PTH116 (for speed)
            if (status.st_dev, status.st_ino) in seen:
                if real(Path(place).parent).is_relative_to(real(Path(place))):
                    skipped[place] = f"{place}: skipped: it is a link that leads round in a loop"
                continue
            seen.add((status.st_dev, status.st_ino))
            entries = {
                entry.name: entry for entry in os.scandir(place) if entry.name in _CURATED or entry.name[0] != "."
            }
            place.encode()
        except (OSError, UnicodeError) as error:
            skipped[ascii(place)[1:-1]] = f"{ascii(place)[1:-1]}: skipped: {describe(error).rpartition(': ')[2]}"
            continue
        own = skills.FILE if skills.FILE in entries else next((n for n in entries if n.lower() == "skill.md"), None)
        for name in () if own else conflicted_copies.among(list(entries)):
            path = entries.pop(name).path
            skipped[path] = conflicted_copies.explain(path)
        loose = (
            [n for n in entries if n.endswith(".md") and n[:-3].lower() not in _NOT_LOOSE_SKILLS] if not depth else []
        )
        for name in [own] if own else sorted(filter(str.isprintable, loose)):
            try:
                yield entries[name].path, stamp(entries[name].stat())
            except OSError:
                yield entries[name].path, "unreadable"
        if "pyvenv.cfg" not in entries:
            inner = [
                entry.path
                for name, entry in sorted(entries.items(), reverse=True)
                if _may_be_folder(entry) and name not in _NEVER_SKILLS
            ]
            if depth < SKILL_FOLDER_DEPTH:
                pending += [(path, max(depth + 1, SKILL_FOLDER_DEPTH - 2) if own else depth + 1) for path in inner]
            for path in inner if depth >= SKILL_FOLDER_DEPTH else ():
                if os.path.lexists(Path(path, skills.FILE)):
                    skipped[path] = f"{path}: skipped: it is nested too deeply"


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """A broken link counts, so that it is reported."""
    if entry.is_symlink():
        return entry.name.lower() != "skill.md" and not os.path.isfile(entry.path)  # noqa: PTH113 (never raises)
    return entry.is_dir()
