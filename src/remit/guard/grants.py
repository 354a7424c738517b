"""Narrow a grant, and tell whether a grant covers a call.

A grant's tools, paths and hosts are layers of patterns. Something is granted only if every layer matches it.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from remit.core import registry
from remit.core.conversation import HANDLE_PREFIX
from remit.core.grant import Grant, Layers, Limits, Narrowing
from remit.core.policy import DOWNLOAD, Action
from remit.core.tool import REMOTE_TOOL_PREFIX, Effect
from remit.guard import addresses, shell_parser
from remit.guard.actions import split_call
from remit.guard.rule_matching import matches_command, matches_wildcard, path_pattern
from remit.store.fs.files import expand_home
from remit.store.fs.layout import real

_CLAUDE_TOOLS = {
    "glob": ("find", "read"),
    "grep": ("find", "read"),
    "ls": ("read",),
    "notebookedit": ("edit",),
    "all": ("*",),
}


def tool_patterns(names: Sequence[str], *, broadly: bool = True) -> tuple[str, ...]:
    """Translate tool names, ours or Claude Code's, into patterns in our spelling. Raises ValueError.

    If `broadly`, a search tool of Claude Code's stands for `read` as well as `find`.
    """
    patterns: list[str] = []
    for name in names:
        tool, argument = split_call(name)
        if argument and tool not in ("shell", "use", "delegate"):
            raise ValueError(f'"{name}": only shell, use and delegate take brackets here; see paths, reads and hosts.')
        if argument:
            patterns.append(f"{tool}({argument})")
        else:
            ours = _CLAUDE_TOOLS.get(tool.lower(), (tool,))
            patterns += ours if broadly else ours[:1]
    return tuple(dict.fromkeys(patterns))


def _absolute_patterns(patterns: Sequence[str], folder: Path) -> tuple[str, ...]:
    return tuple(real(Path(os.path.normpath(folder / expand_home(pattern)))).as_posix() for pattern in patterns)


def _host_patterns(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.removeprefix("domain:").lower().rstrip(".") for name in names)


def _new_layers(asked: Narrowing, folder: Path) -> dict[str, tuple[str, ...]]:
    """Return the layer that a narrowing adds to each field that it sets. An empty layer grants nothing."""
    layers = {}
    if asked.tools is not None:
        layers["tools"] = tool_patterns(asked.tools)
    if asked.paths is not None:
        layers["paths"] = _absolute_patterns(asked.paths, folder)
    if asked.reads is not None:
        layers["reads"] = _absolute_patterns(asked.reads, folder)
    if asked.hosts is not None:
        layers["hosts"] = _host_patterns(asked.hosts)
    return layers


def narrow_grant(grant: Grant, asked: Narrowing, folder: Path) -> Grant:
    """Return the grant, cut down to what is asked.

    Patterns are never merged, only stacked, so no mistake about what one covers can widen anything.
    """
    budget = dict(grant.budget)
    for name, most in asked.budget.items():
        tool = tool_patterns([name])[0]
        budget[tool] = min(most, budget.get(tool, most))
    limits = grant.limits.model_dump()
    for name, limit in asked.limits.items():
        limits[name] = min(limits[name], limit)
    stacked = {name: (*getattr(grant, name), layer) for name, layer in _new_layers(asked, folder).items()}
    return grant.model_copy(
        update={
            **stacked,
            "without": (*grant.without, *tool_patterns(asked.without, broadly=False)),
            "protect": (*grant.protect, *_absolute_patterns(asked.protect, folder)),
            "read_only": grant.read_only or asked.read_only,
            "budget": budget,
            "limits": Limits(**limits),
            "depth": grant.depth if asked.depth is None else min(grant.depth, asked.depth),
            "expires": min(filter(None, (grant.expires, asked.expires)), default=None),
        }
    )


def list_excess(grant: Grant, asked: Narrowing, folder: Path) -> Iterator[str]:
    """Yield, in words, each thing that is asked for and that the grant does not hold."""
    for name, layer in _new_layers(asked, folder).items():
        for pattern in layer:
            if name == "tools":
                held = _has_tool(grant.tools, grant.without, pattern.partition("(")[0])
            elif name == "hosts":
                held = has_host(grant, pattern)
            else:
                held = _has_path(getattr(grant, name), pattern) and not (name == "paths" and grant.read_only)
            if not held:
                yield f"{name}: {pattern}"
    for name, wanted in asked.limits.items():
        most = getattr(grant.limits, name)
        if wanted > most:
            yield f"{wanted:g} {name}, of {most:g}"
    for name, wanted in asked.budget.items():
        most = grant.budget.get(tool_patterns([name])[0], wanted)
        if wanted > most:
            yield f"{wanted} calls of {name}, of {most}"
    if asked.depth is not None and asked.depth >= grant.depth:
        yield f"depth {asked.depth}"


def _has_tool(layers: Layers, without: Sequence[str], tool: str) -> bool:
    """Whether every layer has the tool, in some form, and `without` does not take it away."""

    def is_excluded(name: str) -> bool:
        return any(matches_wildcard(pattern, name) for pattern in without)

    # Some tools come with another, unless they are excluded themselves.
    if tool in ("graph", "memories") and tool not in without:
        tool = "find"  # it is another way to search
    elif tool == DOWNLOAD and tool not in without:
        tool = "shell"
    elif tool.startswith(REMOTE_TOOL_PREFIX) and not is_excluded(tool):
        tool = "delegate"

    def is_in(layer: Sequence[str]) -> bool:
        if registry.tool_info(tool).comes_with_any_tool:
            return bool(layer)
        return any(matches_wildcard(pattern.partition("(")[0], tool) for pattern in layer)

    return all(map(is_in, layers)) and not is_excluded(tool)


def _own_tool_layers(grant: Grant) -> Layers:
    """Return the layers that limit the run's own calls, as against what it may hand to a child."""
    return grant.tools if grant.own is None else (*grant.tools, grant.own)


def allows_tool(grant: Grant, tool: str) -> bool:
    """Whether any call of the tool could be covered."""
    is_ruled_out = (tool == "delegate" and not grant.depth) or (tool in ("write", "edit") and grant.read_only)
    return not is_ruled_out and _has_tool(_own_tool_layers(grant), grant.without, tool)


def _has_path(layers: Layers, path: str) -> bool:
    return all(any(path_pattern(pattern, False).fullmatch(path) for pattern in layer) for layer in layers)


def has_host(grant: Grant, host: str) -> bool:
    return all(any(matches_wildcard(pattern, host) for pattern in layer) for layer in grant.hosts)


def may_read(grant: Grant, path: Path) -> bool:
    return not grant.reads or _has_path(grant.reads, real(path).as_posix())


def may_read_all(grant: Grant, folder: Path) -> bool:
    """Whether the grant lets a run read everything in the folder, at any depth."""
    return may_read(grant, folder) and may_read(grant, folder / "any" / "any")


def names_skill_or_agent(grant: Grant, tool: str, name: str) -> bool:
    """Whether the grant's tools name this skill or agent, as `use(invoice)` and `delegate(prices)` do."""
    return any(_lists_name(_in_brackets(layer, tool), name) for layer in grant.tools)


def _lists_name(name_lists: Sequence[str], name: str) -> bool:
    """Whether one of the comma-separated lists has a pattern that matches the name."""
    return any(matches_wildcard(pattern.strip(), name) for name_list in name_lists for pattern in name_list.split(","))


def may_write(grant: Grant, path: Path) -> bool:
    protected = any(path_pattern(pattern, True).fullmatch(path.as_posix()) for pattern in grant.protect)
    return not (grant.read_only or protected) and _has_path(grant.paths, path.as_posix())


def _in_brackets(patterns: Sequence[str], tool: str) -> list[str]:
    """Return what is in the brackets of each pattern for this tool."""
    return [pattern[len(tool) + 1 : -1] for pattern in patterns if pattern.startswith(f"{tool}(")]


def _arguments_fit(grant: Grant, action: Action) -> bool:
    """Whether the call fits the entries with brackets, such as `shell(git diff *)` and `delegate(reader, writer)`."""
    if action.command is not None:
        parsed = shell_parser.parse(action.command)
        subjects = parsed.parts
        hidden = parsed.hidden
        is_unclear = bool(parsed.unclear)
    else:
        name = action.arguments.get("name", "") if action.tool == "use" else action.arguments.get("agent", "worker")
        subjects = (str(name),) if name else ()
        hidden = ()
        is_unclear = False

    def matches_any(patterns: Sequence[str], subject: str) -> bool:
        if action.command is not None:
            return any(matches_command(pattern, subject) for pattern in patterns)
        return _lists_name(patterns, subject)

    for layer in _own_tool_layers(grant):
        allowed = _in_brackets(layer, action.tool)
        has_whole_tool = not allowed or any(matches_wildcard(pattern, action.tool) for pattern in layer)
        if has_whole_tool:
            continue
        if is_unclear or not all(matches_any(allowed, subject) for subject in subjects):
            return False
    barred = _in_brackets(grant.without, action.tool)
    if not barred:
        return True
    return not is_unclear and not any(matches_any(barred, subject) for subject in (*subjects, *hidden))


def _bare_host(action: Action) -> str:
    """Return the action's host without the port, which a download's has."""
    if action.tool == DOWNLOAD:
        return addresses.host_of(action.arguments["url"])
    return action.host or ""


def why_withheld(grant: Grant, action: Action) -> str | None:
    """Return why the grant does not cover the call, or None if it does."""
    if not _has_tool(_own_tool_layers(grant), grant.without, action.tool):
        return f"this run was not granted {action.tool}"
    if not _arguments_fit(grant, action):
        return f"this run was not granted that use of {action.tool}"
    match action.effect:
        case Effect.WRITE | Effect.ACT | Effect.OUTWARD if grant.read_only:
            return "this run may only read"
        case Effect.WRITE if not may_write(grant, Path(action.path or "")):
            return "this run may not write there"
        case Effect.READ | Effect.WRITE if not may_read(grant, Path(action.path or "")):
            reads_a_handle = action.arguments["path"].startswith(HANDLE_PREFIX) and action.effect is Effect.READ
            return None if reads_a_handle else "this run may not read there"
        case Effect.FETCH if not has_host(grant, _bare_host(action)):
            return "this run was not granted that host"
        case Effect.COMMAND if grant.reads:
            return "this run may read only certain files, which a command cannot be held to"
        case Effect.COMMAND if action.reach != "sandbox" and (grant.read_only or grant.hosts):
            return "this run's commands must stay in the sandbox"
        case Effect.COMMAND if action.reach == "unconfined" and grant.paths:
            return "this run may write only certain files, so its commands must stay in the sandbox"
    return None
