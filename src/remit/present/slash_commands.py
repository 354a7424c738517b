"""The slash commands, with their help and the front ends that offer each. A front end supplies only the handlers."""

from dataclasses import dataclass
from typing import Literal

CLEANED = "The conversation now holds nothing below MEDIUM."  # the reply to /clean

FrontEnd = Literal["terminal", "console", "channel", "editor"]
_TERMINAL: tuple[FrontEnd, ...] = ("terminal",)
_CHANNEL: tuple[FrontEnd, ...] = ("channel",)
_ALL_CHATS: tuple[FrontEnd, ...] = ("terminal", "channel", "console")
_CHATS: tuple[FrontEnd, ...] = ("terminal", "channel")


@dataclass(frozen=True)
class SlashCommand:
    name: str
    help: str
    front_ends: tuple[FrontEnd, ...]


COMMANDS = (
    SlashCommand("new", "Start a new conversation.", _CHATS),
    SlashCommand("stop", "Stop what is running.", _CHANNEL),
    SlashCommand("plan", "Turn plan mode on or off. In plan mode the agent only reads, and writes a plan.", _TERMINAL),
    SlashCommand("diff", "Show every change that this conversation made.", _TERMINAL),
    SlashCommand(
        "jobs", "List background jobs. /jobs N shows a job's output, and /jobs stop N ends it.", (*_CHATS, "console")
    ),
    SlashCommand("waiting", "Show the calls, actions, patches and unverified claims that wait for you.", _ALL_CHATS),
    SlashCommand("file", "Send you a file from the workspace: /file PATH.", _CHANNEL),
    SlashCommand("trust", "Show what is tainted, and confirm it: /trust [PATH].", _TERMINAL),
    SlashCommand("compact", "Replace the conversation so far with a summary: /compact [WHAT TO KEEP].", _TERMINAL),
    SlashCommand("remember", "Keep a fact for later conversations: /remember TEXT.", (*_CHATS, "console", "editor")),
    SlashCommand("forget", "Erase a fact for good, after showing what would go: /forget WORDS.", _ALL_CHATS),
    SlashCommand("good", "Save the last answer as a good example.", _ALL_CHATS),
    SlashCommand("bad", "Save the last answer as a mistake to learn from: /bad WHY.", _ALL_CHATS),
    SlashCommand("model", "Show the model, or change it: /model NAME.", _TERMINAL),
    SlashCommand("setup", "Set up the model, mail, your phone and more: /setup [STEP].", _TERMINAL),
    SlashCommand("cost", "Show this conversation's tokens and cost.", _TERMINAL),
    SlashCommand("context", "Show what the model sees, and why.", _TERMINAL),
    SlashCommand("clean", "Drop the web pages, mail and other text that tainted this conversation.", _ALL_CHATS),
    SlashCommand("undo", "Restore the files that the last turn changed.", _ALL_CHATS),
    SlashCommand(
        "resume", "Resume a stopped turn: /resume [--max-steps N]. /resume list picks another conversation.", _TERMINAL
    ),
    SlashCommand("notices", "Show the briefs, reminders and warnings that came while you were away.", _TERMINAL),
    SlashCommand("help", "Show this list.", _CHATS),
    SlashCommand("exit", "Leave the chat.", _TERMINAL),
)
_ALIASES: dict[FrontEnd, dict[str, str]] = {"terminal": {"quit": "exit", "clear": "new"}, "channel": {"start": "help"}}


def offered_in(front_end: FrontEnd) -> dict[str, str]:
    """Return the help of each command that a front end offers, by name."""
    return {command.name: command.help for command in COMMANDS if front_end in command.front_ends}


def resolve(typed: str, front_end: FrontEnd) -> str | None:
    """Return the name of the command that `typed` means in a front end, or None if it offers no such command."""
    name = _ALIASES.get(front_end, {}).get(typed, typed)
    return name if name in offered_in(front_end) else None
