"""`bank`: add up a statement. A total that rests on a doubt says so in the same line."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from remit.core.errors import ToolError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.integrations.bank.columns import ROLES
from remit.store.formats.encoding import decode
from remit.store.fs.files import shown

if TYPE_CHECKING:
    from remit.integrations.bank.entry import Entry

MOST_LINES = 60
LARGEST_BYTES = 50_000_000
_CORRECTIONS = ("columns", "decimal", "month_first", "flip", "money_out", "money_in", "skip", "count")


def _figure(amount: Decimal) -> str:
    """Write it with two decimals, or with as many as it needs."""
    return f"{amount:.2f}" if amount == round(amount, 2) else f"{amount.normalize():f}"


def _totals(entries: Sequence["Entry"]) -> str:
    said = []
    for currency in sorted({entry.currency for entry in entries}):
        amounts = [entry.value for entry in entries if entry.currency == currency]
        coming = sum((amount for amount in amounts if amount > 0), Decimal(0))
        going = sum((-amount for amount in amounts if amount < 0), Decimal(0))
        sums = f"in {_figure(coming)}, out {_figure(going)}, net {_figure(coming - going)}"
        said.append(f"{len(amounts)} entries, {sums} {currency}".strip())
    return "; ".join(said)


def _report(entries: Sequence["Entry"], by: str | None) -> list[str]:
    in_order = sorted(entries, key=lambda entry: entry.day)
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in in_order:
        groups[f"{entry.day:%Y-%m}" if by == "month" else entry.payee].append(entry)
    if by == "month":
        lines = [f"{month}: {_totals(group)}" for month, group in groups.items()]
    elif by:
        dearest_first = sorted(groups, key=lambda payee: sum(entry.value for entry in groups[payee]))
        lines = [f"{payee}: {_totals(groups[payee])}" for payee in dearest_first]
    else:
        lines = [f"{entry.day} {_figure(entry.value)} {entry.payee}" for entry in reversed(in_order)]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"[{len(lines) - MOST_LINES} more; the first line covers them too]"]
    return [f"{in_order[0].day} to {in_order[-1].day}: {_totals(entries)}", *lines]


def add_up(text: str, name: str, arguments: dict[str, Any]) -> str:
    from remit.integrations.bank.statement import Corrections, read_statement

    corrections = Corrections(**{key: arguments[key] for key in _CORRECTIONS if key in arguments})
    statement = read_statement(text, name, corrections)
    first, last = arguments.get("since", "0"), arguments.get("until", "9") + "~"
    words = arguments.get("query", "").casefold().split()
    entries = [
        entry
        for entry in statement.entries
        if first <= str(entry.day) <= last and all(word in entry.text.casefold() for word in words)
    ]
    lines = _report(entries, arguments.get("by")) if entries else ["No entry matches."]
    if statement.doubts:
        lines[0] = f"Not certain ({'. '.join(statement.doubts)}). As it was read: {lines[0]}"
    return "\n".join([*lines, *statement.notes])


async def _run(arguments: dict[str, Any], scope: ToolContext) -> Output:
    name = shown(scope.path, scope.folder)
    if not scope.content.is_file() or scope.content.stat().st_size > LARGEST_BYTES:
        raise ToolError(f"{name} is not a file of up to 50 MB.")
    text = await in_thread(lambda: add_up(decode(scope.content.read_bytes(), name), name, arguments))
    return Output(text, trust=scope.trust_of(scope.path), sources=(name,))


_DAY = {"type": "string", "pattern": r"^\d{4}(-\d\d){0,2}$", "description": "YYYY-MM-DD or YYYY-MM, included."}
_COLUMN = {"anyOf": [{"type": "string"}, {"type": "integer", "minimum": 0}]}
_LINES = {"type": "array", "items": {"type": "integer"}}
_SIDES = {"type": "array", "items": {"type": "string"}, "description": "Such values in the side column."}
BANK = Tool(
    "bank",
    "Add up a bank statement in CSV: totals, spending by month or payee, or the entries that match some words.",
    parameters(
        {"path": "string"},
        {
            "query": {"type": "string", "description": "Words that an entry must hold."},
            "since": _DAY,
            "until": _DAY,
            "by": {"enum": ["month", "payee"]},
            "columns": {
                "type": "object",
                "properties": dict.fromkeys(ROLES, _COLUMN),
                "additionalProperties": False,
                "description": "To correct its choice: headings, or numbers from 1. 0 is none.",
            },
            "money_out": _SIDES,
            "money_in": _SIDES,
            "decimal": {"enum": [".", ","]},
            "month_first": {"type": "boolean", "description": "Its dates are like 12/31."},
            "flip": {"type": "boolean", "description": "Its positive amounts are money out."},
            "skip": _LINES | {"description": "Lines that are no payments."},
            "count": _LINES | {"description": "Lines that are payments, though they look like a balance."},
        },
    ),
    Effect.READ,
    _run,
)
