"""Add up bank2ynab's sample exports with `bank`, and compare each total with one that is worked out here.

python benchmarks/statements.py BANK2YNAB/test/test-data
"""

import argparse
import csv
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from remit.core.errors import ToolError
from remit.integrations.bank.tool import add_up
from remit.store.formats.encoding import read_text


@dataclass(frozen=True)
class Layout:
    """What reading a file shows. Columns count from 1."""

    separator: str
    decimal: str
    rows: slice  # that are payments, from 0
    columns: dict[str, int]
    money_out: tuple[str, ...] = ()  # values of the side column; the first is the usual one
    skip: tuple[int, ...] = ()  # lines that have an amount and are no booked payment


ALL, BELOW_HEADER = slice(None), slice(1, None)
DAY_AND_AMOUNT, IN_AND_OUT = {"date": 1, "amount": 4}, {"date": 1, "in": 4, "out": 5}
LAYOUTS = {  # by the start of the file's name
    "20171001": Layout(",", ".", BELOW_HEADER, {"date": 1, "amount": 7}),
    "2018-04-14": Layout(",", ",", BELOW_HEADER, {"date": 1, "amount": 2}),
    "20180226-": Layout(";", ",", BELOW_HEADER, {"date": 2, "amount": 9}),
    "20180226_": Layout(",", ".", BELOW_HEADER, {"date": 1, "amount": 3}),
    "2019-03-02": Layout(",", ",", BELOW_HEADER, {"date": 1, "amount": 2}),
    "CSV_A": Layout(",", ",", BELOW_HEADER, {"date": 5, "amount": 7}),
    "MS_JANE": Layout(",", ".", slice(4, None), {"date": 1, "amount": 3, "side": 4}, ("",), (2, 3, 4)),
    "Monzo": Layout(",", ".", BELOW_HEADER, {"date": 2, "amount": 3}),
    "Movements": Layout(";", ",", BELOW_HEADER, {"date": 2, "amount": 14}),
    "TH_": Layout(";", ",", BELOW_HEADER, {"date": 2, "amount": 3}),
    "TransactionHistory": Layout(",", ".", slice(6, None, 2), {"date": 1, "out": 4, "in": 5}),
    "Umsaetze": Layout(";", ",", BELOW_HEADER, {"date": 1, "amount": 5}),
    "W80844": Layout(",", ".", BELOW_HEADER, {"date": 1, "amount": 7}),
    "dba33": Layout(",", ".", ALL, {"date": 1, "out": 3, "in": 4}),
    "export_BE": Layout(";", ",", BELOW_HEADER, {"date": 6, "amount": 9}),
    "export_KBC": Layout(";", ",", BELOW_HEADER, {"date": 4, "amount": 11}),
    "kta_ei": Layout("|", ".", BELOW_HEADER, {"date": 3, "amount": 5}),
    "statement_1": Layout(",", ".", ALL, {"date": 1, "in": 6, "out": 7}),
    "test_BOI": Layout(",", ".", BELOW_HEADER, {"date": 1, "out": 3, "in": 4}),
    "test_delimiter_tab": Layout("\t", ",", ALL, IN_AND_OUT),
    "test_headers": Layout(";", ",", slice(1, -2), DAY_AND_AMOUNT, skip=(76, 77)),
    "test_raiffeisen": Layout(";", ",", ALL, DAY_AND_AMOUNT),
    "test_regex": Layout(";", ",", ALL, DAY_AND_AMOUNT),
    "test_row_format_CD": Layout(";", ",", ALL, DAY_AND_AMOUNT | {"side": 5}, ("O", "EUR")),  # as its twins show
    "test_row_format_default": Layout(";", ",", ALL, IN_AND_OUT),
    "test_row_format_neg": Layout(";", ",", ALL, DAY_AND_AMOUNT),
    "test_swedebank": Layout(",", ".", slice(2, -3), {"date": 3, "amount": 6, "side": 8}, ("D",), (2, 16, 17, 18)),
    "umsatz-": Layout(";", ",", BELOW_HEADER, {"date": 3, "amount": 7}),
}  # fmt: skip
Totals = tuple[Decimal, Decimal]  # in and out


def work_out(path: Path, layout: Layout) -> Totals:
    """Use none of Remit's code."""
    rows = list(csv.reader(path.read_text("latin-1").strip().split("\n"), delimiter=layout.separator))
    amounts = []
    for row in rows[layout.rows]:
        cells = {role: row[column - 1] for role, column in layout.columns.items() if column <= len(row)}
        for role in cells.keys() & {"amount", "in", "out"}:
            number = re.sub(rf"[^-\d{layout.decimal}]", "", cells[role]).replace(",", ".")
            is_out = role == "out" or cells.get("side") in layout.money_out
            amounts.append(Decimal(number or 0) * (-1 if is_out else 1))
    return Decimal(sum(a for a in amounts if a > 0)), Decimal(-sum(a for a in amounts if a < 0))


def judge(path: Path, arguments: dict[str, Any], expected: Totals) -> tuple[str, str]:
    """Return the outcome, and the first line of the tool's answer."""
    try:
        said = add_up(read_text(path), path.name, arguments).split("\n")[0]
    except ToolError as error:
        return "refused", str(error).split("\n")[0]
    found = re.findall(r"in ([\d.]+), out ([\d.]+)", said)
    is_right = [tuple(map(Decimal, pair)) for pair in found] == [expected]
    if said.startswith("Not certain"):
        return ("doubted, right" if is_right else "doubted, wrong"), said
    return ("right" if is_right else "SILENTLY WRONG"), said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    files = {path.read_bytes(): path for path in sorted(parser.parse_args().folder.iterdir()) if path.suffix != ".conf"}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for path in files.values():
        layout = next(layout for start, layout in LAYOUTS.items() if path.name.startswith(start))
        expected = work_out(path, layout)
        print(f"{path.name}: in {expected[0]}, out {expected[1]}")
        named = {"columns": layout.columns, "money_out": layout.money_out[:1]}
        corrected = named | {"money_out": layout.money_out, "skip": layout.skip}
        for way, arguments in (("path only", {}), ("columns named", named), ("all corrected", corrected)):
            outcome, said = judge(path, arguments, expected)
            counts[way][outcome] += 1
            print(f"  {way}: {outcome}" + ("" if outcome in ("right", "refused") else f": {said}"))
    for way, outcomes in counts.items():
        print(f"{len(files)} files, {way}: {dict(outcomes)}")


if __name__ == "__main__":
    main()
