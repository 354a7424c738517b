"""Decide whether a call may run. This is pure, so replay can decide again."""

from collections.abc import Sequence

from remit.core.artifact import Zone
from remit.core.policy import DOWNLOAD, REACHES, SECRETS, Action, Decision, Offer, Rule
from remit.core.tool import REMOTE, Effect
from remit.core.trust import Trust
from remit.guard import disguised_commands, shell_parser
from remit.guard.offers import offers_for
from remit.guard.rule_matching import allowed_by, applies, restricts

IN_DOUBT = "the same call was cut off earlier and may already have taken effect"


def decide(action: Action, rules: Sequence[Rule], trust: Trust) -> Decision:
    """First what nothing lifts; then deny beats ask beats allow; then the defaults."""
    rules = [rule for rule in rules if applies(rule, action)]
    parsed = shell_parser.parse(action.command) if action.command is not None else None
    allowing = [rule for rule in rules if rule.verdict == "allow" and rule.tool != SECRETS]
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
    decision = _by_allow_rules(action, allowing, parsed, trust)
    if parsed and _asks_for_secrets(action) and not gives_secrets(action, rules, trust):
        return _ask_for_secrets(action, parsed, decision)
    return decision


def _asks_for_secrets(action: Action) -> bool:
    return bool(action.arguments.get("secrets")) and action.reach != "unconfined"


def gives_secrets(action: Action, rules: Sequence[Rule], trust: Trust) -> bool:
    """Whether the owner's rules give this command the real values of secret files. Deny and ask beat allow."""
    asking = action.model_copy(update={"arguments": {**action.arguments, "secrets": True}})
    about = [rule for rule in rules if rule.tool == SECRETS and applies(rule, asking)]
    if not about or action.planted:
        return False
    parsed = shell_parser.parse(action.command or "")
    if any(rule.verdict != "allow" and restricts(rule, action, parsed) for rule in about):
        return False
    giving = [rule for rule in about if rule.verdict == "allow" and trust >= rule.trust]
    counting = [rule for rule in giving if REACHES.index(action.reach) <= REACHES.index(rule.reach)]
    return bool(allowed_by(counting, action, parsed))


def _ask_for_secrets(action: Action, parsed: shell_parser.ParsedCommand, otherwise: Decision) -> Decision:
    """One question covers the secrets and whatever else the command needs."""
    reason = "it would see the real values in your secret files"
    for_shell = offers_for(action.model_copy(update={"reach": "unconfined"}), parsed, ())  # these match exactly
    offers = tuple(Offer(rule=SECRETS + offer.rule.removeprefix("shell"), reach=action.reach) for offer in for_shell)
    if otherwise.verdict == "ask":
        reason += f", and {otherwise.reason}"
        offers = offers + otherwise.rules if offers and otherwise.rules else ()
    return Decision(verdict="ask", reason=reason, always=", ".join(map(str, offers)) or None, rules=offers)


def _by_allow_rules(
    action: Action, allowing: Sequence[Rule], parsed: shell_parser.ParsedCommand | None, trust: Trust
) -> Decision:
    need = _need(action, trust)
    if need is None:
        return Decision(verdict="allow", reason=_harmless(action))
    allowing = [rule for rule in allowing if not parsed or REACHES.index(action.reach) <= REACHES.index(rule.reach)]
    counting = [rule for rule in allowing if _counts(rule, action, trust)]
    if used := allowed_by(counting, action, parsed):
        if action.planted and action.reach != "sandbox":
            return Decision(verdict="ask", reason=f"it could run {action.planted}, which a run below MEDIUM changed")
        return Decision(verdict="allow", reason=f"allowed by {', '.join(dict.fromkeys(rule.text for rule in used))}")
    if allowed_by(allowing, action, parsed) and not action.lasting:
        need = f"its allow rule does not cover a run that has read {trust.name} content"
    offers = offers_for(action, parsed, counting)
    return Decision(verdict="ask", reason=need, always=", ".join(map(str, offers)) or None, rules=offers)


def _counts(rule: Rule, action: Action, trust: Trust) -> bool:
    """Whether an allow rule holds for this run.

    A download taints the run, so a rule on downloads holds at any trust.
    """
    return (trust >= rule.trust or rule.tool == DOWNLOAD) and (rule.by_hand or not action.lasting)


def _may_slip_past(action: Action, rules: Sequence[Rule], parsed: shell_parser.ParsedCommand) -> bool:
    """What is not understood could hide what an ask or deny rule is there to catch."""
    if any(rule.verdict == "allow" and rule.argument == action.command for rule in rules):
        return False
    confined = action.contained or (action.sandboxed and action.reach == "sandbox")
    return any(
        not confined or disguised_commands.could_be(rule.argument or "*", action.command or "", parsed)
        for rule in rules
        if rule.verdict != "allow"
    )


def _forbidden(action: Action, allowing: Sequence[Rule], trust: Trust) -> str | None:
    if action.withheld:
        return action.withheld
    if action.zone is Zone.PRIVATE:
        return "it is one of the workspace's control files (its settings and journal), which only the owner opens"
    if action.effect is Effect.WRITE and action.zone is Zone.CONTROL:
        return "it is a control file (a part of a git repository itself, or an agent's settings)"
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
    if action.contained and action.effect in (Effect.COMMAND, Effect.READ, Effect.WRITE):
        return None
    if action.lasting:
        reason = f"it is {action.lasting}"
        if "undo" not in action.lasting:
            reason += ", which cannot be taken back"
        if action.sandboxed and action.reach == "unconfined":
            reason += ", and it would run outside the sandbox"
        return reason
    match action.effect:
        case Effect.READ | Effect.WRITE if not action.inside:
            return "it is outside the workspace and the working folder"
        case Effect.COMMAND if not action.sandboxed:
            return "there is no sandbox here, so it would run unconfined"
        case Effect.COMMAND if action.reach != "sandbox":
            return "it would run outside the sandbox" if action.reach == "unconfined" else "it would have the network"
        case Effect.COMMAND if not action.undoable:
            return "the folder is too large, or the disk too full, for undo to cover what a command does"
        case Effect.FETCH if action.tool == DOWNLOAD:
            is_open = action.given or action.known_host
            return None if is_open else f"{action.host} is not one of your package registries"
        case Effect.FETCH if action.quoted and not action.given:
            return None if action.known_host else "this link came from outside, and leads to a site that is new here"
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
    if action.contained:
        return "the container is the sandbox"
    return "it runs in the sandbox" if action.effect is Effect.COMMAND else "it needs no approval"
