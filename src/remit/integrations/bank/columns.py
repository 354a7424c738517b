"""Find a statement's table, and what each of its columns holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from remit.core.errors import ToolError
from remit.integrations.bank.cells import read_amount, read_day
from remit.store.formats import tables

BALANCE = r"\b(balance|solde|kontostand)\b|saldo\b"
_UNIT = r"( amount| amt\.?)?\W*(\w{3}|euros?)?\W*$"
# Names in the order of preference, in English, German, French, Spanish, Italian and Dutch. The model names any other.
_HEADINGS = {
    "date": (r"book|buchung(stag|sdatum)|post.* date|transaction date|completed", r"dat[eaou]|fecha|valuta"),
    "amount": (r"^net$", r"^(amount|betrag|montant|importe|importo|(transactie)?bedrag)\b",
               r"^(transaction amount|umsatz|value)\b( ?\(|$| in)|^[a-z]{3}\$$"),
    "out": (rf"^(d[eé]bit|paid out|money out|outflow|withdrawals?|soll|cargo|uscite|addebiti){_UNIT}",),
    "in": (rf"^(cr[eé]dit|paid in|money in|inflow|deposits?|haben|abono|entrate|accrediti){_UNIT}",),
    "balance": (BALANCE,),
    "fee": (r"^fees?$",),
    "status": (r"^(status|state)$",),
    "currency": (r"^(currency|währung|waehrung|devise|moneda)$",),
    "payee": (r"payee|merchant|counter ?party|partner name|empf|begünstigt|beguenstigt|^naa?me?\b",
              r"descri|narration|libell|concepto|causale", r"details|text|zweck|memo"),
    "payer": (r"zahlungspflicht|^payer",),
}  # fmt: skip
ROLES = (*_HEADINGS, "side")
MONEY = ("amount", "out", "in")
ColumnChoices = Mapping[str, str | int]  # by role: a column's name, or its number from 1. Zero or no name means none.


@dataclass(frozen=True)
class Table:
    """A statement's rows, and the role of each column, such as "date" or "amount"."""

    header: list[str]  # all empty, if the file has none
    rows: tables.Rows
    columns: dict[str, int]  # by role
    other_amounts: list[int]  # columns whose names fit the amount just as well

    def name_of(self, column: int) -> str:
        return f'"{self.header[column]}"' if self.header[column].strip() else f"column {column + 1}"

    def cells_of(self, *roles: str) -> list[str]:
        columns = [self.columns[role] for role in roles if role in self.columns]
        return [row[column].strip() for _, row in self.rows for column in columns if row[column].strip()]


def read_table(text: str, name: str, chosen: ColumnChoices) -> Table:
    """Find the table in the text. Raises ToolError, which tells the model how to name the columns."""
    table = tables.find_table(text, lambda row: _is_header(row, chosen))
    if not table and isinstance(chosen.get("date"), int):
        table = _find_headerless_table(text, chosen)
    if not table:
        start = "\n".join(line[:400] for line in text.split("\n")[:8])
        raise ToolError(
            f"{name} has no header row that I can take a date and an amount from. Name its columns, by heading or by "
            f'number, as in columns={{"date": 1, "amount": "Sum", "payee": 2}}. It begins:\n{start}'
        )
    header, rows = table
    for role, column in chosen.items():
        if column and _column_index(column, header) is None:
            raise ToolError(f"{name} has no column {column} for {role}. It has: {', '.join(header)}.")
    columns = _assign_roles(header, chosen)
    candidates = [] if any(role in chosen for role in MONEY) else _find_candidates("amount", header)
    return Table(header, rows, columns, [column for column in candidates if column not in columns.values()])


def _is_header(row: Sequence[str], chosen: ColumnChoices) -> bool:
    columns = _assign_roles(row, chosen)
    if "date" not in columns or columns.keys().isdisjoint(MONEY):
        return False
    numbered = [row[columns[role]].strip() for role in MONEY if role in columns and isinstance(chosen.get(role), int)]
    if any(read_amount(cell, mark) for cell in numbered for mark in ".,"):
        return False
    return not any(character.isdigit() for character in row[columns["date"]])


def _find_headerless_table(text: str, chosen: ColumnChoices) -> tuple[list[str], tables.Rows] | None:
    """Find a table that has no header row, from the column numbers that the model gave."""

    def is_entry(row: Sequence[str]) -> bool:
        columns = _assign_roles([""] * len(row), chosen)
        if "date" not in columns or columns.keys().isdisjoint(MONEY):
            return False
        day = row[columns["date"]]
        if re.search(r"[;\t|]", day):  # the row was split at the wrong separator
            return False
        amounts = (row[columns[role]].strip() for role in MONEY if role in columns)
        has_amount = any(read_amount(cell, mark) for cell in amounts for mark in ".,")
        return has_amount or any(read_day(day, month_first=order) for order in (False, True))

    table = tables.find_table(text, is_entry, keep_header=True)
    if not table:
        return None
    first_row, rows = table
    return [""] * len(first_row), rows


def _column_index(column: str | int, header: Sequence[str]) -> int | None:
    """Return the index of a column that is given by its name, or by its number from 1."""
    if isinstance(column, int):
        return column - 1 if 0 < column <= len(header) else None
    names = [name.strip().casefold() for name in header]
    wanted = column.strip().casefold()
    return names.index(wanted) if column and wanted in names else None


def _find_candidates(role: str, header: Sequence[str]) -> list[int]:
    """Return the columns whose names fit the role best."""
    for pattern in _HEADINGS[role]:
        fitting = [column for column, name in enumerate(header) if re.search(pattern, name.strip().lower())]
        if fitting:
            return fitting
    return []


def _assign_roles(header: Sequence[str], chosen: ColumnChoices) -> dict[str, int]:
    """Return the column of each role: the one that the model named, or else one whose name fits."""
    indexes = {role: _column_index(column, header) for role, column in chosen.items()}
    columns = {role: index for role, index in indexes.items() if index is not None}
    names_money = not columns.keys().isdisjoint(MONEY)
    for role in _HEADINGS:
        if role not in chosen and not (names_money and role in MONEY):
            free = ["" if column in columns.values() else name for column, name in enumerate(header)]
            fitting = _find_candidates(role, free)
            if fitting:
                columns[role] = fitting[0]
    if "amount" in columns and header[columns["amount"]].strip().lower() == "net" and "fee" not in chosen:
        columns.pop("fee", None)  # a net amount has the fee taken off already
    return columns
