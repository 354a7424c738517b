"""Stop a run that is going nowhere. The model has no say in this.

Order: hard caps, then exact repetition, then similarity. Similarity comes last and only among turns that
brought nothing new, because useful work is often repetitive too.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise

from remit.core.run import CallState, Run, Step

ROUNDS = 3
LONGEST_CYCLE = 5
SIMILAR = 0.8
_RECALLED_STEPS = 30


@dataclass(frozen=True)
class Halt:
    breaker: str
    reason: str


def check(run: Run) -> Halt | None:
    """Called before every model call."""
    return caps(run) or repetition(run, ROUNDS) or _stagnation(_recent(run))


def caps(run: Run) -> Halt | None:
    """Those on steps and time. Tokens and dollars are the ledger's."""
    limits = run.limits
    if len(run.steps) >= limits.steps:
        return Halt("steps", f"It reached its limit of {limits.steps:,} steps.")
    return out_of_time(run) if run.seconds >= limits.minutes * 60 else None


def out_of_time(run: Run) -> Halt:
    return Halt("minutes", f"It reached its limit of {run.limits.minutes:g} minutes.")


def _recent(run: Run) -> list[Step]:
    return run.steps[max(run.forgiven, len(run.steps) - _RECALLED_STEPS) :]


def _names(steps: Sequence[Step]) -> str:
    return ", ".join(dict.fromkeys(each.call.name for step in steps for each in step.attempts.values()))


def repetition(run: Run, rounds: int) -> Halt | None:
    """The same calls with the same results, or a short cycle of them, `rounds` times over."""
    steps = _recent(run)[-LONGEST_CYCLE * rounds :]
    marks = [sorted(each.mark for each in step.attempts.values()) for step in steps]
    for period in range(1, LONGEST_CYCLE + 1):
        if marks and marks[-1] and marks[-period * rounds :] == marks[-period:] * rounds and len(marks) >= period:
            what = "the same call" if period == 1 else f"the same cycle of {period} steps"
            names = _names(steps[-period:])
            return Halt("repetition", f"It repeated {what} ({names}) {rounds} times, with the same result.")
    return None


def _brings_nothing(step: Step, earlier: Sequence[Step]) -> bool:
    before = [each for old in earlier for each in old.attempts.values()]
    marks, results = {each.mark for each in before}, {each.result_mark for each in before}

    def acted(each: CallState) -> bool:
        # Creating three files prints the same nothing three times, and is progress.
        return bool(each.began and not each.began.repeatable and each.result and each.result.outcome == "ok")

    attempts = step.attempts.values()
    return bool(attempts) and all(a.mark in marks or (a.result_mark in results and not acted(a)) for a in attempts)


def _wording(step: Step) -> str:
    calls = [(call.name, call.unparsed or call.arguments) for call in step.reply.calls]
    return (step.reply.text[:400] + json.dumps(calls, sort_keys=True)[:400]).casefold()


def _stagnation(steps: Sequence[Step]) -> Halt | None:
    last = range(len(steps) - 1, len(steps) - 1 - ROUNDS, -1)
    if len(steps) <= ROUNDS or not all(_brings_nothing(steps[index], steps[:index]) for index in last):
        return None
    pairs = pairwise(map(_wording, steps[-ROUNDS:]))
    if all(SequenceMatcher(None, one, other, autojunk=False).ratio() >= SIMILAR for one, other in pairs):
        names = _names(steps[-ROUNDS:])
        return Halt("similarity", f"Its last {ROUNDS} turns ({names}) were nearly the same and brought nothing new.")
    return None
