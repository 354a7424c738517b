"""Load a file that goes whole into a request: one that the owner attached, or that a parent hands to its child."""

from pathlib import Path

from remit.core.limits import ATTACHED_CHARACTERS
from remit.core.secrets import Secrets
from remit.core.view import Image
from remit.store.formats import documents
from remit.tools.read import open_text, read_whole_file


def load_attached_file(
    path: Path, name: str, suffix: str, secrets: Secrets | None = None
) -> tuple[str, tuple[Image, ...]]:
    """Return the file's text and pictures. A text that is too long is cut one character past the limit."""
    if suffix.lower() in documents.IMAGE_SUFFIXES:
        return "[a picture]", (documents.load_picture(read_whole_file(path, name), name),)
    file, note = open_text(path, name, secrets=secrets)
    with file:
        return file.read(ATTACHED_CHARACTERS + 1) + note, ()
