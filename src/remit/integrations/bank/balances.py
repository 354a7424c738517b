"""Tell a statement's payments from its balances and totals, and check them against its balance column."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from remit.integrations.bank.columns import BALANCE
from remit.integrations.bank.entry import Entry

_SUMMARY_ROWS = 3  # at either end of a statement: money in, money out and their sum


@dataclass
class Classification:
    """The payments, and the line numbers of the rows that need a remark."""

    payments: list[Entry] = field(default_factory=list)
    left_out: list[int] = field(default_factory=list)  # lines that were taken for a balance or a total
    suspect: list[int] = field(default_factory=list)  # that were counted, and may be one
    only_balances: list[int] = field(default_factory=list)  # that have no amount, and say so or fit the other balances
    unexplained: list[int] = field(default_factory=list)  # that have no amount, and no earlier balance to check that by
    disagreeing: list[int] = field(default_factory=list)  # whose balance does not follow from the amounts
    is_verified: bool = False  # there are balances to compare, and all agree
    is_debt: bool = False  # the balance falls with the amounts, as a card's does


def classify_rows(entries: Sequence[Entry], counted: Collection[int]) -> Classification:
    """Sort the rows into payments and the rest, for each currency. `counted` are lines known to be payments."""
    result = Classification()
    compared = 0
    for currency in dict.fromkeys(entry.currency for entry in entries):
        rows = [entry for entry in entries if entry.currency == currency]
        oldest_first, sign = _find_likeliest_order(rows)
        _note_rows_without_amount(oldest_first, result)
        rows = _without_balance_rows(oldest_first, counted, result)
        payments = [row for row in rows if row.amount is not None]
        result.payments += payments
        result.suspect += sorted(_find_possible_totals(payments) - {*counted, *result.suspect})
        result.disagreeing += _find_disagreeing(rows, sign)
        result.is_debt |= sign < 0
        compared += max(0, sum(row.balance is not None for row in rows) - 1)
    result.is_verified = compared > 0 and not result.disagreeing
    for lines in (result.left_out, result.suspect, result.only_balances, result.unexplained, result.disagreeing):
        lines.sort()
    return result


def _find_likeliest_order(rows: list[Entry]) -> tuple[list[Entry], int]:
    """Return the rows from the oldest on, and whether the balance rises (1) or falls (-1) with the amounts."""
    dated = [row.day for row in rows if row.amount is not None]
    orders = [rows[::-1], rows] if dated and dated[0] > dated[-1] else [rows, rows[::-1]]
    readings = [(order, sign) for sign in (1, -1) for order in orders]
    return min(readings, key=lambda reading: len(_find_disagreeing(*reading)))


def _find_disagreeing(rows: Sequence[Entry], sign: int) -> list[int]:
    """Return the lines whose balance does not follow from the balance before and the amounts."""
    lines = []
    expected = None
    for row in rows:
        if expected is not None:
            expected += sign * row.value
        if row.balance is not None:
            if expected is not None and expected != row.balance:
                lines.append(row.line)
            expected = row.balance
    return lines


def _find_possible_totals(rows: Sequence[Entry]) -> set[int]:
    """Return the lines, at either end, whose amount is the sum of all other payments or of those of its own sign."""
    ends = [row for row in (*rows[:_SUMMARY_ROWS], *rows[-_SUMMARY_ROWS:]) if row.value and row.balance is None]
    totals: set[int] = set()
    pairs: set[int] = set()
    for row in ends:
        others = [other.value for other in rows if other is not row]
        same_sign = [value for value in others if value * row.value > 0]
        if row.value == sum(same_sign) and len(same_sign) > 1:
            totals.add(row.line)
        elif row.value == sum(same_sign):
            pairs.add(row.line)
        elif row.value == sum(others) and len(others) > 1 and (row is rows[0] or row is rows[-1]):
            totals.add(row.line)
    # Two equal payments are common. Next to the total of one side, the second may be the total of the other.
    return totals | {line for line in pairs if line - 1 in totals or line + 1 in totals}


def _note_rows_without_amount(rows: list[Entry], result: Classification) -> None:
    """Note the rows with no amount. The first balance cannot be checked, so its row may be a payment."""
    first = next((row for row in rows if row.balance is not None), None)
    for row in rows:
        if row.amount is not None:
            continue
        if row is first and not re.search(BALANCE, row.text, re.I):
            result.unexplained.append(row.line)
        else:
            result.only_balances.append(row.line)


def _without_balance_rows(rows: list[Entry], counted: Collection[int], result: Classification) -> list[Entry]:
    """Take the amount off each row that is no payment. Its balance stays, for the check."""
    kept: list[Entry] = []
    opening = total = Decimal(0)
    for position, row in enumerate(rows):
        if row.amount and row.line not in counted:
            before = kept[-1].balance if kept else None
            is_its_balance = row.balance is not None and abs(row.balance) == abs(row.amount)
            follows = before is not None and row.balance is not None and abs(row.balance - before) == abs(row.amount)
            is_the_sum = position > 1 and row.amount in (total, opening + total)
            is_called_a_balance = bool(re.search(BALANCE, row.payee, re.I))
            is_at_an_end = position in (0, len(rows) - 1)
            if follows:
                pass  # the balance moves by this amount, so it is a payment
            elif (is_its_balance and before == row.balance) or (is_called_a_balance and (is_at_an_end or is_the_sum)):
                result.left_out.append(row.line)
                if position == 0:
                    opening += row.amount
                row = replace(row, amount=None)
            elif is_called_a_balance or (is_its_balance and position == 0) or (is_the_sum and is_at_an_end):
                result.suspect.append(row.line)
        total += row.value
        kept.append(row)
    return kept
