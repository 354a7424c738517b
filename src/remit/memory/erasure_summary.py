"""Shorten the plan of an erasure for a card: each text once, and a count of the rest."""

from remit.core.formatting import counted, one_line
from remit.memory.forget import Erasure

MOST_STAYING = 3


def summarize(erasure: Erasure) -> tuple[list[str], list[str]]:
    """Return the lines on what goes, and on what stays. Only Remit's own copies go without being shown."""
    going: list[str] = []
    copies = 0
    for excerpt in erasure.going:
        if excerpt.kind == "copy" or (excerpt.kind == "text" and any(excerpt.shown in line for line in going)):
            copies += 1
        else:
            going.append(f'"{excerpt.shown}"' if excerpt.kind == "text" else str(excerpt))
    if copies:
        going.append(f"{counted(copies, 'more place')} in Remit's records with a copy of this")

    found = [excerpt for excerpt in erasure.staying if excerpt.kind != "remark"]
    lines = [
        f"{excerpt.place}: {one_line(excerpt.text, 160)}"
        if excerpt.kind == "file"
        else f'"{one_line(excerpt.text, 160)}"'
        for excerpt in found
    ]
    staying = list(dict.fromkeys(lines))
    if len(staying) > MOST_STAYING:
        staying[MOST_STAYING:] = [f"{counted(len(staying) - MOST_STAYING, 'more place')} with some of its words"]
    staying += [str(excerpt) for excerpt in erasure.staying if excerpt.kind == "remark"]
    return going, staying
