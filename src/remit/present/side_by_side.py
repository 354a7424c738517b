"""Lay out a change to a file as two columns, the old text beside the new."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest

from remit.store.formats.merge import lines_of

CONTEXT_LINES = 3
MAX_WORDS_COMPARED = 600  # in a pair of lines; comparing more is slow
_UNIFIED_DIFF = re.compile(r"--- (.*)\n\+\+\+ (.*)\n(@@ (?s:.*))")
_HUNK_HEADER = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
NumberedLine = tuple[int, str]


@dataclass(frozen=True)
class DiffCell:
    """One line in one column."""

    number: int
    words: list[tuple[str, bool]]  # each with whether it differs from the other column


@dataclass(frozen=True)
class DiffRow:
    """A row with neither cell stands for lines that are left out."""

    old: DiffCell | None = None
    new: DiffCell | None = None
    changed: bool = False


def compare(before: bytes | None, after: bytes | None) -> list[DiffRow]:
    """Return the rows that differ between two versions of a file, with a few lines around them."""
    old_lines = _split_lines(before)
    new_lines = _split_lines(after)
    old = list(enumerate(old_lines, 1))
    new = list(enumerate(new_lines, 1))
    matcher = SequenceMatcher(None, old_lines, new_lines, autojunk=len(new_lines) > 2000)
    rows: list[DiffRow] = []
    for hunk in matcher.get_grouped_opcodes(CONTEXT_LINES):
        if rows:
            rows.append(DiffRow())
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                rows += map(_unchanged_row, old[old_start:old_end], new[new_start:new_end])
            else:
                rows += _changed_rows(old[old_start:old_end], new[new_start:new_end])
    return rows


def parse_unified_diff(text: str) -> tuple[str, list[DiffRow]] | None:
    """Return a diff's file name and rows. None if the text holds anything else, so that no line is ever hidden."""
    match = _UNIFIED_DIFF.fullmatch(text)
    if not match:
        return None
    old_name, new_name, hunks = match.groups()
    if old_name not in (new_name, "/dev/null"):
        return None

    rows: list[DiffRow] = []
    removed: list[NumberedLine] = []
    added: list[NumberedLine] = []
    old_number = new_number = 0
    for line in hunks.split("\n"):
        if line.startswith("-"):
            removed.append((old_number, line[1:]))
            old_number += 1
            continue
        if line.startswith("+"):
            added.append((new_number, line[1:]))
            new_number += 1
            continue
        rows += _changed_rows(removed, added)
        removed = []
        added = []
        header = _HUNK_HEADER.fullmatch(line)
        if header:
            old_number = int(header[1])
            new_number = int(header[2])
            if rows:
                rows.append(DiffRow())
        elif line.startswith(" "):
            rows.append(_unchanged_row((old_number, line[1:]), (new_number, line[1:])))
            old_number += 1
            new_number += 1
        else:
            return None
    rows += _changed_rows(removed, added)
    return new_name, rows


def _split_lines(data: bytes | None) -> list[str]:
    lines = lines_of(data)
    return lines[:-1] if lines and lines[-1] == "" else lines


def _plain_cell(line: NumberedLine | None) -> DiffCell | None:
    if line is None:
        return None
    number, text = line
    return DiffCell(number, [(text, False)])


def _unchanged_row(old: NumberedLine, new: NumberedLine) -> DiffRow:
    return DiffRow(_plain_cell(old), _plain_cell(new))


def _changed_rows(removed: Sequence[NumberedLine], added: Sequence[NumberedLine]) -> Iterator[DiffRow]:
    for old, new in zip_longest(removed, added):
        row = _mark_changed_words(old, new) if old and new else None
        yield row or DiffRow(_plain_cell(old), _plain_cell(new), changed=True)


def _mark_changed_words(old: NumberedLine, new: NumberedLine) -> DiffRow | None:
    """Return a row with the differing words marked, or None if the lines are too long or too different for that."""
    old_words = re.findall(r"\w+|\W", old[1])
    new_words = re.findall(r"\w+|\W", new[1])
    if len(old_words) + len(new_words) >= MAX_WORDS_COMPARED:
        return None
    matcher = SequenceMatcher(None, old_words, new_words, autojunk=False)
    if matcher.ratio() <= 0.5:
        return None
    old_cell = DiffCell(old[0], [])
    new_cell = DiffCell(new[0], [])
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if old_start < old_end:
            old_cell.words.append(("".join(old_words[old_start:old_end]), tag != "equal"))
        if new_start < new_end:
            new_cell.words.append(("".join(new_words[new_start:new_end]), tag != "equal"))
    return DiffRow(old_cell, new_cell, changed=True)
