"""Read rows as people save them: a table with any usual separator and titles above its header, or JSON objects."""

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


def find_table(
    text: str, is_header: Callable[[Sequence[str]], object], *, keep_header: bool = False
) -> tuple[list[str], Rows] | None:
    """Return the header, and the rows below it that are not empty.

    `keep_header` is for a table without one: `is_header` then accepts any row of data, and the first is returned too.
    """
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    candidates = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            rows = [(reader.line_num, row) for row in reader if not _NO_DATA.fullmatch("".join(row))]
            for index, (_, header) in enumerate(rows[:40]):
                if is_header(header):
                    below = rows[index:] if keep_header else rows[index + 1 :]
                    score = sum(bool(is_header(row)) for _, row in below) if keep_header else 0
                    padded = [(line, row + [""] * (len(header) - len(row))) for line, row in below]
                    candidates.append(((score, len(header)), (header, padded)))
                    break
    if not candidates:
        return None
    _, best = max(candidates, key=lambda candidate: candidate[0])
    return best


def read_json_objects(text: str, path: Path, hint: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each JSON object with its line, from one a line or from a list. `hint` is the error for any other value."""
    decoder = json.JSONDecoder()
    position = 0
    line = 1
    while start := re.compile(r"[^\s,\[\]]").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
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
        line += text.count("\n", start.start(), position)
