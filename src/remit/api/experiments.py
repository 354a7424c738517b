"""The run that an experiment is: it pays for every model call under one cap, and keeps what has been measured."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from remit.api.evolution import paying_limits
from remit.api.options import Options
from remit.core import events as ev
from remit.core.contract import Contract
from remit.core.errors import UsageError
from remit.core.model import Model, Reply
from remit.core.run import Run
from remit.core.updates import ignore
from remit.core.view import View
from remit.engine.run_context import RunContext
from remit.engine.spending import OverBudget, paid_reply
from remit.guard.breakers import Halt
from remit.models.scripted import no_model
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.config.settings import Settings

Samples = tuple[dict[str, Any], ...]


@dataclass(frozen=True)
class Sponsor:
    context: RunContext

    async def reply(self, model: Model, view: View) -> Reply:
        """Raises OverBudget, ModelError, or Stop if the run has been revoked."""
        self.context.granted()
        reply = await paid_reply(self.context, model, view, ignore)
        self.context.recorder.record(ev.SideCallMade(purpose="lab", model=reply.model, usage=reply.usage))
        if reply.rationed:
            raise OverBudget(Halt("usd", "What is left under the cap was too little for a whole reply."))
        return reply

    def keep(self, key: str, samples: Samples) -> None:
        self.context.recorder.record(ev.Measured(key=key, samples=samples), durable=True)


class Experiments:
    def __init__(self, runtime: Runner, terms: Callable[[Options], RunOptions]) -> None:
        self._runtime, self._terms = runtime, terms

    @property
    def settings(self) -> Settings:
        return self._runtime.settings

    def model(self, choice: str | Model | None) -> Model:
        """With its retries and its price. Of a tier's list only the first, so that no other answers in its name."""
        roster, settings = self._runtime.model_registry, self.settings
        first = roster.choose(choice, settings)
        return roster.choose(first.name, settings) if isinstance(choice, str | None) else first

    def measured(self, run: str) -> dict[str, Samples]:
        """By key. What has been erased since counts as not measured."""
        kept = (event.payload for event in self._runtime.journal.events(run))
        return {each.key: each.samples for each in kept if isinstance(each, ev.Measured) and each.samples is not None}

    async def conduct(
        self, name: str, same: Sequence[object], work: Callable[[Sponsor], Awaitable[None]], **options: Unpack[Options]
    ) -> Run:
        """Until it is done, asking for the `same` goes on with one run."""
        (runtime := self._runtime).owner_only()
        runtime.recover()
        terms, folder = self._terms(options), str(runtime.layout.root)
        contract = Contract(intent=f"The experiment {name}", folder=folder, upkeep=True, chore=f"remit lab run {name}")
        run_id = runtime.records.unfinished_or_new("lab", name, *same)
        usual = {} if runtime.records.exists(run_id) else paying_limits(runtime.settings)
        paying = replace(terms, limits=usual | dict(terms.limits), model=no_model())
        if not (run := await runtime.once(run_id, lambda: contract, paying, lambda context: work(Sponsor(context)))):
            raise UsageError(f"Another process is running {name} with the same options.")
        return run
