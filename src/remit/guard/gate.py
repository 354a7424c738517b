"""Decide whether a call may run. This is pure, so replay can decide again."""

from collections.abc import Sequence

from remit.core.artifact import Zone
from remit.core.policy import Action, Decision, Rule
from remit.core.tool import REMOTE, Effect
from remit.core.trust import Trust
from remit.guard import commands, disguises
from remit.guard.matching import allowed_by, applies, restricts

IN_DOUBT = "the same call was cut off earlier and may already have taken effect"


def decide(action: Action, rules: Sequence[Rule], trust: Trust) -> Decision:
    """First what nothing lifts; then deny beats ask beats allow; then the defaults."""
    rules = [rule for rule in rules if applies(rule, action)]
    parsed = commands.parse(action.command) if action.command is not None else None
    allowing = [rule for rule in rules if rule.verdict == "allow"]
    if forbidden := _forbidden(action, allowing, trust):
        return Decision(verdict="deny", reason=forbidden)
    for verdict in ("deny", "ask"):
        for rule in rules:
            if rule.verdict == verdict and restricts(rule, action, parsed):
                return Decision(verdict=rule.verdict, reason=_cited(rule, action))
        if action.hook and action.hook.verdict == verdict:
            return action.hook
    if action.in_doubt:
        return Decision(verdict="ask", reason=IN_DOUBT)
    if parsed and parsed.unclear and _may_slip_past(action, rules, parsed):
        return Decision(verdict="ask", reason=f"rules cannot judge this command because of {parsed.unclear}")
    if (need := _need(action, trust)) is None:
        return Decision(verdict="allow", reason=_harmless(action))
    counting = [rule for rule in allowing if trust >= rule.trust and (rule.by_hand or not action.lasting)]
    if used := allowed_by(counting, action, parsed):
        if action.planted and action.reach != "sandbox":
            return Decision(verdict="ask", reason=f"it could run {action.planted}, which a run below MEDIUM changed")
        return Decision(verdict="allow", reason=f"allowed by {', '.join(dict.fromkeys(rule.text for rule in used))}")
    if allowed_by(allowing, action, parsed) and not action.lasting:
        need = f"its allow rule does not cover a run that has read {trust.name} content"
    return Decision(verdict="ask", reason=need, always=_narrow_rule(action, parsed))


def _may_slip_past(action: Action, rules: Sequence[Rule], parsed: commands.Parsed) -> bool:
    """What is not understood could hide what an ask or deny rule is there to catch."""
    if any(rule.verdict == "allow" and rule.argument == action.command for rule in rules):
        return False
    confined = action.sandboxed and action.reach == "sandbox"
    return any(
        not confined or disguises.could_be(rule.argument or "*", action.command or "", parsed)
        for rule in rules
        if rule.verdict != "allow"
    )


def _forbidden(action: Action, allowing: Sequence[Rule], trust: Trust) -> str | None:
    if action.withheld:
        return action.withheld
    if action.zone is Zone.PRIVATE:
        return "it is one of the workspace's control files"
    if action.effect is Effect.WRITE and action.zone is Zone.CONTROL:
        return "it is a control file"
    if trust < action.needs:
        return f"the tool needs a run of {action.needs.name} trust, and this one is {trust.name}"
    return None if reaches_private(action, allowing) or not action.private else "it is a private or link-local address"


def reaches_private(action: Action, rules: Sequence[Rule]) -> bool:
    """Only a rule that names the host opens this machine or its network."""
    naming = [
        r
        for r in rules
        if r.verdict == "allow" and r.by_hand and (r.argument or "*").strip("*.") and applies(r, action)
    ]
    return bool(allowed_by(naming, action, None))


def _cited(rule: Rule, action: Action) -> str:
    failed = " (its condition could not be worked out)" * bool(rule.when and action.conditions.get(rule.when) is None)
    return f"the {rule.verdict} rule {rule.text} covers it{failed}" + (
        f": {rule.reason.rstrip('.')}" if rule.reason else ""
    )


def _need(action: Action, trust: Trust) -> str | None:
    """Why the action asks when no rule covers it."""
    if action.lasting:
        return f"it is {action.lasting}" + (", which cannot be taken back" * ("undo" not in action.lasting))
    match action.effect:
        case Effect.READ | Effect.WRITE if not action.inside:
            return "it is outside the workspace and the working folder"
        case Effect.COMMAND if not action.sandboxed:
            return "there is no sandbox here, so it would run unconfined"
        case Effect.COMMAND if action.reach != "sandbox":
            return "it would run outside the sandbox" if action.reach == "unconfined" else "it would have the network"
        case Effect.COMMAND if not action.undoable:
            return "the folder is too large for undo to cover what a command does"
        case Effect.FETCH if not (action.given or (action.known_host and trust >= Trust.MEDIUM)):
            return "you did not give this URL, and one can carry your data out"
        case Effect.ACT if trust < Trust.MEDIUM:
            return f"it has effects, and this run has read {trust.name} content"
        case Effect.OUTWARD if action.tool.startswith(REMOTE):
            return "it hands this to a remote agent"
        case Effect.OUTWARD:
            return "it is an MCP tool" if "/" in action.tool else "it reaches outside the workspace"
    return None


def _harmless(action: Action) -> str:
    if action.effect is Effect.WRITE and action.zone is Zone.STEERING:
        return "it steers later runs, so it becomes a patch for the owner"
    return "it runs in the sandbox" if action.effect is Effect.COMMAND else "it needs no approval"


def _narrow_rule(action: Action, parsed: commands.Parsed | None) -> str | None:
    """None where a rule could not be exact: it has no way to say a literal star."""
    if (
        action.lasting
        or action.planted
        or (parsed and parsed.unclear)
        or {"*", "?"} & {*(action.command or action.path or action.tool)}
    ):
        return None
    if action.path:
        return (
            f"{'read' if action.effect is Effect.READ else 'write'}({'/' * action.path.startswith('/')}{action.path})"
        )
    if action.host:
        return f"fetch(domain:{action.host})"
    if action.command:  # a rule allows a command outside the sandbox too, which is more than the others asked for
        return f"shell({action.command})" if action.reach == "unconfined" else None
    return action.tool
