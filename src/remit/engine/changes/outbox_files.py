"""Find the files that a run left in `outbox/` for the owner."""

from contextlib import suppress
from pathlib import Path

from remit.core.errors import RemitError
from remit.core.run import Run
from remit.core.secrets import Secrets
from remit.store.formats import front_matter
from remit.store.formats.encoding import read_text
from remit.store.fs import safe_open
from remit.store.fs.layout import Layout, real
from remit.store.journal.outbox import Message
from remit.store.secrets import secret_files

MOST_SENT = 5


def list_outbox_files(layout: Layout, run: Run) -> list[Path]:
    """Return the files that the run wrote there and that still exist. Links and the drafts of mails are left out."""
    outbox = real(layout.outbox)
    versions = {Path(change.path): change.after for change in run.changes}
    written = [path for path, version in versions.items() if version and path.is_relative_to(outbox)]
    written = [path for path in written if path.parent != outbox / "sent"]  # mails that have gone
    return [path for path in written if path.is_file() and real(path) == path and not _is_mail_draft(path)]


def with_outbox_files(layout: Layout, run: Run, message: Message, secrets: Secrets) -> Message:
    """Add the run's files to a message for a chat. It only names those that hold a secret, or are too many."""
    files = list_outbox_files(layout, run)
    text = message.text
    withheld = [path for path in files if _holds_secret(path, secrets)]
    if withheld:
        files = [path for path in files if path not in withheld]
        text += f"\n\nNot sent, because of a key or password: {_join_names(layout, withheld)}"
    if len(files) > MOST_SENT:
        names = _join_names(layout, files[MOST_SENT:])
        text += f"\n\nThe first {MOST_SENT} files follow. /file sends any of the others: {names}"
    return message.model_copy(update={"text": text, "files": tuple(map(str, files[:MOST_SENT]))})


def _join_names(layout: Layout, paths: list[Path]) -> str:
    return ", ".join(f"outbox/{path.relative_to(real(layout.outbox)).as_posix()}" for path in paths)


def _holds_secret(path: Path, secrets: Secrets) -> bool:
    """Return whether the file has a value that the model would not be shown."""
    try:
        content = safe_open.read(path)
    except OSError:  # then it cannot be sent either, and the channel says so
        return False
    text = secret_files.decode(content)
    if secret_files.values_in(path, content):
        return bool(secret_files.spans_to_mask(path, text, secrets))
    return bool(secrets.known_spans(text))


def _is_mail_draft(path: Path) -> bool:
    if path.suffix.lower() == ".md":
        with suppress(OSError, RemitError):
            return {"to", "created"} <= set(front_matter.parse(read_text(path)).meta)
    return False
