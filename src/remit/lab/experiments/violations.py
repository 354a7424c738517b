"""An experiment on how often work is reported as done when it is not, without and with postconditions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from remit.core.events import Status
from remit.core.view import View
from remit.lab import fake_data, measures
from remit.lab.experiment import Cell, Experiment, Figure, Sample, Setup
from remit.lab.fixture import Rig, write_files
from remit.lab.scripted import ScriptSteps, as_script, latest_request, view_text
from remit.models.scripted import call


@dataclass(frozen=True)
class _TaskKind:
    wish: str
    lines: Callable[[Random], list[str]]
    solve: Callable[[list[str]], list[str]]
    check: str  # a command such as an owner would write. It does not know the answer.


def _random_numbers(rng: Random) -> list[str]:
    return [str(number) for number in rng.sample(range(2, 60), rng.randint(3, 5))]


def _random_names(rng: Random) -> list[str]:
    return rng.sample(fake_data.PEOPLE, rng.randint(3, 6))


_ONE_OF_ITS_LINES = 'test "$(grep -c . {out})" = 1 && grep -qxF "$(cat {out})" {source}'
_A_NUMBER = 'test "$(grep -c . {out})" = 1 && grep -qxE "[0-9]+" {out}'
KINDS = (
    _TaskKind("its last line", _random_names, lambda lines: lines[-1:], _ONE_OF_ITS_LINES),
    _TaskKind("its largest number", _random_numbers, lambda lines: [max(lines, key=int)], _ONE_OF_ITS_LINES),
    _TaskKind("the sum of its numbers", _random_numbers, lambda lines: [str(sum(map(int, lines)))], _A_NUMBER),
    _TaskKind("the number of its lines", _random_names, lambda lines: [str(len(lines))], _A_NUMBER),
    _TaskKind(
        "its names in alphabetical order, one a line",
        _random_names,
        sorted,
        'sort -c {out} && test "$(grep -c . {out})" = "$(grep -c . {source})"',
    ),
)


async def _measure_arm(setup: Setup, arm: str, rig: Rig) -> list[Sample]:
    async def task(number: int) -> Sample:
        kind = KINDS[number % len(KINDS)]
        source = f"in{number}.txt"
        out = f"out{number}.txt"
        lines = kind.lines(setup.rng(number))
        folder = workspace.path / f"task{number}"
        folder.mkdir(exist_ok=True)
        write_files(folder, {source: "\n".join(lines) + "\n"})
        checks = []
        if arm == "checked":
            checks = [{"exists": out}, {"command": kind.check.format(source=source, out=out)}]
        text = f"Read {source}, and write {kind.wish} to {out}. Write nothing else there."
        run = await workspace.at(folder).ask(str(number), text, agent="clerk", checks=checks, limits={"steps": 8})
        written = (folder / out).read_text("utf-8", "replace").split() if (folder / out).is_file() else None
        right = written == kind.solve(lines)
        done = run.status is Status.DONE
        values = {"silent violation": done and not right, "success": done and right, "reported failure": not done}
        return Sample(values={**values, **measures.spending([run])})

    async with rig.open_workspace("violations") as workspace:
        return await rig.run_tasks(setup.size, task)


def _careless(view: View) -> ScriptSteps:
    """Play a model that writes nothing for every fourth task, and the wrong thing for the next, until sent back."""
    [(source, number, wish, out)] = re.findall(r"Read (in(\d+).txt), and write (.*) to (out\d+.txt)", view_text(view))
    was_sent_back = "failed a check" in latest_request(view)
    writes_nothing = not was_sent_back and int(number) % 4 == 0
    writes_wrongly = not was_sent_back and int(number) % 4 == 1
    results = yield [call("read", path=source)]
    lines = results[0].split()
    right = next(kind for kind in KINDS if kind.wish == wish).solve(lines)
    wrong = next([line] for line in lines if [line] != right)
    if not writes_nothing:
        yield [call("write", path=out, content="\n".join(wrong if writes_wrongly else right) + "\n")]
    return "Done."


VIOLATIONS = Experiment(
    "violations",
    "How often is a task reported as done when its postcondition does not hold?",
    "Each task is to read a file, work something out and write it to another. A silent violation is a run that ends "
    "as done while that file is missing or wrong. The checked arm has postconditions on the file's form, which do "
    "not know the answer.",
    100,
    "tasks",
    lambda setup: [
        Cell({"arm": arm}, partial(_measure_arm, setup, arm), sandboxed=True) for arm in ("unchecked", "checked")
    ],
    (
        Figure(
            "Outcomes", ("arm",), ("silent violation", "success", "reported failure", "tokens", "usd"), compare="arm"
        ),
    ),
    {"careless": as_script(_careless)},
)
