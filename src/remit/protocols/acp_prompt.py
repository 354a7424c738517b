"""Read the content blocks of an editor's prompt into a request for a run."""

import base64
import binascii
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from remit.api.attachments import ATTACHED, save_upload
from remit.api.for_console.workspace_files import has_same_text
from remit.api.workspace import Workspace
from remit.core.errors import UsageError


@dataclass
class EditorPrompt:
    text: str = ""  # the owner's own words
    files: list[Path] = field(default_factory=list)
    documents: dict[str, str] = field(default_factory=dict)  # texts that are not on the disk as they are, by URI


def read_prompt(workspace: Workspace, blocks: list[Any]) -> EditorPrompt:
    """Sort the blocks into words, files and other texts. Pictures and other binary data are saved as files."""
    prompt = EditorPrompt()
    for block in blocks:
        resource = getattr(block, "resource", block)
        uri = getattr(resource, "uri", None) or ""
        path = _find_file(uri)
        if block.type == "text":
            prompt.text += block.text
        elif block.type == "resource_link":
            prompt.text += f" {path or uri} "
            if path:
                prompt.files.append(path)
        elif getattr(resource, "text", None) is not None:
            # It gets the file's own trust only if the editor shows the file as it is on the disk.
            if path and has_same_text(path, resource.text):
                prompt.files.append(path)
            else:
                prompt.documents[uri] = resource.text
        elif block.type == "audio":
            raise UsageError("Remit cannot listen to audio.")
        elif block.type == "resource":
            prompt.files.append(_save_attachment(workspace, Path(uri).name, resource.blob))
        else:
            extension = resource.mime_type.partition("/")[2]
            prompt.files.append(_save_attachment(workspace, f"picture.{extension}", resource.data))
    return prompt


def _find_file(uri: str) -> Path | None:
    """Return the existing file that a `file:` URI names."""
    with suppress(ValueError, OSError):
        parts = urlsplit(uri)
        if parts.scheme == "file":
            path = Path(url2pathname(parts.path))
            return path if path.is_file() else None
    return None


def _save_attachment(workspace: Workspace, name: str, encoded: str) -> Path:
    try:
        data = base64.b64decode(encoded)
    except (binascii.Error, ValueError) as error:
        raise UsageError("An attachment is not valid base64.") from error
    return save_upload(workspace.path / ATTACHED, name, secrets.token_hex(8), data)
