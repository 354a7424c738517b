"""Decide whether a call may run. This is pure, so replay can decide again.

The reasons are journalled and compared on replay, so their wording must not change.
"""

from collections.abc import Sequence

from remit.core.artifact import Zone
from remit.core.policy import DOWNLOAD, REACHES, SECRETS, Action, Decision, Offer, Rule
from remit.core.tool import REMOTE_TOOL_PREFIX, Effect
from remit.core.trust import Trust
from remit.guard import disguised_commands, shell_parser
from remit.guard.irreversible import is_beyond_undo
from remit.guard.offers import offers_for
from remit.guard.rule_matching import allowed_by, applies, restricts

IN_DOUBT = "the same call was cut off earlier and may already have taken effect"


def decide(action: Action, rules: Sequence[Rule], trust: Trust) -> Decision:
    """Return whether the action is allowed, is denied, or needs the owner's approval.

    First come the bans that no rule lifts. Then deny beats ask, and ask beats allow. The defaults come last.
    """
    rules = [rule for rule in rules if applies(rule, action)]
    parsed = shell_parser.parse(action.command) if action.command is not None else None
    allow_rules = [rule for rule in rules if rule.verdict == "allow" and rule.tool != SECRETS]
    ban = _why_forbidden(action, allow_rules, trust)
    if ban:
        return Decision(verdict="deny", reason=ban)
    for verdict in ("deny", "ask"):
        for rule in rules:
            if rule.verdict == verdict and restricts(rule, action, parsed):
                return Decision(verdict=rule.verdict, reason=_cite_rule(rule, action))
        if action.hook and action.hook.verdict == verdict:
            return action.hook
    if action.in_doubt:
        return Decision(verdict="ask", reason=IN_DOUBT)
    if parsed and parsed.unclear and _may_slip_past(action, rules, parsed):
        return Decision(verdict="ask", reason=f"rules cannot judge this command because of {parsed.unclear}")
    decision = _decide_by_allow_rules(action, allow_rules, parsed, trust)
    if parsed and _asks_for_secrets(action) and not gives_secrets(action, rules, trust):
        return _ask_for_secrets(action, parsed, decision)
    return decision


def _asks_for_secrets(action: Action) -> bool:
    return bool(action.arguments.get("secrets")) and action.reach != "unconfined"


def gives_secrets(action: Action, rules: Sequence[Rule], trust: Trust) -> bool:
    """Whether the owner's rules give this command the real values of secret files. Deny and ask beat allow."""
    with_secrets = action.model_copy(update={"arguments": {**action.arguments, "secrets": True}})
    secret_rules = [rule for rule in rules if rule.tool == SECRETS and applies(rule, with_secrets)]
    if not secret_rules or action.planted:
        return False
    parsed = shell_parser.parse(action.command or "")
    if any(rule.verdict != "allow" and restricts(rule, action, parsed) for rule in secret_rules):
        return False
    allow_rules = [rule for rule in secret_rules if rule.verdict == "allow" and trust >= rule.trust]
    effective = [rule for rule in allow_rules if _covers_reach(rule, action)]
    return bool(allowed_by(effective, action, parsed))


def _covers_reach(rule: Rule, action: Action) -> bool:
    """Whether the rule lets a command reach as far as this one would: the sandbox, the network, or everything."""
    return REACHES.index(action.reach) <= REACHES.index(rule.reach)


def _ask_for_secrets(action: Action, parsed: shell_parser.ParsedCommand, otherwise: Decision) -> Decision:
    """Ask one question that covers both the secrets and whatever else the command needs."""
    reason = "it would see the real values in your secret files"
    shell_offers = offers_for(action.model_copy(update={"reach": "unconfined"}), parsed, ())  # these match exactly
    offers = tuple(Offer(rule=SECRETS + offer.rule.removeprefix("shell"), reach=action.reach) for offer in shell_offers)
    if otherwise.verdict == "ask":
        reason += f", and {otherwise.reason}"
        offers = offers + otherwise.rules if offers and otherwise.rules else ()
    return _ask_with_offers(reason, offers)


def _ask_with_offers(reason: str, offers: tuple[Offer, ...]) -> Decision:
    """Ask the owner, and offer the rules that answering "always" would save."""
    return Decision(verdict="ask", reason=reason, always=", ".join(map(str, offers)) or None, rules=offers)


def _decide_by_allow_rules(
    action: Action, allow_rules: Sequence[Rule], parsed: shell_parser.ParsedCommand | None, trust: Trust
) -> Decision:
    """Decide on an action that no deny or ask rule covers."""
    reason = _why_approval_is_needed(action, trust)
    if reason is None:
        return Decision(verdict="allow", reason=_why_harmless(action))
    if parsed:
        allow_rules = [rule for rule in allow_rules if _covers_reach(rule, action)]
    effective = [rule for rule in allow_rules if _is_effective(rule, action, trust)]
    used = allowed_by(effective, action, parsed)
    if used:
        if action.planted and action.reach != "sandbox":
            return Decision(verdict="ask", reason=f"it could run {action.planted}, which a run below MEDIUM changed")
        return Decision(verdict="allow", reason=f"allowed by {', '.join(dict.fromkeys(rule.text for rule in used))}")
    if allowed_by(allow_rules, action, parsed) and not action.lasting:
        reason = f"its allow rule does not cover a run that has read {trust.name} content"
    return _ask_with_offers(reason, offers_for(action, parsed, effective))


def _is_effective(rule: Rule, action: Action, trust: Trust) -> bool:
    """Whether an allow rule holds for this run.

    A download taints the run, so a rule on downloads holds at any trust.
    """
    return (trust >= rule.trust or rule.tool == DOWNLOAD) and (rule.by_hand or not action.lasting)


def _may_slip_past(action: Action, rules: Sequence[Rule], parsed: shell_parser.ParsedCommand) -> bool:
    """Whether the part of a command that is not understood could hide what an ask or deny rule is there to catch."""
    if any(rule.verdict == "allow" and rule.argument == action.command for rule in rules):
        return False
    confined = action.contained or (action.sandboxed and action.reach == "sandbox")
    return any(
        not confined or disguised_commands.could_be(rule.argument or "*", action.command or "", parsed)
        for rule in rules
        if rule.verdict != "allow"
    )


def _why_forbidden(action: Action, allow_rules: Sequence[Rule], trust: Trust) -> str | None:
    """Return why the action is denied before any deny or ask rule is looked at, or None."""
    if action.withheld:
        return action.withheld
    if action.zone is Zone.PRIVATE:
        return "it is one of the workspace's control files (its settings and journal), which only the owner opens"
    if action.effect is Effect.WRITE and action.zone is Zone.CONTROL:
        return "it is a control file (a part of a git repository itself, or an agent's settings)"
    if trust < action.needs:
        return f"the tool needs a run of {action.needs.name} trust, and this one is {trust.name}"
    if action.private and not _may_reach_private(action, allow_rules):
        return "it is a private or link-local address"
    return None


def _may_reach_private(action: Action, rules: Sequence[Rule]) -> bool:
    """Whether a rule opens this private host. Only a handwritten rule that names the host can."""

    def names_a_host(rule: Rule) -> bool:
        return bool((rule.argument or "*").strip("*."))

    allow_rules = [rule for rule in rules if rule.verdict == "allow" and rule.by_hand]
    naming = [rule for rule in allow_rules if names_a_host(rule) and applies(rule, action)]
    return bool(allowed_by(naming, action, None))


def _cite_rule(rule: Rule, action: Action) -> str:
    reason = f"the {rule.verdict} rule {rule.text} covers it"
    if rule.when and action.conditions.get(rule.when) is None:
        reason += " (its condition could not be worked out)"
    if rule.reason:
        reason += f": {rule.reason.rstrip('.')}"
    return reason


def _why_approval_is_needed(action: Action, trust: Trust) -> str | None:
    """Return why the action needs approval when no rule covers it, or None if it needs none."""
    if action.contained and action.effect in (Effect.COMMAND, Effect.READ, Effect.WRITE):
        return None
    if action.lasting:
        reason = f"it is {action.lasting}"
        if not is_beyond_undo(action.lasting):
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
        case Effect.OUTWARD if action.tool.startswith(REMOTE_TOOL_PREFIX):
            return "it hands this to a remote agent"
        case Effect.OUTWARD:
            return "it is an MCP tool" if "/" in action.tool else "it reaches outside the workspace"
    return None


def _why_harmless(action: Action) -> str:
    if action.effect is Effect.WRITE and action.zone is Zone.STEERING:
        return "it steers later runs, so it becomes a patch for the owner"
    if action.contained:
        return "the container is the sandbox"
    return "it runs in the sandbox" if action.effect is Effect.COMMAND else "it needs no approval"
