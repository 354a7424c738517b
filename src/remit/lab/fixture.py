"""One cell's equipment: its folder, its models, and its memory of the steps that it has finished."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import TypeAdapter

from remit.api.experiments import Sponsor
from remit.core.base import digest
from remit.core.errors import ModelError, StorageError, ViewTooLongError
from remit.core.model import Model, Reply, Usage, is_suggestible
from remit.core.updates import Listener
from remit.core.view import Message, View
from remit.engine.spending import OverBudget
from remit.engine.stop import Stop
from remit.lab.experiment import Sample
from remit.lab.workspace import LabWorkspace
from remit.models.scripted import Script, ScriptedModel
from remit.store.definitions.artifacts import fill
from remit.store.fs.files import write_atomically

KITS = Path(__file__).parent / "kits"
PUPPET = "A script plays this part."  # in an agent's file
Tables = Mapping[str, Mapping[str, Any]]
DENIED = ["fetch", "remind", "schedule"]
# The caps and the retries are those of the run that pays.
_FIXED: Tables = {
    "rules": {"deny": DENIED},
    "budget": {f"{span}_{unit}": 10**12 for span in ("run", "five_hour", "week") for unit in ("usd", "tokens")},
    "limits": {"retries": 0},
}
_SAMPLES = TypeAdapter(list[Sample])
_PROBE = View("Be brief.", (), (Message("user", "Say OK."),), longest_reply=256)


class Cut(BaseException):
    """The money has run out or the model is away, which says nothing about what is being measured.

    Like a kill it passes through the run that it interrupts, so that one goes on later from where it was.
    """

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


@dataclass
class Subject:
    """A model as a throw-away workspace meets it: each call is paid for by the experiment's run."""

    model: Model
    sponsor: Sponsor | None  # none for a script of the lab's own
    puppet: Script | None = None

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def suggestible(self) -> bool:
        return is_suggestible(self.model)

    async def window(self, listener: Listener) -> int:
        try:
            return await self.model.window(self.sponsor.context.listener if self.sponsor else listener)
        except ModelError as error:
            raise Cut(error) from error

    def cost(self, usage: Usage) -> float | None:
        return 0.0  # nothing need be reserved twice

    async def reply(self, view: View, listener: Listener) -> Reply:
        if self.puppet and PUPPET in view.system:
            played = await ScriptedModel(self.puppet).reply(view, listener)
            return Reply(played.text, played.calls, "puppet")
        if not self.sponsor:
            return await self.model.reply(view, listener)
        try:
            return await self._paid(self.sponsor, view)
        except (OverBudget, Stop, StorageError) as error:
            raise Cut(error) from error

    async def _paid(self, sponsor: Sponsor, view: View) -> Reply:
        try:
            return await sponsor.reply(self.model, view)
        except ViewTooLongError:
            raise
        except ModelError as error:
            try:  # a model that answers another request has failed at this one, and that is a result
                if error.transient:
                    raise error
                await sponsor.reply(self.model, _PROBE)
            except ModelError:
                raise Cut(error) from error
            raise

    async def close(self) -> None:
        """The owner's workspace has the connections."""


def put(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="replace"))


def wording(kit: str, name: str, /, **values: object) -> str:
    return fill((KITS / kit / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip(), **values)


def merged(*layers: Tables) -> dict[str, dict[str, Any]]:
    """A later layer wins, key by key."""
    names = dict.fromkeys(name for layer in layers for name in layer)
    return {name: {key: value for layer in layers for key, value in layer.get(name, {}).items()} for name in names}


@dataclass
class Rig:
    place: Path  # it outlasts a kill
    model: Subject
    settings: Tables  # the owner's, as far as they tune
    judge: Subject | None = None
    command: tuple[str, ...] = ()  # of another runtime, in the place of ours

    def furnish(
        self, room: str, kit: str | None = None, files: Mapping[str, str] | None = None, settings: Tables | None = None
    ) -> Path:
        """A workspace in the cell's place. One that is there already stays as it is."""
        if not (folder := self.place / room).exists():
            shutil.rmtree(draft := self.place / f".{room}", ignore_errors=True)
            for name in filter(None, ("every", kit)):
                shutil.copytree(KITS / name, draft, dirs_exist_ok=True, ignore=shutil.ignore_patterns("prompts"))
            put(draft, {**(files or {}), "remit.toml": tomlkit.dumps(merged(self.settings, _FIXED, settings or {}))})
            draft.rename(folder)
        return folder

    @asynccontextmanager
    async def arena(
        self,
        kit: str | None = None,
        *,
        files: Mapping[str, str] | None = None,
        settings: Tables | None = None,
        puppet: Script | None = None,
        **options: Any,
    ) -> AsyncIterator[LabWorkspace]:
        """Unless `settings` say otherwise, no request is reminded of an earlier one."""
        folder = self.furnish("workspace", kit, files, merged({"memory": {"conversations": False}}, settings or {}))
        with closing(LabWorkspace(folder, Subject(self.model.model, self.model.sponsor, puppet), **options)) as arena:
            async with arena:
                await arena.warm()
                yield arena

    def paper(self, text: str) -> Path:
        """A local file to attach. It lies outside the workspace, so no later request finds it."""
        put(self.place, {(name := f"papers/{digest(text)[:8]}.txt"): text})
        return self.place / name

    async def step(self, name: object, work: Callable[[], Awaitable[list[Sample]]]) -> list[Sample]:
        """Once, however often the experiment is resumed."""
        if not (path := self.place / "steps" / f"{digest(str(name))[:16]}.json").exists():
            samples = await work()
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _SAMPLES.dump_json(samples))
            await asyncio.sleep(0)  # a script never waits, and Ctrl-C must get its turn
        return _SAMPLES.validate_json(path.read_bytes())

    async def each(self, count: int, work: Callable[[int], Awaitable[Sample | Iterable[Sample]]]) -> list[Sample]:
        """A step for each task, whose number is among its samples' labels."""
        samples = []
        for number in range(count):

            async def labelled(number: int = number) -> list[Sample]:
                found = await work(number)
                listed = [found] if isinstance(found, Sample) else found
                return [each.model_copy(update={"labels": {"task": number, **each.labels}}) for each in listed]

            samples += await self.step(number, labelled)
        return samples
