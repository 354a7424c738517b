"""List the files of a folder that are worth indexing."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from remit.store.formats.encoding import NotTextError, read_text

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_GENERATED_FOLDERS = frozenset({"node_modules", "__pycache__", "site-packages"})
IgnoreRules = tuple[tuple[str, "GitIgnoreSpec"], ...]  # each with its folder; the innermost comes first


def files(folder: Path, *, without: Collection[Path] = (), gitignore: bool = True) -> Iterator[os.DirEntry[str]]:
    """Yield a folder's files, shallow ones first. Hidden files, links and installed packages are left out."""
    excluded = {str(path) for path in without}
    pending: deque[tuple[str, IgnoreRules]] = deque([(str(folder), _read_parent_rules(folder) if gitignore else ())])
    while pending:
        current, rules = pending.popleft()
        try:
            entries = sorted(os.scandir(current), key=lambda entry: entry.name)
        except OSError:
            continue
        names = {entry.name for entry in entries}
        if "pyvenv.cfg" in names:
            continue
        if gitignore and ".gitignore" in names:
            rules = _read_rules(Path(current)) + rules
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _GENERATED_FOLDERS or entry.path in excluded:
                continue
            if not _is_valid_unicode(entry.name) or (rules and _is_ignored(entry, rules)):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, rules))
            elif entry.is_file(follow_symlinks=False):
                yield entry


def _is_valid_unicode(name: str) -> bool:
    """Return whether the index can store this name."""
    return name.isascii() or name == name.encode(errors="replace").decode()


def _read_parent_rules(folder: Path) -> IgnoreRules:
    """Return the rules of the folders above, up to the root of the repository."""
    chain = [folder, *folder.parents]
    root_depth = next((depth for depth, ancestor in enumerate(chain) if (ancestor / ".git").exists()), 0)
    rules: IgnoreRules = ()
    for parent in chain[1 : root_depth + 1]:
        rules += _read_rules(parent)
    return rules


def _read_rules(folder: Path) -> IgnoreRules:
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:
            return False
        return True

    try:
        lines = read_text(folder / ".gitignore").split("\n")
    except (OSError, NotTextError):
        return ()
    return ((str(folder), GitIgnoreSpec.from_lines(filter(is_valid, lines))),)


def _is_ignored(entry: os.DirEntry[str], rules: IgnoreRules) -> bool:
    slash = "/" if entry.is_dir(follow_symlinks=False) else ""
    for base, spec in rules:
        is_ignored = spec.check_file(entry.path[len(base) :].lstrip(os.sep) + slash).include
        if is_ignored is not None:
            return is_ignored
    return False
