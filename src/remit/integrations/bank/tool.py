"""`bank`: add up a statement. A total that rests on a doubt says so in the same line."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from remit.core.errors import ToolError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Tool, ToolContext, parameters
from remit.integrations.bank.columns import ROLES
from remit.integrations.bank.refunds import find_refunds
from remit.store.formats.encoding import decode_with_note
from remit.store.fs.files import display_path

if TYPE_CHECKING:
    from remit.integrations.bank.entry import Entry

MAX_LINES = 60
MAX_REFUNDS_NAMED = 10
MAX_BYTES = 50_000_000
_CORRECTIONS = ("columns", "decimal", "month_first", "flip", "money_out", "money_in", "skip", "count")


def _format_amount(amount: Decimal) -> str:
    """Format an amount with two decimals, or with as many as it needs."""
    return f"{amount:.2f}" if amount == round(amount, 2) else f"{amount.normalize():f}"


def _format_totals(entries: Sequence["Entry"]) -> str:
    totals = []
    for currency in sorted({entry.currency for entry in entries}):
        amounts = [entry.value for entry in entries if entry.currency == currency]
        incoming = sum((amount for amount in amounts if amount > 0), Decimal(0))
        outgoing = sum((-amount for amount in amounts if amount < 0), Decimal(0))
        sums = (
            f"in {_format_amount(incoming)}, out {_format_amount(outgoing)}, net {_format_amount(incoming - outgoing)}"
        )
        totals.append(f"{len(amounts)} entries, {sums} {currency}".strip())
    return "; ".join(totals)


def _format_entry(entry: "Entry") -> str:
    line = f"{entry.day} {_format_amount(entry.value)} {entry.payee}"
    if entry.details and entry.details != entry.payee:
        line += f" ({entry.details})"
    return line


def _describe_refunds(entries: Sequence["Entry"]) -> list[str]:
    """Say which payments came back, and give the totals without them."""
    pairs = find_refunds(entries)
    if not pairs:
        return []
    named = [f"{_format_amount(refund.value)} {payment.payee}" for payment, refund in pairs[:MAX_REFUNDS_NAMED]]
    if len(pairs) > MAX_REFUNDS_NAMED:
        named.append(f"{len(pairs) - MAX_REFUNDS_NAMED} more")
    paired_lines = {entry.line for pair in pairs for entry in pair}
    rest = _format_totals([entry for entry in entries if entry.line not in paired_lines]) or "nothing"
    return [f"Paid and later returned, so counted as both out and in: {'; '.join(named)}. Without those: {rest}."]


def _report(entries: Sequence["Entry"], by: str | None) -> list[str]:
    """Return the totals, then a line for each month, payee or entry."""
    in_order = sorted(entries, key=lambda entry: entry.day)
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in in_order:
        groups[f"{entry.day:%Y-%m}" if by == "month" else entry.payee].append(entry)
    if by == "month":
        lines = [f"{month}: {_format_totals(group)}" for month, group in groups.items()]
    elif by:
        costliest_first = sorted(groups, key=lambda payee: sum(entry.value for entry in groups[payee]))
        lines = [f"{payee}: {_format_totals(groups[payee])}" for payee in costliest_first]
    else:
        lines = [_format_entry(entry) for entry in reversed(in_order)]
    if len(lines) > MAX_LINES:
        lines[MAX_LINES:] = [f"[{len(lines) - MAX_LINES} more; the first line covers them too]"]
    return [f"{in_order[0].day} to {in_order[-1].day}: {_format_totals(entries)}", *lines, *_describe_refunds(entries)]


def add_up(text: str, name: str, arguments: dict[str, Any]) -> str:
    """Return the tool's answer for a statement's text."""
    from remit.integrations.bank.statement import Corrections, read_statement

    corrections = Corrections(**{key: arguments[key] for key in _CORRECTIONS if key in arguments})
    statement = read_statement(text, name, corrections)
    first = arguments.get("since", "0")
    last = arguments.get("until", "9") + "~"  # sorts after every day of a month such as "2027-03"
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


async def _run(arguments: dict[str, Any], context: ToolContext) -> Output:
    name = display_path(context.path, context.folder)
    if not context.content.is_file() or context.content.stat().st_size > MAX_BYTES:
        raise ToolError(f"{name} is not a file of up to 50 MB.")
    table, note = await in_thread(lambda: decode_with_note(context.content.read_bytes(), name))
    text = await in_thread(lambda: add_up(table, name, arguments))
    return Output(text + note.replace("\n", " "), trust=context.trust_of(context.path), sources=(name,))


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
