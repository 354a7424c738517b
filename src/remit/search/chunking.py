"""Split a document into paragraphs, each with its line number and the headings above it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

MAX_PARAGRAPH_CHARS = 1200
_MAX_HEADING_CHARS = 200
_SPEAKER_PREFIX_CHARS = 250
_BREAK_MARKS = (". ", "\u3002", " ")  # where to cut a long line, best first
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


def parse_speaker(text: str) -> tuple[str, str]:
    """Return who speaks in a line of dialogue, and the whole prefix before their words, which may hold a date."""
    match = _SPEAKER.match(text[:_SPEAKER_PREFIX_CHARS])
    if not match:
        return "", ""
    return match["name"], match[0]


def split(text: str, *, first_line: int = 1, markdown: bool = True) -> list[Paragraph]:
    """Return the paragraphs of a text."""
    paragraphs = list(_read_paragraphs(text, first_line, markdown=markdown))
    if markdown and not paragraphs:  # a note that is nothing but headings must still be found
        return list(_read_paragraphs(text, first_line, markdown=False))
    return paragraphs


def _read_paragraphs(text: str, first_line: int, *, markdown: bool) -> Iterator[Paragraph]:
    headings: dict[int, str] = {}  # by level
    pending: list[str] = []  # the lines of the current paragraph
    start = first_line
    size = 0
    in_code = False
    for number, line in enumerate(text.split("\n"), first_line):
        if markdown and line.lstrip().startswith("```"):
            in_code = not in_code
        heading = _HEADING.fullmatch(line) if line and markdown and not in_code else None
        is_blank = not line.strip()
        ends_paragraph = heading or (is_blank and not in_code) or size + len(line) > MAX_PARAGRAPH_CHARS
        if pending and ends_paragraph:
            yield from _join_lines(pending, start, headings)
            pending = []
            size = 0
        if heading:
            headings = {level: title for level, title in headings.items() if level < len(heading[1])}
            headings[len(heading[1])] = heading[2].strip("# \t")[:_MAX_HEADING_CHARS]
        elif pending or not is_blank:
            if not pending:
                start = number
            pending.append(line)
            size += len(line) + 1
    if pending:
        yield from _join_lines(pending, start, headings)


def _join_lines(lines: list[str], start: int, headings: dict[int, str]) -> list[Paragraph]:
    trail = " > ".join(headings.values())
    return [Paragraph(start, trail, part) for part in _split_long_line("\n".join(lines).rstrip())]


def _split_long_line(text: str) -> Iterator[str]:
    """Cut an oversized text between sentences or words. Only a single very long line can be oversized."""
    start = 0
    while len(text) - start > MAX_PARAGRAPH_CHARS:
        limit = start + MAX_PARAGRAPH_CHARS
        cuts = (text.rfind(mark, start + MAX_PARAGRAPH_CHARS // 2, limit) + 1 for mark in _BREAK_MARKS)
        end = next((cut for cut in cuts if cut), limit)
        yield text[start:end].strip()
        start = end
    yield text[start:].strip() if start else text
