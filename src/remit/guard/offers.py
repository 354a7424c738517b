"""Choose the allow rules that answering "always" would write: narrow, and yet likely to match again."""

import re
import shlex
from collections.abc import Sequence

from remit.core.policy import DOWNLOAD, Action, Offer, Reach, Rule
from remit.core.tool import Effect
from remit.guard.rule_matching import matches_command
from remit.guard.shell_parser import INNER_SPACE, ParsedCommand

# After these words, further arguments only choose what is looked at.
_ONLY_LOOKS = re.compile(
    r"(gh \w+ (view|list|diff|status|checks)|kubectl (get|describe|logs)|docker (ps|logs|images|inspect)"
    r"|docker compose (ps|logs))(?= |$)"
)
# After these they can make the program do more, so they are left open only inside the sandbox.
_EVERYDAY = re.compile(
    r"(git (fetch|pull|clone|ls-remote)|(npm|pnpm|yarn) (install|ci|add|test|run [\w:.-]+)|(uv )?pip3? install"
    r"|uv (sync|add|lock)|cargo (build|test|fetch|check|update)|go (build|test|get|mod \w+)"
    r"|(uv run |python3? -m )?pytest|ls|head|tail|wc|grep|cd|echo)(?= |$)"
)


def offers_for(action: Action, parsed: ParsedCommand | None, allow_rules: Sequence[Rule]) -> tuple[Offer, ...]:
    """Return the rules to offer for an action.

    There are none where no rule could be exact, or where each such call should ask.
    """
    if action.lasting or action.planted:
        return ()
    if parsed:
        return _offers_for_command(action, parsed, allow_rules)
    if _has_wildcard(action.path or action.tool):
        return ()
    if action.path:
        verb = "read" if action.effect is Effect.READ else "write"
        pattern = f"/{action.path}" if action.path.startswith("/") else action.path
        return (Offer(rule=f"{verb}({pattern})"),)
    if action.tool == DOWNLOAD:
        return (Offer(rule=f"{DOWNLOAD}({action.host})"),)
    if action.host:
        return (Offer(rule=f"fetch(domain:{action.host})"),)
    return (Offer(rule=action.tool),)


def _offers_for_command(action: Action, parsed: ParsedCommand, allow_rules: Sequence[Rule]) -> tuple[Offer, ...]:
    """Offer one rule for each part of the command that no rule allows yet."""
    if parsed.unclear:
        return ()
    patterns = []
    for part in parsed.parts:
        if not any(matches_command(rule.argument or "", part) for rule in allow_rules):
            pattern = _pattern_for(part, action.reach)
            if not pattern:
                return ()
            patterns.append(pattern)
    return tuple(Offer(rule=f"shell({pattern})", reach=action.reach) for pattern in dict.fromkeys(patterns))


def _pattern_for(part: str, reach: Reach) -> str | None:
    """Return a pattern for one simple command: open-ended if it is a well-known one, and otherwise exact."""
    known = _ONLY_LOOKS.match(part)
    if not known and reach != "unconfined":
        known = _EVERYDAY.match(part)
    if known:
        return f"{known[0]} *"
    words = [shlex.quote(word.replace(INNER_SPACE, " ")) if INNER_SPACE in word else word for word in part.split(" ")]
    exact = " ".join(words)
    if _has_wildcard(exact) or not matches_command(exact, part):
        return None
    return exact


def _has_wildcard(text: str) -> bool:
    """Whether the text holds `*` or `?`. A rule has no way to match those literally."""
    return "*" in text or "?" in text
