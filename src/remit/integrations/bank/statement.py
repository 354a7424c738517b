"""Turn a statement's rows into entries, and say what was assumed and what is in doubt."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from remit.integrations.bank import balances
from remit.integrations.bank.cells import Amount, find_decimal_mark, find_month_first, read_amount, read_day
from remit.integrations.bank.columns import MONEY, ColumnChoices, Table, read_table
from remit.integrations.bank.entry import Entry

# What a "side" column says of a row.
_OUT = {"debit", "dr", "d", "s", "soll", "af"}
_IN = {"credit", "cr", "c", "h", "haben", "bij"}
_VOID = re.compile(r"denied|declined|reverted|failed|cancel|storniert", re.I)
_MAX_NAMED = 20  # lines


@dataclass(frozen=True)
class Corrections:
    """What the model says about the file, which overrides our guesses."""

    columns: ColumnChoices = field(default_factory=dict)
    decimal: str | None = None
    month_first: bool | None = None
    flip: bool | None = None
    money_out: Collection[str] = ()  # the values of the side column that mean that
    money_in: Collection[str] = ()
    skip: Collection[int] = ()  # lines
    count: Collection[int] = ()  # lines that are payments, whatever they look like


@dataclass
class Statement:
    entries: list[Entry] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # any of these may make a total wrong
    notes: list[str] = field(default_factory=list)


def read_statement(text: str, name: str, corrections: Corrections) -> Statement:
    """Read a CSV statement. Raises ToolError if it cannot tell the columns."""
    table = read_table(unicodedata.normalize("NFKC", text), name, corrections.columns)
    return _Reader(table, corrections).read()


def _name_lines(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _MAX_NAMED} more" if len(numbers) > _MAX_NAMED else ""
    return f"{'line' if len(numbers) == 1 else 'lines'} {', '.join(map(str, numbers[:_MAX_NAMED]))}{more}"


class _Reader:
    """Works out a table's conventions, then reads its rows by them."""

    def __init__(self, table: Table, corrections: Corrections) -> None:
        self._table = table
        self._corrections = corrections
        self._statement = Statement()
        self._doubted: dict[str, list[int]] = {}  # lines, by what is said of them
        self._noted: dict[str, list[int]] = {}
        self._without_amount: list[int] = []  # lines that have a date, and neither an amount nor a balance
        self._width = max(len(table.header), min((len(row) for _, row in table.rows), default=0))
        self._find_side_column()
        self._detail_columns = [
            column
            for column in range(len(table.header))
            if column not in table.columns.values() and len({row[column] for _, row in table.rows}) > 1
        ]
        self._decimal_mark, self._ambiguous_cell = find_decimal_mark(table.cells_of(*MONEY, "balance", "fee"))
        if corrections.decimal:
            self._decimal_mark, self._ambiguous_cell = corrections.decimal, None
        self._month_first = corrections.month_first
        if self._month_first is None:
            self._month_first = find_month_first(table.cells_of("date"))
        amounts = self._amounts_in("amount")
        debits = [amount.value for amount in self._amounts_in("out")]
        self._is_signed = any(amount.value < 0 for amount in amounts)
        self._debits_are_negative = sum(value < 0 for value in debits) > sum(value > 0 for value in debits)
        self._has_many_units = len({amount.unit for amount in self._amounts_in(*MONEY)} - {""}) > 1
        self._out_marks = {mark.casefold() for mark in corrections.money_out} or _OUT
        only_money_in_is_marked = {side.casefold() for side in table.cells_of("side")} <= _IN
        if only_money_in_is_marked and not corrections.money_out and not self._is_signed:
            self._out_marks = {""}
        self._unknown_sides = self._find_unknown_sides()

    def _find_unknown_sides(self) -> set[str]:
        """List the side column's values that may mean either. If it has two, and one is money out, both are known."""
        columns = self._table.columns
        if "side" not in columns or "amount" not in columns or self._is_signed:
            return set()
        rows = [row for line, row in self._table.rows if line not in self._corrections.skip]
        sides = {" ".join(row[columns["side"]].split()).casefold() for row in rows if row[columns["amount"]].strip()}
        others = sides - self._out_marks
        if len(others) == 1 and others != sides:
            return set()
        return others - _IN - {mark.casefold() for mark in self._corrections.money_in}

    def _amounts_in(self, *roles: str) -> list[Amount]:
        return [amount for cell in self._table.cells_of(*roles) if (amount := read_amount(cell, self._decimal_mark))]

    def _find_side_column(self) -> None:
        """Find the column that says debit or credit, by its values, unless the model has named it."""
        table = self._table
        if "side" in self._corrections.columns:
            return
        for column in range(len(table.header)):
            values = {row[column].strip().casefold() for _, row in table.rows} - {""}
            if values and values <= _OUT | _IN and column not in table.columns.values():
                table.columns["side"] = column

    def read(self) -> Statement:
        statement = self._statement
        rows = [(line, row) for line, row in self._table.rows if line not in self._corrections.skip]
        entries = [entry for line, row in rows if (entry := self._read_entry(line, row))]
        classified = balances.classify_rows(entries, self._corrections.count)
        statement.entries = classified.payments
        self._remark_on_rows(entries, classified)
        self._doubt_conventions(balance_shows_signs=classified.is_verified and not classified.is_debt)
        statement.doubts += [f"{_name_lines(lines)}: {remark}" for remark, lines in self._doubted.items() if lines]
        if len(statement.doubts) > _MAX_NAMED:
            statement.doubts[_MAX_NAMED:] = [f"{len(statement.doubts) - _MAX_NAMED} more doubts"]
        statement.notes += [f"Not counted, {_name_lines(lines)}: {remark}." for remark, lines in self._noted.items()]
        statement.notes.append(self._describe_conventions(is_verified=classified.is_verified))
        return statement

    def _remark_on_rows(self, entries: list[Entry], classified: balances.Classification) -> None:
        """Note or doubt each row that was not counted, or that may have been counted wrongly."""
        # A row whose amount is its own balance, in a balance column that agrees throughout, is no payment.
        balance_rows = {
            row.line for row in entries if row.amount and row.balance and abs(row.amount) == abs(row.balance)
        }
        confirmed = [line for line in classified.left_out if classified.is_verified and line in balance_rows]
        if confirmed:
            self._noted["it is a balance"] = confirmed
        self._doubted["taken for a balance or a total, and not counted; confirm that with skip, or set count"] = [
            line for line in classified.left_out if line not in confirmed
        ]
        self._doubted["counted, but it may be a balance or a total; set skip or count"] = classified.suspect
        self._doubted["it has no amount, and was taken for the opening balance; if it is one, set skip"] = (
            classified.unexplained
        )
        if classified.is_verified and self._without_amount:
            self._noted["it has no amount"] = self._without_amount
        else:
            self._doubted["not counted, since it has no amount; if it is no payment, set skip"] = self._without_amount
        if classified.only_balances:
            self._noted["it gives only a balance"] = classified.only_balances
        self._doubted["the balance column does not agree with the amounts"] = classified.disagreeing

    def _read_entry(self, line: int, row: list[str]) -> Entry | None:
        """Return the row as an entry. If it cannot be one, record why and return None."""
        cells = {role: " ".join(row[column].split()) for role, column in self._table.columns.items()}
        day = read_day(cells["date"], month_first=bool(self._month_first))
        has_amount = any(cells.get(role) for role in MONEY)
        stated = read_amount(cells.get("balance", ""), self._decimal_mark)
        balance = stated.value if stated else None
        if self._is_misshapen(row):
            problem = "not counted, since a separator or a quote in it puts its cells out of place"
        elif _VOID.search(cells.get("status", "")) and line not in self._corrections.count:
            self._noted.setdefault("the payment did not go through", []).append(line)
            return None
        elif not has_amount and balance is not None:
            return Entry(line, day or date.min, None, cells.get("currency", ""), "", " ".join(row), balance)
        elif not has_amount:
            if day:
                self._without_amount.append(line)
            return None
        elif not day:
            problem = "not counted, since it has no date that can be read"
        elif (amount := self._signed_amount(line, cells)) is None:
            problem = "not counted, since its amount cannot be read"
        else:
            text = " ".join(" ".join(row).split())
            payer = cells.get("payer") if amount > 0 else None
            details = self._details(row)
            other_party = payer or cells.get("payee") or details or text
            return Entry(line, day, amount, self._currency(cells), other_party[:80], text, balance, details[:80])
        self._doubted.setdefault(problem, []).append(line)
        return None

    def _details(self, row: list[str]) -> str:
        """Join the row's words that are in no column with a role. Columns that never vary say nothing about it."""
        cells = (" ".join(row[column].split()) for column in self._detail_columns)
        return " ".join(cell for cell in cells if re.search(r"[^\W\d_]{3}", cell))

    def _is_misshapen(self, row: list[str]) -> bool:
        """Return whether the row has too many cells, or a cell that has swallowed the next rows."""
        if len(row) > self._width or any(cell.strip() for cell in row[len(self._table.header) :]):
            return True
        most_separators = max(2, len(self._table.header) - 1)
        return any("\n" in cell and len(re.findall(r"[,;\t|]", cell)) >= most_separators for cell in row)

    def _currency(self, cells: dict[str, str]) -> str:
        if cells.get("currency") or not self._has_many_units:
            return cells.get("currency", "")
        amounts = (read_amount(cells.get(role, ""), self._decimal_mark) for role in MONEY)
        return next((amount.unit for amount in amounts if amount), "")

    def _signed_amount(self, line: int, cells: dict[str, str]) -> Decimal | None:
        """Return the row's amount, with money out below zero and its fee taken off."""
        amount, debit, credit, fee = (
            read_amount(cells.get(role) or "0", self._decimal_mark) for role in (*MONEY, "fee")
        )
        if not fee:
            return None
        if cells.get("amount"):
            value = self._sign_single_column(line, amount, cells.get("side")) if amount else None
        elif debit and credit:
            value = credit.value + (debit.value if self._debits_are_negative else -debit.value)
            if self._debits_are_negative and debit.value > 0:
                self._doubted.setdefault("counted as a reversal, since most debits have a minus", []).append(line)
            if self._corrections.flip:
                value = -value
        else:
            value = None
        return None if value is None else value - abs(fee.value)

    def _sign_single_column(self, line: int, amount: Amount, side: str | None) -> Decimal:
        """Give an amount its sign, in a table with one column for both money in and money out."""
        if side is None:
            is_marked_as_in = amount.has_plus and not self._is_signed
            return -amount.value if self._corrections.flip and not is_marked_as_in else amount.value
        is_out = side.casefold() in self._out_marks
        if side.casefold() in self._unknown_sides:
            problem = f'its side, "{side[:20]}", was taken for money in; put that in money_in or money_out'
            self._doubted.setdefault(problem, []).append(line)
        if self._is_signed and side and amount.value and is_out != (amount.value < 0):
            self._doubted.setdefault("its sign and its side disagree, and the side was taken", []).append(line)
        if side or not self._is_signed:
            return -abs(amount.value) if is_out else abs(amount.value)
        return amount.value

    def _doubt_conventions(self, *, balance_shows_signs: bool) -> None:
        """Add a doubt for each guess about the whole table that could make a total wrong."""
        table = self._table
        doubts = self._statement.doubts
        entries = self._statement.entries
        if self._ambiguous_cell:
            taken = read_amount(self._ambiguous_cell, self._decimal_mark)
            doubts.append(f"{self._ambiguous_cell} was read as {taken and taken.value}; set decimal")
        other_amounts = [] if balance_shows_signs else table.other_amounts
        for column in other_amounts:
            taken_column = table.columns["amount"]
            if any(row[column].strip() not in ("", row[taken_column].strip()) for _, row in table.rows):
                names = f"{table.name_of(taken_column)} was taken for the amount, but {table.name_of(column)} differs"
                doubts.append(f"{names}; set columns to the one in the account's own currency")
        has_sides = "side" in table.columns or ("out" in table.columns and "amount" not in table.columns)
        incoming = sum(entry.value > 0 for entry in entries)
        outgoing = sum(entry.value < 0 for entry in entries)
        if self._corrections.flip is None and incoming > 2 * outgoing and not (has_sides or balance_shows_signs):
            doubts.append(
                "most amounts are positive, and count as money in; set flip to say whether they are purchases, "
                "or name a side column"
            )
        if self._month_first is None:
            self._statement.notes.append(
                "Its dates could be read either way; they were read with the day first. If not, set month_first."
            )

    def _describe_conventions(self, *, is_verified: bool) -> str:
        table = self._table
        taken = ", ".join(f"{role} {table.name_of(column)}" for role, column in table.columns.items())
        unused = [
            table.name_of(column)
            for column, name in enumerate(table.header)
            if name and column not in table.columns.values()
        ]
        sentences = [f"Columns taken: {taken}."]
        if unused:
            sentences.append(f"Not used: {', '.join(unused[:30])}.")
        if not any(entry.currency for entry in self._statement.entries):
            sentences.append("The totals are in the unit of those columns; no column gives a currency.")
        sentences.append(f'The decimal mark is "{self._decimal_mark}".')
        sentences.append("The balance column agrees." if is_verified else "No balance confirms the sums.")
        return " ".join(sentences)
