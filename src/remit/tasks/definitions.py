"""Read `tasks/`. Each folder in it is a pool, and its loose files are one more. Remit never rewrites a task's file."""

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
from remit.engine.contracts.validate import AUTO, validate_agent, validate_spec
from remit.store.definitions import agents, artifacts
from remit.store.formats import forms
from remit.store.fs.files import stamp
from remit.store.fs.layout import Layout

GOAL = "GOAL.md"
RESULTS = "results"
_NOT_TASKS = (GOAL, "README.md", "index.md")
# These keys only describe the file.
_IGNORED_KEYS = ("tags", "aliases", "created", "updated", "due", "round", "name", "description", "priority")


def _parse_task_names(value: Any) -> Any:
    names = value.split(",") if isinstance(value, str) else as_list(value)
    return [str(name).strip().removesuffix(".md") for name in names]


class TaskFrontMatter(ContractSpec):
    title: str = ""
    agent: str | None = None
    needs: Annotated[tuple[str, ...], BeforeValidator(_parse_task_names)] = ()
    status: Literal["open", "hold", "done"] = "open"  # as the owner has set it; the journal knows the rest


class PoolSettings(Record):
    """The front matter of a pool's `GOAL.md`."""

    id: Annotated[str, BeforeValidator(str)] = ""  # so that a later pool of the same name is not taken for this one
    folder: str | None = None  # the pool is worked on only from there
    per_round: Annotated[int, Field(gt=0)] | None = None
    rounds: Annotated[int, Field(gt=0)] | None = None


@dataclass(frozen=True)
class Task:
    name: str
    path: Path
    heading: TaskFrontMatter = field(default_factory=TaskFrontMatter)
    body: str = ""
    hash: str = ""
    problem: str | None = None  # why it cannot run

    @property
    def result(self) -> Path:
        """The file to which its result is written."""
        return self.path.parent / RESULTS / f"{self.name}.md"


@dataclass(frozen=True)
class Pool:
    name: str  # empty for the loose files
    place: Path  # its folder under tasks/
    goal: str
    terms: PoolSettings
    tasks: dict[str, Task]

    @property
    def key(self) -> str:
        """The name from which the ids of its runs are derived."""
        return self.terms.id or self.name


def find_cycle(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """Return the names along one circle of needs, with the first repeated at the end. Return none if there is none."""
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


class TaskCache:
    """Loads the pools. The owner may edit any task at any time, so a file is read again whenever it has changed."""

    def __init__(self, layout: Layout, folder: Path) -> None:
        self.root = layout.root / "tasks"
        self._layout = layout
        self._folder = folder
        self._cached: dict[Path, tuple[str, Task]] = {}  # each with its file's stamp

    def pools(self) -> list[Pool]:
        """Return every pool. A goal or a task that cannot be read is listed as a task with a `problem`."""
        subfolders = [path for path in sorted(self.root.glob("[!.]*/")) if path.name != RESULTS and path.is_dir()]
        pools = [self._load_pool(folder) for folder in (self.root, *subfolders)]
        return [pool for pool in pools if pool.tasks or pool.goal]

    def _load_pool(self, folder: Path) -> Pool:
        pool_name = "" if folder == self.root else folder.name
        try:
            goal, settings = self._load_goal(folder / GOAL)
        except UsageError as error:
            return Pool(
                pool_name, folder, "", PoolSettings(), {"GOAL": Task("GOAL", folder / GOAL, problem=str(error))}
            )
        paths = (path for path in sorted(folder.glob("[!.]*.md")) if path.name not in _NOT_TASKS)
        tasks = {task.name: task for task in self._load_tasks(paths)}
        for name, problem in _find_broken_needs(tasks):
            path = tasks[name].path
            tasks[name] = Task(name, path, problem=f"{forms.locate_key(path, 'needs')}: {problem}")
        return Pool(pool_name, folder, goal, settings, tasks)

    def _load_goal(self, path: Path) -> tuple[str, PoolSettings]:
        if not path.is_file():
            return "", PoolSettings()
        file = artifacts.load(self._layout, path, "goal")
        return file.body, forms.validate(PoolSettings, forms.require_front_matter(file), file.path)

    def _load_tasks(self, paths: Iterable[Path]) -> Iterator[Task]:
        for path in paths:
            try:
                file_stamp = stamp(path.stat())
            except OSError:  # deleted since it was listed
                continue
            if path not in self._cached or self._cached[path][0] != file_stamp:
                self._cached[path] = file_stamp, self.task(path)
            yield self._cached[path][1]

    def task(self, path: Path) -> Task:
        """Read and check one task. If it cannot be used, its `problem` says why."""
        try:
            file = artifacts.load(self._layout, path, "task")
            spec = forms.validate(TaskFrontMatter, _normalize_keys(forms.require_front_matter(file)), path)
        except UsageError as error:
            return Task(path.stem, path, problem=str(error))
        body = artifacts.without_comments(file.body) or spec.title
        try:
            self._validate(spec, body)
        except UsageError as error:
            return Task(path.stem, path, problem=f"{path}: {error}")
        return Task(path.stem, path, spec, body, file.hash)

    def _validate(self, spec: TaskFrontMatter, body: str) -> None:
        if not body:
            raise UsageError("The task does not say what to do. Write the request below the front matter.")
        if spec.inherit:
            raise UsageError("A task cannot inherit. With needs, it is handed another's result.")
        validate_spec(spec)
        if spec.agent is not None and spec.agent != AUTO:
            validate_agent(self._layout, self._folder, agents.load_named(self._layout, self._folder, spec.agent))


def _normalize_keys(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the ignored keys, and read `post` as `checks`."""
    return {"checks" if key == "post" else key: value for key, value in meta.items() if key not in _IGNORED_KEYS}


def _find_broken_needs(tasks: Mapping[str, Task]) -> list[tuple[str, str]]:
    """Return the name and the problem of each task whose needs are missing or circular."""
    needs = {name: task.heading.needs for name, task in tasks.items()}
    problems = []
    for name, needed_names in needs.items():
        for needed in needed_names:
            if needed not in tasks:
                problems.append((name, f'it needs "{needed}", and there is no such task.'))
    while cycle := find_cycle(needs):
        problems += [(name, f"its needs go round in a circle: {' > '.join(cycle)}.") for name in cycle[1:]]
        needs |= dict.fromkeys(cycle, ())
    return problems
