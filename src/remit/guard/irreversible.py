"""Recognise what cannot be taken back: sending, calendar writes, pushes and deletions.

This decides only whether "always" may be offered, and whether a rule must be the owner's own. What it misses still
needs the network or a server, and so asks all the same.
"""

import re

from remit.guard.shell_parser import ParsedCommand
from remit.search.tokenizer import name_to_words

LASTING_DELETION = "a deletion that undo cannot restore"
TOO_LARGE = "is too large for undo to copy"  # ends the reason for a change to such a file
# `git` and its options, up to the subcommand.
# A word must match in one way only, or a row of `-c` would take exponential time.
_GIT = r"git( (-[cC]|--git-dir|--work-tree|--namespace) (?!-\S)\S*| -\S+)*"
_COMMANDS = {
    "a push": rf"{_GIT}( subtree| lfs)? (push|send-email)( |$)|(docker|podman|hg) push"
    r"|(npm|pnpm|yarn|cargo|uv|poetry) publish|twine upload",
    "sending": r"(mail|mailx|mutt|sendmail|msmtp|swaks)\b",
}
_ONLINE_COMMANDS = {
    "sending": r"curl\b.* (-[a-zA-Z]*[dFT]|--(data|form|json|upload)|(-X|--request) ?(?!GET))|wget\b.* --(post|method)"
    r"|(scp|sftp)\b|gh \w+ (create|comment|merge|edit|review)",
}
_DELETES = re.compile(rf"(rm|rmdir|unlink|shred|truncate)( |$)|find\b.* -delete|{_GIT} (clean|rm)( |$)|gh \w+ delete")
_OVERWRITES = re.compile(r"(shred|truncate)( |$)")
_WRITES_INTO_NO_FILE = re.compile(
    r"(rm|rmdir|unlink|mv|mkdir|cd|pwd|ls|du|df|stat|echo|true|test|git (rm|mv|clean|status))( |$)"
    r"|find (?!.*-(exec|ok|fprint|fls))"
)
_ONLINE = re.compile(
    r"(curl|wget|ssh|scp|sftp|rsync|nc|ncat|telnet|ftp|http|https|lynx|w3m|gh|glab|aws|gcloud|az)( |$)"
    rf"|{_GIT}( subtree| lfs)? (clone|fetch|pull|ls-remote|push|(remote|submodule) update)( |$)|.*\bhttps?://"
)
_READING = re.compile(r"(get|list|read|search|find|show|view|count|check)\b")
_NAMES = {
    "a calendar write": r"\b(create|add|update|edit|move|cancel|reschedule|delete)\b.*\b(calendar|event|meeting)",
    "a push": r"\b(push|publish|merge|deploy)\b",
    "a deletion": r"\b(delete|remove|drop|destroy|purge|erase|trash)\b",
    "sending": r"\b(send|post|reply|forward|tweet|invite|share|pay|transfer|comment)\b",
}


def deletes(parsed: ParsedCommand) -> bool:
    return any(map(_DELETES.match, parsed.hidden))


def overwrites(parsed: ParsedCommand) -> bool:
    """Whether the command deletes by writing into a file, which destroys it under each of its names."""
    return any(map(_OVERWRITES.match, parsed.hidden))


def only_unlinks(parsed: ParsedCommand) -> bool:
    """Whether the command can remove or rename files, but cannot write into one."""
    return not parsed.unclear and all(map(_WRITES_INTO_NO_FILE.match, parsed.parts))


def goes_online(parsed: ParsedCommand) -> bool:
    return any(map(_ONLINE.match, parsed.hidden))


def classify_command(parsed: ParsedCommand, *, online: bool, undoable: bool) -> str | None:
    """Return what the command does that cannot be taken back, such as "a push", or None."""
    patterns = list(_COMMANDS.items())
    if online:
        patterns += _ONLINE_COMMANDS.items()
    for harm, pattern in patterns:
        if any(re.match(pattern, line) for line in parsed.hidden):
            return harm
    if deletes(parsed) and not undoable:
        return LASTING_DELETION
    return None


def classify_tool(name: str) -> str | None:
    """Return what a tool does that cannot be taken back, or None.

    Its name is all that we know of another party's tool.
    """
    words = name_to_words(name.rpartition("/")[2]).lower()
    if _READING.match(words):
        return None
    for harm, pattern in _NAMES.items():
        if re.search(pattern, words):
            return harm
    return None


def is_beyond_undo(lasting: str | None) -> bool:
    """Return whether an action lasts because it loses local files of which undo has no copy."""
    return lasting == LASTING_DELETION or (lasting or "").endswith(TOO_LARGE)
