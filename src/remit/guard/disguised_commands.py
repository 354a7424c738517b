"""Whether a command that is not wholly understood could be the one that a rule is there to catch."""

import re

from remit.guard.shell_parser import ParsedCommand

_FILLED_IN = re.compile(r"[$`]|\{(?!\})|[<>]\(|^\S*[*?\[]")  # by the shell, as the command runs
_RUNS_TEXT = re.compile(r"((ba|da|z|k)?sh|eval|alias|trap|hash)( |$)|(source|\.) (?![\w./-]*activate$)")


def could_be(pattern: str, command: str, parsed: ParsedCommand) -> bool:
    """A loop, a redirection or a variable disguises nothing if each program and its first words are spelt out."""
    if not (parsed.unclear or "").startswith("`"):  # it quotes no single construct, so none of it is understood
        return True
    bare = re.sub(r"""["'\\]""", "", command)
    if all(re.search(rf"(?<!\w){word}", bare) for word in re.findall(r"\w+", pattern)):
        return True
    start = " ".join(re.split(r":?\*", pattern)[0].split())
    for line in (*parsed.parts, *parsed.hidden):
        if _RUNS_TEXT.match(line):
            return True
        if blank := _FILLED_IN.search(line):
            known = line[: blank.start()]
            # An option may take a value, and the subcommand come after that.
            if start.startswith(known) or known.startswith((start, f"{start.partition(' ')[0]} -")):
                return True
    return False
