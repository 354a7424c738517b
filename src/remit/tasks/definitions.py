"""Read `tasks/`. A folder in it is a pool, and so are its loose files. Remit never rewrites a task's file."""

import graphlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from remit.core.base import Record
from remit.core.checks import as_list
from remit.core.contract import ContractSpec
from remit.core.errors import UsageError
from remit.engine.contracts.validate import AUTO, vet, vet_clauses
from remit.store.definitions import agents, artifacts
from remit.store.formats import forms
from remit.store.fs.files import stamp
from remit.store.fs.layout import Layout

GOAL, RESULTS = "GOAL.md", "results"
_ONLY_DESCRIBE = ("tags", "aliases", "created", "updated", "due", "round", "name", "description", "priority")


def _names(value: Any) -> Any:
    listed = value.split(",") if isinstance(value, str) else as_list(value)
    return [str(each).strip().removesuffix(".md") for each in listed]


class TaskFrontMatter(ContractSpec):
    title: str = ""
    agent: str | None = None
    needs: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    status: Literal["open", "hold", "done"] = "open"  # the owner's word; the journal knows the rest


class PoolSettings(Record):
    """A goal's front matter."""

    id: Annotated[str, BeforeValidator(str)] = ""  # so that a later pool of the same name is not taken for this one
    folder: str | None = None  # it is worked on only from there
    per_round: Annotated[int, Field(gt=0)] | None = None
    rounds: Annotated[int, Field(gt=0)] | None = None


@dataclass(frozen=True)
class Task:
    name: str
    path: Path
    heading: TaskFrontMatter = field(default_factory=TaskFrontMatter)
    body: str = ""
    hash: str = ""
    problem: str | None = None

    @property
    def result(self) -> Path:
        return self.path.parent / RESULTS / f"{self.name}.md"


@dataclass(frozen=True)
class Pool:
    name: str  # empty for the loose files
    place: Path
    goal: str
    terms: PoolSettings
    tasks: dict[str, Task]

    @property
    def key(self) -> str:
        return self.terms.id or self.name


def cycle_in(needs: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


class TaskCache:
    """Reads a file again only when it has changed, since the owner may edit any at any time."""

    def __init__(self, layout: Layout, folder: Path) -> None:
        self._layout, self._folder = layout, folder
        self._read: dict[Path, tuple[str, Task]] = {}
        self.top = layout.root / "tasks"

    def pools(self) -> list[Pool]:
        """A goal or a task that cannot be read is listed as a task with a `problem`."""
        places = [each for each in sorted(self.top.glob("[!.]*/")) if each.name != RESULTS and each.is_dir()]
        return [pool for place in (self.top, *places) if (pool := self._pool(place)).tasks or pool.goal]

    def _pool(self, place: Path) -> Pool:
        title = "" if place == self.top else place.name
        try:
            goal = artifacts.load(self._layout, place / GOAL, "goal") if (place / GOAL).is_file() else None
            terms = forms.filled(PoolSettings, forms.sound(goal), goal.path) if goal else PoolSettings()
        except UsageError as error:
            return Pool(title, place, "", PoolSettings(), {"GOAL": Task("GOAL", place / GOAL, problem=str(error))})
        paths = (path for path in sorted(place.glob("[!.]*.md")) if path.name not in (GOAL, "README.md", "index.md"))
        tasks = {task.name: task for task in self._tasks(paths)}
        for name, problem in _tangles(tasks):
            tasks[name] = Task(name, tasks[name].path, problem=f"{forms.place(tasks[name].path, 'needs')}: {problem}")
        return Pool(title, place, goal.body if goal else "", terms, tasks)

    def _tasks(self, paths: Iterable[Path]) -> Iterator[Task]:
        for path in paths:
            try:
                mark = stamp(path.stat())
            except OSError:  # deleted since it was listed
                continue
            if self._read.get(path, ("",))[0] != mark:
                self._read[path] = mark, self.task(path)
            yield self._read[path][1]

    def task(self, path: Path) -> Task:
        try:
            file = artifacts.load(self._layout, path, "task")
            meta = {
                "checks" if key == "post" else key: each
                for key, each in forms.sound(file).items()
                if key not in _ONLY_DESCRIBE
            }
            heading = forms.filled(TaskFrontMatter, meta, path)
        except UsageError as error:
            return Task(path.stem, path, problem=str(error))
        try:
            if not (body := artifacts.without_comments(file.body) or heading.title):
                raise UsageError("It does not say what to do.")
            if heading.inherit:
                raise UsageError("A task cannot inherit. With needs, it is handed another's result.")
            vet_clauses(heading)
            if heading.agent not in (None, AUTO):
                vet(self._layout, self._folder, agents.named(self._layout, self._folder, heading.agent or ""))
        except UsageError as error:
            return Task(path.stem, path, problem=f"{path}: {error}")
        return Task(path.stem, path, heading, body, file.hash)


def _tangles(tasks: Mapping[str, Task]) -> list[tuple[str, str]]:
    needs = {name: task.heading.needs for name, task in tasks.items()}
    found = [
        (name, f'it needs "{each}", and there is no such task.')
        for name in needs
        for each in needs[name]
        if each not in tasks
    ]
    while cycle := cycle_in(needs):
        found += [(name, f"its needs go round in a circle: {' > '.join(cycle)}.") for name in cycle[1:]]
        needs |= dict.fromkeys(cycle, ())
    return found
