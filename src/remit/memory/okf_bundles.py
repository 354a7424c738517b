"""Open Knowledge Format 0.2: tell whether a folder conforms, nest a bundle inside ours, and take it out again."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

from remit.core.errors import RemitError, UsageError
from remit.search import walk
from remit.store.definitions.skills import plain
from remit.store.formats import front_matter, notes, okf
from remit.store.formats.encoding import decode
from remit.store.fs.files import write_atomically

_ROOTED = re.compile(rb"(\]\(<?)/(?!/)")
_FRONT = re.compile(rb"\A(?:\xef\xbb\xbf)?---\r?\n.*?\n---\r?\n", re.S)
_KEPT = re.compile(rb"\A<!-- okf front matter: (\S+) -->\n")


def pages(folder: Path) -> Iterator[Path]:
    return (Path(entry.path) for entry in walk.files(folder, gitignore=False))


def flaws(folder: Path) -> Iterator[str]:
    for path in (path for path in pages(folder) if path.suffix == ".md"):
        try:
            parsed = front_matter.parse(decode(data := path.read_bytes(), path))
            data.decode()
        except (RemitError, UnicodeError):
            yield f"{path}: it is not UTF-8 Markdown"
            continue
        if path.name not in okf.RESERVED and (parsed.warnings or not plain(parsed.meta.get("type"))):
            yield f"{path}: it has no sound front matter with a type"
        elif path.name == "index.md" and parsed.meta and path.parent != folder:
            yield f"{path}: only the root's index has front matter"


def is_bundle(folder: Path) -> bool:
    if not (index := folder / "index.md").is_file():
        return False
    return b"okf_version" in index.read_bytes()[:500] or next(flaws(folder), None) is None


def nested(data: bytes, name: str, place: str) -> bytes:
    """A bundle's file, for its `place` in ours. Its rooted links and its root's front matter would mislead there."""
    if name == "index.md" and (front := _FRONT.match(data)):
        data = b"<!-- okf front matter: " + base64.b64encode(front[0]) + b" -->\n" + data[front.end() :]
    return _ROOTED.sub(lambda match: match[1] + f"/{place}/".encode(), data) if name.endswith(".md") else data


def _unnested(data: bytes, place: str) -> bytes:
    data = _KEPT.sub(lambda match: base64.b64decode(match[1]), data)
    return re.sub(rb"(\]\(<?)/" + re.escape(place.encode()) + b"/", lambda match: match[1] + b"/", data)


def conforming(data: bytes, path: Path) -> bytes:
    """The same bytes if they conform; else as UTF-8, with a type, and with front matter that any reader can parse."""
    text = decode(data, path)
    parsed = front_matter.parse(text)
    if path.name in okf.RESERVED or (plain(parsed.meta.get("type")) and not parsed.warnings):
        return data if data.decode(errors="replace").replace("\r\n", "\n") == text else text.encode()
    kind = {"type": plain(parsed.meta.get("type")) or "Note"}
    return okf.document(parsed.meta | kind, parsed.body) if parsed.warnings else notes.with_keys(text, kind).encode()


def export(memory: Path, target: Path, only: str | None) -> int:
    """All of memory, or the bundle at `only` as it came in. Returns the number of files."""
    source = memory / only if only else memory
    if not (source.is_dir() and source.resolve().is_relative_to(memory.resolve())):
        there = ", ".join(sorted(f"knowledge/{each.name}" for each in memory.glob("knowledge/*") if each.is_dir()))
        missing = f"There is no folder {source}." + f" There are: {there}." * bool(there)
        raise UsageError(missing if only else "Nothing has been remembered yet.")
    if target.is_relative_to(memory) or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise UsageError(f"{target} is not an empty folder outside memory/.")
    count = 0
    for path in pages(source):
        data, copy = path.read_bytes(), target / path.relative_to(source)
        if only and path.name == "index.md" and notes.GENERATED.encode() in data[:400] and _came_whole(source):
            continue
        try:
            if path.suffix == ".md":
                data = conforming(_unnested(data, source.relative_to(memory).as_posix()) if only else data, path)
        except RemitError:  # not Markdown after all, and in a bundle it must not be named so
            copy = copy.with_name(f"{copy.name}.data")
        write_atomically(copy, data, durable=False)
        count += 1
    return count


def _came_whole(folder: Path) -> bool:
    """Whether it has an index of its own, so that ours are additions."""
    return (index := folder / "index.md").is_file() and notes.GENERATED.encode() not in index.read_bytes()[:400]
