"""Read a file that a channel is about to send."""

from pathlib import Path

from remit.store.fs import safe_open


def read_file_to_send(path: Path, most_bytes: int) -> bytes | None:
    """Return the content, or None if it is gone, empty or too large.

    A run may have put a link into the path since the message was queued, so none is followed.
    """
    try:
        with safe_open.open_file(path) as file:
            content = file.read(most_bytes + 1)
    except OSError:
        return None
    return content if 0 < len(content) <= most_bytes else None
