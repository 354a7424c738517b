"""Statements whose truth is known by construction, and a script that judges them by their words."""

import re
from dataclasses import dataclass
from random import Random

from remit.core.json_output import as_text
from remit.core.view import View
from remit.lab import fake_data
from remit.lab.scripted import request

FAULTS = ("another number", "another name", "another place", "denied", "not shown")


@dataclass(frozen=True)
class Pair:
    passage: str
    quote: str  # the sentence of it that bears on the statement
    statement: str
    fault: str | None  # why the statement does not follow


def pair(dice: Random, fault: str | None) -> Pair:
    (person, other), (city, elsewhere) = dice.sample(fake_data.PEOPLE, 2), dice.sample(fake_data.CITIES, 2)
    (count, wrong), goods = dice.sample(range(11, 99), 2), dice.choice(fake_data.GOODS)
    did, does = dice.choice([("sent", "send"), ("shipped", "ship"), ("took", "take")])
    verb = f"did not {does}" if fault == "denied" else f"might {does}" if fault == "not shown" else did
    quote = f"{person} {verb} {count} crates of {goods} to {city}."
    aside = f"{other} was at the {elsewhere} office for {wrong} days."
    statement = (
        f"{wrong if fault == 'another number' else count} crates of {goods} went to "
        f"{elsewhere if fault == 'another place' else city}, thanks to {other if fault == 'another name' else person}."
    )
    return Pair(" ".join(dice.sample([quote, aside], 2)), quote, statement, fault)


def literal_verdict(view: View) -> str | None:
    """None unless it is asked as the verifier. It wants the names and numbers in one sentence, and misses "might"."""
    if not (asked := re.search(r"(?s)(.*)\n(Statement|Claim): (.*?)\n", request(view))):
        return None
    particulars = set(re.findall(r"\b(?:\d+|[A-Z]\w+)\b", asked[3].rpartition(" that ")[2])) - {"The", "Project"}
    shown = asked[1].partition("Notes already kept")[0]
    holds = any(particulars <= {*re.findall(r"\w+", each)} and " not " not in each for each in shown.split("."))
    if asked[2] == "Claim":
        return as_text({"confidence": 0.9 if holds else 0.1})
    return "PASS" if holds else "FAIL: it is not shown."
