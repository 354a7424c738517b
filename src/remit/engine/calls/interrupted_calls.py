"""Recognise a call that would repeat one that was cut off, however it is worded this time."""

from remit.core.conversation import Conversation
from remit.core.view import Call
from remit.guard import shell_parser

_HARMLESS = frozenset({"cd", "sleep", "ls", "pwd", "cat", "true", "head", "tail", "grep", "wc", "set"})


def find_repeated(call: Call, conversation: Conversation) -> tuple[str, ...]:
    """Return the ids of the cut-off calls that this one overlaps."""
    return tuple(cut_off.id for cut_off in conversation.in_doubt.values() if _effects(cut_off) & _effects(call))


def _effects(call: Call) -> set[str]:
    """Name what the call does: the call as a whole, and each part of a shell command that is not harmless."""
    command = call.arguments.get("command")
    if call.name != "shell" or not isinstance(command, str):
        return {call.signature}
    parts = shell_parser.parse(command).hidden
    return {" ".join(command.split()), *(part for part in parts if part.partition(" ")[0] not in _HARMLESS)}
