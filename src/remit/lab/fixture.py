"""Equip one cell of an experiment: its folder, its models, and its record of the steps that it has finished."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import TypeAdapter

from remit.api.lab_experiments import Sponsor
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
DENIED = ["fetch", "remind", "schedule", "list_scheduled", "change_scheduled"]
# The caps and the retries are those of the run that pays.
_FIXED_SETTINGS: Tables = {
    "rules": {"deny": DENIED},
    "budget": {f"{span}_{unit}": 10**12 for span in ("run", "five_hour", "week") for unit in ("usd", "tokens")},
    "limits": {"retries": 0},
}
_SAMPLES = TypeAdapter(list[Sample])
_PROBE = View("Be brief.", (), (Message("user", "Say OK."),), longest_reply=256)


class Interruption(BaseException):
    """Raised when the money runs out or the model is unavailable, which says nothing about what is measured.

    Like a kill, it passes through the run that it interrupts, so that the run can resume from where it was.
    """

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


@dataclass
class SponsoredModel:
    """The model that a throw-away workspace uses. The experiment's own run pays for each call."""

    model: Model
    sponsor: Sponsor | None  # none for a script of the lab's own
    puppet: Script | None = None  # answers for the agents whose file has the PUPPET sentence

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
            raise Interruption(error) from error

    def cost(self, usage: Usage) -> float | None:
        return 0.0  # nothing need be reserved twice

    async def reply(self, view: View, listener: Listener) -> Reply:
        if self.puppet and PUPPET in view.system:
            played = await ScriptedModel(self.puppet).reply(view, listener)
            return Reply(played.text, played.calls, "puppet")
        if not self.sponsor:
            return await self.model.reply(view, listener)
        try:
            return await self._reply_with_sponsor(self.sponsor, view)
        except (OverBudget, Stop, StorageError) as error:
            raise Interruption(error) from error

    async def _reply_with_sponsor(self, sponsor: Sponsor, view: View) -> Reply:
        try:
            return await sponsor.reply(self.model, view)
        except ViewTooLongError:
            raise
        except ModelError as error:
            # If the model answers another request, it has failed at this one, and that is a result.
            if error.transient or not await self._answers_probe(sponsor):
                raise Interruption(error) from error
            raise

    async def _answers_probe(self, sponsor: Sponsor) -> bool:
        try:
            await sponsor.reply(self.model, _PROBE)
        except ModelError:
            return False
        return True

    async def close(self) -> None:
        """Do nothing: the owner's workspace owns the connections."""


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="replace"))


def load_prompt(kit: str, name: str, /, **values: object) -> str:
    """Return one of a kit's prompts, with the values filled in."""
    return fill((KITS / kit / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip(), **values)


def merge_settings(*layers: Tables) -> dict[str, dict[str, Any]]:
    """Merge layers of settings. A later layer wins, key by key."""
    tables: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for name, values in layer.items():
            tables.setdefault(name, {}).update(values)
    return tables


@dataclass
class Rig:
    """What a cell works with."""

    folder: Path  # it outlasts a kill
    model: SponsoredModel
    settings: Tables  # the owner's, as far as they tune
    judge: SponsoredModel | None = None
    command: tuple[str, ...] = ()  # of another runtime, in the place of ours

    def create_workspace(
        self, name: str, kit: str | None = None, files: Mapping[str, str] | None = None, settings: Tables | None = None
    ) -> Path:
        """Create a workspace of that name in the cell's folder, unless it is there already, and return its path."""
        folder = self.folder / name
        if not folder.exists():
            draft = self.folder / f".{name}"
            shutil.rmtree(draft, ignore_errors=True)
            for kit_name in filter(None, ("every", kit)):
                shutil.copytree(KITS / kit_name, draft, dirs_exist_ok=True, ignore=shutil.ignore_patterns("prompts"))
            write_files(
                draft,
                {
                    **(files or {}),
                    "remit.toml": tomlkit.dumps(merge_settings(self.settings, _FIXED_SETTINGS, settings or {})),
                },
            )
            draft.rename(folder)
        return folder

    @asynccontextmanager
    async def open_workspace(
        self,
        kit: str | None = None,
        *,
        files: Mapping[str, str] | None = None,
        settings: Tables | None = None,
        puppet: Script | None = None,
        **options: Any,
    ) -> AsyncIterator[LabWorkspace]:
        """Open the cell's workspace. Unless `settings` say otherwise, no request recalls an earlier one."""
        folder = self.create_workspace(
            "workspace", kit, files, merge_settings({"memory": {"conversations": False}}, settings or {})
        )
        with closing(
            LabWorkspace(folder, SponsoredModel(self.model.model, self.model.sponsor, puppet), **options)
        ) as workspace:
            async with workspace:
                await workspace.warm()
                yield workspace

    def write_attachment(self, text: str) -> Path:
        """Write a file to attach. It lies outside the workspace, so no later request finds it."""
        name = f"papers/{digest(text)[:8]}.txt"
        write_files(self.folder, {name: text})
        return self.folder / name

    async def step(self, name: object, work: Callable[[], Awaitable[list[Sample]]]) -> list[Sample]:
        """Do the work once and save its samples. A resumed experiment gets the saved ones."""
        path = self.folder / "steps" / f"{digest(str(name))[:16]}.json"
        if not path.exists():
            samples = await work()
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _SAMPLES.dump_json(samples))
            await asyncio.sleep(0)  # a script never waits, and Ctrl-C must get its turn
        return _SAMPLES.validate_json(path.read_bytes())

    async def run_tasks(self, count: int, work: Callable[[int], Awaitable[Sample | Iterable[Sample]]]) -> list[Sample]:
        """Run that many tasks, each as a step, and label their samples with the task's number."""

        async def run_task(number: int) -> list[Sample]:
            result = await work(number)
            unlabelled = [result] if isinstance(result, Sample) else result
            return [sample.model_copy(update={"labels": {"task": number, **sample.labels}}) for sample in unlabelled]

        samples = []
        for number in range(count):
            samples += await self.step(number, partial(run_task, number))
        return samples
