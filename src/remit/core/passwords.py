"""Find passwords by the words around them. It makes mistakes both ways, so use it only on what the owner shares."""

import csv
import re
from collections.abc import Iterator

_WORD = (
    r"\bpass(?:word|wort|wd|phrase|code)s?\b|\bpins?\b|\bpwd?\b|\bkennwort\b|\bwachtwoord\b|\bcontraseña\b|\bsenha\b"
    r"|\bmot de passe\b|\bhasło\b|\blösenord\b|\bşifre|\bпароль\b|密码|パスワード|비밀번호"  # noqa: RUF001
)
_NAMES_A_PASSWORD = re.compile(rf"{_WORD}|\b(?:secret|token|api[ _-]?key)s?\b", re.IGNORECASE)
_MENTION = re.compile(rf"(?:{_WORD})(?P<rest>(?:[^\n.!?]|[.!?](?=\S)){{0,200}})", re.IGNORECASE)
_STATED = re.compile(r"(?:\b(?:is|was|to)(?: now)?:?|[:=])\s+(?P<value>\S.*)", re.IGNORECASE)
_DELIMITERS = "|\t;,"
_AROUND_VALUE = " \t\r\"'`*()“”„‘’"  # noqa: RUF001 (these quotes are meant)
_LONGEST_HEADING = 40  # characters


def find_passwords(text: str) -> set[str]:
    """Return the values in a table's password column, and those that a sentence gives as a password."""
    values = {value.strip(_AROUND_VALUE) for value in (*_find_in_tables(text), *_find_in_sentences(text))}
    return {value for value in values if value.strip("-: ")}


def _find_in_sentences(text: str) -> Iterator[str]:
    for mention in _MENTION.finditer(text):
        stated = _STATED.search(mention["rest"])
        if stated:
            yield stated["value"]
        # In any language, a word that mixes letters and digits, or a long number, is likely the password itself.
        for word in re.findall(r"[!-~]{4,}", mention["rest"]):
            if re.search(r"\d", word) and not re.fullmatch(r"\d{4}-\d\d-\d\d\S*", word):
                yield word.rstrip(",;")


def _find_in_tables(text: str) -> Iterator[str]:
    """Yield the cells of password columns, in tables of Markdown or with tabs, semicolons or commas."""
    if not _NAMES_A_PASSWORD.search(text):
        return
    for delimiter in _DELIMITERS:
        columns: list[int] = []
        for line in text.splitlines():
            if delimiter not in line:
                is_in_quoted_cell = line.count('"') % 2 == 1  # such a cell can go on in the next line
                if not is_in_quoted_cell:
                    columns = []
                continue
            cells = _split_cells(line, delimiter)
            if columns:
                for cell in (cells[column] for column in columns if column < len(cells)):
                    yield cell
                    yield from cell.split(delimiter)  # a command such as `cut` may print it in pieces
            else:
                columns = [column for column, cell in enumerate(cells) if _is_password_heading(cell)]


def _split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "|":
        return re.split(r"(?<!\\)\|", line)
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))


def _is_password_heading(cell: str) -> bool:
    return len(cell.strip()) <= _LONGEST_HEADING and len(cell.split()) <= 3 and bool(_NAMES_A_PASSWORD.search(cell))
