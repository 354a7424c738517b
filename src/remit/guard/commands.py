"""Split a shell command into the simple commands that it would run.

Only a known list of syntax counts as understood, because the parser silently misreads some of the rest.
"""

import re
import shlex
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from remit.core.limits import COMMAND_CHARACTERS, COMMAND_DEPTH

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_STRUCTURE = frozenset(
    {"program", "list", "pipeline", "subshell", "redirected_statement", "negated_command", "comment"}
)
_LITERAL = frozenset({"command_name", "word", "number", "string", "string_content", "raw_string", "concatenation"})
_HARMLESS_REDIRECT = re.compile(r"[012]?>&[12]|([012&]?>>?|<) ?/dev/null")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh"})
# Programs that run their arguments.
_WRAPPERS = frozenset(
    {"env", "timeout", "time", "nice", "nohup", "stdbuf", "sudo", "doas", "xargs", "command", "builtin", "exec"}
    | {"setsid", "busybox", "watch", "find", "flock", "ionice", "coproc"}
)
_TRANSPARENT = re.compile(r"(timeout \d+[smh]?|time|nohup|nice( -n \d+)?) (?!-)")


@dataclass
class Parsed:
    parts: list[str] = field(default_factory=list)  # each needs an allow rule
    hidden: list[str] = field(default_factory=list)  # what the parts may run in turn; for ask and deny rules
    words: list[str] = field(default_factory=list)
    commands: list[list[str]] = field(default_factory=list)  # the words of each part
    unclear: str | None = None  # the first thing that was not understood


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def parse(command: str, depth: int = 0) -> Parsed:
    if len(command) > COMMAND_CHARACTERS or depth > COMMAND_DEPTH:
        return Parsed(unclear="its length or nesting")
    parsed = Parsed()
    root = _parser().parse(command.encode(errors="replace")).root_node
    # The parser takes these for spaces between words. To the shell they are part of a word.
    if root.has_error or re.search(r"[^\S \t\n]|[\x00-\x08\x0e-\x1f]|\S\\\n|(^|\s)\\[ \t]|\n\s*\\", command):
        parsed.unclear = "its syntax"
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type == "command":
            _add(parsed, node, depth)
        elif node.type == "file_redirect" and _HARMLESS_REDIRECT.fullmatch(_text(node)):
            continue
        elif node.type not in _STRUCTURE and (node.type not in _LITERAL or _expands(node)):
            parsed.unclear = parsed.unclear or f"`{_text(node)[:40]}`"
        pending += reversed(node.named_children)
    return parsed


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _expands(node: "Node") -> bool:
    special = {"word": r"[$`{}]", "string_content": r"`|\$[({\w]", "command_name": r"[*?\[]"}.get(node.type)
    return bool(special and re.search(special, _text(node)))


def _unquoted(node: "Node") -> str:
    try:
        return " ".join(shlex.split(_text(node)))
    except ValueError:
        return _text(node)


def _add(parsed: Parsed, node: "Node", depth: int) -> None:
    words = [_unquoted(child) for child in node.named_children if not child.type.endswith(("redirect", "assignment"))]
    parsed.words += words
    parsed.commands.append(words)
    line = " ".join(words)
    while wrapper := _TRANSPARENT.match(line):
        line = line[wrapper.end() :]
    parsed.parts.append(line)
    if words and PurePosixPath(words[0]).name in _SHELLS and all(word.startswith("-") for word in words[1:]):
        parsed.unclear = parsed.unclear or "a shell that reads its commands from a pipe"
    wrapped = bool(words) and PurePosixPath(words[0]).name in _WRAPPERS
    # Wrappers differ in which options take a value, so every later word may be where the real command starts.
    for start in range(min(len(words), 50) if wrapped else min(len(words), 1)):
        name, rest = PurePosixPath(words[start]).name, words[start + 1 :]
        parsed.hidden += [" ".join([name, *rest]), " ".join(words[start:])]
        if name == "git":  # so that its own options do not hide the subcommand
            parsed.hidden.append(re.sub(r"^git( -[Cc] \S+| --?[\w=/.-]+)+", "git", " ".join([name, *rest])))
        scripts = [" ".join(rest)] if name == "eval" else rest if name in _SHELLS or name == "trap" else []
        for script in [*scripts, *([words[start]] if start and " " in words[start] else [])]:
            inner = parse(script, depth + 1)
            parsed.hidden += inner.hidden
            parsed.words += inner.words
            parsed.unclear = parsed.unclear or inner.unclear
