"""A scripted model whose answers depend on the text that it is given, so that there is something to learn."""

import json
import re

from support import put, seen, skill

FRUIT = {"apple": "red", "lime": "green", "lemon": "yellow", "plum": "purple"}
PATH = "skills/colour/SKILL.md"


def rows(count=80):
    pairs = list(FRUIT.items())
    return [{"input": f"Order {n} is a {pairs[n % 4][0]}.", "expected": pairs[n % 4][1]} for n in range(count)]


def lesson(root, cases=None, body="Name the colour of the fruit."):
    lines = "".join(json.dumps(each) + "\n" for each in (rows() if cases is None else cases))
    put(root, skill("colour", "Name a fruit's colour.", body) | {"skills/colour/cases.jsonl": lines})


def is_evolver(view):
    return "You improve the text" in view.system


def answer(view):
    """It knows only apples, and what a rule or an example in its view says."""
    text = seen(view)
    fruit = re.findall(r"Order \d+ is a (\w+)", view.messages[-1].text)[-1]
    taught = re.search(rf"A {fruit} is (\w+)\.|Request: .* {fruit}\.\nAnswer: (\w+)", text)
    return taught[1] or taught[2] if taught else "red"


def edits(*texts):
    return json.dumps({"edits": [{"op": "ADD", "old": "", "new": each, "why": f"Needed: {each}"} for each in texts]})


def teacher(view):
    """As the evolver, it writes a rule for each fruit among the failures."""
    if not is_evolver(view):
        return answer(view)
    missed = re.findall(r"is a (\w+)\.\nAnswer: \w+\nExpected: (\w+)", seen(view))
    return edits(*dict.fromkeys(f"A {fruit} is {colour}." for fruit, colour in missed))
