"""A change as two columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest

from remit.store.formats.merge import lines_of

CONTEXT = 3  # lines
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
Line = tuple[int, str]


@dataclass(frozen=True)
class Side:
    number: int
    words: list[tuple[str, bool]]  # each with whether it differs from the other side


@dataclass(frozen=True)
class Row:
    """With neither side, it stands for lines that are left out."""

    old: Side | None = None
    new: Side | None = None
    changed: bool = False


def _same(old: Line, new: Line) -> Row:
    return Row(Side(old[0], [(old[1], False)]), Side(new[0], [(new[1], False)]))


def _changed(olds: Sequence[Line], news: Sequence[Line]) -> Iterator[Row]:
    for old, new in zip_longest(olds, news):
        a, b = (re.findall(r"\w+|\W", each[1]) if each else [] for each in (old, new))
        if old and new and len(a) + len(b) < 600 and (alike := SequenceMatcher(None, a, b, False)).ratio() > 0.5:
            left = [("".join(a[i:j]), tag != "equal") for tag, i, j, _, _ in alike.get_opcodes() if i < j]
            right = [("".join(b[k:m]), tag != "equal") for tag, _, _, k, m in alike.get_opcodes() if k < m]
            yield Row(Side(old[0], left), Side(new[0], right), True)
        else:
            yield Row(old and Side(old[0], [(old[1], False)]), new and Side(new[0], [(new[1], False)]), True)


def between(before: bytes | None, after: bytes | None) -> list[Row]:
    a, b = (each[:-1] if each[-1:] == [""] else each for each in (lines_of(before), lines_of(after)))
    old, new, rows = list(enumerate(a, 1)), list(enumerate(b, 1)), list[Row]()
    for group in SequenceMatcher(None, a, b, len(b) > 2000).get_grouped_opcodes(CONTEXT):
        rows += [Row()] * bool(rows)
        for tag, i, j, k, m in group:
            rows += map(_same, old[i:j], new[k:m]) if tag == "equal" else _changed(old[i:j], new[k:m])
    return rows


def of_preview(text: str) -> tuple[str, list[Row]] | None:
    """The file's name and the rows of a unified diff. None unless it is nothing else, so that no line is lost."""
    if not (whole := re.fullmatch(r"--- (.*)\n\+\+\+ (.*)\n(@@ (?s:.*))", text)) or whole[1] not in (
        whole[2],
        "/dev/null",
    ):
        return None
    rows, olds, news, left, right = list[Row](), list[Line](), list[Line](), 0, 0
    for line in whole[3].split("\n"):
        if line[:1] not in ("-", "+"):
            rows += _changed(olds, news)
            olds, news = [], []
        if hunk := _HUNK.fullmatch(line):
            left, right = int(hunk[1]), int(hunk[2])
            rows += [Row()] * bool(rows)
            continue
        if line[:1] not in ("-", "+", " "):
            return None
        if line[0] == " ":
            rows.append(_same((left, line[1:]), (right, line[1:])))
        else:
            olds.append((left, line[1:])) if line[0] == "-" else news.append((right, line[1:]))
        left, right = left + (line[0] != "+"), right + (line[0] != "-")
    return whole[2], [*rows, *_changed(olds, news)]
