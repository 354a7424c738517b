"""Sections of the owner's files that Remit rewrites. The rest, and what the owner typed into a section, is kept."""

import re
from dataclasses import dataclass

from remit.core.base import digest
from remit.core.formatting import visible
from remit.store.journal.key_value import KeyValueStore


def inline(text: str, most: int = 200) -> str:
    """Return other people's words as one line of Markdown that is only text: no link, image, tag or code."""
    line = " ".join(visible(text).split())
    if len(line) > most:
        line = line[: most - 1] + "…"
    return re.sub(r"([\\\[\]<*])", r"\\\1", line.replace("`", "'"))


def fenced(text: str, language: str = "") -> str:
    """Return the text as a code block that nothing in it can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _line_hash(line: str) -> str:
    """Hash a line so that ticking its box, or spacing it otherwise, makes no difference."""
    return digest("".join(re.sub(r"^[-*+] (\[.{0,3}\])?", "", line.strip()).split()))[:10]


@dataclass(frozen=True)
class ManagedSection:
    """One managed section. The hashes of the lines that Remit wrote are kept, to tell them from the owner's."""

    marks: KeyValueStore
    name: str

    @property
    def _opening(self) -> str:
        return f"<!-- remit:{self.name} -->"

    @property
    def _closing(self) -> str:
        return f"<!-- /remit:{self.name} -->"

    def _span(self, lines: list[str]) -> tuple[int, int] | None:
        """Return where the section is. One that is not closed goes to the end of the file."""
        stripped = [line.rstrip() for line in lines]
        if self._opening not in stripped:
            return None
        start = stripped.index(self._opening)
        if self._closing not in stripped[start:]:
            return start, len(lines)
        return start, stripped.index(self._closing, start) + 1

    def put(self, lines: list[str], content: str, *, first: bool = False) -> str:
        """Return the file's text with this content in the section. A new one goes last, or `first` after the title."""
        block = [self._opening, *content.strip("\n").split("\n"), self._closing]
        key = f"section:{self.name}"
        ours = {*self.marks.get(key, ()), *map(_line_hash, block), _line_hash("")}
        span = self._span(lines)
        if span:
            start, end = span
            old_block = lines[start:end]
            before = lines[:start]
            after = lines[end:]
            typed = [line for line in old_block if _line_hash(line) not in ours]
            if typed:
                after = ["", "<!-- You typed this in the part above, which Remit writes afresh. -->", *typed, *after]
        else:
            old_block = []
            before, after = _split_for_new_section(lines, _line_after_title(lines) if first else len(lines))
        # The old version's hashes are kept too, in case the new one never reaches the disk.
        old_hashes = ours.intersection(map(_line_hash, old_block))
        self.marks.set(key, sorted({*map(_line_hash, block), *old_hashes}))
        return "\n".join([*before, *block, *after])

    def outside(self, lines: list[str]) -> list[str]:
        """Return the file's lines, with those of the section blank."""
        start, end = self._span(lines) or (0, 0)
        return [*lines[:start], *[""] * (end - start), *lines[end:]]


def _split_for_new_section(lines: list[str], index: int) -> tuple[list[str], list[str]]:
    """Return what goes before and after a new section, with one blank line on each side."""
    head = "\n".join(lines[:index]).rstrip()
    tail = "\n".join(lines[index:]).lstrip("\n")
    before = [head, ""] if head else []
    after = ["", tail] if tail else [""]
    return before, after


def _line_after_title(lines: list[str]) -> int:
    top = re.match(r"(---[ \t]*\n.*?\n---[ \t]*\n)?(\s*# [^\n]*\n)?", "\n".join([*lines, ""]), re.S)
    return top[0].count("\n") if top else 0
