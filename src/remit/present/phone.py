"""Fit Remit's own notices and errors to a phone, where there is no terminal."""

import re

AT_THE_COMPUTER = "There is more on this at your computer."
_SENTENCE = re.compile(r"(?:`[^`\n]*`|[^\n])+?(?:[.!?] +|$)", re.M)
_COMMAND = re.compile(r"`remit[ `]|(?<!\S)--max-")


def without_terminal_commands(text: str) -> str:
    """Drop each sentence that advises a `remit` command, and say that something was dropped."""
    kept = _SENTENCE.sub(lambda sentence: "" if _COMMAND.search(sentence[0]) else sentence[0], text)
    return text if kept == text else f"{kept.rstrip()}\n{AT_THE_COMPUTER}".lstrip()
