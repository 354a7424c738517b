"""Take every secret out of the copy of a workspace that is about to be packed, and seal the originals."""

import shutil
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from remit.core.key_shapes import merge_spans
from remit.core.secrets import Secrets
from remit.guard import tokens
from remit.migrate.backup import git_secrets, masked_files, masked_journal, originals
from remit.store.fs.layout import STATE
from remit.store.journal import backup_copy, salvage, spare
from remit.store.journal.backends import FILE
from remit.store.journal.sqlite import discard
from remit.store.secrets import secret_files
from remit.store.secrets.vault import SEALED, Vault
from remit.store.undo.history import History

KEYS, HISTORY, JOURNAL = f"{STATE}/keys/", f"{STATE}/history/", f"{STATE}/{FILE}"


def mask_copy(root: Path, known: Secrets, history: History, vault: Vault, *, is_damaged: bool) -> list[str]:
    """Return the names of the files that are masked or left out. `known` learns the values of the secret files."""
    journal = root / JOURNAL
    if is_damaged:
        _replace_damaged_journal(root, vault)
    files = [
        path
        for path in originals.files_under(root)
        if path != journal and not path.is_relative_to(root / originals.FOLDER)
    ]
    _learn_values(journal, files, history, known)
    tokens.write_public_key(root / STATE)
    masked_journal.mask(journal, known, lambda: originals.seal(root, journal, vault))
    git_folders = [path.parent for path in files if path.name == "HEAD" and (path.parent / "objects").is_dir()]
    withheld = [folder for folder in git_folders if git_secrets.may_hold_secret(folder, known)]
    for path in files:
        name = path.relative_to(root).as_posix()
        is_old_secret = name.startswith(HISTORY) and _holds_packed_secret(path, known)
        # A stand-in would be taken for the key, be put back by undo, or not fit git's hashes.
        if name.startswith(KEYS) or is_old_secret or any(map(path.is_relative_to, withheld)):
            originals.seal(root, path, vault)
            path.unlink()
        elif not name.startswith(HISTORY):
            _mask_file(root, path, known, vault)
    return originals.names_in(root)


def owners_files(masked: Iterable[str]) -> list[str]:
    """Return the names that the owner is told: a repository's as one, and none of Remit's keys or history's copies."""
    names = [name for name in masked if not name.startswith((KEYS, HISTORY))]
    git_folders = [name.removesuffix("HEAD") for name in names if name.endswith(".git/HEAD")]
    return sorted({next(filter(name.startswith, git_folders), name) for name in names})


def _replace_damaged_journal(root: Path, vault: Vault) -> None:
    """A damaged file cannot be searched. It is sealed, and the rows that can be read take its place."""
    state = root / STATE
    for path in (state / FILE, state / f"{FILE}-wal"):
        if path.exists():
            originals.seal(root, path, vault)
    kept = salvage.keep_damaged_file(state)
    salvage.rebuild(state, kept)
    if kept:
        discard(kept)


def _learn_values(journal: Path, files: list[Path], history: History, known: Secrets) -> None:
    """Learn the values of the secret files and of their earlier versions, since another file may quote them."""
    for path in files:
        if secret_files.kind_of(path) and path.stat().st_size <= secret_files.LARGEST_BYTES:
            known.note(secret_files.values_in(path, path.read_bytes(), certain=True))
    for name, version in set(backup_copy.changed_files(journal)):
        if secret_files.kind_of(PurePath(name)):
            known.note(secret_files.values_in(PurePath(name), history.get(version) or b"", certain=True))


def _holds_packed_secret(path: Path, known: Secrets) -> bool:
    """0.1.0 encrypted none of history's copies. One that cannot be unpacked may hold anything."""
    packed = path.read_bytes()
    if packed.startswith(SEALED):
        return False
    with suppress(zlib.error):
        content = zlib.decompress(packed)
        return masked_files.mask_content(PurePath(), content, known) != content
    return True


def _mask_file(root: Path, path: Path, known: Secrets, vault: Vault) -> None:
    if path == root / STATE / spare.FILE:
        content = path.read_bytes()
        lines = content.decode(errors="surrogateescape").split("\n")
        masked = "\n".join(masked_journal.mask_json(line, known) for line in lines).encode(errors="surrogateescape")
    elif path.stat().st_size <= masked_files.WHOLE_BYTES:
        content = path.read_bytes()
        masked = masked_files.mask_content(path, content, known)
    else:
        _mask_large_file(root, path, known, vault)
        return
    if masked != content:
        with _changing(root, path, vault):
            path.write_bytes(masked)


def _mask_large_file(root: Path, path: Path, known: Secrets, vault: Vault) -> None:
    spans = merge_spans(masked_files.spans_in_large_file(path, known))
    if not spans:
        return
    with _changing(root, path, vault), path.open("r+b") as file:
        for start, end in spans:
            file.seek(start)
            file.write(masked_files.stand_in(end - start))


@contextmanager
def _changing(root: Path, path: Path, vault: Vault) -> Iterator[None]:
    """Seal the original first, and give the changed file its mode and date."""
    originals.seal(root, path, vault)
    path.chmod(stat.S_IRUSR | stat.S_IWUSR)
    yield
    shutil.copystat(root / originals.FOLDER / path.relative_to(root), path)
