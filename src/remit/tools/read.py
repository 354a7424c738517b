"""`read`: a text file, a folder, a document, a picture, or an earlier output."""

import difflib
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from remit.core.conversation import HANDLE_PREFIX
from remit.core.errors import ToolError
from remit.core.limits import DOCUMENT_BYTES
from remit.core.secrets import Secrets
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.core.view import Image
from remit.store.formats import documents, notebooks
from remit.store.formats.encoding import SAMPLE_BYTES, decode, detect
from remit.store.fs import lookalikes, safe_open
from remit.store.fs.files import HASHED_BYTES, display_path, format_size, version
from remit.store.fs.layout import STATE
from remit.store.secrets import secret_files
from remit.tools.paging import read_page

_POSITIVE = {"type": "integer", "minimum": 1}


def missing_file_error(path: Path, folder: Path) -> ToolError:
    """Return the error for a file that does not exist, with a guess at the file that was meant."""
    with suppress(FileNotFoundError, NotADirectoryError):
        path.lstat()  # raises any other cause, such as a closed folder, which exists() hides from Python 3.14 on
    name = display_path(path, folder)
    if path.is_symlink():
        return ToolError(f"{name} is a link that leads nowhere.")
    similar = lookalikes.candidates(path)
    if similar:
        names = ", ".join(map(ascii, similar))
        return ToolError(f"{name} does not exist. These look the same, with other characters: {names}.")
    if path.is_relative_to(folder):
        for parent in folder.parents:  # the path may be meant from the top of the repository
            meant = parent / path.relative_to(folder)
            if (parent / ".git").exists() and meant.exists() and parent != Path.home():
                return ToolError(f"{name} does not exist in the working folder. Did you mean {meant}?")
    near: list[str] = []
    with suppress(OSError):
        siblings = {entry.name for entry in os.scandir(path.parent)} - {path.name}
        near = difflib.get_close_matches(path.name, siblings, n=1)
    hint = f" Did you mean {display_path(path.with_name(near[0]), folder)}?" if near else ""
    return ToolError(f"{name} does not exist.{hint}")


def open_text(path: Path, name: str, *, raw: bool = False, secrets: Secrets | None = None) -> tuple[TextIO, str]:
    """Open the file as text, with documents converted to Markdown and secrets masked. Also return its encoding's note.

    A file too large to mask here has its keys masked page by page, when a page is recorded.
    """
    file, note = _open_unmasked(path, name, raw)
    if path.stat().st_size > HASHED_BYTES:
        return file, note
    named = path if path.name == Path(name).name else Path(name)  # a staged or uploaded file has another name
    with file:
        return io.StringIO(secret_files.mask_text(named, file.read(), secrets)), note


def _open_unmasked(path: Path, name: str, raw: bool) -> tuple[TextIO, str]:
    size = path.stat().st_size
    suffix = path.suffix.lower()
    if suffix in documents.CONVERTERS and not raw:
        return io.StringIO(documents.convert(read_whole_file(path, name), suffix, name)), ""
    notebook = None if raw else _load_notebook(path, name)
    if notebook:
        return io.StringIO(notebooks.render(notebook)[0]), ""
    with safe_open.open_file(path) as start:
        encoding = detect(start.read(HASHED_BYTES if size <= HASHED_BYTES else SAMPLE_BYTES))
    if encoding is None:
        raise ToolError(f"{name} is a binary file of {format_size(size)}, not text.")
    file = safe_open.open_file(path)
    file.seek(len(encoding.mark))
    return io.TextIOWrapper(file, encoding.name, "replace"), encoding.note


def _load_notebook(path: Path, name: str) -> dict[str, Any] | None:
    """Return the file as a Jupyter notebook, or None if it is not one."""
    if path.suffix.lower() != notebooks.SUFFIX:
        return None
    return notebooks.load(decode(read_whole_file(path, name), name))


def read_whole_file(path: Path, name: str) -> bytes:
    """Read all of a document or picture. Raises ToolError if it is too large for that."""
    size = path.stat().st_size
    if size > DOCUMENT_BYTES:
        raise ToolError(f"{name} is {format_size(size)}; the limit for its kind is {format_size(DOCUMENT_BYTES)}.")
    return safe_open.read(path)


def _list_folder(path: Path, staged: Mapping[str, int | None]) -> TextIO:
    """List a folder as this run sees it, with its staged writes applied."""

    def describe(entry: os.DirEntry[str]) -> str:
        with suppress(OSError):
            return f"{entry.name}/" if entry.is_dir() else f"{entry.name} ({format_size(entry.stat().st_size)})"
        return f"{entry.name} (a broken link)"

    lines = {entry.name: describe(entry) for entry in os.scandir(path) if entry.name not in (STATE, *staged)}
    for name, size in staged.items():
        if size is not None:
            lines[name.rstrip("/")] = name if name.endswith("/") else f"{name} ({format_size(size)})"
    return io.StringIO("\n".join(lines[name] for name in sorted(lines, key=str.casefold)))


def _read(arguments: dict[str, Any], context: ToolContext) -> Output:
    span: dict[str, int] = {key: arguments[key] for key in ("offset", "limit", "column") if key in arguments}
    if arguments["path"].startswith(HANDLE_PREFIX):
        stored = context.stored(arguments["path"])
        return replace(stored, text=read_page(io.StringIO(stored.text), context.allowance, **span))
    path = context.content
    name = display_path(context.path, context.folder)
    if not path.exists():
        raise missing_file_error(context.path, context.folder)
    trust = context.trust_of(context.path)
    if path.is_dir():
        return Output(
            read_page(_list_folder(path, context.staged_in(context.path)), context.allowance, **span), trust=trust
        )
    if not path.is_file():
        raise ToolError(f"{name} is a device, pipe or socket, not a file.")
    return _read_file(context, trust, span, raw=arguments.get("raw", False))


def _read_file(context: ToolContext, trust: Trust, span: dict[str, int], *, raw: bool) -> Output:
    path = context.content
    name = display_path(context.path, context.folder)
    saw = {str(context.path): version(path) or ""}
    if path.suffix.lower() in documents.IMAGE_SUFFIXES:
        picture = documents.load_picture(read_whole_file(path, name), name)
        return Output(f"The picture {name}.", trust=trust, sources=(name,), images=(picture,), saw=saw)
    file, note = open_text(path, name, raw=raw, secrets=context.secrets)
    with file:
        text = read_page(file, context.allowance - 40 - len(note), **span) + note
    size = path.stat().st_size
    images: tuple[Image, ...] = ()
    notebook = None if raw else _load_notebook(path, name)
    if notebook:  # its size would say little, since most of it is pictures
        images = notebooks.pictures_on(text, notebooks.render(notebook)[1], name)
    elif size > 30 * context.allowance:
        text += f"\n[The whole file is {format_size(size)}.]"
    trust = min(trust, context.trust_of(context.path))  # the file may have changed while it was read
    return Output(
        text, trust=trust, sources=(name,), images=images, saw=saw, outside=context.from_outside(context.path)
    )


READ = Tool(
    "read",
    "Read a file or list a folder. Also reads PDF, Word, Excel, notebooks, pictures and HTML (raw=true for source). "
    "offset and limit are in lines.",
    parameters({"path": "string"}, {"offset": _POSITIVE, "limit": _POSITIVE, "column": _POSITIVE, "raw": "boolean"}),
    Effect.READ,
    lambda arguments, context: in_thread(lambda: _read(arguments, context)),
)
