"""Tell a statement's payments from its balances and totals, and check them against its balance column."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from remit.integrations.bank.columns import BALANCE
from remit.integrations.bank.entry import Entry

_SUMMARY_ROWS = 3  # at either end of a statement: money in, money out and their sum


@dataclass
class SortedOut:
    payments: list[Entry] = field(default_factory=list)
    left_out: list[int] = field(default_factory=list)  # lines that were taken for a balance or a total
    suspect: list[int] = field(default_factory=list)  # that were counted, and may be one
    only_balances: list[int] = field(default_factory=list)  # that have no amount, and say so or fit the other balances
    unexplained: list[int] = field(default_factory=list)  # that have no amount, and no earlier balance to check that by
    disagreeing: list[int] = field(default_factory=list)  # whose balance does not follow from the amounts
    is_verified: bool = False  # there are balances to compare, and all agree
    is_debt: bool = False  # the balance falls with the amounts, as a card's does


def sort_out(entries: Sequence[Entry], counted: Collection[int]) -> SortedOut:
    """`counted` are lines that are payments, whatever they look like."""
    result, compared = SortedOut(), 0
    for currency in dict.fromkeys(entry.currency for entry in entries):
        rows = [entry for entry in entries if entry.currency == currency]
        oldest_first, sign = _likeliest_order(rows)
        _name_rows_without_amount(oldest_first, result)
        rows = _without_balance_rows(oldest_first, counted, result)
        payments = [row for row in rows if row.amount is not None]
        result.payments += payments
        result.suspect += sorted(_possible_totals(payments) - {*counted, *result.suspect})
        result.disagreeing += _disagreeing(rows, sign)
        result.is_debt |= sign < 0
        compared += max(0, sum(row.balance is not None for row in rows) - 1)
    result.is_verified = compared > 0 and not result.disagreeing
    for lines in (result.left_out, result.suspect, result.only_balances, result.unexplained, result.disagreeing):
        lines.sort()
    return result


def _likeliest_order(rows: list[Entry]) -> tuple[list[Entry], int]:
    """Return the rows from the oldest on, and whether the balance rises (1) or falls (-1) with the amounts."""
    dated = [row.day for row in rows if row.amount is not None]
    orders = [rows[::-1], rows] if dated and dated[0] > dated[-1] else [rows, rows[::-1]]
    return min(((order, sign) for sign in (1, -1) for order in orders), key=lambda way: len(_disagreeing(*way)))


def _disagreeing(rows: Sequence[Entry], sign: int) -> list[int]:
    lines, expected = [], None
    for row in rows:
        if expected is not None:
            expected += sign * row.value
        if row.balance is not None:
            if expected is not None and expected != row.balance:
                lines.append(row.line)
            expected = row.balance
    return lines


def _possible_totals(rows: Sequence[Entry]) -> set[int]:
    """Return the lines, at either end, whose amount is the sum of all other payments or of those of its own sign."""
    ends = [row for row in (*rows[:_SUMMARY_ROWS], *rows[-_SUMMARY_ROWS:]) if row.value and row.balance is None]
    totals: set[int] = set()
    pairs: set[int] = set()
    for row in ends:
        others = [other.value for other in rows if other is not row]
        same_sign = [value for value in others if value * row.value > 0]
        if row.value == sum(same_sign):
            (totals if len(same_sign) > 1 else pairs).add(row.line)
        elif row.value == sum(others) and len(others) > 1 and (row is rows[0] or row is rows[-1]):
            totals.add(row.line)
    # Two equal payments are common. Next to the total of one side, the second may be the total of the other.
    return totals | {line for line in pairs if line - 1 in totals or line + 1 in totals}


def _name_rows_without_amount(rows: list[Entry], result: SortedOut) -> None:
    """The first balance cannot be checked, so its row may be a payment whose amount is missing."""
    first = next((row for row in rows if row.balance is not None), None)
    for row in rows:
        if row.amount is not None:
            continue
        if row is first and not re.search(BALANCE, row.text, re.I):
            result.unexplained.append(row.line)
        else:
            result.only_balances.append(row.line)


def _without_balance_rows(rows: list[Entry], counted: Collection[int], result: SortedOut) -> list[Entry]:
    """Take the amount off each row that is no payment. Its balance stays, for the check."""
    kept: list[Entry] = []
    opening = total = Decimal(0)
    for position, row in enumerate(rows):
        if row.amount and row.line not in counted:
            before = kept[-1].balance if kept else None
            is_its_balance = row.balance is not None and abs(row.balance) == abs(row.amount)
            follows = before is not None and row.balance is not None and abs(row.balance - before) == abs(row.amount)
            is_the_sum = position > 1 and row.amount in (total, opening + total)
            is_named = bool(re.search(BALANCE, row.payee, re.I))
            is_at_an_end = position in (0, len(rows) - 1)
            if follows:
                pass
            elif (is_its_balance and before == row.balance) or (is_named and (is_at_an_end or is_the_sum)):
                result.left_out.append(row.line)
                opening += row.amount if position == 0 else 0
                row = replace(row, amount=None)
            elif is_named or (is_its_balance and position == 0) or (is_the_sum and is_at_an_end):
                result.suspect.append(row.line)
        total += row.value
        kept.append(row)
    return kept
