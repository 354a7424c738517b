"""Find the blobs that a repository holds under the name of a secret file, and the files that they are stored in."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePosixPath

from remit.core.base import fingerprint
from remit.store.fs.files import stamp_of, write_atomically
from remit.store.git import git, packs
from remit.store.secrets import secret_files

_RAW = ("--raw", "-z", "--no-abbrev", "--no-renames", "--no-ext-diff")
_RAW_ENTRY = re.compile(r":+((?:\d{6} )+)((?:[0-9a-f]{40,64} )+)\w+\0([^\0]+)\0")


@dataclass
class SecretBlobs:
    """What a search of one repository has found. It is kept on disk, so that each object is looked at only once."""

    stamp: str = ""  # of the object folders, when they were searched
    names: dict[str, list[str]] = field(default_factory=dict)  # by blob: its paths in commits, or in the index
    loose: list[str] = field(default_factory=list)  # every loose object that was searched
    packs: dict[str, list[str]] = field(default_factory=dict)  # by the name of each pack: those blobs that it holds


def search(folder: Path, record: Path) -> SecretBlobs:
    """Search what is new in git's own `folder` since `record` was written. Raises OSError if git cannot."""
    found = SecretBlobs()
    with suppress(OSError, ValueError, TypeError):
        found = SecretBlobs(**json.loads(record.read_bytes()))
    objects = folder / "objects"
    stores = sorted(path for path in objects.iterdir() if re.fullmatch(r"[0-9a-f]{2}|pack", path.name))
    stamp = fingerprint([(path.name, stamp_of(path)) for path in stores])
    if found.stamp == stamp:
        return found

    loose = [store.name + name for store in stores for name in _loose_names(store)]
    pack_names = [index.stem for index in objects.glob("pack/*.idx") if index.with_suffix(".pack").exists()]
    new_packs = {name: packs.list_objects(folder, name) for name in pack_names if name not in found.packs}
    new_objects = set(loose).difference(found.loose).union(*new_packs.values())
    known_blobs = set(found.names)
    for blob, name in _find_named_blobs(folder, new_objects):
        if name not in found.names.setdefault(blob, []):
            found.names[blob].append(name)

    if found.names.keys() != known_blobs:  # an older pack may hold a blob that has only now got such a name
        new_packs |= {name: packs.list_objects(folder, name) for name in pack_names if name not in new_packs}
    found.packs |= {name: sorted(found.names.keys() & held) for name, held in new_packs.items()}
    found.packs = {name: found.packs[name] for name in pack_names}
    found.loose = loose
    found.stamp = stamp
    with suppress(OSError):  # on a full disk, the search is only repeated
        write_atomically(record, json.dumps(asdict(found)).encode(), mode=0o600)
    return found


def _loose_names(store: Path) -> list[str]:
    with suppress(FileNotFoundError):  # git has just emptied it
        return [entry.name for entry in os.scandir(store) if re.fullmatch(r"[0-9a-f]{38}|[0-9a-f]{62}", entry.name)]
    return []


def _find_named_blobs(folder: Path, objects: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the id and path of each secret file that is staged, or that a commit among the objects changes."""
    if not objects:
        return
    kinds = git.run_on_objects(folder, "cat-file", "--batch-check=%(objecttype) %(objectname)", "--buffer", ids=objects)
    commits = re.findall(r"(?m)^commit (\w+)$", kinds)
    staged = git.run(folder, "--git-dir=.", "diff", "--cached", *_RAW) or ""
    yield from _secret_entries([staged, *_list_changes(folder, commits)])


def _list_changes(folder: Path, commits: list[str]) -> Iterator[str]:
    """Yield git's raw lists of what the commits change. One whose parent was pruned counts as adding all its files."""
    if not commits:
        return
    try:
        yield git.run_on_objects(folder, "diff-tree", "--stdin", "--root", "-r", "-c", *_RAW, ids=commits)
    except OSError:
        if len(commits) > 1:
            yield from _list_changes(folder, commits[::2])
            yield from _list_changes(folder, commits[1::2])
        else:
            as_raw = "--format=:%(objectmode) %(objectname) A%x00%(path)"
            yield git.run(folder, "--git-dir=.", "ls-tree", "-r", "-z", as_raw, commits[0]) or ""


def _secret_entries(listings: Iterable[str]) -> Iterator[tuple[str, str]]:
    is_secret: dict[str, bool] = {}
    for listing in listings:
        for entry in _RAW_ENTRY.finditer(listing):
            modes, blobs, name = entry.groups()
            if name not in is_secret:
                is_secret[name] = bool(secret_files.kind_of(PurePosixPath(name)))
            if is_secret[name]:
                versions = zip(modes.split(), blobs.split(), strict=True)
                yield from ((blob, name) for mode, blob in versions if mode.startswith("100"))
