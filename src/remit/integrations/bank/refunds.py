"""Find the payments that came back. They swell both the money in and the money out."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

from remit.integrations.bank.entry import Entry


def find_refunds(entries: Sequence[Entry]) -> list[tuple[Entry, Entry]]:
    """Pair each amount that came in with a payment of the same amount to the same party, on that day or before."""
    unpaired: dict[tuple[Decimal, str], list[Entry]] = defaultdict(list)
    pairs = []
    for entry in sorted(entries, key=lambda entry: (entry.day, entry.value > 0)):
        payments = unpaired[abs(entry.value), entry.currency]
        if entry.value < 0:
            payments.append(entry)
            continue
        payment = next((paid for paid in reversed(payments) if _is_same_party(paid, entry)), None)
        if payment:
            payments.remove(payment)
            pairs.append((payment, entry))
    return pairs


def _is_same_party(payment: Entry, refund: Entry) -> bool:
    """Return whether one name holds the other, as "REVERSAL ACME" holds "ACME"."""
    paid, refunded = payment.payee.casefold(), refund.payee.casefold()
    return paid in refunded or refunded in paid
