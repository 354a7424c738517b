"""Rewrite the links of an ingested vault as ordinary links between the copies. A broken link stays as it is."""

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from remit.store.formats import front_matter, notes

_COMMENT = re.compile(r"(?<![\w%])%%.*?%%", re.S)  # Obsidian shows these to no reader


class LinkRewriter:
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
