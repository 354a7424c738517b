"""Tell the model why a call did not run, and how it can go on."""

from pathlib import Path

from remit.core import events as ev
from remit.core import registry
from remit.core.artifact import Zone
from remit.core.feature import SERVERS, describe_step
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
        return _where_to_change_settings(action)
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


def _where_to_change_settings(action: Action) -> str:
    """Name the set-up step for the tables that the call would have written, or else every step."""
    name = Path(action.path or "").name
    if name == "mcp.json":
        return f"Tell them how to connect a server: {SERVERS.how_to_set_up}."
    if name != "remit.toml":
        return "If a setting must change, tell the owner which."
    features = [feature for feature in registry.features() if feature.step]
    meant = [feature for feature in features if feature.table and f"[{feature.table}" in str(action.arguments)]
    if meant:
        advice = " ".join(f"For {feature.name}: {feature.how_to_set_up}." for feature in meant)
    else:
        steps = ", ".join(str(feature.step) for feature in features)
        advice = f"To change a setting: {describe_step('STEP')}. The steps: {steps}."
    return f"{advice} For any other setting, find it in the manual and tell them. Never ask for a key or password."
