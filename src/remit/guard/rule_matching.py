"""Whether a rule covers an action. In doubt, one that restricts does and one that allows does not."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from urllib.parse import urlsplit

from remit.core.policy import DOWNLOAD, SECRETS, Action, Rule
from remit.core.tool import Effect
from remit.guard.shell_parser import INNER_SPACE, ParsedCommand


@lru_cache(maxsize=1024)
def path_pattern(pattern: str, any_case: bool) -> re.Pattern[str]:
    """Matches the path, and everything below it.

    A wildcard that another follows keeps the first place that fits. To try the others would take for ever.
    """
    first, *rest = re.split(r"(/\*\*(?=/|$)|\*\*)", pattern.rstrip("/"))
    wilds, pieces = ["", *rest[::2]], [first, *rest[1::2]]
    expression = ""
    for wild, piece, following in zip_longest(wilds, pieces, wilds[1:]):
        runs = [re.escape(each).replace(r"\?", "[^/]") for each in piece.split("*")]
        step = {"": "", "**": ".*?", "/**": "(?:/.*?)??"}[wild] + _starred(runs, "[^/]")
        expression += f"(?>{step}{'(?![^/])' * (following == '/**')})" if following else step
    below = "" if pattern.endswith("*") and not any_case else "(/.*)?"
    return re.compile(expression + below, re.S | (re.I if any_case else 0))


def _starred(runs: Sequence[str], each: str) -> str:
    """The expressions, with any number of `each` between them."""
    first, *rest = runs
    return first + "".join([*(f"(?>{each}*?{run})" for run in rest[:-1]), *(f"{each}*?{run}" for run in rest[-1:])])


@lru_cache(maxsize=1024)
def _text_pattern(pattern: str, ending: str) -> re.Pattern[str]:
    return re.compile(_starred(list(map(re.escape, pattern.split("*"))), ".") + ending, re.S)


def like(pattern: str, text: str, ending: str = "") -> bool:
    return _text_pattern(pattern, ending).fullmatch(text) is not None


def matches_command(pattern: str, line: str) -> bool:
    """`*` is any text; a final ` *` or `:*` is any further words, or none."""
    stem, open_ended = re.subn(r"[ :]\*$", "", " ".join(pattern.split()))
    return like(_unquoted(stem), line, "( .*)?" if open_ended else "")


@lru_cache(maxsize=1024)
def _unquoted(pattern: str) -> str:
    """As a command's words are compared."""
    return re.sub(
        r"""(?<!\S)(["'])((?:(?!\1).)*)\1(?!\S)|\\( )""",
        lambda found: (found[3] or found[2]).replace(" ", INNER_SPACE),
        pattern,
    )


def names_tool(rule: Rule, action: Action) -> bool:
    if rule.tool == SECRETS:
        return action.effect is Effect.COMMAND and (rule.verdict == "allow" or bool(action.arguments.get("secrets")))
    if action.effect is Effect.WRITE:
        # What may not be read may not be edited either: a failed edit tells what the file holds.
        return rule.tool in ("write", "edit", "*") or (rule.tool == "read" and rule.verdict == "deny")
    if action.effect is Effect.READ and rule.tool == "read":
        return True
    if action.tool == DOWNLOAD and rule.tool == "fetch":
        # A rule about a host binds commands too. One about the whole tool can only shut, and spares the registries.
        return rule.argument is not None or (rule.verdict != "allow" and not action.given)
    return like(rule.tool, action.tool) or (action.effect is Effect.FETCH and rule.tool == "fetch")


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
        any_port = action.tool == DOWNLOAD and (rule.verdict != "allow" or rule.tool == "fetch")
        bare_host = urlsplit(f"//{action.host}").hostname or "" if any_port else action.host
        return like(rule.argument, action.host) or like(rule.argument, bare_host)
    name, _, pattern = rule.argument.partition(":")
    return name in action.arguments and like(pattern, str(action.arguments[name]))


def restricts(rule: Rule, action: Action, parsed: ParsedCommand | None) -> bool:
    if parsed and rule.argument is not None:
        lines = [action.command or "", *parsed.parts, *parsed.hidden]
        return any(matches_command(rule.argument, line) for line in lines)
    return _covers(rule, action)


def allowed_by(rules: Sequence[Rule], action: Action, parsed: ParsedCommand | None) -> list[Rule]:
    """The rules that together allow all of the action; none if any part is left over."""
    if not parsed:
        return [rule for rule in rules if _covers(rule, action)][:1]
    whole = [rule for rule in rules if rule.argument in (None, "*", action.command)]
    if whole or parsed.unclear:
        return whole[:1]
    used = [next((rule for rule in rules if matches_command(rule.argument or "", part)), None) for part in parsed.parts]
    return [rule for rule in used if rule] if all(used) else []
