"""Learn from life while the owner is away: one evolution and one new skill at most."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from remit.context.escaping import quoted
from remit.core import events as ev
from remit.core.errors import ToolError
from remit.core.json_output import as_text, json_in
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.engine.spending import OverBudget
from remit.engine.stores import Stores
from remit.evolve import cases
from remit.evolve.candidates import Life
from remit.evolve.evolution import Evolution, Wishes
from remit.evolve.trial import Opener
from remit.guard.schemas import mismatch
from remit.store.definitions.artifacts import prompt
from remit.tasks import planner
from remit.triggers.host import Host


async def improve(host: Host, stores: Stores, opener: Opener, context: RunContext, given: Mapping[str, Any]) -> None:
    life, said = Life.of(context), []

    def tell(key: str, text: str) -> None:
        host.tell(f"improve {key}", text, context.run.id)
        said.append(text)

    for fall in life.falls():
        tell(fall.patch, str(fall))
    try:
        if (runs := next(life.procedures(), None)) and (patch := await _skill_from(context, runs)):
            tell(patch, f"Work of one kind has come up {len(runs)} times. Patch {patch} has a skill for it.")
        if chosen := next((each.subject for each in life.nominations() if not each.hindrance), None):
            done = await Evolution(context, stores, cases.load(chosen), Wishes(), opener).run()
            tell(context.run.id, f"{chosen.name}: {done.summary}")
    except OverBudget:
        tell(f"{context.now:%G-%V}", "Improving stopped at its budget. Raise that, or run `remit evolve` yourself.")
    context.recorder.record(ev.Concluded(text="\n".join(said) or "Nothing is to be improved now."))


async def _skill_from(context: RunContext, runs: list[Run]) -> str | None:
    def told(run: Run) -> str:
        calls = (f"{each.call.name} {as_text(each.call.arguments)[:300]}" for each in run.attempts[:20])
        text = "\n".join([f"Request: {run.contract.intent[:1000]}", *calls, f"Answer: {run.last_words[:600]}"])
        return quoted(context.layout, "document", f"run {run.id}", text)

    form = f"Answer with JSON that fits this schema: {as_text(planner.SKILL)}"
    question = [*map(told, runs[-planner.RECURRING :]), prompt(context.layout, "draft-skill"), form]
    reply = await consult(context, "drafter", "\n\n".join(question), schema=planner.SKILL)
    with suppress(ValueError, ToolError):
        if not mismatch(planner.SKILL, value := json_in(reply)):
            target, content = planner.skill_file(context.layout, value)
            if not target.exists():
                return context.patches.propose_all(
                    context.recorder,
                    {target: (None, content)},
                    min(Trust.HIGH, *(run.trust for run in runs)),
                    f"Work of this kind came up in {len(runs)} runs.",
                    evidence=[f"run {run.id}" for run in runs],
                )
    return None
