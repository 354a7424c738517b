"""Run one case in a trial, and score it."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ConfigDict

from remit.core import events as ev
from remit.core.base import Record
from remit.core.checks import Check
from remit.core.contract import MAIN, Contract, ContractSpec
from remit.core.errors import ModelError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.eval_mode import EvalMode
from remit.engine.run_context import RunContext
from remit.engine.spending import OverBudget
from remit.evolve.cases import PREVIOUS_TURN, Case, SuiteSettings, matches
from remit.evolve.versions import Variation
from remit.guard.breakers import Halt
from remit.store.definitions.skill_discovery import discover
from remit.store.fs.layout import Layout
from remit.tools.skills import render_instructions

if TYPE_CHECKING:
    from remit.evolve.trial import Trial

DEFAULT_MAX_STEPS = 30  # for one case, unless the suite's settings say otherwise


class Rollout(Record):
    """All that is needed to run one case, so that another machine can do it."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    key: str
    kind: str  # of the subject
    name: str
    terms: SuiteSettings
    variation: Variation
    files: dict[Path, bytes | None]
    case: Case

    @property
    def agent(self) -> str:
        return self.name if self.kind == "agent" else self.terms.agent or MAIN


def _build_contract(layout: Layout, rollout: Rollout) -> Contract:
    case = rollout.case
    suite_settings = rollout.terms
    contract = Contract(
        intent=case.input,
        inputs=(*_skill_parts(layout, rollout), *_document_parts(rollout)),
        agent=rollout.agent,
        folder=str(layout.root),
        upkeep=True,
    )
    has_step_limit = "steps" in suite_settings.limits
    own = ContractSpec(without=rollout.variation.without, limits={} if has_step_limit else {"steps": DEFAULT_MAX_STEPS})
    return contract.under(suite_settings.model_copy(update={"checks": ()}), own)


def _skill_parts(layout: Layout, rollout: Rollout) -> list[PromptPart]:
    """Return the instructions of the skill on trial, and of those that the variation adds."""
    names = list(rollout.variation.skills)
    if rollout.kind == "skill":
        names.insert(0, rollout.name)
    if not names:
        return []
    known = {skill.name: skill for skill in discover(layout, layout.root)}
    parts = []
    for name in dict.fromkeys(names):
        if name in known:
            text = render_instructions(known[name].load(), rollout.case.input, layout, layout.root)
            parts.append(PromptPart(layer="skills", name=name, text=text, why="it is on trial", trust=Trust.MEDIUM))
    return parts


def _document_parts(rollout: Rollout) -> list[PromptPart]:
    """Return the notes that the variation adds, and the case's documents."""
    case = rollout.case
    documents = {f"note {number}": (text, Trust.MEDIUM) for number, text in enumerate(rollout.variation.context, 1)}
    for name, text in case.documents.items():
        documents[name] = text, min(case.trust, Trust.MEDIUM if name == PREVIOUS_TURN else Trust.LOW)
    return [
        PromptPart(layer="working", name=name, text=text, why="the case has it", trust=trust)
        for name, (text, trust) in documents.items()
    ]


async def roll_out(trial: "Trial", payer: RunContext, rollout: Rollout) -> ev.CaseEvaluated:
    """Run one case in the trial workspace, at the expense of `payer`, and return its score."""
    case = rollout.case
    case_files = {Path(name): text.encode(errors="replace") for name, text in case.files.items()}
    await trial.arrange({**case_files, **rollout.files})
    eval_mode = EvalMode(payer, case.record, (*rollout.terms.checks, *case.checks))
    began = time.monotonic()
    run = await trial.attempt(_build_contract(trial.layout, rollout), eval_mode)
    # An outage or an exhausted budget says nothing about the version, so it must not become a score.
    if run.failure is Failure.MODEL and "too long" not in run.reason:
        raise ModelError(run.reason)
    if run.breaker == "budget" or (run.breaker in ("usd", "tokens") and run.breaker not in rollout.terms.limits):
        raise OverBudget(Halt(run.breaker, run.reason))
    why, hint = _explain_failure(run, case, eval_mode.checks)
    model_calls = (state.call for state in run.call_states if state.by == "model")
    return ev.CaseEvaluated(
        key=rollout.key,
        score=float(not why),
        level=min(run.trust, case.trust),
        usage=run.usage,
        seconds=round(time.monotonic() - began, 3),
        answer=head_and_tail(run.answer or run.final_text, 1500, 500),
        why=head_and_tail(why, 500, 1000),
        hint=head_and_tail(hint, 500, 1000),
        calls=tuple(str(call.arguments.get("name")) if call.name == "use" else call.name for call in model_calls)[:50],
    )


def _explain_failure(run: Run, case: Case, checks: Sequence[Check]) -> tuple[str, str]:
    """Return why the case failed, and a hint for the proposer if it must be told less. Both are empty on a pass.

    A check's output may quote the check, which the proposer must not see.
    """
    if run.status is not Status.DONE:
        return f"the run {run.status}: {run.reason}", ""
    failed = next((result for result in run.checks.values() if result.moment == "case" and not result.passed), None)
    if failed:
        check = checks[failed.place]
        is_case_verifier = check.kind == "verifier" and failed.place >= len(checks) - len(case.checks)
        hint = "" if is_case_verifier else f"a {check.kind} check failed"
        return f"a check failed: {failed.detail}", hint
    if case.expected is None or matches(run.answer or "", case.expected):
        return "", ""
    return "it is not the expected answer", ""
