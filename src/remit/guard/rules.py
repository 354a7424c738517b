"""The owner's allow, ask and deny rules: `tool` or `tool(pattern)`."""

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
from remit.store.fs.files import at_home
from remit.store.fs.layout import Layout, real

_ON_PATHS = ("read", "write", "edit")


def compile_rules(rules: Rules, layout: Layout, folder: Path, tools: Collection[str]) -> tuple[Rule, ...]:
    """Those for another project are checked too, and then left out."""
    compiled, root = [], layout.project(folder).root
    lists: dict[Verdict, tuple[RuleEntry, ...]] = {"deny": rules.deny, "ask": rules.ask, "allow": rules.allow}
    for verdict, entries in lists.items():
        for index, entry in enumerate(entries):
            try:
                rule = _compile(entry, verdict, layout, folder, tools)
            except ValueError as error:
                raise UsageError(f"{place_of(layout.settings, ('rules', verdict, index))}: {error}") from error
            if not entry.project or real(at_home(entry.project)) == root:
                compiled.append(rule)
    return tuple(compiled)


def _compile(entry: RuleEntry, verdict: Verdict, layout: Layout, folder: Path, tools: Collection[str]) -> Rule:
    tool, argument = actions.split_call(entry.rule)
    # A misspelt deny rule would otherwise protect nothing, silently.
    if tool not in actions.BUILT_IN and tool not in tools and "/" not in tool:
        cutoff = 0 if argument and not re.match(r"\w+:", argument) else 0.85
        if near := difflib.get_close_matches(tool.lower(), actions.BUILT_IN, n=1, cutoff=cutoff):
            raise ValueError(f'"{entry.rule}": no tool "{tool}" takes such a rule. Did you mean "{near[0]}"?')
    if argument is not None:
        argument = _pattern(tool, argument, entry.rule)
    try:
        if entry.when:
            conditions.compiled(entry.when)
    except ValueError as error:
        raise ValueError(f'the condition of "{entry.rule}" is wrong: {str(error).splitlines()[0]}') from error
    rule = Rule(
        text=entry.rule,
        verdict=verdict,
        tool=tool,
        argument=argument,
        paths=_absolute(argument, layout, folder, verdict) if argument and tool in _ON_PATHS else (),
        trust=entry.trust,
        when=entry.when,
        reason=entry.reason,
        by_hand=not entry.remembered,
        reach=entry.reach,
    )
    for example, wanted in (*((each, True) for each in entry.matches), *((each, False) for each in entry.misses)):
        if _covers(rule, example, layout, folder) != wanted:
            raise ValueError(f'"{entry.rule}" {"does not match" if wanted else "matches"} its example "{example[-1]}".')
    return rule


def _pattern(tool: str, argument: str, text: str) -> str:
    if not argument.strip():
        raise ValueError(f'"{text}" has nothing in its brackets.')
    if tool == DOWNLOAD:
        if "/" in argument:
            raise ValueError(f'"{text}" should name only a host, as in "{DOWNLOAD}(example.org)".')
        return argument.removeprefix("domain:").strip().lower().rstrip(".")
    if tool == "fetch":
        if "/" in (host := argument.removeprefix("domain:").strip().lower().rstrip(".")) or re.fullmatch(
            r"[^:]*:\d+", host
        ):
            raise ValueError(f'"{text}" should name only a host, as in "fetch(domain:example.org)".')
        return host if host.isascii() else host.encode("idna").decode()
    if tool in actions.BUILT_IN and actions.BUILT_IN[tool][0] in (Effect.NONE, Effect.DELEGATE):
        return f"{actions.BUILT_IN[tool][1]}:{argument}"
    if tool not in actions.BUILT_IN and ":" not in argument:
        raise ValueError(f'"{text}" should name an argument, as in "{tool}(name:value)".')
    return argument


def _covers(rule: Rule, calls: Sequence[str], layout: Layout, folder: Path) -> bool:
    """Whether it covers the last of the calls, made after the others."""
    try:
        *earlier, action = (actions.describe(*actions.written_call(each), layout, folder) for each in calls)
    except ToolError as error:
        raise ValueError(str(error)) from error
    held = conditions.evaluate([rule], action, list(map(as_call, earlier)), Trust.MEDIUM)
    action, parsed = (
        action.model_copy(update={"conditions": held}),
        shell_parser.parse(action.command) if action.command else None,
    )
    covered = allowed_by([rule], action, parsed) if rule.verdict == "allow" else restricts(rule, action, parsed)
    return applies(rule, action) and bool(covered)


def _absolute(pattern: str, layout: Layout, folder: Path, verdict: Verdict) -> tuple[str, ...]:
    """`//x` is absolute, `~/x` in the home folder, `/x` absolute or in the workspace, `x` in the working folder.

    A rule that restricts also covers the project's root and the workspace, and a bare name covers it at any depth.
    """
    root = layout.root
    bases = [folder] if verdict == "allow" else [folder, *layout.project(folder).roots, root]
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
