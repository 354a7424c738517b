"""Learn from recent runs while the owner is away: evolve at most one file, and draft at most one new skill."""

from collections.abc import Mapping
from typing import Any

from remit.context.escaping import quote_in_prompt
from remit.core import events as ev
from remit.core.errors import ToolError
from remit.core.json_output import as_text, json_in
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.file_change_stores import Stores
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.spending import OverBudget
from remit.evolve import cases
from remit.evolve.candidates import Experience
from remit.evolve.evolution import Evolution, EvolveOptions
from remit.evolve.trial import OpenTrial
from remit.guard.schemas import find_mismatch
from remit.store.definitions.artifacts import prompt
from remit.tasks import planner
from remit.triggers.host import TriggerHost


async def improve(
    host: TriggerHost, stores: Stores, opener: OpenTrial, context: RunContext, inputs: Mapping[str, Any]
) -> None:
    """Report patches that made things worse, draft a skill for recurring work, and evolve the best candidate."""
    life = Experience.of(context)
    reports = []

    def report(key: str, text: str) -> None:
        host.tell(f"improve {key}", text, context.run.id, context.run.trust)
        reports.append(text)

    for regression in life.regressions():
        report(regression.patch, str(regression))
    try:
        similar_runs = next(life.skill_candidates(), None)
        if similar_runs:
            patch = await _propose_skill(context, similar_runs)
            if patch:
                count = len(similar_runs)
                report(patch, f"Work of one kind has come up {count} times. Patch {patch} has a skill for it.")
        subject = next((candidate.subject for candidate in life.nominations() if not candidate.obstacle), None)
        if subject:
            result = await Evolution(context, stores, cases.load(subject), EvolveOptions(), opener).run()
            report(context.run.id, f"{subject.name}: {result.summary}")
    except OverBudget:
        report(f"{context.now:%G-%V}", "Improving stopped at its budget. Raise that, or run `remit evolve` yourself.")
    context.recorder.record(ev.Concluded(text="\n".join(reports) or "Nothing is to be improved now."))


async def _propose_skill(context: RunContext, runs: list[Run]) -> str | None:
    """Have the model draft a skill from similar runs. Return the patch's id, or None if the draft is unusable."""
    question = [
        *(_quote_run(context, run) for run in runs[-planner.RECURRING :]),
        prompt(context.layout, "draft-skill"),
        f"Answer with JSON that fits this schema: {as_text(planner.SKILL)}",
    ]
    reply = await consult(context, "drafter", "\n\n".join(question), schema=planner.SKILL)
    try:
        draft = json_in(reply)
        if find_mismatch(planner.SKILL, draft):
            return None
        target, content = planner.skill_file(context.layout, draft)
        if target.exists():
            return None
        return context.patches.propose_all(
            context.recorder,
            {target: (None, content)},
            min(Trust.HIGH, *(run.trust for run in runs)),
            f"Work of this kind came up in {len(runs)} runs.",
            evidence=[f"run {run.id}" for run in runs],
        )
    except (ValueError, ToolError):
        return None


def _quote_run(context: RunContext, run: Run) -> str:
    calls = [f"{state.call.name} {as_text(state.call.arguments)[:300]}" for state in run.call_states[:20]]
    text = "\n".join([f"Request: {run.contract.intent[:1000]}", *calls, f"Answer: {run.final_text[:600]}"])
    return quote_in_prompt(context.layout, "document", f"run {run.id}", text)
