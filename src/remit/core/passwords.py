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
# A word of eight or more characters that ends its line, after a label or a user's name.
_LABELLED_WORD = re.compile(r"(?:[:=]| /)[ \t]+(?P<value>[!-~]{8,64})[ \t\r]*$", re.MULTILINE)
_DELIMITERS = "|\t;,"
_AROUND_VALUE = " \t\r\"'`*()“”„‘’"  # noqa: RUF001 (these quotes are meant)
_LONGEST_HEADING = 40  # characters


def find_passwords(text: str) -> set[str]:
    """Return the values of password columns, those that a sentence calls a password, and those shaped like one."""
    found = (*_find_in_tables(text), *_find_in_sentences(text), *_find_after_labels(text))
    values = {value.strip(_AROUND_VALUE) for value in found}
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


def _find_after_labels(text: str) -> Iterator[str]:
    """Yield each labelled word that mixes capitals, small letters and digits, whatever the label's language."""
    for match in _LABELLED_WORD.finditer(text):
        word = match["value"].strip(_AROUND_VALUE + ",;")
        is_mixed = all(re.search(kind, word) for kind in ("[a-z]", "[A-Z]", r"\d"))
        is_path_or_code = re.search(r"[/\\()\[\]<>]|\.[a-z]{1,5}$", word)
        if is_mixed and not is_path_or_code:
            yield word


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
