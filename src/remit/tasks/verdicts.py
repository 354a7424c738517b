"""Say how a pool's goal stands as a whole, in the words that the terminal and the console show."""

from dataclasses import dataclass
from typing import Literal

from remit.core.events import Status
from remit.core.run import Run
from remit.tasks.definitions import Pool
from remit.teams.review import format_blocking_findings

GoalState = Literal["open", "running", "waiting", "failed", "blocks", "met"]


@dataclass(frozen=True)
class Verdict:
    pool: Pool
    state: GoalState
    text: str
    run: Run | None = None  # the review or plan that it rests on
    is_final: bool = False  # more work on the pool would change nothing


def build_verdict(pool: Pool, review: Run | None, plan: Run | None, *, is_last_round: bool) -> Verdict:
    """Judge a pool by the `review` of its work as it now is, and by the `plan` of its next round."""
    name = pool.name or "The pool"
    if plan and plan.status is not Status.DONE:
        return _describe_unfinished(pool, plan, f"{name}: the plan of the next round")
    if not review:
        return Verdict(pool, "open", f"{name}: its work has not been reviewed yet.")
    if review.status is not Status.DONE:
        return _describe_unfinished(pool, review, f"{name}: the review")
    if not review.value:
        return Verdict(pool, "open", f"{name}: the text of its review has been erased.", review)
    score = f" Score: {review.value['score']:g} of 10." if "score" in review.value else ""
    findings = format_blocking_findings(review.value)
    if findings:
        return Verdict(pool, "blocks", f"{name}: the review still blocks.{score}\n{findings}", review, is_last_round)
    return Verdict(pool, "met", f"{name}: the review has no blocking finding.{score}", review, is_final=True)


def _describe_unfinished(pool: Pool, run: Run, subject: str) -> Verdict:
    if run.status is Status.RUNNING:
        return Verdict(pool, "running", f"{subject} is under way.", run)
    if run.status is Status.WAITING:
        return Verdict(pool, "waiting", f"{subject} waits for your approval.", run)
    return Verdict(pool, "failed", f"{subject} failed. {run.reason}", run)
