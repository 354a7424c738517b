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
    pass


@cache
def _parser() -> "Parser":
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


@lru_cache(maxsize=8)  # one call is asked about many times
def parse(command: str) -> ParsedCommand:
    reader = _Reader()
    try:
        reader.read(command, 0)
    except _TooMuchError as limit:
        reader.doubt(str(limit))
    return ParsedCommand(
        tuple(reader.parts), tuple(reader.hidden), tuple(reader.words), tuple(reader.commands), reader.unclear
    )


class _Reader:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.hidden: list[str] = []
        self.words: list[str] = []
        self.commands: list[tuple[str, ...]] = []
        self.unclear: str | None = None
        self._room, self._seen = COMMAND_UNWRAPPED_CHARACTERS, set[str]()

    def doubt(self, why: str | None) -> None:
        self.unclear = self.unclear or why

    def _spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise _TooMuchError(f"its wrappers, which unfold to over {COMMAND_UNWRAPPED_CHARACTERS:,} characters")

    def read(self, script: str, depth: int) -> None:
        if script in self._seen:
            return
        self._seen.add(script)
        if excess := _excess(script, depth):
            self.doubt(excess)
            return
        root = _parser().parse(source := script.encode(errors="replace")).root_node
        if root.has_error or _MISREAD.search(script):
            self.doubt("its syntax")
        pending = [root]
        while pending:
            node = pending.pop()
            if node.type == "file_redirect" and _HARMLESS_REDIRECT.fullmatch(_text(node)):
                continue
            if node.type == "command":
                self._spend(node.end_byte - node.start_byte)
                self._add(node, depth)
            if not self.unclear and not _understood(node, source):
                self.doubt(f"`{_text(node)[:40]}`")
            pending += reversed(node.named_children)

    def _add(self, node: "Node", depth: int) -> None:
        written = [_text(each) for each in node.named_children if not each.type.endswith(("redirect", "assignment"))]
        words = list(map(unquoted, written))
        self.words += words
        if not depth:
            self.commands.append(tuple(words))
            self.parts.append(_TRANSPARENT.sub("", _line(words), count=1))
        wrapped, leading = bool(words) and _name(words[0]) in _WRAPPERS, True
        # Wrappers differ in which options take a value, so every later word may be where the real command starts.
        for start, word in enumerate(words if wrapped else words[:1]):
            name, rest = _name(word), words[start + 1 :]
            if leading and not (start and _BEFORE_A_PROGRAM.fullmatch(word)):
                self.doubt(_opaque(written[start], rest))
                only_looks = name == "find" or (name == "command" and rest[:1] in (["-v"], ["-V"]))
                leading = name in _WRAPPERS and not only_looks
            lines = [" ".join([name, *rest]), " ".join([word, *rest]), _line([name, *rest]), _line([word, *rest])]
            if name == "git":  # so that its own options do not hide the subcommand
                bare = re.sub(r"^git( -[Cc] [^ ]+| --?[^ ]+)+", "git", lines[2])
                lines += [bare, bare.replace(INNER_SPACE, " ")]
            self._spend(len(lines[1]))
            self.hidden += dict.fromkeys(lines)
            if name == "eval":
                self._inner(" ".join(rest).removeprefix("-- "), depth)
            for script in rest if name in _SHELLS or name == "trap" else ():
                self._inner(script, depth)
            if start and re.search(r"\s", word):
                self._inner(word, depth)

    def _inner(self, script: str, depth: int) -> None:
        self._spend(len(script))
        self.read(script, depth + 1)


def _excess(script: str, depth: int) -> str | None:
    if len(script) > COMMAND_CHARACTERS:
        return f"its length, which is over {COMMAND_CHARACTERS:,} characters"
    if script.count("|") + script.count("=(") > COMMAND_PIPES:  # the parser's time grows as their square
        return f"its pipes and arrays, which are over {COMMAND_PIPES:,}"
    return f"its nesting, which is over {COMMAND_DEPTH} shells deep" if depth > COMMAND_DEPTH else None


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _name(program: str) -> str:
    return program.rstrip("/").rpartition("/")[2]


def _line(words: Sequence[str]) -> str:
    return " ".join(word.replace(" ", INNER_SPACE) for word in words)


def _skips_text(node: "Node", source: bytes) -> bool:
    """Whether the parser passed over more than white space around the node's children, as it does an escaped space."""
    start, end = (0, len(source)) if node.type == "program" else node.byte_range
    edges = [start, *(edge for each in node.children for edge in each.byte_range), end]
    return not all(_BLANK.fullmatch(source, *gap) for gap in zip(edges[::2], edges[1::2], strict=True))


def _understood(node: "Node", source: bytes) -> bool:
    if node.type in _STRUCTURE and node.type != "comment" and _skips_text(node, source):
        return False
    if node.type == "command":  # the parser can split a word in two, leave a `$` out, or run on past the line's end
        gaps = (source[one.end_byte : other.start_byte] for one, other in pairwise(node.children))
        return all(each.is_named for each in node.children) and all(re.fullmatch(rb"([ \t]|\\\n)+", e) for e in gaps)
    if node.type == "negated_command":
        return source[node.start_byte + 1 : node.start_byte + 2] in b" \t"
    if node.type == "comment":  # inside a word, it is none
        return source[node.start_byte - 1 : node.start_byte] in b" \t\n;&|()"
    if node.type in ("word", "concatenation", "command_name") and re.search(r"[\s$`]", _QUOTED.sub("", _text(node))):
        return False
    special = {"word": r"[$`{}]", "string_content": r"`|\$[({\[\w]"}.get(node.type)
    return node.type in _STRUCTURE or (node.type in _LITERAL and not (special and re.search(special, _text(node))))


def _opaque(program: str, rest: Sequence[str]) -> str | None:
    """Why the words do not show what it would run."""
    name = _name(unquoted(program))
    if re.search(r"[*?\[]", program):
        return f"`{program[:40]}`"
    if name in (*_SHELLS, "source", "."):
        options = re.match(r"(?:[-+]\w*[oO] [^ ]+ |[-+][^ ]* )*", line := f"{_line(rest)} ")
        assert options
        script = line[options.end() :].partition(" ")[0]
        if not script or _PIPED_SCRIPT.fullmatch(script) or re.search(r"(^| )-[a-zA-Z]*s", options[0]):
            return "a shell that reads its commands from a pipe"
    if name == "env" and any(re.match(r"-[iv0]*S|--sp", each) for each in rest):
        return "`env -S`"
    if (option := _REBINDING.get(name)) is not None and any(each.startswith(option) for each in ("", *rest)):
        return f"`{f'{name} {option}'.rstrip(' -')}`"
    return None


def unquoted(word: str) -> str:
    def plain(found: re.Match[str]) -> str:
        if found[2] is not None:
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", found[2])
        return found[1] or (found[3] or "").strip("\n")

    return _QUOTED.sub(plain, word)
