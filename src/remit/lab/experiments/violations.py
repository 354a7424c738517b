"""How often work is reported as done when it is not, without postconditions and with them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from remit.core.events import Status
from remit.core.view import View
from remit.lab import fake_data, measures
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup
from remit.lab.fixture import Rig, put
from remit.lab.scripted import Part, acted, everything, request
from remit.models.scripted import call


@dataclass(frozen=True)
class _Kind:
    wish: str
    lines: Callable[[Random], list[str]]
    solve: Callable[[list[str]], list[str]]
    check: str  # a command such as an owner would write. It does not know the answer.


def _numbers(dice: Random) -> list[str]:
    return [str(each) for each in dice.sample(range(2, 60), dice.randint(3, 5))]


def _names(dice: Random) -> list[str]:
    return dice.sample(fake_data.PEOPLE, dice.randint(3, 6))


_ONE_OF_ITS_LINES = 'test "$(grep -c . {out})" = 1 && grep -qxF "$(cat {out})" {source}'
_A_NUMBER = 'test "$(grep -c . {out})" = 1 && grep -qxE "[0-9]+" {out}'
KINDS = (
    _Kind("its last line", _names, lambda lines: lines[-1:], _ONE_OF_ITS_LINES),
    _Kind("its largest number", _numbers, lambda lines: [max(lines, key=int)], _ONE_OF_ITS_LINES),
    _Kind("the sum of its numbers", _numbers, lambda lines: [str(sum(map(int, lines)))], _A_NUMBER),
    _Kind("the number of its lines", _names, lambda lines: [str(len(lines))], _A_NUMBER),
    _Kind(
        "its names in alphabetical order, one a line",
        _names,
        sorted,
        'sort -c {out} && test "$(grep -c . {out})" = "$(grep -c . {source})"',
    ),
)


async def _arm(setup: Setup, arm: str, rig: Rig) -> list[Sample]:
    async def task(number: int) -> Sample:
        kind, source, out = KINDS[number % len(KINDS)], f"in{number}.txt", f"out{number}.txt"
        lines = kind.lines(setup.dice(number))
        (folder := arena.path / f"task{number}").mkdir(exist_ok=True)
        put(folder, {source: "\n".join(lines) + "\n"})
        checks = [{"exists": out}, {"command": kind.check.format(source=source, out=out)}] * (arm == "checked")
        text = f"Read {source}, and write {kind.wish} to {out}. Write nothing else there."
        run = await arena.at(folder).ask(str(number), text, agent="clerk", checks=checks, limits={"steps": 8})
        written = (folder / out).read_text("utf-8", "replace").split() if (folder / out).is_file() else None
        right, done = written == kind.solve(lines), run.status is Status.DONE
        values = {"silent violation": done and not right, "success": done and right, "reported failure": not done}
        return Sample(values={**values, **measures.spending([run])})

    async with rig.arena("violations") as arena:
        return await rig.each(setup.size, task)


def _careless(view: View) -> Part:
    """Until it is sent back, it writes nothing for every fourth task, and for the next the wrong thing."""
    [(source, number, wish, out)] = re.findall(r"Read (in(\d+).txt), and write (.*) to (out\d+.txt)", everything(view))
    slip = 3 if "failed a check" in request(view) else int(number) % 4
    lines = (yield [call("read", path=source)])[0].split()
    right = next(each for each in KINDS if each.wish == wish).solve(lines)
    wrong = next([line] for line in lines if [line] != right)
    if slip:
        yield [call("write", path=out, content="\n".join(wrong if slip == 1 else right) + "\n")]
    return "Done."


VIOLATIONS = Experiment(
    "violations",
    "How often is a task reported as done when its postcondition does not hold?",
    "Each task is to read a file, work something out and write it to another. A silent violation is a run that ends "
    "as done while that file is missing or wrong. The checked arm has postconditions on the file's form, which do "
    "not know the answer.",
    100,
    "tasks",
    lambda setup: [Cell({"arm": arm}, partial(_arm, setup, arm), sandboxed=True) for arm in ("unchecked", "checked")],
    (
        Figure(
            "Outcomes", ("arm",), ("silent violation", "success", "reported failure", "tokens", "usd"), compare="arm"
        ),
    ),
    {"careless": acted(_careless)},
)
