"""Rewrite a vault's links, when it is ingested or its notes are moved. A broken link stays as it is."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from remit.store.formats import front_matter, notes

_COMMENT = re.compile(r"(?<![\w%])%%.*?%%", re.S)  # Obsidian shows these to no reader
_LINK_OR_IMAGE = re.compile(notes.LINK.pattern.removeprefix("(?<!!)"))


class LinkRewriter:
    """Turns the links of an ingested vault into ordinary links between the copies."""

    def __init__(self, vault: Path, copy_names: Mapping[Path, str]) -> None:
        """`copy_names` gives the name in the workspace of each file's copy."""
        self._vault = vault
        self._copy_names = copy_names
        self._by_wiki_name: dict[str, Path] = {}
        for path in sorted(copy_names, key=lambda path: -len(path.parts)):  # the shallowest comes last, and wins
            self._by_wiki_name[path.name.casefold()] = path
            self._by_wiki_name[path.stem.casefold()] = path

    def rewrite(self, text: str, path: Path) -> str:
        """Return the text of the file at `path` with new links and no comments. Front matter and code are kept."""
        body_start = len("\n".join(text.split("\n")[: front_matter.parse(text).body_line - 1]))
        segments = re.split(f"({notes.CODE.pattern})", text[body_start:], flags=re.S)
        for index in range(0, len(segments), 2):  # the odd ones are code
            prose = _COMMENT.sub("", segments[index])
            prose = notes.LINK.sub(lambda match: self._rewrite_link(match, path), prose)
            segments[index] = notes.WIKI_LINK.sub(lambda match: self._rewrite_wiki_link(match, path), prose)
        return text[:body_start] + "".join(segments)

    def _rewrite_link(self, match: re.Match[str], path: Path) -> str:
        target = self._find_by_path(unquote(match["target"]).lstrip("/"), path) if match["target"] else None
        if not target:
            return match[0]
        return f"[{match['text']}]({self._link_between(path, target)}{match['anchor'] or ''})"

    def _rewrite_wiki_link(self, match: re.Match[str], path: Path) -> str:
        name = match["target"].strip().rstrip("\\")
        target = self._find_by_path(name, path) or self._by_wiki_name.get(posixpath.basename(name).casefold())
        if not target:
            return match[0]
        heading = (match["heading"] or "").strip("#^\\ ")
        anchor = f"#{quote(heading)}" if heading else ""
        return f"[{match['text'] or match['target'].strip()}]({self._link_between(path, target)}{anchor})"

    def _find_by_path(self, name: str, linked_from: Path) -> Path | None:
        for base in (linked_from.parent, self._vault):
            for suffix in ("", ".md"):
                candidate = Path(os.path.normpath(base / f"{name}{suffix}"))
                if candidate in self._copy_names:
                    return candidate
        return None

    def _link_between(self, start: Path, target: Path) -> str:
        return quote(posixpath.relpath(self._copy_names[target], posixpath.dirname(self._copy_names[start])))


class LinkMover:
    """Points the links of a vault at the new places of the files that move."""

    def __init__(self, vault: Path, files: Iterable[Path], moves: Mapping[Path, Path]) -> None:
        """`files` are the vault's files before the move."""
        self._vault = vault
        self.new_paths = {path: moves.get(path, path) for path in files}
        self._before = _index_by_name(self.new_paths)
        self._after = _index_by_name(self.new_paths.values())

    def rewrite(self, text: str, path: Path) -> str:
        """Return the text of the note that was at `path`, with its links mended. Code is kept."""
        segments = re.split(f"({notes.CODE.pattern})", text, flags=re.S)
        for index in range(0, len(segments), 2):  # the odd ones are code
            prose = _LINK_OR_IMAGE.sub(lambda match: self._mend(match, path), segments[index])
            segments[index] = notes.WIKI_LINK.sub(lambda match: self._mend(match, path), prose)
        return "".join(segments)

    def _mend(self, match: re.Match[str], path: Path) -> str:
        is_wiki = match.re is notes.WIKI_LINK
        written = match["target"].rstrip("\\")
        name = written.strip() if is_wiki else unquote(written)
        target = self._resolve(name, path, self._before)
        here = self.new_paths[path]
        if not target or self._resolve(name, here, self._after) == self.new_paths[target]:
            return match[0]

        new = self.new_paths[target]
        if is_wiki:
            is_unique = len(self._after[new.name.casefold()]) == 1
            spelling = new.name if is_unique and "/" not in name else new.relative_to(self._vault).as_posix()
            if not name.endswith(".md"):
                spelling = spelling.removesuffix(".md")
        else:
            relative = Path(os.path.relpath(new, here.parent)).as_posix()
            spelling = re.sub(r"[ ()#%<>]", lambda character: quote(character[0]), relative)
        start = match.start("target") - match.start()
        return match[0][:start] + spelling + match[0][start + len(written) :]

    def _resolve(self, name: str, linked_from: Path, by_name: Mapping[str, list[Path]]) -> Path | None:
        """Find a link's file as Obsidian does: beside the note, from the top, or else anywhere by the path's end."""
        for spelling in (name.casefold(), f"{name.casefold()}.md"):
            candidates = {str(path).casefold(): path for path in by_name.get(posixpath.basename(spelling), ())}
            for base in (linked_from.parent, self._vault):
                exact = candidates.get(os.path.normpath(base / spelling.lstrip("/")).casefold())
                if exact:
                    return exact
            for path in candidates.values():
                if path.as_posix().casefold().endswith(f"/{spelling}"):
                    return path
        return None


def _index_by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Group files by their names, the shallowest first."""
    by_name: dict[str, list[Path]] = {}
    for path in sorted(paths, key=lambda path: (len(path.parts), path)):
        by_name.setdefault(path.name.casefold(), []).append(path)
    return by_name
