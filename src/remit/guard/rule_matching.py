"""Tell whether a rule covers an action. In doubt, a deny or ask rule does, and an allow rule does not."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from urllib.parse import urlsplit

from remit.core.policy import DOWNLOAD, SECRETS, Action, Rule
from remit.core.tool import Effect
from remit.guard.shell_parser import INNER_SPACE, ParsedCommand

_DOUBLE_STARS = {"": "", "**": ".*?", "/**": "(?:/.*?)??"}  # the expression for each


@lru_cache(maxsize=1024)
def path_pattern(pattern: str, any_case: bool) -> re.Pattern[str]:
    """Compile a glob into an expression that matches the path, and everything below it.

    A wildcard that another follows keeps the first place that fits. To try the others would take for ever.
    """
    first, *rest = re.split(r"(/\*\*(?=/|$)|\*\*)", pattern.rstrip("/"))
    double_stars = ["", *rest[::2]]
    segments = [first, *rest[1::2]]
    expression = ""
    for double_star, segment, next_double_star in zip_longest(double_stars, segments, double_stars[1:]):
        literals = [re.escape(text).replace(r"\?", "[^/]") for text in segment.split("*")]
        step = _DOUBLE_STARS[double_star] + _join_with_stars(literals, "[^/]")
        if next_double_star == "/**":
            step += "(?![^/])"  # the segment must end where a name ends
        expression += f"(?>{step})" if next_double_star else step
    if any_case or not pattern.endswith("*"):
        expression += "(/.*)?"
    return re.compile(expression, re.S | re.I if any_case else re.S)


def _join_with_stars(expressions: Sequence[str], character: str) -> str:
    """Join the expressions so that any number of `character` may stand between them."""
    joined, *rest = expressions
    for expression in rest[:-1]:
        joined += f"(?>{character}*?{expression})"
    if rest:
        joined += f"{character}*?{rest[-1]}"
    return joined


@lru_cache(maxsize=1024)
def _text_pattern(pattern: str, ending: str) -> re.Pattern[str]:
    return re.compile(_join_with_stars(list(map(re.escape, pattern.split("*"))), ".") + ending, re.S)


def matches_wildcard(pattern: str, text: str, ending: str = "") -> bool:
    """Whether the text matches a pattern in which `*` is any text.

    `ending` is a regular expression for what may follow.
    """
    return _text_pattern(pattern, ending).fullmatch(text) is not None


def matches_command(pattern: str, line: str) -> bool:
    """Whether a command line matches a pattern. `*` is any text; a final ` *` or `:*` is any further words, or none."""
    stem, open_ended = re.subn(r"[ :]\*$", "", " ".join(pattern.split()))
    return matches_wildcard(_unquote_pattern(stem), line, "( .*)?" if open_ended else "")


@lru_cache(maxsize=1024)
def _unquote_pattern(pattern: str) -> str:
    """Remove a pattern's quotes and escapes, so that it is spelt as a parsed command's words are."""
    return re.sub(
        r"""(?<!\S)(["'])((?:(?!\1).)*)\1(?!\S)|\\( )""",
        lambda match: (match[3] or match[2]).replace(" ", INNER_SPACE),
        pattern,
    )


def names_tool(rule: Rule, action: Action) -> bool:
    """Whether the rule is about the action's tool."""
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
    return matches_wildcard(rule.tool, action.tool) or (action.effect is Effect.FETCH and rule.tool == "fetch")


def applies(rule: Rule, action: Action) -> bool:
    """Whether the rule is about this tool, and its condition holds."""
    if not names_tool(rule, action):
        return False
    holds = action.conditions.get(rule.when) if rule.when else True
    if holds is None:  # the condition failed, so take the stricter answer
        return rule.verdict != "allow"
    return holds


def _covers(rule: Rule, action: Action) -> bool:
    """Whether the pattern in the rule's brackets matches the action's path, host or named argument."""
    if rule.argument is None:
        return True
    if action.path:
        # A link cannot widen an allow rule, and neither a link nor a change of case gets round the others.
        strict = rule.verdict != "allow"
        paths = [action.path]
        if strict and action.written_path:
            paths.append(action.written_path)
        return any(path_pattern(pattern, strict).fullmatch(path) for pattern in rule.paths for path in paths)
    if action.host:
        any_port = action.tool == DOWNLOAD and (rule.verdict != "allow" or rule.tool == "fetch")
        bare_host = action.host
        if any_port:
            bare_host = urlsplit(f"//{action.host}").hostname or ""
        return matches_wildcard(rule.argument, action.host) or matches_wildcard(rule.argument, bare_host)
    name, _, pattern = rule.argument.partition(":")
    return name in action.arguments and matches_wildcard(pattern, str(action.arguments[name]))


def restricts(rule: Rule, action: Action, parsed: ParsedCommand | None) -> bool:
    """Whether a deny or ask rule covers any part of the action."""
    if parsed and rule.argument is not None:
        lines = [action.command or "", *parsed.parts, *parsed.hidden]
        return any(matches_command(rule.argument, line) for line in lines)
    return _covers(rule, action)


def allowed_by(rules: Sequence[Rule], action: Action, parsed: ParsedCommand | None) -> list[Rule]:
    """Return the rules that together allow all of the action, or none if any part is left over."""
    if not parsed:
        return [rule for rule in rules if _covers(rule, action)][:1]
    for_whole_command = [rule for rule in rules if rule.argument in (None, "*", action.command)]
    if for_whole_command or parsed.unclear:
        return for_whole_command[:1]
    used = []
    for part in parsed.parts:
        matching = next((rule for rule in rules if matches_command(rule.argument or "", part)), None)
        if not matching:
            return []
        used.append(matching)
    return used
