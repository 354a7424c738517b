"""List the files of a folder that are worth indexing."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from remit.store.formats.encoding import NotTextError, read_text

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_GENERATED = frozenset({"node_modules", "__pycache__", "site-packages"})
Ignores = tuple[tuple[str, "GitIgnoreSpec"], ...]  # each with its folder; the innermost comes first


def files(folder: Path, *, without: Collection[Path] = (), gitignore: bool = True) -> Iterator[os.DirEntry[str]]:
    """Shallow files first. Hidden files, links and installed packages are left out."""
    left_out = {str(path) for path in without}
    pending: deque[tuple[str, Ignores]] = deque([(str(folder), _inherited(folder) if gitignore else ())])
    while pending:
        place, ignores = pending.popleft()
        try:
            entries = sorted(os.scandir(place), key=lambda entry: entry.name)
        except OSError:
            continue
        names = {entry.name for entry in entries}
        if "pyvenv.cfg" in names:
            continue
        if gitignore and ".gitignore" in names:
            ignores = _rules(Path(place)) + ignores
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _GENERATED or entry.path in left_out:
                continue
            if not _storable(entry.name) or (ignores and _ignored(entry, ignores)):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, ignores))
            elif entry.is_file(follow_symlinks=False):
                yield entry


def _storable(name: str) -> bool:
    return name.isascii() or name == name.encode(errors="replace").decode()


def _inherited(folder: Path) -> Ignores:
    """The rules of the folders above, up to the root of the repository."""
    above = [folder, *folder.parents]
    top = next((index for index, place in enumerate(above) if (place / ".git").exists()), 0)
    return tuple(rules for place in above[1 : top + 1] for rules in _rules(place))


def _rules(folder: Path) -> Ignores:
    from pathspec import GitIgnoreSpec

    def valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:
            return False
        return True

    try:
        return ((str(folder), GitIgnoreSpec.from_lines(filter(valid, read_text(folder / ".gitignore").split("\n")))),)
    except (OSError, NotTextError):
        return ()


def _ignored(entry: os.DirEntry[str], ignores: Ignores) -> bool:
    slash = "/" if entry.is_dir(follow_symlinks=False) else ""
    verdicts = (spec.check_file(entry.path[len(base) :].lstrip(os.sep) + slash).include for base, spec in ignores)
    return next((verdict for verdict in verdicts if verdict is not None), False)
