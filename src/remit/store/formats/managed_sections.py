"""A part of one of the owner's files that Remit writes afresh. The rest, and what they typed into it, stays theirs."""

import re
from dataclasses import dataclass

from remit.core.base import digest
from remit.core.formatting import visible
from remit.store.journal.key_value import KeyValueStore


def inline(text: str, most: int = 200) -> str:
    """Other people's words as one line of Markdown that is only text: no link, image, tag or code."""
    line = " ".join(visible(text).split())
    line = line if len(line) <= most else line[: most - 1] + "…"
    return re.sub(r"([\\\[\]<*])", r"\\\1", line.replace("`", "'"))


def fenced(text: str, language: str = "") -> str:
    """As a block of Markdown that nothing in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _mark(line: str) -> str:
    """The same for a line whose box was ticked, or that an editor has spaced otherwise."""
    return digest("".join(re.sub(r"^[-*+] (\[.{0,3}\])?", "", line.strip()).split()))[:10]


@dataclass(frozen=True)
class Section:
    marks: KeyValueStore
    name: str

    def _span(self, lines: list[str]) -> tuple[int, int] | None:
        bare = [line.rstrip() for line in lines]
        if (opening := f"<!-- remit:{self.name} -->") not in bare:
            return None
        start, closing = bare.index(opening), f"<!-- /remit:{self.name} -->"
        return start, bare.index(closing, start) + 1 if closing in bare[start:] else len(lines)

    def put(self, lines: list[str], content: str, *, first: bool = False) -> str:
        """The file's text with this content. A new section goes last, or `first` after the title."""
        block = [f"<!-- remit:{self.name} -->", *content.strip("\n").split("\n"), f"<!-- /remit:{self.name} -->"]
        ours = {*self.marks.get(key := f"section:{self.name}", ()), *map(_mark, block), _mark("")}
        if span := self._span(lines):
            typed = [line for line in lines[slice(*span)] if _mark(line) not in ours]
            before, after = (
                lines[: span[0]],
                [
                    *["", "<!-- You typed this in the part above, which Remit writes afresh. -->"] * bool(typed),
                    *typed,
                    *lines[span[1] :],
                ],
            )
        else:
            at = _after_title(lines) if first else len(lines)
            head, tail = "\n".join(lines[:at]).rstrip(), "\n".join(lines[at:]).lstrip("\n")
            before, after = [head, ""] * bool(head), ["", tail] if tail else [""]
        # The version before is kept too, in case this one never reaches the disk.
        present = [_mark(line) for line in lines[slice(*span)] if _mark(line) in ours] if span else []
        self.marks.set(key, sorted({*map(_mark, block), *present}))
        return "\n".join([*before, *block, *after])

    def outside(self, lines: list[str]) -> list[str]:
        """With its own lines blank."""
        start, end = self._span(lines) or (0, 0)
        return [*lines[:start], *[""] * (end - start), *lines[end:]]


def _after_title(lines: list[str]) -> int:
    top = re.match(r"(---[ \t]*\n.*?\n---[ \t]*\n)?(\s*# [^\n]*\n)?", "\n".join([*lines, ""]), re.S)
    return top[0].count("\n") if top else 0
