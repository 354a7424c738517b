"""Narrow a grant, and judge a call by one."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from remit.core.conversation import HANDLE_PREFIX
from remit.core.grant import Grant, Layers, Limits, Narrowing
from remit.core.policy import DOWNLOAD, Action
from remit.core.tool import REMOTE, Effect
from remit.guard import addresses, shell_parser
from remit.guard.actions import split_call
from remit.guard.rule_matching import like, matches_command, path_pattern
from remit.store.fs.files import at_home
from remit.store.fs.layout import real

_THEIRS = {
    "glob": ("find", "read"),
    "grep": ("find", "read"),
    "ls": ("read",),
    "notebookedit": ("edit",),
    "all": ("*",),
}
_MEANS = ("use", "script", "job", "show_checklist")  # they have no effect of their own, so they come with any tool


def tool_patterns(names: Sequence[str], *, broadly: bool = True) -> tuple[str, ...]:
    """In our spelling. Raises ValueError. Not `broadly`, a search tool of Claude Code's does not stand for `read`."""
    found: list[str] = []
    for name in names:
        tool, argument = split_call(name)
        if argument and tool not in ("shell", "use", "delegate"):
            raise ValueError(f'"{name}": only shell, use and delegate take brackets here; see paths, reads and hosts.')
        ours = _THEIRS.get(tool.lower(), (tool,))[: None if broadly else 1]
        found += [f"{tool}({argument})"] if argument else ours
    return tuple(dict.fromkeys(found))


def _places(patterns: Sequence[str], folder: Path) -> tuple[str, ...]:
    return tuple(real(Path(os.path.normpath(folder / at_home(each)))).as_posix() for each in patterns)


def _hosts(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.removeprefix("domain:").lower().rstrip(".") for name in names)


def _layers(asked: Narrowing, folder: Path) -> dict[str, tuple[str, ...]]:
    spelt = {
        "tools": asked.tools and tool_patterns(asked.tools),
        "paths": asked.paths and _places(asked.paths, folder),
        "reads": asked.reads and _places(asked.reads, folder),
        "hosts": asked.hosts and _hosts(asked.hosts),
    }
    return {name: layer for name, layer in spelt.items() if layer is not None}


def narrowed(grant: Grant, asked: Narrowing, folder: Path) -> Grant:
    """Patterns are never merged, only stacked, so no mistake about what one covers can widen anything."""
    budget = dict(grant.budget)
    for name, most in asked.budget.items():
        tool = tool_patterns([name])[0]
        budget[tool] = min(most, budget.get(tool, most))
    limits = grant.limits.model_dump()
    return grant.model_copy(
        update={name: (*getattr(grant, name), layer) for name, layer in _layers(asked, folder).items()}
        | {
            "without": (*grant.without, *tool_patterns(asked.without, broadly=False)),
            "protect": (*grant.protect, *_places(asked.protect, folder)),
            "read_only": grant.read_only or asked.read_only,
            "budget": budget,
            "limits": Limits(**limits | {name: min(limits[name], most) for name, most in asked.limits.items()}),
            "depth": grant.depth if asked.depth is None else min(grant.depth, asked.depth),
            "expires": min(filter(None, (grant.expires, asked.expires)), default=None),
        }
    )


def excess(grant: Grant, asked: Narrowing, folder: Path) -> Iterator[str]:
    """What is asked for, and not held."""
    for name, layer in _layers(asked, folder).items():
        for pattern in layer:
            if name == "tools":
                held = _offers(grant.tools, grant.without, pattern.partition("(")[0])
            elif name == "hosts":
                held = has_host(grant, pattern)
            else:
                held = _has_path(getattr(grant, name), pattern) and not (name == "paths" and grant.read_only)
            if not held:
                yield f"{name}: {pattern}"
    for name, wanted in asked.limits.items():
        if wanted > (most := getattr(grant.limits, name)):
            yield f"{wanted:g} {name}, of {most:g}"
    for name, wanted in asked.budget.items():
        if wanted > (most := grant.budget.get(tool_patterns([name])[0], wanted)):
            yield f"{wanted} calls of {name}, of {most}"
    if asked.depth is not None and asked.depth >= grant.depth:
        yield f"depth {asked.depth}"


def _offers(layers: Layers, without: Sequence[str], tool: str) -> bool:
    tool = "find" if tool == "graph" and tool not in without else tool  # it is another way to search
    tool = "shell" if tool == DOWNLOAD and tool not in without else tool
    tool = "delegate" if tool.startswith(REMOTE) and not any(like(each, tool) for each in without) else tool

    def has(layer: Sequence[str]) -> bool:
        return bool(layer) if tool in _MEANS else any(like(each.partition("(")[0], tool) for each in layer)

    return all(map(has, layers)) and not any(like(each, tool) for each in without)


def _callable(grant: Grant) -> Layers:
    return grant.tools if grant.own is None else (*grant.tools, grant.own)


def offers(grant: Grant, tool: str) -> bool:
    """Whether any call of the tool could be covered."""
    hopeless = (tool == "delegate" and not grant.depth) or (tool in ("write", "edit") and grant.read_only)
    return not hopeless and _offers(_callable(grant), grant.without, tool)


def _has_path(layers: Layers, path: str) -> bool:
    return all(any(path_pattern(each, False).fullmatch(path) for each in layer) for layer in layers)


def has_host(grant: Grant, host: str) -> bool:
    return all(any(like(each, host) for each in layer) for layer in grant.hosts)


def may_read(grant: Grant, path: Path) -> bool:
    return not grant.reads or _has_path(grant.reads, real(path).as_posix())


def may_read_all(grant: Grant, folder: Path) -> bool:
    """Whether it may read everything in the folder, at any depth."""
    return may_read(grant, folder) and may_read(grant, folder / "any" / "any")


def names(grant: Grant, tool: str, name: str) -> bool:
    """Whether its tools name a skill or an agent, as `use(invoice)` and `delegate(prices)` do."""
    listed = [each for layer in grant.tools for each in _in_brackets(layer, tool)]
    return any(like(pattern.strip(), name) for each in listed for pattern in each.split(","))


def may_write(grant: Grant, path: Path) -> bool:
    protected = any(path_pattern(each, True).fullmatch(path.as_posix()) for each in grant.protect)
    return not (grant.read_only or protected) and _has_path(grant.paths, path.as_posix())


def _in_brackets(patterns: Sequence[str], tool: str) -> list[str]:
    return [each[len(tool) + 1 : -1] for each in patterns if each.startswith(f"{tool}(")]


def _arguments_fit(grant: Grant, action: Action) -> bool:
    """For the entries that have brackets, as `shell(git diff *)` and `delegate(reader, writer)` do."""
    if action.command is not None:
        parsed = shell_parser.parse(action.command)
        said, hidden, unclear = parsed.parts, parsed.hidden, bool(parsed.unclear)
    else:
        name = action.arguments.get(
            "name" if action.tool == "use" else "agent", "" if action.tool == "use" else "worker"
        )
        said, hidden, unclear = (str(name),) if name else (), (), False

    def among(patterns: Sequence[str], text: str) -> bool:
        if action.command is not None:
            return any(matches_command(each, text) for each in patterns)
        return any(like(name.strip(), text) for each in patterns for name in each.split(","))

    for layer in _callable(grant):
        only = _in_brackets(layer, action.tool)
        whole = not only or any(like(each, action.tool) for each in layer)
        if not whole and (unclear or not all(among(only, each) for each in said)):
            return False
    barred = _in_brackets(grant.without, action.tool)
    return not barred or not (unclear or any(among(barred, each) for each in (*said, *hidden)))


def _bare_host(action: Action) -> str:
    """A download names its port too."""
    return addresses.host_of(action.arguments["url"]) if action.tool == DOWNLOAD else action.host or ""


def withheld(grant: Grant, action: Action) -> str | None:
    """Why the grant does not cover the call."""
    if not _offers(_callable(grant), grant.without, action.tool):
        return f"this run was not granted {action.tool}"
    if not _arguments_fit(grant, action):
        return f"this run was not granted that use of {action.tool}"
    match action.effect:
        case Effect.WRITE | Effect.ACT | Effect.OUTWARD if grant.read_only:
            return "this run may only read"
        case Effect.WRITE if not may_write(grant, Path(action.path or "")):
            return "this run may not write there"
        case Effect.READ | Effect.WRITE if not may_read(grant, Path(action.path or "")):
            return (
                None
                if action.arguments["path"].startswith(HANDLE_PREFIX) and action.effect is Effect.READ
                else "this run may not read there"
            )
        case Effect.FETCH if not has_host(grant, _bare_host(action)):
            return "this run was not granted that host"
        case Effect.COMMAND if grant.reads:
            return "this run may read only certain files, which a command cannot be held to"
        case Effect.COMMAND if action.reach != "sandbox" and (grant.read_only or grant.hosts):
            return "this run's commands must stay in the sandbox"
        case Effect.COMMAND if action.reach == "unconfined" and grant.paths:
            return "this run may write only certain files, so its commands must stay in the sandbox"
    return None
