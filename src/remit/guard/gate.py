"""Decide whether a call may run. `describe` looks at the disk; `decide` is pure, so replay can repeat it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from remit.core.artifact import Zone
from remit.core.policy import Action, Decision, Rule
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.guard import commands
from remit.guard.rules import covers_path, covers_tool, matches_command
from remit.store.layout import Layout, real

_PROTECTED = {
    Zone.PRIVATE: "it is one of the workspace's control files",
    Zone.CONTROL: "it is a control file",
    Zone.STEERING: "it steers later runs, so only the owner edits it",
}


def describe(tool: str, effect: Effect, arguments: Mapping[str, Any], layout: Layout, folder: Path) -> Action:
    if effect is Effect.COMMAND:
        return Action(tool=tool, effect=effect, command=arguments["command"])
    if effect not in (Effect.READ, Effect.WRITE):
        return Action(tool=tool, effect=effect)
    path = folder / os.path.expanduser(arguments["path"])
    return Action(
        tool=tool,
        effect=effect,
        path=real(path).as_posix(),
        written_path=Path(os.path.normpath(path)).as_posix(),
        zone=layout.zone(path, folder),
        inside=layout.holds(path, folder),
    )


def decide(action: Action, rules: Sequence[Rule], trust: Trust) -> Decision:
    """Zones first, which no rule lifts; then deny beats ask beats allow."""
    if action.zone is Zone.PRIVATE or (action.effect is Effect.WRITE and action.zone in _PROTECTED):
        return Decision(verdict="deny", reason=_PROTECTED[action.zone])
    rules = [rule for rule in rules if covers_tool(rule, action)]
    parsed = commands.parse(action.command) if action.command is not None else None
    for verdict in ("deny", "ask"):
        for rule in rules:
            if rule.verdict == verdict and _restricts(rule, action, parsed):
                return Decision(verdict=rule.verdict, reason=f"the {verdict} rule {rule.text} covers it")
    if action.in_doubt:
        return Decision(verdict="ask", reason="the same call was cut off earlier and may already have taken effect")
    need = _need(action, trust)
    if need is None:
        return Decision(verdict="allow", reason="it needs no approval")
    if parsed and parsed.unclear and any(rule.verdict != "allow" or rule.argument for rule in rules):
        exact = [rule for rule in rules if rule.verdict == "allow" and rule.argument == action.command]
        blanket = [rule for rule in rules if rule.verdict == "allow" and rule.argument in (None, "*")]
        if not exact and (not blanket or any(rule.verdict != "allow" for rule in rules)):
            return Decision(verdict="ask", reason=f"rules cannot judge this command because of {parsed.unclear}")
    allowing = [rule for rule in rules if rule.verdict == "allow"]
    if used := _allowed_by([rule for rule in allowing if trust >= rule.trust], action, parsed):
        return Decision(verdict="allow", reason=f"allowed by {', '.join(dict.fromkeys(rule.text for rule in used))}")
    if _allowed_by(allowing, action, parsed):
        need = f"its allow rule does not cover a run that has read {trust.name} content"
    return Decision(verdict="ask", reason=need)


def _need(action: Action, trust: Trust) -> str | None:
    """Why the action asks when no rule covers it."""
    match action.effect:
        case Effect.READ | Effect.WRITE if not action.inside:
            return "it is outside the workspace and the working folder"
        case Effect.COMMAND:
            return "commands ask unless a rule allows them"
        case Effect.ACT if trust < Trust.MEDIUM:
            return f"it has effects, and this run has read {trust.name} content"
        case Effect.OUTWARD:
            return "it reaches outside the workspace"
    return None


def _restricts(rule: Rule, action: Action, parsed: commands.Parsed | None) -> bool:
    if rule.argument is None:
        return True
    if parsed:
        lines = [action.command or "", *parsed.parts, *parsed.hidden]
        return any(matches_command(rule.argument, line) for line in lines)
    return covers_path(rule, action)


def _allowed_by(rules: Sequence[Rule], action: Action, parsed: commands.Parsed | None) -> list[Rule]:
    """The rules that together allow all of the action; none if any part is left over."""
    whole = [r for r in rules if r.argument is None or covers_path(r, action) or (parsed and r.argument == "*")]
    whole += [rule for rule in rules if parsed and rule.argument == action.command]
    if whole or not parsed or parsed.unclear:
        return whole[:1]
    used = [next((rule for rule in rules if matches_command(rule.argument or "", part)), None) for part in parsed.parts]
    return [rule for rule in used if rule] if all(used) else []
