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
from remit.store.formats import documents, notebooks
from remit.store.formats.encoding import SAMPLE_BYTES, decode, detect
from remit.store.fs import lookalikes, safe_open
from remit.store.fs.files import HASHED_BYTES, shown, size_text, version
from remit.store.fs.layout import STATE
from remit.store.secrets import secret_files
from remit.tools.paging import page

_POSITIVE = {"type": "integer", "minimum": 1}


def missing(path: Path, folder: Path) -> ToolError:
    with suppress(FileNotFoundError, NotADirectoryError):
        path.lstat()  # raises any other cause, such as a closed folder, which exists() hides from Python 3.14 on
    if path.is_symlink():
        return ToolError(f"{shown(path, folder)} is a link that leads nowhere.")
    if alike := lookalikes.candidates(path):
        names = ", ".join(map(ascii, alike))
        return ToolError(f"{shown(path, folder)} does not exist. These look the same, with other characters: {names}.")
    for above in folder.parents if path.is_relative_to(folder) else ():
        if (above / ".git").exists() and (above / path.relative_to(folder)).exists() and above != Path.home():
            meant = above / path.relative_to(folder)
            return ToolError(f"{shown(path, folder)} does not exist in the working folder. Did you mean {meant}?")
    near: list[str] = []
    with suppress(OSError):
        near = difflib.get_close_matches(
            path.name, {entry.name for entry in os.scandir(path.parent)} - {path.name}, n=1
        )
    hint = f" Did you mean {shown(path.with_name(near[0]), folder)}?" if near else ""
    return ToolError(f"{shown(path, folder)} does not exist.{hint}")


def open_text(path: Path, name: str, *, raw: bool = False, secrets: Secrets | None = None) -> TextIO:
    """Open the file as text, with documents converted to Markdown and secrets masked.

    A file too large to mask here has its keys masked page by page, when a page is recorded.
    """
    file = _open_unmasked(path, name, raw)
    if path.stat().st_size > HASHED_BYTES:
        return file
    named = path if path.name == Path(name).name else Path(name)  # a staged or uploaded file has another name
    with file:
        return io.StringIO(secret_files.mask_text(named, file.read(), secrets))


def _open_unmasked(path: Path, name: str, raw: bool) -> TextIO:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if suffix in documents.CONVERTERS and not raw:
        return io.StringIO(documents.convert(whole(path, name), suffix, name))
    if suffix == notebooks.SUFFIX and not raw and (notebook := _notebook(path, name)):
        return io.StringIO(notebooks.render(notebook)[0])
    with safe_open.open_file(path) as start:
        encoding = detect(start.read(HASHED_BYTES if size <= HASHED_BYTES else SAMPLE_BYTES))
    if encoding is None:
        raise ToolError(f"{name} is a binary file of {size_text(size)}, not text.")
    file = safe_open.open_file(path)
    file.seek(len(encoding.mark))
    return io.TextIOWrapper(file, encoding.name, "replace")


def _notebook(path: Path, name: str) -> dict[str, Any] | None:
    return notebooks.load(decode(whole(path, name), name))


def whole(path: Path, name: str) -> bytes:
    if (size := path.stat().st_size) > DOCUMENT_BYTES:
        raise ToolError(f"{name} is {size_text(size)}; the limit for its kind is {size_text(DOCUMENT_BYTES)}.")
    return safe_open.read(path)


def _listing(path: Path, staged: Mapping[str, int | None]) -> TextIO:
    def line(entry: os.DirEntry[str]) -> str:
        with suppress(OSError):
            return f"{entry.name}/" if entry.is_dir() else f"{entry.name} ({size_text(entry.stat().st_size)})"
        return f"{entry.name} (a broken link)"

    lines = {entry.name: line(entry) for entry in os.scandir(path) if entry.name not in (STATE, *staged)}
    for name, size in staged.items():
        if size is not None:
            lines[name.rstrip("/")] = name if name.endswith("/") else f"{name} ({size_text(size)})"
    return io.StringIO("\n".join(lines[name] for name in sorted(lines, key=str.casefold)))


def _read(arguments: dict[str, Any], scope: ToolContext) -> Output:
    span = {key: arguments[key] for key in ("offset", "limit", "column") if key in arguments}
    if arguments["path"].startswith(HANDLE_PREFIX):
        stored = scope.stored(arguments["path"])
        return replace(stored, text=page(io.StringIO(stored.text), scope.allowance, **span))
    path, name = scope.content, shown(scope.path, scope.folder)
    if not path.exists():
        raise missing(scope.path, scope.folder)
    trust = scope.trust_of(scope.path)
    if path.is_dir():
        return Output(page(_listing(path, scope.staged_in(scope.path)), scope.allowance, **span), trust=trust)
    if not path.is_file():
        raise ToolError(f"{name} is a device, pipe or socket, not a file.")
    output = Output(f"The picture {name}.", trust=trust, sources=(name,), saw={str(scope.path): version(path) or ""})
    if path.suffix.lower() in documents.IMAGE_SUFFIXES:
        return replace(output, images=(documents.picture(whole(path, name), name),))
    with open_text(path, name, raw=arguments.get("raw", False), secrets=scope.secrets) as file:
        text = page(file, scope.allowance - 40, **span)
    size = path.stat().st_size
    if path.suffix.lower() == notebooks.SUFFIX and not arguments.get("raw") and (notebook := _notebook(path, name)):
        output = replace(output, images=notebooks.pictures_on(text, notebooks.render(notebook)[1], name))
        size = 0  # most of it is pictures
    output = replace(output, trust=min(trust, scope.trust_of(scope.path)), outside=scope.from_outside(scope.path))
    return replace(output, text=text + f"\n[The whole file is {size_text(size)}.]" * (size > 30 * scope.allowance))


READ = Tool(
    "read",
    "Read a file or list a folder. Also reads PDF, Word, Excel, notebooks, pictures and HTML (raw=true for source). "
    "offset and limit are in lines.",
    parameters({"path": "string"}, {"offset": _POSITIVE, "limit": _POSITIVE, "column": _POSITIVE, "raw": "boolean"}),
    Effect.READ,
    lambda arguments, scope: in_thread(lambda: _read(arguments, scope)),
)
