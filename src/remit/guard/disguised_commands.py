"""Whether a command that is not wholly understood could be the one that a rule is there to catch."""

import re

from remit.guard.shell_parser import ParsedCommand

_FILLED_IN = re.compile(r"[$`]|\{(?!\})|[<>]\(|^\S*[*?\[]")  # by the shell, as the command runs
_RUNS_TEXT = re.compile(r"((ba|da|z|k)?sh|eval|alias|trap|hash)( |$)|(source|\.) (?![\w./-]*activate$)")


def could_be(pattern: str, command: str, parsed: ParsedCommand) -> bool:
    """Whether the command could turn out to match a rule's pattern when it runs.

    A loop, a redirection or a variable disguises nothing if each program and its first words are spelt out.
    """
    if not (parsed.unclear or "").startswith("`"):  # the reason quotes no single construct, so nothing is understood
        return True
    without_quotes = re.sub(r"""["'\\]""", "", command)
    if all(re.search(rf"(?<!\w){word}", without_quotes) for word in re.findall(r"\w+", pattern)):
        return True
    pattern_start = " ".join(re.split(r":?\*", pattern)[0].split())
    program = pattern_start.partition(" ")[0]
    for line in (*parsed.parts, *parsed.hidden):
        if _RUNS_TEXT.match(line):
            return True
        expansion = _FILLED_IN.search(line)
        if expansion:
            known_start = line[: expansion.start()]
            # An option may take a value, and the subcommand come after that.
            if pattern_start.startswith(known_start) or known_start.startswith((pattern_start, f"{program} -")):
                return True
    return False
