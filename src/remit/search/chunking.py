"""Cut a document into paragraphs that each know their line and the headings above them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

LONGEST = 1200  # characters
_HEADING = re.compile(r"(#{1,6})[ \t]+(.+)")
_ASIDE = r"(?:[\[(][^\])\n]{1,60}[\])][\s,:-]*)"
_SPEAKER = re.compile(
    rf"[-*>\s]*{_ASIDE}{{0,2}}[*_]*(?P<name>[^\W\d_a-z][\w'-]{{1,25}}(?: [A-Z][\w'-]{{1,25}})?)"
    rf"[*_]* ?{_ASIDE}?[*_]*(?::|said\b)"
)


@dataclass(frozen=True)
class Paragraph:
    line: int
    headings: str
    text: str


def speaker_of(text: str) -> tuple[str, str]:
    """For a line of dialogue: who speaks, and all that stands before their words, which may hold a date."""
    return (match["name"], match[0]) if (match := _SPEAKER.match(text[:250])) else ("", "")


def split(text: str, *, first_line: int = 1, markdown: bool = True) -> list[Paragraph]:
    found = list(_paragraphs(text, first_line, markdown))
    # A note that is nothing but headings can still be found.
    return found or (list(_paragraphs(text, first_line, False)) if markdown else [])


def _paragraphs(text: str, first_line: int, markdown: bool) -> Iterator[Paragraph]:
    trail: dict[int, str] = {}
    held: list[str] = []
    start, size, fenced = first_line, 0, False
    for number, line in enumerate([*text.split("\n"), None], first_line):
        fenced ^= markdown and (line or "").lstrip().startswith("```")
        heading = _HEADING.fullmatch(line) if line and markdown and not fenced else None
        blank = not (line or "").strip()
        if held and (line is None or heading or (blank and not fenced) or size + len(line) > LONGEST):
            for part in _parts("\n".join(held).rstrip()):
                yield Paragraph(start, " > ".join(trail.values()), part)
            held, size = [], 0
        if heading:
            trail = {level: title for level, title in trail.items() if level < len(heading[1])}
            trail[len(heading[1])] = heading[2].strip("# \t")[:200]
        elif line is not None and (held or not blank):
            start = start if held else number
            held.append(line)
            size += len(line) + 1


def _parts(text: str) -> Iterator[str]:
    """Only a single very long line needs this. It is cut between sentences or words."""
    at = 0
    while len(text) - at > LONGEST:
        cuts = (text.rfind(mark, at + LONGEST // 2, at + LONGEST) + 1 for mark in (". ", "\u3002", " "))
        end = next((cut for cut in cuts if cut), at + LONGEST)
        yield text[at:end].strip()
        at = end
    yield text[at:].strip() if at else text
