"""The format of a backup: a gzipped tar file of a manifest, a list of contents, and files with their hashes."""

import gzip
import hashlib
import json
import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

from remit.core.errors import RemitError, UsageError
from remit.guard import tokens
from remit.migrate.backup import originals
from remit.store.fs.files import format_size
from remit.store.fs.layout import STATE, real

FORMAT = 2  # 1 had no sealed originals
MANIFEST = "remit-backup.json"
TOP = "workspace"
CONTENTS = f"{TOP}/{STATE}/backup-contents.json"
_HASH = "comment"  # the field of a member's header that every tar program passes over
_ARCHIVE_ERRORS = (tarfile.TarError, zlib.error, EOFError, gzip.BadGzipFile)
# The labels of the masked files. Labels follow a file's lines, so masking would lose them.
LABELS = f"{STATE}/masked-labels.json"
_PACKED_FIRST = ("", "keys", "head", "spare", "sealed", "masked-labels.json", tokens.PUBLIC_KEY, tokens.FORMER_KEYS)
_BLOCK = 1 << 20


@dataclass
class Unpacked:
    """What unpacking found: the manifest, and any damage."""

    about: dict[str, Any]
    damaged: list[str] = field(default_factory=list)  # files that are there, and are not as they were
    missing: list[str] = field(default_factory=list)
    doubt: str = ""  # a warning, if the archive is broken and has no hashes to say where


def add_file(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    """Add a file to the archive, with the size and hash of the bytes that were actually read."""
    with path.open("rb") as content:
        member.pax_headers = {_HASH: hashlib.file_digest(content, "sha256").hexdigest()}
        member.size = content.tell()
        content.seek(0)
        archive.addfile(member, content)


def extract_file(member: tarfile.TarInfo, content: IO[bytes], path: Path) -> bool:
    """Write a member's content to `path`, and return whether it matches its recorded hash."""
    checksum = hashlib.sha256()
    with path.open("xb") as file:
        while block := content.read(_BLOCK):
            checksum.update(block)
            file.write(block)
    path.chmod(member.mode & 0o777)
    os.utime(path, (member.mtime, member.mtime))
    return member.pax_headers.get(_HASH, checksum.hexdigest()) == checksum.hexdigest()


def _packing_order(entry: str) -> tuple[int, str, bool]:
    """Return a sort key that puts the keys and labels first and the journal last: a truncated archive loses its end.

    A sealed original comes just before its masked file, so the masked one is never taken for the real one.
    """
    name = entry.removeprefix(f"{originals.FOLDER}/")
    top, _, rest = name.partition("/")
    if top != STATE:
        rank = 1
    elif rest.partition("/")[0] in _PACKED_FIRST:
        rank = 0
    else:
        rank = 2
    is_outside_sealed_folder = name == entry
    return rank, name, is_outside_sealed_folder


def pack(folder: Path, about: dict[str, Any], target: Path) -> None:
    """Write the archive, and read it back."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files))
    names = sorted((path.relative_to(folder).as_posix() for path in paths), key=_packing_order)
    with target.open("xb") as file:
        target.chmod(0o600)
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=3) as archive:
            _add_json(archive, MANIFEST, {"format": FORMAT} | about)
            _add_json(archive, CONTENTS, names)
            archive.add(folder, TOP, recursive=False)
            for name in names:
                member = archive.gettarinfo(folder / name, f"{TOP}/{name}")
                if member.isfile():
                    add_file(archive, member, folder / name)
                else:
                    archive.addfile(member)
        file.flush()
        os.fsync(file.fileno())
    if not _reads_back(target, names):
        raise RemitError("The archive did not read back as it was written, so it was not kept. Check the disk.")


def _add_json(archive: tarfile.TarFile, name: str, value: object) -> None:
    data = json.dumps(value).encode()
    member = tarfile.TarInfo(name)
    member.size = len(data)
    member.mode = 0o600
    archive.addfile(member, BytesIO(data))


@contextmanager
def _open_archive(source: Path) -> Iterator[tarfile.TarFile]:
    with gzip.open(source) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        yield archive
        while stream.read(_BLOCK):  # its checksum is at the very end
            pass


def _reads_back(path: Path, names: list[str]) -> bool:
    """Return whether the archive holds all these names, each with the right hash."""
    present = set()
    try:
        with _open_archive(path) as archive:
            for member in archive:
                present.add(member.name)
                content: Any = archive.extractfile(member) if _HASH in member.pax_headers else None
                if content and hashlib.file_digest(content, "sha256").hexdigest() != member.pax_headers[_HASH]:
                    return False
    except _ARCHIVE_ERRORS:
        return False
    return present >= {f"{TOP}/{name}" for name in names}


def _destination(member: tarfile.TarInfo, into: Path) -> Path:
    """Return where to unpack a member. Raise UsageError unless it is a file, folder or link inside the workspace."""
    parts = PurePosixPath(member.name).parts
    escapes_on_windows = os.name == "nt" and any(
        PureWindowsPath(part).parts != (part,) or ":" in part for part in parts
    )
    is_inside = parts[:1] == (TOP,) and ".." not in parts and not escapes_on_windows
    if not is_inside or not (member.isfile() or member.isdir() or member.issym()):
        raise UsageError(f'it holds "{member.name[:200]}", which is not a plain file inside the workspace')
    return into.joinpath(*parts)


def _read_manifest(archive: tarfile.TarFile) -> dict[str, Any]:
    first = archive.next()
    is_manifest = first and first.name == MANIFEST and first.size < 10_000
    manifest = archive.extractfile(first) if first and is_manifest else None
    if not manifest:
        raise UsageError("it is not a Remit backup")
    about: dict[str, Any] = json.load(manifest)
    if about.pop("format") > FORMAT:
        raise UsageError("a newer Remit made it. Upgrade Remit")
    return about


def unpack(source: Path, into: Path) -> Unpacked:
    """Unpack all that can be read, as `workspace`. Links are made last, so that nothing is written through one."""
    result: Unpacked | None = None
    links: list[tuple[Path, str]] = []
    top = into / TOP
    try:
        with _open_archive(source) as archive:
            result = Unpacked(_read_manifest(archive))
            _unpack_members(archive, into, result, links)
    except _ARCHIVE_ERRORS as error:
        if not result:
            raise UsageError(f"it is damaged, or not a backup ({error})") from error
        result.doubt = f"The archive is damaged ({error}), so files may be missing or changed."
    for path, link_target in links:
        if real(path.parent) != path.parent or path.is_relative_to(top / STATE):
            raise UsageError(f'it holds the link "{path.relative_to(into)}" in a place where links are not allowed')
        path.symlink_to(link_target)
    if (into / CONTENTS).exists():
        names = json.loads((into / CONTENTS).read_bytes())
        result.missing = [name for name in names if not os.path.lexists(top / name)]
        result.doubt = ""
        (into / CONTENTS).unlink()
    return result


def _unpack_members(archive: tarfile.TarFile, into: Path, result: Unpacked, links: list[tuple[Path, str]]) -> None:
    free = room = shutil.disk_usage(into).free
    while member := archive.next():
        room -= member.size
        if room < 0:
            raise UsageError(f"it needs more than the {format_size(free)} that are free")
        path = _destination(member, into)
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.issym():
            links.append((path, member.linkname))
        elif member.isdir():
            path.mkdir(exist_ok=True)
            path.chmod(member.mode & 0o777 | 0o700)
        else:
            content = archive.extractfile(member)
            if content:
                # Count the file as damaged until it is whole, in case the archive ends in the middle of it.
                result.damaged.append(member.name.removeprefix(f"{TOP}/"))
                if extract_file(member, content, path):
                    result.damaged.pop()
