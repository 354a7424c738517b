"""Numbers as the owner reads them, the same wherever they appear."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float | None, unknown: str = "cost unknown") -> str:
    if amount is None:
        return unknown
    return "<$0.0001" if 0 < amount < 1e-4 else f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"
