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
_RECENT_STEPS = 30


@dataclass(frozen=True)
class Halt:
    """Which breaker stopped a run, and why."""

    breaker: str
    reason: str


def check_breakers(run: Run) -> Halt | None:
    """Return why the run must stop, if it must. This is called before every model call."""
    return check_limits(run) or check_repetition(run, ROUNDS) or _check_stagnation(_recent_steps(run))


def check_limits(run: Run) -> Halt | None:
    """Check the limits on steps and time. The ledger enforces those on tokens and dollars."""
    limits = run.limits
    if len(run.steps) >= limits.steps:
        return Halt("steps", f"It reached its limit of {limits.steps:,} steps.")
    if run.seconds >= limits.minutes * 60:
        return time_limit_halt(run)
    return None


def time_limit_halt(run: Run) -> Halt:
    return Halt("minutes", f"It reached its limit of {run.limits.minutes:g} minutes.")


def _recent_steps(run: Run) -> list[Step]:
    return run.steps[max(run.steps_before_resume, len(run.steps) - _RECENT_STEPS) :]


def _tool_names(steps: Sequence[Step]) -> str:
    return ", ".join(dict.fromkeys(state.call.name for step in steps for state in step.call_states.values()))


def check_repetition(run: Run, rounds: int) -> Halt | None:
    """Detect the same calls with the same results, or a short cycle of them, `rounds` times over."""
    steps = _recent_steps(run)[-LONGEST_CYCLE * rounds :]
    marks = [sorted(state.mark for state in step.call_states.values()) for step in steps]
    if not marks or not marks[-1]:
        return None
    for period in range(1, LONGEST_CYCLE + 1):
        if len(marks) >= period and marks[-period * rounds :] == marks[-period:] * rounds:
            what = "the same call" if period == 1 else f"the same cycle of {period} steps"
            names = _tool_names(steps[-period:])
            return Halt("repetition", f"It repeated {what} ({names}) {rounds} times, with the same result.")
    return None


def _had_effect(state: CallState) -> bool:
    return bool(state.began and not state.began.repeatable and state.result and state.result.outcome == "ok")


def _brings_nothing(step: Step, earlier: Sequence[Step]) -> bool:
    """Whether each call of the step repeats an earlier call, or only gets an earlier result again."""
    earlier_calls = [state for earlier_step in earlier for state in earlier_step.call_states.values()]
    marks = {state.mark for state in earlier_calls}
    results = {state.result_fingerprint for state in earlier_calls}

    def is_repeat(state: CallState) -> bool:
        # Creating three files prints the same nothing three times, and is progress.
        return state.mark in marks or (state.result_fingerprint in results and not _had_effect(state))

    return bool(step.call_states) and all(map(is_repeat, step.call_states.values()))


def _step_text(step: Step) -> str:
    calls = [(call.name, call.unparsed or call.arguments) for call in step.reply.calls]
    return (step.reply.text[:400] + json.dumps(calls, sort_keys=True)[:400]).casefold()


def _check_stagnation(steps: Sequence[Step]) -> Halt | None:
    """Detect that the last few steps were worded nearly alike and brought nothing new."""
    last_indexes = range(len(steps) - 1, len(steps) - 1 - ROUNDS, -1)
    if len(steps) <= ROUNDS or not all(_brings_nothing(steps[index], steps[:index]) for index in last_indexes):
        return None
    pairs = pairwise(map(_step_text, steps[-ROUNDS:]))
    if all(SequenceMatcher(None, one, other, autojunk=False).ratio() >= SIMILAR for one, other in pairs):
        names = _tool_names(steps[-ROUNDS:])
        return Halt("similarity", f"Its last {ROUNDS} turns ({names}) were nearly the same and brought nothing new.")
    return None
