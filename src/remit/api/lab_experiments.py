"""Run an experiment as one run, which pays for every model call under one cap and stores the measurements."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from remit.api.run_options import Options
from remit.api.skill_evolution import paying_limits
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
    """What an experiment uses to call models and store results on its run's account."""

    context: RunContext

    async def reply(self, model: Model, view: View) -> Reply:
        """Call a model. Raises OverBudget, ModelError, or Stop if the run has been revoked."""
        self.context.current_grant()
        reply = await paid_reply(self.context, model, view, ignore)
        self.context.recorder.record(ev.SideCallMade(purpose="lab", model=reply.model, usage=reply.usage))
        if reply.rationed:
            raise OverBudget(Halt("usd", "What is left under the cap was too little for a whole reply."))
        return reply

    def keep(self, key: str, samples: Samples) -> None:
        self.context.recorder.record(ev.Measured(key=key, samples=samples), durable=True)


class Experiments:
    def __init__(self, runtime: Runner, make_run_options: Callable[[Options], RunOptions]) -> None:
        self._runtime = runtime
        self._run_options = make_run_options

    @property
    def settings(self) -> Settings:
        return self._runtime.settings

    def model(self, choice: str | Model | None) -> Model:
        """Return a model with its retries and its price, but no fallbacks, so that no other answers in its name."""
        registry = self._runtime.model_registry
        settings = self.settings
        first = registry.choose(choice, settings)
        return registry.choose(first.name, settings) if isinstance(choice, str | None) else first

    def measured(self, run: str) -> dict[str, Samples]:
        """Return a run's samples by key. Any that were erased since count as not measured."""
        payloads = (event.payload for event in self._runtime.journal.events(run))
        return {
            payload.key: payload.samples
            for payload in payloads
            if isinstance(payload, ev.Measured) and payload.samples is not None
        }

    async def conduct(
        self, name: str, same: Sequence[object], work: Callable[[Sponsor], Awaitable[None]], **options: Unpack[Options]
    ) -> Run:
        """Run an experiment. Until it is done, a call with the same `name` and `same` resumes one run."""
        runtime = self._runtime
        runtime.owner_only()
        runtime.recover()
        run_options = self._run_options(options)
        folder = str(runtime.layout.root)
        contract = Contract(intent=f"The experiment {name}", folder=folder, upkeep=True, chore=f"remit lab run {name}")
        run_id = runtime.records.unfinished_or_new("lab", name, *same)
        default_limits = {} if runtime.records.exists(run_id) else paying_limits(runtime.settings)
        paying = replace(run_options, limits=default_limits | dict(run_options.limits), model=no_model())
        run = await runtime.start_or_resume(run_id, lambda: contract, paying, lambda context: work(Sponsor(context)))
        if not run:
            raise UsageError(f"Another process is running {name} with the same options.")
        return run
