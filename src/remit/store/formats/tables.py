"""Rows as people save them: a table with any usual separator and titles above its header, or JSON objects."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core.errors import UsageError
from remit.core.sanitize import LimitError, storable

Rows = list[tuple[int, list[str]]]  # each with its line, and at least as long as the header
_NO_DATA = re.compile(r"\s*(```\w*\s*)?")  # an empty row, or the fence around a table that was copied from a chat


def find(
    text: str, is_header: Callable[[Sequence[str]], object], *, keep_header: bool = False
) -> tuple[list[str], Rows] | None:
    """Return the header, and the rows below it that are not empty.

    `keep_header` is for a table without one: `is_header` then accepts any row of data, and the first is returned too.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    found = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            rows = [(reader.line_num, row) for row in reader if not _NO_DATA.fullmatch("".join(row))]
            for at, (_, header) in enumerate(rows[:40]):
                if is_header(header):
                    below = rows[at:] if keep_header else rows[at + 1 :]
                    fitting = sum(bool(is_header(row)) for _, row in below) if keep_header else 0
                    padded = [(line, row + [""] * (len(header) - len(row))) for line, row in below]
                    found.append(((fitting, len(header)), (header, padded)))
                    break
    return max(found, key=lambda scored: scored[0])[1] if found else None


def objects(text: str, path: Path, hint: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """One a line, or a list of them, however it is laid out. `hint` is said of a value that is no object."""
    decoder, at, line = json.JSONDecoder(), 0, 1
    while start := re.compile(r"[^\s,\[\]]").search(text, at):
        line += text.count("\n", at, start.start())
        try:
            value, at = decoder.raw_decode(text, start.start())
            value = storable(value)
        except LimitError as error:
            raise UsageError(f"{path}:{line}: it {error}.") from error
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"{path}:{line}: this is not JSON ({getattr(error, 'msg', 'too deep or too long')})."
            ) from error
        if not isinstance(value, dict):
            raise UsageError(f"{path}:{line}: {hint}.")
        yield line, value
        line += text.count("\n", start.start(), at)
