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

KEYS = f"{STATE}/keys/"
HISTORY = f"{STATE}/history/"
JOURNAL = f"{STATE}/{FILE}"


def mask_copy(root: Path, secrets: Secrets, history: History, vault: Vault, *, is_damaged: bool) -> list[str]:
    """Mask the copy, and return the names of the files masked or left out. `secrets` learns the values found."""
    journal = root / JOURNAL
    if is_damaged:
        _replace_damaged_journal(root, vault)
    files = [
        path
        for path in originals.files_under(root)
        if path != journal and not path.is_relative_to(root / originals.FOLDER)
    ]
    _learn_values(journal, files, history, secrets)
    tokens.write_public_key(root / STATE)
    masked_journal.mask(journal, secrets, lambda: originals.seal(root, journal, vault))
    git_folders = [path.parent for path in files if path.name == "HEAD" and (path.parent / "objects").is_dir()]
    withheld = [folder for folder in git_folders if git_secrets.may_hold_secret(folder, secrets)]
    for path in files:
        name = path.relative_to(root).as_posix()
        is_old_secret = name.startswith(HISTORY) and _holds_packed_secret(path, secrets)
        # These are left out, not masked: a masked one would be taken for the key, be put back by undo, or break git's
        # hashes.
        if name.startswith(KEYS) or is_old_secret or any(map(path.is_relative_to, withheld)):
            originals.seal(root, path, vault)
            path.unlink()
        elif not name.startswith(HISTORY):
            _mask_file(root, path, secrets, vault)
    return originals.sealed_names(root)


def owners_files(masked: Iterable[str]) -> list[str]:
    """Return the names to show the owner: each repository once, and none of Remit's keys or undo copies."""
    names = [name for name in masked if not name.startswith((KEYS, HISTORY))]
    git_folders = [name.removesuffix("HEAD") for name in names if name.endswith(".git/HEAD")]
    return sorted({next(filter(name.startswith, git_folders), name) for name in names})


def _replace_damaged_journal(root: Path, vault: Vault) -> None:
    """Seal a damaged journal, which cannot be searched for secrets, and replace it with its readable rows."""
    state = root / STATE
    for path in (state / FILE, state / f"{FILE}-wal"):
        if path.exists():
            originals.seal(root, path, vault)
    kept = salvage.keep_damaged_file(state)
    salvage.rebuild(state, kept)
    if kept:
        discard(kept)


def _learn_values(journal: Path, files: list[Path], history: History, secrets: Secrets) -> None:
    """Learn the values of the secret files and of their earlier versions, since another file may quote them."""
    for path in files:
        if secret_files.kind_of(path) and path.stat().st_size <= secret_files.LARGEST_BYTES:
            secrets.note(secret_files.values_in(path, path.read_bytes(), certain=True))
    for name, version in set(backup_copy.changed_files(journal)):
        if secret_files.kind_of(PurePath(name)):
            secrets.note(secret_files.values_in(PurePath(name), history.get(version) or b"", certain=True))


def _holds_packed_secret(path: Path, secrets: Secrets) -> bool:
    """Return whether an undo copy may hold a secret. Version 0.1.0 did not encrypt them."""
    packed = path.read_bytes()
    if packed.startswith(SEALED):
        return False
    with suppress(zlib.error):
        content = zlib.decompress(packed)
        return masked_files.mask_content(PurePath(), content, secrets) != content
    return True


def _mask_file(root: Path, path: Path, secrets: Secrets, vault: Vault) -> None:
    if path == root / STATE / spare.FILE:
        content = path.read_bytes()
        lines = content.decode(errors="surrogateescape").split("\n")
        masked = "\n".join(masked_journal.mask_json(line, secrets) for line in lines).encode(errors="surrogateescape")
    elif path.stat().st_size <= masked_files.WHOLE_BYTES:
        content = path.read_bytes()
        masked = masked_files.mask_content(path, content, secrets)
    else:
        _mask_large_file(root, path, secrets, vault)
        return
    if masked != content:
        with _sealed_while_changing(root, path, vault):
            path.write_bytes(masked)


def _mask_large_file(root: Path, path: Path, secrets: Secrets, vault: Vault) -> None:
    spans = merge_spans(masked_files.spans_in_large_file(path, secrets))
    if not spans:
        return
    with _sealed_while_changing(root, path, vault), path.open("r+b") as file:
        for start, end in spans:
            file.seek(start)
            file.write(masked_files.mask_of_length(end - start))


@contextmanager
def _sealed_while_changing(root: Path, path: Path, vault: Vault) -> Iterator[None]:
    """Seal the original first, and give the changed file its mode and date."""
    originals.seal(root, path, vault)
    path.chmod(stat.S_IRUSR | stat.S_IWUSR)
    yield
    shutil.copystat(root / originals.FOLDER / path.relative_to(root), path)
