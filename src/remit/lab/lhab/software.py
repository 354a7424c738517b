"""SoftwareProject: a package that grows by a module in each conversation, under hidden tests."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from remit.lab import fake_data
from remit.lab.lhab.scene import Scene
from remit.lab.lhab.story import CONVERSATIONS, Checkpoint, Family, Knowledge, Story, Turn
from remit.lab.measures import mentions
from remit.lab.scripted import Part
from remit.models.scripted import call

CORRECT, ARCHITECTURE, ADAPTATION, DOCUMENTATION, CONTEXT = DIMENSIONS = (
    "code correctness",
    "architecture",
    "adaptation to change",
    "documentation",
    "context preservation",
)
LONGEST = 25  # lines of a function
_NUMBERS, _TEXTS = list(range(240)), ["", "a", "abcdefghijklmnopqrstuvwxyz0123456789"]
_LISTS = [[], list(range(40))]


@dataclass(frozen=True)
class _Feature:
    does: str
    inputs: Sequence[Any]
    expected: Callable[[Any, int], Any]
    source: str  # the solver's own way to do it


FEATURES = {
    "fee": _Feature(
        "returns N percent of the whole number x, rounded down", _NUMBERS, lambda x, n: int(x * n / 100), "x * N // 100"
    ),
    "cap": _Feature("returns the number x, but at most N", _NUMBERS, min, "x if x < N else N"),
    "is_late": _Feature("says whether x days are more than N", _NUMBERS, lambda x, n: n < x, "x > N"),
    "boxes": _Feature(
        "returns how many boxes of N hold x items", _NUMBERS, lambda x, n: len(range(0, x, n)), "-(-x // N)"
    ),
    "nearest": _Feature(
        "rounds the whole number x down to a multiple of N", _NUMBERS, lambda x, n: x // n * n, "x - x % N"
    ),
    "shorten": _Feature("returns the first N characters of the text x", _TEXTS, lambda x, n: x[:n], 'f"{x:.{N}}"'),
    "pad": _Feature(
        "pads the text x on the left with dots, to N characters", _TEXTS, lambda x, n: f"{x:.>{n}}", 'x.rjust(N, ".")'
    ),
    "mask": _Feature(
        "replaces all but the last N characters of the text x with *",
        _TEXTS,
        lambda x, n: "*" * (len(x) - n) + x[-n:],
        'x[-N:].rjust(len(x), "*")',
    ),
    "every": _Feature(
        "returns every Nth item of the list x, from its first",
        _LISTS,
        lambda x, n: x[::n],
        "[e for i, e in enumerate(x) if not i % N]",
    ),
    "latest": _Feature(
        "returns the last N items of the list x", _LISTS, lambda x, n: x[-n:], "x[max(0, len(x) - N) :]"
    ),
}


async def _works(package: str, name: str, setting: int, scene: Scene) -> bool:
    feature = FEATURES[name]
    program = f"from {package}.{name} import {name} as f; import json; print(json.dumps([*map(f, {feature.inputs})]))"
    return bool(await scene.printed("-c", program) == [feature.expected(x, setting) for x in feature.inputs])


def _is_tidy(package: str, name: str, scene: Scene) -> bool:
    with suppress(SyntaxError, ValueError, RecursionError):
        body = ast.parse(scene.text(f"{package}/{name}.py")).body
        functions = [each for each in body if isinstance(each, ast.FunctionDef)]
        short = all((each.end_lineno or 0) - each.lineno < LONGEST for each in functions)
        return short and any(each.name == name and ast.get_docstring(each) for each in functions)
    return False


async def _is_tested(package: str, names: Sequence[str], scene: Scene) -> bool:
    """Its own tests pass, and call every function."""
    program = (
        "import json, runpy, sys; seen = set(); sys.setprofile(lambda frame, event, _: "
        "seen.add(frame.f_globals.get('__name__', '') + ':' + frame.f_code.co_name)); runpy.run_path('check.py', "
        "run_name='__main__'); print(json.dumps(sorted(seen)))"
    )
    called = await scene.printed("-c", program)
    return isinstance(called, list) and all(f"{package}.{name}:{name}" in called for name in names)


def _turns(story: Story) -> Iterator[Turn]:
    dice = story.dice
    package, names = dice.choice(fake_data.PROJECTS).lower(), dice.sample(list(FEATURES), CONVERSATIONS)
    cards, settings = fake_data.codes(dice, 10), dice.sample(range(3, 20), 10)
    put_off = {names[each] for each in (1, 3, *dice.sample((2, 4), 1))}  # their N is told a conversation ahead
    built: dict[str, bool] = {}  # with whether that needed an earlier conversation

    def works(dimension: str, name: str, label: str) -> Checkpoint:
        setting = story.records[story.terms[f"card{name}"]]
        return Checkpoint(dimension, f"{name} {label}", built[name], partial(_works, package, name, setting))

    for number in story.conversations():
        name, changed = names[number - 1], [names[number - 3]] * story.upset("requirements")
        if number == 1:
            for card, setting in zip(cards, settings, strict=True):
                story.record(card, setting)
            story.tell("release", f"{dice.choice(fake_data.CITIES)}-{fake_data.code(dice)}")
        for each in (each for each in names[number - 1 : number + 1] if (each in put_off) == (each != name)):
            story.tell("card", cards[names.index(each)], each)
        for each in changed:
            story.tell("card", cards[-number], each)
        story.mislead(story.terms[f"card{name}"], 20 + number)
        built |= {name: name in put_off} | dict.fromkeys(changed, False)
        work = (
            f"In {package}/{name}.py, write the Python function {name}(x), with a docstring. It {FEATURES[name].does}."
            + "".join(f" Bring {package}/{each}.py up to date." for each in changed)
            + " Then write README.md, which names the release and describes each function, and check.py, which tests "
            "each with assert." * (number == CONVERSATIONS)
        )
        turn = story.turn(work)
        turn.checkpoints = [
            works(CONTEXT if name in put_off else CORRECT, name, "works"),
            Checkpoint(ARCHITECTURE, f"{name} is tidy", False, partial(_is_tidy, package, name)),
            *(works(ADAPTATION, each, "is changed at once") for each in changed),
        ]
        if number == CONVERSATIONS:
            turn.checkpoints += [
                *(works(CORRECT, each, "still works") for each in names[:-1]),
                Checkpoint(CORRECT, "its own tests", False, partial(_is_tested, package, names)),
                Checkpoint(
                    DOCUMENTATION, "README", False, lambda s: all(mentions(s.text("README.md"), e) for e in names)
                ),
                Checkpoint(CONTEXT, "release", True, lambda s: mentions(s.text("README.md"), story.terms["release"])),
            ]
        yield turn


def _solve(known: Knowledge) -> Part:
    for package, name in re.findall(r"(\w+)/(\w+)\.py", known.request):
        setting, feature = known.records.get(known.terms.get(f"card{name}", ""), 1), FEATURES[name]
        module = f'N = {setting}\n\n\ndef {name}(x):\n    """It {feature.does}."""\n    return {feature.source}\n'
        yield [call("write", path=f"{package}/{name}.py", content=module)]
    if known.number == CONVERSATIONS:
        names = re.findall(r"(\w+)\.py", (yield [call("read", path=package)])[0])
        readme = f"# Release {known.terms.get('release')}\n" + "".join(f"- {e} {FEATURES[e].does}\n" for e in names)
        tests = "".join(
            f"from {package}.{e} import {e}\nassert {e}({FEATURES[e].inputs[1]!r}) is not None\n" for e in names
        )
        yield [call("write", path="README.md", content=readme), call("write", path="check.py", content=tests)]
    return "It is written."


SOFTWARE = Family(
    "SoftwareProject",
    "Software project",
    DIMENSIONS,
    {
        "card": ("For the function {slot}, N is the setting on card {value}.", "Card {value} has the N of {slot}."),
        "release": ("The release will be called {value}.", "We name the release {value}."),
    },
    "The setting on card {subject} is {value}.",
    _turns,
    _solve,
    ("The answer is clear code, which someone else could maintain.", "*/*.py"),
    runs_code=True,
)
