"""Turn a statement's rows into entries, and say what was assumed and what is in doubt."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

from remit.integrations.bank import balances
from remit.integrations.bank.cells import Amount, find_decimal_mark, find_month_first, read_amount, read_day
from remit.integrations.bank.columns import MONEY, Named, Table, read_table
from remit.integrations.bank.entry import Entry

_OUT, _IN = {"debit", "dr", "d", "s", "soll", "af"}, {"credit", "cr", "c", "h", "haben", "bij"}
_VOID = re.compile(r"denied|declined|reverted|failed|cancel|storniert", re.I)
_MOST_NAMED = 20  # lines


@dataclass(frozen=True)
class Corrections:
    """What the caller knows better."""

    columns: Named = field(default_factory=dict)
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
    """Raises ToolError if it cannot tell the columns."""
    table = read_table(unicodedata.normalize("NFKC", text), name, corrections.columns)
    return _Reader(table, corrections).read()


def _lines(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _MOST_NAMED} more" if len(numbers) > _MOST_NAMED else ""
    return f"{'line' if len(numbers) == 1 else 'lines'} {', '.join(map(str, numbers[:_MOST_NAMED]))}{more}"


class _Reader:
    def __init__(self, table: Table, corrections: Corrections) -> None:
        self._table, self._given, self._statement = table, corrections, Statement()
        self._doubted: dict[str, list[int]] = {}  # lines, by what is said of them
        self._noted: dict[str, list[int]] = {}
        self._without_amount: list[int] = []  # lines that have a date, and neither an amount nor a balance
        self._width = max(len(table.header), min((len(row) for _, row in table.rows), default=0))
        self._find_side_column()
        self._mark, self._ambiguous_cell = find_decimal_mark(table.cells_of(*MONEY, "balance", "fee"))
        if corrections.decimal:
            self._mark, self._ambiguous_cell = corrections.decimal, None
        self._month_first = corrections.month_first
        if self._month_first is None:
            self._month_first = find_month_first(table.cells_of("date"))
        amounts, debits = self._amounts_in("amount"), [amount.value for amount in self._amounts_in("out")]
        self._is_signed = any(amount.value < 0 for amount in amounts)
        self._debits_are_negative = sum(value < 0 for value in debits) > sum(value > 0 for value in debits)
        self._has_many_units = len({amount.unit for amount in self._amounts_in(*MONEY)} - {""}) > 1
        self._out_marks = {mark.casefold() for mark in corrections.money_out} or _OUT
        if not corrections.money_out and not self._is_signed and {*map(str.casefold, table.cells_of("side"))} <= _IN:
            self._out_marks = {""}  # only money in is marked
        self._unknown_sides = self._find_unknown_sides()

    def _find_unknown_sides(self) -> set[str]:
        """List the side column's values that may mean either. If it has two, and one is money out, both are known."""
        columns = self._table.columns
        if "side" not in columns or "amount" not in columns or self._is_signed:
            return set()
        rows = [row for line, row in self._table.rows if line not in self._given.skip]
        sides = {" ".join(row[columns["side"]].split()).casefold() for row in rows if row[columns["amount"]].strip()}
        others = sides - self._out_marks
        if len(others) == 1 and others != sides:
            return set()
        return others - _IN - {mark.casefold() for mark in self._given.money_in}

    def _amounts_in(self, *roles: str) -> list[Amount]:
        return [amount for cell in self._table.cells_of(*roles) if (amount := read_amount(cell, self._mark))]

    def _find_side_column(self) -> None:
        """A column that says debit or credit is known by what it holds."""
        table = self._table
        for column in range(len(table.header)) if "side" not in self._given.columns else ():
            values = {row[column].strip().casefold() for _, row in table.rows} - {""}
            if values and values <= _OUT | _IN and column not in table.columns.values():
                table.columns["side"] = column

    def read(self) -> Statement:
        statement = self._statement
        rows = [(line, row) for line, row in self._table.rows if line not in self._given.skip]
        read = [entry for line, row in rows if (entry := self._entry(line, row))]
        sorted_out = balances.sort_out(read, self._given.count)
        statement.entries = sorted_out.payments
        # A row whose amount is its own balance, in a balance column that agrees throughout, is no payment.
        balance_rows = {row.line for row in read if row.amount and row.balance and abs(row.amount) == abs(row.balance)}
        confirmed = [line for line in sorted_out.left_out if sorted_out.is_verified and line in balance_rows]
        if confirmed:
            self._noted["it is a balance, and was not counted"] = confirmed
        self._doubted["taken for a balance or a total, and not counted; confirm that with skip, or set count"] = [
            line for line in sorted_out.left_out if line not in confirmed
        ]
        self._doubted["counted, but it may be a balance or a total; set skip or count"] = sorted_out.suspect
        self._doubted["it has no amount, and was taken for the opening balance; if it is one, set skip"] = (
            sorted_out.unexplained
        )
        if sorted_out.is_verified and self._without_amount:
            self._noted["it has no amount"] = self._without_amount
        else:
            self._doubted["not counted, since it has no amount; if it is no payment, set skip"] = self._without_amount
        if sorted_out.only_balances:
            self._noted["it gives only a balance"] = sorted_out.only_balances
        self._doubted["the balance column does not agree with the amounts"] = sorted_out.disagreeing
        self._doubt_conventions(balance_shows_signs=sorted_out.is_verified and not sorted_out.is_debt)
        statement.doubts += [f"{_lines(lines)}: {said}" for said, lines in self._doubted.items() if lines]
        if len(statement.doubts) > _MOST_NAMED:
            statement.doubts[_MOST_NAMED:] = [f"{len(statement.doubts) - _MOST_NAMED} more doubts"]
        statement.notes += [f"Not counted, {_lines(lines)}: {said}." for said, lines in self._noted.items()]
        statement.notes.append(self._conventions(is_verified=sorted_out.is_verified))
        return statement

    def _entry(self, line: int, row: list[str]) -> Entry | None:
        cells = {role: " ".join(row[column].split()) for role, column in self._table.columns.items()}
        day = read_day(cells["date"], month_first=bool(self._month_first))
        has_amount = any(cells.get(role) for role in MONEY)
        stated = read_amount(cells.get("balance", ""), self._mark)
        balance = stated.value if stated else None
        if self._is_misshapen(row):
            problem = "not counted, since a separator or a quote in it puts its cells out of place"
        elif _VOID.search(cells.get("status", "")) and line not in self._given.count:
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
        elif (amount := self._signed(line, cells)) is None:
            problem = "not counted, since its amount cannot be read"
        else:
            text = " ".join(" ".join(row).split())
            other_party = (amount > 0 and cells.get("payer")) or cells.get("payee") or text
            return Entry(line, day, amount, self._currency(cells), other_party[:80], text, balance)
        self._doubted.setdefault(problem, []).append(line)
        return None

    def _is_misshapen(self, row: list[str]) -> bool:
        """Whether it has too many cells, or a cell that has swallowed the next rows."""
        if len(row) > self._width or any(cell.strip() for cell in row[len(self._table.header) :]):
            return True
        most_separators = max(2, len(self._table.header) - 1)
        return any("\n" in cell and len(re.findall(r"[,;\t|]", cell)) >= most_separators for cell in row)

    def _currency(self, cells: dict[str, str]) -> str:
        if cells.get("currency") or not self._has_many_units:
            return cells.get("currency", "")
        amounts = (read_amount(cells.get(role, ""), self._mark) for role in MONEY)
        return next((amount.unit for amount in amounts if amount), "")

    def _signed(self, line: int, cells: dict[str, str]) -> Decimal | None:
        """Return the row's amount, with money out below zero and its fee taken off."""
        amount, debit, credit, fee = (read_amount(cells.get(role) or "0", self._mark) for role in (*MONEY, "fee"))
        if not fee:
            return None
        if cells.get("amount"):
            value = self._of_one_column(line, amount, cells.get("side")) if amount else None
        elif debit and credit:
            value = credit.value + (debit.value if self._debits_are_negative else -debit.value)
            if self._debits_are_negative and debit.value > 0:
                self._doubted.setdefault("counted as a reversal, since most debits have a minus", []).append(line)
            value = -value if self._given.flip else value
        else:
            value = None
        return None if value is None else value - abs(fee.value)

    def _of_one_column(self, line: int, amount: Amount, side: str | None) -> Decimal:
        if side is None:
            is_marked_as_in = amount.has_plus and not self._is_signed
            return -amount.value if self._given.flip and not is_marked_as_in else amount.value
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
        table, doubts, entries = self._table, self._statement.doubts, self._statement.entries
        if self._ambiguous_cell:
            taken = read_amount(self._ambiguous_cell, self._mark)
            doubts.append(f"{self._ambiguous_cell} was read as {taken and taken.value}; set decimal")
        for column in table.other_amounts if not balance_shows_signs else ():
            taken_column = table.columns["amount"]
            if any(row[column].strip() not in ("", row[taken_column].strip()) for _, row in table.rows):
                names = f"{table.name_of(taken_column)} was taken for the amount, but {table.name_of(column)} differs"
                doubts.append(f"{names}; set columns to the one in the account's own currency")
        has_sides = "side" in table.columns or ("out" in table.columns and "amount" not in table.columns)
        coming, going = sum(entry.value > 0 for entry in entries), sum(entry.value < 0 for entry in entries)
        if self._given.flip is None and coming > 2 * going and not (has_sides or balance_shows_signs):
            doubts.append(
                "most amounts are positive, and count as money in; set flip to say whether they are purchases, "
                "or name a side column"
            )
        if self._month_first is None:
            self._statement.notes.append(
                "Its dates could be read either way; they were read with the day first. If not, set month_first."
            )

    def _conventions(self, *, is_verified: bool) -> str:
        table = self._table
        taken = ", ".join(f"{role} {table.name_of(column)}" for role, column in table.columns.items())
        unused = [
            table.name_of(at) for at, name in enumerate(table.header) if name and at not in table.columns.values()
        ]
        said = [f"Columns taken: {taken}."]
        if unused:
            said.append(f"Not used: {', '.join(unused[:30])}.")
        said.append(f'The decimal mark is "{self._mark}".')
        said.append("The balance column agrees." if is_verified else "No balance confirms the sums.")
        return " ".join(said)
