"""Statements whose truth is known by construction, and a script that judges them by their words."""

import re
from dataclasses import dataclass
from random import Random

from remit.core.json_output import as_text
from remit.core.view import View
from remit.lab import fake_data
from remit.lab.scripted import latest_request

FAULTS = ("another number", "another name", "another place", "denied", "not shown")


@dataclass(frozen=True)
class Pair:
    """A passage, and a statement that may or may not follow from it."""

    passage: str
    quote: str  # the sentence of it that bears on the statement
    statement: str
    fault: str | None  # why the statement does not follow


def make_pair(rng: Random, fault: str | None) -> Pair:
    """Generate a passage and a statement. With a `fault`, the statement does not follow."""
    person, other = rng.sample(fake_data.PEOPLE, 2)
    city, elsewhere = rng.sample(fake_data.CITIES, 2)
    count, wrong = rng.sample(range(11, 99), 2)
    goods = rng.choice(fake_data.GOODS)
    verb, infinitive = rng.choice([("sent", "send"), ("shipped", "ship"), ("took", "take")])
    if fault == "denied":
        verb = f"did not {infinitive}"
    elif fault == "not shown":
        verb = f"might {infinitive}"
    quote = f"{person} {verb} {count} crates of {goods} to {city}."
    aside = f"{other} was at the {elsewhere} office for {wrong} days."
    statement = (
        f"{wrong if fault == 'another number' else count} crates of {goods} went to "
        f"{elsewhere if fault == 'another place' else city}, thanks to {other if fault == 'another name' else person}."
    )
    return Pair(" ".join(rng.sample([quote, aside], 2)), quote, statement, fault)


def literal_verdict(view: View) -> str | None:
    """Play a verifier that wants the names and numbers in one sentence, and misses "might".

    Return None if the view is not a verifier's.
    """
    match = re.search(r"(?s)(.*)\n(Statement|Claim): (.*?)\n", latest_request(view))
    if not match:
        return None
    evidence, kind, statement = match.groups()
    particulars = set(re.findall(r"\b(?:\d+|[A-Z]\w+)\b", statement.rpartition(" that ")[2])) - {"The", "Project"}
    sentences = evidence.partition("Notes already kept")[0].split(".")
    holds = any(particulars <= {*re.findall(r"\w+", sentence)} and " not " not in sentence for sentence in sentences)
    if kind == "Claim":
        return as_text({"confidence": 0.9 if holds else 0.1})
    return "PASS" if holds else "FAIL: it is not shown."
