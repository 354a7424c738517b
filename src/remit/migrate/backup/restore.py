"""Unpack a backup as a workspace. Whatever is wrong with it, the files that can be read are given back."""

import errno
import json
import shutil
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import apsw

from remit.core import events as ev
from remit.core.errors import RemitError, UsageError
from remit.core.formatting import counted
from remit.core.secrets import MASK
from remit.core.trust import Trust
from remit.guard import tokens
from remit.migrate import journal_backend
from remit.migrate.backup import archive, masked_copy, originals
from remit.migrate.backup.archive import TOP, Unpacked
from remit.migrate.backup.create import Backup
from remit.runtime.workspace_move import record_move
from remit.store.fs import temporary
from remit.store.fs.files import describe_error, write_atomically
from remit.store.fs.layout import ON_POSTGRES_MARKER, STATE, Layout
from remit.store.journal import damage, signing, verify
from remit.store.journal.backends import FILE
from remit.store.journal.damage import DamagedError
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.leases import CLUSTER_PREFIXES
from remit.store.journal.repair import repair
from remit.store.secrets.vault import KEY_NAME, Vault, owners_key_file

MAX_NAMES_SHOWN = 50


def _join_names(names: list[str]) -> str:
    more = f", and {len(names) - MAX_NAMES_SHOWN:,} more" if len(names) > MAX_NAMES_SHOWN else ""
    return ", ".join(names[:MAX_NAMES_SHOWN]) + more


def _unseal(root: Path, unpacked: Unpacked, vault: Vault) -> list[str]:
    """Put the originals back, and return the names of those that the key does not open."""
    names = originals.sealed_names(root)
    masked = []
    for name in names:
        if originals.unseal(root, name, vault):
            unpacked.damaged = [other for other in unpacked.damaged if other != name]
            unpacked.missing = [other for other in unpacked.missing if other != name]
        else:
            masked.append(name)
    shutil.rmtree(root / originals.FOLDER, ignore_errors=True)
    unpacked.damaged = [name for name in unpacked.damaged if not name.startswith(originals.FOLDER)]
    unpacked.missing = [name for name in unpacked.missing if not name.startswith(originals.FOLDER)]
    if masked_copy.JOURNAL in masked:  # neither its signatures nor the original's log fit a masked journal
        (root / STATE / signing.KEY).unlink(missing_ok=True)
        (root / f"{masked_copy.JOURNAL}-wal").unlink(missing_ok=True)
    tokens.archive_public_key(root / STATE)
    return masked


def _take_labels(root: Path, masked: list[str]) -> dict[str, Trust]:
    """Return the labels of the files that stay masked."""
    labels = {}
    with suppress(FileNotFoundError, ValueError):
        labels = json.loads((root / archive.LABELS).read_bytes())
    (root / archive.LABELS).unlink(missing_ok=True)
    return {name: Trust(labels[name]) for name in masked if name in labels}


def _adopt_key(state: Path, key: Path) -> None:
    """Keep the key in the workspace, unless it is the owner's own: the undo copies are sealed with it too."""
    own = Vault(state).key_file
    if not own.exists():
        write_atomically(own, key.read_bytes(), mode=0o600)
    elif own.read_bytes().strip() != key.read_bytes().strip() and not own.is_relative_to(state):
        write_atomically(state / "keys" / KEY_NAME, key.read_bytes(), mode=0o600)


def _explain_masked(masked: list[str], key: Path) -> tuple[list[str], list[str]]:
    """Return the problems and the notes of a restore that could not open these originals."""
    key_advice = (
        f"The key {key} does not open the sealed originals. To get them, restore into a new folder with --key FILE."
    )
    files = masked_copy.owners_files(masked)
    versions = sum(name.startswith(masked_copy.HISTORY) for name in masked)
    notes = []
    if any(name.startswith(masked_copy.KEYS) for name in masked):
        notes.append("Remit's own keys are made anew: webhooks have new secrets, and MCP servers need a new sign-in.")
    if versions:
        notes.append(f"Undo lacks {counted(versions, 'earlier version')} of files that held secrets.")
    problems = []
    plain_files = [name for name in files if not name.endswith("/")]
    repositories = [name for name in files if name.endswith("/")]
    if plain_files:
        problems.append(f"Restored with {MASK} in place of each secret: {', '.join(plain_files)}.")
    if repositories:
        problems.append(f"Not restored, since a secret was committed there: {', '.join(repositories)}.")
    if problems:
        problems.append(key_advice)
    elif masked:
        notes.append(key_advice)
    return problems, notes


def _set_damaged_files_aside(root: Path, unpacked: Unpacked) -> Iterator[str]:
    """Rename the damaged files, and yield messages for the owner. The journal's files stay, to be repaired."""
    damaged = [name for name in unpacked.damaged if not name.startswith((f"{STATE}/{FILE}", f"{STATE}/spare/"))]
    for name in damaged:
        (root / name).rename(root / f"{name}.damaged")
    if damaged:
        yield f"Damaged in the archive, and restored with .damaged added to the name: {_join_names(damaged)}."
    if unpacked.missing:
        yield f"Not restored, since the archive is damaged: {_join_names(unpacked.missing)}."
    if unpacked.doubt:
        yield unpacked.doubt


def _prepare_journal(layout: Layout, old: str, new: str, labels: dict[str, Trust]) -> verify.Audit:
    """Make the journal usable, in its temporary place, where nothing else has it open."""
    layout.create()
    (layout.state / "history").mkdir(exist_ok=True)  # so that a journal which is gone is not taken for a new one
    if (layout.state / ON_POSTGRES_MARKER).exists():  # the cluster's database is not this copy's
        journal_backend.leave_cluster(layout)
    audit = repair(layout, Path(old))
    if audit.problem:
        raise DamagedError(layout.state, audit.problem)
    with closing(Journal(layout.state)) as journal:
        for prefix in CLUSTER_PREFIXES:
            KeyValueStore(journal).remove_under(prefix)
        record_move(layout, journal, old, new)
        for name, trust in labels.items():
            labelled = ev.Labelled(path=str(Path(new, name)), source="it was restored with its secrets masked")
            journal.note(labelled, trust, datetime.now(UTC))
    return audit


def _restore_journal(layout: Layout, old: str, new: str, masked: list[str]) -> tuple[list[str], list[str]]:
    """Restore the journal, and return the problems and notes. A broken journal never stops the files' restore."""
    try:
        audit = _prepare_journal(layout, old, new, _take_labels(layout.root, masked))
    except (RemitError, OSError, apsw.Error) as error:
        why = error.problem if isinstance(error, DamagedError) else describe_error(error).rstrip(".")
        damage.note(layout.state, "it could not be restored")
        return [f"The journal could not be restored: {why}. Run `remit verify --reseal` there."], []
    if f"{STATE}/{signing.KEY}" in masked and not audit.lost:  # it only had to be signed anew
        return [], []
    if not audit.repairs:
        return [], []
    messages = ["The journal in it was damaged, and is repaired.", *audit.repairs]
    return (messages, []) if audit.lost else ([], messages)


def _explain_unpack_error(error: Exception) -> str:
    if isinstance(error, UsageError):
        return str(error)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return describe_error(error)
    return f"it is damaged, or not a backup ({describe_error(error)})"


def restore(source: Path, layout: Layout, key: Path | None = None) -> Backup:
    """Restore a backup into an empty or missing folder. The workspace appears in one step, with all that was
    readable.

    `key` opens the sealed originals, and is by default the owner's.
    """
    root = layout.root
    if root.exists() and any(root.iterdir()):
        raise UsageError(f"{root} is not empty. Move it away, or name another place with --workspace.")
    for path in (source, key):
        if path and not path.is_file():
            raise UsageError(f"There is no file {path}.")
    vault = Vault(layout.state, key or owners_key_file())
    root.parent.mkdir(parents=True, exist_ok=True)
    temporary.sweep()
    with temporary.folder(root.parent) as scratch:
        try:
            unpacked = archive.unpack(source, scratch)
            backup = Backup(source, **unpacked.about)
        except (UsageError, OSError, ValueError, KeyError, TypeError) as error:
            why = _explain_unpack_error(error)
            raise UsageError(f"{source} cannot be restored: {why.rstrip('.')}. Nothing was written.") from error
        sealed = set(originals.sealed_names(scratch / TOP))
        masked = _unseal(scratch / TOP, unpacked, vault)
        file_problems = list(_set_damaged_files_aside(scratch / TOP, unpacked))
        journal_problems, notes = _restore_journal(Layout(scratch / TOP), backup.origin, str(root), masked)
        if key and sealed.difference(masked):
            _adopt_key(scratch / TOP / STATE, key)
        if root.exists():
            root.rmdir()
        (scratch / TOP).rename(root)
    secret_problems, secret_notes = _explain_masked(masked, vault.key_file)
    problems = (*file_problems, *journal_problems, *secret_problems)
    return replace(backup, problems=problems, notes=(*notes, *secret_notes), masked=tuple(masked), key=vault.key_file)
