"""Compile the owner's allow, ask and deny rules, each written as `tool` or `tool(pattern)`."""

import difflib
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from remit.core.conversation import as_call
from remit.core.errors import ToolError, UsageError
from remit.core.policy import DOWNLOAD, Rule, Verdict
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.guard import actions, conditions, shell_parser
from remit.guard.rule_matching import allowed_by, applies, restricts
from remit.store.config.settings import RuleEntry, Rules
from remit.store.config.settings_file import place_of
from remit.store.fs.files import expand_home
from remit.store.fs.layout import Layout, real

_PATH_TOOLS = ("read", "write", "edit")


def compile_rules(rules: Rules, layout: Layout, folder: Path, tools: Collection[str]) -> tuple[Rule, ...]:
    """Return the rules that hold in this folder. Those for another project are checked too, and then left out."""
    compiled = []
    root = layout.project(folder).root
    lists: dict[Verdict, tuple[RuleEntry, ...]] = {"deny": rules.deny, "ask": rules.ask, "allow": rules.allow}
    for verdict, entries in lists.items():
        for index, entry in enumerate(entries):
            try:
                rule = _compile_rule(entry, verdict, layout, folder, tools)
            except ValueError as error:
                raise UsageError(f"{place_of(layout.settings, ('rules', verdict, index))}: {error}") from error
            if not entry.project or real(expand_home(entry.project)) == root:
                compiled.append(rule)
    return tuple(compiled)


def _compile_rule(entry: RuleEntry, verdict: Verdict, layout: Layout, folder: Path, tools: Collection[str]) -> Rule:
    tool, argument = actions.split_call(entry.rule)
    if tool not in actions.RULE_FORMS and tool not in tools and "/" not in tool:
        _reject_misspelt_tool(tool, argument, entry.rule)
    if argument is not None:
        argument = _normalize_pattern(tool, argument, entry.rule)
    try:
        if entry.when:
            conditions.compile_condition(entry.when)
    except ValueError as error:
        raise ValueError(f'the condition of "{entry.rule}" is wrong: {str(error).splitlines()[0]}') from error
    rule = Rule(
        text=entry.rule,
        verdict=verdict,
        tool=tool,
        argument=argument,
        paths=_absolute_patterns(argument, layout, folder, verdict) if argument and tool in _PATH_TOOLS else (),
        trust=entry.trust,
        when=entry.when,
        reason=entry.reason,
        by_hand=not entry.remembered,
        reach=entry.reach,
    )
    for example in entry.matches:
        if not _covers_example(rule, example, layout, folder):
            raise ValueError(f'"{entry.rule}" does not match its example "{example[-1]}".')
    for example in entry.misses:
        if _covers_example(rule, example, layout, folder):
            raise ValueError(f'"{entry.rule}" matches its example "{example[-1]}".')
    return rule


def _reject_misspelt_tool(tool: str, argument: str | None, text: str) -> None:
    """Raise ValueError if an unknown tool looks like a built-in one. A misspelt deny rule would protect nothing."""
    has_bare_pattern = argument and not re.match(r"\w+:", argument)  # only built-in tools take one
    near = difflib.get_close_matches(tool.lower(), actions.RULE_FORMS, n=1, cutoff=0 if has_bare_pattern else 0.85)
    if near:
        raise ValueError(f'"{text}": no tool "{tool}" takes such a rule. Did you mean "{near[0]}"?')


def _normalize_pattern(tool: str, argument: str, text: str) -> str:
    """Check what is in a rule's brackets, and return it in the form in which it is matched."""
    if not argument.strip():
        raise ValueError(f'"{text}" has nothing in its brackets.')
    if tool == DOWNLOAD:
        if "/" in argument:
            raise ValueError(f'"{text}" should name only a host, as in "{DOWNLOAD}(example.org)".')
        return argument.removeprefix("domain:").strip().lower().rstrip(".")
    if tool == "fetch":
        host = argument.removeprefix("domain:").strip().lower().rstrip(".")
        has_port = re.fullmatch(r"[^:]*:\d+", host)
        if "/" in host or has_port:
            raise ValueError(f'"{text}" should name only a host, as in "fetch(domain:example.org)".')
        return host if host.isascii() else host.encode("idna").decode()
    if tool in actions.RULE_FORMS and actions.RULE_FORMS[tool][0] in (Effect.NONE, Effect.DELEGATE):
        return f"{actions.RULE_FORMS[tool][1]}:{argument}"
    if tool not in actions.RULE_FORMS and ":" not in argument:
        raise ValueError(f'"{text}" should name an argument, as in "{tool}(name:value)".')
    return argument


def _covers_example(rule: Rule, calls: Sequence[str], layout: Layout, folder: Path) -> bool:
    """Whether the rule covers the last of the calls, made after the others."""
    try:
        *earlier, action = (actions.describe_call(*actions.parse_written_call(call), layout, folder) for call in calls)
    except ToolError as error:
        raise ValueError(str(error)) from error
    results = conditions.evaluate([rule], action, list(map(as_call, earlier)), Trust.MEDIUM)
    action = action.model_copy(update={"conditions": results})
    parsed = shell_parser.parse(action.command) if action.command else None
    covered = allowed_by([rule], action, parsed) if rule.verdict == "allow" else restricts(rule, action, parsed)
    return applies(rule, action) and bool(covered)


def _absolute_patterns(pattern: str, layout: Layout, folder: Path, verdict: Verdict) -> tuple[str, ...]:
    """Return the absolute patterns that a rule's path stands for.

    `//x` is absolute, `~/x` in the home folder, `/x` absolute or in the workspace, `x` in the working folder. A deny or
    ask rule also covers the project's root, the workspace and linked folders, and a bare name covers it at any depth.
    """
    root = layout.root
    linked = [notes.path for notes in layout.linked]
    bases = [folder] if verdict == "allow" else [folder, *layout.project(folder).roots, root, *linked]
    pattern = pattern.replace(os.sep, "/")
    if pattern.startswith("//"):
        places = [Path(pattern[1:])]
    elif pattern.startswith("/"):
        places = [Path(pattern), root / pattern[1:]]
    elif "/" not in pattern.rstrip("/") and not pattern.startswith("~") and pattern not in (".", ".."):
        places = [folder / "**" / pattern if verdict == "allow" else Path(folder.anchor, "**", pattern)]
    else:
        places = [base / os.path.expanduser(pattern) for base in bases]
    spellings = {spelling for place in places for spelling in (Path(os.path.normpath(place)), real(place))}
    return tuple(sorted(place.as_posix() for place in spellings))
