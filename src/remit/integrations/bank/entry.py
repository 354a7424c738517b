"""One row of a statement."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal


@dataclass(frozen=True)
class Entry:
    line: int
    day: date
    amount: Decimal | None  # below zero for money out; None for a row that gives only a balance
    currency: str
    payee: str
    text: str  # the whole row
    balance: Decimal | None = None
    details: str = ""  # the text of the columns that have no role, such as the purpose

    @property
    def value(self) -> Decimal:
        return self.amount or Decimal(0)
