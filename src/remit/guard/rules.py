"""The owner's allow, ask and deny rules: `tool` or `tool(pattern)`."""

import difflib
import os
import re
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

from remit.core.errors import UsageError
from remit.core.policy import Action, Rule, Verdict
from remit.core.tool import Effect
from remit.store.layout import Layout, real
from remit.store.settings import RuleEntry, Rules
from remit.store.settings_file import place_of

_SYNTAX = re.compile(r"([\w.*/:@ -]*[\w*])(?:\((.+)\))?", re.S)
_ALIASES = {"bash": "shell", "shell": "shell", "read": "read", "write": "write", "edit": "edit"}
_ON_PATHS = ("read", "write", "edit")
_BUILT_IN = (*_ON_PATHS, "shell", "find")


def compile_rules(rules: Rules, layout: Layout, folder: Path, tools: Collection[str]) -> tuple[Rule, ...]:
    compiled = []
    lists: dict[Verdict, tuple[RuleEntry, ...]] = {"deny": rules.deny, "ask": rules.ask, "allow": rules.allow}
    for verdict, entries in lists.items():
        for index, entry in enumerate(entries):
            try:
                compiled.append(_compile(entry, verdict, layout, folder, tools))
            except ValueError as error:
                raise UsageError(f"{place_of(layout.settings, ('rules', verdict, index))}: {error}") from error
    return tuple(compiled)


def _compile(entry: RuleEntry, verdict: Verdict, layout: Layout, folder: Path, tools: Collection[str]) -> Rule:
    match = _SYNTAX.fullmatch(entry.rule.strip())
    if not match:
        raise ValueError(f'"{entry.rule}" is not a rule. Write tool or tool(pattern), as in "shell(git status *)".')
    tool, argument = _ALIASES.get(match[1].lower(), match[1]), match[2]
    # A misspelt deny rule would otherwise protect nothing, silently.
    if tool not in _BUILT_IN and (argument or tool not in tools):
        near = difflib.get_close_matches(tool.lower(), _BUILT_IN, n=1, cutoff=0 if argument else 0.85)
        if near:
            raise ValueError(f'"{entry.rule}": no tool "{tool}" takes such a rule. Did you mean "{near[0]}"?')
    paths = _absolute(argument, layout.root, folder, verdict) if argument and tool in _ON_PATHS else ()
    return Rule(text=entry.rule, verdict=verdict, tool=tool, argument=argument, paths=paths, trust=entry.trust)


def _absolute(pattern: str, root: Path, folder: Path, verdict: Verdict) -> tuple[str, ...]:
    """`//x` is absolute, `~/x` in the home folder, `/x` absolute or in the workspace, `x` in the working folder.

    A rule that restricts also covers the workspace, and a bare name covers it at any depth.
    """
    bases = [folder] if verdict == "allow" else [folder, root]
    pattern = pattern.replace(os.sep, "/")
    if pattern.startswith("//"):
        places = [Path(pattern[1:])]
    elif pattern.startswith("/"):
        places = [Path(pattern), root / pattern[1:]]
    elif "/" not in pattern.rstrip("/") and not pattern.startswith("~") and pattern not in (".", ".."):
        places = [folder / "**" / pattern if verdict == "allow" else Path(folder.anchor, "**", pattern)]
    else:
        places = [base / os.path.expanduser(pattern) for base in bases]
    spellings = {each for place in places for each in (Path(os.path.normpath(place)), real(place))}
    return tuple(sorted(place.as_posix() for place in spellings))


@lru_cache(maxsize=1024)
def _path_pattern(pattern: str, any_case: bool) -> re.Pattern[str]:
    """Matches the path, and everything below it."""
    wild = {"/**": "(/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(/\*\*(?=/|$)|\*\*|\*|\?)", pattern.rstrip("/"))
    below = "" if pattern.endswith("*") and not any_case else "(/.*)?"
    return re.compile("".join(wild.get(p) or re.escape(p) for p in parts) + below, re.S | (re.I if any_case else 0))


def matches_command(pattern: str, line: str) -> bool:
    """`*` is any text; a final ` *` or `:*` is any further words, or none."""
    stem, open_ended = re.subn(r"[ :]\*$", "", " ".join(pattern.split()))
    stem = re.sub(r"""(?<!\S)(["'])(.*?)\1(?!\S)""", r"\2", stem)  # a command's words are compared unquoted
    expression = ".*".join(map(re.escape, stem.split("*"))) + ("( .*)?" if open_ended else "")
    return re.fullmatch(expression, line, re.S) is not None


def covers_tool(rule: Rule, action: Action) -> bool:
    if action.effect is Effect.WRITE:
        # What may not be read may not be edited either: a failed edit tells what the file holds.
        return rule.tool in ("write", "edit", "*") or (rule.tool == "read" and rule.verdict == "deny")
    return matches_command(rule.tool, action.tool)


def covers_path(rule: Rule, action: Action) -> bool:
    """A link cannot widen an allow rule, and neither a link nor a change of case gets round the others."""
    restricts = rule.verdict != "allow"
    paths = [path for path in (action.path, action.written_path if restricts else None) if path]
    return any(_path_pattern(pattern, restricts).fullmatch(path) for pattern in rule.paths for path in paths)
