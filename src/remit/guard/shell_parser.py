"""Split a shell command into the simple commands that it would run.

Only a known list of syntax counts as understood, because the parser silently misreads some of the rest.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from remit.core.limits import COMMAND_CHARACTERS, COMMAND_DEPTH, COMMAND_PIPES, COMMAND_UNWRAPPED_CHARACTERS

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

INNER_SPACE = "\x1f"  # stands for a space inside a word, so that one word cannot pass for two
_STRUCTURE = frozenset(
    {"program", "list", "pipeline", "subshell", "redirected_statement", "negated_command", "comment"}
)
_LITERAL = frozenset({"command_name", "word", "number", "string", "string_content", "raw_string", "concatenation"})
_HARMLESS_REDIRECT = re.compile(r"[012]?>&[12]|([012&]?>>?|<) ?/dev/null")
# The parser takes these for spaces between words. To the shell they are part of a word.
_MISREAD = re.compile(
    r"\A\ufeff|[^\S \t\n]|[\x00-\x08\x0e-\x1f\ud800-\udfff]|(\S|\\[ \t])\\\n|(^|[\s;&|()!])\\[ \t]|\n[ \t]*\\"
)
_BLANK = re.compile(rb"(?:[ \t\n]|\\\n)*+")
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*+)"|\\(.)""", re.S)
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh"})
# Programs that run their arguments.
_WRAPPERS = frozenset(
    {"env", "timeout", "time", "nice", "nohup", "stdbuf", "sudo", "doas", "xargs", "command", "builtin", "exec"}
    | {"setsid", "busybox", "watch", "find", "flock", "ionice", "coproc", "!"}
)
_TRANSPARENT = re.compile(r"(?:(?:timeout \d+[smh]?|time|nohup|nice(?: -n \d+)?) (?!-))*")
_BEFORE_A_PROGRAM = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.S)
_PIPED_SCRIPT = re.compile(r"/dev/(stdin|fd/\d+)|/proc/self/fd/\d+")
# These change what a name runs, or work out a variable's index, which can hold a command. Some do only with an option.
_REBINDING = dict.fromkeys(("alias", "hash", "enable", "let", "read", "mapfile", "readarray", "getopts", "compgen"), "")
_REBINDING |= dict.fromkeys(("declare", "typeset", "export", "readonly", "local", "unset"), "")
_REBINDING |= {"printf": "-v", "test": "-v", "[": "-v", "wait": "-", "jobs": "-x"}


@dataclass(frozen=True)
class ParsedCommand:
    """What a command would run. It is immutable because `parse` hands the same one to every caller."""

    parts: tuple[str, ...] = ()  # each needs an allow rule
    hidden: tuple[str, ...] = ()  # what the parts may run in turn; for ask and deny rules
    words: tuple[str, ...] = ()
    commands: tuple[tuple[str, ...], ...] = ()  # the words of each part
    unclear: str | None = None  # the first thing that was not understood


class _TooMuchError(Exception):
    """The command unfolds to more text than is worth reading."""


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


@lru_cache(maxsize=8)  # one call is asked about many times
def parse(command: str) -> ParsedCommand:
    """Return what a command would run. Whatever is not understood is named in `unclear`; nothing is raised."""
    reader = _CommandReader()
    try:
        reader.read(command, 0)
    except _TooMuchError as limit:
        reader.mark_unclear(str(limit))
    return ParsedCommand(
        tuple(reader.parts), tuple(reader.hidden), tuple(reader.words), tuple(reader.commands), reader.unclear
    )


class _CommandReader:
    """Collects the fields of a `ParsedCommand` from a script and from the scripts nested in it."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.hidden: list[str] = []
        self.words: list[str] = []
        self.commands: list[tuple[str, ...]] = []
        self.unclear: str | None = None
        self._characters_left = COMMAND_UNWRAPPED_CHARACTERS
        self._seen: set[str] = set()

    def mark_unclear(self, why: str | None) -> None:
        """Record why the command is not understood. The first reason is kept."""
        self.unclear = self.unclear or why

    def _spend(self, characters: int) -> None:
        self._characters_left -= characters
        if self._characters_left < 0:
            raise _TooMuchError(f"its wrappers, which unfold to over {COMMAND_UNWRAPPED_CHARACTERS:,} characters")

    def read(self, script: str, depth: int) -> None:
        if script in self._seen:
            return
        self._seen.add(script)
        excess = _exceeded_limit(script, depth)
        if excess:
            self.mark_unclear(excess)
            return
        source = script.encode(errors="replace")
        root = _parser().parse(source).root_node
        if root.has_error or _MISREAD.search(script):
            self.mark_unclear("its syntax")
        pending = [root]
        while pending:
            node = pending.pop()
            if node.type == "file_redirect" and _HARMLESS_REDIRECT.fullmatch(_text(node)):
                continue
            if node.type == "command":
                self._spend(node.end_byte - node.start_byte)
                self._add_command(node, depth)
            if not self.unclear and not _is_understood(node, source):
                self.mark_unclear(f"`{_text(node)[:40]}`")
            pending += reversed(node.named_children)

    def _add_command(self, node: "Node", depth: int) -> None:
        """Record one simple command, and all that it may run in turn."""
        written = [_text(child) for child in node.named_children if not child.type.endswith(("redirect", "assignment"))]
        words = list(map(unquoted, written))
        self.words += words
        if not depth:
            self.commands.append(tuple(words))
            self.parts.append(_TRANSPARENT.sub("", _join_words(words), count=1))
        is_wrapped = bool(words) and _program_name(words[0]) in _WRAPPERS
        expects_program = True
        # Wrappers differ in which options take a value, so every later word may be where the real command starts.
        for start, word in enumerate(words if is_wrapped else words[:1]):
            name = _program_name(word)
            rest = words[start + 1 :]
            is_wrapper_option = start > 0 and _BEFORE_A_PROGRAM.fullmatch(word)
            if expects_program and not is_wrapper_option:
                self.mark_unclear(_why_opaque(written[start], rest))
                only_looks = name == "find" or (name == "command" and rest[:1] in (["-v"], ["-V"]))
                expects_program = name in _WRAPPERS and not only_looks
            self._add_spellings(word, rest)
            if name == "eval":
                self._read_nested(" ".join(rest).removeprefix("-- "), depth)
            if name in _SHELLS or name == "trap":
                for script in rest:
                    self._read_nested(script, depth)
            if start > 0 and re.search(r"\s", word):
                self._read_nested(word, depth)

    def _add_spellings(self, program: str, arguments: list[str]) -> None:
        """Record each spelling of a command that an ask or deny rule might be written for."""
        name = _program_name(program)
        full_line = " ".join([program, *arguments])
        short_line = _join_words([name, *arguments])
        lines = [" ".join([name, *arguments]), full_line, short_line, _join_words([program, *arguments])]
        if name == "git":  # so that its own options do not hide the subcommand
            without_options = re.sub(r"^git( -[Cc] [^ ]+| --?[^ ]+)+", "git", short_line)
            lines += [without_options, without_options.replace(INNER_SPACE, " ")]
        self._spend(len(full_line))
        self.hidden += dict.fromkeys(lines)

    def _read_nested(self, script: str, depth: int) -> None:
        self._spend(len(script))
        self.read(script, depth + 1)


def _exceeded_limit(script: str, depth: int) -> str | None:
    if len(script) > COMMAND_CHARACTERS:
        return f"its length, which is over {COMMAND_CHARACTERS:,} characters"
    if script.count("|") + script.count("=(") > COMMAND_PIPES:  # the parser's time grows as their square
        return f"its pipes and arrays, which are over {COMMAND_PIPES:,}"
    if depth > COMMAND_DEPTH:
        return f"its nesting, which is over {COMMAND_DEPTH} shells deep"
    return None


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _program_name(program: str) -> str:
    return program.rstrip("/").rpartition("/")[2]


def _join_words(words: Sequence[str]) -> str:
    return " ".join(word.replace(" ", INNER_SPACE) for word in words)


def _skips_text(node: "Node", source: bytes) -> bool:
    """Whether the parser passed over more than white space around the node's children, as it does an escaped space."""
    start, end = (0, len(source)) if node.type == "program" else node.byte_range
    edges = [start, *(edge for child in node.children for edge in child.byte_range), end]
    return not all(_BLANK.fullmatch(source, *gap) for gap in zip(edges[::2], edges[1::2], strict=True))


def _is_understood(node: "Node", source: bytes) -> bool:
    """Whether the node is syntax that the parser is known to read as the shell does."""
    if node.type in _STRUCTURE and node.type != "comment" and _skips_text(node, source):
        return False
    if node.type == "command":  # the parser can split a word in two, leave a `$` out, or run on past the line's end
        if not all(child.is_named for child in node.children):
            return False
        gaps = (source[left.end_byte : right.start_byte] for left, right in pairwise(node.children))
        return all(re.fullmatch(rb"([ \t]|\\\n)+", gap) for gap in gaps)
    if node.type == "negated_command":
        return source[node.start_byte + 1 : node.start_byte + 2] in b" \t"
    if node.type == "comment":  # a `#` inside a word starts no comment
        return source[node.start_byte - 1 : node.start_byte] in b" \t\n;&|()"
    if node.type in ("word", "concatenation", "command_name") and re.search(r"[\s$`]", _QUOTED.sub("", _text(node))):
        return False
    expansion = {"word": r"[$`{}]", "string_content": r"`|\$[({\[\w]"}.get(node.type)
    if expansion and re.search(expansion, _text(node)):
        return False
    return node.type in _STRUCTURE or node.type in _LITERAL


def _why_opaque(program: str, rest: Sequence[str]) -> str | None:
    """Return why a command's words do not show what it would run, or None if they do."""
    name = _program_name(unquoted(program))
    if re.search(r"[*?\[]", program):
        return f"`{program[:40]}`"
    if name in (*_SHELLS, "source", "."):
        line = f"{_join_words(rest)} "
        options = re.match(r"(?:[-+]\w*[oO] [^ ]+ |[-+][^ ]* )*", line)
        assert options
        script = line[options.end() :].partition(" ")[0]
        if not script or _PIPED_SCRIPT.fullmatch(script) or re.search(r"(^| )-[a-zA-Z]*s", options[0]):
            return "a shell that reads its commands from a pipe"
    if name == "env" and any(re.match(r"-[iv0]*S|--sp", argument) for argument in rest):
        return "`env -S`"
    if name in _REBINDING:
        option = _REBINDING[name]
        if not option or any(word.startswith(option) for word in rest):
            construct = f"{name} {option}".rstrip(" -")
            return f"`{construct}`"
    return None


def unquoted(word: str) -> str:
    """Remove a word's quotes and backslashes, as the shell does."""

    def unquote(match: re.Match[str]) -> str:
        single_quoted, double_quoted, escaped = match.groups()
        if double_quoted is not None:
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", double_quoted)
        return single_quoted or (escaped or "").strip("\n")

    return _QUOTED.sub(unquote, word)
