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
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.eval_mode import EvalMode
from remit.engine.run_context import RunContext
from remit.engine.spending import OverBudget
from remit.evolve.cases import EARLIER, Case, SuiteSettings, matches
from remit.evolve.versions import Variation
from remit.guard.breakers import Halt
from remit.store.definitions.skill_discovery import discover
from remit.store.fs.layout import Layout
from remit.tools.skills import instructions

if TYPE_CHECKING:
    from remit.evolve.trial import Trial

MOST_STEPS = 30  # of one case, unless its terms say otherwise


class Rollout(Record):
    """All that it takes, so that another machine can do it."""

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


def _contract(layout: Layout, rollout: Rollout) -> Contract:
    case, terms, variation = rollout.case, rollout.terms, rollout.variation
    wanted = [rollout.name] * (rollout.kind == "skill") + list(variation.skills)
    known = {each.name: each for each in discover(layout, layout.root)} if wanted else {}
    texts = {
        name: instructions(known[name].load(), case.input, layout, layout.root) for name in wanted if name in known
    }
    pieces = [
        PromptPart(layer="skills", name=name, text=text, why="it is on trial", trust=Trust.MEDIUM)
        for name, text in texts.items()
    ]
    handed = {f"note {n}": (text, Trust.MEDIUM) for n, text in enumerate(variation.context, 1)}
    for name, text in case.documents.items():
        handed[name] = text, min(case.trust, Trust.MEDIUM if name == EARLIER else Trust.LOW)
    pieces += [
        PromptPart(layer="working", name=n, text=text, why="the case has it", trust=trust)
        for n, (text, trust) in handed.items()
    ]
    contract = Contract(
        intent=case.input,
        inputs=tuple(pieces),
        agent=rollout.agent,
        folder=str(layout.root),
        upkeep=True,
    )
    own = ContractSpec(without=variation.without, limits={} if "steps" in terms.limits else {"steps": MOST_STEPS})
    return contract.under(terms.model_copy(update={"checks": ()}), own)


async def roll_out(trial: "Trial", payer: RunContext, rollout: Rollout) -> ev.CaseEvaluated:
    case, files = rollout.case, rollout.files
    await trial.arrange({**{Path(name): text.encode(errors="replace") for name, text in case.files.items()}, **files})
    trying, began = EvalMode(payer, case.record, (*rollout.terms.checks, *case.checks)), time.monotonic()
    run = await trial.attempt(_contract(trial.layout, rollout), trying)
    # An outage or the end of the money says nothing about the version.
    if run.failure is Failure.MODEL and "too long" not in run.reason:
        raise ModelError(run.reason)
    if run.breaker == "budget" or (run.breaker in ("usd", "tokens") and run.breaker not in rollout.terms.limits):
        raise OverBudget(Halt(run.breaker, run.reason))
    (why, hint), made = (
        _why_not(run, case, trying.checks),
        (each.call for each in run.attempts if each.by == "model"),
    )
    return ev.CaseEvaluated(
        key=rollout.key,
        score=float(not why),
        level=min(run.trust, case.trust),
        usage=run.usage,
        seconds=round(time.monotonic() - began, 3),
        answer=ends(run.answer or run.last_words, 1500, 500),
        why=ends(why, 500, 1000),
        hint=ends(hint, 500, 1000),
        calls=tuple(str(each.arguments.get("name")) if each.name == "use" else each.name for each in made)[:50],
    )


def _why_not(run: Run, case: Case, checks: Sequence[Check]) -> tuple[str, str]:
    """For the owner, and if that differs for the proposer: a check's output may quote the check."""
    if run.status is not Status.DONE:
        return f"the run {run.status}: {run.reason}", ""
    if failed := next((each for each in run.checks.values() if each.moment == "case" and not each.passed), None):
        check = checks[failed.place]
        own_words = check.kind == "verifier" and failed.place >= len(checks) - len(case.checks)
        return f"a check failed: {failed.detail}", "" if own_words else f"a {check.kind} check failed"
    right = case.expected is None or matches(run.answer or "", case.expected)
    return "" if right else "it is not the expected answer", ""
