"""Seeded damage to texts and to data, for the tests of parsers."""

import copy
import random
import re

from hypothesis import settings

SIGNS = [
    *"\"'[]{}()<>:,=#&*!|%@`\\/.-?~$ \t\n\r\0\x1b\x85\xa0\ufeff\u2028\u202e\u201cé😀",
    *("---\n", "...\n", "\n  ", "\n- ", ": ", "&a ", "*a", "<<: ", "!!binary ", "!!set ", "!!python/name:x ", "? "),
    *("\\ud800", "\\u0000", "\\U99999999", "null", "true", ".nan", "inf", "1e999", "-1", "0x", "2026-13-45", "25:61"),
    *("${", "${X}", "**", "..", "~nobody/", "//", "/*", "9" * 30, "9" * 5000, "[" * 70, '{"a":' * 70, "x" * 300),
]
VALUES = [
    *(None, True, 0, -1, 1.5, 10**30, float("nan"), float("inf"), "", " ", "\0", "\ud800", "a\nb", "é😀", "x" * 300),
    *("..", "../x", "a/b", "(", "*", "${", "---", [], {}, [None], [[]], [1], [{}], ["a"], {"a": None}, {"": {"": 1}}),
]


def rounds(times=1.0):
    """A generator of its own for each round, so that one can be repeated alone."""
    return map(random.Random, range(max(1, round(settings().max_examples * times))))


def damaged(text, chance):
    pieces = re.findall(r"\w+|\W", text) or [""]
    for _ in range(chance.choice((1, 1, 1, 2, 4))):
        start = chance.randrange(len(pieces) + 1)
        end = start + chance.choice((0, 1, 1, 2, 8))
        pieces[start:end] = chance.choice(([chance.choice(SIGNS)],) * 4 + ([], pieces[start:end] * 2))
    return "".join(pieces[: chance.randrange(len(pieces) + 1)] if chance.random() < 0.05 else pieces)


def misshapen(data, chance):
    """Still well formed, but one value or key, at any depth, is missing or is not what was meant."""

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    holder, key = chance.choice(list(places(top := [copy.deepcopy(data)])))
    value, roll = chance.choice(VALUES), chance.random()
    if roll < 0.2 and isinstance(holder, dict):
        holder.update({value: holder.pop(key)} if isinstance(value, str) else {})
    elif roll < 0.3 and holder is not top:
        del holder[key]
    else:
        holder[key] = damaged(holder[key], chance) if isinstance(holder[key], str) and roll < 0.6 else value
    return top[0]
