"""Tell the model why a call did not run, and how it can go on."""

from remit.core import events as ev
from remit.core.artifact import Zone
from remit.core.policy import DOWNLOAD, Action, Decision
from remit.core.tool import Effect

CUT_OFF = "This call was cut off. Some or all of it may have taken effect."
REJECTED = "The owner said no."
PLANNING = "plan mode is on, in which you only read"


def for_denial(action: Action, decision: Decision) -> str:
    """Word the result of a call that the gate denied."""
    return f"Refused: {decision.reason.rstrip('.')}. {_what_to_do_next(action, decision)}".rstrip()


def for_rejection(answer: ev.ApprovalAnswered) -> str:
    """Word the result of a call that the owner rejected."""
    if answer.note:
        return f"{REJECTED} They said: {answer.note}"
    return f"{REJECTED} Do not reach for it another way: go on without it, or ask what they would like."


def _what_to_do_next(action: Action, decision: Decision) -> str:
    if action.withheld == PLANNING:
        return "Reply with your plan. The owner turns the mode off when they agree."
    if action.withheld:
        return "Do what you can without it, and say what is left."
    if action.zone is Zone.PRIVATE:
        return "If a setting must change, tell the owner which."
    if action.zone is Zone.CONTROL and action.effect is Effect.WRITE:
        return (
            "Use git commands for a repository, such as `git config`. For anything else, tell the owner what to change."
        )
    if action.private and action.tool != DOWNLOAD:
        return (
            "For a server that you started, use curl in the shell. Any other needs a rule of the owner's for its host."
        )
    if decision == action.hook:
        return "That is the owner's own check. Change the call as it says, or tell them."
    return "That is the owner's choice, so do not work around it. Go on without it, and say so in your answer."
