"""Open Knowledge Format 0.2: check that a folder conforms, nest a bundle inside `memory/`, and export it again."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

from remit.core.errors import RemitError, UsageError
from remit.search import walk
from remit.store.definitions.skills import as_one_line
from remit.store.formats import front_matter, notes, okf
from remit.store.formats.encoding import decode
from remit.store.fs.files import write_atomically

_ROOTED_LINK = re.compile(rb"(\]\(<?)/(?!/)")
_FRONT_MATTER = re.compile(rb"\A(?:\xef\xbb\xbf)?---\r?\n.*?\n---\r?\n", re.S)
_HIDDEN_FRONT_MATTER = re.compile(rb"\A<!-- okf front matter: (\S+) -->\n")


def pages(folder: Path) -> Iterator[Path]:
    """Yield every file of a bundle."""
    return (Path(entry.path) for entry in walk.files(folder, gitignore=False))


def find_flaws(folder: Path) -> Iterator[str]:
    """Yield a line for each Markdown file that does not conform."""
    for path in pages(folder):
        if path.suffix != ".md":
            continue
        try:
            data = path.read_bytes()
            parsed = front_matter.parse(decode(data, path))
            data.decode()
        except (RemitError, UnicodeError):
            yield f"{path}: it is not UTF-8 Markdown"
            continue
        if path.name not in okf.RESERVED and not _has_valid_front_matter(parsed):
            yield f"{path}: it has no sound front matter with a type"
        elif path.name == "index.md" and parsed.meta and path.parent != folder:
            yield f"{path}: only the root's index has front matter"


def _has_valid_front_matter(parsed: front_matter.ParsedMarkdown) -> bool:
    return bool(as_one_line(parsed.meta.get("type"))) and not parsed.warnings


def is_bundle(folder: Path) -> bool:
    index = folder / "index.md"
    if not index.is_file():
        return False
    return b"okf_version" in index.read_bytes()[:500] or not any(find_flaws(folder))


def is_generated_index(data: bytes) -> bool:
    return notes.GENERATED.encode() in data[:400]


def nest(data: bytes, name: str, folder: str) -> bytes:
    """Adapt a bundle's file to a `folder` in `memory/`, where rooted links and a root's front matter would mislead."""
    front = _FRONT_MATTER.match(data) if name == "index.md" else None
    if front:
        data = b"<!-- okf front matter: " + base64.b64encode(front[0]) + b" -->\n" + data[front.end() :]
    if name.endswith(".md"):
        data = _ROOTED_LINK.sub(lambda match: match[1] + f"/{folder}/".encode(), data)
    return data


def _unnest(data: bytes, folder: str) -> bytes:
    data = _HIDDEN_FRONT_MATTER.sub(lambda match: base64.b64decode(match[1]), data)
    return re.sub(rb"(\]\(<?)/" + re.escape(folder.encode()) + b"/", lambda match: match[1] + b"/", data)


def make_conforming(data: bytes, path: Path) -> bytes:
    """Return a file as UTF-8, with a type and front matter that any reader can parse. A conforming one is unchanged."""
    text = decode(data, path)
    parsed = front_matter.parse(text)
    if path.name in okf.RESERVED or _has_valid_front_matter(parsed):
        is_utf8 = data.decode(errors="replace").replace("\r\n", "\n") == text
        return data if is_utf8 else text.encode()
    type_key = {"type": as_one_line(parsed.meta.get("type")) or "Note"}
    if parsed.warnings:
        return okf.document(parsed.meta | type_key, parsed.body)
    return notes.with_keys(text, type_key).encode()


def export(memory: Path, target: Path, only: str | None) -> int:
    """Export all of memory, or the bundle at `only` as it came in. Return the number of files."""
    source = memory / only if only else memory
    if not (source.is_dir() and source.resolve().is_relative_to(memory.resolve())):
        raise UsageError(_explain_missing(memory, source) if only else "Nothing has been remembered yet.")
    is_occupied = target.exists() and (not target.is_dir() or any(target.iterdir()))
    if target.is_relative_to(memory) or is_occupied:
        raise UsageError(f"{target} is not an empty folder outside memory/.")
    count = 0
    for path in pages(source):
        data = path.read_bytes()
        copy = target / path.relative_to(source)
        if only and path.name == "index.md" and is_generated_index(data) and _has_own_index(source):
            continue  # Remit added this one
        if path.suffix == ".md":
            try:
                data = make_conforming(_unnest(data, source.relative_to(memory).as_posix()) if only else data, path)
            except RemitError:  # not Markdown after all, and in a bundle it must not be named so
                copy = copy.with_name(f"{copy.name}.data")
        write_atomically(copy, data, durable=False)
        count += 1
    return count


def _explain_missing(memory: Path, source: Path) -> str:
    bundles = sorted(f"knowledge/{path.name}" for path in memory.glob("knowledge/*") if path.is_dir())
    message = f"There is no folder {source}."
    if bundles:
        message += f" There are: {', '.join(bundles)}."
    return message


def _has_own_index(folder: Path) -> bool:
    index = folder / "index.md"
    return index.is_file() and not is_generated_index(index.read_bytes())
