"""Whether a rule covers an action. In doubt, one that restricts does and one that allows does not."""

import re
from collections.abc import Sequence
from functools import lru_cache

from remit.core.policy import Action, Rule
from remit.core.tool import Effect
from remit.guard.commands import Parsed


@lru_cache(maxsize=1024)
def path_pattern(pattern: str, any_case: bool) -> re.Pattern[str]:
    """Matches the path, and everything below it."""
    wild = {"/**": "(/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(/\*\*(?=/|$)|\*\*|\*|\?)", pattern.rstrip("/"))
    below = "" if pattern.endswith("*") and not any_case else "(/.*)?"
    return re.compile("".join(wild.get(p) or re.escape(p) for p in parts) + below, re.S | (re.I if any_case else 0))


def like(pattern: str, text: str, ending: str = "") -> bool:
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))) + ending, text, re.S) is not None


def matches_command(pattern: str, line: str) -> bool:
    """`*` is any text; a final ` *` or `:*` is any further words, or none."""
    stem, open_ended = re.subn(r"[ :]\*$", "", " ".join(pattern.split()))
    stem = re.sub(r"""(?<!\S)(["'])(.*?)\1(?!\S)""", r"\2", stem)  # a command's words are compared unquoted
    return like(stem, line, "( .*)?" if open_ended else "")


def names_tool(rule: Rule, action: Action) -> bool:
    if action.effect is Effect.WRITE:
        # What may not be read may not be edited either: a failed edit tells what the file holds.
        return rule.tool in ("write", "edit", "*") or (rule.tool == "read" and rule.verdict == "deny")
    return like(rule.tool, action.tool)


def applies(rule: Rule, action: Action) -> bool:
    """Whether it is about this tool, and its condition holds."""
    held = action.conditions.get(rule.when) if rule.when else True
    return names_tool(rule, action) and (rule.verdict != "allow" if held is None else held)


def _covers(rule: Rule, action: Action) -> bool:
    if rule.argument is None:
        return True
    if action.path:
        # A link cannot widen an allow rule, and neither a link nor a change of case gets round the others.
        strict = rule.verdict != "allow"
        paths = [path for path in (action.path, action.written_path if strict else None) if path]
        return any(path_pattern(pattern, strict).fullmatch(path) for pattern in rule.paths for path in paths)
    if action.host:
        return like(rule.argument, action.host)
    name, _, pattern = rule.argument.partition(":")
    return name in action.arguments and like(pattern, str(action.arguments[name]))


def restricts(rule: Rule, action: Action, parsed: Parsed | None) -> bool:
    if parsed and rule.argument is not None:
        lines = [action.command or "", *parsed.parts, *parsed.hidden]
        return any(matches_command(rule.argument, line) for line in lines)
    return _covers(rule, action)


def allowed_by(rules: Sequence[Rule], action: Action, parsed: Parsed | None) -> list[Rule]:
    """The rules that together allow all of the action; none if any part is left over."""
    if not parsed:
        return [rule for rule in rules if _covers(rule, action)][:1]
    whole = [rule for rule in rules if rule.argument in (None, "*", action.command)]
    if whole or parsed.unclear:
        return whole[:1]
    used = [next((rule for rule in rules if matches_command(rule.argument or "", part)), None) for part in parsed.parts]
    return [rule for rule in used if rule] if all(used) else []
