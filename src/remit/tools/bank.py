"""`bank`: read a bank's CSV export, and do the sums in code."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

from remit.core.dates import date_in
from remit.core.errors import ToolError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Scope, Tool, parameters
from remit.store import tables
from remit.store.files import shown
from remit.store.text import decode

MOST_LINES = 60
# In the order of preference, in English, German, French, Spanish, Italian and Dutch.
_UNIT = r"( amount| amt\.?)?\W*(\w{3}|euros?)?\W*$"
_COLUMNS = {
    "date": (r"book|buchung(stag|sdatum)|post.* date|transaction date|completed", r"dat[eaou]|fecha|valuta"),
    "amount": (r"^net$", r"^(amount|betrag|montant|importe|importo|(transactie)?bedrag)\b",
               r"^(transaction amount|umsatz|value)\b( ?\(|$| in)|^[a-z]{3}\$$"),
    "out": (rf"^(d[eé]bit|paid out|money out|outflow|withdrawals?|soll|cargo|uscite|addebiti){_UNIT}",),
    "in": (rf"^(cr[eé]dit|paid in|money in|inflow|deposits?|haben|abono|entrate|accrediti){_UNIT}",),
    "fee": (r"^fees?$",),
    "status": (r"^(status|state)$",),
    "currency": (r"^(currency|währung|waehrung|devise|moneda)$",),
    "payer": (r"zahlungspflicht|^payer",),
    "payee": (r"payee|merchant|counter ?party|partner name|empf|begünstigt|beguenstigt|^naa?me?\b",
              r"descri|narration|libell|concepto|causale", r"details|text|zweck|memo"),
}  # fmt: skip
_OUT, _IN = {"debit", "dr", "d", "s", "soll", "af"}, {"credit", "cr", "c", "h", "haben", "bij"}
_VOID = re.compile(r"(?i)denied|declined|reverted|failed|cancel|storniert")
_BALANCE = re.compile(r"(?i)((opening|closing|starting|ending) balance|(anfangs|end)?saldo|kontostand)\W*$")
_SWAPPED = str.maketrans(",.", ".,")
_AMOUNT = re.compile(
    r"(?P<before>[^\d#]*?)"
    r"(?P<number>((\d{1,3}([, '\u2019]\d{2,3})*[, '\u2019]\d{3}|\d+)(\.\d+)?|(?<![^\W\d])\.\d+)([eE][-+]?\d\d?)?)"
    r"(?P<after>\D*)"
)
_NUMERIC_DAY = re.compile(r"(\d{1,4})[-./](\d\d?)[-./](\d{1,4})|(20\d\d)(\d\d)(\d\d)")


@dataclass(frozen=True)
class Entry:
    day: date
    amount: Decimal
    currency: str
    payee: str
    text: str  # all of its row


def _columns(header: Sequence[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for role, patterns in _COLUMNS.items():
        places = (at for each in patterns for at, name in enumerate(header) if re.search(each, name.strip().lower()))
        if (at := next((at for at in places if at not in found.values()), None)) is not None:
            found[role] = at
    return found


def _table(text: str, name: str) -> tuple[list[str], tables.Rows]:
    def is_header(row: Sequence[str]) -> bool:
        return "date" in (found := _columns(row)) and bool({"amount", "out", "in"} & set(found))

    if not (table := tables.find(text, is_header)):
        raise ToolError(f"{name} has no header row that names a date and an amount. Read it as a file instead.")
    return table


def _amount(cell: str, comma: bool) -> Decimal:
    """Raises ValueError."""
    found = _AMOUNT.fullmatch(cell.replace("\u2212", "-").translate(_SWAPPED if comma else {}))
    if not found or len(re.findall(r"[^\W\d]", around := f"{found['before']} {found['after']}".strip())) > 5:
        raise ValueError
    return Decimal(re.sub(r"[, '\u2019]", "", found["number"])) * (-1 if re.search(r"-|\(|\b(DR|S)$", around) else 1)


def _day(cell: str, month_first: bool) -> date:
    """Raises ValueError."""
    if not (found := _NUMERIC_DAY.search(cell)):
        if day := date_in(re.sub(r"[- ](\d\d)$", r" 20\1", cell.strip()).replace("-", " ")):
            return day
        raise ValueError
    first, second, third = (int(each) for each in found.groups() if each)
    if first > 31:
        return date(first, second, third)
    return date(third + 2000 * (third < 100), *((first, second) if month_first else (second, first)))


def _month_first(cells: Sequence[str], said: bool | None) -> tuple[bool, str]:
    pairs = [(int(m[1]), int(m[2])) for m in map(_NUMERIC_DAY.search, cells) if m and m[1] and len(m[1]) < 3]
    if said is not None or not pairs or max(map(max, pairs)) > 12 or any("." in cell for cell in cells):
        return any(second > 12 for _, second in pairs) if said is None else said, ""
    return False, "Its dates could be read either way; they were read with the day first. If not, set month_first."


def _signed(cells: dict[str, str], comma: bool, *, net: bool) -> Decimal:
    """Raises ValueError."""
    if cells.get("amount") or not (cells.get("in") or cells.get("out")):
        amount = _amount(cells.get("amount", ""), comma)
    else:
        amount = abs(_amount(cells.get("in") or "0", comma)) - abs(_amount(cells.get("out") or "0", comma))
    amount = -abs(amount) if cells.get("side", "").lower() in _OUT else amount
    return amount if net else amount - abs(_amount(cells.get("fee") or "0", comma))


def entries(text: str, name: str, month_first: bool | None = None, flip: bool = False) -> tuple[list[Entry], list[str]]:
    """With what the reader should know: no row is left out silently."""
    header, rows = _table(unicodedata.normalize("NFKC", text), name)
    columns = _columns(header)
    for at in range(len(header)):  # one that says debit or credit is known by what it holds
        if (values := {row[at].strip().lower() for _, row in rows} - {""}) & _OUT and values <= _OUT | _IN:
            columns["side"] = at
    money = [row[columns[role]] for _, row in rows for role in ("amount", "out", "in") if role in columns]
    cents = sum(bool(re.search(r",\d\d?\D*$", each)) - bool(re.search(r"\.\d\d?\D*$", each)) for each in money)
    comma = cents > 0 or (not cents and any(re.search(r"[1-9]\d*\.\d{3}(?!\d)", each) for each in money))
    month_first, doubt = _month_first([row[columns["date"]] for _, row in rows], month_first)
    found, left_out = [], defaultdict(list)
    for line, row in rows:
        cells, whole = (
            {role: " ".join(row[at].split()) for role, at in columns.items()},
            " ".join(" ".join(row).split()),
        )
        try:
            amount = _signed(cells, comma, net="net" in map(str.lower, header)) * (-1 if flip else 1)
            day, other = _day(cells["date"], month_first), (amount > 0 and cells.get("payer")) or cells.get("payee")
        except ValueError:
            left_out["have no date or no amount"].append(line)
            continue
        if _VOID.search(cells.get("status", "")) or _BALANCE.match(other or ""):
            left_out["are a balance, or a payment that did not go through"].append(line)
        else:
            found.append(Entry(day, amount, cells.get("currency", ""), (other or whole)[:80], whole))
    notes = [doubt] * bool(doubt)
    if not flip and sum(each.amount > 0 for each in found) > 2 * sum(each.amount < 0 for each in found):
        notes.append("Most amounts are positive, and count as money in. If they are a card's purchases, set flip.")
    return found, notes + [
        f"These lines {why}, and are not counted: {', '.join(map(str, at[:20]))}." for why, at in left_out.items()
    ]


def _totals(found: Sequence[Entry]) -> str:
    said = []
    for currency in sorted({each.currency for each in found}):
        amounts = [each.amount for each in found if each.currency == currency]
        coming, going = sum(each for each in amounts if each > 0), sum(-each for each in amounts if each < 0)
        said.append(
            f"{len(amounts)} entries, in {coming:.2f}, out {going:.2f}, net {coming - going:.2f} {currency}".strip()
        )
    return "; ".join(said)


def report(found: Sequence[Entry], by: str | None) -> list[str]:
    groups: dict[str, list[Entry]] = defaultdict(list)
    for each in sorted(found, key=lambda each: each.day):
        groups[f"{each.day:%Y-%m}" if by == "month" else each.payee].append(each)
    if by:
        order = list(groups) if by == "month" else sorted(groups, key=lambda key: sum(e.amount for e in groups[key]))
        lines = [f"{key}: {_totals(groups[key])}" for key in order]
    else:
        lines = [f"{e.day} {e.amount:.2f} {e.payee}" for e in sorted(found, key=lambda each: each.day, reverse=True)]
    days = [each.day for each in found]
    more = [f"[{len(lines) - MOST_LINES} more; the first line covers them too]"] * (len(lines) > MOST_LINES)
    return [f"{min(days)} to {max(days)}: {_totals(found)}", *lines[:MOST_LINES], *more]


async def _run(given: dict[str, Any], scope: Scope) -> Output:
    name, words = shown(scope.path, scope.folder), given.get("query", "").casefold().split()
    if not scope.content.is_file() or scope.content.stat().st_size > 50_000_000:
        raise ToolError(f"{name} is not a file of up to 50 MB.")
    text = decode(scope.content.read_bytes(), name)
    found, notes = await in_thread(lambda: entries(text, name, given.get("month_first"), given.get("flip", False)))
    first, last = given.get("since", "0"), given.get("until", "9") + "~"
    found = [e for e in found if first <= str(e.day) <= last and all(word in e.text.casefold() for word in words)]
    lines = report(found, given.get("by")) if found else ["No entry matches."]
    return Output("\n".join([*lines, *notes]), trust=scope.trust_of(scope.path), sources=(name,))


_DAY = {"type": "string", "pattern": r"^\d{4}(-\d\d){0,2}$", "description": "YYYY-MM-DD or YYYY-MM, included."}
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
            "month_first": {"type": "boolean", "description": "Its dates are like 12/31."},
            "flip": {"type": "boolean", "description": "Its positive amounts are money out."},
        },
    ),
    Effect.READ,
    _run,
)
