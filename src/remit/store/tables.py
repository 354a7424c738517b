"""A table as spreadsheets save it: with any usual separator, and with titles above its header."""

import csv
import io
from collections.abc import Callable, Sequence
from contextlib import suppress

Rows = list[tuple[int, list[str]]]  # each with its line, and at least as long as the header


def find(text: str, is_header: Callable[[Sequence[str]], object]) -> tuple[list[str], Rows] | None:
    """Empty rows are left out."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    found = []
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            rows = [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
            for at, (_, header) in enumerate(rows[:40]):
                if is_header(header):
                    found.append(
                        (header, [(line, row + [""] * (len(header) - len(row))) for line, row in rows[at + 1 :]])
                    )
                    break
    return max(found, key=lambda table: len(table[0]), default=None)
