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
from remit.store.fs.files import size_text
from remit.store.fs.layout import STATE, real

FORMAT = 2  # 1 had no sealed originals
MANIFEST, TOP = "remit-backup.json", "workspace"
CONTENTS = f"{TOP}/{STATE}/backup-contents.json"
_HASH = "comment"  # the field of a member's header that every tar program passes over
_BROKEN = (tarfile.TarError, zlib.error, EOFError, gzip.BadGzipFile)
LABELS = f"{STATE}/masked-labels.json"  # of the masked files, since a label goes by a file's lines
_FIRST = ("", "keys", "head", "spare", "sealed", "masked-labels.json", tokens.PUBLIC_KEY, tokens.FORMER_KEYS)
_BLOCK = 1 << 20


@dataclass
class Unpacked:
    about: dict[str, Any]
    damaged: list[str] = field(default_factory=list)  # files that are there, and are not as they were
    missing: list[str] = field(default_factory=list)
    doubt: str = ""  # of an archive that is broken, and has no hashes to say where


def add_file(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    """Every file's bytes enter a backup here. The size and the hash are those of `content`."""
    with path.open("rb") as content:
        member.pax_headers = {_HASH: hashlib.file_digest(content, "sha256").hexdigest()}
        member.size = content.tell()
        content.seek(0)
        archive.addfile(member, content)


def extract_file(member: tarfile.TarInfo, content: IO[bytes], path: Path) -> bool:
    """Every file's bytes leave a backup here. Returns whether they are the ones that entered it."""
    found = hashlib.sha256()
    with path.open("xb") as file:
        while block := content.read(_BLOCK):
            found.update(block)
            file.write(block)
    path.chmod(member.mode & 0o777)
    os.utime(path, (member.mtime, member.mtime))
    return member.pax_headers.get(_HASH, found.hexdigest()) == found.hexdigest()


def _order(entry: str) -> tuple[int, str, bool]:
    """An archive that is cut short loses its end. So the keys and labels come first, and the journal last.

    A sealed original comes just before its masked file, which is thus never taken for the real one.
    """
    name = entry.removeprefix(f"{originals.FOLDER}/")
    top, _, rest = name.partition("/")
    if top != STATE:
        return 1, name, name == entry
    return (0 if rest.partition("/")[0] in _FIRST else 2), name, name == entry


def pack(folder: Path, about: dict[str, Any], target: Path) -> None:
    """Write the archive, and read it back."""
    paths = (Path(place, name) for place, folders, files in os.walk(folder) for name in (*folders, *files))
    names = sorted((path.relative_to(folder).as_posix() for path in paths), key=_order)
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
    member.size, member.mode = len(data), 0o600
    archive.addfile(member, BytesIO(data))


@contextmanager
def _opened(source: Path) -> Iterator[tarfile.TarFile]:
    with gzip.open(source) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        yield archive
        while stream.read(_BLOCK):  # its checksum is at the very end
            pass


def _reads_back(path: Path, names: list[str]) -> bool:
    found = set()
    try:
        with _opened(path) as archive:
            for member in archive:
                found.add(member.name)
                content: Any = archive.extractfile(member) if _HASH in member.pax_headers else None
                if content and hashlib.file_digest(content, "sha256").hexdigest() != member.pax_headers[_HASH]:
                    return False
    except _BROKEN:
        return False
    return found >= {f"{TOP}/{name}" for name in names}


def _place(member: tarfile.TarInfo, into: Path) -> Path:
    parts = PurePosixPath(member.name).parts
    odd = os.name == "nt" and any(PureWindowsPath(each).parts != (each,) or ":" in each for each in parts)
    if parts[:1] != (TOP,) or ".." in parts or odd or not (member.isfile() or member.isdir() or member.issym()):
        raise UsageError(f'it holds "{member.name[:200]}", which is no plain file inside the workspace')
    return into.joinpath(*parts)


def _read_manifest(archive: tarfile.TarFile) -> dict[str, Any]:
    first = archive.next()
    if not (first and first.name == MANIFEST and first.size < 10_000 and (manifest := archive.extractfile(first))):
        raise UsageError("it is not a backup of Remit's")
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
        with _opened(source) as archive:
            result = Unpacked(_read_manifest(archive))
            _unpack_members(archive, into, result, links)
    except _BROKEN as error:
        if not result:
            raise UsageError(f"it is damaged, or no backup ({error})") from error
        result.doubt = f"The archive is damaged ({error}), so files may be missing or changed."
    for path, leads_to in links:
        if real(path.parent) != path.parent or path.is_relative_to(top / STATE):
            raise UsageError(f'it holds the link "{path.relative_to(into)}" in a place where none belongs')
        path.symlink_to(leads_to)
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
            raise UsageError(f"it needs more than the {size_text(free)} that are free")
        path = _place(member, into)
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.issym():
            links.append((path, member.linkname))
        elif member.isdir():
            path.mkdir(exist_ok=True)
            path.chmod(member.mode & 0o777 | 0o700)
        elif content := archive.extractfile(member):
            result.damaged.append(member.name.removeprefix(f"{TOP}/"))  # which it stays if the archive ends here
            if extract_file(member, content, path):
                result.damaged.pop()
