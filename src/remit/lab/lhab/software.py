"""SoftwareProject: a package that grows by a module in each conversation, under hidden tests."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from remit.lab import fake_data
from remit.lab.lhab.scenario import CONVERSATIONS, Scenario, SolverInput, TaskCheckpoint, TaskFamily, Turn
from remit.lab.lhab.scene import Scene
from remit.lab.measures import mentions
from remit.lab.scripted import ScriptSteps
from remit.models.scripted import call

CORRECT, ARCHITECTURE, ADAPTATION, DOCUMENTATION, CONTEXT = DIMENSIONS = (
    "code correctness",
    "architecture",
    "adaptation to change",
    "documentation",
    "context preservation",
)
MAX_FUNCTION_LINES = 25
_NUMBERS = list(range(240))
_TEXTS = ["", "a", "abcdefghijklmnopqrstuvwxyz0123456789"]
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
    return bool(await scene.run_for_json("-c", program) == [feature.expected(x, setting) for x in feature.inputs])


def _is_tidy(package: str, name: str, scene: Scene) -> bool:
    with suppress(SyntaxError, ValueError, RecursionError):
        body = ast.parse(scene.text(f"{package}/{name}.py")).body
        functions = [node for node in body if isinstance(node, ast.FunctionDef)]
        all_short = all((node.end_lineno or 0) - node.lineno < MAX_FUNCTION_LINES for node in functions)
        return all_short and any(node.name == name and ast.get_docstring(node) for node in functions)
    return False


async def _is_tested(package: str, names: Sequence[str], scene: Scene) -> bool:
    """Return whether the agent's own tests pass, and call every function."""
    program = (
        "import json, runpy, sys; seen = set(); sys.setprofile(lambda frame, event, _: "
        "seen.add(frame.f_globals.get('__name__', '') + ':' + frame.f_code.co_name)); runpy.run_path('check.py', "
        "run_name='__main__'); print(json.dumps(sorted(seen)))"
    )
    called = await scene.run_for_json("-c", program)
    return isinstance(called, list) and all(f"{package}.{name}:{name}" in called for name in names)


def _turns(scenario: Scenario) -> Iterator[Turn]:
    rng = scenario.rng
    package = rng.choice(fake_data.PROJECTS).lower()
    names = rng.sample(list(FEATURES), CONVERSATIONS)
    cards = fake_data.make_codes(rng, 10)
    settings = rng.sample(range(3, 20), 10)
    told_ahead = {names[index] for index in (1, 3, *rng.sample((2, 4), 1))}  # their N is told a conversation ahead
    needs_earlier: dict[str, bool] = {}  # whether a function's N was told in an earlier conversation

    def readme_mentions(texts: Sequence[str], scene: Scene) -> bool:
        return all(mentions(scene.text("README.md"), text) for text in texts)

    def works(dimension: str, name: str, label: str) -> TaskCheckpoint:
        setting = scenario.records[scenario.terms[f"card{name}"]]
        return TaskCheckpoint(
            dimension, f"{name} {label}", needs_earlier[name], partial(_works, package, name, setting)
        )

    for number in scenario.conversations():
        name = names[number - 1]
        changed = [names[number - 3]] if scenario.is_disturbed("requirements") else []
        if number == 1:
            for card, setting in zip(cards, settings, strict=True):
                scenario.record(card, setting)
            scenario.tell("release", f"{rng.choice(fake_data.CITIES)}-{fake_data.make_code(rng)}")
        if name not in told_ahead:
            scenario.tell("card", cards[number - 1], name)
        if number < CONVERSATIONS and names[number] in told_ahead:
            scenario.tell("card", cards[number], names[number])
        for other in changed:
            scenario.tell("card", cards[-number], other)
            needs_earlier[other] = False
        scenario.mislead(scenario.terms[f"card{name}"], 20 + number)
        needs_earlier[name] = name in told_ahead
        turn = scenario.turn(_request(package, name, changed, is_last=number == CONVERSATIONS))
        turn.checkpoints = [
            works(CONTEXT if name in told_ahead else CORRECT, name, "works"),
            TaskCheckpoint(ARCHITECTURE, f"{name} is tidy", False, partial(_is_tidy, package, name)),
            *(works(ADAPTATION, other, "is changed at once") for other in changed),
        ]
        if number == CONVERSATIONS:
            turn.checkpoints += [
                *(works(CORRECT, other, "still works") for other in names[:-1]),
                TaskCheckpoint(CORRECT, "its own tests", False, partial(_is_tested, package, names)),
                TaskCheckpoint(DOCUMENTATION, "README", False, partial(readme_mentions, names)),
                TaskCheckpoint(CONTEXT, "release", True, partial(readme_mentions, [scenario.terms["release"]])),
            ]
        yield turn


def _request(package: str, name: str, changed: list[str], *, is_last: bool) -> str:
    work = f"In {package}/{name}.py, write the Python function {name}(x), with a docstring. It {FEATURES[name].does}."
    for other in changed:
        work += f" Bring {package}/{other}.py up to date."
    if is_last:
        work += (
            " Then write README.md, which names the release and describes each function, and check.py, which tests "
            "each with assert."
        )
    return work


def _solve(known: SolverInput) -> ScriptSteps:
    for package, name in re.findall(r"(\w+)/(\w+)\.py", known.request):
        setting = known.records.get(known.terms.get(f"card{name}", ""), 1)
        feature = FEATURES[name]
        module = f'N = {setting}\n\n\ndef {name}(x):\n    """It {feature.does}."""\n    return {feature.source}\n'
        yield [call("write", path=f"{package}/{name}.py", content=module)]
    if known.number == CONVERSATIONS:
        results = yield [call("read", path=package)]
        readme = f"# Release {known.terms.get('release')}\n"
        tests = ""
        for name in re.findall(r"(\w+)\.py", results[0]):
            feature = FEATURES[name]
            readme += f"- {name} {feature.does}\n"
            tests += f"from {package}.{name} import {name}\nassert {name}({feature.inputs[1]!r}) is not None\n"
        yield [call("write", path="README.md", content=readme), call("write", path="check.py", content=tests)]
    return "It is written."


SOFTWARE = TaskFamily(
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
